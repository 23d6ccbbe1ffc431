"""The values of `secret` bindings. They are read for each attempt, so that an undo next year has next year's token."""

from datetime import timedelta

from saga_operator.api import values
from saga_operator.api.bindings import SecretKey
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.commands import Direction
from saga_operator.api.records import StepRecord
from saga_operator.api.values import Object
from saga_operator.engine import sealed
from saga_operator.engine.facts import Hold
from saga_operator.engine.passes import Pass
from saga_operator.plan.model import PlanStep

_UNREAD = Hold("ReadingSecrets", "")
# For a step that has no timeout.
_PATIENCE = 600
# Bytes. Only one command is open at a time, so the run's reserve covers them, and an undo is not refused for a token.
_ALWAYS_FITS = 16_000


def read(this: Pass, step: PlanStep, *directions: Direction) -> Object | Hold:
    found: Object = {}
    hold = None
    for wanted in (one for direction in directions for one in (step.secrets or {}).get(direction, ())):
        value = this.facts.secrets.get((wanted.name, wanted.key), _UNREAD)
        if value is _UNREAD:
            this.needs.append(wanted)
        if isinstance(value, Hold):
            hold = hold or value
        found.setdefault(wanted.name, {})[wanted.key] = value
    return hold or found


def load(this: Pass, step: PlanStep, record: StepRecord, direction: Direction) -> Hold | None:
    """Keep them in the record: the answer is judged, and its echoes masked, by what was really sent."""
    found = read(this, step, direction)
    if isinstance(found, Hold):
        return found
    if found and not this.facts.keys:
        return Hold("KeyNotReady", this.facts.keys.trouble)
    record.secrets = None
    _need_room(this, found)
    record.secrets = sealed.seal(this, record, "secrets", found) if found else None
    return None


def _need_room(this: Pass, found: Object) -> None:
    if found and (size := values.size(found) * 4 // 3) > _ALWAYS_FITS:
        this.need_room(size)


def of_parts(this: Pass, wanted: list[SecretKey]) -> set[str]:
    """Those that can be read. A step that needs another waits for it itself."""
    this.needs += [one for one in wanted if (one.name, one.key) not in this.facts.secrets]
    return {text for one in wanted if isinstance(text := this.facts.secrets.get((one.name, one.key)), str)}


def can_begin(this: Pass, step: PlanStep, record: StepRecord) -> bool:
    """Whether the keys are there, and every Secret that the step and its undo will need."""
    if step.seals and not this.facts.keys:
        this.wait(record, "KeyNotReady", this.facts.keys.trouble)
        return False
    if not isinstance(found := read(this, step, "forward", "verify", "undo"), Hold):
        record.secrets = None
        _need_room(this, found)
        return not found or load(this, step, record, "forward") is None
    timeout = step.task.timeout if step.task else _PATIENCE
    if this.reached(record.started_at + timedelta(seconds=timeout)):
        raise SagaError(Code.STEP_TIMEOUT, f"not begun in {timeout:g}s; {found.message}")
    this.wait(record, found.reason, found.message)
    return False
