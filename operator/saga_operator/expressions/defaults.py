"""An `input_schema`'s defaults. As in Kubernetes, one fills a field that is absent from an object that is there."""

from collections.abc import Iterator
from copy import deepcopy

from saga_operator.api import values
from saga_operator.api.values import Json, Keys, Object
from saga_operator.expressions.budget import Budget
from saga_operator.expressions.schema_parts import subschemas, target, types, walk

_VISIT = 400
# For each byte of a default. A long list could otherwise repeat a large one until memory ran out.
_COPY = 32
_ALWAYS = ("properties", "additionalProperties", "items", "prefixItems", "allOf")


def fill(root: Object | None, value: Json, budget: Budget | None = None) -> Json:
    """`value` is not changed. `root` must have passed `check_schema`."""
    if not root or '"default":' not in values.compact(root):
        return value
    if value == {} and isinstance(root.get("default"), dict):
        value = root["default"]
    return _fill(root, root, value, budget)


def _fill(root: Object, schema: Json, value: Json, budget: Budget | None) -> Json:
    if not isinstance(value, dict | list):
        return value
    for part in _in_force(root, schema):
        if budget:
            budget.spend(_VISIT * (1 + len(value) + len(part.get("properties", ()))))
        value = (_fill_object if isinstance(value, dict) else _fill_list)(root, part, value, budget)
    return value


def _fill_object(root: Object, schema: Object, value: Json, budget: Budget | None) -> Json:
    declared, added = schema.get("properties", {}), {}
    for name, inner in declared.items():
        for part in () if name in value else _in_force(root, inner):
            if budget:
                budget.spend(_VISIT + _COPY * values.size(part.get("default")))
            if "default" in part:
                added[name] = values.normal(part["default"])
                break
    others = None if "patternProperties" in schema else schema.get("additionalProperties")
    whole = value | added
    return {name: _fill(root, declared.get(name, others), whole[name], budget) for name in sorted(whole)}


def _fill_list(root: Object, schema: Object, value: Json, budget: Budget | None) -> Json:
    rest = schema.get("items")
    first = rest if isinstance(rest, list) else schema.get("prefixItems")
    first = first if isinstance(first, list) else []
    return [_fill(root, first[at] if at < len(first) else rest, item, budget) for at, item in enumerate(value)]


def _in_force(root: Object, schema: Json) -> Iterator[Object]:
    """The schema, and those that hold for the same value whatever it is."""
    if isinstance(schema, dict):
        yield schema
        for inner in (target(root, schema), *schema.get("allOf", ()), *_sole_branches(schema)):
            yield from _in_force(root, inner)


def _sole_branches(schema: Object) -> Iterator[Json]:
    """As in "this object, or null": no other branch could take an object or a list."""
    for keyword in ("anyOf", "oneOf"):
        branches = [one for one in schema.get(keyword, ()) if not _takes_only_scalars(one)]
        yield from branches if len(branches) == 1 else ()


def _takes_only_scalars(schema: Json) -> bool:
    return isinstance(schema, dict) and "type" in schema and not {"object", "array"} & set(types(schema))


def conditional(root: Object, schema: Json, where: Keys = (), *, certain: bool = True) -> Iterator[Keys]:
    """Each default that `fill` would pass over, since whether its schema holds depends on the value."""
    if not isinstance(schema, dict):
        return
    if not certain and "default" in schema:
        yield where
    yield from conditional(root, target(root, schema), where, certain=certain)
    sole = list(_sole_branches(schema))
    for keys, inner in subschemas(schema):
        if keys[0] not in ("$defs", "definitions"):
            shadowed = keys[0] == "additionalProperties" and "patternProperties" in schema
            sure = (keys[0] in _ALWAYS and not shadowed) or any(inner is one for one in sole)
            yield from conditional(root, inner, where + keys, certain=certain and sure)


def together(root: Object) -> tuple[Object, Object, list[Keys]]:
    """All the defaults as one value, a schema that judges each by its own, and where each stands."""
    found = [(where, schema) for where, schema in walk(root) if "default" in schema]
    shared = {key: root[key] for key in ("$schema", "$defs", "definitions") if key in root}
    own = [{key: held for key, held in one.items() if key not in ("$id", "$schema")} for _, one in found]
    return (
        {str(index): schema["default"] for index, schema in enumerate(own)},
        shared | {"properties": {str(index): schema for index, schema in enumerate(own)}},
        [where for where, _ in found],
    )


def without(root: Object | None) -> Object | None:
    bare = deepcopy(root)
    for _, schema in walk(bare or {}):
        schema.pop("default", None)
    return bare
