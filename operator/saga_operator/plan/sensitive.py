"""Which values are sensitive, and where they may go. An expression that reads one is sensitive itself."""

from collections.abc import Iterable, Iterator, Mapping

from saga_operator.api.bindings import Binding, Kept, SecretKey
from saga_operator.api.commands import Direction
from saga_operator.api.values import Keys
from saga_operator.executors.rules import rules_of
from saga_operator.expressions import bindings, cel
from saga_operator.expressions.problems import Problem, Where
from saga_operator.expressions.schemas import dotted
from saga_operator.plan import reads
from saga_operator.plan.model import Plan, PlanStep

_TESTS = (("rejected", "cel"), ("succeeded", "cel"))
_MAY_GO = "it may go only into a step's with or output, a request, a Secret's data or a child's input"


def mark(plan: Plan) -> list[Problem]:
    """Notes in each step what is sensitive, and finds what would let a sensitive value out."""
    steps = [step for _, step in reads.placed_steps(plan)]
    own = (binding for _, binding in reads.expressions(plan))
    if not (plan.sealed_input or any(map(_answered, steps)) or any(map(_is_source, own))):
        return []
    # In a loop, a step also reads those that come after it.
    while [step for step in steps if _spread(plan, step)]:
        pass
    problems = [problem for where, step in reads.placed_steps(plan) for problem in _check(plan, where[1:], step)]
    named = (("output", plan.output), ("labels", plan.labels or {}))
    outside = [((field, name), binding) for field, given in named for name, binding in given.items()]
    leaks = ((where, leak(plan, one)) for where, one in [*outside, *([(("lock",), plan.lock)] if plan.lock else [])])
    return problems + [Problem(where, why) for where, why in leaks if why]


def leak(plan: Plan, binding: Binding) -> str | None:
    """Why the binding may not stand outside a step."""
    return _why(binding, places(plan))


def forgets(plan: Plan, mended: Plan) -> str | None:
    """A value that a run has sealed, and that another version would take for an ordinary one."""
    for step in plan.every.values():
        if (other := step.undone_by(mended)) is not step and other.undo:
            known = places(mended, other)
            unknown = [place for place in places(plan, step) if place[0] != "result" and place not in known]
            read = (one for where, one in reads.of_step((), other) if where[0] == "compensation")
            inherited = (place for place in unknown if place[:2] == ("step", "input"))
            if place := next(filter(None, (*inherited, *(read_of(one, unknown) for one in read))), None):
                return f"{dotted(place)} is sensitive in this run, and must be so for {step.id} of {mended.version} too"
            for name in () if other.undoes_itself else sorted(step.inputs):
                if step.inputs[name].secret and not (name in other.inputs and other.inputs[name].secret):
                    return f"with.{name} of {step.id} is a secret in this run, and must be one in {mended.version} too"
    return None


def _is_source(binding: Binding) -> bool:
    return bool(binding.secret or (isinstance(binding, Kept) and (binding.random or binding.sensitive)))


def _why(binding: Binding, sensitive: list[Keys]) -> str | None:
    if place := read_of(binding, sensitive):
        return f"reads {dotted(place)}, which is sensitive: {_MAY_GO}"
    return f"is sensitive: {_MAY_GO}" if _is_source(binding) else None


def _names(given: Mapping[str, Binding], sensitive: list[Keys]) -> list[str]:
    return [name for name, binding in sorted(given.items()) if _why(binding, sensitive)]


def _answered(step: PlanStep) -> list[Keys]:
    """The parts of `result.data` that are sensitive whatever the author says."""
    if step.task is None:
        return [(name,) for name in step.sealed_input or () if not step.spawn]
    return [] if step.task.reply else rules_of(step.task).sensitive


def _spread(plan: Plan, step: PlanStep) -> bool:
    """True if more has become sensitive."""
    before, judging = (step.sealed_input, step.sensitive), step.judging_of("forward")
    step.sealed_input = _names(step.spawn.input if step.spawn else step.inputs, places(plan)) or None
    if step.fan:
        inner = [one for one in step.readable.values() if one is not step]
        step.sensitive = [(one.id, "output", "data", *part) for one in inner for part in one.sensitive or ()] or None
    elif judging is None or judging.output is None:
        step.sensitive = _answered(step) or None
    else:
        step.sensitive = [(name,) for name in _names(judging.output, places(plan, step))] or None
    return before != (step.sealed_input, step.sensitive)


