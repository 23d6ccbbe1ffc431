"""A run's timeline in words, a row for each thing that happened."""

from datetime import datetime
from typing import NamedTuple

from saga_operator.api.runs import Applied
from saga_operator.view import timeline as told
from saga_operator.view.brief import phase_colour
from saga_operator.view.marks import DEEDS, LOOKS
from saga_operator.view.run import RunView


class Line(NamedTuple):
    at: datetime
    subject: str
    what: str
    colour: str = ""
    detail: str = ""


def subject(items: tuple[str, ...], step: str | None = None) -> str:
    return "/".join((*items, step) if step else items) or "run"


def step_of(action: Applied) -> str | None:
    """None for one that is for a run as a whole."""
    return action.step if action.action in ("approve", "reject", "retry", "skip") else None


def deed(run: RunView, action: Applied) -> str:
    if action.action == "abandon" and not run.status.abandoned:
        return f"notifications given up by {action.by}"
    return f"{DEEDS[action.action]} by {action.by}"


def rows(run: RunView, items: tuple[str, ...] = (), *, detailed: bool = False) -> list[Line]:
    """`items` lead to a descendant. With `detailed` there are starts and messages too, for where no tree is shown."""
    return [row for entry in told.timeline(run) if (row := _row(run, entry, items, detailed))]


def _row(run: RunView, entry: told.Entry, items: tuple[str, ...], detailed: bool) -> Line | None:
    match entry:
        case told.RunStarted(at):
            # A child is made well before it is let run.
            return None if items else Line(at, subject(items), "started")
        case told.ActionApplied(at, action):
            return Line(at, subject(items, step_of(action)), deed(run, action), "bold", action.note or "")
        case told.StepStarted(at, step):
            return Line(at, subject(items, step), "started", "dim") if detailed else None
        case told.StepEnded(at, step, state, error, may_have_had_effect):
            what = state + (", and may have had effect" if may_have_had_effect else "")
            return Line(
                at, subject(items, step), what, LOOKS[state].colour, error.message if error and detailed else ""
            )
        case told.UndoStarted(at, step):
            return Line(at, subject(items, step), "undoing", "dim") if detailed else None
        case told.UndoEnded(at, step, state, note):
            return Line(at, subject(items, step), state, LOOKS[state].colour, note or "")
        case told.RunEnded(at, phase, not_ready):
            what = f"{phase}, not Ready" if not_ready else phase
            return Line(at, subject(items), what, f"bold {phase_colour(phase, not_ready)}")
