"""Cookies that only the UI's replicas can read or make, so that they need share nothing but a key."""

import hmac
import json
import time
import zlib
from base64 import urlsafe_b64encode

from aiohttp import web
from cryptography.fernet import Fernet, InvalidToken

from saga_operator.api.values import Object
from saga_operator.ui.errors import ForbiddenError

# A browser keeps 4,096 bytes in one cookie, and proxies take about 8,000 in one header.
_PART, _PARTS = 3600, 2


class SealedCookies:
    def __init__(self, key: str, context: str, *, secure: bool) -> None:
        """A cookie that was made in another `context` does not open."""
        self._fernet = Fernet(urlsafe_b64encode(hmac.digest(key.encode(), context.encode(), "sha256")))
        # No sibling subdomain can set a cookie with this prefix.
        self._secure, self._prefix = secure, "__Host-saga-" if secure else "saga-"

    def set(self, response: web.StreamResponse, name: str, value: Object, seconds: float) -> None:
        content = json.dumps(value | {"name": name, "expires": time.time() + seconds})
        sealed = self._fernet.encrypt(zlib.compress(content.encode())).decode().rstrip("=")
        if len(sealed) > _PART * _PARTS:
            raise ForbiddenError("you are in more groups than a cookie holds; have the provider send fewer")
        for index, cookie in enumerate(self._parts(name)):
            part = sealed[index * _PART :][:_PART]
            self._put(response, cookie, part, int(seconds) + 1 if part else 0)

    def get(self, request: web.Request, name: str) -> Object | None:
        """With its `expires`, which has not passed."""
        sealed = "".join(request.cookies.get(cookie, "") for cookie in self._parts(name))
        try:
            value: Object = json.loads(zlib.decompress(self._fernet.decrypt(sealed + "=" * (-len(sealed) % 4))))
        except (InvalidToken, ValueError):
            return None
        return value if value["name"] == name and time.time() < value["expires"] else None

    def names(self, request: web.Request) -> list[str]:
        """Oldest first, as browsers send them."""
        ours = (cookie for cookie in request.cookies if cookie.startswith(self._prefix) and cookie.endswith(".0"))
        return [cookie[len(self._prefix) : -2] for cookie in ours]

    def remove(self, response: web.StreamResponse, name: str) -> None:
        for cookie in self._parts(name):
            self._put(response, cookie, "", 0)

    def _parts(self, name: str) -> list[str]:
        return [f"{self._prefix}{name}.{index}" for index in range(_PARTS)]

    def _put(self, response: web.StreamResponse, cookie: str, text: str, seconds: int) -> None:
        # With Strict, a link in a notification would arrive without it.
        response.set_cookie(cookie, text, max_age=seconds, httponly=True, secure=self._secure, samesite="Lax")
