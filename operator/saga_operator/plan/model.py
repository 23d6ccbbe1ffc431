"""A plan: a definition with every reference resolved and every default filled in."""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Literal

from saga_operator.api.base import Model
from saga_operator.api.bindings import Binding, Bindings, Judging, SecretKey
from saga_operator.api.calls import Reply
from saga_operator.api.commands import Direction
from saga_operator.api.definitions import Lock
from saga_operator.api.notifications import Occasion
from saga_operator.api.steps import APPROVAL_OUTPUT, Join, Kind, Spawn
from saga_operator.api.values import Json, Keys, Object
from saga_operator.executors.tasks import Task

# A plan is named by its text. So a new field defaults to None, which is left out, or else this is raised.
FORMAT = 2

ITEM = "item"

_ESCAPES = {"<": r"\u003c", ">": r"\u003e", "&": r"\u0026"}


class Fan(Model):
    """Of a `parallel` or a `for_each`, whose steps are run by children."""

    # A `for_each` has one, named ITEM.
    branches: dict[str, list["PlanStep"]] = {}
    # The places in the context that those steps read, and the sensitive ones among them.
    reads: list[Keys] = []
    sensitive: list[Keys] = []
    # What their `secret` bindings read.
    secrets: list[SecretKey] = []
    items: Binding | None = None
    result: Binding | None = None
    parallelism: int | None = None
    tolerate: int | str | None = None
    # In a list's own plan. They are kept out of its status, which is written for each of them.
    listed: list[Json] | None = None


class PlanStep(Model):
    id: str
    # The one step of a list's own plan is of kind `list`.
    kind: Kind | Literal["list"]
    when: str | None = None
    pivot: bool = False
    task: Task | None = None
    verify: Task | None = None
    # What ends the work that the task has started in the cluster.
    stop: Task | None = None
    undo: Task | None = None
    kept: str | None = None
    input_schema: Object | None = None
    output_schema: Object | None = None
    duration: float | None = None
    timeout: float | None = None
    reply: Reply | None = None
    body: list["PlanStep"] = []
    until: str | None = None
    max_iterations: int = 0
    spawn: Spawn | None = None
    join: Join | None = None
    # These two are of a step that has no task.
    bindings: Bindings | None = None
    judging: Judging | None = None
    # The parts of its output that are stored sealed.
    sensitive: list[Keys] | None = None
    # It handles sensitive values, so its errors quote nothing.
    discreet: bool | None = None
    # The sensitive names of its `with`, or of a spawn's input.
    sealed_input: list[str] | None = None
    # What its `secret` bindings read, by the command that needs it.
    secrets: dict[Direction, list[SecretKey]] | None = None
    duration_from: str | None = None
    # Of an entry of `notify`.
    at: list[Occasion] | None = None
    fan: Fan | None = None
    # Of an approval.
    prompt: str | None = None
    required: int | None = None
    not_starter: bool | None = None

    def within(self, *, lists: bool = True) -> Iterator["PlanStep"]:
        """Itself and the steps that it holds, at any depth. Without `lists`, only those that later steps can read."""
        yield self
        branches = self.fan.branches.values() if self.fan and (lists or self.kind == "parallel") else ()
        for inner in chain(self.body, *branches):
            yield from inner.within(lists=lists)

    @property
    def readable(self) -> dict[str, "PlanStep"]:
        """By id: itself or, of a `parallel`, the steps within it whose outputs later steps can read."""
        return {step.id: step for step in self.within(lists=False) if step.kind != "parallel"}

    @property
    def inputs(self) -> Bindings:
        return self.task.bindings if self.task else self.bindings or {}

    def judging_of(self, direction: Direction) -> Judging | None:
        return task.judging if (task := self.task_for(direction)) else self.judging

    @property
    def can_disown(self) -> bool:
        """Its verify has a `rejected`, whose word spares it the undo."""
        judging = self.judging_of("verify")
        return bool(judging and judging.rejected)

    @property
    def approval_output(self) -> tuple[str, ...]:
        """The names that it adds to what people give."""
        return APPROVAL_OUTPUT if self.required else APPROVAL_OUTPUT[:2]

    @property
    def undoes_itself(self) -> bool:
        return bool(self.undo and self.undo.automatic)

    def task_for(self, direction: Direction) -> Task | None:
        task: Task | None = getattr(self, "task" if direction == "forward" else direction)
        return task

    def undone_by(self, mended: "Plan | None") -> "PlanStep":
        """The step whose compensation counts: a person may have named a mended version."""
        other = mended.every.get(self.id) if mended else None
        return other if other and (other.undo or other.kept) else self

    @property
    def seals(self) -> bool:
        # Whoever only shows a plan is spared the import of CEL.
        from saga_operator.executors.rules import rules_of

        return bool(self.discreet) or any(rules.notes_first or rules.until for rules in map(rules_of, self.tasks))

    @property
    def tasks(self) -> list[Task]:
        return [task for task in (self.task, self.verify, self.undo) if task]


