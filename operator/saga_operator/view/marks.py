"""The mark and the colour of each state, which the tree, the timeline and the diagram share."""

from typing import NamedTuple

from saga_operator.api.codes import Code, Error
from saga_operator.view.brief import AT_WORK
from saga_operator.view.steps import StepState


class Look(NamedTuple):
    mark: str
    word: str
    colour: str


_MARKS = {
    ("○", "dim"): (StepState.PENDING, StepState.NOT_REACHED),
    (AT_WORK, "cyan"): (StepState.RUNNING, StepState.WAITING, StepState.VERIFYING),
    (AT_WORK, "yellow"): (StepState.UNDOING,),
    ("✓", "green"): (StepState.DONE,),
    ("-", "dim"): (StepState.SKIPPED,),
    ("✗", "red"): (
        StepState.FAILED,
        StepState.REJECTED,
        StepState.CANCELLED,
        StepState.TIMED_OUT,
        StepState.UNDO_FAILED,
    ),
    ("?", "magenta"): (StepState.UNCERTAIN, StepState.UNKNOWN),
    ("←", "yellow"): (StepState.UNDONE, StepState.UNDONE_BY_HAND),
    ("=", "blue"): (StepState.KEPT, StepState.PARTLY_KEPT),
}
LOOKS = {state: Look(mark, state.value, colour) for (mark, colour), states in _MARKS.items() for state in states}

# What a person has done, by its verb.
DEEDS = {
    "approve": "approved",
    "reject": "rejected",
    "retry": "retried",
    "skip": "skipped",
    "cancel": "cancelled",
    "abandon": "abandoned",
    "undo": "asked to undo",
}


def noted(note: str) -> str:
    """A record names a person's action by its bare verb."""
    verb, by, rest = note.partition(" by ")
    return DEEDS.get(verb, verb) + by + rest if by else note


def asked_for(code: str | None, message: str | None) -> str | None:
    """Who made a run turn back, without the code that only repeats it. Being asked to undo is not being undone."""
    if code == Code.UNDONE and message and message.startswith("undone by "):
        return DEEDS["undo"] + message.removeprefix("undone")
    return message if code == Code.CANCELLED and message and message.startswith("cancelled by ") else None


def said(error: Error) -> str:
    return f"{error.code}{f' ({error.step_code})' if error.step_code else ''}: {error.message}"
