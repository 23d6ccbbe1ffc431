"""All that leans on how kopf works inside. Its minor version is pinned for this: check each when it is raised."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, cast

import aiohttp

# A watch that is stopped while it hands an event over leaves a generator that kopf cannot close. Nothing is lost.
logging.getLogger("asyncio").addFilter(lambda record: "generator object infinite_watch" not in record.getMessage())

Filter = Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]]


def watcher_tasks() -> list[asyncio.Task[Any]]:
    """When one fails, kopf leaves the others running."""
    return [task for task in asyncio.all_tasks() if task.get_name().startswith("watcher for ")]


def filter_body(response: aiohttp.ClientResponse, through: Filter) -> None:
    """kopf reads a watch by `iter_chunked`."""
    response.content = cast(Any, _Body(response.content, through))


@dataclass
class _Body:
    content: aiohttp.StreamReader
    through: Filter

    def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        return self.through(self.content.iter_chunked(size))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.content, name)
