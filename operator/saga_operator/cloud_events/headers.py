"""The `ce-*` headers of a binary message, decoded as section 3.1.3.2 of the CloudEvents HTTP binding says.

The SDK keeps double quotes, and turns all bytes that are not UTF-8 into one character, so that two ids become one.
"""

import re
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

# Of two values for one of these, either may be the wrong one. The other attributes are not stored.
_SINGLE = ("ce-specversion", "ce-id", "ce-source", "ce-type", "ce-subject")
_PIECE = re.compile(r'"((?:[^"\\]|\\.)*+)"|".*', re.DOTALL)


def decoded(headers: Mapping[str, str]) -> dict[str, str]:
    """By lower-case name. Raises ValueError, which names the header."""
    found: dict[str, str] = {}
    for given, value in headers.items():
        if (name := given.lower()).startswith("ce-"):
            text = _text(name, value)
            if found.setdefault(name, text) != text and name in _SINGLE:
                raise ValueError(f"{name}: it is given twice, with different values")
    return found


def _text(name: str, value: str) -> str:
    # Some senders encode nothing. A quote that is never closed, or a `%` without two hex digits, stands for itself.
    bare = _PIECE.sub(lambda piece: piece[0] if piece[1] is None else _unescaped(piece[1]), value.strip(" \t"))
    try:
        # The server has made surrogates of raw bytes that are not UTF-8.
        return unquote_to_bytes(bare.encode(errors="surrogateescape")).decode()
    except UnicodeError:
        raise ValueError(f"{name}: it is not UTF-8 once percent-decoded; send a % of its own as %25") from None


def _unescaped(quoted: str) -> str:
    return re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL)
