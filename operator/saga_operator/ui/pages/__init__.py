"""All that a person sees. A handler reads and acts through its request's `Viewer`, and nothing else."""

from aiohttp import web

from saga_operator.ui.pages import actions, lists, rendering, run, sagas

_RUN, _SAGA = "/runs/{namespace}/{name}", "/sagas/{namespace}/{name}"
_ERRORS = {
    400: "That was not understood",
    401: "Sign in to go on",
    403: "You may not see or do this",
    404: "Not found",
    409: "That has changed",
    503: "The cluster is away",
}


def routes() -> list[web.RouteDef]:
    rendering.compile_templates()
    return [
        web.get("/", lists.attention),
        web.get("/runs", lists.runs),
        web.get(_RUN, run.page),
        web.get(f"{_RUN}/json", run.raw),
        web.get(f"{_RUN}/children", lists.children),
        web.get(f"{_RUN}/actions/{{verb}}", actions.confirm),
        web.post(f"{_RUN}/actions/{{verb}}", actions.act),
        web.get("/sagas", sagas.every),
        web.get(_SAGA, sagas.page),
        web.post(_SAGA, sagas.start),
        web.get(f"{_SAGA}/json", sagas.raw),
        web.get("/static/{file}", rendering.static),
    ]


def error_page(request: web.Request, status: int, message: str, heading: str | None = None) -> web.Response:
    # The page that was asked for comes by itself once it can.
    live = rendering.Live("") if status == 503 and request.method == "GET" else None
    heading = heading or _ERRORS.get(status, "Something went wrong")
    return rendering.render(request, "error.html", status, live, heading=heading, message=message, code=status)
