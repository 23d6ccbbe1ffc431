"""Stores settled runs in the archive, and catches up after it was away. No run ever waits for it."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from cachetools import FIFOCache, TTLCache

from saga_operator.api.runs import RunStatus
from saga_operator.archive import step_logs, writing
from saga_operator.archive.database import Database, Session
from saga_operator.archive.schema import ArchiveError
from saga_operator.engine.facts import Run
from saga_operator.kube.api import PODS, RUNS, ApiError
from saga_operator.kube.client import Client
from saga_operator.runtime.runs.current import Current
from saga_operator.runtime.runs.plans import Plans
from saga_operator.runtime.store.archived import Archived
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.run_summaries import archive_mark, rests
from saga_operator.runtime.store.runs import RunEntry
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.store.sync import Sync
from saga_operator.runtime.store.tables import Index

log = logging.getLogger(__name__)

# Seconds: between looks at the archive, between tries of one run, and for how long a log that cannot be read is tried.
_LOOK, _AGAIN, _LOG_PATIENCE = 2, 30, 600
# Owed runs that are woken at a time.
_BATCH = 1000
_EARLY_COPIERS, _EARLY_QUEUED = 2, 10_000


class _Whose(NamedTuple):
    """A run without its input."""

    namespace: str
    name: str
    uid: str
    created: datetime


def _warn(run: Run | _Whose, error: Exception) -> None:
    where = {"namespace": run.namespace, "run": run.name}
    log.warning("cannot archive yet: %s", error, extra=where, exc_info=not isinstance(error, ApiError))


class Archiver:
    def __init__(self, store: Store, sync: Sync, client: Client, database: Database) -> None:
        self._store, self._sync, self._client, self._database = store, sync, client, database
        self._archived = store.runs.archived = Archived()
        self._plans = Plans(store)
        self._pods = Index(store.tables[PODS], lambda pod: [pod.summary.run_uid])
        # A slow database must leave workers for the runs that are under way.
        self._room = max(1, store.settings.workers // 2)
        self._trouble: str | None = None
        # The resting runs are looked through at every look until the one time, and again at the other.
        self._busy_until = self._next_look = 0.0
        # By UID: the owed runs that were woken lately, and since when a run's logs could not be read.
        self._woken: TTLCache[str, None] = TTLCache(20 * _BATCH, _AGAIN)
        self._unreadable: FIFOCache[str, float] = FIFOCache(20_000)
        # Runs under way that have a new log or new plans, and the plans that have been among those.
        self._early: asyncio.Queue[tuple[_Whose, set[str]]] = asyncio.Queue(_EARLY_QUEUED)
        self._early_plans: FIFOCache[tuple[str, str], None] = FIFOCache(1_000)
        # The scopes whose runs may have come by some while the archive or the operator was away.
        self._missed: set[str | None] = set()

    def tasks(self) -> list[Coroutine[Any, Any, None]]:
        return [self._watch(), *(self._copy_early() for _ in range(_EARLY_COPIERS))]

    # In a run's pass

    async def store(self, current: Current) -> str | None:
        """The mark for a run that is now stored, with its plans and logs. Otherwise it is woken again later."""
        run, mark = current.run, None
        if self._archived.up and self._room and self._sync.has_listed(self._scope(run.namespace), PODS):
            self._room -= 1
            try:
                mark = await self._store_whole(current)
            except ArchiveError as error:
                self._hear_of(error)
            except Exception as error:  # the run must be let go of all the same
                _warn(run, error)
            finally:
                self._room += 1
        elif self._archived.up:
            self._woken.pop(run.uid, None)
        if mark is None:
            # It comes to rest only after this pass's write, and some never do.
            self._busy_until = time.monotonic() + _AGAIN
            if run.deleting and not rests(current.obj):
                self._store.queue.add(current.key, 5 * _LOOK)
        return mark

    async def _store_whole(self, current: Current) -> str:
        run = _Whose(current.run.namespace, current.run.name, current.run.uid, current.run.created)
        async with self._database.transaction() as session:
            await self._store_plans(session, run.namespace, current.state.plans)
            await writing.store_run(session, current.obj)
            identity = self._database.identity
        try:
            waited = time.monotonic() - self._unreadable.get(run.uid, time.monotonic())
            await self._store_logs(run, settled=True, last_try=waited > _LOG_PATIENCE)
        except ApiError:
            self._unreadable.setdefault(run.uid, time.monotonic())
            raise
        self._unreadable.pop(run.uid, None)
        assert identity
        return archive_mark(current.obj, identity)

    async def _store_plans(self, session: Session, namespace: str, revisions: set[str]) -> None:
        for revision in sorted(await writing.lacking_plans(session, namespace, revisions)):
            if plan := await self._plans.load(namespace, revision):
                await writing.store_plans(session, namespace, {revision: plan.frozen})

    async def _store_logs(self, run: _Whose, *, settled: bool, last_try: bool = False) -> None:
        """One at a time. Until the run is `settled`, only those that are complete."""
        if not (pods := [pod for pod in self._pods[run.uid] if pod.key.namespace == run.namespace]):
            return
        async with self._database.transaction() as session:
            stored = await writing.logged_pods(session, run.uid)
        under_way = () if settled else self._store.runs.attempts_of(Key(RUNS, run.namespace, run.name))
        for known in (pod for pod in pods if pod.uid not in stored and pod.summary.job not in under_way):
            # The table does not have a pod's spec, which tells whether it holds a secret.
            pod = await self._client.get(PODS, run.namespace, known.key.name)
            state = step_logs.step_state(pod) if pod and pod["metadata"]["uid"] == known.uid else {}
            ran = "terminated" in state or (settled and "running" in state)
            if pod and ran and (copy := await step_logs.copy_of(self._client, pod, run.created, last_try=last_try)):
                async with self._database.transaction() as session:
                    await writing.store_log(session, copy)

    # While a run is under way

    def hear(self, run: Run, before: RunStatus, after: RunStatus) -> None:
        """No finalizer keeps a log or a plan when a node, a namespace or a foreground deletion takes it."""
        has_log = run.uid in self._pods and not set(before.attempts) <= set(after.attempts)
        entry = self._store.runs.entry(Key(RUNS, run.namespace, run.name))
        # A child waits for its root.
        stored_now = after.settled and not (run.spec.parent or after.notifying)
        if entry and not stored_now:
            self._note(entry, has_log)

    def _note(self, run: RunEntry, has_log: bool) -> None:
        namespace, summary = run.key.namespace, run.summary
        plans = {one for one in summary.plans if (namespace, one) not in self._early_plans}
        if (plans or has_log) and not summary.under_test:
            self._early_plans.update({(namespace, one): None for one in plans})
            whose = _Whose(namespace, run.key.name, run.uid, datetime.fromisoformat(summary.created))
            # What is missed here is stored when the run is.
            with suppress(asyncio.QueueFull):
                self._early.put_nowait((whose, plans))

    def _note_missed(self) -> None:
        if listed := set(filter(self._sync.has_listed, self._missed)):
            self._missed -= listed
            for run in self._store.runs.all():
                if self._scope(run.key.namespace) in listed:
                    self._note(run, run.uid in self._pods)

    async def _copy_early(self) -> None:
        while True:
            run, plans = await self._early.get()
            try:
                # While the archive is away, they are at least in memory.
                for revision in plans:
                    await self._plans.load(run.namespace, revision)
                if not self._archived.up:
                    continue
                if plans:
                    async with self._database.transaction() as session:
                        await self._store_plans(session, run.namespace, plans)
                await self._store_logs(run, settled=False)
            except ArchiveError as error:
                self._hear_of(error)
            except Exception as error:  # it is tried again when the run is stored
                _warn(run, error)

    # In the background

    async def _watch(self) -> None:
        while True:
            try:
                await self._database.migrate()
                self._hear_of(None)
                self._note_missed()
            except ArchiveError as error:
                self._hear_of(error)
            except Exception as error:  # it must not end the operator, and its words might quote the address
                self._hear_of(ArchiveError(f"cannot use the archive: {type(error).__name__}"))
            if not self._busy_until <= time.monotonic() < self._next_look:
                self._wake_owed()
            await asyncio.sleep(_LOOK)

    def _hear_of(self, error: ArchiveError | None) -> None:
        archived, trouble = self._archived, str(error) if error else None
        if error and trouble != self._trouble:
            log.warning("%s; runs go on, and none is deleted before it is stored", trouble)
        if not error and not (archived.up and archived.identity == self._database.identity):
            log.info("the archive is ready")
            archived.identity, self._next_look = self._database.identity, 0
            self._missed = set(self._store.settings.scopes)
            self._early_plans.clear()
        archived.up, self._trouble = not error, trouble

    def _wake_owed(self) -> None:
        store, archived = self._store, self._archived
        listed = [scope for scope in store.settings.scopes if self._sync.has_listed(scope, RUNS)]
        room = _BATCH - store.queue.chores if archived.up else 0
        behind, any_owed = set(), False
        for namespace, name, run in store.runs.all_resting():
            if archived.is_owed(run):
                any_owed = True
                if run.parent and not run.held:
                    behind.add(namespace)
                if room > 0 and run.uid not in self._woken:
                    room, self._woken[run.uid] = room - 1, None
                    store.queue.add_when_idle(Key(RUNS, namespace, name))
        archived.listed, archived.behind = listed, behind
        busy = (any_owed and archived.up) or len(listed) < len(store.settings.scopes)
        self._next_look = time.monotonic() + (0 if busy else store.settings.sweep_interval)

    def _scope(self, namespace: str) -> str | None:
        return namespace if self._store.settings.namespaces else None
