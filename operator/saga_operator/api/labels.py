"""The labels that users give to runs."""

import re

from saga_operator.api import names

_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_ENCODED = re.compile(r".*_\.[0-9a-f]{24}")


def is_value(text: str) -> bool:
    return bool(_VALUE.fullmatch(text))


def value_for(text: str) -> str:
    """Text that Kubernetes would refuse, or that could pass for other text's value, gets a digest of its own."""
    if is_value(text) and not _ENCODED.fullmatch(text):
        return text
    return f"{names.slug(text, 37) or 'x'}_.{names.digest(text)[:24]}"


def is_name(name: str) -> bool:
    prefix, slash, rest = name.rpartition("/")
    return bool(rest and is_value(rest) and (not slash or (len(prefix) <= 253 and _DOMAIN.fullmatch(prefix))))


def why_not_free(name: str) -> str | None:
    """Why a user may not give a run this label."""
    if not is_name(name):
        return "a label's name is up to 63 letters, digits, -, _ and ., with an optional prefix such as example.com/"
    if name in (names.TRACE_ID, names.PARENT_TRACE_ID) or f".{name.rpartition('/')[0]}".endswith(f".{names.GROUP}"):
        return "this label is the operator's own"
    return None
