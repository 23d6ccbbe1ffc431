"""A run's page."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from aiohttp import web

from saga_operator.api.phases import Phase
from saga_operator.ui.pages import actions, rendering, step, steps, verdict
from saga_operator.ui.pages.rendering import Live, Paged, page_number
from saga_operator.ui.viewer import viewer_of
from saga_operator.view import changes, history
from saga_operator.view.actions import Offer
from saga_operator.view.brief import AT_WORK
from saga_operator.view.run import RunView
from saga_operator.view.tree import Tree

_ROWS, _ENTRIES, _ASKED, _LONG = 100, 60, 10, 300


async def page(request: web.Request) -> web.Response:
    viewer, query, where = viewer_of(request), request.query, request.match_info
    version = await rendering.next_version(request, where["namespace"], where["name"])
    opened = await viewer.run(where["namespace"], where["name"], uid=query.get("uid"))
    run, now = opened.view, datetime.now(UTC)
    family = list(run.with_descendants())
    rows = list(steps.rows(Tree(run, now).nodes()))
    paged = Paged.of(rows, page_number(request, "page", _most_wanted(rows, query.get("step")) // _ROWS + 1), _ROWS)
    node = next((row.node for row in paged.items if row.key == query.get("step")), None)
    given = logs = None
    if node and node.run and node.step:
        given = step.given(node.run, node.step)
        logs = await step.logs(viewer, node.run, node.step, query.get("log"), more="lines" in query)
    offered = [] if opened.archived else [offer.verb for offer in run.offers if _has_button(run, offer)]
    verbs = await viewer.verbs(run.namespace, run.name, offered) if offered else frozenset()
    # A long run's would take as long to work out as all the rest of its page.
    whole_history = len(rows) <= _LONG or "history" in query
    waiting = [(items, one) for items, one in family if one.approval]
    patience = rendering.IDLE if run.summary.ended else rendering.STEADY
    return rendering.render(
        request,
        "run.html",
        live=Live(version, rendering.BRISK if logs and logs.chosen and not logs.chosen.ended else patience),
        now=now,
        run=run,
        archived=opened.archived,
        headline=verdict.headline(run),
        effects=verdict.effects(run),
        offers=[(offer, actions.LABELS[offer]) for offer in run.offers if offer.verb in verbs],
        questions=[await actions.question(viewer, one, "/".join(items)) for items, one in waiting[:_ASKED]],
        unasked=len(waiting[_ASKED:]),
        stuck=_stuck(run, family),
        applied=next((act for _, one in family for act in one.status.actions if act.uid == query.get("applied")), None),
        rows=paged,
        clock=steps.Clock(run.period.start.timestamp(), rows),
        whole_history=whole_history,
        given=given,
        logs=logs,
        changes=changes.told(node.step, everything=True) if node and node.step else [],
        history=Paged.of(_history(family, with_steps=whole_history), page_number(request, "history"), _ENTRIES),
    )


async def raw(request: web.Request) -> web.Response:
    where = request.match_info
    opened = await viewer_of(request).run(where["namespace"], where["name"], uid=request.query.get("uid"))
    return rendering.as_stored(opened.object)


def _has_button(run: RunView, offer: Offer) -> bool:
    """An approval has its own form, and most notifications are pending for only a moment."""
    if offer == Offer.ABANDON_NOTIFICATIONS:
        return any(one.fails for one in run.status.notifications)
    return offer.verb not in actions.ANSWERS


def _most_wanted(rows: list[steps.Row], opened: str | None) -> int:
    """The step that is open, or else the last at work, or else the last that failed."""
    ranks = [
        (row.key == opened, row.node.look.mark == AT_WORK, row.node.look.colour in ("red", "magenta")) for row in rows
    ]
    return max(((rank, at) for at, rank in enumerate(ranks) if any(rank)), default=((), 0))[1]


def _stuck(run: RunView, family: list[tuple[tuple[str, ...], RunView]]) -> dict[str, str]:
    """By name, the descendants at which a person must act, each with its place in the run."""
    found = {
        one.name: "/".join(items)
        for items, one in family[1:]
        if one.phase == Phase.FAILED and not (one.status.abandoned or one.children_to_resolve)
    }
    read = {one.name for _, one in family}
    found |= {link.name: link.item_id for link in run.children_to_resolve if link.name not in read}
    return dict(islice(found.items(), _ASKED))


def _history(family: list[tuple[tuple[str, ...], RunView]], *, with_steps: bool) -> list[history.Line]:
    """The steps are the run's own and its branches'. What people did is told of every descendant."""
    lines = []
    for items, run in family:
        if with_steps and (not items or run.part == "branch"):
            lines += history.rows(run, items)
        elif not items or run.status.actions:
            lines += history.rows(replace(run, status=run.status.model_copy(update={"steps": []})), items)
    return sorted(lines, key=lambda line: line.at)
