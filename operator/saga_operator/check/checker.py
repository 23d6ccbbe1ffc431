"""One whole check: validation, advice and the rehearsals."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.values import Object
from saga_operator.check.advice import advice
from saga_operator.check.advice.children import silent_children
from saga_operator.check.findings import Finding, Manifest
from saga_operator.check.reader import Document
from saga_operator.check.rehearse.endings import Ending, ending
from saga_operator.check.rehearse.rehearsal import SKIPPED, Rehearsal, Rehearser
from saga_operator.check.rehearse.samples import Sample, read_samples
from saga_operator.check.rehearse.staging import Stager
from saga_operator.check.rehearse.virtual_cluster import TooLongError
from saga_operator.check.validate.envelope import is_ours
from saga_operator.check.validate.validation import Validation
from saga_operator.engine.facts import Policy
from saga_operator.expressions.problems import Where
from saga_operator.plan.model import Plan
from saga_operator.plan.reads import placed_steps

# No command was sent, since its data could not be worked out.
_DATA_FAULTS = (Code.EXPRESSION_FAILED, Code.INPUT_INVALID, Code.INPUT_TOO_LARGE)
_LACKING: dict[str | None, str] = {
    Code.BINDING_NOT_FOUND: "give it a default",
    Code.EXPRESSION_FAILED: "give it a fallback",
}
# How the engine begins a message about one field of a step.
_FIELD = re.compile(r"(\w+(?:\.[-\w]+|\[\d+\])*)\S*: ")
_TOO_LONG = "has too many children to be rehearsed"


@dataclass(frozen=True)
class Options:
    namespace: str = "default"
    max_children: int = Policy.max_children
    rehearse: bool = True
    samples: list[Document] = field(default_factory=list)
    allowed_urls: tuple[str, ...] | None = None


@dataclass
class Report:
    checked: int
    passed_over: int
    findings: list[Finding]
    rehearsals: list[tuple[Manifest, Rehearsal]] = field(default_factory=list)

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)


def check(documents: list[Document], options: Options) -> Report:
    ours = [document for document in documents if is_ours(document.value)]
    validation = Validation(options.max_children, options.allowed_urls)
    validation.judge(ours, options.namespace)
    samples, wrong = read_samples(options.samples, [plan for _, plan in validation.sagas])
    report = Report(len(ours), len(documents) - len(ours), validation.findings + wrong)
    for manifest, plan in validation.sagas:
        report.findings += [manifest.finding("warning", *remark) for remark in advice(plan)]
        report.findings += [
            manifest.finding("warning", *one) for one in silent_children(plan, validation.catalogs[manifest.namespace])
        ]
    if options.rehearse and not wrong:
        for manifest, plan in validation.sagas:
            given = samples.get(plan.name, Sample()).input
            _rehearse(report, manifest, _rehearser(validation, manifest, plan, samples, given))
            if "schedule" in (trigger := manifest.body["spec"].get("trigger", {})):
                scheduled = _rehearser(validation, manifest, plan, {}, trigger.get("input", {}))
                report.findings += _try_run(manifest, scheduled, ("spec", "trigger", "input"))
        for manifest, plan in validation.runs:
            given = manifest.body["spec"].get("input", {})
            report.findings += _try_run(manifest, _rehearser(validation, manifest, plan, {}, given))
    report.findings = sorted(set(report.findings))
    return report


def _rehearser(
    validation: Validation, manifest: Manifest, plan: Plan, samples: Mapping[str, Sample], given: Object | None
) -> Rehearser:
    def find(name: str, version: str) -> Plan:
        child = validation.catalogs[manifest.namespace].saga(name, version).plan
        assert child
        return child

    return Rehearser(plan, Stager(find, samples), given, manifest.namespace, Policy(validation.max_children))


def _rehearse(report: Report, manifest: Manifest, rehearser: Rehearser) -> None:
    try:
        rehearsal = rehearser.rehearse()
    except TooLongError:
        report.findings.append(manifest.finding("warning", ("spec", "steps"), _TOO_LONG))
        return
    report.rehearsals.append((manifest, rehearsal))
    report.findings += _warnings(manifest, rehearser.plan, rehearsal)
    report.findings += _untold(manifest, rehearsal)


def _untold(manifest: Manifest, rehearsal: Rehearsal) -> Iterator[Finding]:
    """The first case for each entry of `notify`."""
    first = {one.to: (case, one) for case in reversed(rehearsal.cases) for one in case.ending.untold}
    for to, (case, one) in first.items():
        why = one.why.partition(": ")[2]
        message = f"nobody is told `{one.at}` if {case.step or 'the run'} {case.event}: {why}; give it a fallback"
        yield manifest.finding("warning", ("spec", "notify", to, *_field(why)), message)


def _warnings(manifest: Manifest, plan: Plan, rehearsal: Rehearsal) -> Iterator[Finding]:
    """The endings that come of the definition itself, and not of the fault that was tried."""
    places: dict[str | None, Where] = {step.id: where for where, step in placed_steps(plan)}
    faultless, *cases = rehearsal.cases
    end = faultless.ending
    if end.phase != Phase.COMPLETED or end.within:
        first = end.stops[0]
        how = "an item fails" if end.phase == Phase.COMPLETED else f"the run ends {end.phase}"
        message = f"even if every step succeeds, {how}: {first.code}: {first.message}"
        yield manifest.finding("warning", places.get(first.at, ("spec",)), message)
    elif end.code == "OutputIncomplete":
        yield manifest.finding("warning", ("spec", "output"), f"is incomplete: {end.message}")
    told = {stop.at for stop in end.stops}
    for case, stop in ((one, where) for one in cases for where in one.ending.stops):
        if stop.at in told or stop.at is None:
            continue
        if case.fault == SKIPPED and stop.code in _LACKING and not plan.every[stop.at].when:
            message = f"finds nothing if {case.step} is skipped; {_LACKING[stop.code]}, or the same when"
            yield manifest.finding("warning", (*places[stop.at], *_field(stop.message)), message)
        elif stop.code == Code.UNDO_INPUT_MISSING:
            # With a verify this is rare, and for a service that gives its own ids it is the best that can be done.
            if case.step_id == stop.at and plan.every[stop.at].verify:
                continue
            why = (stop.message or "").partition(": ")[2]
            remedy = (
                "find the effect by the step's input or command ID, or give the step a verify that finds it"
                if "left no output" in why
                else "correct it, or give it a default"
            )
            left = "nothing is undone" if stop.at in plan.by_id else "it is not undone"
            message = f"if {case.step or 'the run'} {case.event}, {left} and a person is called: {why}; {remedy}"
            yield manifest.finding("warning", (*places[stop.at], "compensation", *_field(stop.message)), message)
        elif stop.code == Code.COMPENSATION_FAILED and (stop.message or "").startswith(_DATA_FAULTS):
            message = f"cannot be sent if {case.step or 'the run'} {case.fault}: {stop.message}"
            yield manifest.finding("warning", (*places[stop.at], "compensation"), message)
        else:
            continue
        told.add(stop.at)


def _field(message: str | None) -> Where:
    found = _FIELD.match(message or "")
    return tuple(
        int(index) if index else key for index, key in re.findall(r"\[(\d+)|([-\w]+)", found[1] if found else "")
    )


def _try_run(manifest: Manifest, rehearser: Rehearser, where: Where = ("spec", "input")) -> list[Finding]:
    """Whether the run's input gets it through, if every step succeeds."""
    try:
        end: Ending = ending(rehearser.begin().play())
    except TooLongError:
        return [manifest.finding("warning", where, _TOO_LONG)]
    if end.ready:
        return []
    message = f"with this input the run ends {end.phase}{f' at {end.at}' if end.at else ''}: {end.code}: {end.message}"
    return [manifest.finding("warning", where, message)]
