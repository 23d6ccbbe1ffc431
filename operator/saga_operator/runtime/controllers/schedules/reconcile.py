"""One pass over one saga's schedule: record what is due, make its run, and record that run."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta

from saga_operator.api import limits, names
from saga_operator.api.base import seconds
from saga_operator.api.definitions import Trigger
from saga_operator.api.schedules import Obstacle, Record, Skip, SkipReason
from saga_operator.api.values import Object, clip
from saga_operator.kube.api import LEASES, SAGAS, ApiError, created
from saga_operator.plan.catalog import Catalog, identity
from saga_operator.runtime.controllers.schedules import rule, runs
from saga_operator.runtime.store import schedules
from saga_operator.runtime.store.queue import Key, key_of
from saga_operator.runtime.store.runs import RunEntry
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.warning_events import warn

log = logging.getLogger(__name__)

_REFUSED_POLL = 10
# A record outlives its last schedule, so that a definition which is made again goes on from it.
_KEPT = timedelta(days=1)


class Schedules:
    def __init__(self, store: Store) -> None:
        # Told the namespace and the saga of each skip that this process has recorded.
        self.listeners: list[Callable[[str, str, Skip], None]] = []
        self._store = store
        # By namespace and saga, what it was last woken for.
        self._woken: dict[str, dict[str, object]] = {}
        store.runs.listeners.append(self._run_changed)

    def wake_namespace(self, namespace: str) -> None:
        """A pass reads its record, so a change to one definition must not bring one for every schedule."""
        catalog, before = self._store.catalog(namespace), self._woken.pop(namespace, {})
        now = {saga: self._as_defined(catalog, saga) for saga in catalog.scheduled}
        if now:
            self._woken[namespace] = now
        for saga in sorted({*now, *before}):
            if saga not in now or now[saga] != before.get(saga):
                self._store.queue.add(schedules.key_for(namespace, saga))

    def _as_defined(self, catalog: Catalog, saga: str) -> object:
        entries = (self._store.tables[SAGAS].entry(key_of(SAGAS, one)) for one in catalog.all_versions(saga))
        return [entry and entry.version for entry in entries], _wanted(catalog, saga, has_record=True).unready

    async def sweep(self, scope: str | None) -> None:
        """For a record whose definitions went while no operator ran, and for a clock that was set."""
        for key in await schedules.stored(self._store, scope):
            self._store.queue.add(key)

    def _run_changed(self, old: RunEntry | None, new: RunEntry | None) -> None:
        if (run := new or old) and run.summary.scheduled and (new is None or run.summary.settled):
            self._store.queue.add(schedules.key_for(run.key.namespace, run.summary.saga))

    async def reconcile(self, key: Key) -> None:
        store = self._store
        if key.name in store.catalog(key.namespace).scheduled:
            # It has to be woken when its schedule goes, even if it was never woken for having one.
            self._woken.setdefault(key.namespace, {}).setdefault(key.name, None)
        lease = await schedules.read(store, key)
        before = schedules.record_in(lease)
        if before is None and key.name not in store.catalog(key.namespace).scheduled:
            await self._forget(key, lease)
            return
        wanted, decision = await self._decide(key, before, live=False)
        if decision.record != before or decision.start or decision.prune:
            # Read after the record, so that no operator takes it back to a schedule that only it still sees.
            wanted, decision = await self._decide(key, before, live=True)
        record = decision.record
        record.untold = record.untold[-limits.SKIPS_KEPT :]
        if lease is None or record != before:
            lease = await schedules.write(store, key, lease, record)
        self._count(key, decision.skips)
        self._set_timer(key, record, wanted.trigger)
        if decision.start and wanted.trigger:
            lease, record = await self._start(key, lease, record, decision.start, wanted.trigger)
        await self._show(key, record)
        if record.untold:
            await self._tell(key, record.untold)
            lease = await schedules.write(store, key, lease, record := record.model_copy(update={"untold": []}))
        for run in decision.prune:
            await runs.prune(store, key.namespace, run)
        if await self._is_spent(key, record):
            await self._forget(key, lease)

    async def _decide(self, key: Key, record: Record | None, *, live: bool) -> tuple[rule.Wanted, rule.Decision]:
        store = self._store
        catalog = await store.live_catalog(key.namespace) if live else store.catalog(key.namespace)
        wanted = _wanted(catalog, key.name, has_record=record is not None)
        confirm = live and not (wanted.trigger and wanted.trigger.overlap == "allow")
        made = record.runs if record else []
        states = {run.uid: await runs.state(store, key.namespace, run, live=confirm) for run in made}
        # The clock is read last, so that a change is never dated before it was made.
        return wanted, rule.decide(record, wanted, states, store.now())

    def _set_timer(self, key: Key, record: Record, trigger: Trigger | None) -> None:
        self._store.wake(key, rule.next_time(record))
        if record.due and trigger and record.obstacle:
            self._store.wake(key, record.due + timedelta(seconds=seconds(trigger.late)))

    async def _start(
        self, key: Key, lease: Object, record: Record, time: datetime, trigger: Trigger
    ) -> tuple[Object, Record]:
        store = self._store
        try:
            run = await runs.make(store, key, time, trigger.input)
        except ApiError as error:
            if not (error.invalid or error.status == 403):
                raise
            store.queue.add(key, _REFUSED_POLL)
            why = Obstacle(reason=SkipReason.REFUSED, message=clip(f"the API server refuses the run: {error}", 500))
            if why == record.obstacle:
                return lease, record
            record = record.model_copy(update={"obstacle": why})
            return await schedules.write(store, key, lease, record), record
        if run.name != (usual := names.scheduled_run_name(key.name, time)):
            await self._warn(key, "ScheduleNameTaken", f"another run is named {usual}, so this time's is {run.name}")
        lease = await schedules.write(store, key, lease, record := rule.started(record, run))
        store.queue.add(store.runs.key(key.namespace, run.name))
        if record.waiting:
            store.queue.add(key)
        return lease, record

    async def _show(self, key: Key, record: Record | None) -> None:
        table, shown_on = self._store.tables[SAGAS], self._speaker(key)
        for definition in self._store.catalog(key.namespace).all_versions(key.name):
            if (entry := table.entry(key_of(SAGAS, definition))) is None:
                continue
            status = (latest := entry.read()).get("status", {})
            new = {field: value for field, value in status.items() if field != "schedule"}
            if record and definition is shown_on:
                new["schedule"] = rule.status(record).model_dump(mode="json", exclude_defaults=True)
            if new != status:
                try:
                    await table.put_status(latest, new)
                except ApiError:
                    await table.fetch(entry.key)
                    raise

    def _speaker(self, key: Key) -> Object | None:
        """The definition that has the schedule's status and Events."""
        catalog = self._store.catalog(key.namespace)
        return next(iter(catalog.versions(key.name) or catalog.all_versions(key.name)), None)

    def _count(self, key: Key, skips: list[Skip]) -> None:
        for skip in skips:
            log.warning("schedule %s", _in_words(skip), extra={"namespace": key.namespace, "saga": key.name})
            for listener in self.listeners:
                listener(key.namespace, key.name, skip)

    async def _tell(self, key: Key, skips: list[Skip]) -> None:
        """After the write that skips them, as until then another operator could start them."""
        for skip in skips:
            await self._warn(key, "ScheduleSkipped", _in_words(skip))

    async def _warn(self, key: Key, reason: str, message: str) -> None:
        if on := self._speaker(key):
            await warn(self._store, key_of(SAGAS, on), on["metadata"]["uid"], reason, message, message)

    async def _is_spent(self, key: Key, record: Record) -> bool:
        store = self._store
        if record.schedule or key.name in store.catalog(key.namespace).scheduled:
            return False
        states = [await runs.state(store, key.namespace, run, live=False) for run in record.runs]
        return store.now() - record.handled >= _KEPT and rule.RunState.UNSETTLED not in states

    async def _forget(self, key: Key, lease: Object | None) -> None:
        await self._show(key, None)
        if lease:
            await self._store.cluster.delete(LEASES, lease, unchanged=True)


def _wanted(catalog: Catalog, saga: str, *, has_record: bool) -> rule.Wanted:
    if (highest := next(iter(catalog.versions(saga)), None)) is None:
        return rule.Wanted()
    spec, verdict = highest["spec"], catalog.verdict(identity(highest))
    trigger = Trigger.model_validate(spec["trigger"], extra="ignore") if "schedule" in spec.get("trigger", {}) else None
    # A record that is lost may have handled any time until now.
    lost = not has_record and any("schedule" in one.get("status", {}) for one in catalog.all_versions(saga))
    since = created(highest) if highest["metadata"]["generation"] == 1 and not lost else None
    return rule.Wanted(spec["version"], trigger, since, None if verdict.ready else clip(verdict.message, 500))


def _in_words(skip: Skip) -> str:
    first = f"{skip.time:%Y-%m-%d %H:%M}"
    which = f"{skip.count:,} times from {first} to {skip.until:%Y-%m-%d %H:%M}" if skip.until else first
    return f"skipped {which} UTC: {skip.message}"
