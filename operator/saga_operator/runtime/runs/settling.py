"""What follows a run's settling: its lock, its finalizer, the archive, and in time its removal."""

import asyncio

from saga_operator.api import names
from saga_operator.api.base import seconds
from saga_operator.executors.driver import Drivers
from saga_operator.kube.api import RUNS
from saga_operator.runtime.runs import actions
from saga_operator.runtime.runs.archiving import Archiver
from saga_operator.runtime.runs.children import Children
from saga_operator.runtime.runs.current import Current
from saga_operator.runtime.runs.locks import leases
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.run_summaries import NEVER, Resting, as_resting, finalizer_patch, our_finalizers
from saga_operator.runtime.store.store import Store

_ENDLESS = float("inf")
_AT_ONCE = 2_000


class Settling:
    def __init__(self, store: Store, drivers: Drivers, children: Children) -> None:
        self._store, self._drivers, self._children = store, drivers, children
        self.archiver: Archiver | None = None

    async def let_go(self, current: Current) -> None:
        """The finalizer goes last, so after a crash all that comes before it is done again."""
        store, run, state = self._store, current.run, current.state
        stays = bool(current.parent and current.parent.holds and not state.abandoned)
        if state.lock and current.has_finalizer:
            await leases.release(store, run, state.lock, last_chance=not stays)
        if stays:
            # Or a cascading delete would take this child before its root has undone it.
            if not run.deleting:
                if not current.has_finalizer:
                    # While it rests it is not told if its parent lets go again, so it looks once more after this.
                    store.queue.add(current.key)
                await self._set_finalizers(current, True, self._is_owed(current))
            return
        finalizers = our_finalizers(current.obj)
        leaving = run.deleting and bool(finalizers)
        if leaving and (state.notifying or await actions.pending(store, current.key, live=True)):
            return
        owed, mark = self._is_owed(current), None
        # Stored now, it needs no write of its own.
        if self.archiver and owed and not state.notifying and (mark := await self.archiver.store(current)):
            owed = False
        if leaving and owed and names.ARCHIVE_FINALIZER not in finalizers:
            # It can take no other finalizer now, so it keeps the one that it has.
            return
        if leaving and not owed:
            await self._remove_leftovers(current)
        if leaving and current.has_finalizer:
            await self._children.remove_all(run, state)
        await self._set_finalizers(current, False, owed and bool(finalizers), mark)
        if not (run.deleting or state.notifying or owed):
            await self._expire(current)

    def _is_owed(self, current: Current) -> bool:
        archived = self._store.runs.archived
        return bool(archived and archived.is_owed(as_resting(current.obj, 0)))

    async def _set_finalizers(self, current: Current, own: bool, archive: bool, mark: str | None = None) -> None:
        """The one for notifications goes when they have."""
        before = our_finalizers(current.obj)
        notify = names.NOTIFY_FINALIZER in before and current.state.notifying
        changes = finalizer_patch(current.obj, own, notify, archive)
        if mark:
            changes["metadata"]["annotations"] = {names.ARCHIVED: mark}
        if mark or our_finalizers(changes) != before:
            current.obj = await self._store.runs.patch(current.obj, changes)

    async def schedule_expiries(self, scope: str | None) -> None:
        """Wake the resting runs that need a pass before the next sweep. The rest have no timer."""
        now, archived = self._store.now().timestamp(), self._store.runs.archived
        # A displaced run is as good as resting, but is held whole.
        for entry in self._store.runs.all():
            if entry.summary.displaced_from and entry.summary.settled and scope in (None, entry.key.namespace):
                self._store.queue.add(entry.key)
        for number, (namespace, name, run) in enumerate(self._store.runs.all_resting(scope), 1):
            key = Key(RUNS, namespace, name)
            untidy = any(driver.wants_tidying(key, run.uid) for driver in self._drivers.values())
            # The archiver wakes those that are owed. Another that is held has lost its reason, or its archive.
            if archived and archived.is_owed(run):
                self._wake(key, 0 if untidy and not run.deleting else _ENDLESS)
            elif untidy or run.held:
                self._wake(key, 0)
            else:
                self._wake(key, min(self._ttl_ends(namespace, run), self._leftovers_end(run)) - now)
            if number % _AT_ONCE == 0:
                await asyncio.sleep(0)

    def _wake(self, key: Key, delay: float) -> None:
        if delay < 2 * self._store.settings.sweep_interval:
            self._store.queue.add(key, delay)

    def _ttl_ends(self, namespace: str, run: Resting) -> float:
        if not (run.disposable and self._store.runs.may_delete(namespace, run)):
            return _ENDLESS
        catalog, after = self._store.catalog(namespace), self._store.settings.archive_after
        found = catalog.objects.get(catalog.meant(run.saga, run.saga_version))
        own = seconds(ttl) if found and (ttl := found[0]["spec"].get("ttl")) else _ENDLESS
        # Only its definition knows for how long an event with a run's key may come again.
        moves = self.archiver and not run.triggered and run.archived_in != NEVER
        return run.changed + (min(own, after) if moves and after is not None else own)

    def _leftovers_end(self, run: Resting) -> float:
        has_any = any(driver.has_leftovers(run.uid) for driver in self._drivers.values())
        return run.changed + self._store.settings.job_retention if has_any else _ENDLESS

    async def _expire(self, current: Current) -> None:
        run, now = as_resting(current.obj, 0), self._store.now().timestamp()
        ttl, leftovers = self._ttl_ends(current.key.namespace, run) - now, self._leftovers_end(run) - now
        if ttl <= 0:
            await self._store.cluster.delete(RUNS, current.obj, unchanged=True)
            return
        if leftovers <= 0:
            await self._remove_leftovers(current)
        self._wake(current.key, min(ttl, leftovers if leftovers > 0 else _ENDLESS))

    async def _remove_leftovers(self, current: Current) -> None:
        await self._store.runs.confirm(current.obj)
        for driver in self._drivers.values():
            await driver.remove_leftovers(current.run)
