"""Each execution of a step, and the steps still to come."""

from collections.abc import Container
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from saga_operator.api.codes import Code, Error
from saga_operator.api.commands import Change
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase, StepRecord
from saga_operator.api.runs import RunStatus, Undone
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.view.children import ChildView, of_step

if TYPE_CHECKING:
    from saga_operator.view.run import RunView


class StepState(StrEnum):
    """The values are the manual's words."""

    PENDING = "pending"
    NOT_REACHED = "not reached"
    RUNNING = "running"
    WAITING = "waiting"
    VERIFYING = "verifying"
    DONE = "done"
    SKIPPED = "skipped"
    # These four had no effect, or else the step's branches or items tell of it.
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed out"
    UNCERTAIN = "uncertain"
    # It was under way when the run stopped for a person.
    UNKNOWN = "unknown"
    UNDOING = "undoing"
    UNDONE = "undone"
    UNDONE_BY_HAND = "undone by hand"
    KEPT = "kept"
    PARTLY_KEPT = "partly kept"
    UNDO_FAILED = "undo failed"


_STATES = {
    StepPhase.IN_PROGRESS: StepState.RUNNING,
    StepPhase.VERIFYING: StepState.VERIFYING,
    StepPhase.SUCCEEDED: StepState.DONE,
    StepPhase.SKIPPED: StepState.SKIPPED,
    StepPhase.FAILED: StepState.FAILED,
    StepPhase.UNCERTAIN: StepState.UNCERTAIN,
    StepPhase.COMPENSATING: StepState.UNDOING,
    StepPhase.COMPENSATED: StepState.UNDONE,
    StepPhase.KEPT: StepState.KEPT,
    StepPhase.COMPENSATION_FAILED: StepState.UNDO_FAILED,
}
_FAILURES: dict[str, StepState] = {
    Code.STEP_REJECTED: StepState.REJECTED,
    Code.CANCELLED: StepState.CANCELLED,
    Code.STEP_TIMEOUT: StepState.TIMED_OUT,
}
UNDER_WAY = (StepPhase.IN_PROGRESS, StepPhase.VERIFYING, StepPhase.COMPENSATING)
# The reasons of a step that is not at work itself.
_WAITS = (
    "Waiting",
    "WaitingForChildren",
    "WaitingForSlot",
    "WaitingForService",
    "ConnectionNotFound",
    "ConnectionNotReady",
    "AwaitingApproval",
    "AwaitingReply",
    "AwaitingLateRequest",
    "AwaitingReady",
    "Polling",
    "KeyNotReady",
)


class Period(NamedTuple):
    start: datetime
    # None while it lasts.
    end: datetime | None


class Attempts(NamedTuple):
    forward: int = 0
    verify: int = 0
    undo: int = 0


@dataclass(frozen=True)
class StepView:
    id: str
    # The id, and in a loop the iteration.
    name: str
    state: StepState
    # None where the plan is not at hand.
    planned: PlanStep | None
    # None for a step that has not begun, which has none of the rest.
    record: StepRecord | None = None
    forward: Period | None = None
    undo: Period | None = None
    attempts: Attempts = field(default_factory=Attempts)
    # Its line in `compensation_history`, once its undo has ended.
    undone: Undone | None = None
    # The run turned back, and has yet to come to this step.
    undo_due: bool = False
    # The run's reason and message are about this step.
    current: bool = False
    children: list[ChildView] = field(default_factory=list)
    # Of a loop, each execution of its steps.
    body: list["StepView"] = field(default_factory=list)

    @property
    def error(self) -> Error | None:
        return self.record.error if self.record else None

    @property
    def changes(self) -> list[Change]:
        """What it is known to have done to objects. They hold no sensitive value."""
        return (self.record and self.record.forward and self.record.forward.changes) or []

    @property
    def may_have_changed_more(self) -> bool:
        """It lost an attempt while writing, and no later one has written the rest."""
        command = self.record.forward if self.record else None
        return bool(command and command.lands_by and command.memo and not command.memo.written)

    @property
    def undo_changes(self) -> list[Change]:
        """What its undo did to objects, and what it left."""
        return (self.record and self.record.undo and self.record.undo.changes) or []

    @property
    def forward_state(self) -> StepState:
        """How it went before any undo."""
        if self.undo is None:
            return self.state
        if self.error and self.record and self.record.has_parts:
            return failure(self.error)
        return StepState.UNCERTAIN if self.error else StepState.DONE

    @property
    def verified(self) -> bool:
        """It is done on its verify's word."""
        return bool(self.state == StepState.DONE and self.record and self.record.verify and not self.record.note)


