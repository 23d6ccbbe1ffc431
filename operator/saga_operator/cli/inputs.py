"""A run's input or a step's output, from the command line."""

import re
from collections.abc import Iterable

import click

from saga_operator.api import limits, values
from saga_operator.api.values import Json, Object
from saga_operator.check.given import from_json, typed
from saga_operator.expressions.schema_parts import types_at

_PAIR = re.compile(r"([\w-]+(?:\.[\w-]+)*)(:?=)(.*)", re.DOTALL)


def gather(flag: str, words: Iterable[str], schema: Object | None = None) -> Object:
    """Later words win, key by key."""
    whole: Object = {}
    for word in words:
        try:
            whole = _merged(whole, values.normal(_object(word, schema or {})))
        except (ValueError, RecursionError) as error:
            raise click.ClickException(f"{flag} {values.clip(word, 60)}: {error}") from None
    return whole


def _object(word: str, schema: Object) -> Object:
    if pair := _PAIR.fullmatch(word):
        keys = tuple(pair[1].split("."))
        value = from_json(pair[3]) if pair[2] == ":=" else typed(pair[3], types_at(schema, keys))
        for key in reversed(keys):
            value = {key: value}
    else:
        value = from_json(word) if word.lstrip().startswith(("{", "[")) else _file(word.removeprefix("@"), schema)
    if not isinstance(value, dict):
        raise ValueError("must be an object, with keys and values")
    return value


def _file(name: str, schema: Object) -> Json:
    from saga_operator.check.reader import ReadError, decode, looks_like_json, read

    try:
        with click.open_file(name, "rb") as file:
            data = file.read(limits.INPUT_FILE + 1)
        if len(data) > limits.INPUT_FILE:
            raise ValueError(f"is over {limits.INPUT_FILE:,} bytes; pass a reference in place of the data")
        if (text := decode(data, name)).strip() and looks_like_json(text, name):
            return from_json(text)
        documents = read(data, name, limits.RUN_INPUT // 2)
    except OSError as error:
        raise ValueError(f"{error.strerror}; give a file, a JSON object or key=value") from None
    except ReadError as error:
        raise ValueError(f"line {error.line}: {error.message}") from None
    if len(documents) != 1:
        raise ValueError(f"holds {len(documents)} documents; give one" if documents else "is empty")
    (document,) = documents
    for key, line in document.repeats:
        raise ValueError(f"line {line}: {key} is given twice")
    for where, change in document.alterations():
        if not change.is_meant(types_at(schema, where)):
            raise ValueError(f"line {document.line(where)}: YAML {change}")
    return document.value


def _merged(under: Json, over: Json) -> Json:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}
