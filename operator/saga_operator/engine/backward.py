"""The way back: stop what is under way, then undo what may have happened, newest first."""

from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.records import Reversible, StepPhase, StepRecord
from saga_operator.engine import drafts, links, start, stopping
from saga_operator.engine.kinds import KINDS
from saga_operator.engine.passes import ACTIVE, Pass, error
from saga_operator.plan.model import PlanStep

MAY_HAVE_HAPPENED = (StepPhase.SUCCEEDED, StepPhase.UNCERTAIN)
_NOTHING_LEFT = frozenset({StepPhase.SKIPPED, StepPhase.COMPENSATED, StepPhase.KEPT})


def go_back(this: Pass) -> None:
    state = this.state
    if state.steps and not start.has_lock(this):
        if why := start.wait_for_lock(this):
            this.call_person(why)
        return
    for record in (record for record in state.steps if record.children):
        links.call_off(record, running_too=state.cancelled)
        # Format 1 did not store this.
        record.keeps = record.keeps or _is_kept(this.plan.by_id[record.id])
    left = [index for index, record in enumerate(state.steps) if record.phase not in _NOTHING_LEFT]
    if all(_reverse(this, index) for index in reversed(left)):
        this.move(Phase.COMPENSATED)


def _is_kept(step: PlanStep) -> bool:
    return step.spawn is not None and step.spawn.on_undo == "keep"


def _reverse(this: Pass, index: int) -> bool:
    """True once nothing of this execution remains to be stopped or undone."""
    record = this.state.steps[index]
    step = this.plan.by_id[record.id]
    if record.phase == StepPhase.SUCCEEDED and not step.stop and reversibility(this, record) == "nothing":
        return True
    kind, record = KINDS[step.kind], drafts.own(this.state, index)
    if record.phase in ACTIVE:
        assert this.state.error
        kind.stop(this, step, record, this.state.error)
    if not stopping.is_done(this, step, record):
        return False
    if record.phase in MAY_HAVE_HAPPENED and reversibility(this, record) != "nothing":
        this.move_step(record, StepPhase.COMPENSATING)
        record.undo_started_at = this.now
    if record.phase == StepPhase.COMPENSATING:
        kind.undo(this, step, record)
    return record.phase not in (*ACTIVE, StepPhase.COMPENSATING, StepPhase.COMPENSATION_FAILED)


def reversibility(this: Pass, record: StepRecord) -> Reversible:
    step = this.plan.by_id[record.id]
    return KINDS[step.kind].reversible(this, step, record) if record.phase in MAY_HAVE_HAPPENED else "nothing"


def reversible(this: Pass) -> Reversible:
    found = {reversibility(this, record) for record in this.state.steps}
    return "blocked" if "blocked" in found else "possible" if "possible" in found else "nothing"


def undo_completed(this: Pass, message: str) -> None:
    state = this.state
    this.unwind(error(Code.UNDONE, message))
    state.output, state.output_error, state.result, state.reversible = None, None, None, "nothing"
    links.listen(this)
    # One that is not settled has never let go.
    if state.lock and not state.lock.held:
        start.claim_lock(this, state.lock.model_copy(update={"turn": state.lock.turn + 1, "since": this.now}))


def cancel(this: Pass, message: str) -> None:
    step = this.state.steps[-1].id if this.state.steps else None
    this.unwind(error(Code.CANCELLED, message, step), cancel_children=True)
