"""What a plan's expressions read."""

from collections.abc import Iterator, Mapping

from saga_operator.api.bindings import Binding, Judging
from saga_operator.api.calls import Reply
from saga_operator.api.commands import Direction
from saga_operator.api.values import Keys
from saga_operator.executors.rules import rules_of
from saga_operator.executors.tasks import Task
from saga_operator.expressions.bindings import reads, reads_own_output
from saga_operator.expressions.problems import Where
from saga_operator.plan.model import Plan, PlanStep

_WRITTEN_UNDER: dict[Direction, Where] = {"forward": (), "verify": ("verify",), "undo": ("compensation",)}


def path(text: str) -> Binding:
    return Binding.model_construct(from_=text)


def test(text: str) -> Binding:
    return Binding.model_construct(cel=text)


def placed_steps(plan: Plan) -> Iterator[tuple[Where, PlanStep]]:
    """At any depth."""
    yield from _placed(("spec", "steps"), plan.steps)
    for index, step in enumerate(plan.notify or ()):
        yield ("spec", "notify", index), step


def _placed(where: Where, steps: list[PlanStep]) -> Iterator[tuple[Where, PlanStep]]:
    for index, step in enumerate(steps):
        yield (*where, index), step
        yield from _placed((*where, index, "steps"), step.body)
        for name, branch in step.fan.branches.items() if step.fan else ():
            yield from _placed(
                (*where, index, *(("branches", name) if step.kind == "parallel" else ("steps",))), branch
            )


def placed_tasks(where: Where, step: PlanStep) -> Iterator[tuple[Where, Direction, Task]]:
    for direction, inner in _WRITTEN_UNDER.items():
        if task := step.task_for(direction):
            yield (*where, *inner), direction, task


def expressions(plan: Plan) -> Iterator[tuple[Where, Binding]]:
    """Everything that is evaluated in the run's own context, each as a binding."""
    if plan.lock:
        yield ("spec", "lock"), plan.lock
    yield from _named(("spec", "labels"), plan.labels or {})
    for where, step in placed_steps(plan):
        yield from of_step(where, step)
    yield from _named(("spec", "output"), plan.output)


def going_forward(step: PlanStep) -> list[Binding]:
    """What a step reads when it runs and succeeds, after its `when`."""
    return [binding for where, binding in of_step((), step) if where[0] not in ("when", "verify", "compensation")]


def _named(where: Where, bindings: Mapping[str, Binding]) -> Iterator[tuple[Where, Binding]]:
    return (((*where, name), binding) for name, binding in bindings.items())


def of_step(where: Where, step: PlanStep) -> Iterator[tuple[Where, Binding]]:
    for name, text in (("when", step.when), ("until", step.until)):
        if text:
            yield (*where, name), test(text)
    for name, text in (("duration", step.duration_from), ("prompt", step.prompt)):
        if text:
            yield (*where, name), Binding.model_construct(template=text)
    yield from _of_reply(where, step.reply)
    yield from _named((*where, "with"), step.bindings or {})
    yield from _of_judging(where, step.judging)
    for place, _, task in placed_tasks(where, step):
        yield from _of_task(place, task)
    for name in ("items", "result"):
        if binding := getattr(step.fan, name, None):
            yield (*where, name), binding
    if step.spawn:
        yield (*where, "spawn", "items_from"), path(step.spawn.items_from)
        yield from _named((*where, "spawn", "input"), step.spawn.input)


def unsent(task: Task) -> Iterator[tuple[str, str]]:
    """Each name in `with` that neither its executor nor an expression uses, and why the executor does not."""
    return ((name, why) for name, why in rules_of(task).unsent() if not _reads_input(task, name))


def asked_by_verify(step: PlanStep) -> Iterator[Keys]:
    """All that its question and its judging read, also by way of the step's `with`."""
    assert step.verify
    verify = step.verify.model_copy(update={"bindings": step.inputs | step.verify.bindings})
    idle = {("with", name) for name, _ in unsent(verify)}
    for where, binding in _of_task((), verify):
        if where not in idle and where[-1] != "message":
            yield from reads(binding)


def by_undo(step: PlanStep) -> Iterator[Keys]:
    """The parts of its own output's data that a step's compensation reads."""
    for where, binding in of_step((), step):
        for keys in reads(binding) if where[0] == "compensation" else ():
            if reads_own_output(keys, step.id):
                yield keys[3:] if keys[0] == "step" else keys[4:]


def _reads_input(task: Task, name: str) -> bool:
    try:
        read = [keys[:3] for _, binding in _of_task((), task) for keys in reads(binding)]
    except ValueError:
        # An expression that is not valid is refused, and may well be meant to read it.
        return True
    return any(keys == ("step", "input", name)[: len(keys)] for keys in read)


def _of_task(where: Where, task: Task) -> Iterator[tuple[Where, Binding]]:
    yield from _named((*where, "with"), task.bindings)
    yield from _of_reply(where, task.reply)
    if task.happened:
        yield (*where, "happened"), test(task.happened)
    for place, binding in rules_of(task).expressions():
        yield (*where, task.executor, *place), binding
    yield from _of_judging(where, task.judging)


def _of_judging(where: Where, judging: Judging | None) -> Iterator[tuple[Where, Binding]]:
    if judging is None:
        return
    for name, check in (("rejected", judging.rejected), ("succeeded", judging.succeeded)):
        if check:
            yield (*where, name, "cel"), test(check.cel)
            yield (*where, name, "message"), Binding.model_construct(template=check.message)
    yield from _named((*where, "output"), judging.output or {})


def _of_reply(where: Where, reply: Reply | None) -> Iterator[tuple[Where, Binding]]:
    if reply and reply.match:
        yield (*where, "reply", "match", "equals"), reply.match.equals
