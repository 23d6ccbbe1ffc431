"""Reads one subscription for as long as its connection stays as it is."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta

from saga_operator.api.brokers import Subscription
from saga_operator.api.values import clip
from saga_operator.brokers.base import Broker, BrokerError, Consumer, Reader
from saga_operator.brokers.events import Decoder
from saga_operator.kube.api import ApiError
from saga_operator.kube.backoff import Backoff
from saga_operator.runtime.controllers.subscriptions.intake import Intake
from saga_operator.runtime.controllers.subscriptions.set_aside import SetAside
from saga_operator.runtime.controllers.subscriptions.wanted import Wanted
from saga_operator.runtime.store.brokers import Link, Progress
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.warning_events import warn

log = logging.getLogger(__name__)

# Seconds from one measuring of the lag to the next.
_MEASURE = 5
# Seconds for the definitions that are applied together with a subscription to the past.
_SETTLE = 3
_AGAIN = Backoff(0.2, 5)


class Subscriber:
    def __init__(self, store: Store, link: Link, spec: Subscription, progress: Progress, wanted: Wanted) -> None:
        self._store, self._link, self._spec, self._progress = store, link, spec, progress
        self._key = key = link.connection.key
        decoder = Decoder(link.spec.kind, key.name, spec)
        self._set_aside = SetAside(store, link, spec.dead_letter, progress)
        self._intake = Intake(store, key.namespace, decoder, wanted, progress, self._set_aside, self._insist)
        self._pauses = iter(_AGAIN)
        # What is amiss although it goes on: by the task that waits for the API server, or else the dead-letter topic.
        self._faults: dict[object, BrokerError] = {}

    async def run(self) -> None:
        while await self._link.up.wait():
            try:
                if broker := self._link.broker:
                    await self._read_from(broker)
            except* BrokerError as errors:
                self._stopped(_first(errors))
            except* Exception as errors:  # a fault in a client must not end the subscription for good
                log.exception("cannot read", extra={"namespace": self._key.namespace, "object": self._key.object})
                self._stopped(BrokerError("InternalError", type(_first(errors)).__name__))
            await asyncio.sleep(next(self._pauses))

    def _stopped(self, why: BaseException) -> None:
        assert isinstance(why, BrokerError)
        self._progress.lag = self._progress.status.lag = None
        self._tell(reading=False, failure=why)

    def _tell(self, *, reading: bool, failure: BrokerError | None = None) -> None:
        progress, failure = self._progress, failure or next(iter(self._faults.values()), None)
        if (reading, str(failure)) != (progress.reading, str(progress.failure)):
            progress.reading, progress.failure = reading, failure
            self._store.queue.add(self._key)

    async def _read_from(self, broker: Broker) -> None:
        status, key = self._progress.status, self._key
        owner = f"SagaConnection {key.namespace}/{key.name} for {self._spec.topic}"
        reader = await broker.reader(Consumer(self._spec.topic, status.consumer, owner, start := self._start()))
        try:
            if reader.is_new and status.begun:
                reader.missed = f"the broker has lost its position, so it is read again from {start:%Y-%m-%dT%H:%M:%SZ}"
            if reader.missed:
                await self._warn(f"{self._spec.topic}: {reader.missed}")
            if reader.is_new and start is None:
                await asyncio.sleep(_SETTLE)
            self._set_aside.forget_failure()
            status.begun, self._faults = True, {}
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read(reader, await self._measure(broker, reader, 0)))
                tasks.create_task(self._keep_measuring(broker, reader))
                await broker.lost.wait()
                raise BrokerError("Unreachable", "the connection was closed")
        finally:
            await reader.close()

    def _start(self) -> datetime | None:
        status, past = self._progress.status, self._spec.start == "earliest"
        if not status.begun:
            return None if past else status.since
        # Back to here, a message that has been stored before is known for a copy.
        stored = self._store.now() - timedelta(seconds=self._store.settings.event_retention)
        return stored if past else max(stored, status.since)

    async def _warn(self, message: str) -> None:
        log.warning("%s", message, extra={"namespace": self._key.namespace, "object": self._key.object})
        with suppress(ApiError):
            await warn(
                self._store,
                self._key,
                self._link.connection.uid,
                "PositionLost",
                message,
                self._store.now().isoformat(),
            )

    async def _read(self, reader: Reader, backlog: int) -> None:
        """Nothing more is asked for until a batch is dealt with, so the backlog stays with the broker."""
        progress = self._progress
        while True:
            progress.caught_up |= backlog <= 0 or progress.lag == 0
            if batch := await reader.read():
                await self._intake.take(batch)
            await reader.acknowledge()
            backlog, self._pauses = backlog - len(batch), iter(_AGAIN)

    async def _keep_measuring(self, broker: Broker, reader: Reader) -> None:
        progress = self._progress
        while True:
            waiting, dealt_with = progress.lag or 0, progress.outcomes.total()
            await asyncio.sleep(_MEASURE)
            await self._measure(broker, reader, waiting - (progress.outcomes.total() - dealt_with))

    async def _measure(self, broker: Broker, reader: Reader, overdue: int) -> int:
        progress, lag = self._progress, await reader.lag()
        # Messages that only pass through would change the status all the time.
        shown = lag if overdue > 0 or progress.lag is None else 0
        if shown != progress.status.lag or progress.status.set_aside:
            self._store.queue.add(self._key)
        progress.lag, progress.status.lag = lag, shown
        self._faults.pop(None, None)
        try:
            if self._spec.dead_letter:
                await broker.find(self._spec.dead_letter)
        except BrokerError as error:
            self._faults[None] = BrokerError(error.reason, f"dead_letter: {error}")
        self._tell(reading=True)
        return lag

    async def _insist(self, request: Callable[[], Awaitable[object]]) -> object:
        pauses, task = iter(Backoff(0.1, 5)), asyncio.current_task()
        while True:
            try:
                answer = await request()
            except ApiError as error:
                self._faults[task] = BrokerError("CannotStore", clip(error.message, 300))
                self._tell(reading=True)
                await asyncio.sleep(next(pauses))
            else:
                if self._faults.pop(task, None):
                    self._tell(reading=True)
                return answer


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
