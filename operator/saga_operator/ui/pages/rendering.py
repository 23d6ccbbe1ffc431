"""Turns a template into an answer, and holds back an open page's request until there is news."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any, Generic, NamedTuple, TypeVar

import jinja2
from aiohttp import web
from markupsafe import Markup
from pydantic_core import to_json
from yarl import URL

from saga_operator.api.phases import Phase
from saga_operator.api.values import Json, Object
from saga_operator.ui.viewer import VIEWER, viewer_of
from saga_operator.view import brief, marks, outline, wording

T = TypeVar("T")

# Seconds after which a page is drawn again without news: its clocks move, and logs tell nobody that they grow.
BRISK, STEADY, IDLE = 1, 3, 25
_STATIC = {"saga.css": "text/css", "saga.js": "text/javascript", "icon.svg": "image/svg+xml"}
# Controls but for white space, the marks that reorder a line, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SEALED = re.compile(r'("(?:sealed|sealed_input|secrets|sent)": )"1:\w+:[\w+/=-]+"')
_INNERMOST = re.compile(r"[\[{]\n[^\[\]{}]*+[\]}]")
_ICONS = {"✓": "done", "✗": "failed", "←": "undone", "●": "work", "○": "pending", "?": "unknown", "=": "kept"}
_ICONS |= {"-": "skipped", "…": "more"}


class Live(NamedTuple):
    """What an open page sends back, as `Saga-Seen`, to wait for the next change."""

    version: str
    patience: int = IDLE


@dataclass(frozen=True)
class Paged(Generic[T]):
    items: Sequence[T]
    # From 1.
    number: int
    size: int
    total: int

    @classmethod
    def of(cls, every: Sequence[T], number: int, size: int) -> "Paged[T]":
        number = max(1, min(number, -(-len(every) // size)))
        return cls(every[(number - 1) * size : number * size], number, size, len(every))


def page_number(request: web.Request, name: str, default: int = 1) -> int:
    text = request.query.get(name, "")
    return int(text) if re.fullmatch("[1-9][0-9]{0,5}", text) else default


async def next_version(request: web.Request, namespace: str | None = None, name: str | None = None) -> str:
    viewer = viewer_of(request)
    if seen := re.fullmatch(r"([1-9][0-9]?) (.+)", request.headers.get("Saga-Seen", "")):
        await viewer.changed(seen[2], int(seen[1]), namespace, name)
    return await viewer.version(namespace, name)


def address(*parts: str, **query: str | int | None) -> str:
    return str(URL("/").joinpath(*parts).with_query({name: value for name, value in query.items() if value}))


def render(
    request: web.Request, template: str, status: int = 200, live: Live | None = None, **data: Any
) -> web.Response:
    def here(**changes: str | int | None) -> str:
        query = dict(request.query) | changes
        return str(request.rel_url.with_query({name: value for name, value in query.items() if value is not None}))

    frame = {"viewer": request.get(VIEWER), "path": request.path, "query": request.query, "here": here, "live": live}
    text = _environment().get_template(template).render(frame | {"now": datetime.now(UTC)} | data)
    return web.Response(status=status, body=text.encode(errors="replace"), content_type="text/html", charset="utf-8")


def as_stored(stored: Object) -> web.Response:
    meta = {name: value for name, value in stored["metadata"].items() if name != "managedFields"}
    return web.Response(text=_json(stored | {"metadata": meta}), content_type="application/json")


def _json(value: Json) -> str:
    """A sensitive value does not reach a page even sealed."""
    return _SEALED.sub(r'\1"(sealed)"', to_json(value, indent=2).decode())


def _readable(value: Json) -> str:
    """An inner list of plain values, or a short inner object, takes one line."""

    def folded(found: re.Match[str]) -> str:
        line = re.sub(r"\n *", " ", found[0])
        return line if found.start() and (line[0] == "[" or len(line) <= 60) else found[0]

    return _INNERMOST.sub(folded, _json(value))


async def static(request: web.Request) -> web.Response:
    if (name := request.match_info["file"]) not in _STATIC:
        raise web.HTTPNotFound
    data, digest = _file(name)
    # While replicas are replaced, an old one may be asked for a new one's file.
    keep = "max-age=31536000, immutable" if request.query.get("v") == digest else "no-cache"
    return web.Response(body=data, content_type=_STATIC[name], charset="utf-8", headers={"Cache-Control": keep})


@cache
def _file(name: str) -> tuple[bytes, str]:
    data = files("saga_operator.ui").joinpath("static", name).read_bytes()
    return data, hashlib.sha256(data).hexdigest()[:12]


def _visible(value: object) -> object:
    """Escaping keeps markup out. This keeps a prompt from showing its digits in another order than it has them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", value)
    return "" if value is None else value


def _sentence(text: str) -> str:
    """Only a plain word is given a capital, since a name must stay as it is."""
    return text[:1].upper() + text[1:] if re.match(r"[a-z]+[ ,;]", text) else text


def compile_templates() -> None:
    """Or the first person to open each page would wait for it."""
    for name in _environment().list_templates():
        _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("saga_operator.ui"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"address": address, "brief": brief, "marks": marks, "outline": outline, "wording": wording}
    environment.globals |= {"Phase": Phase, "ICONS": _ICONS}
    environment.globals["static"] = lambda name: address("static", name, v=_file(name)[1])
    environment.filters |= {
        "json": _readable,
        "utc": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "number": "{:,}".format,
        "sentence": _sentence,
    }
    return environment
