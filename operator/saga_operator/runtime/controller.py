"""The workers, and the sweep that makes up for what watches miss. It runs on any `Cluster` and any clock."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Any

from saga_operator.api.formats import NewerFormatError
from saga_operator.executors.driver import Driver, Drivers, driver_types
from saga_operator.kube.api import CONNECTIONS, EVENTS, LEASES, RUNS, ApiError, Cluster
from saga_operator.plan.catalog import Catalog
from saga_operator.runtime.controllers import connections, definitions
from saga_operator.runtime.controllers.events import retention
from saga_operator.runtime.controllers.events.drops import Drops
from saga_operator.runtime.controllers.events.triggers import Triggers
from saga_operator.runtime.controllers.schedules.reconcile import Schedules
from saga_operator.runtime.controllers.subscriptions.reconcile import Subscriptions
from saga_operator.runtime.runs.plans import Plans
from saga_operator.runtime.runs.reconcile import Reconciler
from saga_operator.runtime.settings import Settings
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.store.sync import Sync
from saga_operator.runtime.warning_events import warn

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 15
# Failed passes in a row before the run gets a Warning Event.
_WARN_AFTER = 5
_POLL = 0.02
# Seconds to go on trying to record the last answers, if the API server is away.
_TO_RECORD = 10


class Controller:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        clock: Callable[[], datetime],
        drivers: Mapping[str, Callable[[Store], Driver[Any]]] | None = None,
    ) -> None:
        """`drivers` stand in for some executors' own."""
        store = self.store = Store(cluster, settings, clock)
        self._drivers: Drivers = {name: (drivers or {}).get(name, own)(store) for name, own in driver_types().items()}
        self._plans = Plans(store)
        self.runs = Reconciler(store, self._plans, self._drivers)
        self.drops = Drops(store)
        self._triggers = Triggers(store, self.drops)
        self.schedules = Schedules(store)
        self._subscriptions = Subscriptions(store, self._plans)
        # The watches tell this what they see.
        self.sync = Sync(store, self.runs.settling.schedule_expiries)
        # Told of a namespace's definitions when they have changed.
        self.catalog_listeners: list[Callable[[str, Catalog], None]] = []
        self._failures: dict[Key, int] = {}

    async def run(self) -> None:
        """Works until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for job in (*self.sync.tasks(), self._sweep_regularly()):
                    tasks.create_task(job)
                for _ in range(self.store.settings.workers):
                    tasks.create_task(self._work())
        finally:
            self.store.queue.close()
            await asyncio.gather(self._subscriptions.close(), *(driver.close() for driver in self._drivers.values()))

    async def drain(self) -> None:
        """Open no more attempts, and record what only this process knows: the next would have to doubt each."""
        self.runs.closing, begun, drivers = True, set(self.runs.under_way), self._drivers.values()
        while begun := begun & self.runs.under_way:
            await asyncio.sleep(_POLL)
        for key in (key for driver in drivers for key in driver.unrecorded):
            self.store.queue.add(key)
        while any(driver.in_flight for driver in drivers):
            await asyncio.sleep(_POLL)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TO_RECORD):
                while any(driver.unrecorded for driver in drivers):
                    await asyncio.sleep(_POLL)

    async def _work(self) -> None:
        queue = self.store.queue
        while True:
            key = await queue.take()
            try:
                await self._reconcile(key)
                self._failures.pop(key, None)
            except Exception as error:  # a fault in one run must not stop another
                await self._recover(key, error)
            finally:
                queue.done(key)
            # A pass may never have waited, and the watches need their turn.
            await asyncio.sleep(0)

    async def _reconcile(self, key: Key) -> None:
        if self.sync.holds_back(key) or (key.kind is RUNS and self._subscriptions.holds_back(key)):
            return
        if key.kind is RUNS:
            await self.runs.reconcile(key)
        elif key.kind is EVENTS:
            await self._triggers.reconcile(key)
        elif key.kind is CONNECTIONS:
            await self._subscriptions.reconcile(key)
            await connections.reconcile(self.store, self._drivers, key)
        elif key.kind is LEASES:
            await self.schedules.reconcile(key)
        else:
            await definitions.reconcile(self.store, key.namespace)
            self.schedules.wake_namespace(key.namespace)
            for listener in self.catalog_listeners:
                listener(key.namespace, self.store.catalog(key.namespace))
            # A `ttl` may have changed.
            await self.runs.settling.schedule_expiries(key.namespace)

    async def _recover(self, key: Key, error: Exception) -> None:
        store = self.store
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        store.queue.add(key, min(_LONGEST_PAUSE, 0.01 * 2 ** min(failures, 20)))
        stale = isinstance(error, ApiError) and error.status in (404, 409)
        if not stale or failures >= _WARN_AFTER:
            expected = isinstance(error, ApiError | NewerFormatError)
            where = {"namespace": key.namespace, "object": key.object}
            log.warning("pass failed: %s", error, extra=where, exc_info=not expected)
        with suppress(Exception):
            # The write may have landed, or someone else's has, and the watch may be slow to say so.
            obj = await store.tables[key.kind].fetch(key) if key.name else None
            for action in store.actions.unanswered[key]:
                await store.actions.fetch(action.key)
            if obj and key.kind is RUNS and failures == _WARN_AFTER:
                await warn(store, key, obj["metadata"]["uid"], "OperatorError", str(error), str(error))

    async def _sweep_regularly(self) -> None:
        store = self.store
        for number in count(1):
            await asyncio.sleep(store.settings.sweep_interval)
            # Nothing is collected on the strength of half a list.
            for scope in filter(self.sync.has_listed, store.settings.scopes):
                for table in store.tables.values():
                    await self._guarded(table.sweep(scope, whole=number % store.settings.whole_sweep == 0))
                await self._guarded(self._plans.collect(scope))
                await self._guarded(self.runs.settling.schedule_expiries(scope))
                await self._guarded(retention.collect(store, scope, self._plans, self.drops))
                await self._guarded(self.schedules.sweep(scope))

    async def _guarded(self, chore: Awaitable[None]) -> None:
        try:
            await chore
        except Exception as error:  # the next sweep tries again
            log.warning("sweep failed: %s", error, exc_info=not isinstance(error, ApiError))
