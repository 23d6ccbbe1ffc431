"""From an HTTP message to a SagaEvent's spec.

The SDK is lenient where a durable inbox cannot be: it invents a missing `id`, so that a redelivery would count twice,
and it passes broken JSON on as a string.
"""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from cloudevents.core.base import BaseCloudEvent, EventFactory
from cloudevents.core.bindings import http
from cloudevents.core.exceptions import CloudEventValidationError
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import REQUIRED_ATTRIBUTES, CloudEvent
from pydantic import ValidationError

from saga_operator.api import limits, values
from saga_operator.api.events import EventSpec
from saga_operator.api.values import Json, Object
from saga_operator.cloud_events.headers import decoded


class RefusedError(Exception):
    """The event is not stored. `status` is the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower() or JSONFormat.DEFAULT_CONTENT_TYPE


class StrictJson(JSONFormat):
    def read(self, event_factory: EventFactory | None, data: str | bytes) -> BaseCloudEvent:
        try:
            members = json.loads(data, parse_int=values.integer)
        except (ValueError, RecursionError) as error:
            raise RefusedError(400, f"the body is not JSON: {error}") from None
        if not isinstance(members, dict):
            raise RefusedError(400, "the body is not a JSON object")
        # In the JSON format, null means absent.
        present = {name: value for name, value in members.items() if value is not None}
        if {"data", "data_base64"} <= present.keys():
            raise RefusedError(400, "give data or data_base64, not both")
        return super().read(event_factory, json.dumps(present))

    def read_data(self, body: bytes, datacontenttype: str | None) -> Json:
        media = _media_type(datacontenttype)
        is_json = media.endswith(("/json", "+json"))
        if not body:
            return None
        if not (is_json or media.startswith("text/")):
            raise RefusedError(415, f"data: its content type is {media}; send application/json or text/plain")
        try:
            return values.parse(body) if is_json else body.decode("utf-8-sig")
        except ValueError as error:
            raise RefusedError(400, f"data: not usable {'JSON' if is_json else 'UTF-8'}: {error}") from None


def _complete(attributes: dict[str, Any], data: Json) -> CloudEvent:
    if missing := [name for name in REQUIRED_ATTRIBUTES if name not in attributes]:
        raise RefusedError(400, f"the CloudEvent has no {', '.join(missing)}")
    return CloudEvent(attributes, data)


def _binary_headers(headers: Mapping[str, str], content_type: str | None) -> dict[str, str]:
    try:
        # Encoded again, in the one way that the SDK reads rightly.
        found = {name: quote(text) for name, text in decoded(headers).items()}
    except ValueError as error:
        raise RefusedError(400, str(error)) from None
    if not found:
        raise RefusedError(400, f"not a CloudEvent: send ce-* headers, or Content-Type: {JSONFormat.CONTENT_TYPE}")
    # Last, so that it holds against a ce-datacontenttype, which the binding forbids.
    return found | ({"content-type": content_type} if content_type else {})


def read(headers: Mapping[str, str], body: bytes) -> BaseCloudEvent:
    content_type = next((value for name, value in headers.items() if name.lower() == "content-type"), None)
    media = _media_type(content_type)
    structured = media == JSONFormat.CONTENT_TYPE
    if media.startswith("application/cloudevents") and not structured:
        raise RefusedError(415, f"{media} is not supported; send one event, binary or as {JSONFormat.CONTENT_TYPE}")
    message = http.HTTPMessage({} if structured else _binary_headers(headers, content_type), body)
    try:
        return (http.from_structured if structured else http.from_binary)(message, StrictJson(), _complete)
    except CloudEventValidationError as error:
        raise RefusedError(400, explain(error)) from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise RefusedError(400, f"time or data_base64 cannot be read: {error}") from None


def explain(error: CloudEventValidationError) -> str:
    return "; ".join(str(problems[0]) for problems in error.errors.values())


def spec_of(event: BaseCloudEvent) -> Object:
    data = event.get_data()
    if isinstance(data, bytes):
        data = StrictJson().read_data(data, event.get_datacontenttype())
    given = {name: event.get_attributes().get(name) for name in EventSpec.model_fields} | {"data": data}
    spec = {name: _storable(name, value) for name, value in given.items() if value is not None}
    if (size := values.size(spec.get("data"))) > limits.EVENT_DATA:
        raise RefusedError(413, f"data: it is {size:,} bytes and the limit is {limits.EVENT_DATA:,}")
    try:
        EventSpec.model_validate(spec)
    except ValidationError as error:
        raise RefusedError(400, "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())) from None
    return spec


def _storable(name: str, value: Json) -> Json:
    try:
        return values.normal(value)
    except values.BadValueError as error:
        raise RefusedError(400, f"{name}: {error}") from None
