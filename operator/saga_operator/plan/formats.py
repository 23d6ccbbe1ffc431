"""Opens a frozen plan, whichever release stored it. A run keeps the meaning that it started with."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import BaseModel

from saga_operator.api.bindings import Binding
from saga_operator.api.formats import NewerFormatError
from saga_operator.api.values import Json
from saga_operator.executors.tasks import Task
from saga_operator.expressions import defaults
from saga_operator.plan.model import FORMAT, Plan, PlanStep

if TYPE_CHECKING:
    from saga_operator.plan.catalog import Catalog


def thaw(frozen: str) -> Plan:
    stored = json.loads(frozen)
    if stored["format"] > FORMAT:
        raise NewerFormatError("plan", stored["format"])
    plan = Plan.model_validate(stored)
    if plan.format == 1:
        _from_1(plan)
    # It keeps the name that its runs know it by.
    plan.__dict__["frozen"] = frozen
    return plan


def recover(catalog: "Catalog", revision: str) -> Plan | None:
    """A deleted plan, from a definition that has not changed since, even one that today's checks would refuse."""
    for draft in catalog.drafts():
        for plan in (draft, _as_1(draft), *_parts(draft)):
            if plan.revision == revision:
                return thaw(plan.frozen)
    return None


def _parts(plan: Plan) -> Iterator[Plan]:
    for part in plan.parts.values():
        yield from (part, *_parts(part))


def _from_1(plan: Plan) -> None:
    _divisions_from_1(plan)
    # A schema's defaults were not applied.
    plan.input_schema = defaults.without(plan.input_schema)
    for step in plan.by_id.values():
        step.input_schema = defaults.without(step.input_schema)
        # True was written whether or not the author had chosen it.
        if step.join and step.join.allow_zero_success:
            step.join.allow_zero_success = None
        for task in step.tasks:
            _job_from_1(task)


def _divisions_from_1(plan: Plan) -> None:
    """`/` dropped a remainder."""
    from saga_operator.expressions import cel

    for model in _models(plan):
        for kind, field in ((Binding, "cel"), (Task, "happened"), (PlanStep, "when"), (PlanStep, "until")):
            if isinstance(model, kind) and (text := getattr(model, field)):
                setattr(model, field, cel.truncating(text))


def _models(value: Json) -> Iterator[BaseModel]:
    if isinstance(value, BaseModel):
        yield value
        value = [getattr(value, name) for name in type(value).model_fields]
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _models(member)


def _job_from_1(task: Task) -> None:
    if job := task.job:
        task.null_as_text = True
        if job.script is not None:
            # With no pipefail, and the first of `args` as $0.
            job.command, job.script = ["sh", "-eu", "-c", job.script], None


def _as_1(plan: Plan) -> Plan:
    """The plan that format 1 made of the same definition."""
    old = Plan.model_validate(plan.model_dump(exclude_none=True) | {"format": 1})
    for step in old.by_id.values():
        if step.join and step.join.allow_zero_success is None:
            step.join.allow_zero_success = True
        if step.undo:
            step.undo.attempts = step.undo.attempts or 5
    return old
