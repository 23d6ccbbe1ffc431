"""The web server. A request passes the guards, and is signed in, before it reaches a page."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from saga_operator.kube.api import ApiError
from saga_operator.ui import guards
from saga_operator.ui.errors import UiError, WrongHostError, explained
from saga_operator.ui.pages import error_page, routes
from saga_operator.ui.sign_in import SignIn
from saga_operator.ui.viewer import VIEWER, Shared, Viewer
from saga_operator.view.source import SourceError

log = logging.getLogger(__name__)

_SHARED, _SIGN_IN = web.AppKey("shared", Shared), web.AppKey[SignIn]("sign_in")
_PROBES = ("/healthz", "/readyz")
_OPEN = ("/static/", "/auth/")


def application(shared: Shared, sign_in: SignIn) -> web.Application:
    app = web.Application(client_max_size=guards.BODY_LIMIT, middlewares=[_errors, _admit])
    app[_SHARED], app[_SIGN_IN] = shared, sign_in
    app.add_routes([*(web.get(probe, _probe) for probe in _PROBES), *sign_in.routes(), *routes()])
    app.on_response_prepare.append(_add_headers)
    return app


def _route(request: web.Request) -> str:
    """As it was declared, so that no spelling of a path can pass for another."""
    resource = request.match_info.route.resource
    return resource.canonical if resource else ""


async def _probe(request: web.Request) -> web.Response:
    # Once ready, always: while the API server is away, people need the page that says so.
    ready = request.path == "/healthz" or request.app[_SHARED].cache.listed
    return web.Response(status=200 if ready else 503, text="ok\n" if ready else "runs are not read yet\n")


@web.middleware
async def _admit(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A kubelet asks by the pod's address.
    if (route := _route(request)) in _PROBES:
        return await handler(request)
    sign_in = request.app[_SIGN_IN]
    guards.check_sender(request, guards.origin_of(request, sign_in.origins))
    await guards.read_body(request)
    if not f"{route}/".startswith(_OPEN):
        signed_in = await sign_in.identify(request)
        request[VIEWER] = Viewer(request.app[_SHARED], signed_in.person, signed_in.still)
    return await handler(request)


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except WrongHostError as error:
        return web.Response(status=error.status, text=f"{error}\n")
    except UiError as error:
        return error_page(request, error.status, str(error), error.heading)
    except (ApiError, SourceError) as error:
        status, message = explained(error).status, str(explained(error))
    except web.HTTPError as error:
        status, message = error.status, "there is no such page" if error.status == 404 else error.text or error.reason
    except web.HTTPException:
        raise
    except Exception:
        log.exception("%s %r failed", request.method, request.path[:200])
        status, message = 500, "this page failed; the log of `saga ui` says why"
    return error_page(request, status, message)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(guards.HEADERS)
    if not f"{_route(request)}/".startswith("/static/"):
        response.headers["Cache-Control"] = "no-store"
