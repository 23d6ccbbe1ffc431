"""Refuses a `verify` that would take one item's or iteration's work for another's."""

from collections.abc import Iterator

from saga_operator.api.values import Keys
from saga_operator.executors.rules import rules_of
from saga_operator.expressions.problems import Problem
from saga_operator.plan import reads
from saga_operator.plan.model import Plan

_OF_THE_RUN: set[Keys] = {("saga", "trace_id"), ("saga", "id"), ("run", "name")}
_MAY_DIFFER: set[Keys] = {("steps",), ("step", "mark"), ("step", "output")}
_REPEATS: dict[str, tuple[str, set[Keys]]] = {
    "for_each": ("item", {("item",), ("index",)}),
    "loop": ("iteration", {("iteration",), ("step", "iteration")}),
}


def problems(plan: Plan) -> Iterator[Problem]:
    placed = dict(reads.placed_steps(plan))
    for where, step in placed.items():
        # A service of ours is asked about a command ID, and other people's by a GET.
        if not (step.verify and rules_of(step.verify).needs_happened):
            continue
        read = {keys[:length] for keys in reads.asked_by_verify(step) for length in (1, 2)}
        around = (placed[where[:length]] for length in range(len(where)) if where[:length] in placed)
        for outer in (outer for outer in around if outer.kind in _REPEATS):
            part, own = _REPEATS[outer.kind]
            if (shared := read & _OF_THE_RUN) and not read & (own | _MAY_DIFFER):
                why = f"asks by {'.'.join(map(str, min(shared)))}, which is the same for every {part} of {outer.id}"
                yield Problem((*where[1:], "verify"), f"{why}, so it would find another's work; use step.mark", step.id)
                break