def places(plan: Plan, within: PlanStep | None = None) -> list[Keys]:
    """In the context of the run, or of one of its steps."""
    found: list[Keys] = [("input", name) for name in plan.sealed_input or ()]
    found += plan.sensitive or ()
    found += [("steps", one.id, "output", "data", *part) for one in plan.every.values() for part in one.sensitive or ()]
    if within:
        found += [("step", "input", name) for name in within.sealed_input or ()]
        found += [("step", "output", "data", *part) for part in within.sensitive or ()]
        found += _in_result(within)
        found += [(bindings.SECRETS,)] * any(binding.secret for _, binding in reads.of_step((), within))
    return found


def _in_result(step: PlanStep) -> list[Keys]:
    judging = step.judging_of("forward")
    marked = [one for one in ((judging and judging.output) or {}).values() if one.sensitive]
    parts: list[Keys] = [("data", *part) for part in _answered(step)]
    parts += [
        keys[1 + (keys[1:2] == ("first",)) :] for one in marked for keys in _read(one) if keys[:1] in (("result",), ())
    ]
    # The two are one body.
    twins: dict[str | int, str] = {"data": "text", "text": "data"}
    parts += [(twins[part[0]],) for part in parts if part and part[0] in twins]
    return [(*answer, *part) for part in parts for answer in (("result",), ("result", "first"))]


def _read(binding: Binding) -> Iterable[Keys]:
    computed = [keys for text in bindings.expressions(binding) for keys in cel.places(text)]
    return bindings.reads(binding) if binding.from_ else computed


def read_of(binding: Binding, sensitive: list[Keys]) -> Keys | None:
    """A sensitive place that lies within what the binding reads, or around it."""
    read = _read(binding)
    return next((place for place in sensitive for keys in read if all(map(_may_be, keys, place))), None)


def parts_read(binding: Binding, sensitive: list[Keys]) -> list[Keys]:
    """Of each sensitive place, as much as the binding reads."""
    read = _read(binding)
    return [max(place, keys, key=len) for place in sensitive for keys in read if all(map(_may_be, keys, place))]


def _may_be(key: str | int, other: str | int) -> bool:
    return key == other or any(isinstance(one, int) and one < 0 for one in (key, other))


def _check(plan: Plan, where: Where, step: PlanStep) -> Iterator[Problem]:
    sensitive, step.discreet = places(plan, step), bool(step.sensitive or _answered(step)) or None
    secrets: dict[Direction, list[SecretKey]] = {}
    for spot, binding in reads.of_step((), step):
        if why := _why(binding, sensitive):
            step.discreet = True
            if not _takes_sensitive(step, spot):
                yield Problem((*where, *spot), why, step.id)
        if binding.secret:
            for direction in _needing(step, spot):
                secrets.setdefault(direction, []).append(binding.secret)
    step.secrets = secrets or None
    if fan := step.fan:
        sent = {
            (one.name, one.key): one
            for inner in step.within()
            for _, binding in reads.of_step((), inner)
            if (one := binding.secret)
        }
        fan.secrets = [sent[at] for at in sorted(sent)]
        own = {inner.id for inner in step.within()}
        outer = (place for place in places(plan) if place[0] != "steps" or place[1] not in own)
        fan.sensitive = [place for place in outer if any(all(map(_may_be, keys, place)) for keys in fan.reads)]
        step.discreet = step.discreet or bool(fan.sensitive) or None
    for _, direction, task in reads.placed_tasks((), step):
        inherited = [name for name in step.sealed_input or () if direction == "forward" or name not in task.bindings]
        task.sensitive = sorted({*inherited, *_names(task.bindings, sensitive)}) or None


def _needing(step: PlanStep, spot: Where) -> list[Direction]:
    """The commands for which a binding is worked out. A verify may answer in its step's place."""
    if spot[0] in ("compensation", "verify"):
        return ["undo" if spot[0] == "compensation" else "verify"]
    return ["forward", "verify", "undo"] if spot[0] == "with" and not step.undoes_itself else ["forward", "verify"]


def _takes_sensitive(step: PlanStep, spot: Where) -> bool:
    for under, _, task in reads.placed_tasks((), step):
        if spot[: len(under) + 1] == (*under, task.executor):
            return rules_of(task).takes_sensitive(spot[len(under) + 1 :])
    if spot[:2] == ("verify", "output"):
        return any(place[:3] in (("result", "data"), ("result", "data", spot[2])) for place in _in_result(step))
    into_input = spot[-2:-1] == ("with",) or spot[:2] == ("spawn", "input")
    return into_input or spot[0] == "output" or spot[-2:] in _TESTS or spot == ("verify", "happened")
