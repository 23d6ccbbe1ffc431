"""All that the operator asks of a broker."""

import asyncio
import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from importlib import import_module
from typing import Any

# Seconds for connecting, and for any request that has no timeout of its own.
PATIENCE = 10
# The most that one `read` gives, unless a single message is larger.
BATCH, BATCH_BYTES = 1000, 4_000_000


class BrokerError(Exception):
    """The message is for people, and quotes no secret."""

    def __init__(self, reason: str, message: str, *, perhaps_sent: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        # Of a `publish`. Otherwise the broker is known not to have the message.
        self.perhaps_sent = perhaps_sent


@dataclass(frozen=True)
class Access:
    hosts: list[tuple[str, int]]
    # The host to dial for one of those, or for one that a server names. Raises BrokerError if it may not be.
    resolve: Callable[[str, int], Awaitable[str]] = field(compare=False)
    tls: ssl.SSLContext | None = None
    # The fields of the connection's `auth`, with its Secrets read.
    auth: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(slots=True)
class Message:
    topic: str
    body: bytes
    # Bytes that are not UTF-8 are surrogates.
    headers: dict[str, str]
    key: bytes | None = None


@dataclass(slots=True)
class Received(Message):
    partition: int = 0
    # Where it stands, and when it was written: a topic that is made again has the same places.
    place: str = ""


@dataclass(frozen=True)
class Consumer:
    topic: str
    name: str
    # Kept with the position, so that nobody else takes it for theirs.
    owner: str
    # Where to begin if the broker has no position for it. None is the first message.
    start: datetime | None


class Reader(ABC):
    """After any error it is of no more use. The next one begins with the first message that was not acknowledged."""

    # The broker had no position for it.
    is_new = False
    # What it can no longer read, if the broker has removed messages ahead of it.
    missed: str | None = None

    @abstractmethod
    async def read(self) -> list[Received]:
        """The next messages, each partition's in order. It waits a moment for some, and may give none."""

    @abstractmethod
    async def acknowledge(self) -> None:
        """All that `read` has given."""

    @abstractmethod
    async def lag(self) -> int:
        """How many messages are not acknowledged. It may be asked during a `read`."""

    @abstractmethod
    async def close(self) -> None: ...


class Broker(ABC):
    """Its methods raise BrokerError. It does not connect again by itself, and never sends a message twice."""

    def __init__(self, access: Access) -> None:
        self.access = access
        # Set as soon as it is known that the connection has ended.
        self.lost = asyncio.Event()

    @abstractmethod
    async def connect(self) -> None: ...

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def find(self, topic: str) -> None:
        """Raises `TopicNotFound` if nothing would keep a message to it."""

    @abstractmethod
    async def publish(self, message: Message, timeout: float, departing: Callable[[], None] = lambda: None) -> None:
        """Returns once the broker has confirmed it. `departing` is called before its first byte can leave."""

    @abstractmethod
    async def reader(self, consumer: Consumer) -> Reader: ...

    @abstractmethod
    async def close(self) -> None:
        """What has not left by now never will."""


def broker_for(kind: str, access: Access) -> Broker:
    try:
        made: Broker = import_module(f"{__package__}.{kind}").BROKER(access)
    except ModuleNotFoundError as error:
        raise BrokerError("ClientMissing", f"the operator lacks {error.name}; install saga-operator[{kind}]") from None
    return made


async def first_of(hosts: list[tuple[str, int]], connect: Callable[[str, int], Awaitable[None]]) -> None:
    failures = []
    for host, port in hosts:
        try:
            return await connect(host, port)
        except BrokerError as error:
            failures.append(error)
    # A server that is away says the least about what to mend.
    raise min(failures, key=lambda error: error.reason == "Unreachable")


async def cancel(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    """Returns once they have ended. Both clients can swallow a cancellation."""
    while tasks := [task for task in tasks if task.cancel()]:
        await asyncio.wait(tasks, timeout=1)


def unreachable(address: str, error: BaseException) -> BrokerError:
    """In our own words: a client's may quote what it has sent."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return BrokerError("BadCertificate", f"{address}: certificate verify failed: {error.verify_message}")
    if isinstance(error, ssl.SSLError):
        return BrokerError("Unreachable", f"{address}: TLS failed: {error.reason}")
    why = "the connection was closed"
    if isinstance(error, TimeoutError):
        why = f"no answer in {PATIENCE}s"
    elif isinstance(error, OSError) and error.errno:
        why = os.strerror(error.errno) if error.errno > 0 else error.strerror or why
    return BrokerError("Unreachable", f"{address}: {why}")


def taken(consumer: Consumer, by: str) -> BrokerError:
    return BrokerError("ConsumerTaken", f"consumer {consumer.name} belongs to {by}; name another in `consumer`")


def too_large(message: Message, limit: str) -> BrokerError:
    return BrokerError("MessageTooLarge", f"the message is {len(message.body):,} bytes and its headers; {limit}")
