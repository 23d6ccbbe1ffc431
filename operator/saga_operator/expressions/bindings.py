"""Gives bindings their values."""

from saga_operator.api import limits
from saga_operator.api.bindings import Binding, Bindings, Guarded
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.values import MASK, Json, Keys, Object, as_text, clip, compact, size
from saga_operator.expressions import cel, templates
from saga_operator.expressions.budget import Budget, OverBudgetError
from saga_operator.expressions.paths import MISSING, PathError, compile_path, follow
from saga_operator.expressions.schemas import dotted, inexact

# Where a context holds what `secret` bindings give. No expression can name it.
SECRETS = "secrets"
_NO_OUTPUT = ", as the step left no output"
_LONGEST_NAME = 253


class Result(dict[str, Json]):
    """`result` in a context."""

    def __init__(self, parts: Object, *, masked: bool) -> None:
        super().__init__(parts)
        # A Secret's value was taken out of it.
        self.masked = masked


def reads(binding: Binding) -> tuple[Keys, ...]:
    if binding.secret:
        return ((SECRETS, binding.secret.name, binding.secret.key),)
    if binding.from_:
        return (compile_path(binding.from_).keys,)
    return tuple(keys for text in expressions(binding) for keys in cel.references(text))


def expressions(binding: Binding) -> list[str]:
    return [binding.cel] if binding.cel else templates.expressions(binding.template)


def evaluator(context: Object, budget: Budget | None = None) -> templates.Evaluate:
    """For a template, whose expressions each behave as a `cel` binding does, and share one budget."""
    shared = budget or Budget()
    known: dict[str, Json] = {}

    def evaluate(name: str, text: str) -> Json:
        if text in known:
            return known[text]
        value = _computed(name, Binding.model_construct(cel=text), context, shared)
        # A name comes back all over a manifest. What is larger must pay for each copy.
        if isinstance(value, str) and len(value) <= _LONGEST_NAME:
            known[text] = value
        return value

    return evaluate


def resolve(name: str, binding: Binding, context: Object, *, budget: Budget | None = None) -> Json:
    """A value that is not there is an error, never a null, unless the binding is optional."""
    if binding.secret:
        if (text := follow(context, reads(binding)[0])) is MISSING:
            raise SagaError(Code.BINDING_NOT_FOUND, f"{name}: Secret {binding.secret.name} has not been read")
        return text
    if binding.cel is not None:
        return _computed(name, binding, context, budget or Budget())
    if binding.template is not None:
        return templates.render(name, binding.template, evaluator(context, budget))
    if binding.from_ is None:
        return binding.value
    absent = _reads_absent_output(binding, context)
    value = MISSING if absent else find(name, binding.from_, context, budget)
    if binding.optional:
        return binding.default if value is MISSING else value
    if value is MISSING:
        raise SagaError(Code.BINDING_NOT_FOUND, f"{name}: nothing at {binding.from_}" + _NO_OUTPUT * absent)
    return _usable(name, binding, value, context)


def _usable(name: str, binding: Binding, value: Json, context: Object) -> Json:
    """A service that answers `{"id": null}` has not said what to undo."""
    if value is None and _reads_own_output(binding, context):
        raise SagaError(Code.BINDING_NOT_FOUND, f"{name}: the step's output gives null, and it is not optional")
    return value


def find(name: str, text: str, context: Object, budget: Budget | None = None) -> Json:
    """What the path finds, or MISSING."""
    path = compile_path(text)
    refuse_masked(name, (path.keys,), context)
    try:
        # An undo that is sent an empty list for a mistyped field removes nothing, and says that it is done.
        return path.find(context, budget or Budget(), strict=_follows_step(context))
    except (OverBudgetError, PathError) as failure:
        raise SagaError(Code.EXPRESSION_FAILED, f"{name}: {failure}") from None


def holds(name: str, text: str, context: Object) -> bool:
    refuse_masked(name, cel.references(text), context)
    return cel.holds(text, context)


