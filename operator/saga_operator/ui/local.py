"""Signs in the one person who started `saga ui`, by a key that only their terminal shows."""

import hashlib
import secrets
from collections.abc import Callable, Collection

from aiohttp import web
from yarl import URL

from saga_operator.ui.errors import SignedOutError
from saga_operator.ui.guards import own_path
from saga_operator.ui.rights import Person
from saga_operator.ui.sign_in import SignedIn, SignIn, redirect

# Not `key`, by which runs are searched.
_KEY = "one-time-key"


class KeySignIn(SignIn):
    def __init__(self, origin: URL, person: Person, show: Callable[[URL], None]) -> None:
        """`show` is given the address of each new key."""
        self.origins: Collection[URL] = (origin,)
        self._origin, self._person, self._show = origin, person, show
        # Browsers keep cookies by host, not by port.
        self._cookie = f"saga-{origin.port}"
        # Of digests, so that the time of a look-up tells nothing.
        self._key = b""
        self._sessions: set[bytes] = set()

    def routes(self) -> list[web.RouteDef]:
        return []

    def new_key(self) -> None:
        self._key = _digest(key := secrets.token_urlsafe(24))
        self._show(self._origin.with_path("/").with_query({_KEY: key}))

    async def identify(self, request: web.Request) -> SignedIn:
        if request.method == "GET" and _digest(request.query.get(_KEY, "")) == self._key:
            self.new_key()
            self._sessions.add(_digest(session := secrets.token_urlsafe(32)))
            onward = redirect(own_path(str(request.rel_url.without_query_params(_KEY))))
            onward.set_cookie(self._cookie, session, httponly=True, samesite="Lax")
            raise onward
        if _digest(request.cookies.get(self._cookie, "")) not in self._sessions:
            raise SignedOutError("open the address that `saga ui` printed last; each works once")
        return SignedIn(self._person, lambda: True)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
