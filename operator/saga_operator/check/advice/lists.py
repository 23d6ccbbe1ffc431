"""Advice on `for_each`."""

import re
from collections.abc import Iterator
from itertools import takewhile

from saga_operator.api.bindings import Binding
from saga_operator.api.values import Keys
from saga_operator.check.findings import Remark
from saga_operator.expressions.bindings import reads
from saga_operator.expressions.schemas import dotted
from saga_operator.plan.model import Plan
from saga_operator.plan.reads import expressions, placed_steps

_OF_A_LIST = re.compile(r"\s*([\w.]+?)(?:\.(?:filter|map)\(.*|\s*)", re.DOTALL)


def advice(plan: Plan) -> Iterator[Remark]:
    for where, step in placed_steps(plan):
        source = _source(step.fan.items) if step.fan and step.fan.items else ()
        # Within the step, `item` is its own.
        if source[:1] not in (("input",), ("steps",)):
            continue
        within = ((*where, "steps"), (*where, "result"))
        for place, binding in expressions(plan):
            if place[: len(where) + 1] in within and any(_holds(keys, source) for keys in reads(binding)):
                why = f"reads all of {dotted(source)}, so each item of {step.id} is given a copy of the list"
                yield place, f"{why}, and a long one is refused; use item, or work out what it needs in a step before"


def _source(items: Binding) -> Keys:
    """Where the list is, or the one that it is made from."""
    if items.from_:
        return reads(items)[0]
    found = _OF_A_LIST.fullmatch(items.cel or "")
    return tuple(found[1].split(".")) if found else ()


def _holds(read: Keys, source: Keys) -> bool:
    """A list is handed down whole, whichever index is read."""
    handed = tuple(takewhile(lambda key: isinstance(key, str), read))
    return source[: len(handed)] == handed
