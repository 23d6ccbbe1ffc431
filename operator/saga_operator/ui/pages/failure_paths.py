"""A saga's table of failure paths. A rehearsal can take seconds, so it is made once, and off the event loop."""

import asyncio
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from cachetools import LRUCache

from saga_operator.api import limits
from saga_operator.check import display
from saga_operator.check.rehearse.rehearsal import Rehearser
from saga_operator.check.rehearse.staging import Stager
from saga_operator.check.rehearse.virtual_cluster import TooLongError
from saga_operator.engine.facts import Policy
from saga_operator.plan.catalog import Catalog
from saga_operator.plan.model import Plan

log = logging.getLogger(__name__)

# Seconds for which a page waits before it comes without the table.
_WAIT = 0.05
_Children = dict[tuple[str, str], Plan]


@dataclass(frozen=True)
class Table:
    rows: list[tuple[str, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


_worker = ThreadPoolExecutor(1, "rehearsal")
# By the namespace and the plans' revisions, which are named after their content.
_tables = LRUCache[tuple[str, ...], Future[Table]](64)


async def table(plan: Plan, catalog: Catalog, namespace: str) -> Table | None:
    """None while it is being made."""
    children = _children(plan, catalog, {(plan.name, plan.version): plan})
    key = (namespace, *(child.revision for child in children.values()))
    if key not in _tables:
        _tables[key] = _worker.submit(_rehearsed, plan, children, namespace)
    made = _tables[key]
    if not made.done():
        await asyncio.wait([asyncio.wrap_future(made)], timeout=_WAIT)
    return made.result() if made.done() else None


def _children(plan: Plan, catalog: Catalog, found: _Children) -> _Children:
    """Looked up beforehand, since a catalog is not for two threads."""
    for spawn in (step.spawn for step in plan.every.values() if step.spawn):
        key = (spawn.saga_name, spawn.saga_version)
        if key not in found and (child := catalog.saga(*key).plan):
            found[key] = child
            _children(child, catalog, found)
    return found


def _rehearsed(plan: Plan, children: _Children, namespace: str) -> Table:
    stager = Stager(lambda name, version: children[name, version], {})
    try:
        rehearsal = Rehearser(plan, stager, None, namespace, Policy(limits.CHILDREN)).rehearse()
    except TooLongError:
        return Table(notes=["It has too many children to be rehearsed."])
    except Exception:
        # The rest of the page is still good.
        log.exception("the rehearsal of %s/%s failed", namespace, plan.name)
        return Table(notes=["The rehearsal failed; the log of `saga ui` says why."])
    return Table(display.rows_of(rehearsal), display.notes_of(rehearsal))
