"""One pass over one run: the state being changed, and the moves that change it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from saga_operator.api import limits, names, values
from saga_operator.api.bindings import SecretKey
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.commands import Change, Direction, Due
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase, StepRecord
from saga_operator.api.runs import Course, RunStatus, Undone
from saga_operator.api.values import Json, Object
from saga_operator.engine import moves
from saga_operator.engine.commands import Instruction, Send
from saga_operator.engine.facts import Facts
from saga_operator.executors.tasks import Payload
from saga_operator.expressions import defaults
from saga_operator.expressions.schemas import misfit
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.view.actions import committed

ACTIVE = (StepPhase.IN_PROGRESS, StepPhase.VERIFYING)
PASSED = (StepPhase.SUCCEEDED, StepPhase.SKIPPED)
_NO_EFFECT = (StepPhase.FAILED, StepPhase.SKIPPED)

# The most that a record, a link row and the rest of the status can grow by once the run stops going forward.
_RECORD_RESERVE = 2_400
_LINK_RESERVE = 160
_CHANGE_RESERVE = 600
_RUN_RESERVE = 60_000
# For all that an entry of `notify` may store, so that notifications never decide whether a step fits.
_NOTIFY_RESERVE = 36_000


def error(code: Code, message: str, step: str | None = None, step_code: str | None = None) -> Error:
    return Error(code=code, message=values.clip(message), step=step, step_code=step_code)


def _as_stored(record: StepRecord) -> Object | None:
    return record.output


@dataclass
class Pass:
    plan: Plan
    state: RunStatus
    facts: Facts
    now: datetime
    commands: list[Instruction] = field(default_factory=list)
    opened: Send | None = None
    needs: list[SecretKey] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    wake: datetime | None = None
    # What the run waits for: step, reason and message.
    waiting: tuple[str | None, str, str] | None = None
    # Set if this is a pass over a notification.
    news: Object | None = None
    # By step, iteration and direction: payloads that were worked out to check them, for the attempt that follows.
    prepared: dict[tuple[str, int, Direction], Payload] = field(default_factory=dict)
    # The status's bytes when they were last measured, and twice what it has asked for since.
    _used: int | None = None

    # Time

    def after(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)

    def reached(self, when: datetime) -> bool:
        """Whether it is that late. If not, the run is woken then."""
        if self.now < when:
            self.wake = min(self.wake or when, when)
        return self.now >= when

    def look_again(self) -> None:
        """The new state asks for facts that this pass did not have."""
        self.wake = self.now

    def wait(self, record: StepRecord | None, reason: str, message: str = "") -> None:
        self.waiting = (record.id if record else None, reason, values.clip(message))

    @property
    def lost_plan(self) -> str | None:
        """The name of a frozen plan that the run needs and that cannot be found."""
        if self.state.plan and self.plan.revision != self.state.plan:
            return self.state.plan
        return None if self.facts.undo_plan else self.state.undo_plan

    # The pivot

    @property
    def committed(self) -> bool:
        return committed(self.plan, self.state)

    @property
    def overdue(self) -> bool:
        return self.state.deadline is not None and not self.committed and self.reached(self.state.deadline)

    # The run

    def move(self, phase: Phase) -> None:
        moves.check(self.state.phase, phase)
        self.state.phase = phase
        self.state.finished_at = self.now if phase.terminal else None
        if phase in (Phase.COMPLETED, Phase.FAILED):
            self.stop_for_person()

    def stop_for_person(self) -> None:
        self.state.stop += 1
        self.state.stopped_at = self.now

    def unwind(self, why: Error, *, cancel_children: bool = False) -> None:
        self.move(Phase.COMPENSATING)
        # Whatever this pass meant to send on the way forward must not follow the turn.
        self.commands.clear()
        self.state.error, self.state.course = why, Course.CANCELLED if cancel_children else Course.BACK

    def call_person(self, why: Error) -> None:
        if self.state.phase != Phase.FAILED:
            self.move(Phase.FAILED)
            self.state.cause = self.state.error
        self.state.error = why

    def give_up(self, why: Error) -> None:
        """The run cannot go forward."""
        if self.committed and not self._may_drop_out:
            self.call_person(why)
        else:
            self.unwind(why)

    @property
    def _may_drop_out(self) -> bool:
        """Past the pivot nothing is undone. But an item that has done nothing can fail, where that is tolerated."""
        parent = self.facts.run.spec.parent
        return bool(parent and parent.tolerated) and not any(
            record.children or (self.plan.by_id[record.id].kind == "commit" and record.phase not in _NO_EFFECT)
            for record in self.state.steps
        )

    def resume(self) -> None:
        forward = Phase.RUNNING if self.state.steps or self.state.past_pivot else Phase.PENDING
        self.move(Phase.COMPENSATING if self.state.unwinding else forward)
        self.state.error, self.state.cause = self.state.cause, None

    # Its steps

    def record(self, step: str, iteration: int = 0) -> StepRecord | None:
        for record in reversed(self.state.steps):
            if record.id == step and record.iteration == iteration:
                return record
        return None

    def move_step(self, record: StepRecord, phase: StepPhase) -> None:
        moves.check(record.phase, phase)
        record.phase = phase
        record.secrets = record.secrets if phase in ACTIVE else None
        if phase in (*PASSED, StepPhase.FAILED, StepPhase.UNCERTAIN):
            record.finished_at, record.deadline = self.now, None

    def check_output(self, step: PlanStep, data: Json) -> None:
        if problem := misfit(step.output_schema, data, "output", is_input=False):
            raise SagaError(Code.OUTPUT_INVALID, problem)
        self.need_room(values.size(data))

    def succeed(self, step: PlanStep, record: StepRecord, output: Object | None = None) -> None:
        self.move_step(record, StepPhase.SUCCEEDED)
        record.output, record.error = output, None
        self.state.completed_steps.append(step.id)
        self.happened(step)

    def happened(self, step: PlanStep) -> None:
        if step.pivot:
            self.state.course = Course.PAST_PIVOT

    def fail(self, record: StepRecord, why: Error, phase: StepPhase = StepPhase.FAILED) -> None:
        self.move_step(record, phase)
        record.error = why.model_copy(update={"step": record.id})

    def undone(
        self, record: StepRecord, outcome: Literal["compensated", "kept", "skipped", "failed"], note: str | None = None
    ) -> None:
        ends = {"kept": StepPhase.KEPT, "failed": StepPhase.COMPENSATION_FAILED}
        self.move_step(record, ends.get(outcome, StepPhase.COMPENSATED))
        # A failure stands only until it is resolved, so retries cannot outgrow the reserve.
        history = [entry for entry in self.state.compensation_history if entry.outcome != "failed"]
        note = values.clip(note) if note else None
        entry = Undone(step=record.id, iteration=record.iteration, outcome=outcome, note=note, at=self.now)
        self.state.compensation_history = [*history, entry]

    def command(self, record: StepRecord, direction: Direction, timeout: float, redo: int = 0) -> Due:
        state = self.state
        command_id = names.command_id(state.saga_id, state.trace_id, record.id, record.iteration, direction, redo)
        return Due(id=command_id, redo=redo, deadline=self.after(timeout))

    @property
    def opens(self) -> Send | None:
        return self.opened if self.opened in self.commands else None

    def need_room(self, size: int, links: int = 0, changes: Sequence[Change] = ()) -> None:
        """Refuse to grow by `size` if the whole compensation might then not be recorded."""
        records = self.state.steps
        links += sum(len(record.children) for record in records)
        reserve = _RUN_RESERVE + _RECORD_RESERVE * len(records) + _LINK_RESERVE * links
        reserve += _NOTIFY_RESERVE * len(self.plan.notify or ())
        # An undo reports on each object that its step has changed.
        changes = [*changes, *(one for record in records if record.forward for one in record.forward.changes or ())]
        reserve += sum(values.size(change) + _CHANGE_RESERVE for change in changes)
        room = limits.RUN - self.facts.run.overhead - reserve - size
        # What is stored without asking fits the reserve, so far from the limit one measurement serves a whole pass.
        if self._used is None or self._used + reserve > room:
            text = self.state.model_dump_json(exclude_defaults=True, exclude={"notifications"})
            self._used = values.stored_size(text.encode())
        if self._used > room:
            raise SagaError(
                Code.STATE_TOO_LARGE,
                f"the run would pass {limits.RUN:,} bytes, counting room to record its compensation; "
                "pass references instead of data, or use child runs",
            )
        self._used += 2 * max(size, 0)

    @cached_property
    def input(self) -> Object:
        given: Object = defaults.fill(self.plan.input_schema, self.facts.run.spec.input)
        return given

    def context(
        self, record: StepRecord | None = None, output_of: Callable[[StepRecord], Object | None] = _as_stored
    ) -> Object:
        """What expressions see at `record`, or at the end. Outputs never change, so neither does this."""
        steps: Object = {}
        for earlier in self.state.steps:
            if earlier is record:
                break
            if earlier.output is None:
                steps.pop(earlier.id, None)
            else:
                steps[earlier.id] = {"output": (output := output_of(earlier))}
                if output and earlier.children and self.plan.by_id[earlier.id].kind == "parallel":
                    steps |= output["data"]
        run, iteration = self.facts.run, record.iteration if record else 0
        if self.plan.part:
            # To its author it is the same run.
            outer = run.spec.input
            return {"input": {}} | outer | {"iteration": iteration, "steps": outer.get("steps", {}) | steps}
        saga = {"id": self.state.saga_id, "name": self.plan.name, "namespace": run.namespace}
        link: Object = {}
        if ui := self.facts.policy.ui_url:
            # A notification about a child leads to where a person can act.
            link["url"] = names.run_url(ui, run.namespace, (self.news or {}).get("child") or run.name)
        return {
            "input": self.input,
            "iteration": iteration,
            "run": {"name": run.name, "namespace": run.namespace} | link | (self.news or {}),
            "saga": saga | {"trace_id": self.state.trace_id},
            "steps": steps,
        }
