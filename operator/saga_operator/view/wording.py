"""A view in the words of `status.message` and `status.resolve`. Nothing reads these back."""

from collections.abc import Container
from datetime import datetime

from saga_operator.api import values
from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.records import FATES
from saga_operator.api.runs import Parent, RunStatus
from saga_operator.view import children
from saga_operator.view.actions import Offer
from saga_operator.view.brief import span
from saga_operator.view.run import RunView

_NAMED, _LOOKED_AT = 3, 5
RESENT = "sent again after an attempt that may have had effect, so done twice if the service ignores Idempotency-Key"
_FLAGS = {
    Offer.RETRY_WITH_OUTPUT: " --output KEY=VALUE  # what the step's output lacks",
    Offer.SKIP: ' --note "what you did"',
    Offer.PIVOT_HAPPENED: ' --note "what you did"  # the pivot happened',
    Offer.PIVOT_DID_NOT_HAPPEN: "  # it did not",
    Offer.ABANDON: ' --note "why"',
}


def message(run: RunView, cause: str | None) -> str | None:
    """`cause`, with what an end has left behind."""
    status = run.status
    if run.phase == Phase.FAILED:
        return f"{'abandoned; ' if status.abandoned else ''}{cause}{'' if run.state_lost else f' ({_effects(run)})'}"
    if run.phase == Phase.COMPENSATED and (kept := _kept(run)):
        cause = f"{cause} ({kept})"
    if run.phase == Phase.COMPENSATED and (doubt := resent(status)):
        cause = f"{cause} ({doubt})"
    return f"{cause} ({awaited(status)})" if status.unsettled_children and status.error else cause


def resent(status: RunStatus) -> str:
    """What neither end can vouch for, since no answer tells a repeat from a second piece of work."""
    found = dict.fromkeys(record.id for record in status.steps if record.resent)
    return f"{values.clip(', '.join(found), 200)}: {RESENT}" if found else ""


def _kept(run: RunView) -> str | None:
    """What an undo has had to leave, and what children have kept. A step that declares no undo is no news, unless
    the message would say that the run is undone."""
    status, found = run.status, run.effects_summary
    tried = {(record.id, record.iteration) for record in status.steps if record.undo}
    left = [one for one in status.compensation_history if one.outcome == "kept" and (one.step, one.iteration) in tried]
    asked = found.kept and status.error and status.error.code == Code.UNDONE
    if not (left or asked or any("kept" in (link.effects or ()) for link in children.all_links(status))):
        return None
    why = f"; {values.clip(left[0].note, 300)}" if left and left[0].note else ""
    # A list's run stands for its step.
    lists = {f"{step.id}/items": step.id for step in (run.plan.steps if run.plan else ()) if step.kind == "for_each"}
    kept = values.clip(", ".join(lists.get(name, name) for name in found.kept), 300)
    return f"{'not all' if found.undone or left else 'nothing'} is undone; kept: {kept}{why}"


def _effects(run: RunView) -> str:
    listed = {fate: ", ".join(getattr(run.effects_summary, fate)) for fate in FATES}
    return "; ".join(f"{fate}: {values.clip(ids) or 'none'}" for fate, ids in listed.items() if ids or fate != "kept")


def awaited(status: RunStatus) -> str:
    found = children.unsettled(status)
    more = f" and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
    return f"not settled until a person has resolved {', '.join(link.name for link in found[:_NAMED])}{more}"


def command(run: RunView, offer: Offer) -> str:
    return f"saga {offer.verb} {run.name} -n {run.namespace}{_FLAGS.get(offer, '')}"


def resolve(run: RunView, seen: Container[str] = ()) -> list[str]:
    """The commands that resolve a run that has ended but is not settled. It need not point to the `seen`."""
    if not run.phase.terminal:
        return []
    if run.plan is None and run.status.plan:
        # The operator had the plan, and so knew more.
        return run.status.resolve
    unseen = [link for link in run.children_to_resolve if link.name not in seen]
    looks = [f"saga status {link.name} -n {run.namespace}" for link in unseen[:_LOOKED_AT]]
    return looks + [command(run, offer) for offer in (run.offers if run.phase == Phase.FAILED else ())]


def how_long(run: RunView, now: datetime) -> str:
    """And what its phase alone does not tell."""
    summary, (start, end) = run.summary, run.period
    remarks = {
        "not Ready": summary.not_ready,
        "not settled": run.status.unsettled_children,
        "abandoned": run.status.abandoned,
        "being deleted": run.deleting and not run.archived,
        "archived": run.archived,
    }
    took = f"{'after' if summary.ended else 'for'} {span(((end or now) - start).total_seconds())}"
    return ", ".join([took, *(remark for remark, holds in remarks.items() if holds)])


def role(parent: Parent) -> str:
    """What a child is to its parent."""
    if parent.part is None:
        return f"for item {parent.item_id}"
    what = "the list" if parent.part == "list" else f"{parent.part} {parent.item_id}"
    return f"as {what} of {parent.step}"
