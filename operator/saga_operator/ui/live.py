"""Reads a run of the cluster for its page. Nothing here lists: the API server would sift every run for each page."""

import asyncio
from collections.abc import Iterable

from cachetools import LRUCache

from saga_operator.api.values import size
from saga_operator.kube.api import RUNS
from saga_operator.kube.client import Client
from saga_operator.plan.model import Plan
from saga_operator.sources.items import below
from saga_operator.sources.plans import Plans
from saga_operator.ui.cache import Cache
from saga_operator.ui.rows import Row
from saga_operator.view.lists import Picking
from saga_operator.view.stored import StoredRun

# Of descendants on one page. Those that need a person come first, then the nearest. The rest have their link rows.
_MOST = 100
_AT_ONCE, _HELD_BYTES, _HELD_PLANS = 16, 8_000_000, 100


class LiveRuns:
    """It knows nothing of rights; `Viewer` does."""

    def __init__(self, client: Client, cache: Cache) -> None:
        self._client, self._cache = client, cache
        # By UID and resourceVersion.
        self._held = LRUCache[tuple[str, str], StoredRun](_HELD_BYTES, lambda run: size(run.object))
        # A revision is named after its content.
        self._plans = LRUCache[tuple[str, str], Plan](_HELD_PLANS)

    async def get(self, namespace: str, name: str) -> StoredRun | None:
        found = await self._client.get(RUNS, namespace, name)
        if not found:
            return None
        found["metadata"].pop("managedFields", None)
        return self._held.setdefault((found["metadata"]["uid"], found["metadata"]["resourceVersion"]), StoredRun(found))

    async def descendants(self, root: StoredRun, picking: Picking) -> dict[str, StoredRun]:
        """By UID."""
        found: dict[str, StoredRun] = {}
        todo, room = below(root, 0, picking), _MOST + picking.first
        urgent = self._leading_to_a_need(root) if todo else set()
        while todo and room > 0:
            todo.sort(key=lambda one: one.name not in urgent)
            count = min(_AT_ONCE, room, sum(one.name in urgent for one in todo) or room)
            batch, todo, room = todo[:count], todo[count:], room - count
            runs = await asyncio.gather(*(self._recent(root.summary.namespace, one.name) for one in batch))
            for wanted, run in zip(batch, runs, strict=True):
                if run and run.parent_uid == wanted.parent.summary.uid:
                    found[run.summary.uid] = run
                    todo += below(run, wanted.depth, picking)
        return found

    async def plans(self, namespace: str, runs: Iterable[StoredRun]) -> dict[str, Plan | None]:
        revisions, plans = {name for run in runs for name in run.revisions}, Plans(self._client, namespace)
        plans.found = {name: plan for name in revisions if (plan := self._plans.get((namespace, name)))}
        await plans.read(revisions)
        self._plans.update({(namespace, name): plan for name, plan in plans.found.items() if plan})
        return plans.found

    def _leading_to_a_need(self, root: StoredRun) -> set[str]:
        """The names of its family's runs that need a person, and of their ancestors."""
        family, found = Row.of(root.object).family, set[str]()
        runs = {row.run.name: row for row in self._cache.rows([root.summary.namespace]) if row.family == family}
        for name in [name for name, row in runs.items() if row.needs]:
            while name in runs and name not in found:
                found.add(name)
                name = runs[name].run.parent or ""
        return found

    async def _recent(self, namespace: str, name: str) -> StoredRun | None:
        """As the watch last saw it."""
        row = self._cache.row(namespace, name) if self._cache.is_current(namespace) else None
        return (row and self._held.get((row.run.uid, row.resource_version))) or await self.get(namespace, name)
