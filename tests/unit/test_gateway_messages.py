"""Which HTTP messages the gateway takes for an event."""

import json
from base64 import b64encode

import pytest
from cloudevents.core.bindings.http import to_binary_event
from cloudevents.core.v1.event import CloudEvent
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from saga_operator.cloud_events.messages import RefusedError, read, spec_of

ATTRIBUTES = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "Placed"}
STRUCTURED = {"Content-Type": "application/cloudevents+json; charset=UTF-8"}


def binary(body=b"", content_type=None, **changes):
    headers = {f"Ce-{name.title()}": value for name, value in (ATTRIBUTES | changes).items() if value is not None}
    return headers | ({"Content-Type": content_type} if content_type else {}), body


def twice(name, *values):
    return CIMultiDict([*binary()[0].items(), *((name, value) for value in values)]), b""


def structured(**changes):
    return STRUCTURED, json.dumps(ATTRIBUTES | changes).encode()


@pytest.mark.parametrize(
    ("message", "more"),
    [
        (binary(), {}),
        (binary(b'{"a": null}'), {"data": {"a": None}}),
        (binary(b"\xef\xbb\xbf[1.0]\r\n", "Application/JSON ; charset=utf-8"), {"data": [1]}),
        (binary(b"false", "application/vnd.shop+json"), {"data": False}),
        (binary("{ü".encode(), "text/plain"), {"data": "{ü"}),
        (binary(subject="a%20%C3%BC", time="2026-01-01T00:00:00.123456789Z"), {"subject": "a ü"}),
        (structured(subject=None, time=None, data=None), {}),
        (structured(data="{}"), {"data": "{}"}),
        (structured(data_base64=b64encode(b'{"a": 1}').decode()), {"data": {"a": 1}}),
        ((STRUCTURED, b"\xef\xbb\xbf" + structured(data=0)[1]), {"data": 0}),
        ((STRUCTURED | binary(id="other%FF")[0], structured()[1]), {}),
        (structured(id='"%41"'), {"id": '"%41"'}),
        (binary(specversion='"1.0"', type='"Placed"', time='"2026-01-01T00:00:00Z"'), {}),
        (({"Content-Type": "text/plain"} | binary(datacontenttype="application/json")[0], b"1"), {"data": "1"}),
        (twice("ce-id", '"%31"'), {}),
        (twice("ce-hop", "a", "b"), {}),
    ],
)
def test_a_well_formed_event_keeps_its_meaning(message, more):
    assert spec_of(read(*message)) == {"id": "1", "source": "/shop", "type": "Placed"} | more


@pytest.mark.parametrize(
    ("message", "status", "said"),
    [
        (({"Content-Type": "application/json"}, structured()[1]), 400, "not a CloudEvent"),
        (binary(id=None), 400, "has no id"),
        (structured(id=None, specversion=None), 400, "has no id, specversion"),
        (binary(specversion="0.3"), 400, "'specversion' must be '1.0'"),
        (binary(source=""), 400, "'source' must not be"),
        (structured(id=7), 400, "'id' must be"),
        (structured(subject=["a"]), 400, "'subject' must be"),
        (structured(datacontenttype=1, data_base64="e30="), 400, "'datacontenttype' must be"),
        (structured(id="\ud800"), 400, "id: a string holds half"),
        (binary(type="x" * 254), 400, "type: String should have at most 253"),
        *((binary(id=bad), 400, "ce-id: it is not UTF-8") for bad in ("%FF", "%FE", "%C0%A0", "%ED%A0%80", "%E2%82")),
        (binary(subject="caf\udce9"), 400, "ce-subject: it is not UTF-8"),
        (binary(extension='"%ff"'), 400, "ce-extension: it is not UTF-8"),
        (binary(id='""'), 400, "'id' must not be"),
        (twice("CE-ID", "2"), 400, "ce-id: it is given twice"),
        (binary(time="noon"), 400, "time"),
        (structured(time=5), 400, "time"),
        (binary(b"{"), 400, "data: not usable JSON"),
        (binary(b"\xff", "text/plain"), 400, "data: not usable UTF-8"),
        (binary(b"[" * 100_000), 400, "data: not usable JSON"),
        (structured(data=float("nan")), 400, "data: nan is not a JSON number"),
        (structured(data=json.loads("[" * 40 + "]" * 40)), 400, "data: nested more than 32"),
        (structured(data_base64="e30"), 400, "data_base64"),
        (structured(data_base64="e30=", data={}), 400, "not both"),
        ((STRUCTURED, b""), 400, "not JSON"),
        ((STRUCTURED, b"[]"), 400, "not a JSON object"),
        (binary(json.dumps("x" * 255_999).encode()), 413, "256,001 bytes"),
        (binary(b"{}", "application/x-www-form-urlencoded"), 415, "send application/json"),
        (({"Content-Type": "application/cloudevents-batch+json"}, b"[]"), 415, "send one event"),
    ],
)
def test_a_malformed_event_is_refused_with_its_cause(message, status, said):
    with pytest.raises(RefusedError) as refusal:
        spec_of(read(*message))
    assert refusal.value.status == status
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ('"a b"', "a b"),
        (' \t" a "\t ', " a "),
        (r'"a\"b\\c\d"', 'a"b\\cd'),
        (r"a\b", r"a\b"),
        ('a"b, c"d"e"', "ab, cde"),
        ('"%e2%82%AC"', "€"),
        ("%22a%22", '"a"'),
        ("%2541", "%41"),
        ("%20a+b%20", " a+b "),
        ("%EF%BF%BD", "\ufffd"),
        ("\u00a0größe", "\u00a0größe"),
        ("100%", "100%"),
        ('5" disk', '5" disk'),
    ],
)
def test_a_header_is_unquoted_and_then_percent_decoded_once(sent, meant):
    spec = spec_of(read(*binary(id=sent, source=sent, subject=sent)))
    assert (spec["id"], spec["source"], spec["subject"]) == (meant,) * 3


@given(st.text(st.characters(codec="utf-8", min_codepoint=1) | st.sampled_from('"\\% 4'), min_size=1))
def test_any_id_arrives_as_the_sdk_sent_it(text):
    message = to_binary_event(CloudEvent(ATTRIBUTES | {"id": text}))
    assert spec_of(read(message.headers, message.body))["id"] == text
