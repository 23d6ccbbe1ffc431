"""An action's confirmation, and its sending. A form names the run's UID and stop, so it answers no later question."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast, get_args

from aiohttp import web

from saga_operator.api import limits
from saga_operator.api.actions import Verb
from saga_operator.api.records import StepPhase
from saga_operator.sources.actions import Answer, Request
from saga_operator.ui.errors import ForbiddenError, InvalidError, NotFoundError
from saga_operator.ui.pages import forms, outcomes, rendering, verdict
from saga_operator.ui.pages.forms import Field
from saga_operator.ui.pages.rendering import Live, address, render
from saga_operator.ui.viewer import Viewer, viewer_of
from saga_operator.view import inputs
from saga_operator.view.actions import Offer, refusal, stuck
from saga_operator.view.run import RunView

ANSWERS: tuple[Verb, ...] = ("approve", "reject")
LABELS = {
    Offer.RETRY: "Retry",
    Offer.RETRY_WITH_OUTPUT: "Retry with output",
    Offer.RETRY_PARTS: "Retry what is stuck",
    Offer.SKIP: "Skip: done by hand",
    Offer.PIVOT_HAPPENED: "The pivot happened",
    Offer.PIVOT_DID_NOT_HAPPEN: "The pivot did not happen",
    Offer.CANCEL: "Cancel the run",
    Offer.CANCEL_CHILDREN: "Cancel its children",
    Offer.ABANDON: "Abandon",
    Offer.ABANDON_NOTIFICATIONS: "Give up notifications",
    Offer.UNDO: "Undo",
    Offer.APPROVE: "Approve",
    Offer.REJECT: "Reject",
}
# The verb alone would say something else.
_TITLED = (Offer.PIVOT_HAPPENED, Offer.PIVOT_DID_NOT_HAPPEN, Offer.CANCEL_CHILDREN, Offer.ABANDON_NOTIFICATIONS)
# Why a verb is not offered, although the operator might take it.
_UNOFFERED, _NO_HELP = {"undo": "a step from its pivot on has no undo"}, "it would not help now"


@dataclass(frozen=True)
class Question:
    """An approval that waits, as one person may answer it."""

    run: RunView
    # Its place in the run whose page this is.
    place: str
    # The answers that the person may give, and what each will do.
    outcomes: dict[Verb, list[str]]
    why_not_approve: str | None
    given: inputs.Given
    fields: list[Field] = field(default_factory=list)

    @property
    def approved(self) -> str | None:
        """What others have approved before, as JSON that a form carries unchanged."""
        asked = self.run.approval
        return json.dumps(asked.output) if asked and asked.output else None


def label(run: RunView, offer: Offer) -> str:
    return f"Cancel this {run.part or 'child'}" if offer == Offer.CANCEL and run.spec.parent else LABELS[offer]


async def question(viewer: Viewer, run: RunView, ancestors: Sequence[RunView], place: str = "") -> Question:
    assert run.approval
    verbs, why_not = await viewer.verbs(run.namespace, run.name, ANSWERS), run.approval.why_not(viewer.person.name)
    offers = [
        one for one in (Offer.APPROVE, Offer.REJECT) if one.verb in verbs and not (why_not and one.verb == "approve")
    ]
    form = _fields(run, Offer.APPROVE) if Offer.APPROVE in offers and not run.approval.approvers else []
    told = {offer.verb: outcomes.of(run, offer, ancestors) for offer in offers}
    return Question(run, place, told, why_not if "approve" in verbs else None, inputs.of(run, ancestors), form)


def _fields(run: RunView, offer: Offer) -> list[Field]:
    if offer == Offer.APPROVE and run.approval:
        # Without the plan the form is not known, and the operator says what is lacking.
        return forms.fields(run.approval.form) if run.approval.form or not run.approval.planned else []
    record = stuck(run.status)
    step = run.plan.by_id.get(record.id) if run.plan and record else None
    if offer.verb == "skip" and not run.status.unwinding:
        return forms.fields(step.output_schema if step else None)
    takes_output = record and record.phase == StepPhase.COMPENSATION_FAILED
    return forms.fields(None) if offer == Offer.RETRY_WITH_OUTPUT and takes_output else []


async def confirm(request: web.Request) -> web.Response:
    where = request.match_info
    live = Live(await rendering.next_version(request, where["namespace"], where["name"]))
    run, verb = await _allowed(request)
    return await _confirmation(request, run, verb, request.query, live=live)


async def act(request: web.Request) -> web.Response:
    typed, (run, verb) = await forms.posted(request), await _allowed(request)
    if not ("uid" in typed and re.fullmatch("[0-9]{1,9}", typed.get("stop", ""))):
        raise InvalidError("an action must name the run's uid and stop; nothing was done")
    if not (offer := _offer(run, verb, typed)):
        return await _confirmation(request, run, verb, typed, 409)
    try:
        asked = _request(run, offer, typed)
        sent = await viewer_of(request).act(run.namespace, run.name, asked, uid=typed["uid"], stop=int(typed["stop"]))
    except InvalidError as error:
        return await _confirmation(request, run, verb, typed, 400, problem=f"Nothing was done: {error}")
    if sent.answer == Answer.REFUSED:
        run, _ = await _allowed(request)
        return await _confirmation(request, run, verb, typed, 409, problem=f"The operator refused it: {sent.why}")
    back = typed.get("back", "")
    back = back if re.fullmatch("[a-z0-9][-a-z0-9.]*", back) else run.name
    if sent.answer == Answer.APPLIED and not run.deleting:
        raise web.HTTPSeeOther(address("runs", run.namespace, back, applied=sent.uid, to=run.name * (back != run.name)))
    return render(request, "sent.html", 200 if sent.answer == Answer.APPLIED else 202, run=run, verb=verb, sent=sent)


async def _allowed(request: web.Request) -> tuple[RunView, Verb]:
    viewer, where = viewer_of(request), request.match_info
    if (verb := cast(Verb, where["verb"])) not in get_args(Verb):
        raise NotFoundError("there is no such action")
    if verb not in await viewer.verbs(where["namespace"], where["name"], [verb]):
        raise ForbiddenError(f"you may not {verb} run {where['name']} in namespace {where['namespace']}")
    opened = await viewer.run(where["namespace"], where["name"])
    if opened.archived:
        raise NotFoundError(f"run {where['name']} is only in the archive, and takes no action")
    return opened.view, verb


def _has_moved(run: RunView, shown: Mapping[str, str]) -> bool:
    return shown.get("uid", run.uid) != run.uid or shown.get("stop", str(run.status.stop)) != str(run.status.stop)


def _offer(run: RunView, verb: Verb, shown: Mapping[str, str]) -> Offer | None:
    """What the verb means at the stop that the page showed. None if the run is there no more."""
    offer = next((offer for offer in run.offers if offer.verb == verb), None)
    # A run can turn back without a stop, and `cancel` then means something else.
    is_same = offer and shown.get("offer", offer.name) == offer.name and not _has_moved(run, shown)
    return offer if is_same else None


def _request(run: RunView, offer: Offer, typed: Mapping[str, str]) -> Request:
    note = typed.get("note", "").strip() or None
    if note is None and offer.verb == "skip":
        raise InvalidError("say in the note what you did")
    if len(note or "") > limits.MESSAGE:
        raise InvalidError(f"the note is over {limits.MESSAGE} characters")
    # A later approver's form carries the whole of what the first one gave.
    form = forms.fields(None) if offer == Offer.APPROVE and "field" in typed else _fields(run, offer)
    version = typed.get("saga_version", "").strip() if offer.verb in ("retry", "undo") else ""
    return Request(offer.verb, note, output=forms.value_of(form, typed) or None, saga_version=version or None)


async def _confirmation(
    request: web.Request,
    run: RunView,
    verb: Verb,
    shown: Mapping[str, str],
    status: int = 200,
    live: Live | None = None,
    problem: str | None = None,
) -> web.Response:
    # A link must not put words in a person's mouth.
    typed = shown if request.method == "POST" else {}
    data: dict[str, object] = {
        "run": run,
        "verb": verb,
        "typed": typed,
        "problem": problem,
        "title": f"{verb.capitalize()} {run.name}",
        "headline": verdict.headline(run),
    }
    if not (offer := _offer(run, verb, shown)):
        why = "it has moved on since the page was drawn" if _has_moved(run, shown) else refusal(run, verb)
        return render(
            request, "confirm.html", status, live, offer=None, why=why or _UNOFFERED.get(verb, _NO_HELP), **data
        )
    ancestors = await viewer_of(request).ancestors(run)
    if verb in ANSWERS:
        data["question"] = await question(viewer_of(request), run, ancestors)
    if offer in _TITLED:
        data["title"] = f"{LABELS[offer]}: {run.name}"
    data |= {"label": label(run, offer), "outcomes": outcomes.of(run, offer, ancestors), "fields": _fields(run, offer)}
    return render(request, "confirm.html", status, live, offer=offer, effects=verdict.effects(run), **data)
