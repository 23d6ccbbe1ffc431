"""Users' JSON and text, in the form that survives a trip through the API server."""

import json
import math
from typing import Any

from pydantic_core import to_json

from saga_operator.api import limits

Json = Any
Object = dict[str, Any]
# The way to a place in a value.
Keys = tuple[str | int, ...]

# Stands where a reply repeated a Secret's value.
MASK = "[secret]"


class BadValueError(ValueError):
    """The API server would alter or refuse this value."""


def normal(value: Json, depth: int = 0) -> Json:
    """`value` as it will be read back, so that a restart changes no binding."""
    if depth > limits.NESTING:
        raise BadValueError(f"nested more than {limits.NESTING} deep")
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise BadValueError("an object's keys must be strings")
        return {normal(key): normal(value[key], depth + 1) for key in sorted(value)}
    if isinstance(value, list):
        return [normal(item, depth + 1) for item in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            raise BadValueError(f"{value} is not a JSON number")
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise BadValueError("an integer does not fit in 64 bits; write it as a string")
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise BadValueError("a string holds half of a surrogate pair")
    if value is None or isinstance(value, str | int):
        return value
    raise BadValueError(f"a {type(value).__name__} is not JSON")


def integer(digits: str) -> int | str:
    """One that is too long to store is kept as its digits: it is an id, and must go back as it came."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**63 else digits


def parse(text: str | bytes) -> Json:
    """JSON from other people's services."""
    try:
        return normal(json.loads(text, parse_int=integer))
    except (ValueError, RecursionError) as error:
        raise BadValueError(str(error)) from None


def compact(value: Json) -> str:
    return to_json(value).decode()


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else compact(value)


def stored_size(encoded: bytes) -> int:
    # Go writes each of these as a six-byte escape.
    escaped = sum(map(encoded.count, (b"<", b">", b"&")))
    separators = encoded.count(b"\xe2\x80\xa8") + encoded.count(b"\xe2\x80\xa9")
    return len(encoded) + 5 * escaped + 3 * separators


def size(value: Json) -> int:
    return stored_size(to_json(value))


def clip(text: str, limit: int = limits.MESSAGE, *, keep_end: bool = False) -> str:
    """Shorten a message for people to at most `limit` stored bytes. Never used on data."""
    kept = text.strip().encode(errors="replace").decode()
    if size(kept) <= limit:
        return kept
    while (stored := size(kept) + 3) > limit:
        length = len(kept) * limit // stored
        kept = kept[len(kept) - length :] if keep_end else kept[:length]
    return "…" + kept if keep_end else kept + "…"
