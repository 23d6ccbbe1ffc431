"""Judges a result by `rejected` and `succeeded`, and keeps what `output` says."""

from contextlib import suppress
from dataclasses import replace

from saga_operator.api import values
from saga_operator.api.bindings import Check, Judging
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.commands import Direction
from saga_operator.api.records import StepRecord
from saga_operator.api.values import Object
from saga_operator.engine import echoes, outcomes, payloads, polls, proof, sealed
from saga_operator.engine.outcomes import Failure, Outcome, Success
from saga_operator.engine.passes import Pass, error
from saga_operator.executors.attempts import Answered, Form
from saga_operator.executors.masks import Masks
from saga_operator.expressions import bindings, cel, templates
from saga_operator.expressions.budget import Budget
from saga_operator.plan.model import PlanStep


class _Result:
    """An answer as it came, which tests and sensitive values may see, and as it may be stored."""

    def __init__(self, this: Pass, record: StepRecord, direction: Direction, answer: Success) -> None:
        self.step = payloads.declaring(this, record, direction)
        around, came = payloads.context_for(this, record, direction), (answer.details or {}) | {"data": answer.data}
        self.masks = echoes.masks(this, record, direction, came)
        shown = {name: self.masks.hide(part) for name, part in came.items()}
        self.echoed = shown != came
        self.plain = around | {"result": bindings.Result(came, masked=answer.masked)}
        self.masked = around | {"result": bindings.Result(shown, masked=answer.masked or self.echoed)}
        # People can read round a mask.
        self._shown = around | {"result": shown}

    def holds(self, name: str, check: Check) -> bool:
        with sealed.discreetly(self.step, echoed=self.echoed):
            try:
                return bindings.holds(name, check.cel, self.plain)
            except SagaError as failure:
                raise SagaError(failure.code, f"{name}: {failure.message.removeprefix(f'{name}: ')}") from None

    def message(self, check: Check, otherwise: str) -> str:
        # The verdict stands even if its message cannot be made.
        with suppress(SagaError):
            return templates.text("message", check.message or "", bindings.evaluator(self._shown)) or otherwise
        return otherwise


def rejection(
    this: Pass,
    record: StepRecord,
    direction: Direction,
    answer: Success,
    result: _Result | None = None,
    *,
    erred: bool = False,
) -> Failure | None:
    """`erred`: an HTTP status that is no success, or a crash. Raises SagaError if `rejected` cannot be worked out."""
    step = payloads.declaring(this, record, direction)
    judging = step.judging_of(direction)
    if not (judging and judging.rejected and answer.may_reject) or answer.unusable or answer.form == Form.PAGE:
        return None
    test = judging.rejected.cel
    # Nobody's mark is in an error's body, and that does not make the thing another's.
    if direction == "verify" and erred and ("result", "status") not in cel.references(test):
        return None
    result = result or _Result(this, record, direction, answer)
    if not result.holds("rejected", judging.rejected):
        return None
    if direction == "verify" and not erred and (unread := proof.unread_error(answer, test, "result", "data")):
        return unread
    why = result.message(judging.rejected, f"`{test}` is true")
    return Failure(error(Code.STEP_REJECTED, why), declared=True)


def unfinished(this: Pass, record: StepRecord, answer: Success, until: str) -> Failure | None:
    """Of an answer that no driver has put to the step's `until`."""
    try:
        if _Result(this, record, "forward", answer).holds("until", Check(cel=until)):
            return None
        return Failure(error(Code.STEP_FAILED, f"`{until}` is not true yet"), answer)
    except SagaError as failure:
        return Failure(error(failure.code, failure.message), answer)


def _failed_work(this: Pass, record: StepRecord, direction: Direction, answer: Success) -> Failure | None:
    """`until` says only that the work has ended. A no comes too late to be a rejection, but it is no success."""
    # `rejected` may be written for the first answer alone.
    with suppress(SagaError):
        if refused := rejection(this, record, direction, replace(answer, may_reject=True)):
            return Failure(error(Code.STEP_FAILED, refused.error.message), answer)
    judging = payloads.declaring(this, record, direction).judging_of(direction)
    if not (judging and judging.succeeded) and (field := polls.reported_failure(answer.data)):
        return _failed_by(field, answer)
    return None


def _failed_by(field: str, answer: Success) -> Failure:
    why = f"the answer's `{field}` says that the work has failed; if it does not mean that, give `succeeded`"
    return Failure(error(Code.STEP_FAILED, why), answer)


def _without_succeeded(answer: Success) -> Outcome:
    return _failed_by(field, answer) if answer.of_change and (field := polls.plain_no(answer.data)) else answer


