"""Keeps one subscriber for each entry of each connection's `subscribe`."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from saga_operator.api import names
from saga_operator.api.brokers import Subscription, SubscriptionStatus
from saga_operator.api.connections import ConnectionStatus
from saga_operator.api.formats import read_status
from saga_operator.api.values import Object
from saga_operator.brokers.base import cancel
from saga_operator.kube.api import NAMESPACES, ApiError, created
from saga_operator.runtime.controllers.subscriptions.subscriber import Subscriber
from saga_operator.runtime.controllers.subscriptions.wanted import Wanted
from saga_operator.runtime.runs.observe import is_late
from saga_operator.runtime.runs.plans import Plans
from saga_operator.runtime.store.brokers import Link, Progress
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.warning_events import warn

# For how many seconds after an operator begins a missed deadline waits for its subscriptions.
_CATCHING_UP = 30


@dataclass
class _Reading:
    link: Link
    tasks: list[asyncio.Task[None]]


class Subscriptions:
    def __init__(self, store: Store, plans: Plans) -> None:
        self._store, self._plans = store, plans
        self._reading: dict[Key, _Reading] = {}
        self._began: datetime | None = None

    async def reconcile(self, key: Key) -> None:
        store, entry, old = self._store, self._store.connections.entry(key), self._reading.get(key)
        if entry and old and old.link.connection is entry.summary:
            return
        if old:
            await cancel(old.tasks)
            entry = store.connections.entry(key)
        if entry is None:
            store.brokers.drop(key)
        link = entry and store.brokers.of(entry.summary)
        if not (entry and isinstance(link, Link) and link.spec.subscribe):
            self._reading.pop(key, None)
            return
        obj, home = entry.read(), await store.cluster.get(NAMESPACES, None, key.namespace) or {"metadata": {}}
        known = ConnectionStatus.model_validate(obj.get("status", {})).subscriptions
        # Its status may not have been written yet.
        if old and old.link.connection.uid == entry.uid:
            known = [one.status for one in old.link.subscriptions]
        tasks, wanted = [], Wanted(store, self._plans, key.namespace)
        for spec in link.spec.subscribe:
            link.subscriptions.append(progress := Progress(self._status(obj, home, spec, known)))
            tasks.append(asyncio.create_task(Subscriber(store, link, spec, progress, wanted).run()))
        self._reading[key] = _Reading(link, tasks)
        kept = {one.status.consumer for one in link.subscriptions}
        for left in (one for one in known if one.begun and one.consumer not in kept):
            said = (
                f"{left.topic} is no longer read as {left.consumer}; what that had not read yet stays with the broker"
            )
            with suppress(ApiError):
                await warn(store, key, entry.uid, "PositionLost", said, left.consumer)

    def _status(
        self, obj: Object, home: Object, spec: Subscription, known: list[SubscriptionStatus]
    ) -> SubscriptionStatus:
        meta = obj["metadata"]
        # With the namespace's UID, two clusters that have the same manifests do not take each other's messages.
        own = names.digest(home["metadata"].get("uid"), meta["name"], spec.topic)[:12]
        consumer = spec.consumer or f"saga-{names.slug(meta['namespace'], 24)}-{names.slug(meta['name'], 24)}-{own}"
        for one in known:
            if (one.topic, one.consumer) == (spec.topic, consumer):
                return one.model_copy(update={"lag": None})
        # What is sent between its making and the first connection belongs to it.
        since = created(obj) if meta["generation"] == 1 and not known else self._store.now().replace(microsecond=0)
        return SubscriptionStatus(topic=spec.topic, consumer=consumer, since=since)

    def holds_back(self, run: Key) -> bool:
        """A reply that came while no operator ran wins over the deadline, so it has to be read first."""
        store, now = self._store, self._store.now()
        self._began = self._began or now
        entry = store.runs.entry(run) if (now - self._began).total_seconds() < _CATCHING_UP else None
        if not (entry and entry.summary.awaits and self._is_behind(run.namespace)):
            return False
        if late := is_late(read_status(entry.read()["status"]), now):
            store.queue.add(run, 0.5)
        return late

    def _is_behind(self, namespace: str) -> bool:
        for entry in self._store.connections.all():
            spec, reading = entry.summary.spec, self._reading.get(entry.key)
            subscribes = not isinstance(spec, str) and spec.broker and spec.broker.subscribe
            caught_up = reading and all(one.caught_up for one in reading.link.subscriptions)
            if entry.key.namespace == namespace and subscribes and not caught_up:
                return True
        return False

    async def close(self) -> None:
        await cancel([task for reading in self._reading.values() for task in reading.tasks])
        await self._store.brokers.close()
