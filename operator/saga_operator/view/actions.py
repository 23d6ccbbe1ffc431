"""What a person can do with a run as it stands, and why not the rest."""

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING

from saga_operator.api.actions import Verb
from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.records import Link, StepPhase, StepRecord
from saga_operator.api.runs import RunStatus
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.view import children, undo_order

if TYPE_CHECKING:
    from saga_operator.view.run import RunView

_LOST = (Code.STATE_LOST, Code.PLAN_LOST, Code.KEY_LOST)
_OWN_WORD = (Code.UNDO_CONFLICT, Code.CONNECTION_CHANGED, Code.STEP_MAY_BE_RUNNING)
_ACTIVE = (StepPhase.IN_PROGRESS, StepPhase.VERIFYING)


class Offer(Enum):
    """An action, and what it means here. At an uncertain pivot, `skip` and `cancel` each state what happened."""

    RETRY = "retry", "try the stuck step or compensation again"
    RETRY_WITH_OUTPUT = "retry", "give what the step's output lacks, and try its compensation again"
    RETRY_PARTS = "retry", "try each stuck branch or item again"
    SKIP = "skip", "the stuck step or compensation was done by hand"
    PIVOT_HAPPENED = "skip", "the pivot happened"
    CANCEL = "cancel", "stop, and undo what was done"
    CANCEL_CHILDREN = "cancel", "stop the children that the run waits for"
    PIVOT_DID_NOT_HAPPEN = "cancel", "the pivot did not happen"
    ABANDON = "abandon", "give up; effects may remain"
    ABANDON_NOTIFICATIONS = "abandon", "give up the notifications that are pending"
    UNDO = "undo", "compensate the completed run"
    APPROVE = "approve", "answer the approval with yes"
    REJECT = "reject", "answer the approval with no"

    def __init__(self, verb: Verb, meaning: str) -> None:
        self.verb: Verb = verb
        self.meaning = meaning


_PLAIN = (Offer.RETRY, Offer.SKIP, Offer.CANCEL, Offer.ABANDON, Offer.UNDO, Offer.APPROVE, Offer.REJECT)


def offers(run: "RunView") -> list[Offer]:
    meant = (_meant(run, offer) for offer in _PLAIN if refusal(run, offer.verb) is None)
    return [offer for offer in meant if offer]


def _meant(run: "RunView", offer: Offer) -> Offer | None:
    """None for an action that would not be refused, but would not help or cannot be explained."""
    status = run.status
    code = status.error.code if status.error else None
    match offer:
        case Offer.RETRY if code == Code.CHILD_NEEDS_ATTENTION and _at_parts(run) and children_to_resolve(run):
            return Offer.RETRY_PARTS
        # A parent goes on by itself once its children are resolved.
        case Offer.RETRY if run.phase != Phase.FAILED or code == Code.CHILD_NEEDS_ATTENTION:
            return None
        case Offer.RETRY if code == Code.UNDO_INPUT_MISSING:
            return Offer.RETRY_WITH_OUTPUT
        case Offer.CANCEL if status.unwinding:
            return Offer.CANCEL_CHILDREN if children.unsettled(status) else None
        case Offer.SKIP | Offer.CANCEL if run.phase == Phase.FAILED and not (status.unwinding or status.past_pivot):
            if run.plan is None:
                # It may be at the pivot, and a person must know what they are stating.
                return None
            if committed(run.plan, status):
                return Offer.PIVOT_HAPPENED if offer == Offer.SKIP else Offer.PIVOT_DID_NOT_HAPPEN
        case Offer.ABANDON if status.concluded:
            return Offer.ABANDON_NOTIFICATIONS
        case Offer.UNDO if status.reversible == "blocked":
            return None
    return offer


def retry_vouches(status: RunStatus) -> bool:
    """A retry is a person's word that it is safe for this very run, so none is given for many at once."""
    return status.error is not None and status.error.code in _OWN_WORD


def _at_parts(run: "RunView") -> bool:
    step = run.plan and run.plan.by_id.get(run.status.current_step or "")
    return bool(step and step.fan)


def children_to_resolve(run: "RunView") -> list[Link]:
    status = run.status
    if run.phase != Phase.FAILED:
        found = children.unsettled(status) if status.unsettled_children else []
    elif status.error and status.error.code == Code.CHILD_NEEDS_ATTENTION and refusal(run, "retry") is None:
        spawns = [record for record in status.steps if record.id == status.error.step]
        found = [link for record in spawns for link in undo_order.unresolved(status, record)]
        found = [link for link in found if status.unwinding or link.phase == Phase.FAILED]
    else:
        found = []
    return [link for link in found if not link.lost]


def committed(plan: Plan, status: RunStatus) -> bool:
    """The pivot has been crossed, or sent and not refused, so the run may not turn back."""
    if status.past_pivot:
        return True
    pivot = plan.pivot and next((record for record in reversed(status.steps) if record.id == plan.pivot.id), None)
    if status.unwinding or not (pivot and pivot.forward):
        return False
    return pivot.forward.attempts > 0 and pivot.phase != StepPhase.FAILED


