"""The definitions of one namespace, and which of them can be used."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, cast

from pydantic import ValidationError

from saga_operator.api import limits, names
from saga_operator.api.definitions import SagaSpec, StepSpec
from saga_operator.api.values import Object, clip
from saga_operator.expressions.problems import Problem, from_validation
from saga_operator.plan.compile import UnusableError, check_catalog_step, compile_saga
from saga_operator.plan.model import Plan
from saga_operator.plan.nulls import as_written

SAGA, STEP = "SagaDefinition", "StepDefinition"
Identity = tuple[str, str, str]  # kind, name, version


@dataclass(frozen=True)
class Verdict:
    identity: Identity
    reason: Literal["Ready", "NotFound", "Inactive", "Invalid"]
    problems: list[Problem] = field(default_factory=list)
    # Set whenever the definition is valid, even if it is inactive.
    plan: Plan | None = None
    step: StepSpec | None = None
    depth: int = 0
    # The plan as far as it could be made, valid or not.
    draft: Plan | None = None

    @property
    def ready(self) -> bool:
        return self.reason == "Ready"

    @property
    def message(self) -> str:
        what = {"Ready": "is ready", "NotFound": "is not found", "Inactive": "is inactive"}.get(self.reason)
        if self.reason == "Inactive" and not self.identity[2]:
            what = "has no active version"
        return f"{' '.join(self.identity).rstrip()} {what or f'is not ready: {self.problems[0]}'}"


class _TooDeepError(Exception):
    pass


def identity(definition: Object) -> Identity:
    spec = definition["spec"]
    return definition["kind"], spec.get("name") or definition["metadata"]["name"], spec["version"]


class Catalog:
    """Judges each definition once, when first asked. Make a new catalog when a definition changes."""

    def __init__(
        self, definitions: Iterable[Object], max_children: int, allowed_urls: tuple[str, ...] | None = None
    ) -> None:
        """Without `allowed_urls`, the installation's list is not known, and no URL is refused."""
        self.max_children, self.allowed_urls = max_children, allowed_urls
        self.objects: dict[Identity, list[Object]] = {}
        self._sagas: dict[str, list[Object]] = {}
        for definition in definitions:
            kind, name, _ = key = identity(definition)
            self.objects.setdefault(key, []).append(definition)
            if kind == SAGA:
                self._sagas.setdefault(name, []).append(definition)
        self._verdicts: dict[tuple[Identity, tuple[str, ...]], Verdict] = {}
        self._open: list[Identity] = []
        # What each has asked for.
        self._uses: dict[Identity, set[Identity]] = {}
        self._reply_types: dict[tuple[str, str | None], set[str]] = {}

    def keep_verdicts(self, earlier: "Catalog") -> None:
        """Those on valid definitions that are stored as they were, as is all that they use."""
        valid = {wanted for (wanted, _), verdict in earlier._verdicts.items() if not verdict.problems}
        kept = {wanted for wanted in valid if self._stored_as(wanted) == earlier._stored_as(wanted)}
        while stale := {wanted for wanted in kept if not earlier._uses[wanted] <= kept}:
            kept -= stale
        self._uses = {wanted: earlier._uses[wanted] for wanted in kept}
        self._verdicts = {key: one for key, one in earlier._verdicts.items() if key[0] in kept and not one.problems}

    def _stored_as(self, wanted: Identity) -> list[object]:
        metas = (definition["metadata"] for definition in self.objects.get(wanted, ()))
        return [(meta["uid"], meta["generation"], meta.get("annotations")) for meta in metas]

    def all_versions(self, saga_name: str) -> list[Object]:
        """Highest first."""
        found = self._sagas.get(saga_name, [])
        return sorted(
            found, key=lambda one: (names.version_order(one["spec"]["version"]), one["metadata"]["name"]), reverse=True
        )

    def versions(self, saga_name: str) -> list[Object]:
        """The active versions of a saga, highest first."""
        return [definition for definition in self.all_versions(saga_name) if definition["spec"].get("active", True)]

    @cached_property
    def scheduled(self) -> list[str]:
        """The sagas of which any version has a schedule."""
        return [
            name
            for name, definitions in self._sagas.items()
            if any("schedule" in one["spec"].get("trigger", {}) for one in definitions)
        ]

    @cached_property
    def triggers(self) -> dict[str, list[tuple[Object, str]]]:
        """By event type: the highest active version of each saga that it starts, and since when that saga exists."""
        found: dict[str, list[tuple[Object, str]]] = {}
        for name, definitions in self._sagas.items():
            for highest in self.versions(name)[:1]:
                if event := _trigger(highest):
                    since = min(one["metadata"]["creationTimestamp"] for one in definitions if _trigger(one) == event)
                    found.setdefault(event, []).append((highest, since))
        return found

    def meant(self, name: str, version: str | None) -> Identity:
        """That version, or else the highest that is active. With none, the version is empty."""
        return SAGA, name, version or next((one["spec"]["version"] for one in self.versions(name)), "")

    def reply_types(self, name: str, version: str | None) -> set[str]:
        """The event types that can answer a run of this saga, or any of its descendants."""
        if (name, version) not in self._reply_types:
            plan = self.saga(name, version).plan
            spawns = [step.spawn for step in plan.by_id.values() if step.spawn] if plan else []
            below = (self.reply_types(spawn.saga_name, spawn.saga_version) for spawn in spawns)
            self._reply_types[name, version] = (plan.reply_types if plan else set()).union(*below)
        return self._reply_types[name, version]

    def saga(self, name: str, version: str | None, sealed_input: Sequence[str] | None = None) -> Verdict:
        """`sealed_input` names the entries of a child's input that are sensitive."""
        wanted = self.meant(name, version)
        if not wanted[2] and name in self._sagas:
            return Verdict(wanted, "Inactive")
        return self.verdict(wanted, tuple(sealed_input or ()))

    def verdict(self, wanted: Identity, sealed_input: tuple[str, ...] = ()) -> Verdict:
        if self._open:
            self._uses[self._open[-1]].add(wanted)
        if wanted not in self.objects:
            return Verdict(wanted, "NotFound")
        if (key := (wanted, sealed_input)) not in self._verdicts:
            self._uses.setdefault(wanted, set())
            self._open.append(wanted)
            try:
                self._verdicts[key] = self._judge(wanted, sealed_input)
            except _TooDeepError:
                # Only the outermost saga is known to be too deep; those on the way are judged on their own.
                if len(self._open) > 1:
                    raise
                problem = Problem(("steps",), f"children nest more than {limits.DEPTH} deep")
                self._verdicts[key] = Verdict(wanted, "Invalid", [problem])
            finally:
                self._open.pop()
        return self._verdicts[key]

    def drafts(self) -> list[Plan]:
        """Every saga's, and those that their parents make of children."""
        for wanted in self.objects:
            self.verdict(wanted)
        return [verdict.draft for verdict in self._verdicts.values() if verdict.draft]

    def step(self, name: str, version: str) -> StepSpec:
        verdict = self.verdict((STEP, name, version))
        if not (verdict.ready and verdict.step):
            raise UnusableError(clip(verdict.message))
        return verdict.step

    def child(self, name: str, version: str, sealed_input: Sequence[str] = ()) -> Plan:
        wanted = (SAGA, name, version)
        if wanted in self._open:
            raise UnusableError("children form a cycle: " + " → ".join(step[1] for step in (*self._open, wanted)))
        if len(self._open) > limits.DEPTH:
            raise _TooDeepError
        verdict = self.saga(name, version, sealed_input)
        if len(self._open) + verdict.depth > limits.DEPTH:
            raise _TooDeepError
        if not (verdict.ready and verdict.plan):
            raise UnusableError(clip(verdict.message))
        return verdict.plan

    def _judge(self, wanted: Identity, sealed_input: tuple[str, ...]) -> Verdict:
        definition, *twins = self.objects[wanted]
        if twins:
            same = ", ".join(sorted(twin["metadata"]["name"] for twin in self.objects[wanted]))
            return Verdict(wanted, "Invalid", [Problem(("version",), f"{same} have the same name and version")])
        if _deeper_than(limits.DEFINITION_NESTING, definition["spec"]):
            return Verdict(wanted, "Invalid", [Problem((), f"nested more than {limits.DEFINITION_NESTING} deep")])
        plan = step = None
        try:
            if wanted[0] == STEP:
                step = StepSpec.model_validate(as_written(definition))
                problems = check_catalog_step(step, self.allowed_urls)
            else:
                spec = SagaSpec.model_validate(as_written(definition))
                plan, problems = compile_saga(wanted[1], spec, self, sealed_input)
        except ValidationError as error:
            problems = [_with_step(problem, definition["spec"]) for problem in from_validation(error)]
        active = definition["spec"].get("active", True)
        if problems:
            return Verdict(wanted, "Invalid" if active else "Inactive", problems, draft=plan)
        spawns = [step.spawn for step in plan.steps if step.spawn] if plan else []
        depth = max((1 + self.saga(spawn.saga_name, spawn.saga_version).depth for spawn in spawns), default=0)
        return Verdict(wanted, "Ready" if active else "Inactive", [], plan, step, depth, plan)


def _deeper_than(levels: int, value: object) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(levels - 1, item) for item in inner)


def _trigger(definition: Object) -> str | None:
    return cast(str | None, definition["spec"].get("trigger", {}).get("event"))


def _with_step(problem: Problem, spec: Object) -> Problem:
    match problem.where:
        case ("steps", int(index), *_) if isinstance(spec["steps"][index], dict):
            return Problem(problem.where, problem.message, spec["steps"][index].get("id"))
    return problem
