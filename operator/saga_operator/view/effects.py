"""What a run did, undid and kept, and what is not known."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from saga_operator.api import ranges
from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.records import FATES, Fate, Items, Link, StepPhase, StepRecord
from saga_operator.api.runs import Effects, RunStatus
from saga_operator.api.values import clip
from saga_operator.plan.model import Plan
from saga_operator.view import children
from saga_operator.view.children import ChildView
from saga_operator.view.steps import loops, step_name

if TYPE_CHECKING:
    from saga_operator.view.run import RunView

_OF_STEP: dict[StepPhase, Fate | None] = {
    StepPhase.SUCCEEDED: "done",
    StepPhase.COMPENSATED: "undone",
    StepPhase.KEPT: "kept",
    StepPhase.SKIPPED: None,
    StepPhase.FAILED: None,
}
_OF_SOME: dict[Fate, str] = {"undone": "undo", "kept": "keep"}
# Characters for each fate, so that the list fits the room that a run keeps for its end.
_LISTED = 6_000


class Effect(NamedTuple):
    """Of one execution of a commit step, in the run or a descendant; or of several, in a child that was not read."""

    fate: Fate
    # The run's own step that it comes from.
    origin: StepRecord
    # The names of the steps that lead to it, and the item of each spawn among them.
    steps: tuple[str, ...]
    items: tuple[str, ...] = ()
    # It is of a run that completed, as did those above it.
    intended: bool = False
    undo_failed: bool = False
    kept_because: str | None = None


def of_run(plan: Plan | None, status: RunStatus, child_runs: "Mapping[str, RunView]") -> Iterator[Effect]:
    completed, looped = status.phase == Phase.COMPLETED, loops(plan)
    kept = {(one.step, one.iteration): one.note for one in status.compensation_history if one.outcome == "kept"}
    for record in status.steps:
        step = plan.by_id.get(record.id) if plan else None
        # Without the plan, any step that sent a command may have had effect.
        commits = step.kind == "commit" if step else any(command.attempts for command in record.commands)
        if not (commits or record.children or record.items):
            continue
        name = step_name(looped, record.id, record.iteration)
        below = children.of_step(record, child_runs)
        if record.items:
            yield from _of_items(record, record.items, below, completed)
        if commits and (fate := _OF_STEP.get(record.phase, "unknown")):
            failed = record.phase == StepPhase.COMPENSATION_FAILED
            why = (step.kept if step else None) or kept.get((record.id, record.iteration))
            yield Effect(fate, record, (name,), (), completed, failed, why)
        for link, child in ((one.link, one.run) for one in below):
            # A list's run stands for its step, and adds nothing to a name.
            is_list = child and child.part == "list" and not child.state_lost
            told = (Effect(fate, record, (), intended=link.phase == Phase.COMPLETED) for fate in of_child(link))
            for effect in child.effects if child and not child.state_lost else told:
                fate = _through(record, effect.fate)
                yield Effect(
                    fate,
                    record,
                    effect.steps if is_list else (name, *effect.steps),
                    effect.items if is_list else (link.item_id, *effect.items),
                    effect.intended and completed,
                    effect.undo_failed,
                    effect.kept_because if fate == effect.fate else "on_undo: keep" if fate == "kept" else None,
                )


def _of_items(record: StepRecord, items: Items, below: list[ChildView], intended: bool) -> Iterator[Effect]:
    """Those that have no row and were not read, as ranges. A fate is that of some of them, and perhaps not of all."""
    for indexes, fates in ((items.completed, items.standing), (ranges.union(items.failed, items.undone), items.ended)):
        indexes = reduce(ranges.without, (int(one.link.item_id) for one in below if one.run), indexes)
        for fate in fates if indexes else ():
            yield Effect(
                _through(record, fate),
                record,
                (record.id,),
                (clip(indexes, 200),),
                intended and fates is items.standing,
            )


def of_child(link: Link) -> list[Fate]:
    if link.effects is not None:
        return link.effects
    # It has not said: it is under way, was removed, or ended under format 1.
    if link.phase == Phase.COMPLETED:
        return [] if link.reversible == "nothing" else ["done"]
    return [] if not link.released else ["undone"] if link.phase == Phase.COMPENSATED else ["unknown"]


def _through(spawn: StepRecord, fate: Fate) -> Fate:
    """What a child's effect is to its parent."""
    if spawn.phase == StepPhase.KEPT and fate == "done":
        return "kept"
    # A person who skips a spawn's undo answers for all its children.
    return "undone" if spawn.phase == StepPhase.COMPENSATED and spawn.note and fate != "kept" else fate


def state_lost(status: RunStatus) -> bool:
    """Its records may be missing or behind, so they are no grounds to say that nothing happened."""
    return status.error is not None and status.error.code == Code.STATE_LOST


def summary(plan: Plan | None, status: RunStatus) -> Effects:
    """As `status.effects` holds them."""
    if state_lost(status):
        return Effects(unknown=["every step"])
    found: dict[Fate, dict[str, None]] = {fate: {} for fate in FATES}
    for effect in of_run(plan, status, {}):
        found[effect.fate]["/".join((*effect.steps, *effect.items))] = None
    return Effects.model_validate({fate: _abridged(list(names)) for fate, names in found.items()})


def in_parts(run: "RunView") -> Effects:
    found = {fate: list(getattr(run.effects_summary, fate)) for fate in FATES}
    for record in run.status.steps:
        if record.items and ranges.count(ended := ranges.union(record.items.failed, record.items.undone)) > 1:
            # A list does not note which of the items that turned back had done anything.
            name = f"{record.id}/{clip(ended, 200)}"
            for fate, verb in _OF_SOME.items():
                found[fate] = [one + f" (those with something to {verb})" * (one == name) for one in found[fate]]
        for link in record.children:
            part = run.child_runs.get(link.uid or "")
            if not (part and link.plan and part.status.steps) or part.state_lost:
                continue
            name, within = f"{record.id}/{link.item_id}", part.effects_in_parts
            prefix = f"{name}/" * (part.part == "branch")
            for fate, listed in found.items():
                told = [prefix + one for own in FATES if _through(record, own) == fate for one in getattr(within, own)]
                at = listed.index(name) if name in listed else len(listed)
                listed[at : at + 1] = told
    return Effects.model_validate(found)


def _abridged(names: list[str]) -> list[str]:
    fit = sum(size <= _LISTED for size in accumulate(len(name) + 3 for name in names))
    return names if fit == len(names) else [*names[:fit], f"and {len(names) - fit} more"]
