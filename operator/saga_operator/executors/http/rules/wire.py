"""The address and the body that a call's bindings make."""

import re
from collections.abc import Mapping
from email.message import Message
from urllib.parse import quote, unquote, urlencode

from yarl import URL

from saga_operator.api import values
from saga_operator.api.bindings import Bindings
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.connections import service_named
from saga_operator.api.executors.http import Http
from saga_operator.api.values import Json, Object

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
FORM = "application/x-www-form-urlencoded"
JSON_LINES = re.compile(r"ndjson|jsonl|json-seq|ldjson")
# JSON under one of these would be misread, and a lax service would answer 200.
_NEVER_JSON = re.compile(r"x-www-form-urlencoded|multipart/|/csv|separated-values|[/+]xml")


# The address


def service_of(http: Http) -> str:
    return f"connection {http.connection}" if http.connection else http.service or str(URL(http.url or "").origin())


def service_at(url: URL, namespace: str) -> str | None:
    return service_named(url.raw_host or "", namespace)


def url_of(url: str, path: str) -> URL:
    base = str(URL(url))
    return URL((base.rstrip("/") if path.startswith("/") else base) + path, encoded=True)


def is_allowed(url: URL, allowed: tuple[str, ...]) -> bool:
    """Compared part by part, so that neither `example.com.evil` nor `/api-admin` passes for its prefix."""
    # Servers differ on what separates segments, so `..` is looked for under the widest reading.
    segments = unquote(url.raw_path).replace("\\", "/").split("/")
    if url.user or url.password or any(segment.partition(";")[0] in (".", "..") for segment in segments):
        return False
    return any(_is_below(url, URL(entry)) for entry in allowed)


def _is_below(url: URL, entry: URL) -> bool:
    path, prefix = (list(map(unquote, one.raw_path.rstrip("/").split("/"))) for one in (url, entry))
    return (url.scheme, url.host, url.port, path[: len(prefix)]) == (entry.scheme, entry.host, entry.port, prefix)


def path_of(field: str, template: str, given: Object, optional: set[str]) -> str:
    # The compensation of a mended version can name a binding that the step never had.
    for name in set(PLACEHOLDER.findall(template)) - given.keys():
        raise SagaError(Code.BINDING_NOT_FOUND, f"{field}: {{{name}}} is not in the step's input")
    path, _, query = template.partition("?")
    # Without its parameter, a search finds anything and a DELETE removes everything. So that has to be asked for.
    unset = {name for name in optional if given.get(name) is None}
    pairs = [pair for pair in query.split("&") if unset.isdisjoint(PLACEHOLDER.findall(pair))]
    path = PLACEHOLDER.sub(lambda found: _segment(f"{field}: {found[0]}", given[found[1]]), path)
    query = PLACEHOLDER.sub(lambda found: _escaped(f"{field}: {found[0]}", given[found[1]]), "&".join(pairs))
    return with_query(path, query)


def with_query(path: str, query: str) -> str:
    return f"{path}{'&' if '?' in path else '?'}{query}" if query else path


def _segment(name: str, value: Json) -> str:
    if isinstance(value, dict | list):
        raise SagaError(Code.INPUT_INVALID, f"{name} is {values.clip(values.compact(value), 80)}, not one value")
    return _escaped(name, value)


def _escaped(name: str, value: Json) -> str:
    if value is None:
        raise SagaError(Code.BINDING_NOT_FOUND, f"{name} is null")
    text = values.as_text(value)
    if not text or {".", ".."} & set(text.replace("\\", "/").split("/")):
        raise SagaError(Code.INPUT_INVALID, f"{name} is {values.clip(text, 80)!r}, which could name another path")
    return quote(text, safe="")


# Parameters and headers


def parameters(field: str, declared: Bindings, given: Object) -> str:
    """A query or a form."""
    pairs = []
    for name, value in given.items():
        if declared[name].optional and value in (None, []):
            continue
        # As for a null: a parameter that is left out can widen a search or a DELETE.
        if value == []:
            raise SagaError(Code.INPUT_INVALID, f"{field}.{name}: is an empty list, and is not optional")
        pairs += [(name, scalar(f"{field}.{name}", one)) for one in (value if isinstance(value, list) else [value])]
    return urlencode(pairs, quote_via=quote)


def scalar(field: str, value: Json) -> str:
    if value is None:
        raise SagaError(Code.BINDING_NOT_FOUND, f"{field}: gives null")
    if isinstance(value, dict | list):
        what = "an object" if isinstance(value, dict) else "a list"
        raise SagaError(Code.INPUT_INVALID, f"{field}: gives {what} where text, a number or a boolean is needed")
    return values.as_text(value)


def header(name: str, value: Json) -> str:
    if not (text := scalar(f"http.headers.{name}", value)).isprintable():
        raise SagaError(Code.INPUT_INVALID, f"http.headers.{name}: is not one line of text")
    return text


def merged(*layers: Mapping[str, str]) -> dict[str, str]:
    """Headers, of which the later replace the earlier, however they are spelt."""
    return dict({name.lower(): (name, value) for layer in layers for name, value in layer.items()}.values())


# The body


def content_type(http: Http, headers: Mapping[str, str] | None = None) -> Message:
    """`headers` are those that a run has worked out."""
    literal = {name: one.value for name, one in http.headers.items() if one.value}
    given = (value for name, value in merged(literal, headers or {}).items() if name.lower() == "content-type")
    parsed = Message()
    parsed["Content-Type"] = next(filter(None, given), usual_type(http))
    return parsed


def usual_type(http: Http) -> str:
    return FORM if http.form is not None else "text/plain; charset=utf-8" if http.text else "application/json"


def takes_only_text(http: Http, headers: Mapping[str, str] | None = None) -> bool:
    return http.method != "GET" and bool(_NEVER_JSON.search(content_type(http, headers).get_content_type()))


def encode(http: Http, headers: Mapping[str, str], body: Json) -> bytes:
    media = content_type(http, headers).get_content_type() if http.headers else "application/json"
    if "json" in media and not JSON_LINES.search(media):
        return values.compact(body).encode()
    if body is None:
        return b""
    if not isinstance(body, str) and takes_only_text(http, headers):
        raise SagaError(Code.INPUT_INVALID, f"http.body: must be a string to be sent as {media}")
    return in_charset("http.body", http, headers, values.as_text(body))


def in_charset(field: str, http: Http, headers: Mapping[str, str], text: str) -> bytes:
    charset = content_type(http, headers).get_content_charset("utf-8")
    try:
        return text.encode(charset)
    except (LookupError, UnicodeError):
        raise SagaError(Code.INPUT_INVALID, f"{field}: cannot be written in the charset {charset}") from None
