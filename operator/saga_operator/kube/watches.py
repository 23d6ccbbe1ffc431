"""kopf, set up to keep the watches open and do nothing else."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, cast

import aiohttp
import kopf

from saga_operator.kube import kopf_internals
from saga_operator.kube.api import Kind
from saga_operator.kube.backoff import Backoff
from saga_operator.kube.connection import Connection
from saga_operator.kube.streams import Feed, Health, Streams

log = logging.getLogger(__name__)

# After this many seconds of work, a failure is a new one and is not backed off from.
_STEADY = 60


def _settings(kinds: Mapping[Kind, str]) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    for kind, labels in kinds.items():
        if labels:
            group, _, version = kind.api_version.rpartition("/")
            settings.watching.label_selectors[group, version, kind.plural] = labels
    # Bounds how long a half-open connection can leave the operator blind.
    settings.watching.server_timeout, settings.watching.client_timeout = 20, 25
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.networking.error_backoffs = Backoff()
    settings.networking.request_timeout, settings.networking.connect_timeout = 30, 5
    settings.process.ultimate_exiting_timeout = None
    return settings


def _register(registry: kopf.OperatorRegistry, kind: Kind) -> None:
    @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)
    async def watched(**_: Any) -> None:
        """kopf watches only kinds that have a handler. `Streams` has taken each change before it gets here."""


@dataclass(frozen=True)
class Watches:
    connection: Connection
    # Each kind, and its label selector.
    kinds: Mapping[Kind, str]
    # None of them means all.
    namespaces: tuple[str, ...]
    feed: Feed
    health: Health
    # kopf takes the process's signals whenever it starts. This is called to take them back.
    take_signals: Callable[[], None]

    async def run(self) -> None:
        """Watches until cancelled. kopf ends on some errors that pass, so it is restarted."""
        wanted = [(kind, scope) for kind in self.kinds for scope in self.namespaces or (None,)]
        pauses = iter(Backoff())
        with closing(Streams(wanted, self.health, self.feed)) as streams:
            while True:
                began = time.monotonic()
                error = await _run_kopf(self, streams)
                if time.monotonic() - began > _STEADY:
                    pauses = iter(Backoff())
                log.warning("the watches start again after: %r", error)
                streams.expect()
                await asyncio.sleep(next(pauses))


async def _run_kopf(watches: Watches, streams: Streams) -> BaseException | None:
    connection, namespaces = watches.connection, watches.namespaces
    registry = kopf.OperatorRegistry()
    pauses = itertools.chain([0.0], Backoff(first=1, longest=4))

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        # kopf logs in again after each 401, and gives up if it is handed what it had.
        await asyncio.sleep(next(pauses))
        sessions.append(connection.session(streams))
        return kopf.AiohttpSession(server=connection.server, aiohttp_session=sessions[-1])

    sessions: deque[aiohttp.ClientSession] = deque(maxlen=1)
    for kind in watches.kinds:
        _register(registry, kind)
    # Not `kopf.operator`, which on its way out cancels every task begun since it started, ours too.
    tasks = await kopf.spawn_tasks(
        registry=registry,
        settings=_settings(watches.kinds),
        standalone=True,
        identity=cast(Any, "saga-operator"),  # or kopf looks up a user name, which the pod lacks
        clusterwide=not namespaces,
        namespaces=namespaces,
    )
    watches.take_signals()
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        tasks = [*tasks, *kopf_internals.watcher_tasks()]
        for task in tasks:
            task.cancel()
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        for session in sessions:
            await session.close()
    return next((end for end in ends if isinstance(end, Exception)), None)
