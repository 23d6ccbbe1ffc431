"""What an action will do to a run as it stands."""

from collections.abc import Sequence

from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase, StepRecord
from saga_operator.ui.pages import way_ahead, way_back
from saga_operator.view.actions import Offer, stuck
from saga_operator.view.run import RunView

_TWICE = "a service that ignores the idempotency key will do it again."
_FINAL = "This cannot be taken back."
_ALWAYS = {
    Offer.CANCEL_CHILDREN: "The children that the run waits for are stopped, and undo what they have done.",
    Offer.ABANDON: "Nothing more is undone. The run stays FAILED, frees its lock and can be deleted.",
    Offer.ABANDON_NOTIFICATIONS: "The notifications that are pending are never sent.",
}


def of(run: RunView, offer: Offer, ancestors: Sequence[RunView]) -> list[str]:
    """`ancestors` are those that the person may read, nearest first."""
    status, record = run.status, stuck(run.status)
    at = record.id if record else status.current_step or "the step"
    what = f"the undo of {at}" if status.unwinding else at
    onward = "The run then goes on undoing the steps before it." if status.unwinding else "The run then goes on."
    lacking = f"What you give is added to the output of {at}, and its undo is tried again."
    match offer:
        case Offer.RETRY if record:
            return [*_retried(run, record, what), onward]
        case Offer.RETRY:
            return ["The run goes on from where it stopped."]
        case Offer.RETRY_WITH_OUTPUT:
            return [lacking, onward]
        case Offer.RETRY_PARTS:
            return [
                f"Each branch or item of {at} that is stuck is tried again, unless it needs a word of its own.",
                "A rejected approval asks people again.",
                f"An uncertain step or undo may already have happened, and {_TWICE}",
            ]
        case Offer.SKIP:
            whole = ["This answers for all of its children."] * bool(record and record.children)
            return [f"Nothing is sent. The run records that you did {what} yourself.", *whole, onward, _FINAL]
        case Offer.PIVOT_HAPPENED:
            return [f"The run records that {at} happened, and from then on only goes forward.", _FINAL]
        case Offer.PIVOT_DID_NOT_HAPPEN:
            back = [*way_back.own(run, but=at), *way_back.above(run, ancestors)]
            return [f"The run records that {at} did not happen, and turns back.", *back, _FINAL]
        case Offer.CANCEL:
            stops = f"{_this(run)} stops what is under way, cancels its children, and turns back."
            at_work = not (run.approval or run.phase == Phase.FAILED)
            more = ["Until you confirm it goes on, so it may have done more by then."] * at_work
            return [stops, *way_back.own(run), *way_back.above(run, ancestors), *more, _FINAL]
        case Offer.UNDO:
            return ["The run undoes its work, and ends COMPENSATED if every undo succeeds.", *way_back.own(run), _FINAL]
        case Offer.APPROVE:
            return _approved(run, ancestors)
        case Offer.REJECT:
            return _rejected(run, ancestors)
    return [_ALWAYS[offer], _FINAL]


def _this(run: RunView) -> str:
    return f"This {run.part or 'child'}" if run.spec.parent else "The run"


def _retried(run: RunView, record: StepRecord, what: str) -> list[str]:
    step, back = run.plan.by_id.get(record.id) if run.plan else None, run.status.unwinding
    if step and step.kind == "approval" and not back:
        return [f"It asks people again to approve {what}, with a fresh deadline. Earlier approvals no longer count."]
    said = [f"It tries {what} again, with fresh attempts and a fresh deadline."]
    if not back and (record.has_parts or (step and step.join)):
        return [*said, "The branches, items or children that turned back run anew, from their first step."]
    sent = record.undo if back and record.undo else record.forward
    if sent and sent.attempts and record.phase != StepPhase.FAILED:
        said.append(f"It may already have happened, and {_TWICE}")
    return said


def _approved(run: RunView, ancestors: Sequence[RunView]) -> list[str]:
    assert run.approval
    pivot = ["This is its pivot: from then on it cannot be cancelled."] * run.approval.pivot
    said = [way_ahead.next_steps(run), *pivot, *way_ahead.first_final(run, ancestors)]
    # The others may answer while this page is open, so each approver is told all that follows.
    if (others := run.approval.needed - 1) > 0:
        said[0] = f"Once all have approved, {said[0][0].lower()}{said[0][1:]}"
        return [f"Your approval is recorded, and the run waits for {others} more.", *said]
    return said


def _rejected(run: RunView, ancestors: Sequence[RunView]) -> list[str]:
    if run.status.past_pivot:
        stops = "The run is past its pivot, so nothing is undone: it stops as FAILED, and needs a person."
        # A child's pivot is its own, and does not keep its parent from turning back.
        return [stops, *(way_back.above(run, ancestors) if not run.part else ())]
    return [f"{_this(run)} turns back.", *way_back.own(run), *way_back.above(run, ancestors)]
