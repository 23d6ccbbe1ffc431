"""Judges manifests together, as the API server and then the operator would."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import ValidationError

from saga_operator.api import limits, values
from saga_operator.api.codes import SagaError
from saga_operator.api.connections import ConnectionSpec
from saga_operator.api.values import Object
from saga_operator.check.findings import Finding, Manifest, Remark
from saga_operator.check.reader import Document
from saga_operator.check.validate import admission, alterations, envelope, marks, objects
from saga_operator.executors.rules import connection_problems
from saga_operator.expressions import numbers
from saga_operator.expressions.problems import from_validation
from saga_operator.expressions.schemas import breach
from saga_operator.plan.catalog import SAGA, STEP, Catalog, Verdict, identity
from saga_operator.plan.inputs import trigger_key
from saga_operator.plan.model import Plan


@dataclass
class Validation:
    max_children: int
    allowed_urls: tuple[str, ...] | None = None
    findings: list[Finding] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    catalogs: dict[str, Catalog] = field(default_factory=dict)
    # Each valid SagaDefinition, and each SagaRun that could start, with its plan.
    sagas: list[tuple[Manifest, Plan]] = field(default_factory=list)
    runs: list[tuple[Manifest, Plan]] = field(default_factory=list)

    def judge(self, documents: list[Document], namespace: str) -> None:
        self.manifests = list(self._distinct([_stored(document, namespace) for document in documents]))
        for name in {manifest.namespace for manifest in self.manifests}:
            definitions = [_definition(manifest) for manifest in self.manifests if manifest.namespace == name]
            self.catalogs[name] = Catalog(filter(None, definitions), self.max_children, self.allowed_urls)
        for manifest in self.manifests:
            errors = self._errors(manifest)
            refused = {where for where, _ in errors}
            mistakes = {where: why for where, why in objects.mistakes(manifest.body) if where not in refused}
            self.findings += [manifest.finding("error", *remark) for remark in (*errors, *mistakes.items())]
            altered = [
                one for one in alterations.remarks(manifest, self._input_schema(manifest)) if one[0] not in mistakes
            ]
            self.findings += [
                manifest.finding("warning", *remark) for remark in (*altered, *marks.remarks(manifest.body))
            ]
            self.findings += [manifest.finding("warning", *remark) for remark in envelope.cautions(manifest.body)]
            for key, line in manifest.document.repeats:
                message = f"{key} is given twice, and only this one counts"
                self.findings.append(Finding(manifest.document.source, line, "warning", message))

    def _input_schema(self, manifest: Manifest) -> Object | None:
        match manifest.kind, manifest.body.get("spec"):
            case "SagaRun", {"saga_name": str(name), **rest}:
                plan = self.catalogs[manifest.namespace].saga(name, str(rest.get("saga_version", ""))).plan
                return plan.input_schema if plan else None
        return None

    def _distinct(self, manifests: list[Manifest]) -> Iterator[Manifest]:
        seen: dict[tuple[str, str, str], Manifest] = {}
        for manifest in manifests:
            first = seen.setdefault((manifest.kind, manifest.namespace, manifest.name), manifest)
            if first is manifest or not manifest.name:
                yield manifest
            elif first.body != manifest.body:
                message = f"is also the name of the {manifest.kind} at {first.place}, which this one would replace"
                self.findings.append(manifest.finding("error", ("metadata", "name"), message))

    def _errors(self, manifest: Manifest) -> list[Remark]:
        body, schema = manifest.body, envelope.schema(manifest.kind)
        if refused := list(admission.misfits(body, schema, ())) or list(envelope.refusals(body)):
            return refused
        broken = list(admission.broken_rules(body, schema, ()))
        if definition := _definition(manifest):
            verdict = self.catalogs[manifest.namespace].verdict(identity(definition))
            problems = [(("spec", *problem.where), problem.message) for problem in verdict.problems]
            if verdict.plan and not broken:
                self.sagas.append((manifest, verdict.plan))
            # Where the operator finds fault within the same part, it points at the field more closely than a rule.
            explained = {where[:length] for where, _ in problems for length in range(len(where) + 1)}
            return [remark for remark in broken if remark[0] not in explained] + problems
        return broken or list(self._refused_later(manifest))

    def _refused_later(self, manifest: Manifest) -> Iterator[Remark]:
        spec = manifest.body["spec"]
        try:
            admission.RESOURCES[manifest.kind].spec.model_validate(spec)
        except ValidationError as error:
            yield from ((("spec", *problem.where), problem.message) for problem in from_validation(error))
            return
        if where := numbers.rounded(spec):
            yield ("spec", *where), numbers.TOO_LONG
        elif manifest.kind == "SagaRun":
            yield from self._run(manifest, spec)
        elif manifest.kind == "SagaEvent":
            yield from self._event(manifest, spec)
        elif manifest.kind == "SagaConnection":
            problems = connection_problems(ConnectionSpec.model_validate(spec), manifest.namespace, self.allowed_urls)
            yield from ((("spec", *problem.where), problem.message) for problem in problems)

    def _run(self, manifest: Manifest, spec: Object) -> Iterator[Remark]:
        verdict = self.catalogs[manifest.namespace].saga(spec["saga_name"], spec.get("saga_version"))
        if not (verdict.ready and verdict.plan):
            yield ("spec", "saga_name"), verdict.message + self._elsewhere(verdict)
        elif verdict.plan.child_only:
            yield ("spec", "saga_name"), "has child_only, so only a spawn_sagas step may start it"
        elif (step := verdict.plan.needs_starter) and "started_by" not in spec:
            yield ("spec",), f"needs started_by, the user name of whoever applies it, as {step.id} has not_starter"
        elif unfit := _unfit(verdict.plan, spec.get("input", {})):
            yield ("spec", "input", *unfit[0]), unfit[1]
        else:
            self.runs.append((manifest, verdict.plan))

    def _elsewhere(self, verdict: Verdict) -> str:
        wanted = verdict.identity[1:]
        others = sorted(name for name, catalog in self.catalogs.items() if catalog.meant(*wanted) in catalog.objects)
        return f"; it is in namespace {others[0]} (see --namespace)" if others and verdict.reason == "NotFound" else ""

    def _event(self, manifest: Manifest, spec: Object) -> Iterator[Remark]:
        catalog = self.catalogs[manifest.namespace]
        for name in sorted({name for kind, name, _ in catalog.objects if kind == SAGA}):
            for definition in catalog.versions(name)[:1]:
                plan, trigger = catalog.verdict(identity(definition)).plan, definition["spec"].get("trigger")
                if not (plan and trigger and trigger.get("event") == spec["type"]):
                    continue
                try:
                    trigger_key(trigger["key"], spec)
                except SagaError as failure:
                    yield ("spec", "data"), f"cannot start {name}: {failure}"
                    continue
                if unfit := _unfit(plan, spec.get("data") or {}):
                    yield ("spec", "data", *unfit[0]), f"cannot start {name}: {unfit[1]}"


def _unfit(plan: Plan, given: Object) -> Remark | None:
    if (size := values.size(given)) > limits.RUN_INPUT:
        return (), f"is {size:,} bytes and the limit is {limits.RUN_INPUT:,}"
    try:
        return breach(plan.input_schema, values.normal(given))
    except values.BadValueError as error:
        return (), str(error)


def _stored(document: Document, namespace: str) -> Manifest:
    body = admission.without_nulls(document.value, envelope.schema(document.value.get("kind")))
    own = body["metadata"].get("namespace") if isinstance(body.get("metadata"), dict) else None
    return Manifest(document, body, own if own and isinstance(own, str) else namespace)


def _definition(manifest: Manifest) -> Object | None:
    """Even one that would be refused goes in the catalog if it has an identity, so that it is not called missing."""
    spec, meta = manifest.body.get("spec"), manifest.body.get("metadata")
    if manifest.kind not in (SAGA, STEP) or not (isinstance(spec, dict) and isinstance(meta, dict)):
        return None
    name = manifest.name or f"{meta.get('generateName')}xxxxx"
    if not (isinstance(spec.get("version"), str) and isinstance(spec.get("name", name), str)):
        return None
    return manifest.body | {"metadata": {"name": name}}
