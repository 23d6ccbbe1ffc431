"""Checks a definition as a whole and makes its plan."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

from saga_operator.api import labels, limits, values
from saga_operator.api.base import either, seconds
from saga_operator.api.bindings import JUDGING
from saga_operator.api.definitions import Defaults, SagaSpec, StepSpec
from saga_operator.api.executors import EXECUTORS
from saga_operator.api.notifications import NEEDS_ONE, News, Notify
from saga_operator.api.steps import (
    ANY_FIELD,
    FIELDS,
    IN_A_LOOP,
    NEEDS,
    REASON_NEEDS,
    SIMPLE,
    USE_FIELDS,
    Body,
    Join,
    Spawn,
    Step,
)
from saga_operator.executors.rules import rules_of
from saga_operator.expressions.problems import Problem
from saga_operator.expressions.scope import CONTEXT, EnoughError, Scope
from saga_operator.plan import marks, schedules, sensitive
from saga_operator.plan.fans import outer_reads
from saga_operator.plan.model import ITEM, Fan, Plan, PlanStep
from saga_operator.plan.notify import plan_notify, step_id
from saga_operator.plan.reads import path
from saga_operator.plan.resolve import own_stop, plan_step, with_overrides
from saga_operator.plan.tasks import check_commands

_TOO_LARGE = f"with catalog steps and defaults written out, is over {limits.PLAN:,} bytes"
_NO_STARTER = "not_starter does not go with trigger.event, as nobody knows who sent an event; use required: 2"


class UnusableError(Exception):
    """A reference cannot be followed. The message says why."""


class References(Protocol):
    max_children: int
    allowed_urls: tuple[str, ...] | None

    def step(self, name: str, version: str) -> StepSpec: ...

    def child(self, name: str, version: str, sealed_input: Sequence[str] = ()) -> Plan: ...


def check_catalog_step(spec: StepSpec, allowed_urls: tuple[str, ...] | None) -> list[Problem]:
    scope = Scope([], names=CONTEXT | {"iteration"}, earlier=None, allowed_urls=allowed_urls)
    # Its caller may be an entry of `notify`.
    scope = scope.having("run", *News.model_fields)
    with suppress(EnoughError):
        _check_fields(spec, FIELDS[spec.kind] | {"version"}, scope)
        check_commands(spec, plan_step(Step(id="step"), spec, None), scope)
    return scope.problems


def compile_saga(
    name: str, spec: SagaSpec, references: References, sealed_input: Sequence[str] = ()
) -> tuple[Plan, list[Problem]]:
    """The plan is usable only if there are no problems."""
    scope, compiler = Scope([], allowed_urls=references.allowed_urls), _Compiler(spec, references)
    steps, notify = [], []
    with suppress(EnoughError):
        scope.at("input_schema").schema(spec.input_schema)
        if spec.trigger and spec.trigger.key:
            scope.at("trigger", "key").event_path(spec.trigger.key)
        if spec.trigger and spec.child_only:
            scope.at("trigger").refuse("does not go with child_only: a run that a trigger starts has no parent")
        if spec.lock:
            scope.at("lock").binding(spec.lock)
        for label, binding in (spec.labels or {}).items():
            if why := labels.why_not_free(label):
                scope.at("labels", label).refuse(why)
            scope.at("labels", label).binding(binding)
        steps = [compiler.step(step, scope.at("steps", index)) for index, step in enumerate(spec.steps)]
        scope.at("output").after(*compiler.visible).bindings(spec.output)
        notify = [compiler.notify(index, one, scope.at("notify", index)) for index, one in enumerate(spec.notify or ())]
    plan = Plan(
        name=name,
        version=spec.version,
        input_schema=spec.input_schema,
        child_only=spec.child_only or None,
        labels=spec.labels or None,
        lock=spec.lock,
        timeout=seconds(spec.timeout) if spec.timeout else None,
        steps=steps,
        output=spec.output,
        notify=notify or None,
        sealed_input=list(sealed_input) or None,
    )
    if not scope.problems:
        scope.problems.extend(marks.problems(plan))
        scope.problems.extend(sensitive.mark(plan))
        scope.problems.extend(_leaks_in_children(plan, references))
    if not scope.problems and values.size(plan.frozen) > limits.PLAN:
        scope.problems.append(Problem(("steps",), _TOO_LARGE))
    if spec.trigger and spec.trigger.schedule:
        scope.problems.extend(schedules.problems(spec.trigger, None if scope.problems else plan))
    return plan, scope.problems


def _leaks_in_children(plan: Plan, references: References) -> Iterator[Problem]:
    """A child is compiled again for the sensitive values that it is given."""
    for index, step in enumerate(plan.steps):
        if spawn := step.spawn:
            try:
                child = references.child(spawn.saga_name, spawn.saga_version, step.sealed_input or ())
            except UnusableError as error:
                yield Problem(("steps", index, "spawn", "input"), str(error), step.id)
                continue
            if why := sensitive.leak(child, path(spawn.result_from)):
                yield Problem(("steps", index, "spawn", "result_from"), why, step.id)


def _check_fields(body: Body, allowed: set[str], scope: Scope) -> None:
    given = set(body.model_dump(exclude_defaults=True))
    using = "use" in given
    for name in sorted(given & (ANY_FIELD | {"kind"} if using else ANY_FIELD) - allowed):
        scope.at(name).refuse("does not go with use" if using else f"does not go with kind {body.kind}")
    for group in [("version",)] if using else NEEDS[body.kind]:
        if len(given & set(group)) != 1:
            scope.refuse(f"{'use' if using else 'kind ' + body.kind} needs {either(*group)}")
    if body.kind == "reason" and not using:
        _check_reason(given, scope)
    if body.duration:
        for name in sorted(given & set(JUDGING)):
            scope.at(name).refuse("does not go with duration, which gives no result")
    if body.compensation and body.compensation.none and body.compensation.model_fields_set != {"none"}:
        scope.at("compensation").refuse("none goes with no other field")


def _check_reason(given: set[str], scope: Scope) -> None:
    executors = given & set(EXECUTORS)
    if len(executors) > 1 or not (executors or given & set(JUDGING)):
        scope.refuse(REASON_NEEDS)
    for name in () if executors else sorted(given & {"reply", "timeout", "retry"}):
        scope.at(name).refuse(f"needs {either(*EXECUTORS)}")


@dataclass
class _Compiler:
    spec: SagaSpec
    references: References
    seen: dict[str, PlanStep] = field(default_factory=dict)
    # Those whose outputs the next step can read.
    visible: list[str] = field(default_factory=list)
    # Of branches and lists.
    depth: int = 0
    joined: set[str] = field(default_factory=set)
    past_pivot: bool = False
    size: int = 0

    def step(self, step: Step, outer: Scope) -> PlanStep:
        scope = replace(outer, step=step.id).after(*self.visible)
        if step.id in self.seen:
            scope.at("id").refuse("is used by an earlier step")
        _check_fields(step, USE_FIELDS if step.use else FIELDS[step.kind], scope)
        if self.depth and (step.pivot or step.spawn or step.join):
            why = "a branch or a list holds no pivot, spawn or join"
            scope.at("pivot" if step.pivot else "kind").refuse(why)
            step = step.model_copy(update={"pivot": False, "spawn": None, "join": None})
        planned = self._used(step, scope) if step.use else self._inline(step, scope)
        self.seen[step.id] = planned
        scope.at("when", "cel").cel(planned.when)
        self._check_undo(planned, scope)
        if planned.not_starter and self.spec.trigger and self.spec.trigger.event:
            scope.at("use" if step.use else "not_starter").refuse(_NO_STARTER)
        if planned.fan:
            self._fan(step, planned, planned.fan, scope)
        self.visible += [inner.id for inner in planned.within(lists=False)]
        if step.steps and not planned.fan:
            self._loop(step.steps, planned, scope)
        if planned.spawn:
            self._check_spawn(planned.spawn, scope.at("spawn"))
        if planned.join:
            self._check_join(planned.join, scope.at("join", "spawn_step_id"))
        return planned

    def _loop(self, steps: list[Step], planned: PlanStep, scope: Scope) -> None:
        # A step of the body also sees the iteration before.
        within = scope.seeing("iteration").after(*(inner.id for inner in steps))
        for index, inner in enumerate(steps):
            if inner.kind not in SIMPLE or inner.pivot:
                within.at("steps", index).refuse(IN_A_LOOP)
            else:
                planned.body.append(self.step(inner, within.at("steps", index)))
        within.at("until", "cel").cel(planned.until)

    def _fan(self, step: Step, planned: PlanStep, fan: Fan, scope: Scope) -> None:
        if self.depth >= limits.DEPTH:
            scope.refuse(f"branches and lists nest at most {limits.DEPTH} deep")
            return
        if fan.items:
            scope.at("items").binding(fan.items)
        before, self.depth = self.visible, self.depth + 1
        for name, steps in sorted((step.branches or {}).items()) or [(ITEM, step.steps or [])]:
            within = scope.at("branches", name) if step.branches else scope.seeing("item", "index").at("steps")
            if not re.fullmatch(r"[A-Za-z0-9][-\w.]{0,62}", name, re.ASCII):
                within.refuse("a branch's name is up to 63 letters, digits, _, . and -")
            self.visible = list(before)
            fan.branches[name] = [self.step(inner, within.at(index)) for index, inner in enumerate(steps)]
        if fan.result:
            scope.seeing("item", "index").after(*self.visible).at("result").binding(fan.result)
        self.visible, self.depth = before, self.depth - 1
        if not scope.problems:
            fan.reads = outer_reads(planned)

    def notify(self, index: int, entry: Notify, scope: Scope) -> PlanStep:
        unknown = PlanStep(id=step_id(index), kind="commit")
        if len(entry.executors) + bool(entry.use) != 1:
            scope.refuse(NEEDS_ONE)
            return unknown
        try:
            used = self.references.step(entry.use, entry.version or "") if entry.use else None
        except UnusableError as error:
            scope.at("use").refuse(str(error))
            return unknown
        return plan_notify(index, entry, used, self.spec.defaults, scope.after(*self.visible))

    def _inline(self, step: Step, scope: Scope) -> PlanStep:
        return self._checked(step, step, self.spec.defaults, scope)

    def _used(self, step: Step, scope: Scope) -> PlanStep:
        try:
            body = self.references.step(step.use or "", step.version or "")
        except UnusableError as error:
            scope.at("use").refuse(str(error))
            # Stands in for a step of which nothing is known, so that no further problem is made up.
            return PlanStep(id=step.id, kind="commit", kept="unknown", pivot=step.pivot)
        for name in sorted(set(step.model_dump(exclude_defaults=True)) & {"with", "retry"} - FIELDS[body.kind]):
            scope.at(name).refuse(f"does not go with kind {body.kind}")
        return self._checked(step, with_overrides(body, step), None, scope)

    def _checked(self, step: Step, body: Body, defaults: Defaults | None, scope: Scope) -> PlanStep:
        planned = plan_step(step, body, defaults)
        # Counted step by step: one large catalog step or default can be written out two thousand times.
        self.size += len(planned.model_dump_json(exclude_none=True))
        if self.size > limits.PLAN:
            scope.problems.append(Problem(("steps",), _TOO_LARGE))
            raise EnoughError
        check_commands(body, planned, scope)
        return planned

    def _check_undo(self, step: PlanStep, scope: Scope) -> None:
        if step.pivot and (self.past_pivot or step.when or "pivot" not in FIELDS[step.kind]):
            scope.at("pivot").refuse("a saga has at most one pivot: a commit step or an approval, with no when")
        self.past_pivot = self.past_pivot or step.pivot
        if step.task and (step.pivot or step.undo or step.kept) and (stop := own_stop(step.task)):
            step.stop, step.task.stoppable = stop, True
        if step.kind != "commit" or self.past_pivot:
            return
        if step.task and step.undoes_itself:
            step.task.reversible = True
        if not (step.undo or step.kept):
            why = rules_of(step.task).own_undo() if step.task else None
            remedy = 'give compensation, or compensation: {none: "why"}; or '
            scope.at("compensation").refuse(
                f"{why}: {remedy}put the step at or after the pivot"
                if why
                else f"a commit step must say how it is undone: {remedy}kind: reason if it has no side effects"
            )

    def _check_spawn(self, spawn: Spawn, scope: Scope) -> None:
        scope.at("items_from").path(spawn.items_from)
        # `run` is younger than definitions that call their items so.
        if spawn.item_var in CONTEXT - {"run"}:
            scope.at("item_var").refuse(f"would hide $.{spawn.item_var}")
        scope.at("input").seeing("item", spawn.item_var).bindings(spawn.input)
        if (spawn.max_children or 0) > self.references.max_children:
            scope.at("max_children").refuse(f"is above this installation's cap of {self.references.max_children}")
        try:
            child = self.references.child(spawn.saga_name, spawn.saga_version)
        except UnusableError as error:
            scope.at("saga_name").refuse(str(error))
            return
        replace(scope, earlier=frozenset(child.by_id)).at("result_from").path(spawn.result_from)
        if child.needs_starter and self.spec.trigger and self.spec.trigger.event:
            scope.at("saga_name").refuse(f"in {child.name}, {_NO_STARTER}")
        if child.pivot and spawn.on_undo != "keep" and not self.past_pivot:
            scope.at("on_undo").refuse(f"must be keep: {child.name} has a pivot, so it cannot always be undone")

    def _check_join(self, join: Join, scope: Scope) -> None:
        spawn = self.seen.get(join.spawn_step_id)
        if spawn is None or spawn.spawn is None:
            scope.refuse("must name an earlier spawn_sagas step")
        elif spawn.id in self.joined:
            scope.refuse(f"{spawn.id} has a join already")
        self.joined.add(join.spawn_step_id)
