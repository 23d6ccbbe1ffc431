"""Which parts of a JSON Schema are schemas. The others are users' data and names, whatever they look like."""

from collections.abc import Iterator

from saga_operator.api.values import Json, Keys, Object

# Keywords that hold a schema or a list of them, and those that hold schemas by name.
_DIRECT = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
_DIRECT |= {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}


def subschemas(schema: Object) -> Iterator[tuple[Keys, Object]]:
    """Those directly within, other than `true` and `false`."""
    for keyword, held in schema.items():
        found: list[tuple[Keys, Json]] = []
        if keyword in _BY_NAME and isinstance(held, dict):
            found = [((keyword, name), inner) for name, inner in held.items()]
        elif keyword in _DIRECT and isinstance(held, list):
            found = [((keyword, index), inner) for index, inner in enumerate(held)]
        elif keyword in _DIRECT:
            found = [((keyword,), held)]
        yield from ((keys, inner) for keys, inner in found if isinstance(inner, dict))


def walk(schema: Object, where: Keys = ()) -> Iterator[tuple[Keys, Object]]:
    """The schema and all within it. References are not followed."""
    yield where, schema
    for keys, inner in subschemas(schema):
        yield from walk(inner, where + keys)


def target(root: Object, schema: Object) -> Json:
    """What the schema's `$ref` names, if that is an entry of the root's own definitions."""
    match str(schema.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as section, name] if isinstance(root.get(section), dict):
            return None if set(name) & set("%~") else root[section].get(name)
    return None


def types_at(root: Object, where: Keys) -> list[str]:
    """The types that the schema plainly gives the value at `where`. It need not be a valid schema."""
    schema = _plain(root, root)
    for key in where:
        named = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        inner = schema.get("items") if isinstance(key, int) else named.get(key, schema.get("additionalProperties"))
        schema = _plain(root, inner)
    return types(schema)


def types(schema: Object) -> list[str]:
    declared = schema.get("type", [])
    return list(map(str, declared if isinstance(declared, list) else [declared]))


def _plain(root: Object, schema: Json) -> Object:
    if not isinstance(schema, dict):
        return {}
    return named | schema if isinstance(named := target(root, schema), dict) else schema