def judge(this: Pass, record: StepRecord, direction: Direction, answer: Success) -> Outcome:
    step = payloads.declaring(this, record, direction)
    judging = step.judging_of(direction)
    # A step's author who judges its answer knows that this service says no with a 200.
    own = step.judging_of("forward") or Judging()
    unjudged = (
        direction == "undo"
        and not answer.absent
        and not (judging and judging.rejected)
        and (own.rejected or own.succeeded)
    )
    if (answer.polled or unjudged) and (failed := _failed_work(this, record, direction, answer)):
        return failed
    if judging is None or not (judging.rejected or judging.succeeded):
        return _without_succeeded(answer)
    # What cannot be judged is not known to have succeeded.
    if answer.unusable:
        return Failure(answer.unusable)
    try:
        check, result = judging.succeeded, _Result(this, record, direction, answer)
        if refused := rejection(this, record, direction, answer, result):
            return refused
        if check is None:
            return _without_succeeded(answer)
        if result.holds("succeeded", check):
            return answer
        return Failure(error(Code.STEP_FAILED, result.message(check, f"`{check.cel}` is false")), answer)
    except SagaError as failure:
        return Failure(error(failure.code, failure.message), answer)


def output(this: Pass, record: StepRecord, direction: Direction, answer: Success) -> Success:
    """The answer with `output` as its data. If an entry cannot be made it is unusable, and holds the others."""
    step = payloads.declaring(this, record, direction)
    judging = step.judging_of(direction)
    if judging is None or judging.output is None or answer.unusable:
        return polls.completed(this, step, record, answer) if direction == "forward" else answer
    result, budget = _Result(this, record, direction, answer), Budget()
    data: Object = {}
    gaps: dict[str, Error] = {}
    for name, binding in sorted(judging.output.items()):
        # A verify's output is not stored, but passes through its step's.
        hidden = direction == "verify" or (direction == "forward" and (name,) in (step.sensitive or ()))
        try:
            with sealed.discreetly(step, echoed=result.echoed):
                data[name] = (
                    sealed.random(this, record, name, binding.random)
                    if binding.random
                    else bindings.resolve(
                        f"output.{name}", binding, result.plain if hidden else result.masked, budget=budget
                    )
                )
        except SagaError as failure:
            gaps[name] = error(failure.code, failure.message)
    kept = replace(answer, data=data, form=Form.JSON)
    kept = polls.completed(this, step, record, kept) if direction == "forward" else kept
    return replace(kept, unusable=next((gap for name, gap in gaps.items() if name not in kept.data), None))


def accept(this: Pass, step: PlanStep, record: StepRecord, answer: Success) -> Error | None:
    """Complete the step, or say why its output is unusable."""
    if answer.unusable:
        return answer.unusable
    kept = output(this, record, "forward", answer)
    if kept.unusable:
        keep_for_undo(this, step, record, answer)
        return kept.unusable
    try:
        masks = echoes.masks(this, record, "forward")
        with sealed.discreetly(step, echoed=masks.hide(kept.data) != kept.data):
            this.check_output(step, values.normal(kept.data))
        this.succeed(step, record, _stored(this, step, record, kept, masks))
    except values.BadValueError as failure:
        return error(Code.OUTPUT_INVALID, f"output: {failure}")
    except SagaError as failure:
        return error(failure.code, failure.message)
    record.text_reply = kept.form != Form.JSON
    return None


def conclude(this: Pass, step: PlanStep, record: StepRecord, outcome: Outcome) -> None:
    """For a step that has sent nothing."""
    outcome = judge(this, record, "forward", outcome) if isinstance(outcome, Success) else outcome
    if why := outcome.error if isinstance(outcome, Failure) else accept(this, step, record, outcome):
        this.fail(record, why)


def keep_for_undo(this: Pass, step: PlanStep, record: StepRecord, answer: Success) -> None:
    """As much of the output as can be had, of a step that has not succeeded."""
    with suppress(SagaError):
        if step.undo:
            kept = output(this, record, "forward", answer)
            stored = _stored(this, step, record, kept, echoes.masks(this, record, "forward"))
            this.need_room(values.size(stored))
            record.output, record.text_reply = stored | {"partial": True}, kept.form != Form.JSON


def keep_of_undo(this: Pass, record: StepRecord, answer: Success) -> None:
    """Nothing depends on it, so a part that cannot be made or stored is left out."""
    judging = payloads.declaring(this, record, "undo").judging_of("undo")
    with suppress(SagaError):
        if judging and judging.output and not answer.unusable:
            data = output(this, record, "undo", answer).data
            this.need_room(values.size(data))
            record.undo_output = data


def reported(this: Pass, record: StepRecord, direction: Direction, code: Code, summary: str, answer: Answered) -> Error:
    """For an answer that is no success. Its own words could hold a sensitive value in a form that no mask knows."""
    masks = echoes.masks(this, record, direction)
    log = "" if answer.message == summary else masks.hide(answer.message)
    why = outcomes.reported(code, masks.hide(summary), masks.hide(answer.output), log)
    if payloads.declaring(this, record, direction).discreet and why.message != values.clip(masks.hide(summary)):
        return error(code, f"{masks.hide(summary)}; {sealed.NO_MORE}")
    return why


def _stored(this: Pass, step: PlanStep, record: StepRecord, kept: Success, masks: Masks) -> Object:
    stored = sealed.hide(this, step, record, outcomes.stored(kept.data, masked=kept.masked))
    if this.plan.discreet:
        shown = masks.hide(stored["data"])
        stored |= outcomes.stored(shown, masked=shown != stored["data"])
        # It is larger sealed.
        this.need_room(values.size(stored))
    return stored
