"""Some of the items of a run's lists, and all that lies below those. Each is read by its name."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from saga_operator.kube.api import RUNS
from saga_operator.kube.client import Client
from saga_operator.view.children import all_links
from saga_operator.view.lists import Picking, item_run
from saga_operator.view.stored import StoredRun

# However lists nest.
_MOST, _AT_ONCE = 1000, 16


class Wanted(NamedTuple):
    name: str
    parent: StoredRun
    # How many lists it is in.
    depth: int


async def read_items(client: Client, lists: Iterable[StoredRun], picking: Picking) -> dict[str, StoredRun]:
    """By UID."""
    found: dict[str, StoredRun] = {}
    todo = [wanted for run in lists for wanted in below(run, 0, picking)]
    while todo and len(found) < _MOST:
        batch, todo = todo[:_AT_ONCE], todo[_AT_ONCE:]
        answers = await asyncio.gather(*(client.get(RUNS, one.parent.summary.namespace, one.name) for one in batch))
        for wanted, answer in zip(batch, answers, strict=True):
            if answer and (run := StoredRun(answer)).parent_uid == wanted.parent.summary.uid:
                found[run.summary.uid] = run
                todo += below(run, wanted.depth, picking)
    return found


def below(run: StoredRun, depth: int, picking: Picking) -> list[Wanted]:
    status = run.status
    if run.part != "list":
        return [Wanted(link.name, run, depth) for link in all_links(status) if link.uid and not link.lost]
    indexes = picking.indexes(status, depth)
    return [Wanted(item_run(run.spec, status, status.steps[0], index)[0], run, depth + 1) for index in indexes]
