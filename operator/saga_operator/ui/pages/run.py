"""A run's page."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from aiohttp import web

from saga_operator.api import ranges
from saga_operator.api.phases import Phase
from saga_operator.api.runs import Applied
from saga_operator.api.values import clip
from saga_operator.ui.errors import UiError
from saga_operator.ui.pages import actions, rendering, step, steps, verdict
from saga_operator.ui.pages.rendering import Live, Paged, page_number
from saga_operator.ui.viewer import Viewer, viewer_of
from saga_operator.view import changes, history, inputs, lists, wording
from saga_operator.view.actions import Offer
from saga_operator.view.brief import AT_WORK
from saga_operator.view.run import RunView
from saga_operator.view.source import NoSuchRunError
from saga_operator.view.steps import is_superseded
from saga_operator.view.tree import Tree

_ROWS, _ENTRIES, _ASKED, _LONG = 100, 60, 10, 300
# Of a list with approvals, the first items are read for the history whatever became of them.
_ANSWERED = lists.Picking(first=50)
_Family = list[tuple[tuple[str, ...], RunView]]


class _Answer(NamedTuple):
    """An action that the person has just sent, and the run that took it."""

    run: RunView
    action: Applied

    @property
    def words(self) -> str:
        run, action = self.run, self.action
        asked = [
            one for one in run.status.steps if one.id == action.step and (one.finished_at or action.at) >= action.at
        ]
        prompt = asked[0].prompt if asked and action.action in actions.ANSWERS else None
        role = f" ({wording.role(run.spec.parent).removeprefix('as ').removeprefix('for ')})" if run.spec.parent else ""
        step = history.step_of(action)
        what = f"{f'{step} in ' if step else ''}{run.name}{role}: {history.deed(run, action)}."
        return what + f" It asked: {clip(prompt or '', 300)}" * bool(prompt)

    def is_for(self, run: RunView) -> bool:
        """It is one of the approvals that the run has so far."""
        approvers = run.approval.approvers if run.approval and run.uid == self.run.uid else ()
        return any(one.at == self.action.at for one in approvers)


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
    superseded = False
    if node and node.run and node.step:
        given = step.given(node.run, node.step)
        superseded = bool(node.step.record and is_superseded(node.run.plan, node.step.record))
        logs = await step.logs(viewer, node.run, node.step, query.get("log"), more="lines" in query)
    offered = [] if opened.archived else [offer.verb for offer in run.offers if _has_button(run, offer)]
    verbs = await viewer.verbs(run.namespace, run.name, offered) if offered else frozenset()
    # A long run's would take as long to work out as all the rest of its page.
    whole_history = len(rows) <= _LONG or "history" in query
    waiting = [(items, one) for items, one in family if one.approval]
    ancestors, applied = await viewer.ancestors(run), await _applied(viewer, query, run, family)
    held_back = 0
    # The next question must not come to lie under the finger that has just answered one.
    if applied and applied.action.action in actions.ANSWERS:
        same = [(items, one) for items, one in waiting if applied.is_for(one)]
        waiting, held_back = same, len(waiting) - len(same)
    known = {one.uid: one for one in (*ancestors, *(one for _, one in family))}
    told = await _with_answered_items(viewer, run, family)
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
        offers=[(offer, actions.label(run, offer)) for offer in run.offers if offer.verb in verbs],
        questions=[
            await actions.question(viewer, one, _above(one, known), "/".join(at)) for at, one in waiting[:_ASKED]
        ],
        held_back=held_back,
        root=(ancestors[-1], verdict.headline(ancestors[-1])) if ancestors else None,
        input=inputs.of(run, ancestors),
        unread_items=_has_unread_items(told),
        unasked=len(waiting[_ASKED:]),
        stuck=_stuck(run, family),
        applied=applied,
        rows=paged,
        clock=steps.Clock(run.period.start.timestamp(), rows),
        whole_history=whole_history,
        given=given,
        superseded=superseded,
        logs=logs,
        changes=changes.told(node.step, everything=True) if node and node.step else [],
        history=Paged.of(_history(told, with_steps=whole_history), page_number(request, "history"), _ENTRIES),
    )


async def raw(request: web.Request) -> web.Response:
    where = request.match_info
    opened = await viewer_of(request).run(where["namespace"], where["name"], uid=request.query.get("uid"))
    return rendering.as_stored(opened.object)


async def _applied(viewer: Viewer, query: Mapping[str, str], run: RunView, family: _Family) -> _Answer | None:
    runs = [one for _, one in family]
    if "applied" in query and (name := query.get("to")):
        # An item that has ended is no longer read with its root, and one that is may be read as it was before.
        with suppress(UiError, NoSuchRunError):
            runs.append((await viewer.run(run.namespace, name)).view)
    found = (_Answer(one, act) for one in runs for act in one.status.actions if act.uid == query.get("applied"))
    return next(found, None)


def _above(run: RunView, known: Mapping[str, RunView]) -> list[RunView]:
    found: list[RunView] = []
    while run.spec.parent and run.spec.parent.uid in known and len(found) < len(known):
        found.append(run := known[run.spec.parent.uid])
    return found


async def _with_answered_items(viewer: Viewer, run: RunView, family: _Family) -> _Family:
    plans = [one.plan for _, one in family if one.part == "list" and one.plan]
    if not any(step.kind == "approval" for plan in plans for step in plan.every.values()):
        return family
    more = (await viewer.run(run.namespace, run.name, uid=run.uid, picking=_ANSWERED)).view.with_descendants()
    return list({one.uid: (items, one) for items, one in (*more, *family)}.values())


def _has_unread_items(family: _Family) -> bool:
    read = Counter(one.spec.parent.uid for _, one in family if one.spec.parent)
    begun = ((one.uid, record.items) for _, one in family for record in one.status.steps if record.items)
    return any(items.total - ranges.count(items.waiting) > read[uid] for uid, items in begun)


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


def _stuck(run: RunView, family: _Family) -> dict[str, str]:
    """By name, the descendants at which a person must act, each with its place in the run."""
    found = {
        one.name: "/".join(items)
        for items, one in family[1:]
        if one.phase == Phase.FAILED and not (one.status.abandoned or one.children_to_resolve)
    }
    read = {one.name for _, one in family}
    found |= {link.name: link.item_id for link in run.children_to_resolve if link.name not in read}
    return dict(islice(found.items(), _ASKED))


def _history(family: _Family, *, with_steps: bool) -> list[history.Line]:
    """The steps are the run's own and its branches'. What people did is told of every descendant."""
    lines = []
    for items, run in family:
        if with_steps and (not items or run.part == "branch"):
            lines += history.rows(run, items)
        elif not items or run.status.actions:
            lines += history.rows(replace(run, status=run.status.model_copy(update={"steps": []})), items)
    return sorted(lines, key=lambda line: line.at)
