"""The cases that try a step's undo: `saga test` runs them, and `saga check` counts them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from saga_operator.api.commands import InProcess
from saga_operator.api.testing import Fault
from saga_operator.api.values import Object
from saga_operator.executors.rules import rules_of
from saga_operator.plan.catalog import Catalog, identity
from saga_operator.plan.model import Plan, PlanStep

WORDS: dict[Fault, str] = {
    "none": "succeeds",
    "answer-lost": "happens, but its answer is lost",
    "never-happened": "never happens, but is in doubt",
    "delivered-twice": "is delivered twice",
    "undone-twice": "has its undo delivered twice",
    "every-time": "is undone everywhere that it ran",
}


class Listed(NamedTuple):
    name: str
    faults: list[Fault]
    # The step that a test must pass to reach this one, or this one itself, and why it does not unasked.
    barrier: str | None
    # A step that stays runs in the same loop, branches, list or children.
    beside_final: bool


def overlaid(catalog: Catalog, definitions: list[Object]) -> Catalog:
    """With these in place of those of the same name and version."""
    given = set(map(identity, definitions))
    rest = [one for key, same in catalog.objects.items() if key not in given for one in same]
    return Catalog([*rest, *definitions], catalog.max_children, catalog.allowed_urls)


def name_of(root: str, plan: Plan, step_id: str) -> str:
    return step_id if plan.name == root else f"{plan.name}/{step_id}"


def why_final(step: PlanStep) -> str | None:
    """Why a run that turns back would not take it back."""
    if step.pivot:
        return "is the pivot"
    if step.spawn and step.spawn.on_undo == "keep":
        return "keeps its children"
    return "has no undo" if step.kind == "commit" and step.undo is None else None


def faults_of(step: PlanStep, *, final: bool, nested: bool = False) -> list[Fault]:
    """Of a step that is `final`, only a `verify` and a second delivery can be tried."""
    assert step.task
    judged = not final or step.verify is not None
    # The engine never sends such a step again, even after a crash.
    once = step.task.attempts == 1 and step.verify is not None and rules_of(step.task).under_way is InProcess
    applies = (True, judged, judged, not once, not final, nested and not final)
    return [fault for fault, holds in zip(WORDS, applies, strict=True) if holds]


def listed(plan: Plan, find: Callable[[str, str], Plan | None]) -> list[Listed]:
    """The commit steps of a saga and its children, each once, in the order that they are written."""
    first: dict[str, Listed] = {}
    barrier, past_pivot = None, False
    for top in plan.steps:
        inner = list(_steps(plan.name, plan, top, find, set()))
        finals = any(why_final(step) for _, step in inner)
        for name, step in inner:
            why = why_final(step)
            barrier, past_pivot = barrier or (why and f"{name} {why}"), past_pivot or step.pivot
            if step.kind == "commit":
                faults = faults_of(step, final=past_pivot or bool(why or why_final(top)), nested=step is not top)
                first.setdefault(name, Listed(name, faults, barrier, finals))
    return list(first.values())


def count_cases(steps: list[Listed], *, to_the_end: bool) -> int:
    """Without that of the whole run."""
    return sum(len(step.faults) for step in steps if to_the_end or not step.barrier)


def _steps(
    root: str, plan: Plan, top: PlanStep, find: Callable[[str, str], Plan | None], seen: set[tuple[str, str]]
) -> Iterator[tuple[str, PlanStep]]:
    for step in top.within():
        yield name_of(root, plan, step.id), step
        if step.spawn and (wanted := (step.spawn.saga_name, step.spawn.saga_version)) not in seen:
            seen.add(wanted)
            if child := find(*wanted):
                yield from (found for own in child.steps for found in _steps(root, child, own, find, seen))
