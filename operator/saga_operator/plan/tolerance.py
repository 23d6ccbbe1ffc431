"""Whether a saga's author has chosen to go on without the children that fail."""

import re

from saga_operator.api.bindings import Binding
from saga_operator.api.values import Keys
from saga_operator.expressions.bindings import reads
from saga_operator.plan.model import Plan
from saga_operator.plan.reads import going_forward, test

# These are the same whether a child completed or failed.
_TOTAL = ("summary", "total")
_ONLY_NAMES = re.compile(r"[^?]*\b(item_id|child_trace_id)['\"]?\]?")


def tolerates(plan: Plan, spawn: str, *, reached: set[str], ran: set[str]) -> bool:
    """A step that is reached evaluates its `when`; only one that ran has read anything else."""
    step = plan.joins.get(spawn)
    if step is None or step.join is None:
        return False
    if step.join.min_success or step.join.allow_zero_success:
        return True
    for top in plan.steps[plan.steps.index(step) + 1 :]:
        for later in (top, *top.body):
            read = [test(later.when)] if later.when and later.id in reached else []
            read += going_forward(later) if later.id in ran else []
            if any(_sees_failures(binding, step.id) for binding in read):
                return True
    return False


def _sees_failures(binding: Binding, join: str) -> bool:
    if binding.from_ and _ONLY_NAMES.fullmatch(binding.from_):
        return False
    data: Keys = ("steps", join, "output", "data")
    return any(keys[:4] == data[: len(keys)] and keys[4:6] != _TOTAL for keys in reads(binding))
