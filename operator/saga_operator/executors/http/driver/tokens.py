"""An OAuth2 client's token: kept, renewed early, and asked for once by a crowd."""

import asyncio
import math
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import quote_plus, urlencode

from saga_operator.api import values
from saga_operator.api.connections import OAuth2
from saga_operator.executors.http.driver import transport
from saga_operator.executors.http.driver.targets import Credentials, Route
from saga_operator.executors.http.rules.wire import FORM
from saga_operator.runtime.store.guards import GuardError

_TIMEOUT = 10
# For how many seconds a failure is given to all who ask.
_REMEMBERED = 2
# Of a token that does not say. A 401 renews it sooner.
_LIFE = 600
# The parts of its life after which a token is renewed, and after which it is no longer used.
_RENEW, _RETIRE = 0.75, 0.95
# For `Ready` alone, a failure is tried again so often, after pauses that double.
_IDLE_TRIES = 9
# RFC 6749, 5.2, and two that servers borrow from 4.1.2.1. Anything else in the body may repeat the request.
_ERRORS = (
    *("invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type"),
    *("invalid_scope", "access_denied", "temporarily_unavailable"),
)


def basic(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


@dataclass(frozen=True)
class Client:
    spec: OAuth2
    route: Route
    # With no headers.
    credentials: Credentials
    id: str
    secret: str = field(repr=False)


@dataclass(frozen=True, eq=False)
class Token:
    text: str = field(repr=False)
    renew_at: float
    retire_at: float


class Tokens:
    def __init__(self, client: Client, sending: transport.Transport, changed: Callable[[], None]) -> None:
        """`changed` is called when `failure` may have."""
        self.client, self._transport, self._changed = client, sending, changed
        self._clock = asyncio.get_running_loop().time
        self._token: Token | None = None
        self._fetching: asyncio.Task[None] | None = None
        # Of the last request: why it failed, when it ended, and how many in a row have failed.
        self.failure: GuardError | None = None
        self._ended, self._failures = -math.inf, 0

    async def get(self, refused: Token | None = None) -> Token:
        """`refused` is one that the service has turned away."""
        if self._token and (self._token is refused or self._clock() >= self._token.retire_at):
            self._token = None
        due = self._token is None or self._clock() >= self._token.renew_at
        if due and not (self.failure and self._clock() < self._ended + _REMEMBERED):
            self._begin()
        while self._token is None and self._fetching:
            # Whoever gives up must not take it from the others.
            await asyncio.shield(self._fetching)
        if self._token:
            return self._token
        if self.failure is None:
            # Another has had the new one refused already.
            return await self.get()
        raise GuardError(self.failure.reason, str(self.failure))

    def probe(self) -> bool:
        """Whether `failure` tells anything yet. It finds out if need be, but a success is never tested again."""
        untried = self._ended == -math.inf
        if untried or (0 < self._failures < _IDLE_TRIES and self._clock() >= self._ended + 2 * 2**self._failures):
            self._begin()
        return not untried

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    def _begin(self) -> None:
        self._fetching = self._fetching or asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        try:
            self._token, self.failure, self._failures = await self._fetch(), None, 0
        except GuardError as error:
            self.failure, self._failures = error, self._failures + 1
        finally:
            self._fetching, self._ended = None, self._clock()
        self._changed()

    async def _fetch(self) -> Token:
        client, spec, asked = self.client, self.client.spec, self._clock()
        form = {"grant_type": "client_credentials"} | ({"scope": " ".join(spec.scopes)} if spec.scopes else {})
        headers = {"Content-Type": FORM, "Accept": "application/json"}
        if spec.credentials_in == "body":
            form |= {"client_id": client.id, "client_secret": client.secret}
        else:
            headers["Authorization"] = basic(quote_plus(client.id), quote_plus(client.secret))
        credentials, body = replace(client.credentials, headers=headers), urlencode(form | spec.params).encode()
        try:
            async with asyncio.timeout(_TIMEOUT):
                response = await self._transport.exchange("POST", client.route, credentials, body)
        except transport.FAILURES as error:
            raise GuardError("TokenUnavailable", f"token_url: {transport.obstacle(error, f'{_TIMEOUT}s')}") from None
        text, life = _read(response.head.status, response.body)
        return Token(text, asked + life * _RENEW, asked + life * _RETIRE)


def _read(status: int, body: bytes) -> tuple[str, float]:
    """The token, and for how many seconds it is good."""
    data: values.Object = {}
    with suppress(values.BadValueError):
        data = found if isinstance(found := values.parse(body), dict) else {}
    text, life = data.get("access_token"), 0.0
    if status // 100 != 2 or not (isinstance(text, str) and text and text.isprintable()):
        code = data["error"] if data.get("error") in _ERRORS else None
        why = code or {2: "no access_token", 3: "a redirect is not followed"}.get(status // 100)
        reason = "TokenUnavailable" if status >= 500 or status in (408, 429) else "TokenRefused"
        raise GuardError(reason, f"token_url answered HTTP {status}" + (f": {why}" if why else ""))
    with suppress(ValueError, TypeError):
        # Some give it as text.
        life = float(data.get("expires_in", 0))
    return text, life if life > 0 else _LIFE
