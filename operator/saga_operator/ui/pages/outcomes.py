"""What an action will do to a run as it stands."""

from saga_operator.api.records import StepPhase
from saga_operator.view.actions import Offer, stuck
from saga_operator.view.outline import keeps, undo_words
from saga_operator.view.run import RunView
from saga_operator.view.steps import UNDER_WAY, StepState

_NAMED = 12
_FINAL = "This cannot be taken back."
_ALWAYS = {
    Offer.CANCEL_CHILDREN: "The children that the run waits for are stopped, and undo what they have done.",
    Offer.ABANDON: "Nothing more is undone. The run stays FAILED, frees its lock and can be deleted.",
    Offer.ABANDON_NOTIFICATIONS: "The notifications that are pending are never sent.",
}


def of(run: RunView, offer: Offer) -> list[str]:
    status, record = run.status, stuck(run.status)
    at = record.id if record else status.current_step or "the step"
    what = f"the undo of {at}" if status.unwinding else at
    onward = "The run then goes on undoing the steps before it." if status.unwinding else "The run then goes on."
    lacking = f"What you give is added to the output of {at}, and its undo is tried again."
    match offer:
        case Offer.RETRY if record:
            return [f"It tries {what} again, with fresh attempts and a fresh deadline.", onward]
        case Offer.RETRY:
            return ["The run goes on from where it stopped."]
        case Offer.RETRY_WITH_OUTPUT:
            return [lacking, onward]
        case Offer.RETRY_PARTS:
            return [f"Each branch or item of {at} that is stuck is tried again, unless it needs a word of its own."]
        case Offer.SKIP:
            whole = ["This answers for all of its children."] * bool(record and record.children)
            return [f"Nothing is sent. The run records that you did {what} yourself.", *whole, onward, _FINAL]
        case Offer.PIVOT_HAPPENED:
            return [f"The run records that {at} happened, and from then on only goes forward.", _FINAL]
        case Offer.PIVOT_DID_NOT_HAPPEN:
            return [f"The run records that {at} did not happen, and turns back.", *_way_back(run, but=at), _FINAL]
        case Offer.CANCEL:
            return ["The run stops what is under way, cancels its children, and turns back.", *_way_back(run), _FINAL]
        case Offer.UNDO:
            return ["The run undoes its work, and ends COMPENSATED if every undo succeeds.", *_way_back(run), _FINAL]
        case Offer.APPROVE:
            return _approved(run)
        case Offer.REJECT:
            return _rejected(run)
    return [_ALWAYS[offer], _FINAL]


def _approved(run: RunView) -> list[str]:
    assert run.approval
    if (others := run.approval.needed - 1) > 0:
        return [f"Your approval is recorded, and the run waits for {others} more."]
    ahead = [step.name for step in run.steps if step.state == StepState.PENDING]
    pivot = ["This is its pivot: from then on it cannot be cancelled."] * run.approval.pivot
    return [f"The run goes on to {ahead[0]}." if ahead else "The run goes on.", *pivot]


def _rejected(run: RunView) -> list[str]:
    if run.status.past_pivot:
        return ["The run is past its pivot, so nothing is undone: it stops as FAILED, and needs a person."]
    if not (parent := run.spec.parent):
        return ["The run turns back.", *_way_back(run)]
    above = "So does the whole run." if parent.part and not parent.tolerated else "It counts as failed."
    return [f"This {parent.part or 'child'} turns back.", *_way_back(run), *[above] * (not parent.past_pivot)]


def _way_back(run: RunView, but: str | None = None) -> list[str]:
    if run.plan is None or run.status.undo_plan:
        return ["Its steps are undone, newest first, but for those that the saga keeps."]
    undone, kept = [], []
    for step in reversed(run.executions):
        planned, record = step.planned, step.record
        if not (planned and record and undo_words(planned)) or planned.body or step.id == but:
            continue
        if record.phase in (StepPhase.SUCCEEDED, StepPhase.UNCERTAIN, *UNDER_WAY):
            name = f"the children of {step.name}" if planned.spawn else step.name
            if keeps(planned):
                kept.append(f"{name} ({planned.kept})" if planned.kept else name)
            else:
                undone.append(name + " (if it has had effect)" * (record.phase in UNDER_WAY and not record.children))
    undoes = f"It undoes, in this order: {_some(undone)}." if undone else "So far there is nothing to undo."
    return [undoes, *[f"It keeps: {_some(kept)}."] * bool(kept)]


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else "")
