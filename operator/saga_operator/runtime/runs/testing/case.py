"""One case of `saga test`: a run and its descendants, steered to one fault and then turned back.

The engine is asked what it would do. Its decision is then let through, made again on other facts, or held. A held
decision is not stored, so to the run that is only a slow operator, and no step's time passes.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count

from saga_operator.api.commands import Due
from saga_operator.api.phases import AWAITING_APPROVAL, Phase
from saga_operator.api.records import StepPhase, StepRecord, Want
from saga_operator.api.runs import RunStatus
from saga_operator.api.testing import Pause, Progress, Subject, TestSpec
from saga_operator.engine.commands import CreateChild, Decision
from saga_operator.engine.facts import Facts
from saga_operator.engine.passes import ACTIVE
from saga_operator.plan import cases
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.runtime.runs.testing import faults
from saga_operator.runtime.runs.testing.family import Family
from saga_operator.view.actions import committed

_TAKEN_BACK = (StepPhase.COMPENSATED, StepPhase.KEPT, StepPhase.FAILED)


@dataclass
class Ask:
    """One pass of one of the case's runs."""

    plan: Plan
    state: RunStatus
    facts: Facts
    now: datetime
    decide: Callable[[RunStatus, Facts], Awaitable[Decision]]
    # The decision causes the fault. That counts once it is stored.
    strikes: bool = False

    @property
    def run(self) -> str:
        return self.facts.run.name


