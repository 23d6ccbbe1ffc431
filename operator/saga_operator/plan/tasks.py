"""Checks a step's commands: its own, its compensation and its `verify`."""

import re
from collections.abc import Sequence

from saga_operator.api.base import either
from saga_operator.api.bindings import Bindings, Judging, Kept
from saga_operator.api.calls import Call, Reply
from saga_operator.api.commands import Direction
from saga_operator.api.executors import EXECUTORS
from saga_operator.api.steps import APPROVAL_OUTPUT, Body
from saga_operator.executors.rules import rules_of
from saga_operator.executors.tasks import Task
from saga_operator.expressions.scope import Scope
from saga_operator.plan import reads
from saga_operator.plan.model import PlanStep

# What a step's own `with` sees of it, and what all else does.
_KNOWN = ("id", "iteration", "mark")
_STEP = (*_KNOWN, "input")


def check_commands(written: Body, step: PlanStep, scope: Scope) -> None:
    scope.at("input_schema").schema(step.input_schema)
    scope.at("output_schema").schema(step.output_schema, is_form=step.kind == "approval")
    if step.kind == "approval":
        _approval(step, scope)
    _reply(step.reply, scope.at("reply"))
    scope.at("duration").template(step.duration_from)
    if all(len(task.executors) == 1 for task in step.tasks):
        _kept(step, scope)
    if step.task is None:
        _inputs(step.inputs, scope)
        _judging(step.judging, (), scope.having("step", *_STEP))
        return
    _task(written, step.task, "forward", step.task, scope)
    if len(step.task.executors) == 1 and (misuse := rules_of(step.task).misuse(commits=step.kind == "commit")):
        scope.at(*misuse[0]).refuse(misuse[1])
    # The compensation and the verify inherit the step's bindings, and may be what they are for.
    if not (step.undo or step.verify):
        _all_sent(step.task, scope)
    following = scope.having("step", *_STEP, "output")
    if step.undo and written.compensation:
        within = following.at("compensation").having("run", "phase", "error").after(step.id)
        _task(written.compensation, step.undo, "undo", step.task, within)
    if step.verify and written.verify:
        _task(written.verify, step.verify, "verify", step.task, following.at("verify"))


def _approval(step: PlanStep, scope: Scope) -> None:
    scope.at("prompt").template(step.prompt)
    for keyword in ("properties", "required"):
        fields = (step.output_schema or {}).get(keyword)
        for name in APPROVAL_OUTPUT if isinstance(fields, dict | list) else ():
            if name in (fields or ()):
                scope.at("output_schema", keyword).refuse(f"an approval sets {name} itself; use another name")
    if (step.output_schema or {}).get("type", "object") != "object":
        scope.at("output_schema", "type").refuse("must be object: an approval's output has named fields")


def _kept(step: PlanStep, scope: Scope) -> None:
    task = step.task
    shows = rules_of(task).answer_shows if task else None
    shows = "whoever may read SagaEvents sees a reply" if step.reply or (task and task.reply) else shows
    for where, binding in reads.of_step((), step):
        if not (isinstance(binding, Kept) and (binding.random or binding.sensitive)):
            continue
        if where[0] != "output":
            scope.at(*where).refuse("random and sensitive go only in the step's own output")
        elif binding.random and (binding.sources or binding.optional or binding.sensitive is False):
            scope.at(*where, "random").refuse("goes with no other field, and is always sensitive")
        elif shows and not binding.random:
            scope.at(*where, "sensitive").refuse(f"would hide nothing: {shows}")


def _inputs(given: Bindings, scope: Scope) -> None:
    scope.having("step", *_KNOWN).at("with").bindings(given)
    for name in given:
        if not re.fullmatch(r"[A-Za-z_][-A-Za-z0-9_]{0,62}", name):
            scope.at("with", name).refuse("a name is up to 63 letters, digits, _ and -")


def _judging(judging: Judging | None, details: Sequence[str], scope: Scope) -> None:
    if judging is None:
        return
    scope = scope.having("result", "data", *details)
    for name, check in (("rejected", judging.rejected), ("succeeded", judging.succeeded)):
        if check:
            scope.at(name, "cel").cel(check.cel)
            scope.at(name, "message").template(check.message)
    scope.at("output").bindings(judging.output or {})


def _task(written: Call, task: Task, direction: Direction, step: Task, scope: Scope) -> None:
    _inputs(task.bindings, scope)
    if task.timeout <= 0:
        scope.at("timeout").refuse("must be above zero")
    _reply(task.reply, scope.at("reply"))
    scope.at("happened", "cel").seeing("output").cel(task.happened)
    if len(task.executors) != 1:
        scope.refuse(f"give {either(*EXECUTORS)}")
        return
    rules, scope = rules_of(task), scope.having("step", *_STEP)
    # With a reply, the result is the event's.
    _judging(task.judging, () if task.reply else (*rules.details, *["first"] * bool(rules.until)), scope)
    for where, binding in rules.bindings():
        scope.at(task.executor, *where).binding(binding)
    rules.check(scope, direction, getattr(written, task.executor), step)
    if direction != "forward":
        _all_sent(task, scope)
    if direction == "verify" and rules.needs_happened and not task.happened:
        scope.at("happened").refuse(f"is required {rules.needs_happened}")


def _all_sent(task: Task, scope: Scope) -> None:
    for name, why in reads.unsent(task):
        scope.at("with", name).refuse(f"would not be sent, as {why}")


def _reply(reply: Reply | None, scope: Scope) -> None:
    if reply and set(reply.successes) & set(reply.failures):
        scope.at("failure").refuse("a type cannot mean both success and failure")
    if reply and reply.match:
        scope.at("match", "event").event_path(reply.match.event)
        scope.at("match", "equals").binding(reply.match.equals)
