"""Sends one request of an attempt, signed in and in its turn, and reads the answer."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC
from email.utils import parsedate_to_datetime
from string import punctuation
from urllib.parse import quote

from yarl import URL

from saga_operator.api.base import seconds
from saga_operator.api.executors.http import Http
from saga_operator.executors import envelope
from saga_operator.executors.attempts import Answered
from saga_operator.executors.http.driver.bodies import with_body, with_details
from saga_operator.executors.http.driver.links import Link, Links, SignedIn
from saga_operator.executors.http.driver.targets import Credentials, Route, Site, Targets
from saga_operator.executors.http.driver.transport import Response, Transport
from saga_operator.executors.http.rules import HttpPayload, wire
from saga_operator.executors.in_process import Request
from saga_operator.executors.slots import Slots
from saga_operator.runtime.store.guards import GuardError, tls_context
from saga_operator.runtime.store.store import Store

# Where several are given, the first tells of the work and the later ones of its product.
_POINTERS = ("Operation-Location", "Azure-AsyncOperation", "Location", "Content-Location")
_LONGEST_WAIT = 86400
# These are about the command. On a poll, they could bring its first answer again, or none.
_NOT_FOR_POLLS = ("idempotency-key", "ce-", "content-", "if-")


@dataclass
class Call:
    """The command's own request, or a poll."""

    request: Request
    # Of its slot.
    holder: Hashable
    site: Site
    link: Link | None
    url: URL
    is_poll: bool = False
    # Its bytes have begun to leave.
    departed: bool = False

    @property
    def http(self) -> Http:
        assert self.request.send.task.http
        return self.request.send.task.http

    @property
    def payload(self) -> HttpPayload:
        assert isinstance(self.request.send.payload, HttpPayload)
        return self.request.send.payload

    def depart(self, *, departed: bool = True) -> None:
        self.departed = departed
        if not self.is_poll:
            self.request.departures = int(departed)


class Sender:
    def __init__(self, store: Store, slots: Slots) -> None:
        self._store, self._slots, self._transport = store, slots, Transport()
        self.targets = Targets(store)
        self.links = Links(store, self.targets, self._transport)

    async def close(self) -> None:
        self.links.close()
        await self._transport.close()

    def locate(self, namespace: str, http: Http) -> tuple[Site, Link | None]:
        link = self.links.named(namespace, http.connection) if http.connection else None
        return link.site if link else Site.of(namespace, http), link

    def call(self, request: Request, holder: Hashable) -> Call:
        """The command's own."""
        send = request.send
        assert send.task.http and isinstance(send.payload, HttpPayload)
        site, link = self.locate(request.run.namespace, send.task.http)
        if link and link.address != send.address:
            message = f"connection {send.task.http.connection} has changed its address to {link.address}"
            raise GuardError("ConnectionChanged", message, counts=False)
        return Call(request, holder, site, link, site.url(send.payload.path))

    async def own_credentials(self, namespace: str, http: Http) -> Credentials:
        """The step's, which are read at each send."""
        headers, secrets = await self.targets.headers(namespace, http.headers)
        return Credentials(tls_context(await self.targets.authority(namespace, http.tls)), headers, secrets)

    async def send(self, call: Call) -> tuple[Answered, str | None]:
        """The answer, and where it says to ask. Raises GuardError, or one of the transport's failures."""
        http, link = call.http, call.link
        route = await self.targets.route(call.site, call.url)
        own = await self.own_credentials(call.site.namespace, http)
        signed = await link.sign_in() if link else None
        response, secrets = await self._exchange(call, route, own, signed)
        refused = response.head.status in {401, 403}.difference(http.success_codes or ())
        if link and signed and refused and not _signs_in_itself(call, own):
            # It was turned away at the door, so the attempt has still had no effect.
            call.depart(departed=False)
            if signed := await link.sign_in_again(signed):
                response, more = await self._exchange(call, route, own, signed)
                secrets += more
        return self._read(call, response, secrets)

    async def _exchange(
        self, call: Call, route: Route, own: Credentials, signed: SignedIn | None
    ) -> tuple[Response, list[str]]:
        shared = signed.credentials if signed else replace(own, headers={}, secrets=[])
        headers = wire.merged(_usual_headers(call), shared.headers, own.headers, call.payload.headers)
        method, body = call.http.method, call.payload.body
        if call.is_poll:
            method, body = "GET", None
            headers = {name: value for name, value in headers.items() if not name.lower().startswith(_NOT_FOR_POLLS)}
        await self._slots.depart(call.holder)
        call.request.since = asyncio.get_running_loop().time()
        async with asyncio.timeout(seconds(call.http.timeout)):
            credentials = replace(shared, headers=headers)
            response = await self._transport.exchange(method, route, credentials, body, call.depart)
        return response, [*shared.secrets, *own.secrets]

    def _read(self, call: Call, response: Response, secrets: list[str]) -> tuple[Answered, str | None]:
        send, head = call.request.send, response.head
        pointer = next((head.headers[name] for name in _POINTERS if name in head.headers), None)
        retry_after = self._retry_after(head.headers.get("Retry-After", ""))
        answer = Answered(send.name, code=head.status, points_on=pointer is not None, retry_after=retry_after)
        answer = with_body(answer, response.body, head.content_type, head.charset, secrets)
        # A verify's answer may be judged in its step's place.
        if send.task.judging or send.direction == "verify" or call.http.poll:
            answer = with_details(answer, head.raw_headers, response.body, head.charset, secrets)
        # Bytes that are not UTF-8 come as surrogates, which cannot be stored.
        return answer, pointer and quote(pointer, safe=punctuation, errors="surrogateescape")

    def _retry_after(self, header: str) -> float:
        with suppress(ValueError, OverflowError):
            if header.isdigit():
                return min(int(header), _LONGEST_WAIT)
            when = parsedate_to_datetime(header)
            return min((when.replace(tzinfo=when.tzinfo or UTC) - self._store.now()).total_seconds(), _LONGEST_WAIT)
        return 0


def _signs_in_itself(call: Call, own: Credentials) -> bool:
    return any(name.lower() == "authorization" for name in (*own.headers, *call.payload.headers))


def _usual_headers(call: Call) -> dict[str, str]:
    attributes = {f"ce-{name}": value for name, value in envelope.attributes(call.request).items()}
    return {"Content-Type": wire.usual_type(call.http)} | envelope.headers(call.request) | attributes
