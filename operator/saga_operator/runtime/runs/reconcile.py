"""One pass over one run: observe, decide, persist, and only then act."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import product

from saga_operator.api.commands import UnderWay
from saga_operator.api.formats import read_status
from saga_operator.api.runs import RunStatus
from saga_operator.api.values import Object
from saga_operator.engine.commands import CreateChild, Decision, Fence, Instruction, Send, Stop
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Facts, Run
from saga_operator.executors.driver import Drivers, run_key
from saga_operator.plan.model import Plan
from saga_operator.runtime.runs import actions, oversized, persist, provenance, replies
from saga_operator.runtime.runs.announcing import Announcer
from saga_operator.runtime.runs.children import Children
from saga_operator.runtime.runs.current import Current, read_run
from saga_operator.runtime.runs.lanes import Lanes
from saga_operator.runtime.runs.locks import leases
from saga_operator.runtime.runs.observe import Observer, is_late
from saga_operator.runtime.runs.plans import Plans
from saga_operator.runtime.runs.preconditions import CLOSING, Preconditions
from saga_operator.runtime.runs.settling import Settling
from saga_operator.runtime.runs.testing.cases import Cases
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store

_MOST_WAITING = 2_000
# Told of each stored change: the run, and its state before and after.
Listener = Callable[[Run, RunStatus, RunStatus], None]


class Reconciler:
    def __init__(self, store: Store, plans: Plans, drivers: Drivers) -> None:
        self.listeners: list[Listener] = []
        # Once set, no attempt is opened.
        self.closing = False
        self.under_way: set[Key] = set()
        self._store, self._plans, self._drivers = store, plans, drivers
        self._children = Children(store)
        self._observer = Observer(store, plans, self._children, drivers)
        self._lanes, self._announcer = Lanes(drivers), Announcer(store)
        self._preconditions, self._cases = Preconditions(store, drivers), Cases(store)
        self.settling = Settling(store, drivers, self._children)

    async def reconcile(self, key: Key) -> None:
        self.under_way.add(key)
        try:
            await self._pass(key)
        finally:
            self.under_way.remove(key)
            for driver in self._drivers.values():
                driver.end_pass(key)
            self._lanes.end_pass(key, done=False)

    async def _pass(self, key: Key) -> None:
        store, pending = self._store, await actions.pending(self._store, key)
        current = await self._read(key, confirm_absence=bool(pending))
        if current is None:
            await self._forget(key)
            self._lanes.end_pass(key, done=True)
            for action in pending:
                await actions.answer(store, action, None, f"there is no SagaRun {key.name}")
            return
        if not await provenance.may_begin(store, current):
            return
        told = current.parent and current.parent.row.seq > (current.state.echo.seq if current.state.echo else 0)
        was_settled = current.state.settled
        if not was_settled or pending or told or current.state.notifying:
            await self._advance(current, pending)
        run, state = current.run, current.state
        for lane, driver in product((run, *self._lanes.of(run)), self._drivers.values()):
            if driver.wants_tidying(run_key(lane), run.uid):
                await store.runs.confirm(current.obj)
                await driver.tidy(lane, state)
        if not state.notifying:
            self._lanes.end_pass(key, done=True)
        await self._announcer.announce(current)
        if state.settled:
            await self._forget(key)
            if not was_settled and self._can_wait(current):
                store.queue.add_when_idle(key)
            else:
                await self.settling.let_go(current)

    def _can_wait(self, current: Current) -> bool:
        """Nothing waits for this run to be let go, so runs that are due go first."""
        queue, run, state = self._store.queue, current.run, current.state
        is_plain = not (run.deleting or run.spec.parent or state.lock or state.children or state.notifications)
        return is_plain and queue.depth > 0 and queue.chores < _MOST_WAITING

    async def _read(self, key: Key, *, confirm_absence: bool) -> Current | None:
        runs = self._store.runs
        if entry := runs.entry(key):
            obj: Object | None = entry.read()
        else:
            obj = await runs.fetch(key) if confirm_absence or runs.has(key) else None
        if obj is None:
            return None
        state, run = read_status(obj.get("status", {})), read_run(obj)
        parent = await self._children.parent_of(run, begun=state.echo is not None)
        if run.restored and provenance.began_as_itself(run, state, parent):
            run = replace(run, restored=False)
        return Current(key, obj, run, state, parent)

    async def _forget(self, key: Key) -> None:
        await self._cases.forget(key)
        self._children.forget(key)
        for driver in self._drivers.values():
            driver.recorded(key, None)

    async def _advance(self, current: Current, pending: list[Object]) -> None:
        # Read first: a deadline must not pass between looking at the store and deciding.
        store, now, run, before = self._store, self._store.now(), current.run, current.state
        if is_late(before, now) and not before.open_command:
            # An approval that was given in time wins over the deadline.
            pending = await actions.pending(store, current.key, live=True)
        # The stored status has asked for it. After a crash, the Lease tells that this run has it.
        lock = await leases.take(store, current)
        test = await self._cases.of(current)
        plan, facts = await self._observer.observe(current, pending, lock, now, test.find if test else None)
        hold = CLOSING if self.closing else None
        if (lanes := await self._lanes.observe(current, plan, hold)) or hold:
            facts = replace(facts, hold=hold, lanes=lanes)
        await provenance.check_children(store, plan, before, facts, now)
        state = before
        if state.phase is None and (trigger := await replies.trigger_of(store, run)):
            # The run remembers this even if the event is deleted.
            state = state.model_copy(update={"used_events": [trigger.identity]})
        choose = partial(self._decide, current.key, now)
        if test:
            ask, steered = await test.decide(current, plan, state, facts, now, choose)
            if steered is None:
                return
            decision = steered
        else:
            decision = await choose(plan, state, facts)
        if not oversized.is_oversized(current):
            await persist.freeze_plans(self._plans, current, plan, facts, decision)
            pending = await persist.persist(store, current, plan, decision, pending)
        elif not await oversized.end(store, current, decision.state):
            return
        if test:
            test.stored(ask, decision)
        store.wake(current.key, decision.wake)
        try:
            await self._act(current, decision)
        finally:
            for listener in self.listeners if decision.changed else ():
                listener(run, before, decision.state)
        # A crash before this leaves them Applying. The run remembers them, so the next pass answers alike.
        for action, answer in zip(pending, decision.answers, strict=True):
            await actions.answer(store, action, run.uid, answer.refusal)

    async def _decide(self, key: Key, now: datetime, plan: Plan | None, state: RunStatus, facts: Facts) -> Decision:
        while (decision := decide(plan, state, facts, now)).needs:
            facts = await self._preconditions.with_secrets(key, facts, decision.needs)
        if decision.opens and (amended := await self._preconditions.amend(key, facts, decision.opens)):
            decision = decide(plan, state, facts := amended, now)
        if held := self._lanes.reserve(key, facts, decision):
            decision = decide(plan, state, held, now)
        return decision

    async def _order(self, run: Run, state: RunStatus, attempt: str | None, commands: list[Instruction]) -> None:
        for driver in self._drivers.values():
            driver.recorded(run_key(run), attempt)
        for order in commands:
            match order:
                case Send():
                    await self._drivers[order.task.executor].send(run, state, order)
                case Fence(send):
                    await self._drivers[send.task.executor].fence(run, state, send)
                case Stop(name, executor):
                    await self._drivers[executor].stop(run, name)

    async def _act(self, current: Current, decision: Decision) -> None:
        run, state, command = current.run, decision.state, decision.state.open_command
        await self._order(run, state, command.attempt if isinstance(command, UnderWay) else None, decision.commands)
        for lane in self._lanes.of(run):
            attempt = next((one.attempt for one in state.notifications if one.to == lane.lane and one.record), None)
            orders = decision.lanes.get(lane.lane or 0)
            await self._order(lane, state, attempt, orders.commands if orders else [])
        if children := [order for order in decision.commands if isinstance(order, CreateChild)]:
            await self._children.create(run, children)