def _computed(name: str, binding: Binding, context: Object, budget: Budget) -> Json:
    assert binding.cel
    refuse_masked(name, reads(binding), context)
    absent = _reads_absent_output(binding, context)
    try:
        value = cel.evaluate(binding.cel, context, budget)
    except SagaError as failure:
        lacking = absent or (
            _follows_step(context) and any(follow(context, keys) is MISSING for keys in reads(binding))
        )
        code = Code.BINDING_NOT_FOUND if lacking else failure.code
        raise SagaError(code, f"{name}: {failure.message}" + _NO_OUTPUT * absent) from None
    if binding.optional:
        return binding.default if value is None else value
    if absent and _holds_null(value):
        raise SagaError(Code.BINDING_NOT_FOUND, f"{name}: has no value{_NO_OUTPUT}")
    return _usable(name, binding, value, context)


def _holds_null(value: Json) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_holds_null, members))


def reads_own_output(keys: Keys, step: str) -> bool:
    return keys[:2] in (("step", "output"), ("steps", step))


def _follows_step(context: Object) -> bool:
    """Only a compensation or a verify sees `step.output`."""
    return "output" in context.get("step", ())


def _reads_own_output(binding: Binding, context: Object) -> bool:
    return _follows_step(context) and any(reads_own_output(keys, context["step"]["id"]) for keys in reads(binding))


def _reads_absent_output(binding: Binding, context: Object) -> bool:
    return _reads_own_output(binding, context) and context["step"]["output"]["data"] is None


def is_masked(keys: Keys, context: Object) -> bool:
    """Whether what lies at `keys` had a Secret's value taken out. Text that only looks so is text."""
    match keys:
        case ("steps", step, *_):
            sources = [context["steps"].get(step)]
        case ("step", "output", *_) | ("step",):
            sources = [context["step"]] if _follows_step(context) else []
        case ("result", *_) if isinstance(result := context.get("result"), Result):
            sources = [{"output": {"masked": result.masked}}]
        case ("steps",) | ():
            sources = list(context["steps"].values())
        case _:
            return False
    if not any(source and source["output"].get("masked") for source in sources):
        return False
    return (value := follow(context, keys)) is not MISSING and MASK in compact(value)


def refuse_masked(name: str, read: tuple[Keys, ...], context: Object) -> None:
    for keys in read:
        if is_masked(keys, context):
            message = f"{name}: {dotted(('$', *keys))} held a sensitive value or a header's Secret, which is masked"
            raise SagaError(Code.VALUE_MASKED, message)


def resolve_all(field: str, bindings: Bindings, context: Object, *, budget: Budget | None = None) -> Object:
    """The bindings share one budget, and stop as soon as they hold more than could ever be sent."""
    budget, total, resolved = budget or Budget(), 0, {}
    for name in sorted(bindings):
        resolved[name] = resolve(f"{field}.{name}", bindings[name], context, budget=budget)
        if (total := total + size(resolved[name])) > limits.RUN:
            raise SagaError(Code.INPUT_TOO_LARGE, f"{field} comes to more than {limits.RUN:,} bytes")
    return resolved


def scalar(name: str, binding: Binding, context: Object) -> str | float | bool:
    return as_scalar(name, resolve(name, binding, context))


def as_scalar(name: str, value: Json) -> str | float | bool:
    if not isinstance(value, str | int | float) or value == "" or len(as_text(value)) > limits.KEY:
        raise SagaError(
            Code.INPUT_INVALID,
            f"{name}: needs a number or 1 to {limits.KEY} characters, not {clip(as_text(value), 80)!r}",
        )
    # Two long ids would round to one key.
    if problem := inexact(value, name):
        raise SagaError(Code.INPUT_INVALID, problem)
    return value


def guarded(name: str, given: str | Guarded | None, context: Object) -> str | None:
    if not isinstance(given, Guarded):
        return given
    value = resolve(name, given, context)
    if not isinstance(value, str) or not value.startswith(tuple(given.allow)):
        allowed = " or ".join(given.allow)
        raise SagaError(Code.INPUT_INVALID, f"{name}: {clip(as_text(value), 120)!r} does not start with {allowed}")
    return value
