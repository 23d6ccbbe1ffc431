"""One connection to a broker for each SagaConnection, kept open, and what is known of its subscriptions."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from saga_operator.api.bindings import SecretKey
from saga_operator.api.brokers import Kafka, Nats, SubscriptionStatus
from saga_operator.api.connections import service_named
from saga_operator.brokers.base import Access, Broker, BrokerError, broker_for, cancel
from saga_operator.executors.rules import connection_problems
from saga_operator.kube.api import PODS, ApiError, Cluster
from saga_operator.kube.backoff import Backoff
from saga_operator.runtime.store.connections import Connection, Connections
from saga_operator.runtime.store.guards import GuardError, Guards, tls_context
from saga_operator.runtime.store.queue import Key, Queue

log = logging.getLogger(__name__)

# Seconds between pings, and how many of those pass before its Secrets are read again.
_PING, _READ_AGAIN = 5, 12
_RECONNECT = Backoff(0.2, 5)


@dataclass
class Progress:
    """Of one subscription."""

    status: SubscriptionStatus
    # Neither, until it is first known how it does.
    reading: bool = False
    failure: BrokerError | None = None
    # As last measured.
    lag: int | None = None
    # It has read what was there when this operator began.
    caught_up: bool = False
    outcomes: Counter[str] = field(default_factory=Counter)


class Link:
    """For one generation of a connection that is valid."""

    def __init__(self, connection: Connection, spec: Nats | Kafka, changed: Callable[[], None]) -> None:
        self.connection, self.spec, self._changed = connection, spec, changed
        # Neither, until the first try has ended.
        self.broker: Broker | None = None
        self.failure: BrokerError | None = None
        self.tried, self.up = asyncio.Event(), asyncio.Event()
        self.subscriptions: list[Progress] = []
        self._users, self._idle = 0, asyncio.Event()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """A change to the connection waits for this: hanging up would put a command in doubt."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self._idle.set()

    async def idle(self) -> None:
        while self._users:
            self._idle.clear()
            await self._idle.wait()

    def tell(self, broker: Broker | None, failure: BrokerError | None = None) -> None:
        is_news = (broker, str(failure)) != (self.broker, str(self.failure))
        self.broker, self.failure = broker, failure
        self.tried.set()
        (self.up.set if broker else self.up.clear)()
        if is_news:
            self._changed()


