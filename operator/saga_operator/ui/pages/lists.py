"""The lists of runs: those that need a person, those that a search finds, and a run's children."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from aiohttp import web

from saga_operator.api.phases import Phase
from saga_operator.ui.errors import InvalidError
from saga_operator.ui.pages.rendering import Live, Paged, address, next_version, page_number, render
from saga_operator.ui.search import Found
from saga_operator.ui.viewer import viewer_of
from saga_operator.view import selectors
from saga_operator.view.source import RunFilter

_CHILDREN = 100
_FILTERS = ("key", "namespace", "saga", "phase", "labels", "within", "trace", "since", "until")
_WITHIN = {
    "1h": ("In the last hour", timedelta(hours=1)),
    "1d": ("In the last day", timedelta(days=1)),
    "7d": ("In the last week", timedelta(days=7)),
    "30d": ("In the last 30 days", timedelta(days=30)),
}


async def attention(request: web.Request) -> web.Response:
    viewer, namespace = viewer_of(request), request.query.get("namespace") or None
    live = Live(await next_version(request, namespace))
    found, namespaces = await viewer.attention(namespace), await viewer.namespaces()
    return render(request, "attention.html", live=live, found=found, namespaces=namespaces, namespace=namespace)


async def runs(request: web.Request) -> web.Response:
    viewer, query = viewer_of(request), request.query
    filters = {name: query[name].strip() for name in _FILTERS if query.get(name, "").strip()}
    if text := query.get("find", "").strip():
        filters["trace" if re.fullmatch("[0-9a-f]{32}", text) else "key"] = text
    # A form sends its empty fields too, and an address is for passing on.
    if text or "" in query.values():
        raise web.HTTPSeeOther(address("runs", **filters))
    live, found, problem = None, Found([]), None
    try:
        wanted = _search(filters)
        version = await next_version(request, wanted.namespace)
        found, live = await viewer.search(wanted, after=query.get("after")), Live(version)
    except InvalidError as error:
        problem = str(error)
    within = {value: words for value, (words, _) in _WITHIN.items()}
    shown: dict[str, object] = {"found": found, "filters": filters, "problem": problem, "within": within}
    shown["comma"] = selectors.comma_hint(filters.get("labels", ""))
    return render(request, "runs.html", 400 if problem else 200, live, namespaces=await viewer.namespaces(), **shown)


async def children(request: web.Request) -> web.Response:
    namespace, name = request.match_info["namespace"], request.match_info["name"]
    live, number = Live(await next_version(request, namespace, name)), page_number(request, "page")
    found = await viewer_of(request).children(
        namespace, name, uid=request.query.get("uid"), start=(number - 1) * _CHILDREN, limit=_CHILDREN
    )
    paged = Paged(found.rows, number, _CHILDREN, found.total)
    return render(request, "children.html", live=live, namespace=namespace, name=name, paged=paged)


def _search(filters: Mapping[str, str]) -> RunFilter:
    phase, within = filters.get("phase"), filters.get("within")
    if phase and phase not in list(Phase):
        raise InvalidError(f"phase: give one of {', '.join(Phase)}")
    if within and within not in _WITHIN:
        raise InvalidError(f"within: give one of {', '.join(_WITHIN)}")
    starts = (_time(filters, "since"), datetime.now(UTC) - _WITHIN[within][1] if within else None)
    return RunFilter(
        namespace=filters.get("namespace"),
        saga=filters.get("saga"),
        phases=frozenset([Phase(phase)] if phase else []),
        labels=filters.get("labels"),
        key=filters.get("key"),
        trace_id=filters.get("trace"),
        since=max(filter(None, starts), default=None),
        # A trace ID can be a branch's or an item's.
        parts="trace" in filters,
        until=_time(filters, "until"),
    )


def _time(filters: Mapping[str, str], name: str) -> datetime | None:
    if name not in filters:
        return None
    try:
        time = datetime.fromisoformat(filters[name])
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidError(f"{name}: give a time such as 2026-03-01T14:30") from None
