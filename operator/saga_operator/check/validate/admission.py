"""What the API server does to an object at `kubectl apply`, driven by the CRDs' own schemas and CEL rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from cel_expr_python import cel

from saga_operator.api import crds, values
from saga_operator.api.base import Duration, Name, StepId, TemplatedDuration, Version
from saga_operator.api.values import Json, Object
from saga_operator.check.findings import Remark
from saga_operator.expressions.problems import Where
from saga_operator.expressions.scope import suggestion

RESOURCES = {resource.kind: resource for resource in crds.RESOURCES}
_TYPES: dict[type, tuple[str, str]] = {
    dict: ("object", "a mapping"),
    list: ("array", "a list"),
    str: ("string", "a string"),
    int: ("integer", "a whole number"),
    float: ("number", "a number"),
    bool: ("boolean", "true or false"),
}
_BOUNDS = (
    ("minLength", "maxLength", " characters"),
    ("minItems", "maxItems", " items"),
    ("minProperties", "maxProperties", " entries"),
    ("minimum", "maximum", ""),
)


def _pattern(annotated: Any) -> str:
    return str(next(part.pattern for part in annotated.__metadata__[0].metadata if hasattr(part, "pattern")))


_PATTERNS = {
    _pattern(Duration): "a duration such as 30s, 5m or 1h30m",
    _pattern(TemplatedDuration): "a duration such as 30s, 5m or 1h30m",
    _pattern(Name): "lower-case letters, digits, - and ., with a letter or digit at each end",
    _pattern(StepId): "letters, digits, - and _, starting with a letter and ending with a letter or digit",
    _pattern(Version): "letters, digits, -, ., + and _, starting with a letter or digit",
    r"^\$": "a path that starts with $",
    "^/": "a path that starts with /",
}


@cache
def spec_schema(kind: str) -> Object:
    schema = RESOURCES[kind].spec.model_json_schema()
    spec = crds.structural(schema, schema.get("$defs", {}))
    if step := spec["properties"].get("steps", {}).get("items"):
        # A CRD cannot refer to itself, so it leaves the steps of branches, and the deeper ones, to the operator.
        inner = step["properties"]["steps"]["items"]
        inner["properties"]["steps"]["items"] = step
        for holder in (step, inner):
            holder["properties"]["branches"]["additionalProperties"]["items"] = step
    return spec


def _member(schema: Object, name: str) -> Object | None:
    member: Object | None = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
    return member


def without_nulls(value: Json, schema: Object) -> Json:
    """A field that is null counts as left out, unless null is one of its values."""
    if isinstance(value, list) and "items" in schema:
        return [without_nulls(item, schema["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, member in value.items():
        if (inner := _member(schema, name)) is None:
            kept[name] = member
        elif member is not None or inner.get("nullable"):
            kept[name] = without_nulls(member, inner)
    return kept


def misfits(value: Json, schema: Object, where: Where) -> Iterator[Remark]:
    if wrong := wrong_type(value, schema) or _wrong_value(value, schema):
        yield where, wrong
    elif isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from misfits(item, schema["items"], (*where, index))
    elif isinstance(value, dict):
        yield from _wrong_members(value, schema, where)


def _wrong_members(value: Object, schema: Object, where: Where) -> Iterator[Remark]:
    absent = set(schema.get("properties", {})) - set(value)
    explained = set()
    for name, member in value.items():
        if (inner := _member(schema, name)) is not None:
            yield from misfits(member, inner, (*where, name))
        elif not schema.get("x-kubernetes-preserve-unknown-fields"):
            explained.add(hint := suggestion(name, absent))
            yield (*where, name), f"unknown field{hint}"
    for name in schema.get("required", ()):
        if name in absent and suggestion(name, {name}) not in explained:
            yield (*where, name), "is required"


def wrong_type(value: Json, schema: Object) -> str | None:
    wanted = ["integer", "string"] if schema.get("x-kubernetes-int-or-string") else [schema.get("type")]
    actual = _TYPES[type(value)][0] if value is not None else "null"
    if wanted == [None] or actual in wanted or (actual == "integer" and "number" in wanted):
        return None
    expected = " or ".join(words for name, words in _TYPES.values() if name in wanted)
    if schema.get("pattern") == _pattern(Duration):
        expected = _PATTERNS[schema["pattern"]]
    elif "string" in wanted and isinstance(value, int | float):
        return f"must be {expected}, but YAML reads this as {values.compact(value)}; put it in quotes"
    elif "from" in schema.get("properties", {}):
        expected = "a binding: {from: PATH}, {value: VALUE} or {cel: EXPRESSION}"
    return f"must be {expected}, not {values.clip(values.compact(value), 60)}"


def _wrong_value(value: Json, schema: Object) -> str | None:
    if "enum" in schema and value not in schema["enum"]:
        return f"must be one of {', '.join(schema['enum'])}{suggestion(value, set(schema['enum']))}"
    for low, high, unit in _BOUNDS:
        if low in schema or high in schema:
            amount: Json = len(value) if unit else value
            if amount < schema.get(low, amount):
                return "may not be empty" if unit and not amount else f"must be at least {schema[low]:,}{unit}"
            if amount > schema.get(high, amount):
                return f"may {'have' if unit else 'be'} at most {schema[high]:,}{unit}, not {amount:,}"
    # In Go, $ does not match before a final newline.
    if "pattern" in schema and not re.search(re.sub(r"(?<!\\)\$$", r"\\Z", schema["pattern"]), value):
        return f"must be {_PATTERNS.get(schema['pattern'], 'of the form ' + schema['pattern'])}"
    return None


def broken_rules(value: Json, schema: Object, where: Where) -> Iterator[Remark]:
    """`value` must have no misfits. Rules that compare with the stored object are left out."""
    rules = [rule for rule in schema.get("x-kubernetes-validations", ()) if "oldSelf" not in rule["rule"]]
    activation = _environment().Activation({"self": value}) if rules else None
    for rule in rules:
        # The rules over a very long list of steps pass this library's iteration limit; the plan checks the same.
        with suppress(RuntimeError):
            if _compiled(rule["rule"]).eval(activation).value() is False:
                yield where, rule["message"]
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from broken_rules(item, schema["items"], (*where, index))
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from broken_rules(member, _member(schema, name) or {}, (*where, name))


@cache
def _environment() -> Any:
    # Of Kubernetes' own functions, the rules ask only where a list's own members are.
    places = {"indexOf": list.index, "lastIndexOf": lambda items, one: len(items) - 1 - items[::-1].index(one)}
    takes = [cel.Type.LIST, cel.Type.STRING]
    functions = [
        cel.FunctionDecl(name, [cel.Overload(name, cel.Type.INT, takes, True, at)]) for name, at in places.items()
    ]
    return cel.NewEnv(variables={"self": cel.Type.DYN}, extensions=[cel.CelExtension("kubernetes", functions)])


@cache
def _compiled(rule: str) -> Any:
    return _environment().compile(rule, disable_check=True)
