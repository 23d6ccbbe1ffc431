"""Between messages and CloudEvents, by each broker's binding. No I/O."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from cloudevents.core.exceptions import CloudEventValidationError
from cloudevents.core.v1.event import CloudEvent

from saga_operator.api import values
from saga_operator.api.brokers import Attribute, Subscription
from saga_operator.api.values import Json, Object
from saga_operator.brokers.base import Received
from saga_operator.cloud_events import messages
from saga_operator.cloud_events.headers import decoded
from saga_operator.cloud_events.messages import RefusedError
from saga_operator.expressions.paths import MISSING, PathError, compile_path

_STRUCTURED, _JSON = "application/cloudevents+json", "application/json"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
# All that the NATS binding leaves as it is.
_PLAIN = "".join(map(chr, range(0x21, 0x7F))).translate({ord('"'): None, ord("%"): None})


def encode(kind: str, attributes: Mapping[str, str], data: bytes, *, structured: bool) -> tuple[dict[str, str], bytes]:
    """The headers and the body of an event whose data is JSON."""
    content_type = "content-type" if kind == "kafka" else "Content-Type"
    if structured:
        head = values.compact({**attributes, "datacontenttype": _JSON}).encode()
        return {content_type: _STRUCTURED}, head[:-1] + b',"data":' + data + b"}"
    if kind == "kafka":
        return {content_type: _JSON} | {f"ce_{name}": text for name, text in attributes.items()}, data
    named = {**attributes, "datacontenttype": _JSON}
    return {content_type: _JSON} | {f"ce-{name}": quote(text, _PLAIN) for name, text in named.items()}, data


@dataclass(frozen=True)
class Decoder:
    kind: str
    connection: str
    subscription: Subscription

    def type_of(self, message: Received) -> str | None:
        """Far quicker than `spec_of`. With None, only that can tell what the message is."""
        found: Json = None
        with suppress(ValueError, RecursionError, RefusedError):
            if plain := self.subscription.type:
                return plain.value or _attribute("type", plain, _document(message, json.loads(message.body)))
            if self._is_binary(headers := _lower(message)):
                found = headers.get(f"{self._prefix}type")
                return decoded({"ce-type": found})["ce-type"] if found and self.kind == "nats" else found or None
            found = json.loads(message.body)
        return found["type"] if isinstance(found, dict) and isinstance(found.get("type"), str) else None

    def spec_of(self, message: Received) -> Object:
        """Raises RefusedError."""
        if self.subscription.type:
            return self._plain(message)
        headers = _lower(message)
        if not self._is_binary(headers):
            # NATS had no headers at first, and its senders often give none.
            given = headers.get("content-type", "")
            headers = {"content-type": given if given.lower().startswith("application/cloudevents") else _STRUCTURED}
        elif self.kind == "kafka":
            # They are text as it is. Those of NATS are written as HTTP's are.
            named = {name: text for name, text in headers.items() if name.startswith("ce_")}
            headers = {"content-type": headers.get("content-type", "")}
            headers |= {f"ce-{name[3:]}": quote(text, errors="surrogateescape") for name, text in named.items()}
        return messages.spec_of(messages.read(headers, message.body))

    def traceparent(self, message: Received) -> str | None:
        """Of a message that `spec_of` takes."""
        headers = _lower(message)
        found = headers.get("traceparent") or headers.get(f"{self._prefix}traceparent")
        if not (found or self.subscription.type or self._is_binary(headers)):
            found = json.loads(message.body, parse_int=values.integer).get("traceparent")
        return found if isinstance(found, str) and _TRACEPARENT.fullmatch(found) else None

    @property
    def _prefix(self) -> str:
        return "ce_" if self.kind == "kafka" else "ce-"

    def _is_binary(self, headers: Mapping[str, str]) -> bool:
        structured = headers.get("content-type", "").lower().startswith("application/cloudevents")
        return not structured and any(name.startswith(self._prefix) for name in headers)

    def _plain(self, message: Received) -> Object:
        subscription, data = self.subscription, messages.StrictJson().read_data(message.body, _JSON)
        document = _document(message, data)
        attributes = {"source": f"/sagaconnections/{self.connection}/{message.topic}", "id": message.place}
        for name in ("type", "id", "subject"):
            if (attribute := getattr(subscription, name)) and (text := _attribute(name, attribute, document)):
                attributes[name] = text
        if subscription.id:
            # It is often an order's, which all that order's events share.
            attributes["source"] += f"/{quote(attributes['type'], safe='', errors='surrogateescape')}"
        try:
            return messages.spec_of(CloudEvent(attributes, data))
        except CloudEventValidationError as error:
            raise RefusedError(400, messages.explain(error)) from None


def _lower(message: Received) -> dict[str, str]:
    return {name.lower(): text for name, text in message.headers.items()}


def _document(message: Received, data: Json) -> Object:
    key = message.key and message.key.decode(errors="surrogateescape")
    return {"data": data, "headers": message.headers, "key": key, "topic": message.topic}


def _attribute(name: str, attribute: Attribute, document: Object) -> str | None:
    try:
        found = attribute.value or compile_path(attribute.from_ or "").find(document)
    except PathError as error:
        raise RefusedError(400, f"{name}: {error}") from None
    if name == "subject" and (found is MISSING or found in (None, "")):
        return None
    if isinstance(found, bool) or not isinstance(found, str | int) or found == "":
        raise RefusedError(400, f"{name}: there is no text or whole number at {attribute.from_}")
    return str(found)
