"""Fills in a step's defaults and what its compensation and `verify` inherit."""

from saga_operator.api.base import Model, seconds
from saga_operator.api.bindings import JUDGING, Judging
from saga_operator.api.calls import Call, Compensation, Retry, Verify
from saga_operator.api.commands import Direction
from saga_operator.api.definitions import Defaults
from saga_operator.api.executors import EXECUTORS
from saga_operator.api.steps import Body, Step
from saga_operator.executors.rules import rules_for, rules_of
from saga_operator.executors.tasks import Task
from saga_operator.expressions.templates import is_templated
from saga_operator.plan.model import Fan, PlanStep

_TIMEOUT = 600.0


def _task(call: Call, direction: Direction, defaults: Defaults | None, step: Task | None = None) -> Task:
    """`step` is the task that a compensation or a verify follows."""
    retry = call.retry or Retry()
    # One that names no executor, or several, is refused afterwards.
    rules = rules_for((call.executors or EXECUTORS)[0])
    backoff = seconds(retry.backoff or rules.backoff)
    specs = {
        name: rules_for(name).inherit(getattr(call, name), getattr(defaults, name, None), getattr(step, name, None))
        for name in call.executors
    }
    return Task(
        bindings=call.with_,
        **specs,
        reply=getattr(call, "reply", None),
        timeout=seconds(call.timeout) if call.timeout else step.timeout if step else _TIMEOUT,
        attempts=retry.attempts or rules.attempts[direction],
        backoff=backoff,
        max_backoff=seconds(retry.max_backoff) if retry.max_backoff else max(60.0, backoff),
        happened=call.happened.cel if isinstance(call, Verify) and call.happened else None,
        judging=_judging(call),
    )


def _judging(call: Call) -> Judging | None:
    given = {name: part for name in JUDGING if (part := getattr(call, name)) is not None}
    return Judging(**given) if given else None


def _own_undo(step: Task) -> Task | None:
    spec = rules_of(step).own_undo() if len(step.executors) == 1 else None
    if not isinstance(spec, Model):
        return None
    return _task(Call.model_validate({step.executor: spec}), "undo", None, step).model_copy(update={"automatic": True})


def own_stop(step: Task) -> Task | None:
    if not (found := rules_of(step).own_stop() if len(step.executors) == 1 else None):
        return None
    task = _task(Call.model_validate({step.executor: found[0]}), "undo", None, step)
    return task.model_copy(update={"automatic": True, "timeout": found[1]})


def with_overrides(body: Body, caller: Step) -> Body:
    """A catalog step's body as its caller adjusts it."""
    retry = body.retry
    if caller.retry:
        retry = (retry or Retry()).model_copy(update=caller.retry.model_dump(exclude_none=True))
    changes = {"with_": body.with_ | caller.with_, "timeout": caller.timeout or body.timeout, "retry": retry}
    return body.model_copy(update=changes)


def plan_step(step: Step, body: Body, defaults: Defaults | None) -> PlanStep:
    """`body` is the step itself, or the catalog step that it uses. The steps within it are added by the caller."""
    planned = PlanStep(
        id=step.id,
        kind=body.kind,
        when=step.when.cel if step.when else None,
        input_schema=body.input_schema,
        output_schema=body.output_schema,
        prompt=body.prompt,
        required=body.required,
        not_starter=body.not_starter or None,
    )
    if body.executors:
        planned.task = _task(body, "forward", defaults)
        if body.verify:
            planned.verify = _task(body.verify, "verify", defaults, planned.task)
        match body.compensation:
            case Compensation(none=str(why)):
                planned.kept = why
            case Compensation() as undo:
                planned.undo = _task(undo, "undo", defaults, planned.task)
            case None if body.kind == "commit":
                planned.undo = _own_undo(planned.task)
    else:
        planned.bindings, planned.judging = body.with_ or None, _judging(body)
        planned.reply = body.reply
        planned.duration_from = body.duration if is_templated(body.duration) else None
        planned.duration = seconds(body.duration) if body.duration and not planned.duration_from else None
        planned.timeout = seconds(body.timeout) if body.timeout else _TIMEOUT if body.reply else None
    planned.pivot, planned.spawn, planned.join = step.pivot, step.spawn, step.join
    planned.until = step.until.cel if step.until else None
    planned.max_iterations = step.max_iterations or 0
    if body.kind in ("parallel", "for_each"):
        planned.fan = Fan(items=step.items, result=step.result, parallelism=step.parallelism, tolerate=step.tolerate)
    return planned
