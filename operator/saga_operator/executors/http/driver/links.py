"""A SagaConnection in use: its address, and its credentials, which are kept for a few seconds."""

import asyncio
import math
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

from saga_operator.api.connections import Basic, HttpConnection, OAuth2
from saga_operator.executors.http.driver.targets import Credentials, Proxy, Site, Targets
from saga_operator.executors.http.driver.tokens import Client, Token, Tokens, basic
from saga_operator.executors.http.driver.transport import Transport
from saga_operator.executors.http.rules.checks import NOT_ALLOWED
from saga_operator.executors.rules import connection_problems
from saga_operator.executors.slots import Limit
from saga_operator.runtime.store.connections import Connection
from saga_operator.runtime.store.guards import GuardError, tls_context
from saga_operator.runtime.store.store import Store

# For how many seconds what was read of its Secrets is used, and a failure to read them.
_FRESH, _FAILED = 5, 1


@dataclass(frozen=True)
class SignedIn:
    credentials: Credentials
    token: Token | None = None


class Link:
    """For one generation of a connection that is valid."""

    def __init__(
        self, store: Store, targets: Targets, sending: Transport, connection: Connection, spec: HttpConnection
    ) -> None:
        key, most = connection.key, store.settings.requests_per_service
        self.site = Site(key.namespace, spec.url or connection.address, spec.service)
        self.address = connection.address
        at_once = min(spec.concurrency or most, most)
        self.limit = Limit(key.namespace, f"connection {key.name}", at_once, spec.gap, spec.rate)
        self.is_limited = bool(spec.rate or spec.concurrency)
        self.tokens: Tokens | None = None
        self._store, self._targets, self._transport, self._key, self._spec = store, targets, sending, key, spec
        self._clock = asyncio.get_running_loop().time
        self._reading: asyncio.Task[Credentials] | None = None
        self._read_at, self._failed = -math.inf, False

    async def credentials(self, since: float = -math.inf) -> Credentials:
        """All but a token, as read lately, and no earlier than `since`. A crowd shares one reading."""
        age = self._clock() - self._read_at
        stale = self._reading and self._reading.done() and age >= (_FAILED if self._failed else _FRESH)
        if self._reading is None or stale or self._read_at < since:
            self._reading, self._read_at = asyncio.create_task(self._read()), self._clock()
            self._reading.add_done_callback(self._has_read)
        return self._reading.result() if self._reading.done() else await asyncio.shield(self._reading)

    async def sign_in(self, since: float = -math.inf, refused: Token | None = None) -> SignedIn:
        credentials = await self.credentials(since)
        if self.tokens is None:
            return SignedIn(credentials)
        token = await self.tokens.get(refused)
        headers = credentials.headers | {"Authorization": f"Bearer {token.text}"}
        return SignedIn(replace(credentials, headers=headers, secrets=[*credentials.secrets, token.text]), token)

    async def sign_in_again(self, refused: SignedIn) -> SignedIn | None:
        """After a 401 or 403. None if there is nothing else to try."""
        for since in (-math.inf, self._clock()):
            signed = await self.sign_in(since, refused.token)
            if signed.credentials != refused.credentials:
                return signed
        return None

    def _has_read(self, reading: asyncio.Task[Credentials]) -> None:
        failed = reading.cancelled() or reading.exception() is not None
        if failed != self._failed:
            self._failed = failed
            self._store.queue.add(self._key)

    async def _read(self) -> Credentials:
        spec, targets, namespace = self._spec, self._targets, self._key.namespace
        headers, secrets = await targets.headers(namespace, spec.headers)
        auth, proxy, ca = spec.auth, None, await targets.authority(namespace, spec.tls)
        if auth and auth.bearer:
            secrets.append(await targets.line(namespace, auth.bearer))
            headers["Authorization"] = f"Bearer {secrets[-1]}"
        if auth and auth.basic:
            headers["Authorization"] = await self._basic(auth.basic, secrets)
        if spec.proxy:
            login = await self._basic(spec.proxy.basic, secrets) if spec.proxy.basic else None
            proxy = Proxy((await targets.route_to(namespace, spec.proxy.url)).url, login)
        credentials = Credentials(
            tls_context(ca, await targets.certificate(namespace, spec.tls)), headers, secrets, proxy
        )
        if auth and auth.oauth2:
            client = await self._client(auth.oauth2, credentials, ca)
            secrets.append(client.secret)
            if self.tokens is None or self.tokens.client != client:
                self.tokens = Tokens(client, self._transport, partial(self._store.queue.add, self._key))
        return credentials

    async def _basic(self, login: Basic, secrets: list[str]) -> str:
        line = partial(self._targets.line, self._key.namespace)
        header = basic(await line(login.username), await line(login.password or ""))
        if login.password or not isinstance(login.username, str):
            secrets.append(header)
        return header

    async def _client(self, spec: OAuth2, own: Credentials, ca: bytes | None) -> Client:
        targets, namespace = self._targets, self._key.namespace
        route = await targets.route_to(namespace, spec.token_url)
        home = await targets.route(self.site, self.site.url(""))
        if spec.tls:
            tls = tls_context(await targets.authority(namespace, spec.tls))
        else:
            # The client certificate is for the connection's own origin.
            tls = own.tls if route.url.origin() == home.url.origin() else tls_context(ca)
        line = partial(targets.line, namespace)
        credentials = Credentials(tls, {}, [], own.proxy)
        return Client(spec, route, credentials, await line(spec.client_id), await line(spec.client_secret))


def refusal(connection: Connection, allowed_urls: tuple[str, ...]) -> GuardError | None:
    """Why it cannot be used as it is written."""
    if isinstance(connection.spec, str):
        return GuardError("Invalid", connection.spec)
    problems = connection_problems(connection.spec, connection.key.namespace, allowed_urls)
    if not problems:
        return None
    reason = "UrlNotAllowed" if problems[0].message.endswith(NOT_ALLOWED) else "Invalid"
    return GuardError(reason, "; ".join(map(str, problems[:5])))


class Links:
    def __init__(self, store: Store, targets: Targets, sending: Transport) -> None:
        self._store, self._make = store, partial(Link, store, targets, sending)
        self._known: WeakKeyDictionary[Connection, Link | GuardError] = WeakKeyDictionary()

    def of(self, connection: Connection) -> Link | GuardError:
        if connection not in self._known:
            spec = None if isinstance(connection.spec, str) else connection.spec.http
            why = refusal(connection, self._store.settings.allowed_urls)
            usable = self._make(connection, spec) if spec and not why else None
            self._known[connection] = usable or why or GuardError("Invalid", "it has no http")
        return self._known[connection]

    def named(self, namespace: str, name: str) -> Link:
        if (connection := self._store.connections.get(namespace, name)) is None:
            message = f"there is no SagaConnection {name} in namespace {namespace}"
            raise GuardError("ConnectionNotFound", message, counts=False)
        if isinstance(link := self.of(connection), GuardError):
            raise GuardError("ConnectionNotReady", f"SagaConnection {name}: {link}", counts=False)
        return link

    def close(self) -> None:
        for link in self._known.values():
            if isinstance(link, Link) and link.tokens:
                link.tokens.close()
