"""Signs people in through their OpenID Connect provider, and out again."""

import logging
import secrets
import time
from collections.abc import Collection

from aiohttp import web
from cachetools import TTLCache
from yarl import URL

from saga_operator.api.values import Object, clip
from saga_operator.ui.cookies import SealedCookies
from saga_operator.ui.errors import SignedOutError
from saga_operator.ui.guards import own_path
from saga_operator.ui.oidc import Provider, Registration
from saga_operator.ui.rights import Person
from saga_operator.ui.sign_in import SignedIn, SignIn, redirect

log = logging.getLogger(__name__)

CALLBACK = "/auth/callback"
_SESSION, _BEGUN = "session", "sign-in-"
# How long the provider's pages may take, and in how many tabs at once.
_SIGNING_IN, _TABS = 900, 4
_REMEMBERED = 100_000


class TeamSignIn(SignIn):
    def __init__(self, origin: URL, registration: Registration, key: str, lifetime: float) -> None:
        self.origins: Collection[URL] = (origin,)
        self._provider, self._lifetime = Provider(registration, str(origin.with_path(CALLBACK))), lifetime
        # A name means nothing once the provider or a prefix has changed.
        context = repr((origin, registration.naming, registration.client_id))
        self._cookies = SealedCookies(key, context, secure=origin.scheme == "https")
        self._signed_out: TTLCache[str, bool] = TTLCache(_REMEMBERED, lifetime)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(CALLBACK, self._come_back, allow_head=False),
            web.post("/auth/sign-out", self._sign_out),
            web.get("/auth/signed-out", self._say_signed_out),
        ]

    async def identify(self, request: web.Request) -> SignedIn:
        if (session := self._cookies.get(request, _SESSION)) and self._lasts(session):
            return SignedIn(Person(session["user"], tuple(session["groups"])), lambda: self._lasts(session))
        if request.method == "GET" and _opens_a_page(request):
            raise await self._begin(request)
        raise SignedOutError("your session has ended; sign in again")

    def _lasts(self, session: Object) -> bool:
        return time.time() < session["expires"] and session["id"] not in self._signed_out

    async def _begin(self, request: web.Request) -> web.HTTPException:
        begun = await self._provider.begin()
        url = begun.pop("url")
        onward: web.HTTPException = redirect(url)
        if request.headers.get("Sec-Fetch-Site") == "same-origin":
            # It may be a form's, which `form-action` forbids to be redirected to another site.
            onward = web.HTTPOk(headers={"Refresh": f"0; url={url}"}, text="Signing in\n")
        for name in [name for name in self._cookies.names(request) if name.startswith(_BEGUN)][: 1 - _TABS]:
            if name.removeprefix(_BEGUN).isalnum() and name.isascii():
                self._cookies.remove(onward, name)
        self._cookies.set(onward, _BEGUN + begun["state"], begun | {"path": own_path(request.raw_path)}, _SIGNING_IN)
        return onward

    async def _come_back(self, request: web.Request) -> web.Response:
        # Only the browser that began with this state holds a cookie of its name.
        name = _BEGUN + request.query.get("state", "")
        if not (begun := self._cookies.get(request, name)):
            raise SignedOutError("this sign-in took too long, or did not begin in this browser; sign in again")
        if not (code := request.query.get("code")):
            why = request.query.get("error_description") or request.query.get("error") or "it sent no code"
            raise SignedOutError(f"the provider did not sign you in: {clip(why, 300)}")
        person = await self._provider.finish(code, begun)
        onward = redirect(begun["path"])
        session = {"id": secrets.token_urlsafe(12), "user": person.name, "groups": list(person.groups)}
        self._cookies.remove(onward, name)
        self._cookies.set(onward, _SESSION, session, self._lifetime)
        log.info("%s signed in, with %d groups", person.name, len(person.groups))
        raise onward

    async def _sign_out(self, request: web.Request) -> web.Response:
        if session := self._cookies.get(request, _SESSION):
            self._signed_out[session["id"]] = True
            log.info("%s signed out", session["user"])
        # Any other page would sign them in again at once.
        onward = redirect("/auth/signed-out")
        self._cookies.remove(onward, _SESSION)
        raise onward

    async def _say_signed_out(self, _request: web.Request) -> web.Response:
        raise SignedOutError("you have signed out here, though not at your identity provider")


def _opens_a_page(request: web.Request) -> bool:
    """A script cannot follow the way to the provider."""
    mode = request.headers.get("Sec-Fetch-Mode")
    return mode == "navigate" if mode else "text/html" in request.headers.get("Accept", "")
