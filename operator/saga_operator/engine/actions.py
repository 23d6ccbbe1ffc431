"""What people may ask of a run. A refusal changes nothing."""

from collections.abc import Callable
from dataclasses import replace

from saga_operator.api import limits, values
from saga_operator.api.actions import ActionSpec, Verb
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.commands import InCluster, UnderWay
from saga_operator.api.overlay import overlay
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase, StepRecord
from saga_operator.api.runs import Applied, Course
from saga_operator.engine import backward, links, notes, notifications, outcomes
from saga_operator.engine.commands import Answer
from saga_operator.engine.description import view_of
from saga_operator.engine.facts import Action
from saga_operator.engine.kinds import KINDS, approval
from saga_operator.engine.passes import ACTIVE, Pass, error
from saga_operator.expressions.schemas import inexact
from saga_operator.plan import sensitive
from saga_operator.plan.model import Plan
from saga_operator.view import actions as view


def handle(this: Pass, action: Action) -> Answer:
    state, spec = this.state, action.spec
    if any(applied.uid == action.uid for applied in state.actions):
        return Answer(None)
    facts = this.facts
    if isinstance(action.plan, Plan):
        this.facts = replace(facts, undo_plan=action.plan)
    if why := _stale(this, action) or refusal(this, spec.action) or _unfit(this, action):
        this.facts = facts
        return Answer(values.clip(why))
    if isinstance(action.plan, Plan):
        state.undo_plan = action.plan.revision
        if record := view.stuck(state):
            old, new = (this.plan.by_id[record.id].undone_by(one).undo for one in (facts.undo_plan, action.plan))
            notes.forget_undo(record, old, new)
    note, by = values.clip(spec.note) if spec.note else None, values.clip(spec.by, 300)
    applied = Applied(uid=action.uid, action=spec.action, by=by, step=state.current_step, note=note, at=this.now)
    state.actions = [*state.actions, applied][-limits.ACTIONS_KEPT :]
    _VERBS[spec.action](this, spec)
    return Answer(None)


def refusal(this: Pass, verb: Verb) -> str | None:
    """Why the run as it stands does not take `verb`."""
    if (why := view.refusal(view_of(this), verb)) or verb != "undo":
        return why
    # The action may bring another version's compensations, so `status.reversible` does not settle this.
    blocked = [record.id for record in this.state.steps if backward.reversibility(this, record) == "blocked"]
    return f"no compensation is declared for {', '.join(blocked)}" if blocked else None


def _stale(this: Pass, action: Action) -> str | None:
    """An action applies only to the run and the stop that it was made for."""
    state, spec, run = this.state, action.spec, this.facts.run
    if spec.run_uid not in (None, run.uid) or (spec.run_uid is None and action.created < run.created):
        return "it was made for an earlier run of this name"
    if spec.stop is not None:
        return None if spec.stop == state.stop else f"it was made for stop {spec.stop}; the run is at {state.stop}"
    # On a FAILED run, cancel is a statement about what happened, so it too must be recent.
    timeless = spec.action == "cancel" and state.phase != Phase.FAILED
    if not timeless and state.stopped_at and action.created < state.stopped_at.replace(microsecond=0):
        return "it is older than the run's present stop"
    return None


def _unfit(this: Pass, action: Action) -> str | None:
    state, spec = this.state, action.spec
    if isinstance(action.plan, str):
        return action.plan
    if action.plan and (why := sensitive.forgets(this.plan, action.plan)):
        return why
    named = this.plan.by_id.get(spec.step or "")
    respawn = spec.action == "retry" and state.phase != Phase.FAILED and named and named.spawn and this.record(named.id)
    if spec.step not in (None, state.current_step) and not respawn:
        return f"the run is not at {spec.step}" + (f", but at {state.current_step}" if state.current_step else "")
    if action.plan and isinstance(command := state.open_command, InCluster):
        return f"{command.attempt} may still run; retry with no saga_version until it is known to have stopped"
    if spec.action == "skip" and not spec.note:
        return "skip needs a note"
    if spec.action in ("approve", "reject"):
        deadlines = (state.steps[-1].deadline, None if state.past_pivot else state.deadline)
        if any(deadline and action.created > deadline for deadline in deadlines):
            return "it came after the timeout"
    try:
        return inexact(spec.output, "spec.output") or _unfit_output(this, spec)
    except (SagaError, values.BadValueError) as failure:
        return f"spec.output: {failure}"


