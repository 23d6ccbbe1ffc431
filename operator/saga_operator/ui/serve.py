"""Runs the web UI until it is told to stop: for one person, or for a team."""

import asyncio
import logging
import secrets
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from aiohttp import web
from yarl import URL

from saga_operator.archive.database import Database
from saga_operator.kube.client import Client
from saga_operator.sources.actions import caller
from saga_operator.sources.archive import ArchiveSource
from saga_operator.ui.cache import Cache
from saga_operator.ui.history import History
from saga_operator.ui.live import LiveRuns
from saga_operator.ui.local import KeySignIn
from saga_operator.ui.rights import Person, Right, Rights
from saga_operator.ui.server import application
from saga_operator.ui.sign_in import SignIn
from saga_operator.ui.viewer import Shared

log = logging.getLogger(__name__)

# Room for a session's cookies, and for those of other programs on the host.
_HEADER_LIMIT = 32_000


@dataclass(frozen=True)
class Site:
    listener: socket.socket
    # Where browsers reach it.
    origin: URL
    # None of them means all.
    namespaces: tuple[str, ...] = ()
    tls: ssl.SSLContext | None = None
    # The database's address.
    archive: str | None = field(default=None, repr=False)


def private_origin(port: int) -> URL:
    """A browser sends a cookie to every port of its host, but no other server can guess this name."""
    return URL.build(scheme="http", host=f"saga-{secrets.token_hex(8)}.localhost", port=port)


async def for_one(client: Client, site: Site, usual_namespace: str, show: Callable[[URL], None]) -> None:
    """With the client's own rights. Whoever may not watch every namespace gets their usual one."""
    person = Person(await caller(client))
    rights = Rights(client, person, own=True)
    if not (site.namespaces or await rights.may(Right("list", None), Right("watch", None))):
        site = replace(site, namespaces=(usual_namespace,))
    await rights.require(*(Right("list", namespace) for namespace in site.namespaces))
    sign_in = KeySignIn(site.origin, person, show)
    async with serving(client, site, sign_in, team=False):
        sign_in.new_key()
        await _told_to_stop()


async def for_team(client: Client, site: Site, sign_in: SignIn) -> None:
    async with serving(client, site, sign_in, team=True):
        log.info("serving %s on port %d", site.origin, site.listener.getsockname()[1])
        await _told_to_stop()


@asynccontextmanager
async def serving(client: Client, site: Site, sign_in: SignIn, *, team: bool) -> AsyncIterator[None]:
    cache = Cache(client, site.namespaces)
    async with cache.running(), _history(site.archive) as history:
        app = application(Shared(client, cache, LiveRuns(client, cache), history, team), sign_in)
        # No access log: addresses hold one-time keys and codes. The wait of a page that was closed is cancelled.
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=20, max_field_size=_HEADER_LIMIT
        )
        await runner.setup()
        try:
            await web.SockSite(runner, site.listener, ssl_context=site.tls).start()
            yield
        finally:
            # Actions are waited for, and open pages need not be.
            cache.end_waits()
            await runner.cleanup()


@asynccontextmanager
async def _history(dsn: str | None) -> AsyncIterator[History | None]:
    if not dsn:
        yield None
        return
    async with Database(dsn) as database:
        yield History(ArchiveSource(database))


async def _told_to_stop() -> None:
    stop = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    await stop.wait()