class Plan(Model):
    format: int = FORMAT
    name: str
    version: str
    input_schema: Object | None = None
    child_only: bool | None = None
    labels: dict[str, Binding] | None = None
    lock: Lock | None = None
    timeout: float | None = None
    steps: list[PlanStep]
    output: Bindings = {}
    # In a child's plan: the entries of its input that are sensitive in its parent.
    sealed_input: list[str] | None = None
    notify: list[PlanStep] | None = None
    # These are of a part of a saga, whose `spec.input` is what it reads of its parent's context.
    part: Literal["branch", "list", "item"] | None = None
    result: Binding | None = None
    sensitive: list[Keys] | None = None
    # The saga has sensitive values, which any of its steps may be told.
    masks: bool | None = None

    @cached_property
    def every(self) -> dict[str, PlanStep]:
        """By id, with the steps that its branches and lists run."""
        return {step.id: step for top in self.steps for step in top.within()}

    @cached_property
    def parts(self) -> dict[tuple[str, str], "Plan"]:
        """By step and branch: the plans of its own branches and items."""
        return {
            (step.id, name): self._part("branch" if step.kind == "parallel" else "item", steps, fan, fan.result)
            for step in self.steps
            if (fan := step.fan)
            for name, steps in fan.branches.items()
        }

    def list_of(self, step: PlanStep, items: list[Json]) -> "Plan":
        assert step.fan
        fan = step.fan.model_copy(update={"items": None, "listed": items})
        return self._part("list", [PlanStep(id=step.id, kind="list", fan=fan, discreet=step.discreet)], fan, None)

    def _part(
        self, part: Literal["branch", "list", "item"], steps: list[PlanStep], fan: Fan, result: Binding | None
    ) -> "Plan":
        same: Object = {"name": self.name, "version": self.version, "sealed_input": self.sealed_input}
        return Plan(
            **same, steps=steps, part=part, result=result, sensitive=fan.sensitive or None, masks=self.discreet or None
        )

    @cached_property
    def with_notify(self) -> dict[str, PlanStep]:
        """By id: the steps, and the entries of `notify`."""
        return self.by_id | {step.id: step for step in self.notify or ()}

    @cached_property
    def by_id(self) -> dict[str, PlanStep]:
        return {step.id: step for top in self.steps for step in (top, *top.body)}

    @cached_property
    def joins(self) -> dict[str, PlanStep]:
        """Each join, by the id of its spawn."""
        return {step.join.spawn_step_id: step for step in self.steps if step.join}

    @cached_property
    def pivot(self) -> PlanStep | None:
        return next((step for step in self.steps if step.pivot), None)

    @cached_property
    def needs_starter(self) -> PlanStep | None:
        """An approval that has `not_starter`."""
        return next((step for step in self.every.values() if step.not_starter), None)

    @cached_property
    def reply_types(self) -> set[str]:
        steps = self.every.values()
        replies = [step.reply for step in steps] + [t.reply for step in steps for t in (step.task, step.undo) if t]
        return {name for reply in replies if reply for name in reply.successes + reply.failures}

    @cached_property
    def seals(self) -> bool:
        """Whether its runs need the operator's keys."""
        return self.discreet or any(step.seals for step in self.with_notify.values())

    @cached_property
    def discreet(self) -> bool:
        """Whether its runs have sensitive values."""
        return bool(self.sealed_input or self.masks) or any(
            step.discreet for step in (self.with_notify | self.every).values()
        )

    @cached_property
    def frozen(self) -> str:
        # A patch makes the API server write the stored JSON out again in Go's spelling, and then refuse it as a
        # change to immutable data. So the text holds only characters that Go and Python spell alike.
        text = self.model_dump_json(exclude_none=True)
        return re.sub(r"[^ -~]|[<>&]", lambda found: _ESCAPES.get(found[0]) or json.dumps(found[0])[1:-1], text)

    @cached_property
    def revision(self) -> str:
        return revision_of(self.frozen)


def revision_of(frozen: str) -> str:
    """A frozen plan is named by its content, so runs share it and tampering shows."""
    return "saga-plan-" + hashlib.sha256(frozen.encode()).hexdigest()[:32]
