"""All that leans on aiokafka's internals.

Its client dials whatever a broker names, hides why it could not, and has brokers create the topics that it asks about.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest

from saga_operator.brokers import base
from saga_operator.brokers.base import PATIENCE, Access, BrokerError
from saga_operator.brokers.sockets import discard_on_close

# The connection's status says the same once.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

_NOT_SIGNED_IN = (errors.SaslAuthenticationFailed, errors.AuthenticationFailedError, errors.IllegalSaslStateError)


@dataclass(frozen=True)
class _Named:
    """A TLS context that expects this name, though it is a Service's address that is dialled."""

    context: ssl.SSLContext
    name: str

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, **_: object) -> ssl.SSLObject:
        return self.context.wrap_bio(incoming, outgoing, server_hostname=self.name)


class _Connection(AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, MetadataRequest):
            # With no topics of its own, the client would ask about all.
            request = MetadataRequest(request._topics or [], allow_auto_topic_creation=False)
        # A `publish` has its own timeout.
        self._request_timeout = None if isinstance(request, ProduceRequest) else PATIENCE
        return super().send(request, expect_response)

    def close(self, reason: Any = None, exc: Exception | None = None) -> Any:
        if self._writer:
            self._writer.transport.abort()
        return super().close(reason, exc)


class Client(AIOKafkaClient):  # type: ignore[misc]
    def __init__(self, access: Access, servers: list[tuple[str, int]]) -> None:
        super().__init__(client_id="saga-operator", request_timeout_ms=PATIENCE * 1000)
        self._access, self._servers = access, servers
        self._topics: set[str] = set()
        self._address, self._is_closed = "", False
        self._dialling: dict[object, asyncio.Lock] = {}
        # Why the last connection could not be made, until one is.
        self.failure: BrokerError | None = None

    async def bootstrap(self) -> None:
        await base.first_of(self._servers, self._bootstrap)

    async def _bootstrap(self, host: str, port: int) -> None:
        connection, self._address = await self._dial(host, port), f"{host}:{port}"
        try:
            async with self.translating():
                self.cluster.update_metadata(await connection.send(MetadataRequest([])))
        except BrokerError as error:
            why = f"{error}; it may want `auth` or `tls`"
            raise BrokerError(error.reason, why) if error.reason == "Unreachable" else error from None
        finally:
            connection.close()
        self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def close(self) -> None:
        self._is_closed = True
        for connection in list(self._conns.values()):
            connection.close()
        await base.cancel([self._sync_task] if self._sync_task else [])

    async def _get_conn(self, node_id: int, *, group: Any = ConnectionGroup.DEFAULT, no_hint: bool = False) -> Any:
        async with self._dialling.setdefault(at := (node_id, group), asyncio.Lock()):
            if at in self._conns and self._conns[at].connected():
                return self._conns[at]
            try:
                if node := self.cluster.broker_metadata(node_id):
                    self._conns[at], self.failure = await self._dial(node.host, node.port), None
                    return self._conns[at]
            except BrokerError as error:
                self.failure = error
            self.force_metadata_update()
            return None

    async def _dial(self, host: str, port: int) -> Any:
        if self._is_closed:
            raise BrokerError("Unreachable", "the connection was closed")
        tls, auth, address = self._access.tls, self._access.auth, f"{host}:{port}"
        connection = _Connection(
            await self._access.resolve(host, port),
            port,
            client_id="saga-operator",
            request_timeout_ms=PATIENCE * 1000,
            ssl_context=tls and _Named(tls, host),
            security_protocol="SASL_" * bool(auth) + ("SSL" if tls else "PLAINTEXT"),
            sasl_mechanism=auth.get("mechanism"),
            sasl_plain_username=auth.get("username"),
            sasl_plain_password=auth.get("password"),
            on_close=self._on_connection_closed,
        )
        try:
            async with asyncio.timeout(PATIENCE):
                _, writer = await connection.connect()
            discard_on_close(writer.transport)
            if self._is_closed:
                connection.close()
                raise ConnectionError
        except _NOT_SIGNED_IN:
            raise BrokerError("AuthenticationFailed", f"{address} does not accept these credentials") from None
        except errors.UnsupportedSaslMechanismError:
            raise BrokerError("AuthenticationFailed", f"{address} does not offer {auth['mechanism']}") from None
        except (OSError, ValueError, errors.KafkaError) as error:
            raise base.unreachable(address, error) from None
        return connection

    @asynccontextmanager
    async def translating(self, timeout: float = PATIENCE) -> AsyncIterator[None]:
        """The client tries most things again for ever."""
        try:
            async with asyncio.timeout(timeout):
                yield
        except (errors.TopicAuthorizationFailedError, errors.GroupAuthorizationFailedError) as error:
            what = "topic" if isinstance(error, errors.TopicAuthorizationFailedError) else "consumer group"
            raise BrokerError("NotAuthorized", f"this user may not use the {what}") from None
        except (OSError, errors.KafkaConnectionError, errors.NodeNotReadyError, errors.KafkaTimeoutError) as error:
            cause = self.failure or base.unreachable(self._address, error)
            raise BrokerError(cause.reason, str(cause)) from None
        except errors.KafkaError as error:
            raise BrokerError("BrokerRefused", f"Kafka says: {type(error).__name__}") from None

    async def partitions(self, topic: str, *, fresh: bool = False) -> list[int]:
        if fresh or self.cluster.partitions_for_topic(topic) is None:
            self._topics = self._topics | {topic}
            if not await self.force_metadata_update():
                raise errors.NodeNotReadyError
        if topic in self.cluster.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(topic)
        if not (found := self.cluster.partitions_for_topic(topic)):
            raise BrokerError("TopicNotFound", f"there is no topic {topic}")
        return sorted(found)

    def consumer(self, **options: object) -> Any:
        """One that connects as this client does, with a `Client` of its own as `client`."""
        consumer = AIOKafkaConsumer(request_timeout_ms=PATIENCE * 1000, **options)
        consumer.client = consumer._client = Client(
            self._access, [(one.host, one.port) for one in self.cluster.brokers()]
        )
        return consumer


async def start(consumer: Any) -> None:
    await consumer.start()
    # It shields a commit, whose failure nobody would take once its caller has given up.
    commit = consumer._coordinator._do_commit_offsets
    consumer._coordinator._do_commit_offsets = lambda *arguments: _quiet(asyncio.create_task(commit(*arguments)))


def _quiet(task: "asyncio.Task[Any]") -> "asyncio.Task[Any]":
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def end(consumer: Any) -> None:
    """Its own `stop` waits for what it is still trying, which has no end while a broker is away."""
    consumer._closed, fetcher, coordinator = True, consumer._fetcher, consumer._coordinator
    tasks = [coordinator._coordination_task, coordinator._commit_refresh_task] if coordinator else []
    tasks += [fetcher._fetch_task, *fetcher._pending_tasks] if fetcher else []
    await asyncio.shield(asyncio.gather(base.cancel(map(_quiet, filter(None, tasks))), consumer.client.close()))


def is_fetching(consumer: Any) -> bool:
    """After an error that it does not know, a consumer just gives nothing more."""
    return not consumer._fetcher._fetch_task.done()


async def committed(consumer: Any, partitions: list[Any]) -> dict[Any, Any]:
    """With the text that each was committed with, which the consumer's own call leaves out."""
    return dict(await consumer._coordinator.fetch_committed_offsets(partitions))
