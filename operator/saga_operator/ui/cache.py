"""What all pages share: one watch each for runs, sagas and steps. It knows nothing of rights; `Viewer` does."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from hashlib import blake2b

from saga_operator.api import limits
from saga_operator.api.values import Object
from saga_operator.kube.api import RUNS, SAGAS, STEPS, ApiError, Kind
from saga_operator.kube.client import Client
from saga_operator.kube.follow import Seen, changes
from saga_operator.plan.catalog import Catalog
from saga_operator.ui.errors import UnavailableError, explained
from saga_operator.ui.rows import Row

log = logging.getLogger(__name__)

_FIRST_LIST, _AFTER_REFUSAL = 10, 5
# However fast runs change, a page is drawn again no sooner; and the more pages are open, the later.
_CALM, _CALM_EACH, _MOST_CALM = 0.5, 0.05, 10
# A namespace, and one family of its runs; or with "", all that it holds.
Topic = tuple[str, str]


@dataclass
class _Watch:
    kind: Kind
    # None is every namespace.
    scope: str | None
    listed: bool = False
    trouble: str | None = None
    # It has been listed, or has failed.
    tried: asyncio.Event = field(default_factory=asyncio.Event)


class Cache:
    def __init__(self, client: Client, namespaces: Collection[str]) -> None:
        """No namespaces means all."""
        self._client, self.served = client, frozenset(namespaces)
        self._watches = [_Watch(kind, scope) for kind in (RUNS, SAGAS, STEPS) for scope in self.served or (None,)]
        # By namespace, and then by name.
        self._rows: dict[str, dict[str, Row]] = {}
        self._definitions: dict[Kind, dict[str, dict[str, Object]]] = {SAGAS: {}, STEPS: {}}
        self._catalogs: dict[str, Catalog] = {}
        # Made of the objects' own versions, so that replicas agree on them.
        self._sums: dict[Topic, int] = {}
        self._listeners: dict[asyncio.Event, Collection[Topic]] = {}
        self._ending = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._keep(watch)) for watch in self._watches]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def serves(self, namespace: str) -> bool:
        return not self.served or namespace in self.served

    @property
    def listed(self) -> bool:
        return all(watch.listed for watch in self._watches)

    async def namespaces(self) -> set[str]:
        """Those that are served by name, or else that hold a run or a saga."""
        await self._tried(self._watches)
        return set(self.served) or {*self._rows, *self._definitions[SAGAS]}

    async def warnings(self, namespaces: Collection[str], *kinds: Kind) -> list[str]:
        """Why it may be out of date. One that was never listed is an error, since it would pass for empty."""
        watches = [one for one in self._watches if one.kind in kinds and (not one.scope or one.scope in namespaces)]
        await self._tried(watches)
        for watch in watches:
            if not watch.listed:
                raise UnavailableError(f"{watch.kind.plural} are not read yet: {watch.trouble or 'there are many'}")
        return sorted({f"This may be out of date: {watch.trouble}" for watch in watches if watch.trouble})

    def rows(self, namespaces: Collection[str]) -> list[Row]:
        return [row for namespace in namespaces for row in self._rows.get(namespace, {}).values()]

    def row(self, namespace: str, name: str) -> Row | None:
        return self._rows.get(namespace, {}).get(name)

    def holds(self, row: Row) -> bool:
        own = self.row(row.run.namespace, row.run.name)
        return own is not None and own.run.uid == row.run.uid

    def is_current(self, namespace: str) -> bool:
        watches = (one for one in self._watches if one.kind is RUNS and one.scope in (None, namespace))
        return all(watch.listed and not watch.trouble for watch in watches)

    def catalog(self, namespace: str) -> Catalog:
        if known := self._catalogs.get(namespace):
            return known
        found = [one for table in self._definitions.values() for one in table.get(namespace, {}).values()]
        catalog = Catalog(found, limits.CHILDREN)
        return self._catalogs.setdefault(namespace, catalog) if found else catalog

    def version(self, topics: Collection[Topic]) -> str:
        troubles = sum(bool(watch.trouble) + (not watch.listed) for watch in self._watches)
        return f"{sum(self._sums.get(topic, 0) for topic in topics):x}-{troubles}"

    async def changed(self, topics: Collection[Topic], version: str) -> None:
        self._listeners[changed := asyncio.Event()] = topics
        try:
            await asyncio.sleep(max(_CALM, min(_CALM_EACH * len(self._listeners), _MOST_CALM)))
            while self.version(topics) == version and not self._ending:
                await changed.wait()
                changed.clear()
        finally:
            del self._listeners[changed]

    def end_waits(self) -> None:
        self._ending = True
        self._tell(None)

    async def _tried(self, watches: list[_Watch]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LIST):
                for watch in watches:
                    await watch.tried.wait()

    async def _keep(self, watch: _Watch) -> None:
        while True:
            try:
                await self._follow(watch)
            except ApiError as error:
                self._hear(watch, str(explained(error)))
            except Exception:
                log.exception("the watch of %s failed", watch.kind.plural)
                self._hear(watch, "the watch failed; see the log of `saga ui`")
            await asyncio.sleep(_AFTER_REFUSAL)

    async def _follow(self, watch: _Watch) -> None:
        def hear(error: ApiError | None) -> None:
            self._hear(watch, str(explained(error)) if error else None)

        unlisted: set[tuple[str, str]] = set()
        async with aclosing(changes(self._client, watch.kind, watch.scope, hear)) as each:
            async for seen, obj in each:
                match seen:
                    case Seen.LIST_BEGINS:
                        unlisted = self._held(watch)
                    case Seen.LIST_ENDS:
                        while unlisted:
                            self._remove(watch.kind, *unlisted.pop())
                        watch.listed = True
                        watch.tried.set()
                        self._tell(None)
                    case Seen.STORED:
                        unlisted.discard((obj["metadata"]["namespace"], obj["metadata"]["name"]))
                        self._store(watch.kind, obj)
                    case Seen.DELETED:
                        self._remove(watch.kind, obj["metadata"]["namespace"], obj["metadata"]["name"])

    def _hear(self, watch: _Watch, trouble: str | None) -> None:
        if trouble:
            watch.tried.set()
        if trouble != watch.trouble:
            log.warning("%s of %s: %s", watch.kind.plural, watch.scope or "all namespaces", trouble or "read again")
            watch.trouble = trouble
            self._tell(None)

    def _held(self, watch: _Watch) -> set[tuple[str, str]]:
        table = self._rows if watch.kind is RUNS else self._definitions[watch.kind]
        return {(where, name) for where, held in table.items() if watch.scope in (None, where) for name in held}

    def _store(self, kind: Kind, obj: Object) -> None:
        namespace, name, version = (obj["metadata"][key] for key in ("namespace", "name", "resourceVersion"))
        self._remove(kind, namespace, name)
        if kind is not RUNS:
            self._definitions[kind].setdefault(namespace, {})[name] = obj
            self._count(namespace, "", version)
            return
        try:
            row = Row.of(obj)
        except ValueError as error:
            # Such as a phase of a later release. The other runs can still be listed.
            log.warning("cannot list run %s/%s: %s", namespace, name, error)
        else:
            self._rows.setdefault(namespace, {})[name] = row
            self._count(namespace, row.family, version)

    def _remove(self, kind: Kind, namespace: str, name: str) -> None:
        table = self._rows if kind is RUNS else self._definitions[kind]
        gone = table.get(namespace, {}).pop(name, None)
        if not table.get(namespace):
            table.pop(namespace, None)
        if kind is not RUNS:
            self._catalogs.pop(namespace, None)
        if isinstance(gone, Row):
            self._count(namespace, gone.family, gone.resource_version)
        elif gone:
            self._count(namespace, "", gone["metadata"]["resourceVersion"])

    def _count(self, namespace: str, family: str, version: str) -> None:
        """Adds a version to the sums, or takes it out again."""
        for topic in {(namespace, ""), (namespace, family)}:
            if total := self._sums.pop(topic, 0) ^ int.from_bytes(blake2b(version.encode(), digest_size=8).digest()):
                self._sums[topic] = total
            self._tell(topic)

    def _tell(self, topic: Topic | None) -> None:
        for changed, topics in self._listeners.items():
            if topic is None or topic in topics:
                changed.set()
