"""How a command ended, and what a step keeps of that."""

from dataclasses import dataclass

from saga_operator.api import values
from saga_operator.api.codes import Code, Error
from saga_operator.api.values import Json, Object
from saga_operator.engine.passes import error
from saga_operator.executors.attempts import Form


@dataclass(frozen=True)
class Success:
    data: Json
    unusable: Error | None = None
    form: Form = Form.JSON
    masked: bool = False
    # It says only that the work has been taken on.
    at_work: bool = False
    # What `result` holds besides `data`.
    details: Object | None = None
    may_reject: bool = True
    # Of an undo: what it left standing.
    kept: str | None = None
    # It is a poll's last answer.
    polled: bool = False
    # It counts as a success, but says that nothing is there.
    absent: bool = False
    # It is a 2xx to a commit step or its undo, whose body may yet say no.
    of_change: bool = False


@dataclass(frozen=True)
class Failure:
    error: Error
    # The answer that `succeeded` has turned down. It is the last word, and the undo may need some of it.
    answer: Success | None = None
    # The author's own `rejected` says so.
    declared: bool = False

    @property
    def rejected(self) -> bool:
        return self.error.code == Code.STEP_REJECTED


Outcome = Success | Failure


def stored(data: Json, *, masked: bool = False) -> Object:
    """An output as a record holds it."""
    return {"data": data, "masked": True} if masked and values.MASK in values.compact(data) else {"data": data}


def reported(code: Code, summary: str, data: Json, log: str = "") -> Error:
    """An error that keeps the step's own `code` and `message`, or else the end of its log."""
    own = data if isinstance(data, dict) else {}
    step_code = values.clip(values.as_text(own["code"]), 64) if own.get("code") else None
    message = values.as_text(own["message"]) if own.get("message") else values.clip(log, 300, keep_end=True)
    return error(code, ": ".join(filter(None, (summary, step_code, message))), step_code=step_code)