def stuck(status: RunStatus) -> StepRecord | None:
    """The execution that a FAILED run stopped at. In a loop, it need not be the step's latest."""
    where = status.error.step if status.error else None
    if status.unwinding:
        phases = (*_ACTIVE, StepPhase.COMPENSATING, StepPhase.COMPENSATION_FAILED)
    else:
        phases = (*_ACTIVE, StepPhase.FAILED, StepPhase.UNCERTAIN)
    return next((one for one in reversed(status.steps) if one.id == where and one.phase in phases), None)


def refusal(run: "RunView", verb: Verb) -> str | None:
    """Why the run does not take `verb`. What the action itself carries, such as another version, is judged apart."""
    status = run.status
    if run.archived:
        return "the run is in the archive, and no longer in the cluster"
    if verb == "abandon" and status.concluded and status.notifying:
        return None
    if status.abandoned:
        return "the run was abandoned"
    if run.phase == Phase.FAILED and status.error and status.error.code in _LOST and verb != "abandon":
        return f"{status.error.code}: the run can only be abandoned"
    if run.lost_plan and verb != "abandon":
        return f"its frozen plan, {run.lost_plan}, is gone"
    return _WHY_NOT[verb](run)


def _planned(run: "RunView", step: str | None) -> PlanStep | None:
    return run.plan.by_id.get(step or "") if run.plan else None


def _unless_failed(run: "RunView") -> str | None:
    return None if run.phase == Phase.FAILED else f"the run is {run.phase}, not FAILED"


def _unless_resumable(run: "RunView") -> str | None:
    if run.phase == Phase.FAILED and run.status.sealed and not run.status.unwinding:
        return "its parent's join has counted it as failed, so it can only be unwound or abandoned"
    return _unless_failed(run)


def _why_not_cancel(run: "RunView") -> str | None:
    status = run.status
    if status.concluded:
        return f"the run is {run.phase}" + ("; use undo" if run.phase == Phase.COMPLETED else "")
    if status.past_pivot:
        return "the run is past its pivot"
    if status.unwinding:
        # A run that turned back by itself still waits for its children; those can be cancelled.
        waits = run.phase == Phase.COMPENSATING and not status.cancelled
        return None if waits else "the run has already turned back"
    sent = run.plan and run.phase != Phase.FAILED and committed(run.plan, status)
    return "the pivot has been sent" if sent else None


def _why_not_undo(run: "RunView") -> str | None:
    if run.spec.parent:
        parent = run.spec.parent
        return "it is a part of a run; undo that" if parent.part else f"it is a child; undo its parent, {parent.name}"
    if run.phase != Phase.COMPLETED:
        return f"the run is {run.phase}, not COMPLETED"
    if run.deleting:
        return "the run is being deleted"
    return "it was restored, so its status may be out of date" if run.restored else None


def _why_not_retry(run: "RunView") -> str | None:
    step = _planned(run, run.status.current_step)
    if run.phase in (Phase.RUNNING, Phase.COMPENSATING) and step and (step.spawn or step.join):
        return None
    if run.phase == Phase.FAILED and step and step.body:
        return "a loop that has failed would fail again; skip it"
    return _unless_resumable(run)


def _why_not_skip(run: "RunView") -> str | None:
    if why := _unless_resumable(run):
        return why
    if (record := stuck(run.status)) is None:
        return "the run is not stuck at a step"
    live = [link.name for link in record.children if link.phase is None or link.unsettled]
    if record.has_parts and live:
        # Its other steps would be passed over unseen, and could still be run afterwards.
        return f"{record.id} has runs that are not settled; first retry, skip or abandon {live[0]}"
    step = _planned(run, record.id)
    if step and step.kind == "approval":
        return "skip never answers an approval; retry asks again"
    if step and not run.status.unwinding and (passed := _approval_passed(run.status, step, record)):
        return f"skip never answers an approval, and {passed.id} in {step.id} may not have been given"
    return None


def _approval_passed(status: RunStatus, step: PlanStep, record: StepRecord) -> PlanStep | None:
    """Of a part that has not completed, its parent cannot tell how far it came."""
    completed = {link.item_id for link in record.children if link.phase == Phase.COMPLETED}
    if step.fan is None:
        begun = {one.id for one in status.steps}
        left = [inner for inner in step.body if inner.id not in begun]
    elif step.kind == "parallel":
        left = [inner for name, branch in step.fan.branches.items() if name not in completed for inner in branch]
    elif items := record.items:
        too_many = record.error and record.error.code == Code.ITEMS_FAILED
        left = [step] if record.children or items.waiting or too_many else []
    else:
        left = [] if completed else [step]
    return next((one for inner in left for one in inner.within() if one.kind == "approval"), None)


def _unless_at_approval(run: "RunView") -> str | None:
    status = run.status
    if run.phase == Phase.RUNNING and status.steps and status.steps[-1].phase == StepPhase.IN_PROGRESS:
        step = _planned(run, status.steps[-1].id)
        if step.kind == "approval" if step else status.reason == "AwaitingApproval":
            return None
    return "the run is not waiting for an approval"


_WHY_NOT: dict[Verb, Callable[["RunView"], str | None]] = {
    "cancel": _why_not_cancel,
    "undo": _why_not_undo,
    "retry": _why_not_retry,
    "skip": _why_not_skip,
    "abandon": _unless_failed,
    "approve": _unless_at_approval,
    "reject": _unless_at_approval,
}
