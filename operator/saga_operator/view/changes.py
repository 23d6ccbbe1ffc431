"""What a step and its undo did to objects, in lines."""

from collections.abc import Iterator
from typing import NamedTuple

from saga_operator.api.commands import Change
from saga_operator.view.steps import StepView

_OBJECTS_SHOWN = 12


class Told(NamedTuple):
    text: str
    colour: str = ""
    # It is about the object above it.
    inner: bool = False


def told(step: StepView, *, everything: bool) -> list[Told]:
    lines = list(_listed(step.changes, "", everything))
    if step.may_have_changed_more:
        lines.append(Told("an attempt's end was not seen, so it may have made changes that are not listed", "magenta"))
    return [*lines, *_listed(step.undo_changes, "undo ", everything)]


def repeats(step: StepView, note: str) -> bool:
    """Whether an undo's note only says what it left."""
    left = "; ".join(f"{change.object}: {change.left}" for change in step.undo_changes if change.left)
    return bool(left) and note.endswith(left)


def _listed(changes: list[Change], who: str, everything: bool) -> Iterator[Told]:
    """What was left is never hidden."""
    whole = everything or len(changes) <= _OBJECTS_SHOWN
    shown = [change for at, change in enumerate(changes) if whole or change.left or at < _OBJECTS_SHOWN - 1]
    for change in shown:
        if change.did != "nothing":
            yield Told(f"{who}{change.did} {change.object}", "yellow" if who else "")
            yield from (Told(field, "dim", inner=True) for field in change.fields)
        elif not change.left:
            yield Told(f"{who}did not need to change {change.object}", "dim")
        if change.left:
            yield Told(f"{who}left {'' if change.did == 'nothing' else 'part of '}{change.object}", "red")
            yield Told(change.left, "red", inner=True)
    if hidden := len(changes) - len(shown):
        yield Told(f"{who}{'dealt with ' if who else 'and '}{hidden} more; --all shows them", "dim")
