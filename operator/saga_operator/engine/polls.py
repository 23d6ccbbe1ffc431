"""Commands that poll. The first answer says that the work is taken on, and the last how it ended."""

import re
from dataclasses import replace

from saga_operator.api.codes import SagaError
from saga_operator.api.commands import Command, Direction, UnderWay
from saga_operator.api.records import StepRecord
from saga_operator.api.values import Json, Keys
from saga_operator.engine import notes, sealed
from saga_operator.engine.outcomes import Success
from saga_operator.engine.passes import Pass
from saga_operator.executors import first_answers
from saga_operator.executors.attempts import Form
from saga_operator.executors.rules import rules_of
from saga_operator.executors.tasks import Task
from saga_operator.expressions.paths import MISSING, follow
from saga_operator.plan import reads
from saga_operator.plan.model import PlanStep

_STATES = ("status", "state", "phase", "result", "conclusion")
_NO_ERROR = ("none", "null", "false", "0", "ok", "success")
_FAILED = re.compile(r"(\w+_)?(fail(ed|ure)?|error(ed)?|cancell?ed|aborted|rejected|timed_?out)", re.IGNORECASE)


def outlasts_halt(step: PlanStep, task: Task, command: Command) -> bool:
    """Its undo must not overtake the work, so only its own deadline ends the wait."""
    waits = isinstance(command, UnderWay) and command.memo is not None and command.memo.written
    return waits and step.kind == "commit" and rules_of(task).until is not None


def as_first(answer: Success) -> Success:
    details = answer.details or {}
    return replace(answer, details=details | {"first": details | {"data": answer.data}})


def with_first(this: Pass, record: StepRecord, direction: Direction, command: Command, answer: Success) -> Success:
    """The answer with `result.first`, which is itself if none is stored."""
    memo = notes.memo(this, record, direction, command)
    if not first_answers.is_one(memo):
        return as_first(answer)
    details = (answer.details or {}) | {"first": memo["first"]}
    return replace(answer, details=details, masked=answer.masked or memo["masked"])


def last(
    this: Pass, record: StepRecord, direction: Direction, command: Command, answer: Success, *, polled: bool
) -> Success:
    """Nothing is left to poll for, so a person's retry sends again."""
    if not polled:
        return as_first(answer)
    answer, command.memo = with_first(this, record, direction, command, answer), None
    return answer


def give_up(step: PlanStep, command: Command, why: SagaError) -> None:
    """Raises why the end of the work cannot be learnt. A person's retry sends again; a verify sees the first answer."""
    assert command.memo
    command.memo.written = False
    with sealed.discreetly(step):
        raise why


def was_unfinished(this: Pass, record: StepRecord) -> bool:
    """Whether the step's work was taken on and never seen to end. True once: a person's retry says that it has."""
    command = record.forward
    if not (record.error and command and first_answers.is_one(notes.memo(this, record, "forward", command))):
        return False
    command.memo = None
    return True


def plain_no(data: Json) -> str | None:
    """The field by which an answer says no in so many words."""
    for key, value in data.items() if isinstance(data, dict) else ():
        match key.lower(), value:
            case "ok" | "success", False:
                return str(key)
            case "status", str() if value.lower() in ("error", "failed", "failure"):
                return str(key)
            case "error" | "errors", _ if value and str(value).lower() not in _NO_ERROR:
                return str(key)
    return None


def reported_failure(data: Json) -> str | None:
    """The usual ways in which an answer says that the work has failed."""
    if field := plain_no(data):
        return field
    for key, value in data.items() if isinstance(data, dict) else ():
        if key.lower() in _STATES and _FAILED.fullmatch(str(value)):
            return str(key)
    return None


def completed(this: Pass, step: PlanStep, record: StepRecord, kept: Success) -> Success:
    """A step's output, with each part that its undo reads and that only the first answer gave."""
    if not (record.output and step.task and rules_of(step.task).until):
        return kept
    earlier, data = sealed.opened(this, record) or {}, kept.data
    for keys in reads.by_undo(step):
        data = _filled(data, earlier["data"], keys)
    if data == kept.data:
        return kept
    return replace(kept, data=data, form=Form.JSON, masked=kept.masked or "masked" in earlier)


def _filled(last: Json, first: Json, keys: Keys) -> Json:
    if last is None:
        return first
    if not (keys and isinstance(last, dict)) or follow(first, keys) in (MISSING, None):
        return last
    return last | {keys[0]: _filled(last.get(keys[0]), first[keys[0]], keys[1:])}
