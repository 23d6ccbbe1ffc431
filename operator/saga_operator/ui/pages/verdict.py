"""Where a run stands, in a sentence; and what it has left behind."""

from typing import NamedTuple

from saga_operator.api.codes import Code, Error
from saga_operator.api.phases import Phase
from saga_operator.view.actions import Offer
from saga_operator.view.run import RunView

_STANDING = {Phase.COMPENSATING: "Not undone yet", Phase.COMPLETED: "Done"}


class Listed(NamedTuple):
    heading: str
    mark: str
    colour: str
    steps: list[str]


def headline(run: RunView) -> str:
    status = run.status
    at = f" at {status.current_step}" if status.current_step else ""
    match run.phase:
        case Phase.PENDING:
            return "Waiting to start." if run.summary.seen else "No operator has seen this run yet."
        case Phase.RUNNING if run.approval:
            return f"Waiting for approval{at}."
        case Phase.RUNNING:
            return f"Running{at}." + " It is past its pivot, so it only goes forward." * status.past_pivot
        case Phase.COMPLETED if status.unsettled_children:
            return "Completed, but some of its children need a person."
        case Phase.COMPLETED:
            return "Completed, but not Ready." if run.summary.not_ready else "Completed."
        case Phase.COMPENSATING:
            return f"{_turn(status.error)}, and is being undone."
        case Phase.COMPENSATED:
            return f"{_turn(status.error)}. {_left(run)}"
    if status.abandoned:
        return f"Abandoned{at}." + " Effects may remain." * run.effects_may_remain
    if Offer.PIVOT_HAPPENED in run.offers:
        return f"Stopped{at}. A person must find out whether the pivot happened."
    if status.unwinding:
        return f"The undo has stopped{at}, and needs a person."
    return f"Stopped{at}{', past its pivot,' * status.past_pivot} and needs a person."


def _turn(why: Error | None) -> str:
    if why and why.code == Code.UNDONE:
        return "Was asked to undo its work"
    what = "Was cancelled" if why and why.code == Code.CANCELLED else "Turned back"
    return f"{what} at {why.step}" if why and why.step else what


def _left(run: RunView) -> str:
    found = run.effects_in_parts
    if run.status.unsettled_children:
        return "Some of its children need a person."
    if found.unknown or found.done:
        return "Effects may remain."
    if found.kept:
        return "Some of what it did is kept."
    if found.undone:
        return "All that it did is undone."
    return "It had nothing of its own to undo." if run.spec.parent else "There was nothing to undo."


def effects(run: RunView) -> list[Listed]:
    found, ended = run.effects_in_parts, run.summary.ended
    standing = _STANDING.get(run.phase, "Still in effect" if ended else "Done so far")
    listed = [
        Listed(standing, "✓", "green", found.done),
        Listed("Undone", "←", "yellow", found.undone[::-1]),
        Listed("Kept", "=", "blue", found.kept),
        Listed("Not known", "?", "magenta", found.unknown)
        if ended
        else Listed("Under way", "●", "cyan", found.unknown),
    ]
    return [one for one in listed if one.steps]
