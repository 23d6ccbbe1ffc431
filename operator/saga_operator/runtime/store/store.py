"""The tables together, and the queue that they wake."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from cachetools import LRUCache

from saga_operator.kube.api import SAGAS, STEPS, Cluster, Kind
from saga_operator.plan.catalog import Catalog
from saga_operator.runtime.keys import Keys
from saga_operator.runtime.settings import Settings
from saga_operator.runtime.store.actions import Actions
from saga_operator.runtime.store.brokers import Brokers
from saga_operator.runtime.store.connections import Connections
from saga_operator.runtime.store.definitions import Definitions
from saga_operator.runtime.store.events import Events
from saga_operator.runtime.store.guards import Guards
from saga_operator.runtime.store.queue import Key, Queue
from saga_operator.runtime.store.runs import Runs
from saga_operator.runtime.store.secrets import Secrets
from saga_operator.runtime.store.tables import Shared, Table

AnyTable = TypeVar("AnyTable", bound=Table[Any])


class Store:
    def __init__(self, cluster: Cluster, settings: Settings, clock: Callable[[], datetime]) -> None:
        self.cluster, self.settings, self.now = cluster, settings, clock
        self.keys = Keys(cluster, *settings.key_secret, clock)
        self.secrets = Secrets(cluster)
        self.queue = Queue(share=max(1, settings.workers * 3 // 4))
        self.shared = Shared(cluster, self.queue, LRUCache(settings.recent, getsizeof=len))
        # Every kind that is watched. A driver adds its own.
        self.tables: dict[Kind, Table[Any]] = {}
        self.definitions = [self.add(Definitions(kind, self.shared, self._redefined)) for kind in (STEPS, SAGAS)]
        self.runs = self.add(Runs(self.shared))
        self.events = self.add(Events(self.shared, self.runs))
        self.actions = self.add(Actions(self.shared))
        self.connections = self.add(Connections(self.shared))
        guards = Guards(cluster, self.secrets, clock)
        self.brokers = Brokers(cluster, guards, self.connections, self.queue, settings.allowed_brokers)
        self._catalogs: dict[str, Catalog] = {}
        self._outdated: dict[str, Catalog] = {}

    def add(self, table: AnyTable) -> AnyTable:
        self.tables[table.kind] = table
        return table

    def wake(self, key: Key, when: datetime | None) -> None:
        if when:
            self.queue.add(key, (when - self.now()).total_seconds())

    def catalog(self, namespace: str) -> Catalog:
        if namespace not in self._catalogs:
            found = [entry.read() for table in self.definitions for entry in table.in_namespace[namespace]]
            self._catalogs[namespace] = Catalog(found, self.settings.policy.max_children, self.settings.allowed_urls)
            if earlier := self._outdated.pop(namespace, None):
                self._catalogs[namespace].keep_verdicts(earlier)
        return self._catalogs[namespace]

    async def live_catalog(self, namespace: str) -> Catalog:
        for table in self.definitions:
            await table.catch_up(namespace)
        return self.catalog(namespace)

    def _redefined(self, namespace: str) -> None:
        if catalog := self._catalogs.pop(namespace, None):
            self._outdated[namespace] = catalog
        for event in self.events.waiting[namespace]:
            self.queue.add(event.key)
