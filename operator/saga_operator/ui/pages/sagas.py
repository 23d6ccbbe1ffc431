"""The list of sagas, a saga's page, and the start of a run."""

from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from saga_operator.api.schedules import ScheduleStatus
from saga_operator.kube.api import ApiError
from saga_operator.ui.errors import ConflictError, ForbiddenError, InvalidError, explained
from saga_operator.ui.pages import failure_paths, forms, rendering
from saga_operator.ui.pages.rendering import Live, Paged, address, next_version, page_number, render
from saga_operator.ui.sagas import Saga
from saga_operator.ui.viewer import viewer_of
from saga_operator.view.source import RunFilter

_SAGAS, _PATHS, _LATEST = 100, 200, 5


async def every(request: web.Request) -> web.Response:
    viewer, namespace, live = viewer_of(request), request.query.get("namespace") or None, None
    # News is for those who may list runs.
    with suppress(ForbiddenError):
        live = Live(await next_version(request, namespace))
    paged = Paged.of(await viewer.sagas(namespace), page_number(request, "page"), _SAGAS)
    return render(
        request, "sagas.html", live=live, paged=paged, namespace=namespace, namespaces=await viewer.namespaces()
    )


async def page(request: web.Request) -> web.Response:
    version = None
    with suppress(ForbiddenError):
        version = await next_version(request, request.match_info["namespace"])
    return await _page(request, await _saga(request, request.query), version)


async def raw(request: web.Request) -> web.Response:
    return rendering.as_stored((await _saga(request, request.query)).definition.object)


async def start(request: web.Request) -> web.Response:
    typed = await forms.posted(request)
    saga = await _saga(request, typed)
    definition, name = saga.definition, typed.get("name", "").strip() or None
    try:
        given = forms.value_of(forms.fields(definition.input_schema if saga.plan else None), typed)
        row = await viewer_of(request).start(
            saga.namespace, definition.name, given, version=definition.version, name=name
        )
    except (InvalidError, ConflictError, ApiError) as failure:
        error = explained(failure) if isinstance(failure, ApiError) else failure
        if not isinstance(error, InvalidError | ConflictError):
            raise
        return await _page(request, saga, None, error.status, typed, str(error))
    raise web.HTTPSeeOther(address("runs", saga.namespace, row.run.name))


async def _saga(request: web.Request, chosen: Mapping[str, str]) -> Saga:
    where = request.match_info
    return await viewer_of(request).saga(where["namespace"], where["name"], chosen.get("version") or None)


async def _page(
    request: web.Request,
    saga: Saga,
    version: str | None,
    status: int = 200,
    typed: Mapping[str, str] | None = None,
    problem: str | None = None,
) -> web.Response:
    viewer, definition, plan, latest = viewer_of(request), saga.definition, saga.plan, None
    with suppress(ForbiddenError):
        latest = await viewer.search(RunFilter(saga.namespace, definition.name, parts=False), limit=_LATEST)
    table = await failure_paths.table(plan, saga.catalog, saga.namespace) if plan else None
    schedule = definition.object.get("status", {}).get("schedule")
    may_start = plan and not saga.why_not_startable and await viewer.may_start(saga.namespace)
    return render(
        request,
        "saga.html",
        status,
        None if version is None else Live(version, rendering.BRISK if plan and not table else rendering.IDLE),
        saga=saga,
        schedule=ScheduleStatus.model_validate(schedule, extra="ignore") if schedule else None,
        table=table,
        paths=Paged.of(table.rows if table else [], page_number(request, "page"), _PATHS),
        latest=latest,
        fields=forms.fields(definition.input_schema) if may_start else None,
        typed=typed or {},
        problem=problem,
    )
