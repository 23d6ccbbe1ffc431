"""Reads a JetStream consumer in order.

JetStream gives new messages at once, but one that a dead reader had is given again only after `ACK_WAIT`. So a reader
that has not seen every delivery hands nothing on until it holds all that the server counts as unacknowledged.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import ConsumerInfo

from saga_operator.brokers.base import BATCH, BATCH_BYTES, PATIENCE, BrokerError, Reader, Received

# A short one costs little: a message comes again only if it is asked for, and then counts once.
ACK_WAIT = 3
# Seconds that a request for messages stays open.
_OPEN = 2
# The server may go on counting a message that has been removed from the stream. It is given up after this long.
_NEVER_COMING = 5 * ACK_WAIT


class NatsReader(Reader):
    def __init__(
        self,
        client: Client,
        subject: str,
        info: Callable[[], Awaitable[ConsumerInfo | None]],
        has_moved: Callable[[], Awaitable[bool]],
        ask: Callable[[str, Awaitable[Any]], Awaitable[Any]],
    ) -> None:
        self._client, self._subject, self._info, self._ask = client, subject, info, ask
        self._has_moved = has_moved
        self._clock = asyncio.get_running_loop().time
        self._inbox, self._news = client.new_inbox(), asyncio.Event()
        self._subscription: Subscription | None = None
        # By their place in the stream: those that have come, and those that `read` has given.
        self._held: dict[int, tuple[Msg, str]] = {}
        self._given: dict[int, tuple[Msg, str]] = {}
        # The number of the last delivery, and whether one before it went elsewhere.
        self._delivery, self._has_gap = 0, False
        self._grown_at = self._pulled_at = self._clock()
        # Of the open request: how many more it can bring, and when it is surely over.
        self._due, self._over_at = 0, 0.0

    async def open(self) -> None:
        info = await self._state()
        self._delivery, self._has_gap = info.delivered.consumer_seq if info.delivered else 0, bool(info.num_ack_pending)
        self._subscription = await self._ask("", self._client.subscribe(self._inbox, cb=self._take))

    async def _state(self) -> ConsumerInfo:
        if (info := await self._info()) is None:
            raise BrokerError("PositionLost", "its consumer or stream has been deleted")
        return info

    async def _take(self, message: Msg) -> None:
        self._news.set()
        # Only the server's word that the request has ended has no address to acknowledge at.
        if not message.reply:
            self._due = 0
            if (message.headers or {}).get("Status") not in ("404", "408"):
                self._due, self._over_at = 1, self._clock() + 0.05
            return
        # The client's `metadata` would take as long as all the rest.
        parts = message.reply.split(".")
        place, delivery, written = parts[5:8] if len(parts) == 9 else parts[7:10]
        self._has_gap |= int(delivery) != self._delivery + 1
        self._delivery, self._due = int(delivery), self._due - 1
        if int(place) not in self._held and int(place) not in self._given:
            self._held[int(place)], self._grown_at = (message, written), self._clock()

    async def read(self) -> list[Received]:
        if not self._held or self._has_gap:
            await self._wait()
        if self._has_gap and not await self._holds_all():
            return []
        self._given, self._held = dict(sorted(self._held.items())), {}
        return [
            Received(message.subject, message.data, message.headers or {}, place=f"{place}@{written}")
            for place, (message, written) in self._given.items()
        ]

    async def _wait(self) -> None:
        is_over = self._due <= 0 or self._clock() >= self._over_at
        if is_over and self._has_gap:
            # By then the server gives what is missing before anything new, so that little more has to be held.
            await asyncio.sleep(self._pulled_at + ACK_WAIT * 1.1 - self._clock())
        self._news.clear()
        if is_over:
            self._pulled_at = self._clock()
            # A message that is larger than `max_bytes` would never come.
            most = max(BATCH_BYTES, self._client.max_payload + 65536)
            request = json.dumps({"batch": BATCH, "max_bytes": most, "expires": _OPEN * 10**9}).encode()
            self._due, self._over_at = BATCH, self._clock() + _OPEN + 1
            await self._ask(self._subject, self._pull(request))
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._over_at):
                await self._news.wait()

    async def _pull(self, request: bytes) -> None:
        await self._client.publish(self._subject, request, reply=self._inbox)
        # By then, a server that does not allow it has said so.
        await self._client.flush(PATIENCE)

    async def _holds_all(self) -> bool:
        self._has_gap, held = False, len(self._held)
        pending = (await self._state()).num_ack_pending or 0
        # What has come meanwhile may not be in that count.
        self._has_gap |= pending > held and self._clock() - self._grown_at < _NEVER_COMING
        return not self._has_gap

    async def acknowledge(self) -> None:
        if self._given:
            await self._ask("", self._acknowledge())
        self._given, self._grown_at = {}, self._clock()

    async def _acknowledge(self) -> None:
        for message, _ in self._given.values():
            await self._client.publish(message.reply)

    async def lag(self) -> int:
        info = await self._state()
        lag = (info.num_pending or 0) + (info.num_ack_pending or 0)
        # Its consumer would go on as if nothing came.
        if not lag and await self._has_moved():
            raise BrokerError("PositionLost", "another stream now holds its subject")
        return lag

    async def close(self) -> None:
        if self._subscription:
            with suppress(OSError, errors.Error):
                await self._subscription.unsubscribe()
