"""Stands between kopf and the API server: sees how each watch fares, and takes its changes straight to the store."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Protocol

import aiohttp

from saga_operator.api.values import Object
from saga_operator.kube import kopf_internals, nesting
from saga_operator.kube.api import Kind, version
from saga_operator.kube.client import path

# kopf opens a watch again as soon as it ends, however soon that is.
_SHORTEST_WATCH = 0.5


class Feed(Protocol):
    def began(self, kind: Kind, scope: str | None) -> None:
        """A watch begins, at first or after a gap. It brings no list, so whatever is there by now has to be read."""

    def is_news(self, kind: Kind, obj: Object) -> bool: ...

    def changed(self, kind: Kind, obj: Object, *, deleted: bool = False) -> None: ...


class Health(Protocol):
    def expect(self, part: str) -> None: ...
    def ok(self, part: str) -> None: ...
    def fail(self, part: str, why: str, *, restart_may_help: bool = True) -> None: ...
    def drop(self, part: str) -> None: ...


@dataclass
class _Watch:
    kind: Kind
    scope: str | None
    opened: float | None = None
    stalled: bool = False

    @property
    def name(self) -> str:
        return f"watch of {self.kind.plural}" + (f" in {self.scope}" if self.scope else "")


class Streams:
    """An aiohttp client middleware."""

    def __init__(self, wanted: list[tuple[Kind, str | None]], health: Health, feed: Feed) -> None:
        self._health, self._feed = health, feed
        self._watches = {path(kind, scope): _Watch(kind, scope) for kind, scope in wanted}
        self.expect()

    def expect(self) -> None:
        for watch in self._watches.values():
            self._health.expect(watch.name)

    def close(self) -> None:
        for watch in self._watches.values():
            self._health.drop(watch.name)

    async def __call__(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        # The server's URL may have a path of its own.
        watch = next((watch for where, watch in self._watches.items() if request.url.path.endswith(where)), None)
        if watch is None:
            return await send(request)
        watching = "watch" in request.url.query
        if not watching:
            self._health.expect(watch.name)
            # kopf would start a task for each object listed, in the order of their names. So it gets an empty list,
            # and from that only the version at which its watch begins. From the cache, or the server might read all.
            request.url = request.url.update_query(fieldSelector="metadata.name=-", resourceVersion="0")
        elif watch.opened:
            await asyncio.sleep(watch.opened + _SHORTEST_WATCH - time.monotonic())
        # Another watch's 401 can close it meanwhile. kopf knows this error, and not the one that aiohttp would raise.
        if request.session.closed:
            raise RuntimeError("Session is closed")
        try:
            response = await send(request)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._health.fail(watch.name, f"no answer from the API server: {str(error) or 'timed out'}")
            raise
        if response.status >= 400:
            why = f"the API server answers {response.status} {response.reason}"
            self._health.fail(watch.name, why, restart_may_help=response.status not in (403, 404))
        elif watching:
            self._opened(watch)
            kopf_internals.filter_body(response, functools.partial(self._lines, watch))
        else:
            self._feed.began(watch.kind, watch.scope)
        return response

    def _opened(self, watch: _Watch) -> None:
        watch.opened = time.monotonic()
        # One that stalled has opened before: it counts again once something comes through.
        if not watch.stalled:
            self._health.ok(watch.name)

    async def _lines(self, watch: _Watch, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        rest = b""
        try:
            async for chunk in chunks:
                self._flows(watch)
                *lines, rest = (rest + chunk).split(b"\n")
                if passed_on := self._deliver(watch.kind, lines):
                    yield passed_on
        except TimeoutError:
            watch.stalled = True
            self._health.fail(watch.name, "stalled: the API server did not end it on time")
            raise
        self._flows(watch)

    def _deliver(self, kind: Kind, lines: list[bytes]) -> bytes:
        """kopf's own way to a handler costs more than a pass. It is told only of errors, and of the last version."""
        last = b""
        for line in filter(bytes.strip, lines):
            try:
                event = nesting.loads(line)
                change, obj = event["type"], event["object"]
                at = version(obj)
            except (ValueError, LookupError, TypeError):
                return last + line + b"\n"
            if change == "DELETED" or (change != "BOOKMARK" and self._feed.is_news(kind, obj)):
                obj |= {"apiVersion": kind.api_version, "kind": kind.name}
                self._feed.changed(kind, obj, deleted=change == "DELETED")
            last = b'{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"%d"}}}\n' % at
        return last

    def _flows(self, watch: _Watch) -> None:
        watch.stalled = False
        self._health.ok(watch.name)
