"""Values that a person types, for a run's input or a step's output."""

import json

from saga_operator.api import values
from saga_operator.api.values import Json, Object
from saga_operator.expressions import numbers


class _NotJsonError(ValueError):
    pass


def from_json(text: str) -> Json:
    try:
        return json.loads(text, parse_int=_number, parse_float=_number, object_pairs_hook=_members)
    except json.JSONDecodeError as error:
        raise _NotJsonError(f"not JSON: {error}") from None


def _number(written: str) -> Json:
    from saga_operator.check.scalars import is_exact, sent

    value = sent(values.integer(written) if written.lstrip("-").isdigit() else float(written))
    if isinstance(value, str) or numbers.rounded(value) is not None:
        raise ValueError(f"{values.clip(written, 60)}: {numbers.TOO_LONG}")
    if not is_exact(written, value):
        raise ValueError(f"{values.clip(written, 60)} would be stored as {value}; write it as a string")
    return value


def _members(pairs: list[tuple[str, Json]]) -> Object:
    members: Object = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"{key} is given twice")
        members[key] = value
    return members


def typed(text: str, types: list[str]) -> Json:
    """A string, unless the schema rules that out: 007 and 1.10 are never guessed to be numbers."""
    if not types or "string" in types:
        return text
    try:
        return from_json(text)
    except _NotJsonError:
        raise ValueError(f"the schema wants {' or '.join(types)} here") from None
