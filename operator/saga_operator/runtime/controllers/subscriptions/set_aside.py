"""Tells of a message that cannot be used, and copies it to the dead-letter topic. It never holds up the others."""

import asyncio
import logging
import math
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from saga_operator.api.values import clip
from saga_operator.brokers.base import BrokerError, Message, Received
from saga_operator.kube.api import ApiError
from saga_operator.runtime.store.brokers import Link, Progress
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.warning_events import warn

log = logging.getLogger(__name__)

# The pauses before each try of the dead-letter topic, and the seconds for one.
_TRIES, _TIMEOUT = (0, 0.5, 2), 3
# For how many seconds one that has failed is left alone, and the least from one Warning Event to the next.
_AWAY, _QUIET = 30, 60


class SetAside:
    def __init__(self, store: Store, link: Link, dead_letter: str | None, progress: Progress) -> None:
        self._store, self._link, self._dead_letter, self._progress = store, link, dead_letter, progress
        self._clock = asyncio.get_running_loop().time
        self._warned_at = self._failed_at = -math.inf
        self._failure = ""

    def forget_failure(self) -> None:
        """It may have been the whole broker that was away."""
        self._failed_at = -math.inf

    async def __call__(self, message: Received, why: str) -> None:
        """Raises BrokerError if the connection is lost. The message then comes again."""
        connection, status = self._link.connection, self._progress.status
        why = clip(why.encode(errors="replace").decode(), 300)
        said = f"{clip(message.topic, 100)} at {message.place}: {why}{await self._copy(message, why)}"
        log.warning(
            "message set aside: %s",
            said,
            extra={"namespace": connection.key.namespace, "object": connection.key.object},
        )
        self._progress.outcomes["set_aside"] += 1
        status.set_aside, status.last_set_aside = status.set_aside + 1, said
        if self._clock() >= self._warned_at + _QUIET:
            self._warned_at = self._clock()
            self._store.queue.add(connection.key)
            with suppress(ApiError):
                await warn(self._store, connection.key, connection.uid, "MessageSetAside", said, message.place)

    async def _copy(self, message: Received, why: str) -> str:
        """What became of it."""
        if self._dead_letter is None:
            return ""
        told = {"Saga-Reason": why, "Saga-Topic": message.topic, "Saga-Place": message.place}
        told = {name: quote(text, safe=" !#$&'()*+,/:;<=>?@[]`{|}") for name, text in told.items()}
        copy = Message(self._dead_letter, message.body, message.headers | told, message.key)
        for pause in _TRIES if self._clock() >= self._failed_at + _AWAY else ():
            await asyncio.sleep(pause)
            if (broker := self._link.broker) is None or broker.lost.is_set():
                raise BrokerError("Unreachable", "the connection was closed")
            try:
                await broker.publish(copy, _TIMEOUT)
            except BrokerError as error:
                self._failure = str(error)
                if error.reason == "MessageTooLarge":
                    copy = replace(copy, body=b"", headers=told, key=None)
            else:
                self.forget_failure()
                return f"; {'copied' if copy.body == message.body else 'too large to copy, but noted'} in {copy.topic}"
            self._failed_at = self._clock()
        return f"; not copied to {self._dead_letter}: {self._failure}"
