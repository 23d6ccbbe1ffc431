"""Follows objects for as long as a person looks at them, through lost connections and restarts."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from enum import Enum, auto

from saga_operator.api.values import Object
from saga_operator.kube import watching
from saga_operator.kube.api import ApiError, Kind
from saga_operator.kube.client import Client, path


class Seen(Enum):
    # A whole list comes, as STORED, between these two. What it lacks is gone.
    LIST_BEGINS = auto()
    LIST_ENDS = auto()
    STORED = auto()
    DELETED = auto()
    NOTHING = auto()


async def changes(
    client: Client,
    kind: Kind,
    namespace: str | None,
    trouble: Callable[[ApiError | None], None],
    *,
    labels: str = "",
    fields: str = "",
) -> AsyncGenerator[tuple[Seen, Object], None]:
    """One object at a time. `trouble` hears of each failure, and None once it is over. A refusal is raised."""
    failures, refusals, version = 0, 0, ""
    while True:
        try:
            if not version:
                yield Seen.LIST_BEGINS, {}
                async for items, listed_at in client.pages(kind, namespace, labels, fields):
                    version = listed_at
                    while items:
                        yield Seen.STORED, items.popleft()
                trouble(None)
                yield Seen.LIST_ENDS, {}
            query = {"labelSelector": labels, "fieldSelector": fields} | watching.query(version)
            async with aclosing(client.lines(path(kind, namespace), watching.PATIENCE, **query)) as lines:
                async for line in lines:
                    change, obj = watching.event(line)
                    failures, refusals, version = 0, 0, obj["metadata"]["resourceVersion"]
                    yield {"DELETED": Seen.DELETED, "BOOKMARK": Seen.NOTHING}.get(change, Seen.STORED), obj
        except ApiError as error:
            refusals += 400 <= error.status < 500 and error.status not in (408, 410, 429)
            if refusals > watching.REFUSALS or (refusals and not failures and error.status != 401):
                raise
            if error.status != 410:
                trouble(error)
            failures, version = failures + 1, ""
        await asyncio.sleep(watching.pause(failures))


async def follow(
    client: Client,
    kind: Kind,
    namespace: str | None,
    trouble: Callable[[ApiError | None], None],
    *,
    labels: str = "",
    fields: str = "",
) -> AsyncGenerator[dict[str, Object], None]:
    """A few objects by UID: now, and after each of their `changes`."""
    found: dict[str, Object] = {}
    listing = False
    async with aclosing(changes(client, kind, namespace, trouble, labels=labels, fields=fields)) as each:
        async for seen, obj in each:
            match seen:
                case Seen.LIST_BEGINS:
                    found, listing = {}, True
                case Seen.LIST_ENDS:
                    listing = False
                case Seen.STORED:
                    found[obj["metadata"]["uid"]] = obj
                case Seen.DELETED:
                    found.pop(obj["metadata"]["uid"], None)
            if not listing:
                yield found
