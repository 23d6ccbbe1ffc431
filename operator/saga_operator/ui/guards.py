"""What a request must be before anything reads it, and the headers that every answer has."""

import asyncio
from collections.abc import Collection

from aiohttp import web
from yarl import URL

from saga_operator.ui.errors import ForbiddenError, InvalidError, TooLargeError, WrongHostError, WrongTypeError

# Room for the largest input, as a form spells it.
BODY_LIMIT = 1_000_000
_BODY_TIMEOUT = 30
_BODIES = ("application/x-www-form-urlencoded", "application/json")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # With `no-referrer`, a browser would send a form's Origin as null.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Server": "saga",
}


def origin_of(request: web.Request, origins: Collection[URL]) -> URL:
    """Any other name may be one that someone else's page has pointed at this server."""
    host = request.headers.get("Host", "").lower()
    for origin in origins:
        if host in (origin.host_port_subcomponent, f"{origin.host_subcomponent}:{origin.port}"):
            return origin
    raise WrongHostError("this server does not answer to that host name")


def check_sender(request: web.Request, origin: URL) -> None:
    """Another site, a sibling subdomain or another port may link to a page, and do no more."""
    reads, site = request.method in ("GET", "HEAD"), request.headers.get("Sec-Fetch-Site")
    if reads and (request.headers.get("Sec-Fetch-Mode"), request.headers.get("Sec-Fetch-Dest")) == _LINK:
        return
    if site not in (None, "same-origin", "none") or request.headers.get("Origin", reads and str(origin)) != str(origin):
        raise ForbiddenError(f"requests are taken only from pages of {origin}")


_LINK = ("navigate", "document")


async def read_body(request: web.Request) -> None:
    """Before any right is asked for, so that a slow sender cannot act on an old answer."""
    if request.method in ("GET", "HEAD"):
        return
    if request.content_type not in _BODIES or (request.charset or "utf-8").lower() != "utf-8":
        raise WrongTypeError(f"the body must be {' or '.join(_BODIES)}, in UTF-8")
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            (await request.read()).decode()
    except web.HTTPRequestEntityTooLarge:
        raise TooLargeError(f"the body is over {BODY_LIMIT:,} bytes") from None
    except (TimeoutError, UnicodeDecodeError, web.RequestPayloadError, ConnectionError):
        raise InvalidError("the body is cut short, or is not UTF-8") from None


def own_path(wanted: str | None) -> str:
    """Where to send a browser that asked for `wanted`: never to another site."""
    plain = wanted and wanted.isascii() and wanted.isprintable() and len(wanted) <= 1500 and "\\" not in wanted
    return wanted if wanted and plain and wanted.startswith("/") and not wanted.startswith(("//", "/auth/")) else "/"