class Case:
    def __init__(self, root: str, saga: str, test: TestSpec, *, allowed: bool) -> None:
        self.root, self.test, self._saga, self._allowed = root, test, saga, allowed
        self.progress, self.family = Progress(), Family(root)
        # It is time to turn back.
        self.over = False
        # Some run has sent its pivot, and cannot.
        self._committed = False
        # Of `every-time`, which singles out no execution of its step.
        self._has_run = False
        self._wanted: Pause | None = None
        self._probed: set[Pause] = set()
        self._approvers = count(1)

    def give_up(self, why: str) -> None:
        self.over, self.progress.pause = True, None
        self.progress.trouble = self.progress.trouble or why

    def probed(self, pause: str | None) -> None:
        if self._wanted and pause == self._wanted:
            self._probed.add(self._wanted)
            self._wanted = self.progress.pause = None

    async def steer(self, ask: Ask) -> Decision | None:
        """None if the run is held."""
        self.family.held.discard(ask.run)
        if (decision := await self._steered(ask)) is None:
            self.family.held.add(ask.run)
            self._once_still()
            return None
        return replace(decision, changed=decision.changed or decision.state != ask.state)

    def stored(self, ask: Ask, decision: Decision) -> None:
        state, progress = decision.state, self.progress
        progress.struck |= ask.strikes
        self._committed |= committed(ask.plan, state)
        progress.irreversible |= self._committed or self._final_step(ask, decision) is not None
        self.over |= (record := self._record(ask, state)) is not None and record.phase not in ACTIVE
        self.over |= ask.run == self.root and (state.unwinding or state.phase == Phase.FAILED)
        self.family.moved(ask.run, state)
        self._once_still()

    def _once_still(self) -> None:
        if self.progress.trouble:
            return
        if self._wanted and (self.over or self.family.is_still):
            self.progress.pause = self._wanted
        elif self.family.is_still and not (self.progress.subject or self.over):
            self.over, self.progress.struck = True, self.test.step is None or self._has_run

    def _pauses(self, pause: Pause) -> bool:
        if not self.test.probed or self.progress.trouble or pause in self._probed:
            return False
        self._wanted = pause
        return True

    # Deciding

    async def _steered(self, ask: Ask) -> Decision | None:
        decision = await self._plain(ask)
        if (record := self._record(ask, ask.state)) and not self.progress.trouble:
            was_over = self.over
            struck = await (self._at_step if record.phase in ACTIVE else self._at_undo)(ask, record, decision)
            if struck is None:
                return None
            # The pass that ends the step is the one that turns back, so that nothing follows it.
            turns = self.over != was_over and struck is decision and not decision.state.unwinding
            decision = await self._plain(ask) if turns else struck
        if self._holds(ask, decision):
            return None
        if decision.state.phase == Phase.COMPLETED and ask.run == self.root:
            ask.strikes |= self.progress.subject is None and self.test.step is None
        if self._record(ask, decision.state) and not (self.progress.struck or self.over):
            unsent = faults.without_effect(decision) if self.test.fault == "never-happened" else None
            ask.strikes |= unsent is not None
            return replace(unsent, wake=ask.now) if unsent else decision
        return decision

    async def _plain(self, ask: Ask) -> Decision:
        """What the engine would do with no fault, but with someone there to answer it."""
        was_over, decision = self.over, await self._answered(ask)
        # Another run's pass may have ended the case meanwhile, and nothing holds a decision from then on.
        return decision if self.over == was_over else await self._answered(ask)

    async def _answered(self, ask: Ask) -> Decision:
        state, facts, now = ask.state, ask.facts, ask.now
        if self.over and not (self._committed and self._allowed):
            is_released = facts.order is None or facts.order.want != Want.HOLD
            if is_released and not (state.cancelled or (state.phase and state.phase.terminal)):
                note = self.progress.trouble or "the case is over"
                facts = faults.with_action(facts, state, now, "cancel", faults.TESTER, note=note)
            return await ask.decide(state, facts)
        step = ask.plan.by_id.get(state.steps[-1].id) if state.steps else None
        answer = self.test.answers.get(self._name(ask, step)) if step else None
        if step and state.reason == AWAITING_APPROVAL:
            by = f"{faults.TESTER} #{next(self._approvers)}"
            decision = await ask.decide(state, faults.with_action(facts, state, now, "approve", by, output=answer))
            if why := decision.answers[-1].refusal:
                self.give_up(f"{step.id} was not approved: {why}; --answer {step.id}.FIELD=VALUE fills in its form")
        else:
            command = state.open_command
            if step and step.reply and answer is not None and isinstance(command, Due):
                facts = faults.with_event(facts, now, step.reply.successes[0], command.id, answer)
            decision = await ask.decide(state, facts)
        asks = decision.state.reason == AWAITING_APPROVAL and not self.over
        return replace(decision, wake=now) if asks else decision

    async def _at_step(self, ask: Ask, record: StepRecord, decision: Decision) -> Decision | None:
        fault, struck = self.test.fault, self.progress.struck
        after, sending = self._record(ask, decision.state), record.open and record.open[0] == "forward"
        assert after
        if sending and not self.over:
            lost = fault in ("answer-lost", "delivered-twice") and not struck and _has_succeeded(after)
            if lost and fault == "delivered-twice" and self._pauses("between"):
                return None
            if lost or (fault == "never-happened" and struck):
                if (again := await self._without_answer(ask, again=fault == "delivered-twice")) is None:
                    return None
                decision, after = again, self._record(ask, again.state)
                assert after
        if after.phase in ACTIVE or self.over or ask.strikes:
            return decision
        succeeds = fault == "none" and _has_succeeded(after)
        if (succeeds or (fault == "delivered-twice" and struck)) and self._pauses("after"):
            return None
        self.progress.struck |= succeeds
        self.over = True
        return decision

    async def _at_undo(self, ask: Ask, record: StepRecord, decision: Decision) -> Decision | None:
        after = self._record(ask, decision.state)
        assert after
        if not (record.open and after.phase in _TAKEN_BACK):
            return decision
        if self.test.fault == "undone-twice" and record.undo and not self.progress.struck:
            return await self._without_answer(ask, again=True)
        return decision

    async def _without_answer(self, ask: Ask, *, again: bool) -> Decision | None:
        decision = await ask.decide(*faults.without_answer(ask.plan, ask.state, ask.facts, again=again))
        # With no room for the second attempt yet, the first one's reply would be taken for it.
        ask.strikes = not again or decision.opens is not None
        return decision if ask.strikes else None

    # Holding

    def _holds(self, ask: Ask, decision: Decision) -> bool:
        state, progress = decision.state, self.progress
        if state.unwinding:
            return self._holds_undo(ask, decision)
        if self.over:
            return False
        opens = decision.opens if decision.opens and decision.opens.direction == "forward" else None
        step = ask.plan.by_id[opens.step] if opens and opens.attempt == 1 else None
        final = self._final_step(ask, decision)
        ends = ask.run == self.root and state.phase == Phase.COMPLETED != ask.state.phase
        may_pass = self.test.to_the_end and not (final and final.pivot and self.test.fault == "every-time")
        if (final and not may_pass) or (ends and not (self._committed or state.past_pivot)):
            return True
        if not (step and opens and step.kind == "commit"):
            return False
        name, passed = self._name(ask, step), self.test.passed
        if self.test.fault == "every-time":
            self._has_run |= name == self.test.step
            return name != self.test.step and name not in (passed or ())
        if progress.subject is None:
            if name != (self.test.step or (name if passed is not None and name not in passed else None)):
                return passed is not None and name not in passed
            is_final = bool(final) or self._committed or state.past_pivot
            progress.subject = Subject(
                step=name,
                run=ask.run,
                id=step.id,
                iteration=opens.iteration,
                faults=cases.faults_of(step, final=is_final),
                final=is_final,
            )
            if self.test.fault not in progress.subject.faults:
                self.give_up(f"{name} has no such case")
                return True
        subject = progress.subject
        if (subject.run, subject.id, subject.iteration) != (ask.run, step.id, opens.iteration):
            return True
        return (self.test.fault == "none" or progress.irreversible) and self._pauses("before")

    def _holds_undo(self, ask: Ask, decision: Decision) -> bool:
        """After a step that stays, the end shows nothing. So the step's undo is probed before any other begins."""
        subject = self.progress.subject
        if not (subject and self.progress.irreversible and "before" in self._probed) or subject.final:
            return False
        if "undone" in self._probed or self.progress.trouble:
            return False
        if record := self._record(ask, decision.state):
            if record.phase == StepPhase.COMPENSATION_FAILED:
                self._probed.add("undone")
            return record.phase in _TAKEN_BACK and self._pauses("undone")
        return ask.run != subject.run and decision.opens is not None

    def _final_step(self, ask: Ask, decision: Decision) -> PlanStep | None:
        """One that the decision begins, and that turning back would not take back."""
        state, opens = decision.state, decision.opens
        begun = [opens.step] if opens and opens.direction == "forward" else []
        begun += [one.spec.parent.step for one in decision.commands if isinstance(one, CreateChild) and one.spec.parent]
        if state.past_pivot and not ask.state.past_pivot and ask.plan.pivot:
            begun.append(ask.plan.pivot.id)
        return next((step for name in begun if cases.why_final(step := ask.plan.by_id[name])), None)

    def _name(self, ask: Ask, step: PlanStep) -> str:
        return cases.name_of(self._saga, ask.plan, step.id)

    def _record(self, ask: Ask, state: RunStatus) -> StepRecord | None:
        subject = self.progress.subject
        if subject is None or subject.run != ask.run:
            return None
        return next((one for one in state.steps if (one.id, one.iteration) == (subject.id, subject.iteration)), None)


def _has_succeeded(record: StepRecord) -> bool:
    """By its own answer, and not by a verify's."""
    return record.phase not in ACTIVE and record.error is None and record.verify is None
