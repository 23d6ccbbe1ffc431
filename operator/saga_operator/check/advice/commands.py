"""Advice on pivots, and each executor's on its commands."""

from collections.abc import Iterator

from saga_operator.check.findings import Remark
from saga_operator.check.rehearse.staging import not_in_verify
from saga_operator.executors.rules import rules_of
from saga_operator.plan.model import Plan
from saga_operator.plan.reads import placed_steps, placed_tasks, unsent


def _shared_replies(plan: Plan) -> Iterator[Remark]:
    """A reply that only `match` ties to its command fits the next such command too, if it comes twice or late."""
    first: dict[tuple[str, str], str] = {}
    for where, step in placed_steps(plan):
        for place, direction, task in placed_tasks(where, step):
            if not (task.reply and task.reply.match):
                continue
            own, match = (
                f"the undo of {step.id}" if direction == "undo" else step.id,
                task.reply.match.model_dump_json(),
            )
            for kind in task.reply.successes:
                if (other := first.setdefault((kind, match), own)) != own:
                    why = f"a second {kind} for {other} would answer this too"
                    yield (*place, "reply"), f"{why}; give it a type of its own, or have the service send `subject`"


def advice(plan: Plan) -> Iterator[Remark]:
    yield from _shared_replies(plan)
    for where, step in placed_steps(plan):
        # One that stores what it is about to do finds out by itself whether it did.
        if step.pivot and step.task and not (step.verify or rules_of(step.task).notes_first):
            yield (
                (*where, "pivot"),
                "the pivot has no verify, so if its outcome is uncertain the run stops for a person",
            )
        if step.task is None:
            continue
        for name in not_in_verify(step):
            yield (*where, "verify", "output"), f"has no {name}, which the step's output needs; a yes would not count"
        for name, why in unsent(step.task):
            yield (*where, "with", name), f"is not sent with the step, as {why}"
        for place, direction, task in placed_tasks(where, step):
            yield from (((*place, *inner), remark) for inner, remark in rules_of(task).advice(direction, step.task))
