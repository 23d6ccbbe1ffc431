"""Which event types a namespace has a use for."""

import asyncio
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from saga_operator.api.phases import Phase
from saga_operator.api.values import Json
from saga_operator.plan.catalog import Catalog
from saga_operator.runtime.runs.plans import Plans
from saga_operator.runtime.store.store import Store

_UNENDED = f"status.phase!={Phase.COMPENSATED},status.phase!={Phase.COMPLETED}"
# The least seconds from one reading of the definitions to the next, unless messages are piling up.
_GAP = 0.1


@dataclass(frozen=True)
class Types:
    used: set[str]
    # Those that concern only the run of their trigger key, or the command in their subject: no `match`, and no `lock`.
    independent: set[str]
    # Of those that trigger, the paths to their keys.
    keys: dict[str, set[str]]


class Wanted:
    def __init__(self, store: Store, plans: Plans, namespace: str) -> None:
        self._store, self._plans, self._namespace = store, plans, namespace
        self._clock = asyncio.get_running_loop().time
        self._defined: tuple[Catalog, Types] | None = None
        self._of_runs: set[str] = set()
        self._confirmed_at = -math.inf

    def known(self) -> Types:
        """As the store has it. That is enough to keep a message, but not to let one pass."""
        catalog = self._store.catalog(self._namespace)
        if self._defined is None or self._defined[0] is not catalog:
            self._defined = catalog, _named_in(catalog)
        return replace(self._defined[1], used=self._defined[1].used | self._of_runs)

    async def confirmed(self, *, hurry: bool) -> Types:
        """With every definition that the API server had when this was called."""
        store, namespace = self._store, self._namespace
        if self._confirmed_at == -math.inf:
            # From here on, it is this operator that gives a run its plan.
            await store.runs.catch_up(namespace, fields=_UNENDED)
        elif not hurry:
            await asyncio.sleep(self._confirmed_at + _GAP - self._clock())
        await store.live_catalog(namespace)
        runs = [run.summary for run in store.runs.all() if run.key.namespace == namespace and not run.summary.settled]
        revisions = {revision for run in runs for revision in run.plans}
        plans = [await self._plans.load(namespace, revision) for revision in revisions]
        self._of_runs = {name for plan in plans if plan for name in plan.reply_types}
        self._confirmed_at = self._clock()
        return self.known()


def _named_in(catalog: Catalog) -> Types:
    """As they are written: the events of a definition that is not ready yet wait for it."""
    specs = [definition["spec"] for twins in catalog.objects.values() for definition in twins]
    keys: dict[str, set[str]] = {}
    ordered: set[str] = set()
    others: set[str] = set()
    for spec in specs:
        if event := spec.get("trigger", {}).get("event"):
            keys.setdefault(event, set()).add(spec["trigger"]["key"])
            (ordered if "lock" in spec else others).add(event)
    for reply in _replies(specs):
        given = (reply.get("success"), reply.get("failure"))
        named = [name for one in given for name in (one if isinstance(one, list) else [one]) if isinstance(name, str)]
        (ordered if "match" in reply else others).update(named)
    return Types(ordered | others, others - ordered, keys)


def _replies(root: Json) -> Iterator[dict[str, Json]]:
    pending = [root]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            if isinstance(node.get("reply"), dict):
                yield node["reply"]
