"""A run's input as its steps get it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from saga_operator.api.values import Json, Object
from saga_operator.expressions import defaults
from saga_operator.expressions.budget import Budget, OverBudgetError
from saga_operator.view.run import RunView


class Given(NamedTuple):
    input: Object
    # What the steps may get beyond that.
    lacks: str | None = None
    # Of an item, or a part of one: its index and value.
    item: tuple[int, Json] | None = None


def of(run: RunView, ancestors: Sequence[RunView] = ()) -> Given:
    """A part's own `spec.input` is what it reads of its parent's context. `ancestors` come nearest first."""
    item = None
    for one in (run, *ancestors):
        if not one.part:
            return _with_defaults(one)._replace(item=item)
        if item is None and one.part == "item":
            item = one.spec.input["index"], one.spec.input.get("item")
    return Given(run.spec.input.get("input", {}), f"only what this {run.part} reads of it", item)


def _with_defaults(run: RunView) -> Given:
    if plan := run.plan:
        with suppress(OverBudgetError):
            filled = defaults.fill(plan.input_schema, run.spec.input, Budget())
            # These came sealed, so their defaults do not apply.
            return Given({name: value for name, value in filled.items() if name not in (plan.sealed_input or ())})
    return Given(run.spec.input, "without any defaults of its schema" if run.status.plan else None)
