"""A broker in memory, behind the real driver and the real subscriptions. It has one topic of replies."""

import asyncio
import itertools
import json
from contextlib import suppress

from saga_operator.brokers.base import Broker, BrokerError, Reader, Received
from tests.sim.account import REQUEST
from tests.sim.clock import later

SERVER = "broker:9092"
CONNECTION = {"kafka": {"servers": [SERVER], "subscribe": [{"topic": "replies"}]}}


class Topic:
    def __init__(self, trouble):
        self.trouble, self.messages, self.position = trouble, [], 0
        self.grown, self._serial = asyncio.Event(), itertools.count()

    def emit(self, kind, **fields):
        event = {"specversion": "1.0", "id": str(next(self._serial)), "source": "broker", "type": kind} | fields
        self._append(body := json.dumps(event).encode())
        if self.trouble.strikes("event repeated"):
            later(self.trouble.random.uniform(0, 20), self._append, body)

    def _append(self, body):
        self.messages.append(Received("replies", body, {}, place=str(len(self.messages))))
        self.grown.set()


class _Reader(Reader):
    def __init__(self, topic):
        self._topic, self._next = topic, topic.position

    async def read(self):
        topic = self._topic
        if self._next == len(topic.messages):
            topic.grown.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(topic.grown.wait(), 60)
        found, self._next = topic.messages[self._next :], len(topic.messages)
        return found

    async def acknowledge(self):
        if self._topic.trouble.strikes("poll fails"):
            raise BrokerError("Unreachable", "injected")
        self._topic.position = self._next

    async def lag(self):
        return len(self._topic.messages) - self._topic.position

    async def close(self):
        pass


class Client(Broker):
    def __init__(self, steps, _kind, access):
        super().__init__(access)
        self._steps = steps

    async def connect(self):
        await self.ping()

    async def ping(self):
        if self._steps.trouble.strikes("poll fails"):
            raise BrokerError("Unreachable", "injected")

    async def find(self, topic):
        pass

    async def publish(self, message, timeout, departing=lambda: None):
        trouble = self._steps.trouble
        if trouble.strikes("proxy answers"):
            raise BrokerError("BrokerRefused", "injected")
        departing()
        execution = self._steps.published(REQUEST.get(), message)
        unconfirmed = trouble.strikes("answer lost")
        if not unconfirmed or trouble.random.random() < 0.6:
            later(trouble.random.uniform(0, timeout), execution.work)
        await asyncio.sleep(trouble.random.choice([0.1, timeout]) if unconfirmed else trouble.latency())
        if unconfirmed:
            raise BrokerError("Unreachable", "injected", perhaps_sent=True)
        execution.answered()

    async def reader(self, consumer):
        return _Reader(self._steps.replies)

    async def close(self):
        self.lost.set()
