"""Other people's text, made safe for a terminal."""

import re
import textwrap

# Controls, line separators, the marks that reorder a line, and halves of surrogate pairs.
ACTIVE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return inert(re.sub(r"[ \t]*[\r\n\t][ \t\r\n]*", " ", text.strip()))


def wrapped(text: str, width: int | None) -> list[str]:
    lines = [inert(one.expandtabs(4)) for one in re.split(r"\r?\n", text) if one.strip()]
    return (
        [part for one in lines for part in textwrap.wrap(one, max(20, width), break_on_hyphens=False)]
        if width
        else lines
    )
