"""Runs the web UI until it is told to stop."""

import asyncio
import secrets
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from saga_operator.kube.client import Client
from saga_operator.sources.actions import caller
from saga_operator.ui.cache import Cache
from saga_operator.ui.live import LiveRuns
from saga_operator.ui.local import KeySignIn
from saga_operator.ui.rights import Person, Right, Rights
from saga_operator.ui.server import application
from saga_operator.ui.sign_in import SignIn
from saga_operator.ui.viewer import Shared


async def for_one(
    client: Client,
    listener: socket.socket,
    origin: URL,
    namespaces: tuple[str, ...],
    usual: str,
    show: Callable[[URL], None],
) -> None:
    """Without `namespaces`: all of them if the person may, and else their `usual` one."""
    person = Person(await caller(client))
    rights = Rights(client, person, own=True)
    if not (namespaces or await rights.may(Right("list", None), Right("watch", None))):
        namespaces = (usual,)
    await rights.require(*(Right("list", namespace) for namespace in namespaces))
    sign_in = KeySignIn(origin, person, show)
    async with serving(client, listener, sign_in, namespaces, team=False):
        sign_in.new_key()
        await _told_to_stop()


def private_origin(port: int) -> URL:
    """A browser sends a cookie to every port of its host, but no other server can guess this name."""
    return URL.build(scheme="http", host=f"saga-{secrets.token_hex(8)}.localhost", port=port)


@asynccontextmanager
async def serving(
    client: Client, listener: socket.socket, sign_in: SignIn, namespaces: tuple[str, ...], *, team: bool
) -> AsyncIterator[None]:
    cache = Cache(client, namespaces)
    app = application(Shared(client, cache, LiveRuns(client, cache), team), sign_in)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    async with cache.running():
        try:
            await web.SockSite(runner, listener).start()
            yield
        finally:
            await runner.cleanup()


async def _told_to_stop() -> None:
    stop = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    await stop.wait()
