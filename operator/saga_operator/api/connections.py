"""SagaConnection: where a service is, and how to sign in."""

import re
from typing import Annotated, Literal

from pydantic import ConfigDict, Field
from yarl import URL

from saga_operator.api.base import Condition, Model, Status, count_set, rules, seconds
from saga_operator.api.bindings import SecretKey
from saga_operator.api.brokers import Kafka, Nats, SubscriptionStatus
from saga_operator.api.executors.http import ConnectionTls, ServiceName, Tls

Url = Annotated[str, Field(max_length=2048)]


def service_named(host: str, namespace: str) -> str | None:
    """The Service of the namespace that the host would name in one of its pods."""
    found = re.fullmatch(rf"([a-z][-a-z0-9]*)(\.{namespace}(\.svc(\.cluster\.local)?)?)?", host)
    return found[1] if found else None


class ConnectionHeader(Model):
    """One of `value` or `secret`."""

    value: str | None = None
    """A literal."""
    secret: SecretKey | None = None
    """From a Secret."""


class Basic(Model):
    username: str | SecretKey
    """Text, or a Secret's key."""
    password: SecretKey | None = None
    """Leave it out where the user name is an API key."""


class OAuth2(Model):
    """The client credentials grant."""

    token_url: Url
    """A URL that the installation allows, or one whose host is a Service of the namespace."""
    client_id: str | SecretKey
    """Text, or a Secret's key."""
    client_secret: SecretKey
    """The client's password."""
    scopes: list[Annotated[str, Field(pattern=r"^[!-~]+$")]] = Field(default=[], max_length=64)
    """What to ask for."""
    params: dict[str, str] = Field(default={}, max_length=32)
    """Further parameters of the request for a token, such as `audience`."""
    credentials_in: Literal["header", "body"] = "header"
    """Where the client's id and secret go."""
    tls: Tls | None = None
    """Whom to trust at `token_url`; `{}` is the system's CAs. Default: those that the connection trusts."""


class Auth(Model):
    model_config = ConfigDict(
        json_schema_extra=rules((count_set("bearer", "basic", "oauth2") + " == 1", "give bearer, basic or oauth2"))
    )

    bearer: SecretKey | None = None
    """A token, without the word `Bearer`."""
    basic: Basic | None = None
    """A user name and a password."""
    oauth2: OAuth2 | None = None
    """A token that the operator fetches and renews."""


class Proxy(Model):
    url: Url
    """`http://host:port`: one that the installation allows, or a Service of the namespace."""
    basic: Basic | None = None
    """How to sign in to the proxy."""


class HttpConnection(Model):
    model_config = ConfigDict(json_schema_extra=rules((count_set("service", "url") + " == 1", "give service or url")))

    url: Url | None = None
    """A URL that the installation allows. A step's `path` is added to it."""
    service: ServiceName | None = None
    """A Service with a cluster IP in this namespace."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """One of the Service's ports. Default: 80, or 443 with `tls`."""
    path: str | None = Field(default=None, pattern=r"^/", max_length=1024)
    """With `service`: what comes before a step's `path`, such as `/api/v1`."""
    headers: dict[str, ConnectionHeader] = Field(default={}, max_length=32)
    """Sent with every request, unless the step has one of that name."""
    auth: Auth | None = None
    """How to sign in."""
    tls: ConnectionTls | None = None
    """Call the Service over HTTPS; whom to trust; a client certificate."""
    proxy: Proxy | None = None
    """For `url` and `token_url`. A Service is called directly."""
    rate: str | None = Field(default=None, pattern=r"^[1-9][0-9]{0,5}/(s|m|h)$")
    """The most requests of all runs together, evenly spaced: `25/s`, `100/m` or `5000/h`."""
    concurrency: int | None = Field(default=None, ge=1)
    """The most requests in flight. Default, and at most: the installation's `http.requestsPerService`."""

    @property
    def gap(self) -> float:
        """The seconds from one request to the next."""
        count, _, unit = (self.rate or "").partition("/")
        return seconds(f"1{unit}") / int(count) if count else 0

    def address(self, namespace: str) -> str:
        """Raises ValueError if `url` is none."""
        if self.url is not None:
            return str(URL(self.url)).rstrip("/")
        scheme, port = ("https", 443) if self.tls else ("http", 80)
        return f"{scheme}://{self.service}.{namespace}.svc:{self.port or port}{self.path or ''}".rstrip("/")


class ConnectionSpec(Model):
    """Where a service is and how to sign in. It has no version, and is read at each send."""

    model_config = ConfigDict(
        json_schema_extra=rules((count_set("http", "nats", "kafka") + " == 1", "give http, nats or kafka"))
    )

    http: HttpConnection | None = None
    """For `http` steps."""
    nats: Nats | None = None
    """NATS JetStream, for `publish` steps and for events."""
    kafka: Kafka | None = None
    """Kafka, likewise."""

    @property
    def broker(self) -> Nats | Kafka | None:
        return self.nats or self.kafka

    def address(self, namespace: str) -> str:
        """Where it leads. What was done at one address cannot be asked about or undone at another."""
        return where.address(namespace) if (where := self.http or self.broker) else ""


class ConnectionStatus(Status):
    conditions: list[Condition] = []
    """`Ready`, which says what is missing; for a broker also `Connected`."""
    subscriptions: list[SubscriptionStatus] = []
    """One for each entry of `subscribe`."""
    lag: int | None = None
    """The sum of theirs."""
