"""A form made from a JSON Schema, and the value that it gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from aiohttp import web

from saga_operator.api import values
from saga_operator.api.values import Json, Object
from saga_operator.check.advice.data import asks_for_secrecy, secret_places
from saga_operator.check.given import from_json
from saga_operator.expressions.schema_parts import target, types
from saga_operator.ui.errors import InvalidError

_DEPTH, _MOST = 3, 100
_Kind = Literal["text", "number", "choice", "json"]


@dataclass(frozen=True)
class Field:
    # Empty for the whole value.
    keys: tuple[str, ...]
    schema: Object
    required: bool
    # Its schema, or one around or within it, asks for a secrecy that it does not get.
    looks_secret: bool = False

    @property
    def name(self) -> str:
        """A browser may change a name's line ends, and a key can hold anything."""
        return "field" + "".join(f"-{key.encode(errors='replace').hex()}" for key in self.keys)

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or ".".join(self.keys))

    @property
    def choices(self) -> dict[str, str]:
        """Each as JSON, and in words."""
        if isinstance(listed := self.schema.get("enum"), list):
            return {values.compact(one): values.as_text(one) for one in listed}
        return {"true": "yes", "false": "no"} if self._types == {"boolean"} else {}

    @property
    def kind(self) -> _Kind:
        if self.choices:
            return "choice"
        if self._types and self._types <= {"integer", "number"}:
            return "number"
        return "text" if self._types == {"string"} else "json"

    @property
    def default(self) -> str | None:
        """What the operator takes if the field is left empty."""
        if "default" not in self.schema:
            return None
        return self.choices.get(values.compact(self.schema["default"]), values.as_text(self.schema["default"]))

    @property
    def _types(self) -> set[str]:
        return set(types(self.schema)) - {"null"}


def fields(schema: Object | None) -> list[Field]:
    """A schema that names no fields, or too many, gets one for the whole as JSON."""
    found = list(_within(schema, schema, (), True)) if schema else []
    return found if 0 < len(found) <= _MOST else [Field((), {}, False, bool(secret_places(schema)))]


def _plain(root: Object, schema: Json) -> Object:
    named = target(root, schema) if isinstance(schema, dict) else None
    return (named if isinstance(named, dict) else {}) | (schema if isinstance(schema, dict) else {})


def _within(
    root: Object, schema: Object, above: tuple[str, ...], needed: bool, secret: bool = False
) -> Iterator[Field]:
    schema = _plain(root, schema)
    secret = secret or asks_for_secrecy(schema)
    required = list(schema.get("required", ()))
    # The API server sorts an object's keys, so `required` holds all that is left of the author's order.
    for key, written in (dict.fromkeys(required) | schema.get("properties", {})).items():
        inner, keys = _plain(root, written), (*above, key)
        must = needed and key in required and "default" not in inner
        if inner.get("properties") and len(keys) < _DEPTH:
            yield from _within(root, inner, keys, must, secret)
        elif written is not False:
            yield Field(keys, inner, must, secret or bool(secret_places(inner)))


async def posted(request: web.Request) -> dict[str, str]:
    return {name: str(value).replace("\r\n", "\n") for name, value in (await request.post()).items()}


def value_of(form: list[Field], typed: Mapping[str, str]) -> Object:
    """An empty field is left out. Text stays text: 007 is never guessed to be a number."""
    whole: Object = {}
    for field in form:
        if not (text := typed.get(field.name, "")).strip():
            continue
        try:
            value = values.normal(text if field.kind == "text" else from_json(text))
        except (ValueError, RecursionError) as error:
            why = "must be a number" if field.kind == "number" and str(error).startswith("not JSON") else error
            raise InvalidError(f"{field.label}: {why}" if field.keys else str(why)) from None
        if not field.keys:
            if not isinstance(value, dict):
                raise InvalidError("give a JSON object, with keys and values")
            return value
        node = whole
        for key in field.keys[:-1]:
            node = node.setdefault(key, {})
        node[field.keys[-1]] = value
    return whole
