"""`kind: approval`: waits for enough people to `approve`, or for one to `reject`. Silence is rejection."""

from saga_operator.api import limits, values
from saga_operator.api.actions import ActionSpec
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.phases import AWAITING_APPROVAL
from saga_operator.api.records import Approver, StepRecord
from saga_operator.api.values import Object
from saga_operator.engine.description import view_of
from saga_operator.engine.kinds.base import Kind
from saga_operator.engine.passes import Pass
from saga_operator.expressions import bindings, defaults, templates
from saga_operator.expressions.budget import Budget, OverBudgetError
from saga_operator.plan.model import PlanStep

# The most that one approver's name, note and time take, in the record and in the output.
_APPROVER = 3_600


class Approval(Kind):
    def advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        assert step.timeout is not None
        if record.deadline is None:
            record.prompt = _prompt(this, step, record)
            record.deadline = this.after(step.timeout)
            this.stop_for_person()
        count = f"{len(record.approvers or ())} of {step.required}"
        if this.reached(record.deadline):
            who = f"only {count} approved" if record.approvers else "nobody answered"
            raise SagaError(Code.STEP_REJECTED, f"{who} in {step.timeout:g}s")
        # Lists and notifications have only the message.
        said = [values.clip(" ".join(record.prompt.split()), 200)] if record.prompt else []
        said += [f"{count} have approved"] * ((step.required or 1) > 1)
        said.append(f"saga approve {this.facts.run.name}, or reject, by {record.deadline:%Y-%m-%dT%H:%M:%SZ}")
        this.wait(record, AWAITING_APPROVAL, " | ".join(said))


def _prompt(this: Pass, step: PlanStep, record: StepRecord) -> str | None:
    text = step.prompt and templates.text("prompt", step.prompt, bindings.evaluator(this.context(record)))
    # It is not cut short, since the part that matters could be the part that goes.
    if (size := len((text or "").encode())) > limits.PROMPT:
        raise SagaError(Code.INPUT_TOO_LARGE, f"prompt comes to {size:,} bytes and the limit is {limits.PROMPT:,}")
    this.need_room(values.size(text) + _APPROVER * (step.required or 1))
    return text


def _given(step: PlanStep, spec: ActionSpec) -> Object:
    given = {
        name: value for name, value in values.normal(spec.output or {}).items() if name not in step.approval_output
    }
    filled: Object = defaults.fill(step.output_schema, given, Budget())
    return filled


def why_not_approved(this: Pass, spec: ActionSpec) -> str | None:
    """Raises SagaError for an output that will not do."""
    waiting = view_of(this).approval
    assert waiting
    if why := waiting.why_not(spec.by):
        return why
    step = this.plan.by_id[waiting.step]
    try:
        given = _given(step, spec)
    except OverBudgetError:
        raise SagaError(Code.OUTPUT_TOO_LARGE, "is too large with its defaults") from None
    # Or the last one alone would decide. As text, since to Python `true` is 1.
    if waiting.approvers and values.compact(given) != (approved := values.compact(waiting.output or {})):
        return f"spec.output: give the same as {waiting.approvers[0].by} did, or reject: {approved}"
    this.check_output(step, given)
    return None


def approve(this: Pass, spec: ActionSpec) -> bool:
    """True if that was the last one needed. Until then the stop stays, so that the others' actions are good."""
    record = this.state.steps[-1]
    step, note = this.plan.by_id[record.id], values.clip(spec.note) if spec.note else None
    record.approvers = [*(record.approvers or ()), Approver(by=spec.by, note=note, at=this.now)]
    given = _given(step, spec)
    if len(record.approvers) < (step.required or 1):
        record.approved = given or None
        return False
    everyone = {"approvers": [one.by for one in record.approvers]} if step.required else {}
    record.approved = None
    this.succeed(step, record, {"data": values.normal(given | everyone | {"by": spec.by, "note": spec.note})})
    return True