def loops(plan: Plan | None) -> dict[str, str]:
    """For each step in a loop, that loop."""
    return {inner.id: top.id for top in (plan.steps if plan else ()) for inner in top.body}


def is_superseded(plan: Plan | None, record: StepRecord) -> bool:
    """It had an output, which was dropped when the loop's next iteration had ended."""
    return record.phase == StepPhase.SUCCEEDED and record.output is None and record.id in loops(plan)


def step_name(looped: Container[str], step: str, iteration: int) -> str:
    """In a loop, a step is numbered from 0, as in its bindings."""
    return f"{step}[{iteration}]" if iteration or step in looped else step


def failure(error: Error | None) -> StepState:
    return _FAILURES.get(error.code if error else "", StepState.FAILED)


def executions(run: "RunView") -> list[StepView]:
    history = {(entry.step, entry.iteration): entry for entry in run.status.compensation_history}
    found = [_execution(run, record, history.get((record.id, record.iteration))) for record in run.status.steps]
    by_id = {step.id: step for step in found}
    for step in found:
        if loop := by_id.get(run.loops.get(step.id, "")):
            loop.body.append(step)
    return found


def outline(run: "RunView") -> list[StepView]:
    status, begun = run.status, {step.id for step in run.executions}
    inner = {step.name for loop in run.executions for step in loop.body}
    over = status.unwinding or status.phase == Phase.COMPENSATED or status.abandoned
    state = StepState.NOT_REACHED if over else StepState.PENDING
    to_come = [step for step in (run.plan.steps if run.plan else ()) if step.id not in begun]
    return [
        *(step for step in run.executions if step.name not in inner),
        *(StepView(step.id, step.id, state, step) for step in to_come),
    ]


def _execution(run: "RunView", record: StepRecord, undone: Undone | None) -> StepView:
    status, planned = run.status, run.plan.by_id.get(record.id) if run.plan else None
    # While an undo is tried again, the history still holds its last failure.
    undone = None if record.phase == StepPhase.COMPENSATING else undone
    if undone and undone.outcome == "kept" and planned and planned.fan:
        # The stored note names only the runs of its parts.
        reasons = [f"{step.id} ({step.kept})" for step in planned.within() if step.kept and not step.undo]
        undone = undone.model_copy(update={"note": f"declared kept: {', '.join(reasons)}"}) if reasons else undone
    undo_start, skipped = record.undo_started_at, record.phase == StepPhase.SKIPPED
    stands = record.phase in (StepPhase.SUCCEEDED, StepPhase.UNCERTAIN)
    reversible = planned is not None and bool(planned.undo or planned.kept or record.children)
    return StepView(
        id=record.id,
        name=step_name(run.loops, record.id, record.iteration),
        state=_state(status, record, undone),
        planned=planned,
        record=record,
        # A step's clock stops with the run's.
        forward=None if skipped else Period(record.started_at, record.finished_at or status.finished_at),
        undo=Period(undo_start, undone.at if undone else status.finished_at) if undo_start else None,
        attempts=Attempts(*(one.attempts if one else 0 for one in (record.forward, record.verify, record.undo))),
        undone=undone,
        undo_due=status.unwinding and stands and reversible and status.phase != Phase.COMPENSATED,
        current=record.phase in UNDER_WAY and record.id == status.current_step and status.phase != Phase.FAILED,
        children=of_step(record, run.child_runs),
    )


def _state(status: RunStatus, record: StepRecord, undone: Undone | None) -> StepState:
    match record.phase:
        case phase if phase in UNDER_WAY and status.phase == Phase.FAILED:
            return StepState.UNKNOWN
        case StepPhase.IN_PROGRESS if status.current_step == record.id and status.reason in _WAITS:
            return StepState.WAITING
        case StepPhase.FAILED:
            return failure(record.error)
        case StepPhase.UNCERTAIN if record.has_parts:
            return failure(record.error)
        case StepPhase.KEPT if record.items and "undone" in record.items.ended:
            return StepState.PARTLY_KEPT
        case StepPhase.KEPT if any("undone" in (link.effects or ()) for link in record.children):
            return StepState.PARTLY_KEPT
        case StepPhase.KEPT if record.undo and any(change.did != "nothing" for change in record.undo.changes or ()):
            return StepState.PARTLY_KEPT
        case StepPhase.COMPENSATED if undone and undone.outcome == "skipped":
            return StepState.UNDONE_BY_HAND
    return _STATES[record.phase]
