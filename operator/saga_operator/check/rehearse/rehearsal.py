"""Takes a saga through each way in which it can go wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from saga_operator.api import limits
from saga_operator.api.commands import Direction
from saga_operator.api.phases import Phase
from saga_operator.api.values import Object
from saga_operator.check.rehearse.endings import Ending, ending, undone
from saga_operator.check.rehearse.script import Feedback, Point, Response, Script, answer, can_be_rejected, is_instant
from saga_operator.check.rehearse.staging import ENDLESS, ITEMS, TRIED, Stager
from saga_operator.check.rehearse.virtual_cluster import VirtualCluster
from saga_operator.engine.facts import Policy
from saga_operator.executors.rules import Faults, rules_of
from saga_operator.expressions import cel
from saga_operator.plan.cases import count_cases, listed
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.view.steps import step_name

_VERIFY = {Response.YES: "yes", Response.NO: "no", Response.DISOWNED: "rejected", Response.SILENCE: "silent"}
_VARIANTS = {
    "when": {"skipped": "is skipped"},
    "until": {"once": "ends at once", "endless": "never ends"},
    "items_from": {"empty": "has no items"},
    "items": {"empty": "has no items"},
}
_SAMPLED = {"items": f"taken as the first {TRIED} that it gives"}
SKIPPED = _VARIANTS["when"]["skipped"]


@dataclass(frozen=True)
class Case:
    # The step's id and its name, which in a loop has the iteration. Empty for a case of the whole run.
    step_id: str
    step: str
    fault: str
    # What its verify said, if that was asked.
    verify: str | None
    # The cancel or undo was refused.
    refused: bool
    ending: Ending

    @property
    def event(self) -> str:
        return self.fault + (f"; verify: {self.verify}" if self.verify else "") + self.remark

    @property
    def remark(self) -> str:
        return " (refused)" if self.refused else ""


class _Played(NamedTuple):
    fault: str
    cluster: VirtualCluster
    verify: str | None = None

    def case(self, step_id: str = "", step: str = "") -> Case:
        refused = bool(self.cluster.refusals.get("cancel") or self.cluster.refusals.get("undo"))
        return Case(step_id, step, self.fault, self.verify, refused, ending(self.cluster))


@dataclass
class Rehearsal:
    saga: str
    version: str
    # For each `when`, `until`, `items` and `items_from`, how it was decided.
    steering: list[str] = field(default_factory=list)
    not_reached: list[str] = field(default_factory=list)
    # How many cases `saga test` has for it without a reset. Here every undo is taken at its word.
    real_cases: int = 0
    # The first is that in which nothing goes wrong.
    cases: list[Case] = field(default_factory=list)


@dataclass(frozen=True)
class Rehearser:
    plan: Plan
    stager: Stager
    given: Object | None
    namespace: str
    policy: Policy

    def begin(self, variant: tuple[str, str] = ("", "")) -> VirtualCluster:
        staged = self.stager.stage(self.plan, has_input=self.given is not None, variant=variant)
        return VirtualCluster.begin(staged, self.given or {}, self.namespace, self.policy, self.stager.find)

    def rehearse(self) -> Rehearsal:
        if self.plan.child_only:
            # Played on its own, as if a parent had started it.
            return replace(self, plan=self.plan.model_copy(update={"child_only": None})).rehearse()
        starts: dict[Point, VirtualCluster] = {}
        faultless = self.begin().play(starts)
        steering = faultless.root.staged.steering
        result = Rehearsal(self.plan.name, self.plan.version, cases=[_Played("has no fault", faultless).case()])
        result.real_cases = count_cases(listed(self.plan, self.stager.find), to_the_end=False)
        result.steering = [
            f"{step}: {name} is {how or _SAMPLED.get(name, 'decided by the samples')}"
            for (step, name), how in steering.items()
        ]
        # A loop's steps go wrong in their last iteration, when there is the most to undo.
        points = {point[0]: point for point in starts if point[0] != ITEMS}
        played = {step: list(self._faults(starts[point], point)) for step, point in points.items()}
        whole = []
        if faultless.root.state.phase == Phase.COMPLETED:
            whole.append(_Played("is undone once complete", faultless.fork(Script(undo_afterwards=True)).play()))
        # An undo is made to fail in the first case that needs it; a plain rejection shows the most.
        clusters = [one.cluster for cases in (*played.values(), whole) for one in cases]
        clusters.sort(key=lambda cluster: cluster.script.forward != Response.NO)
        needs = {point: cluster.script for cluster in reversed(clusters) for point in undone(cluster)}
        looped = {inner.id for step in self.plan.every.values() for inner in step.body}
        for above, step in _with_holders(self.plan.steps):
            point = points.get(step.id)
            cases = played.get(step.id, [])
            if point in needs and point and not step.fan:
                script = replace(needs[point], failing_undo=point)
                start = starts[script.at] if script.at else faultless
                cases.append(_Played("cannot be undone", start.fork(script).play()))
                if step.undoes_itself:
                    conflict = replace(script, undo=Response.CONFLICT)
                    cases.append(_Played("has an undo conflict", start.fork(conflict).play()))
            for name, variants in _VARIANTS.items():
                if steering.get((step.id, name)):
                    cases += [self._variant(step, *variant) for variant in variants.items()]
            name = "/".join((*above, step_name(looped, *point) if point else step.id))
            result.cases += [one.case(step.id, name) for one in cases]
            if point is None and (step.task or step.reply or step.spawn or step.kind in ("approval", "reason")):
                result.not_reached.append(step.id)
        result.cases += [one.case() for one in whole]
        return result

    def _variant(self, step: PlanStep, variant: str, fault: str) -> _Played:
        if variant == "endless" and step.max_iterations > ENDLESS:
            fault += f" (cut at {ENDLESS})"
        return _Played(fault, self.begin((step.id, variant)).play())

    def _faults(self, start: VirtualCluster, point: Point) -> Iterator[_Played]:
        step = self.plan.every[point[0]]
        for fault, script in _scripts(step, point):
            cluster = start.fork(script).play()
            # A child that only waits or computes has no command to reject.
            if script.failing_children and cluster.has_no_failure(point[0]):
                continue
            # A verify is asked only if the step's outcome turns out to be uncertain.
            if not any(record.verify for record in cluster.runs[cluster.focus].state.steps):
                yield _Played(fault, cluster)
                continue
            for response, word in _VERIFY.items():
                if _can_say(step, response):
                    yield _Played(fault, start.fork(replace(script, verify=response)).play(), word)


def _with_holders(steps: list[PlanStep], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], PlanStep]]:
    """Each step at any depth, after the ids of the `parallel` and `for_each` steps that it is in."""
    for step in steps:
        yield above, step
        yield from _with_holders(step.body, above)
        for branch in step.fan.branches.values() if step.fan else ():
            yield from _with_holders(branch, (*above, step.id))


def _scripts(step: PlanStep, point: Point) -> Iterator[tuple[str, Script]]:
    faults = rules_of(step.task).faults if step.task else Faults()
    if can_be_rejected(step):
        yield "is rejected", Script(point, Response.NO)
    elif _varies(step, "rejected"):
        yield "is rejected", Script(point, check="rejected")
    if faults.part_way:
        yield "is rejected part-way", Script(point, Response.PART_WAY)
    if _varies(step, "succeeded"):
        yield "fails `succeeded`", Script(point, check="succeeded")
    if step.spawn:
        yield "has one child fail", Script(point, failing_children=1)
        yield "has every child fail", Script(point, failing_children=limits.CHILDREN)
    if step.fan and step.fan.tolerate:
        yield "has every item fail", Script(point, failing_children=limits.CHILDREN)
    if step.task or step.timeout is not None:
        yield faults.silence, Script(point, Response.SILENCE)
    if step.task and rules_of(step.task).until:
        yield "polls in vain", Script(point, Response.UNFINISHED)
    # A branch or an item is cancelled at each of its own steps.
    if not (is_instant(step) or step.fan):
        yield "is cancelled", Script(point, cancel=True)


def _can_say(step: PlanStep, response: Response) -> bool:
    """Of its verify."""
    if response == Response.NO:
        return answer(step.verify, None, "verify", response, None) != Feedback()
    return response != Response.DISOWNED or _varies(step, "rejected", "verify")


def _varies(step: PlanStep, name: str, direction: Direction = "forward") -> bool:
    """Whether it has that test, and other data than the samples could decide it otherwise."""
    check = getattr(step.judging_of(direction), name, None)
    return check is not None and bool(cel.references(check.cel))
