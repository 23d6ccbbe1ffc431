"""The plan that a run under test follows: the same commands, with shorter waits and nobody notified."""

from saga_operator.api.base import seconds
from saga_operator.api.testing import TestSpec
from saga_operator.executors.tasks import Task
from saga_operator.plan.model import Plan, PlanStep


def hurried(plan: Plan, test: TestSpec, root_uid: str) -> Plan:
    """Its version makes it this run's own, so that it can go when the run does."""
    own = {"version": f"{plan.version[:45]}+test.{root_uid[:8]}", "steps": [_step(step, test) for step in plan.steps]}
    # A copy would keep what the plan has cached.
    fields = {name: getattr(plan, name) for name in Plan.model_fields.keys() - {"notify", "child_only"}}
    return Plan.model_validate(fields | own)


def _step(step: PlanStep, test: TestSpec) -> PlanStep:
    changes: dict[str, object] = {name: _task(getattr(step, name), test) for name in ("task", "verify", "undo")}
    changes["body"] = [_step(inner, test) for inner in step.body]
    if step.fan:
        branches = {name: [_step(inner, test) for inner in steps] for name, steps in step.fan.branches.items()}
        changes["fan"] = step.fan.model_copy(update={"branches": branches})
    if step.kind == "wait" and step.reply is None:
        longest = seconds(test.longest_wait)
        changes |= {"duration": longest if step.duration is None else min(step.duration, longest)}
    return step.model_copy(update=changes)


def _task(task: Task | None, test: TestSpec) -> Task | None:
    if task is None:
        return None
    attempts = min(task.attempts or test.attempts, test.attempts)
    return task.model_copy(update={"attempts": attempts, "backoff": min(task.backoff, seconds(test.longest_wait))})
