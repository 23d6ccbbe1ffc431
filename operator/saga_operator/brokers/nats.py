"""NATS JetStream, through nats-py."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from nats import errors
from nats.aio.client import Client
from nats.js import api
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from saga_operator.brokers import base, nats_keys
from saga_operator.brokers.base import PATIENCE, Access, Broker, BrokerError, Consumer, Message, Reader
from saga_operator.brokers.nats_reader import ACK_WAIT, NatsReader
from saga_operator.brokers.sockets import discard_on_close

T = TypeVar("T")

# The connection's status says the same once.
logging.getLogger("nats").setLevel(logging.CRITICAL)

_DENIED = re.compile(r'permissions violation for (?:publish|subscription) to "(.*?)"', re.IGNORECASE)
# JetStream's codes for a message, or its headers, over the stream's limit; and for a stream that is full.
_TOO_LARGE, _WORK_QUEUE = (10054, 10097), 10101


class _Client(Client):
    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        # Bytes that are not UTF-8 would end the client's reading, each time that the message came.
        subject, headers = (part and part.decode(errors="replace").encode() for part in (subject, headers))
        await super()._process_msg(sid, subject, reply, data, headers)

    @property
    def socket(self) -> asyncio.WriteTransport | None:
        writer = getattr(self._transport, "_bare_io_writer", None)
        return writer.transport if writer else None


class NatsBroker(Broker):
    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._client, self._address = _Client(), ""
        self._errors: list[Exception] = []
        # The requests in flight, by a future that is given the reason why no answer will come.
        self._asking: dict[asyncio.Future[BrokerError], str] = {}

    async def connect(self) -> None:
        await base.first_of(self.access.hosts, self._connect)

    async def _connect(self, host: str, port: int) -> None:
        dialled, auth = await self.access.resolve(host, port), self.access.auth
        user = nats_keys.user_in(auth)
        self._client, self._address, self._errors = _Client(), f"{host}:{port}", []
        self._client._public_nkey = user.public_key if user else None
        try:
            async with asyncio.timeout(PATIENCE):
                await self._client.connect(
                    f"nats://[{dialled}]:{port}" if ":" in dialled else f"nats://{dialled}:{port}",
                    name="saga-operator",
                    tls=self.access.tls,
                    tls_hostname=host,
                    # It would send what it holds later, and to servers that only the server has named.
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=PATIENCE,
                    error_cb=self._complain,
                    closed_cb=self._closed,
                    user=auth.get("username"),
                    password=auth.get("password"),
                    token=auth.get("token"),
                    signature_cb=user.sign if user else None,
                    user_jwt_cb=user.jwt.encode if user and user.jwt else None,
                )
        except (OSError, errors.Error, ValueError) as error:
            if socket := self._client.socket:
                socket.abort()
            raise self._refusal(self._errors[-1] if self._errors else error) from None
        if not (self._client.is_connected and self._client.socket):
            raise base.unreachable(self._address, ConnectionError())
        discard_on_close(self._client.socket)

    def _refusal(self, error: Exception) -> BrokerError:
        if re.search("authorization|authentication", str(error), re.IGNORECASE):
            why = "does not accept these credentials" if self.access.auth else "wants credentials; give `auth`"
            return BrokerError("AuthenticationFailed", f"{self._address} {why}")
        if isinstance(error, errors.SecureConnWantedError):
            return BrokerError("Unreachable", f"{self._address} does not offer TLS")
        return base.unreachable(self._address, error)

    async def _complain(self, error: Exception) -> None:
        self._errors = [error]
        if not (found := _DENIED.search(str(error))):
            return
        # The client gives the subject in lower case, so it may not tell which of two was meant.
        meant = {future: subject for future, subject in self._asking.items() if subject.lower() == found[1].lower()}
        for future, subject in meant.items() if len(set(meant.values())) == 1 else ():
            if not future.done():
                future.set_result(BrokerError("NotAuthorized", f"this user may not publish to {subject}"))

    async def _closed(self) -> None:
        self.lost.set()
        for future in self._asking:
            if not future.done():
                why = f"{self._address}: the connection was closed"
                future.set_result(BrokerError("Unreachable", why, perhaps_sent=True))

    async def ask(self, subject: str, request: Awaitable[T], timeout: float = PATIENCE) -> T:
        """The client would wait out its timeout after a refusal or a lost connection. JetStream's errors pass."""
        failed: asyncio.Future[BrokerError] = asyncio.get_running_loop().create_future()
        self._asking[failed], answer = subject, asyncio.ensure_future(request)
        try:
            await asyncio.wait((answer, failed), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result()
            if failed.done():
                raise failed.result()
            raise TimeoutError
        except (APIError, errors.NoRespondersError):
            raise
        except (OSError, errors.Error) as error:
            why = f"no answer in {timeout:g}s" if isinstance(error, TimeoutError) else "the connection was closed"
            raise BrokerError("Unreachable", f"{self._address}: {why}", perhaps_sent=True) from None
        finally:
            del self._asking[failed]
            answer.cancel()

    async def _api(self, subject: str, request: Awaitable[T]) -> T | None:
        """None for what is not found."""
        try:
            return await self.ask(f"$JS.API.{subject}", request)
        except NotFoundError:
            return None
        except ServiceUnavailableError:
            raise BrokerError("Unreachable", f"{self._address}: JetStream is not enabled, or not ready") from None
        except APIError as error:
            raise BrokerError("BrokerRefused", f"JetStream says: {error.description}") from None

    async def ping(self) -> None:
        await self.ask("", self._client.flush(PATIENCE))

    async def find(self, topic: str) -> None:
        await self._stream(topic)

    async def _stream(self, topic: str) -> str:
        # The client's own call gives only the first.
        asking = self._client.jsm()._api_request(
            "$JS.API.STREAM.NAMES", json.dumps({"subject": topic}).encode(), PATIENCE
        )
        streams = (await self._api("STREAM.NAMES", asking) or {}).get("streams") or []
        if not streams:
            raise _no_stream(topic)
        if len(streams) > 1:
            raise BrokerError("Invalid", f"{topic} is in the streams {', '.join(streams[:5])}; subscribe to each")
        return str(streams[0])

    async def publish(self, message: Message, timeout: float, departing: Callable[[], None] = lambda: None) -> None:
        client = self._client
        # With Nats-Msg-Id, the stream would keep a repeated command from the service. The rest are orders to it.
        headers = {name: text for name, text in message.headers.items() if not name.lower().startswith("nats-")}
        headers = {name: text for name, text in headers.items() if re.fullmatch(r"[-\w]+", name, re.ASCII)}
        # The client counts only the body, and the server hangs up on whoever sends too much.
        size = len(message.body) + 12 + sum(len(f"{name}: {text}\r\n".encode()) for name, text in headers.items())
        if size > client.max_payload:
            raise base.too_large(message, f"the server's max_payload is {client.max_payload:,}")
        if not client.is_connected:
            raise base.unreachable(self._address, ConnectionError())
        departing()
        try:
            sending = client.request(message.topic, message.body, timeout + 1, headers=headers)
            _confirm(message, (await self.ask(message.topic, sending, timeout)).data)
        except errors.NoRespondersError:
            raise _no_stream(message.topic) from None

    async def reader(self, consumer: Consumer) -> Reader:
        stream, manager = await self._stream(consumer.topic), self._client.jsm(timeout=PATIENCE)
        both = f"{stream}.{consumer.name}"

        async def info() -> api.ConsumerInfo | None:
            return await self._api(f"CONSUMER.INFO.{both}", manager.consumer_info(stream, consumer.name))

        async def add(config: api.ConsumerConfig) -> None:
            try:
                await manager.add_consumer(stream, config)
            except APIError as error:
                if error.err_code != _WORK_QUEUE:
                    raise
                # A work queue holds only what nobody has dealt with, and is read only from its start.
                await manager.add_consumer(
                    stream, config.evolve(deliver_policy=api.DeliverPolicy.ALL, opt_start_time=None)
                )

        async def has_moved() -> bool:
            return await self._stream(consumer.topic) != stream

        if (found := await info()) is None:
            config = api.ConsumerConfig(
                durable_name=consumer.name,
                description=consumer.owner,
                filter_subject=consumer.topic,
                deliver_policy=api.DeliverPolicy.BY_START_TIME if consumer.start else api.DeliverPolicy.ALL,
                opt_start_time=consumer.start,
                ack_wait=ACK_WAIT,
                max_ack_pending=base.BATCH,
            )
            await self._api(f"CONSUMER.DURABLE.CREATE.{both}", add(config))
        elif found.config.description != consumer.owner:
            raise base.taken(consumer, found.config.description or "someone else")
        reader = NatsReader(self._client, f"$JS.API.CONSUMER.MSG.NEXT.{both}", info, has_moved, self.ask)
        reader.is_new = found is None
        await reader.open()
        return reader

    async def close(self) -> None:
        if socket := self._client.socket:
            socket.abort()
            with suppress(OSError, errors.Error):
                await self._client.close()
        await self._closed()


def _no_stream(topic: str) -> BrokerError:
    return BrokerError("TopicNotFound", f"no stream holds the subject {topic}")


def _confirm(message: Message, answer: bytes) -> None:
    """Whoever listens on the subject may answer, and not only a stream."""
    try:
        said = json.loads(answer)
        if "error" not in said and said["stream"] and said["seq"]:
            return
        code, why = said["error"]["err_code"], str(said["error"]["description"])
    except (ValueError, LookupError, TypeError):
        why = f"something other than a stream answers on {message.topic}"
        raise BrokerError("BrokerRefused", why, perhaps_sent=True) from None
    refusal = BrokerError("BrokerRefused", f"JetStream says: {why}")
    if code in _TOO_LARGE:
        refusal = base.too_large(message, "that is over the stream's max_msg_size")
    # A plain subscriber to the subject has got what the stream refuses.
    refusal.perhaps_sent = True
    raise refusal


BROKER = NatsBroker