class Brokers:
    def __init__(
        self, cluster: Cluster, guards: Guards, connections: Connections, queue: Queue, allowed: tuple[str, ...]
    ) -> None:
        self._cluster, self._guards, self._connections, self._queue = cluster, guards, connections, queue
        self._allowed = {entry.lower().replace("[", "").replace("]", "") for entry in allowed}
        self.client: Callable[[str, Access], Broker] = broker_for
        self.links: dict[Key, Link] = {}
        self._keepers: dict[Link, asyncio.Task[None]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def of(self, connection: Connection) -> Link | str:
        """Its link, which begins to connect, or why it cannot have one."""
        key = connection.key
        if (link := self.links.get(key)) and link.connection is connection:
            return link
        self.drop(key)
        if isinstance(connection.spec, str):
            return connection.spec
        if (spec := connection.spec.broker) is None:
            return "it has no nats or kafka"
        if problems := connection_problems(connection.spec, key.namespace, None):
            return "; ".join(map(str, problems[:5]))
        link = self.links[key] = Link(connection, spec, partial(self._changed, key))
        self._keepers[link] = asyncio.create_task(self._keep(link))
        return link

    def drop(self, key: Key) -> None:
        if link := self.links.pop(key, None):
            self._closing.add(task := asyncio.create_task(self._retire(link)))
            task.add_done_callback(self._closing.discard)

    async def _retire(self, link: Link) -> None:
        await link.idle()
        await cancel([self._keepers[link]])
        del self._keepers[link]

    async def close(self) -> None:
        await cancel([*self._keepers.values(), *self._closing])

    def _changed(self, key: Key) -> None:
        self._queue.add(key)
        self._connections.wake_waiting(key)

    async def _keep(self, link: Link) -> None:
        pauses, key = iter(_RECONNECT), link.connection.key
        while True:
            broker = None
            try:
                broker = self.client(link.spec.kind, await self._access(link))
                await broker.connect()
                link.tell(broker)
                pauses = iter(_RECONNECT)
                await self._watch(link, broker)
                await link.idle()
            except BrokerError as error:
                link.tell(None, error)
            except Exception as error:  # a fault in a client must not end the connection for good
                log.exception("cannot use the broker", extra={"namespace": key.namespace, "object": key.object})
                link.tell(None, BrokerError("InternalError", type(error).__name__))
            finally:
                if broker:
                    await broker.close()
            await asyncio.sleep(next(pauses))

    async def _watch(self, link: Link, broker: Broker) -> None:
        """Returns if its credentials have changed."""
        while True:
            for _ in range(_READ_AGAIN):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PING):
                        await broker.lost.wait()
                await _unless_cluster_is_away(broker.ping())
            if await _unless_cluster_is_away(self._access(link)) not in (None, broker.access):
                link.tell(None, BrokerError("Connecting", "its credentials have changed"))
                return

    async def _access(self, link: Link) -> Access:
        spec, namespace, guards = link.spec, link.connection.key.namespace, self._guards
        for host, port in spec.hosts:
            self._place(namespace, host, port)
        async with _guarded():
            ca, certificate = await guards.authority(namespace, spec.tls), await guards.certificate(namespace, spec.tls)
            given = {name: value for name, value in spec.auth or () if value is not None}
            auth = {name: await self._read(namespace, name, value) for name, value in given.items()}
            tls = tls_context(ca, certificate) if spec.is_secure else None
        return Access(spec.hosts, partial(self._resolve, namespace), tls, auth)

    async def _read(self, namespace: str, name: str, value: SecretKey | str) -> str:
        if name == "credentials" and isinstance(value, SecretKey):
            return (await self._guards.secret(namespace, value)).decode(errors="replace")
        return await self._guards.line(namespace, value)

    def _place(self, namespace: str, host: str, port: int) -> tuple[str | None, str] | None:
        """The pod, if it names one, and the Service. None for an address that the installation allows."""
        if f"{host}:{port}" in self._allowed:
            return None
        if service := service_named(host, namespace):
            return None, service
        # As the brokers of a StatefulSet name themselves.
        pod, _, rest = host.partition(".")
        if re.fullmatch(r"[a-z0-9][-a-z0-9]*", pod) and (service := service_named(rest, namespace)) and "." in rest:
            return pod, service
        why = "names no Service of the namespace, and is not among this installation's brokers.allowedServers"
        raise BrokerError("AddressNotAllowed", f"{host}:{port} {why}")

    async def _resolve(self, namespace: str, host: str, port: int) -> str:
        if (place := self._place(namespace, host.lower(), port)) is None:
            return host
        async with _guarded():
            if place[0] is None:
                return await self._guards.cluster_ip(namespace, place[1], port)
            pod = await self._cluster.get(PODS, namespace, place[0]) or {"spec": {}}
        # On the node's network it would stand for whatever listens on the node.
        if pod["spec"].get("hostNetwork"):
            raise BrokerError("AddressNotAllowed", f"pod {place[0]} is on the node's network")
        if pod["spec"].get("subdomain") == place[1] and pod["status"].get("phase") == "Running":
            return str(pod["status"]["podIP"])
        raise BrokerError("Unreachable", f"no pod {place[0]} of Service {place[1]} is running")


@asynccontextmanager
async def _guarded() -> AsyncIterator[None]:
    try:
        yield
    except GuardError as error:
        raise BrokerError(error.reason, str(error)) from None
    except ApiError as error:
        raise BrokerError("ApiServerAway", f"its Services and Secrets cannot be read: {error}") from None


async def _unless_cluster_is_away(check: Awaitable[Any]) -> Any:
    """That is no reason to give up a connection that works."""
    try:
        return await check
    except BrokerError as error:
        if error.reason != "ApiServerAway":
            raise
