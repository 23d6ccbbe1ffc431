"""The `nats` and `kafka` of a SagaConnection, and what its status says of them."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from saga_operator.api.base import Model, count_set, either, rules
from saga_operator.api.bindings import Path, SecretKey
from saga_operator.api.executors.http import ConnectionTls
from saga_operator.api.executors.publish import Topic

_NATS_SECRETS = ("password", "token", "credentials", "nkey")
_SERVER = r"^([a-z]+://)?([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$"


class Attribute(Model):
    model_config = ConfigDict(json_schema_extra=rules((count_set("from", "value") + " == 1", "give from or value")))

    from_: Path | None = Field(default=None, alias="from")
    """A path into the message's `data`, `headers`, `key` or `topic`."""
    value: str | None = Field(default=None, min_length=1, max_length=253)
    """A literal."""


class Subscription(Model):
    topic: str = Field(pattern=r"^([-A-Za-z0-9_]+|[*>])(\.([-A-Za-z0-9_]+|[*>]))*$", max_length=249)
    """A Kafka topic, or a NATS subject within one stream, which may have `*` and `>`."""
    start: Literal["now", "earliest"] = "now"
    """Where a new subscription begins."""
    type: Attribute | None = None
    """With this, messages are plain JSON, and this is their type. Otherwise they are CloudEvents."""
    id: Attribute | None = None
    """Of plain JSON. Default: its place in the stream."""
    subject: Attribute | None = None
    """Of plain JSON: for a reply, the command ID. It may be missing."""
    dead_letter: Topic | None = None
    """Where a message goes that cannot be used."""
    consumer: str | None = Field(default=None, pattern=r"^[-A-Za-z0-9_]+$", max_length=128)
    """The NATS consumer or Kafka group that keeps its position. Default: a name of its own."""


class Broker(Model):
    kind: ClassVar[Literal["nats", "kafka"]]
    usual_port: ClassVar[int]

    servers: list[Annotated[str, Field(pattern=_SERVER, max_length=270)]] = Field(min_length=1, max_length=16)
    """`host:port` of each: a Service of the namespace, or one that the installation allows."""
    tls: ConnectionTls | None = None
    """Use TLS; whom to trust; a client certificate. `{}` trusts the system's CAs."""
    subscribe: list[Subscription] = Field(default=[], max_length=16)
    """What to read. Its messages trigger runs and answer steps in this namespace."""

    @property
    def hosts(self) -> list[tuple[str, int]]:
        found = []
        for server in self.servers:
            address = server.rpartition("://")[2].lower()
            host, _, port = address.rpartition(":") if ":" in address.rpartition("]")[2] else (address, "", "")
            found.append((host.strip("[]"), int(port or self.usual_port)))
        return found

    @property
    def is_secure(self) -> bool:
        return self.tls is not None or any(server.startswith("tls://") for server in self.servers)

    def address(self, namespace: str) -> str:
        return f"{self.kind}://" + ",".join(sorted({f"{host}:{port}" for host, port in self.hosts}))


class NatsAuth(Model):
    model_config = ConfigDict(
        json_schema_extra=rules((count_set(*_NATS_SECRETS) + " == 1", f"give {either(*_NATS_SECRETS)}"))
    )

    username: str | SecretKey | None = None
    """Text, or a Secret's key."""
    password: SecretKey | None = None
    """Goes with `username`."""
    token: SecretKey | None = None
    """The server's token."""
    credentials: SecretKey | None = None
    """A `.creds` file: a user's JWT and seed."""
    nkey: SecretKey | None = None
    """A user's seed."""


class Nats(Broker):
    kind = "nats"
    usual_port = 4222

    auth: NatsAuth | None = None
    """How to sign in."""


class KafkaAuth(Model):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    """Of SASL."""
    username: str | SecretKey
    """Text, or a Secret's key."""
    password: SecretKey
    """From a Secret."""


class Kafka(Broker):
    kind = "kafka"
    usual_port = 9092

    auth: KafkaAuth | None = None
    """How to sign in."""


class SubscriptionStatus(Model):
    topic: str
    """As in `subscribe`."""
    consumer: str
    """The NATS consumer or Kafka group."""
    since: datetime
    """When the subscription was made."""
    begun: bool = False
    """The broker has had a position for it."""
    lag: int | None = None
    """How many messages wait; 0 while none has waited for 5 seconds. Absent if that is not known."""
    set_aside: int = 0
    """How many could not be used."""
    last_set_aside: str | None = None
    """Which was the last, and why."""
