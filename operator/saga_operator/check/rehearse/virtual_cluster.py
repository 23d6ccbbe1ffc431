"""A run and its children on a virtual clock. Each decision is the real engine's; only the facts are made up."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from saga_operator.api import limits, names
from saga_operator.api.actions import ActionSpec, Verb
from saga_operator.api.commands import Command, UnderWay
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase, StepRecord, Want
from saga_operator.api.runs import Echo, RunSpec, RunStatus
from saga_operator.api.sealing import KEY_BYTES, Keyring
from saga_operator.api.values import Json, Object
from saga_operator.check.rehearse.known_undos import KnownUndos
from saga_operator.check.rehearse.script import Feedback, Point, Response, Script, answer, can_be_rejected, is_instant
from saga_operator.check.rehearse.staging import ITEMS, Staged
from saga_operator.engine import family
from saga_operator.engine.commands import CreateChild, Stop
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Action, Child, Event, Facts, Lane, LockNews, Policy, Run
from saga_operator.executors.attempts import (
    STOPPED,
    Answered,
    Attempt,
    Broken,
    Noted,
    Running,
)
from saga_operator.executors.rules import Faults, rules_of
from saga_operator.plan.model import Plan

_START = datetime(2000, 1, 1, tzinfo=UTC)
_ROOT = "rehearsal"
_PASSES = 20_000
# What it seals is made up, and is never stored.
_KEYS = Keyring([bytes(KEY_BYTES)])


class TooLongError(Exception):
    pass


@dataclass
class VirtualRun:
    staged: Staged
    run: Run
    state: RunStatus = field(default_factory=RunStatus)
    wake: datetime | None = None
    # The attempt that was told to stop.
    stopped: str | None = None
    # It is the root, or runs steps of the root's saga.
    own: bool = True

    @property
    def active(self) -> StepRecord | None:
        last = self.state.steps[-1] if self.state.steps else None
        return last if last and last.phase == StepPhase.IN_PROGRESS and self.state.phase == Phase.RUNNING else None

    def has_begun(self, point: Point) -> bool:
        return any((record.id, record.iteration) == point for record in self.state.steps)

    def output(self, record: StepRecord) -> Json:
        given = self.staged.outputs.get(record.id, [{}])
        return given[min(record.iteration, len(given) - 1)]


@dataclass
class VirtualCluster:
    policy: Policy
    # A saga's plan by its name and version, without stand-ins.
    find: Callable[[str, str], Plan]
    # Parents come before their children, and have their turn first.
    runs: dict[str, VirtualRun]
    script: Script = field(default_factory=Script)
    now: datetime = _START
    due: set[str] = field(default_factory=lambda: {_ROOT})
    # The answer to each action that the script has asked for: None if it was applied.
    refusals: dict[Verb, str | None] = field(default_factory=dict)
    known_undos: KnownUndos = field(default_factory=KnownUndos)
    # The run whose step the script is about: the root, or one of its branches or items.
    focus: str = _ROOT
    # The plans of branches, lists and items, by revision.
    parts: dict[str, Plan] = field(default_factory=dict)

    @classmethod
    def begin(
        cls, staged: Staged, given: Object, namespace: str, policy: Policy, find: Callable[[str, str], Plan]
    ) -> "VirtualCluster":
        spec = RunSpec(
            saga_name=staged.plan.name, saga_version=staged.plan.version, input=given, started_by="its starter"
        )
        root = VirtualRun(staged, Run(_ROOT, namespace, "0" * 32, _START, spec))
        return cls(policy, find, {_ROOT: root}, known_undos=KnownUndos.of(staged.plan))

    @property
    def root(self) -> VirtualRun:
        return self.runs[_ROOT]

    def has_no_failure(self, spawn: str) -> bool:
        """Whether each child of that step of the root's saga completed, if only to be undone later."""
        made = ((one, one.run.spec.parent) for one in self.runs.values())
        below = (one for one, parent in made if parent and parent.step == spawn and self.runs[parent.name].own)
        return not any(record.error for one in below for record in one.state.steps)

    def fork(self, script: Script, focus: str | None = None) -> "VirtualCluster":
        """The engine changes no state in place, so the two can share theirs."""
        runs = {name: replace(virtual) for name, virtual in self.runs.items()}
        focus = focus or self.focus
        if script.check and script.at:
            one = runs[focus]
            one.staged = one.staged.failing(script.check, *script.at)
            one.state = one.state.model_copy(update={"plan": one.state.plan and one.staged.plan.revision})
        return replace(self, runs=runs, script=script, due=self.due | {_ROOT, focus}, refusals={}, focus=focus)

    def play(self, moments: dict[Point, "VirtualCluster"] | None = None) -> "VirtualCluster":
        """Go on until nothing more happens. `moments` gets the cluster as each of the saga's steps begins."""
        for _ in range(_PASSES):
            plain = len(self.runs) == 1 and not (self.script.failing_undo or self.script.undo_afterwards)
            if not self.due and not self._advance_clock():
                if plain:
                    self.known_undos.learn(self.root.state)
                return self
            if plain:
                self.root.state = self.known_undos.skip_ahead(self.root.state)
            name = self._next()
            before = self if moments is None else self.fork(self.script, name)
            self._pass(self.runs[name])
            if moments is not None and self.runs[name].own and self.runs[name].staged.plan.part != "list":
                self._note_starts(moments, before)
        raise TooLongError

    def _next(self) -> str:
        """A branch or item goes wrong once the others have done all they can, when there is the most to undo."""
        due = (name for name in self.runs if name in self.due and (name == _ROOT or name != self.focus))
        return next(due, _ROOT if self._cancel_is_due else self.focus)

    @property
    def _cancel_is_due(self) -> bool:
        at_rest = self.focus == _ROOT or self.due <= {self.focus}
        return self.script.cancel and "cancel" not in self.refusals and at_rest

    def _note_starts(self, moments: dict[Point, "VirtualCluster"], before: "VirtualCluster") -> None:
        """A later item takes the place of an earlier one."""
        name = before.focus
        virtual = self.runs[name]
        for record in virtual.state.steps[len(before.runs[name].state.steps) :]:
            # A step with no executor is over within the pass that begins it.
            if is_instant(virtual.staged.plan.by_id[record.id]) and record.phase != StepPhase.SKIPPED:
                moments[record.id, record.iteration] = before
        if active := virtual.active:
            point = active.id, active.iteration
            if point not in moments or (moments[point].focus != name and not before.runs[name].has_begun(point)):
                moments[point] = self.fork(self.script, name)

    def _advance_clock(self) -> bool:
        wakes = {
            name: virtual.wake for name, virtual in self.runs.items() if virtual.wake and not self._stalled(virtual)
        }
        if not wakes or self.root.state.phase == Phase.FAILED:
            return False
        self.now = max(self.now, min(wakes.values()))
        self.due = {name for name, wake in wakes.items() if wake <= self.now}
        return True

    def _pass(self, virtual: VirtualRun) -> None:
        name = virtual.run.name
        self.due.discard(name)
        if self._stalled(virtual) or (
            virtual is self.root
            and virtual.state.settled
            and not (self.script.undo_afterwards or virtual.state.notifying)
        ):
            return
        before, facts = virtual.state, self._facts(virtual)
        decision = decide(virtual.staged.plan, before, facts, self.now)
        virtual.state, virtual.wake = decision.state, decision.wake
        for action, answered in zip(facts.actions, decision.answers, strict=True):
            if name == _ROOT:
                self.refusals[action.spec.action] = answered.refusal
        self.parts |= {plan.revision: plan for plan in decision.plans}
        for command in decision.commands:
            if isinstance(command, Stop):
                virtual.stopped = command.name
            elif isinstance(command, CreateChild):
                self._create(virtual, command)
        looks_again = virtual.staged.plan.part == "list" and decision.wake == self.now
        if decision.changed or decision.commands or facts.actions or looks_again:
            self.due.add(name)
        if (parent := virtual.run.spec.parent) and family.is_news(
            _as_child(virtual, before), _as_child(virtual, virtual.state)
        ):
            self.due.add(parent.name)
        told = family.children_to_wake(family.rows(before), family.rows(virtual.state))
        self.due.update(child for child in told if child in self.runs)

    def _create(self, above: VirtualRun, order: CreateChild) -> None:
        parent = order.spec.parent
        assert parent
        if parent.part:
            staged = above.staged.of_part(self.parts[family.rows(above.state)[order.name].plan or ""])
        else:
            staged = above.staged.children[parent.step]
        run = Run(order.name, above.run.namespace, order.name, self.now, order.spec)
        self.runs[order.name] = VirtualRun(staged, run, own=above.own and bool(parent.part))

    def _order(self, virtual: VirtualRun) -> Echo | None:
        parent = virtual.run.spec.parent
        row = family.rows(self.runs[parent.name].state).get(virtual.run.name) if parent else None
        return row.order if row else None

    def _stalled(self, virtual: VirtualRun) -> bool:
        """For a join to time out, its children must hang until they are cancelled."""
        parent, script = virtual.run.spec.parent, self.script
        join = self.root.staged.plan.joins.get(parent.step) if parent and parent.name == _ROOT else None
        if not (join and script.at == (join.id, 0) and script.forward == Response.SILENCE):
            return False
        order = self._order(virtual)
        return order is not None and order.want == Want.RUN

    def _script_for(self, virtual: VirtualRun) -> Script:
        parent, script, plan = virtual.run.spec.parent, self.script, virtual.staged.plan
        if virtual.run.name == self.focus:
            return script
        own = Script(failing_undo=script.failing_undo, undo=script.undo) if virtual.own else Script()
        if parent is None:
            return own
        spawn = next(record for record in self.runs[parent.name].state.steps if record.id == parent.step)
        position = 0 if parent.part else [link.name for link in spawn.children].index(virtual.run.name)
        above = self._script_for(self.runs[parent.name])
        # A child that is to fail has its first step rejected that can be, and all its own children fail too.
        if position < above.failing_children and (parent.name != self.focus or above.at == (parent.step, 0)):
            own = replace(own, failing_children=limits.CHILDREN)
            if (record := virtual.active) and record.id != ITEMS and can_be_rejected(plan.by_id[record.id]):
                own = replace(own, at=(record.id, record.iteration), forward=Response.NO)
        if above.failing_undo == (parent.step, 0):
            undoing = [record for record in virtual.state.steps if record.phase == StepPhase.COMPENSATING]
            own = replace(own, failing_undo=(undoing[0].id, undoing[0].iteration) if undoing else None)
        return own

    def _facts(self, virtual: VirtualRun) -> Facts:
        state, script = virtual.state, self._script_for(virtual)
        actions = self._actions(virtual, script)
        order = self._order(virtual)
        interrupted = bool(actions or (virtual.staged.plan.part and order and order.want == Want.CANCEL))
        attempt, events = self._heard(virtual, script, interrupted=interrupted)
        spawn = family.spawn_without_plan(virtual.staged.plan, state)
        return Facts(
            run=virtual.run,
            policy=self.policy,
            written=self._written(virtual),
            attempt=attempt,
            lanes=_delivered(virtual),
            events=events,
            actions=actions,
            lock=LockNews(turn=state.lock.turn if state.lock else None),
            order=order,
            children=self._children(virtual, script),
            spawns={spawn.id: virtual.staged.children[spawn.id].plan} if spawn else {},
            keys=_KEYS,
        )

    def _children(self, virtual: VirtualRun, script: Script) -> dict[str, Child | None]:
        state, plan, active = virtual.state, virtual.staged.plan, virtual.active
        found = {
            name: self.runs.get(name) for name in (*family.rows(state), *family.without_rows(plan, virtual.run, state))
        }
        seen = {name: _as_child(one, one.state) if one else None for name, one in found.items()}
        if active and plan.by_id[active.id].fan and script.response((active.id, 0), "forward") == Response.SILENCE:
            # Its time is up just before they end.
            for link in active.children:
                seen[link.name] = (child := seen[link.name]) and Child(child.uid, None, child.echo)
        return seen

    def _written(self, virtual: VirtualRun) -> Plan:
        assert virtual.run.spec.saga_version
        return self.find(virtual.run.spec.saga_name, virtual.run.spec.saga_version)

    def _actions(self, virtual: VirtualRun, script: Script) -> list[Action]:
        record = virtual.active
        point = (record.id, record.iteration) if record else None
        verb: Verb | None = None
        output, by = None, "a person"
        if virtual is self.root and self._cancel_is_due:
            verb = "cancel"
        elif script.undo_afterwards and "undo" not in self.refusals and virtual.state.phase == Phase.COMPLETED:
            verb = "undo"
        elif record and point and virtual.staged.plan.by_id[record.id].kind == "approval":
            response = script.response(point, "forward")
            verb = "approve" if response == Response.YES else "reject" if response == Response.NO else None
            output = virtual.output(record) if verb == "approve" else None
            by = f"person {len(record.approvers) + 1}" if record.approvers else by
        if verb is None:
            return []
        spec = ActionSpec.model_construct(run=virtual.run.name, action=verb, by=by, output=output)
        return [Action(names.digest(verb, point, by), self.now, spec)]

    def _heard(self, virtual: VirtualRun, script: Script, *, interrupted: bool) -> tuple[Attempt | None, list[Event]]:
        if not (found := virtual.state.open):
            return None, []
        record, direction, command = found
        step = virtual.staged.plan.by_id[record.id]
        task = step.task_for(direction)
        point = (record.id, record.iteration)
        # A step that is cancelled has not answered yet.
        cancelled = direction == "forward" and (interrupted or virtual.state.unwinding)
        response = Response.SILENCE if cancelled else script.response(point, direction)
        said = answer(task, task.reply if task else step.reply, direction, response, virtual.output(record))
        if task and task.automatic and response != Response.NO and (why := self._conflict(virtual, record, response)):
            said = Feedback(self._faults(virtual, record).conflict, message=why)
        spec = {"type": said.event, "subject": command.id, "data": said.data}
        return _attempt(virtual, command, said), [Event(command.id, self.now, spec)] if said.event else []

    def _faults(self, virtual: VirtualRun, record: StepRecord) -> Faults:
        step = self._written(virtual).every[record.id]
        return rules_of(step.task).faults if step.task and step.undoes_itself else Faults()

    def _conflict(self, virtual: VirtualRun, record: StepRecord, response: Response) -> str | None:
        """Why a step's own undo leaves something as it finds it."""
        faults = self._faults(virtual, record)
        if response == Response.CONFLICT:
            return "what someone else has changed stays, and the rest is put back"
        if faults.once_complete and "undo" in self.refusals:
            return "what it created may hold data once the run has completed"
        runs = [one for one in self.runs.values() if one is virtual or (one.own and virtual.own)]
        kept = (self._faults(one, other) for one in runs for other in one.state.steps if other.phase == StepPhase.KEPT)
        return "it holds what another step has kept" if any(faults.holds & other.within for other in kept) else None


def _as_child(virtual: VirtualRun, state: RunStatus) -> Child:
    return family.as_child(virtual.run.name, state, is_part=bool(virtual.staged.plan.part))


def _delivered(virtual: VirtualRun) -> dict[int, Lane]:
    found = {}
    for one in virtual.state.notifications:
        if one.attempt and (notify := virtual.staged.plan.notify):
            code = answer(notify[one.to].task, None, "forward", Response.YES, {}).code
            found[one.to] = Lane(Answered(one.attempt, code or 0, {}))
    return found


def _attempt(virtual: VirtualRun, command: Command, said: Feedback) -> Attempt | None:
    if not isinstance(command, UnderWay):
        return None
    if said.code is not None:
        return Answered(command.attempt, said.code, said.data, message=said.message, note=said.note)
    if said.note and not command.memo:
        return Noted(command.attempt, note=said.note)
    stopped = virtual.stopped == command.attempt
    return Broken(command.attempt, STOPPED, "no answer") if stopped else Running(command.attempt)
