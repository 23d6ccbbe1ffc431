"""Publishes commands."""

import asyncio
from contextlib import suppress

from saga_operator.api.base import seconds
from saga_operator.api.executors.publish import Publish
from saga_operator.brokers import events
from saga_operator.brokers.base import BrokerError, Message
from saga_operator.engine.facts import Hold
from saga_operator.executors import envelope
from saga_operator.executors.attempts import Answered, Attempt, Broken, Impossible, NotStarted
from saga_operator.executors.driver import READY, Finding
from saga_operator.executors.in_process import InProcessDriver, Request
from saga_operator.executors.publish.rules import REFUSED, PublishPayload
from saga_operator.runtime.store.brokers import Link
from saga_operator.runtime.store.connections import Connection
from saga_operator.runtime.store.queue import Key

# Seconds that a run's pass may wait for a broker.
_MOMENT = 2


class PublishDriver(InProcessDriver[Publish]):
    async def examine(self, connection: Connection) -> Finding | None:
        if isinstance(connection.spec, str) or connection.spec.broker is None:
            return None
        if isinstance(link := self._store.brokers.of(connection), str):
            return Finding("Invalid", link)
        if link.failure:
            return Finding(link.failure.reason, str(link.failure))
        for one in link.subscriptions:
            if one.failure:
                return Finding(one.failure.reason, f"{one.status.topic}: {one.failure}")
        return READY if link.broker and all(one.reading for one in link.subscriptions) else None

    def _link(self, namespace: str, name: str) -> Link | Hold:
        if (connection := self._store.connections.get(namespace, name)) is None:
            return Hold("ConnectionNotFound", f"there is no SagaConnection {name} in namespace {namespace}")
        link = self._store.brokers.of(connection)
        return _not_ready(name, link) if isinstance(link, str) else link

    async def missing(self, namespace: str, spec: Publish) -> str | None:
        if isinstance(link := self._link(namespace, spec.connection), Hold):
            return link.message
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_MOMENT):
                    await link.tried.wait()
                    if link.broker:
                        await link.broker.find(spec.topic)
        except BrokerError as error:
            # A user who may publish need not be allowed to ask.
            return str(error) if error.reason == "TopicNotFound" else None
        return None if link.broker else _unconnected(link).message

    def service(self, spec: Publish) -> str:
        return f"connection {spec.connection}"

    def reserve(self, key: Key, spec: Publish) -> Hold | None:
        link = self._link(key.namespace, spec.connection)
        if isinstance(link, Link) and link.broker:
            return super().reserve(key, spec)
        return self.await_connection(key, spec.connection, link if isinstance(link, Hold) else _unconnected(link))

    async def attempt(self, request: Request) -> Attempt:
        name, spec = request.send.name, request.send.task.publish
        assert spec
        link = self._link(request.run.namespace, spec.connection)
        if isinstance(link, Hold) or link.broker is None:
            hold = link if isinstance(link, Hold) else _unconnected(link)
            return NotStarted(name, hold.reason, hold.message, counts=False)
        if (address := link.connection.address) != request.send.address:
            message = f"connection {spec.connection} has changed its address to {address}"
            return NotStarted(name, "ConnectionChanged", message, counts=False)

        def departing() -> None:
            request.departures, request.since = 1, asyncio.get_running_loop().time()

        try:
            async with link.in_use():
                await link.broker.publish(_message(link.spec.kind, spec, request), seconds(spec.timeout), departing)
        except BrokerError as error:
            if error.perhaps_sent and error.reason == "MessageTooLarge":
                return Answered(name, code=REFUSED, message=f"{error.reason}: {error}")
            if error.perhaps_sent:
                return Broken(name, "Unconfirmed", str(error))
            return (Impossible if error.reason == "MessageTooLarge" else NotStarted)(name, error.reason, str(error))
        return Answered(name, code=0, output={})


def _not_ready(name: str, why: object) -> Hold:
    return Hold("ConnectionNotReady", f"SagaConnection {name}: {why}")


def _unconnected(link: Link) -> Hold:
    return _not_ready(link.connection.key.name, link.failure or "it is still connecting")


def _message(kind: str, spec: Publish, request: Request) -> Message:
    send, own = request.send, envelope.headers(request)
    assert isinstance(send.payload, PublishPayload)
    # A run's notifications keep their order as a command and its undo do.
    usual_key = request.state.trace_id if request.run.lane is not None else send.forward_id or send.command_id
    key = send.payload.key or usual_key
    attributes = envelope.attributes(request) | {"traceparent": own["traceparent"], "partitionkey": key}
    attributes["type"] = spec.type or attributes["type"]
    headers, body = events.encode(kind, attributes, send.payload.data, structured=spec.mode == "structured")
    return Message(spec.topic, body, own | headers, key.encode())


DRIVER = PublishDriver
