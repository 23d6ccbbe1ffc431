"""Reads JSON from the API server, which accepts values nested far deeper than Python can parse."""

import re

from pydantic_core import from_json

from saga_operator.api.values import Json

# Well past `limits.NESTING`, so that what was cut is still refused as too deep.
_DEPTH = 100
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')


def loads(data: bytes) -> Json:
    try:
        return from_json(data)  # which gives up at 200 levels
    except ValueError:
        return from_json(_cut(data))


def _cut(data: bytes) -> bytes:
    """Null takes the place of each list or object below `_DEPTH`."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEPTH + 1:
                kept.append(data[start : token.start()] + b"null")
        elif token[0] in b"]}":
            depth -= 1
            if depth == _DEPTH:
                start = token.end()
    return b"".join(kept) + data[start:]
