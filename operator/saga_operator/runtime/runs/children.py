"""Parents and children: what each sees of the other, and the making of children."""

import asyncio
from collections.abc import Awaitable, Callable

from saga_operator.api import names
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.phases import Phase
from saga_operator.api.runs import RunStatus
from saga_operator.engine import family, links
from saga_operator.engine.commands import CreateChild
from saga_operator.engine.facts import Child, Run
from saga_operator.executors.driver import run_key
from saga_operator.kube.api import RUNS, ApiError, deleting, owner_reference
from saga_operator.plan.catalog import Verdict
from saga_operator.plan.model import Plan
from saga_operator.runtime.runs.current import ParentView
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.run_summaries import has_finalizer
from saga_operator.runtime.store.runs import RunEntry
from saga_operator.runtime.store.store import Store
from saga_operator.view.children import all_links

# Finds a saga by its name, version and sealed input, in place of the namespace's catalog.
Find = Callable[[str, str | None, list[str] | None], Awaitable[Verdict]]
_AT_ONCE = 8
_UNUSABLE = {
    "NotFound": Code.SPAWN_CHILD_DEFINITION_NOT_FOUND,
    "Inactive": Code.SPAWN_CHILD_DEFINITION_INACTIVE,
    "Invalid": Code.SPAWN_CHILD_HYDRATE_FAILED,
}


class Children:
    def __init__(self, store: Store) -> None:
        self._store, self._runs = store, store.runs
        self._refusals: dict[Key, str] = {}

    def forget(self, key: Key) -> None:
        self._refusals.pop(key, None)

    async def parent_of(self, run: Run, *, begun: bool) -> ParentView | None:
        """None, confirmed, if the parent is gone or has no row for this very object."""
        if run.spec.parent is None:
            return None
        key, uid = Key(RUNS, run.namespace, run.spec.parent.name), run.spec.parent.uid
        view = self._view(run, begun, known if (known := self._runs.entry(key)) and known.uid == uid else None)
        # A cascade can be seen on the child first.
        if view is None or (run.deleting and not view.deleting):
            view = self._view(run, begun, await self._runs.find(key, uid, live=True))
        return view

    @staticmethod
    def _view(run: Run, begun: bool, parent: RunEntry | None) -> ParentView | None:
        if parent is None:
            return None
        row = parent.summary.rows.get(run.name)
        ours = row is None or row.uid in (None, run.uid)
        row = row or (parent.summary.filed_row if begun else None)
        return ParentView(row, parent.summary.has_finalizer, parent.summary.deleting) if row and ours else None

    async def observe(self, run: Run, state: RunStatus, plan: Plan | None, *, live: bool) -> dict[str, Child | None]:
        runs, rows = self._runs, [link for link in all_links(state) if not link.lost]
        found: dict[str, Child | None] = {}
        for link in rows:
            key = Key(RUNS, run.namespace, link.name)
            # One that is settled changes only when it is asked to.
            doubted = live and (link.phase in (None, Phase.FAILED) or link.unsettled)
            entry = await runs.find(key, link.uid, live=doubted) if link.uid else runs.entry(key)
            stays = entry and (link.uid or entry.summary.has_finalizer or not entry.summary.deleting)
            ours = entry and entry.summary.parent == (run.name, run.uid)
            found[link.name] = entry.summary.as_child if entry and stays and ours else None
        for name in family.without_rows(plan, run, state) if plan else ():
            entry = runs.entry(key := Key(RUNS, run.namespace, name))
            if not (entry and entry.summary.settled):
                entry = await runs.find(key, None, live=True)
            found[name] = entry.summary.as_child if entry and entry.summary.parent == (run.name, run.uid) else None
        return found

    async def spawns(self, run: Run, state: RunStatus, plan: Plan, find: Find | None) -> dict[str, Plan | SagaError]:
        key = run_key(run)
        if open_spawn := next((record for record in state.steps if links.uncommitted(record)), None):
            refusal = self._refusals.get(key)
            return {open_spawn.id: SagaError(Code.SPAWN_CHILD_CREATE_FAILED, refusal)} if refusal else {}
        self.forget(key)
        step = family.spawn_without_plan(plan, state)
        if not (step and (spawn := step.spawn)):
            return {}
        wanted = spawn.saga_name, spawn.saga_version, step.sealed_input
        verdict = self._store.catalog(run.namespace).saga(*wanted)
        if find:
            verdict = await find(*wanted)
        elif not verdict.ready:
            verdict = (await self._store.live_catalog(run.namespace)).saga(*wanted)
        if verdict.ready and verdict.plan:
            return {step.id: verdict.plan}
        return {step.id: SagaError(_UNUSABLE[verdict.reason], verdict.message)}

    async def create(self, run: Run, orders: list[CreateChild]) -> None:
        """Each is inert until its row has its UID. After a crash the rest are made, under the same names."""
        key = run_key(run)
        for start in range(0, len(orders), _AT_ONCE):
            batch = [self._create(run, order) for order in orders[start : start + _AT_ONCE]]
            for result in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(result, ApiError) and result.refused:
                    self._refusals[key] = result.message
                elif isinstance(result, BaseException):
                    raise result
            if key in self._refusals:
                break
        self._store.queue.add(key)

    async def _create(self, run: Run, order: CreateChild) -> None:
        parent = order.spec.parent
        assert parent
        labels = {names.TRACE_ID: parent.start_idempotency_key[:32], names.PARENT_TRACE_ID: parent.trace_id}
        labels |= {names.PART: parent.part} if parent.part else {}
        owner = owner_reference(RUNS, run.name, run.uid)
        # Without the finalizer a cascade could remove it, and the parent could not tell that it had done nothing.
        body = RUNS.new(run.namespace, order.name, labels=labels, ownerReferences=[owner], finalizers=[names.FINALIZER])
        try:
            await self._runs.create(body | {"spec": order.spec.model_dump(mode="json", exclude_defaults=True)})
        except ApiError as error:
            existing = await self._runs.fetch(Key(RUNS, run.namespace, order.name)) if error.exists else None
            if existing and existing["spec"].get("parent", {}).get("uid") != run.uid:
                raise ApiError(422, f"a run named {order.name} exists and is not this run's child") from None
            if existing is None or (deleting(existing) and not has_finalizer(existing)):
                raise

    async def remove_all(self, run: Run, state: RunStatus) -> None:
        """Under orphan deletion nothing else would."""
        trace = state.parent_trace_id if family.filed_row(state) else state.trace_id
        cluster, labels = self._store.cluster, f"{names.PARENT_TRACE_ID}={trace}"
        if any(record.plans for record in state.steps):
            async for child in cluster.each(RUNS, run.namespace, labels=labels):
                if child["spec"].get("parent", {}).get("uid") == run.uid:
                    await cluster.delete(RUNS, child)
