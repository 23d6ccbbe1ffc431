"""What the engine is shown in place of the truth, and what is kept from a driver."""

from dataclasses import replace
from datetime import datetime

from saga_operator.api import names
from saga_operator.api.actions import ActionSpec, Verb
from saga_operator.api.codes import Code, Error
from saga_operator.api.runs import RunStatus
from saga_operator.api.values import Json
from saga_operator.engine.commands import Decision, Instruction, Send
from saga_operator.engine.facts import Action, Event, Facts
from saga_operator.executors.rules import rules_of
from saga_operator.plan.model import Plan

TESTER = "saga test"


def without_answer(plan: Plan, state: RunStatus, facts: Facts, *, again: bool) -> tuple[RunStatus, Facts]:
    """As if the open command had met only silence: at its last attempt, or with one more to come."""
    state = state.model_copy(deep=True)
    assert state.open
    record, direction, command = state.open
    task = plan.by_id[record.id].task_for(direction)
    assert task and task.attempts
    due = command.due()
    due.uncertain, due.accepted, due.spent = True, False, 0 if again else task.attempts
    due.last_error = Error(code=Code.STEP_FAILED, message=f"{TESTER} has withheld the answer")
    if rules_of(task).until:
        # The first answer is lost with the last.
        due.memo = None
        record.output = None if direction == "forward" else record.output
    elif due.memo and again:
        # Or the next attempt would only wait.
        due.memo.written = False
    record.put(direction, due)
    return state, replace(facts, attempt=None, events=())


def without_effect(decision: Decision) -> Decision | None:
    """Less the send by which its step would begin to act, if it has that."""
    rest = [order for order in decision.commands if not _acts(order)]
    return None if len(rest) == len(decision.commands) else replace(decision, commands=rest)


def _acts(order: Instruction) -> bool:
    if not (isinstance(order, Send) and order.direction == "forward"):
        return False
    return not rules_of(order.task).notes_first or order.note.memo is not None


def with_action(facts: Facts, state: RunStatus, now: datetime, verb: Verb, by: str, **fields: Json) -> Facts:
    spec = ActionSpec(run=facts.run.name, action=verb, by=by, run_uid=facts.run.uid, stop=state.stop, **fields)
    return replace(facts, actions=[*facts.actions, Action(names.digest(verb, by, state.stop)[:32], now, spec)])


def with_event(facts: Facts, now: datetime, kind: str, subject: str, data: Json) -> Facts:
    event = Event(names.digest(TESTER, subject)[:16], max(now, facts.run.created), {"type": kind, "subject": subject})
    event.spec["data"] = data
    return replace(facts, events=[event])
