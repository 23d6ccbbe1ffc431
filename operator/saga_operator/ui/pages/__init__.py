"""The pages."""

from aiohttp import web

from saga_operator.ui.viewer import viewer_of
from saga_operator.view.source import RunFilter


def routes() -> list[web.RouteDef]:
    return [web.get("/", _newest)]


def error_page(request: web.Request, status: int, message: str) -> web.Response:
    return web.Response(status=status, text=f"{message}\n")


async def _newest(request: web.Request) -> web.Response:
    found = await viewer_of(request).search(RunFilter(parts=False))
    return web.Response(text="".join(f"{row.run.namespace}/{row.run.name} {row.run.phase}\n" for row in found.rows))
