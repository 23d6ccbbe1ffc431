"""Gathers the facts for one pass over a run. It reads, and writes nothing."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from saga_operator.api.commands import UnderWay
from saga_operator.api.phases import Phase
from saga_operator.api.runs import RunStatus
from saga_operator.api.sealing import NO_KEYS, Keyring
from saga_operator.api.values import Object
from saga_operator.engine.facts import Facts, LockNews
from saga_operator.engine.family import undo_plan_of
from saga_operator.engine.sealed import keys_used
from saga_operator.executors.attempts import Attempt
from saga_operator.executors.driver import Drivers
from saga_operator.kube.api import NAMESPACES, deleting
from saga_operator.plan.model import Plan
from saga_operator.runtime.runs import actions, replies
from saga_operator.runtime.runs.children import Children, Find
from saga_operator.runtime.runs.current import Current
from saga_operator.runtime.runs.plans import Plans
from saga_operator.runtime.store.store import Store

_NAMESPACE_POLL = 15
_KEY_POLL = 5


def is_late(state: RunStatus, now: datetime) -> bool:
    """A deadline has passed. A result that exists wins over it, so a watch's silence is not enough."""
    if state.phase not in (Phase.RUNNING, Phase.COMPENSATING):
        return False
    command, last = state.open_command, state.steps[-1] if state.steps else None
    deadlines = (
        command and command.deadline,
        last and not last.error and last.deadline,
        state.phase == Phase.RUNNING and not state.past_pivot and state.deadline,
    )
    return any(isinstance(deadline, datetime) and deadline <= now for deadline in deadlines)


@dataclass(frozen=True)
class Observer:
    store: Store
    plans: Plans
    children: Children
    drivers: Drivers

    async def observe(
        self, current: Current, pending: list[Object], lock: LockNews, now: datetime, find: Find | None = None
    ) -> tuple[Plan | None, Facts]:
        store, run, state, parent = self.store, current.run, current.state, current.parent
        command, live = state.open_command, is_late(state, now) or bool(pending)
        plan, unready = await self._plan(current, now, find)
        mended = undo_plan_of(state, parent.row.order if parent else None)
        undo_plan = await self.plans.load(run.namespace, mended) if mended else None
        asked = [await actions.as_fact(store, run, plan, action) for action in pending]
        return plan, Facts(
            run=run,
            policy=store.settings.policy,
            unready=unready,
            undo_plan=undo_plan,
            attempt=await self._attempt(current, plan, undo_plan, live) if plan else None,
            events=await replies.find(store, run, command, live=live) if command else (),
            actions=asked,
            lock=lock,
            order=parent.row.order if parent else None,
            cascading=bool(parent and parent.holds and parent.deleting),
            children=await self.children.observe(run, state, plan, live=live),
            spawns=await self.children.spawns(run, state, plan, find) if plan else {},
            namespace_terminating=await self._namespace_terminating(current),
            keys=await self._keys(current, plan, undo_plan, *(action.plan for action in asked)),
            addresses=store.connections.addresses(run.namespace),
        )

    async def _keys(self, current: Current, *plans: Plan | str | None) -> Keyring:
        used = keys_used(current.run, current.state)
        if not (used or any(isinstance(plan, Plan) and plan.seals for plan in plans)):
            return NO_KEYS
        keys = await self.store.keys.current()
        # Nothing watches the keys' Secret.
        if not keys or any(key not in keys for key in used):
            self.store.queue.add(current.key, _KEY_POLL)
        return keys

    async def _plan(self, current: Current, now: datetime, find: Find | None) -> tuple[Plan | None, str]:
        store, run, state = self.store, current.run, current.state
        if revision := state.plan or (current.parent and current.parent.row.plan):
            return await self.plans.load(run.namespace, revision), f"ControllerRevision {revision} is gone"
        if run.restored or run.deleting or state.settled:
            return None, ""
        last_chance = now - (state.started_at or now) >= timedelta(seconds=store.settings.policy.definition_wait)
        wanted = run.spec.saga_name, run.spec.saga_version
        verdict = store.catalog(run.namespace).saga(*wanted)
        if find:
            verdict = await find(*wanted, None)
        # A higher version that was applied just before the run may not have come by the watch yet.
        elif last_chance or (verdict.ready and run.spec.saga_version is None):
            verdict = (await store.live_catalog(run.namespace)).saga(*wanted)
        return (verdict.plan, "") if verdict.ready else (None, verdict.message)

    async def _attempt(self, current: Current, plan: Plan, undo_plan: Plan | None, live: bool) -> Attempt | None:
        record, direction, command = current.state.open or (None, None, None)
        if not (record and direction and isinstance(command, UnderWay)):
            return None
        step = plan.by_id[record.id]
        task = (step.undone_by(undo_plan) if direction == "undo" else step).task_for(direction)
        # None if only a mended version that is lost had it.
        driver = self.drivers[task.executor] if task else None
        return await driver.observe(current.run, current.state, command, live=live) if driver else None

    async def _namespace_terminating(self, current: Current) -> bool:
        if (current.state.settled and not current.state.notifying) or not current.run.deleting:
            return any(driver.namespace_terminating(current.key) for driver in self.drivers.values())
        # A run that is already being deleted hears nothing when its namespace follows.
        self.store.queue.add(current.key, _NAMESPACE_POLL)
        namespace = await self.store.cluster.get(NAMESPACES, None, current.run.namespace)
        return namespace is None or deleting(namespace)
