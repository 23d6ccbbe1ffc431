"""`POST /namespaces/<ns>/events`. A 2xx means stored; a 4xx that sending it again cannot help; a 503 that it may."""

import asyncio
import logging
import re
import signal
import ssl

from aiohttp import web

from saga_operator.api import values
from saga_operator.api.values import Object
from saga_operator.cloud_events import messages
from saga_operator.cloud_events.messages import RefusedError
from saga_operator.gateway.store import store, store_copy
from saga_operator.kube.api import ApiError
from saga_operator.kube.client import Client
from saga_operator.kube.connection import Connection
from saga_operator.kube.starting import past_start

log = logging.getLogger(__name__)

# Room for the largest data, indented or in base64.
BODY_LIMIT = 1_000_000
_BODY_TIMEOUT = 30
_CLIENT = web.AppKey("client", Client)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "30"}, 503: {"Retry-After": "2"}}


def application(client: Client) -> web.Application:
    """`client` must carry no credentials."""
    app = web.Application(client_max_size=BODY_LIMIT)
    app[_CLIENT] = client
    app.router.add_post("/namespaces/{namespace}/events", _receive)
    app.router.add_get("/healthz", _healthy)
    app.router.add_post("/{rest:.*}", _misdirected)
    return app


async def serve(
    kubeconfig: str | None, context: str | None, host: str | None, port: int, tls: ssl.SSLContext | None
) -> None:
    connection = await Connection.load(kubeconfig, context, anonymous=True)
    stop = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    async with Client(connection) as client:
        runner = web.AppRunner(application(client), access_log=None, shutdown_timeout=20)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
            log.info("listening on port %d", runner.addresses[0][1])
            await stop.wait()
        finally:
            await runner.cleanup()


async def _healthy(_request: web.Request) -> web.Response:
    # Not tied to the API server: while that is away, senders need the gateway's 503.
    return web.Response(text="ok\n")


async def _misdirected(request: web.Request) -> web.Response:
    return _refuse(request, RefusedError(404, "events go to /namespaces/<namespace>/events"))


async def _receive(request: web.Request) -> web.Response:
    try:
        credentials, namespace = _credentials(request), _namespace(request)
        spec = messages.spec_of(messages.read(request.headers, await _body(request)))
        headers = await _store_as_sender(request.app[_CLIENT], namespace, spec, credentials)
    except RefusedError as refusal:
        return _refuse(request, refusal)
    except ApiError as error:
        return _refuse(request, _for_sender(error))
    # No body: a broker takes one for a reply event.
    return web.Response(status=202, headers=headers)


async def _store(client: Client, namespace: str, spec: Object, credentials: Object) -> dict[str, str]:
    """The answer's headers."""
    stored = await store(client, namespace, spec, credentials)
    headers = {"Saga-Event": stored.name, "Saga-Duplicate": values.compact(stored.duplicate)}
    if stored.duplicate:
        # The sender need not be allowed to read, so there is no comparing this with the first.
        headers["Saga-Copy"] = (await store_copy(client, namespace, spec, credentials)).name
    return headers


async def _store_as_sender(client: Client, namespace: str, spec: Object, credentials: Object) -> dict[str, str]:
    return await past_start(client, lambda: _store(client, namespace, spec, credentials), credentials)


def _credentials(request: web.Request) -> dict[str, str]:
    found = re.fullmatch(r"(?i:Bearer) +([!-~]+)", request.headers.get("Authorization", "").strip())
    if not found:
        raise RefusedError(401, "send Authorization: Bearer <token>, with a token that may create sagaevents")
    return {"Authorization": f"Bearer {found[1]}"}


def _namespace(request: web.Request) -> str:
    namespace = request.match_info["namespace"]
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise RefusedError(404, f"{namespace!r} is not the name of a namespace")
    return namespace


async def _body(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise RefusedError(413, f"the body is over {BODY_LIMIT:,} bytes") from None
    except TimeoutError:
        raise RefusedError(408, f"the body did not arrive in {_BODY_TIMEOUT}s") from None
    except (web.RequestPayloadError, ConnectionError):
        raise RefusedError(400, "the body is cut short, or does not fit its Content-Encoding") from None


def _for_sender(error: ApiError) -> RefusedError:
    if error.status == 401:
        return RefusedError(401, "the API server does not accept the token")
    if error.status == 403:
        # A full quota empties again, and a broker drops what gets a 403.
        quota = re.search(r"forbidden: (exceeded|status unknown for) quota", error.message)
        return RefusedError(429 if quota else 403, error.message)
    if error.invalid:
        return RefusedError(413 if error.status == 413 else 400, error.message)
    # Any other 404 is a missing CRD, which is not the sender's fault.
    if error.status == 404 and error.message.startswith("namespaces "):
        return RefusedError(404, error.message)
    return RefusedError(503, f"the event may not be stored; send it again: {error.message}")


def _refuse(request: web.Request, refusal: RefusedError) -> web.Response:
    message = values.clip(str(refusal), 1000)
    level = logging.WARNING if refusal.status >= 500 else logging.INFO
    log.log(level, "answered %d to %s for %r: %r", refusal.status, request.remote, request.path[:100], message)
    return web.json_response({"message": message}, status=refusal.status, headers=_HEADERS.get(refusal.status))
