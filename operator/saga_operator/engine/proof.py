"""Whether the answer to a `verify` shows that its step happened. A search that finds nothing succeeds too."""

import re
from dataclasses import replace

from saga_operator.api import values
from saga_operator.api.codes import Code
from saga_operator.api.records import StepRecord
from saga_operator.api.values import Json, Keys
from saga_operator.engine import echoes, payloads, polls, sealed
from saga_operator.engine.outcomes import Failure, Outcome, Success
from saga_operator.engine.passes import Pass, error
from saga_operator.executors.attempts import Form
from saga_operator.executors.rules import rules_of
from saga_operator.executors.tasks import Task
from saga_operator.expressions import bindings, cel
from saga_operator.expressions.paths import follow
from saga_operator.plan.model import PlanStep

_FINDINGS = {"ok", "success", "found", "exists", "happened", "total", "count", "items", "results", "hits", "data"}
_NOT_FOUND = re.compile(r"not.?found|missing|absent|none|unknown|error|404", re.IGNORECASE)


def judge(this: Pass, step: PlanStep, record: StepRecord, answer: Success) -> Outcome:
    """A rejection says that it did not happen. Any other failure says that this is still not known."""
    verify = step.verify
    assert verify
    if answer.unusable:
        return answer
    read: list[Keys] = [keys[1:] for keys in cel.references(verify.happened or "true") if keys[0] == "output"]
    why = _unreadable(verify, answer, read)
    context = payloads.context_for(this, record, "verify") | {"output": answer.data}
    shown = echoes.masks(this, record, "verify", {"data": answer.data}).hide(answer.data)
    with sealed.discreetly(step, echoed=shown != answer.data):
        if not why and verify.happened and not bindings.holds("verify.happened", verify.happened, context):
            no = Failure(error(Code.STEP_REJECTED, "verify.happened is false"))
            return unread_error(answer, verify.happened, "output") or no
    # After `happened`, which may say no to an empty answer. Its yes could be that of `all()` over nothing.
    why = why or _shows_nothing(replace(answer, data=shown), read)
    return Failure(error(Code.STEP_FAILED, f"verify: {why}")) if why else answer


def unread_error(answer: Success, test: str, *data: str) -> Failure | None:
    """An error lacks what a test looks for, so it is a no only to a test that reads the error. `data` is the body."""
    if answer.absent or not (field := polls.plain_no(answer.data)):
        return None
    if any(keys[: len(data) + 1] == (*data, field) for keys in cel.references(test)):
        return None
    return Failure(error(Code.STEP_FAILED, f"verify: the answer's `{field}` says that the question has failed"))


def _unreadable(verify: Task, answer: Success, read: list[Keys]) -> str | None:
    if answer.form == Form.PAGE or (answer.form == Form.TEXT and (read or not verify.happened)):
        return "the answer is not JSON"
    if answer.at_work and not read:
        return "the question was accepted, but not answered"
    if answer.masked and any(values.MASK in str(follow(answer.data, keys)) for keys in read):
        return "happened reads what held the value of a header's Secret"
    # Only a plan of format 1 can lack it.
    if not verify.happened and (why := rules_of(verify).needs_happened):
        return f"happened is required {why}"
    return None


def _shows_nothing(answer: Success, read: list[Keys]) -> str | None:
    # A service or script with nothing to add gives {}.
    blank = answer.data != {} and _is_blank(answer.data)
    if (blank or _says_no(answer.data)) and not (read and isinstance(answer.data, dict)):
        return f"{values.clip(values.compact(answer.data), 80)} shows nothing"
    return None


def _says_no(data: Json) -> bool:
    """The usual ways to say "not found" under a 200. Taken for no answer, they can only cause a needless undo."""
    return isinstance(data, dict) and any(
        (key in _FINDINGS and value is not None and not value)
        or (key in ("error", "errors") and bool(value))
        or (key in ("status", "state", "code") and bool(_NOT_FOUND.fullmatch(str(value))))
        for key, value in ((key.lower(), value) for key, value in data.items())
    )


def _is_blank(data: Json) -> bool:
    return all(map(_is_blank, data.values())) if isinstance(data, dict) else not data
