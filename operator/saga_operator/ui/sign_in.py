"""How the server learns who a request is from."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from aiohttp import web
from yarl import URL

from saga_operator.ui.rights import Person


@dataclass(frozen=True)
class SignedIn:
    person: Person
    # Whether they still are, for a request that has waited.
    still: Callable[[], bool]


class SignIn(Protocol):
    # Where browsers reach the server.
    origins: Collection[URL]

    def routes(self) -> list[web.RouteDef]:
        """Below /auth/, which is open to everyone."""

    async def identify(self, request: web.Request) -> SignedIn:
        """Raises SignedOutError, or a redirect that signs the browser in."""


def redirect(where: str) -> web.HTTPSeeOther:
    return web.HTTPSeeOther(URL(where, encoded=True))