def _unfit_output(this: Pass, spec: ActionSpec) -> str | None:
    if spec.action == "approve":
        return approval.why_not_approved(this, spec)
    record = view.stuck(this.state)
    if spec.action == "skip" and not this.state.unwinding:
        assert record
        this.check_output(this.plan.by_id[record.id], values.normal(spec.output or {}))
    elif spec.action == "retry" and spec.output is not None:
        if not (record and record.phase == StepPhase.COMPENSATION_FAILED and this.plan.by_id[record.id].task):
            return "retry takes an output only for a step whose compensation has failed"
        # It need hold only what the undo reads, so the step's output_schema does not apply.
        this.need_room(values.size(values.normal(spec.output)))
    return None


def _said(verb: str, spec: ActionSpec) -> str:
    return f"{verb} by {spec.by}" + (f": {spec.note}" if spec.note else "")


def _cancel(this: Pass, spec: ActionSpec) -> None:
    if this.state.unwinding:
        this.state.course = Course.CANCELLED
        return
    if this.state.phase == Phase.FAILED and (record := view.stuck(this.state)):
        if isinstance(command := this.state.open_command, UnderWay):
            command.stopping_since = None
        if this.committed:
            # The person says that the pivot did not happen.
            _settle_by_hand(record, spec)
            # But one that undoes itself knows better, and puts back what it finds changed.
            if not (this.plan.by_id[record.id].undoes_itself and record.phase == StepPhase.UNCERTAIN):
                this.move_step(record, StepPhase.FAILED)
    backward.cancel(this, _said("cancelled", spec))


def _undo(this: Pass, spec: ActionSpec) -> None:
    backward.undo_completed(this, _said("undone", spec))


def _retry(this: Pass, spec: ActionSpec) -> None:
    state = this.state
    # A waiting spawn or join is looked at afresh on every pass, this one included.
    if state.phase != Phase.FAILED:
        return
    record = view.stuck(this.state)
    this.resume()
    if state.lock and not state.lock.held:
        state.lock.since = this.now
    if record and spec.output is not None:
        had = record.output or {"data": {}}
        data = overlay(had["data"], values.normal(spec.output))
        hidden = {"sealed": had["sealed"]} if "sealed" in had else {}
        record.output, record.text_reply = outcomes.stored(data, masked=had.get("masked", False)) | hidden, False
    if record:
        step = this.plan.by_id[record.id]
        try:
            KINDS[step.kind].retry(this, step, record)
        except SagaError as failure:
            # What an earlier release let a command read, this one may refuse.
            this.call_person(error(failure.code, failure.message, step.id))
            return
        if record.phase == StepPhase.COMPENSATION_FAILED:
            this.move_step(record, StepPhase.COMPENSATING)


def retry_for_parent(this: Pass) -> None:
    """One `retry` serves all of a run's parts, but not where it would be a person's word on this very one."""
    if this.state.phase == Phase.FAILED and not (view.retry_vouches(this.state) or refusal(this, "retry")):
        _retry(this, ActionSpec(run=this.facts.run.name, action="retry", by="its parent"))


def _skip(this: Pass, spec: ActionSpec) -> None:
    record = view.stuck(this.state)
    assert record
    step = this.plan.by_id[record.id]
    this.resume()
    if KINDS[step.kind].skip_part(this, record):
        return
    _settle_by_hand(record, spec)
    if not this.state.unwinding:
        this.succeed(step, record, KINDS[step.kind].skipped(this, step, record, values.normal(spec.output or {})))
        return
    if record.phase in ACTIVE:
        this.move_step(record, StepPhase.UNCERTAIN)
        this.move_step(record, StepPhase.COMPENSATING)
    this.undone(record, "skipped", record.note)


def _settle_by_hand(record: StepRecord, spec: ActionSpec) -> None:
    record.note = values.clip(_said(spec.action, spec))
    record.end_commands()


def _abandon(this: Pass, spec: ActionSpec) -> None:
    if this.state.concluded:
        notifications.give_up(this.state, _said("abandoned", spec))
        return
    this.state.abandon()
    # Nothing would ever release them.
    for record in this.state.steps:
        links.drop_uncommitted(record)
        links.call_off(record, running_too=False)


def _approve(this: Pass, spec: ActionSpec) -> None:
    record = this.state.steps[-1]
    if approval.approve(this, spec):
        everyone = ", ".join(one.by for one in record.approvers or ())
        _settle_by_hand(record, spec.model_copy(update={"by": everyone}))


def _reject(this: Pass, spec: ActionSpec) -> None:
    this.fail(this.state.steps[-1], error(Code.STEP_REJECTED, _said("rejected", spec)))


_VERBS: dict[Verb, Callable[[Pass, ActionSpec], None]] = {
    "cancel": _cancel,
    "undo": _undo,
    "retry": _retry,
    "skip": _skip,
    "abandon": _abandon,
    "approve": _approve,
    "reject": _reject,
}
