"""The fields of `http`."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from saga_operator.api.base import Duration, Model, Name, count_set, rules
from saga_operator.api.bindings import Binding, Bindings, SecretKey, Test

ServiceName = Annotated[str, Field(pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?$", max_length=63)]


class Header(Binding):
    """A binding that gives one line of text."""

    value: str | None = None
    """A literal."""
    # A plan is named by its text, and older ones have no `optional` here.
    optional: bool | None = None  # type: ignore[assignment]
    """The value may be missing, and the header is then left out."""

    @property
    def is_fixed(self) -> bool:
        """It is the same in every run, so the driver fills it in."""
        return self.from_ is None and not self.computes


class Tls(Model):
    ca: str | None = None
    """PEM certificates to trust instead of the system's."""
    ca_secret: SecretKey | None = None
    """The same, from a Secret."""


class ConnectionTls(Tls):
    cert_secret: SecretKey | None = None
    """A client certificate in PEM, followed by its chain."""
    key_secret: SecretKey | None = None
    """Its private key in PEM, not encrypted."""


class Poll(Model):
    until: Test
    """Ends the wait. It sees each answer as `result`, and the first as `result.first`."""
    every: Duration = "5s"
    """The pause between polls. `Retry-After` lengthens it."""
    path: str | None = Field(default=None, pattern=r"^/", max_length=2048)
    """What to GET, in the place of the request's `path`. Default: the first answer's `Location`, or a GET's own."""
    with_: Bindings = Field(default={}, alias="with")
    """More names for `path`. They see the first answer as `result`."""


class Http(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (count_set("connection", "service", "url") + " == 1", "give connection, service or url")
        )
    )

    connection: Name | None = None
    """A SagaConnection in the run's namespace."""
    service: ServiceName | None = None
    """A Service with a cluster IP in the run's namespace."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """One of the Service's ports. Default: 80, or 443 with `tls`."""
    url: str | None = Field(default=None, max_length=2048)
    """A URL that the installation allows."""
    path: str | None = Field(default=None, pattern=r"^/", max_length=2048)
    """Added to the connection, Service or URL. `{name}` stands for that binding, escaped."""
    query: Bindings | None = None
    """Parameters to add to the path. A list repeats its parameter, and an optional null is left out."""
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    """A GET has no body."""
    headers: dict[str, Header] = Field(default={}, max_length=32)
    """Further request headers."""
    body: Binding | None = None
    """Sent instead of the step's bindings: as JSON, or a string as it is under another `Content-Type`."""
    form: Bindings | None = None
    """Sent instead, as `application/x-www-form-urlencoded`. Lists and nulls are as in `query`."""
    text: Binding | None = None
    """Sent instead, as it is: `text/plain`, unless a header says otherwise."""
    poll: Poll | None = None
    """After the first answer, GET until the work has ended. The last answer is the result."""
    tls: Tls | None = None
    """Call the Service over HTTPS, as `<service>.<namespace>.svc`; or trust this CA for the URL."""
    timeout: Duration = "30s"
    """How long one request may take."""
    success_codes: list[Annotated[int, Field(ge=200, le=599)]] | None = Field(default=None, min_length=1)
    """Statuses that mean success. Default: 2xx, but not a web page, 207, or a 202 that says where to ask."""
    reject_codes: list[Annotated[int, Field(ge=200, le=599)]] | None = None
    """Statuses that mean "no, and I changed nothing". Default: 4xx but 408, 425 and 429; for `verify`, 404 and 410."""
