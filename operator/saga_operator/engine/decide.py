"""The engine's one entry point."""

from datetime import datetime

from saga_operator.api import limits
from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase, Want
from saga_operator.api.runs import Course, RunStatus
from saga_operator.engine import (
    actions,
    backward,
    description,
    ending,
    family,
    forward,
    links,
    notifications,
    sealed,
    start,
)
from saga_operator.engine.commands import Decision
from saga_operator.engine.drafts import Draft
from saga_operator.engine.facts import Facts
from saga_operator.engine.kinds.spawn import can_go_on
from saga_operator.engine.passes import Pass, error
from saga_operator.plan.model import Plan

_NO_PLAN = Plan(name="", version="", steps=[])


def decide(plan: Plan | None, state: RunStatus, facts: Facts, now: datetime) -> Decision:
    """The next state, what to do once it is stored, and when to look again. No argument is changed."""
    draft = Draft(state)
    this = Pass(plan or _NO_PLAN, draft.state, facts, now)
    stored, state = state, this.state
    if state.phase is None:
        start.identify(this)
    settled_as = state.phase if state.settled else None
    state.undo_plan = family.undo_plan_of(state, facts.order)
    if not state.concluded:
        _stop_if_lost(this)
    if not settled_as:
        links.listen(this)
    # Counted afresh below. To people and its parent, a run that only waits for its children has ended like any other.
    state.unsettled_children = 0
    _hear_parent(this)
    _stop_if_told(this)
    answers = [actions.handle(this, action) for action in facts.actions]
    # After the actions, since they may have set a run going that had ended.
    _mind_keys(this)
    _stop_if_told(this)
    _move_on(this, plan)
    if state.phase != settled_as:
        ending.judge(this)
    if state.settled and state.lock:
        state.lock.held = False
    description.describe(this)
    this.wake = None if state.settled else this.wake
    notifications.record(this, stored)
    lanes = notifications.send(this)
    if changed := draft.changed:
        state.updated_at = now
    return Decision(state, changed, this.commands, answers, this.wake, this.opens, this.needs, lanes, this.plans)


def _stop_if_lost(this: Pass) -> None:
    """Stop for a person if what the run stands on is gone."""
    state, facts = this.state, this.facts
    if facts.namespace_terminating and (state.steps or state.phase == Phase.FAILED):
        message = "the namespace is being deleted, so nothing more can be undone"
        this.call_person(error(Code.NAMESPACE_TERMINATING, message, state.current_step))
        state.abandon()
    elif facts.run.restored:
        message = "the run started under another UID, as after a restore from backup, so what it did is not known"
        this.call_person(error(Code.STATE_LOST, message))
    elif this.lost_plan and state.phase != Phase.FAILED:
        message = f"ControllerRevision {this.lost_plan} is gone; apply the definition again"
        this.call_person(error(Code.PLAN_LOST, message))
    elif not this.lost_plan and state.error and state.error.code == Code.PLAN_LOST:
        _go_on(this, Code.PLAN_LOST)


def _mind_keys(this: Pass) -> None:
    """Without its keys a run could not be undone, so it goes no further."""
    state = this.state
    # Its parent calls off only those that have not ended, so one that was FAILED then would be held for ever.
    held = state.phase == Phase.PENDING and this.facts.run.spec.parent and state.echo is None
    if state.phase and not (state.phase.terminal or held) and (key := sealed.lost_key(this)):
        message = f"key {key}, which sealed what it has stored, is missing; it goes on when the key is back"
        this.call_person(error(Code.KEY_LOST, f"{message}: {this.facts.keys.trouble}", state.current_step))
    elif state.error and state.error.code == Code.KEY_LOST and not (state.abandoned or sealed.lost_key(this)):
        _go_on(this, Code.KEY_LOST)


def _go_on(this: Pass, loss: Code) -> None:
    """What was lost is back."""
    counted = "its parent's join has counted it as failed"
    if this.state.unwinding or not this.state.sealed:
        this.resume()
    elif not this.committed:
        backward.cancel(this, counted)
    else:
        message = f"what was lost is back, but {counted} and its pivot was sent"
        this.call_person(error(loss, message, this.state.current_step))


def _hear_parent(this: Pass) -> None:
    state, order = this.state, this.facts.order
    if order and order.seq > (state.echo.seq if state.echo else 0):
        retried, state.echo = state.echo and order.retries > state.echo.retries, order
        if retried:
            actions.retry_for_parent(this)
        state.sealed = state.sealed or order.want == Want.SEAL
        if order.want == Want.UNDO and state.phase == Phase.COMPLETED:
            backward.undo_completed(this, "undone by its parent")
            _stop_if_lost(this)


def _stop_if_told(this: Pass) -> None:
    """Deletion and the parent ask on every pass, so they wait for a pivot that has been sent."""
    state, facts = this.state, this.facts
    by_parent = state.echo and state.echo.want == Want.CANCEL
    if not (by_parent or (facts.run.deleting and not facts.cascading)):
        return
    if state.phase in (Phase.PENDING, Phase.RUNNING) and not this.committed:
        backward.cancel(this, "cancelled by its parent" if by_parent else "the run was deleted")
    elif state.phase == Phase.COMPENSATING:
        state.course = Course.CANCELLED


def _move_on(this: Pass, plan: Plan | None) -> None:
    state = this.state
    if state.phase == Phase.FAILED and not (state.abandoned or this.lost_plan):
        _resume_if_children_resolved(this)
    if state.phase == Phase.PENDING and state.plan is None and this.facts.run.overhead > limits.RUN:
        start.refuse_oversized(this)
    elif state.phase == Phase.PENDING and this.facts.run.spec.parent and state.echo is None:
        this.wait(None, "WaitingForParent", "held back by spawn.parallelism")
    elif state.phase == Phase.PENDING:
        (start.start if plan else start.wait_for_definition)(this)
    if state.phase == Phase.RUNNING:
        forward.go_forward(this)
    if state.phase == Phase.COMPENSATING:
        backward.go_back(this)


def _resume_if_children_resolved(this: Pass) -> None:
    why = this.state.error
    record = this.record(why.step) if why and why.step and why.code == Code.CHILD_NEEDS_ATTENTION else None
    if record and can_go_on(this, record):
        this.resume()
        if this.state.unwinding:
            this.move_step(record, StepPhase.COMPENSATING)
