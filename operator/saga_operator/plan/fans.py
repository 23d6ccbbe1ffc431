"""What the steps of a branch or a list read of their parent's context. A child is given that and no more."""

from itertools import takewhile

from saga_operator.api.values import Keys
from saga_operator.expressions.bindings import reads
from saga_operator.plan.model import PlanStep
from saga_operator.plan.reads import of_step

_ROOTS = ("input", "steps", "item", "index")


def outer_reads(step: PlanStep) -> list[Keys]:
    assert step.fan
    own = {inner.id for inner in step.within()}
    found = {keys for branch in step.fan.branches.values() for inner in branch for keys in _reads(inner)}
    found.update(reads(step.fan.result) if step.fan.result else ())
    # A list is handed down whole, so that its indexes stay as they are.
    places = {tuple(takewhile(lambda key: isinstance(key, str), keys)) for keys in found}
    places = {keys for place in places for keys in ([place] if place else [(root,) for root in _ROOTS])}
    roots = _ROOTS if step.kind == "parallel" else _ROOTS[:2]
    places = {place for place in places if place[0] in roots and not (place[0] == "steps" and own & set(place[1:2]))}
    places |= {(*place[:2], "output", "masked") for place in places if place[0] == "steps" and place[1:]}
    return sorted(place for place in places if not any(place[:end] in places for end in range(1, len(place))))


def _reads(step: PlanStep) -> list[Keys]:
    own = [keys for where, binding in of_step((), step) if where != ("result",) for keys in reads(binding)]
    return [*own, *(step.fan.reads if step.fan else ()), *(keys for inner in step.body for keys in _reads(inner))]
