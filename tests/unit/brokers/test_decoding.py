"""No message makes the reading fail, and none passes as unused under another type than it would be stored with."""

import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from saga_operator.api.brokers import Subscription
from saga_operator.brokers.base import Received
from saga_operator.brokers.events import Decoder, encode
from saga_operator.cloud_events.messages import RefusedError

ATTRIBUTES = {"specversion": "1.0", "id": "1", "source": "s", "type": "T"}
ODD = ["", " T ", '"T"', "%54", "%ff", "\udcff", "\0", "0.3", "é", "x" * 300, "application/cloudevents+json", "text/x"]
NAMES = st.sampled_from(
    [*ATTRIBUTES, "subject", "time", "datacontenttype", "data", "data_base64", "traceparent", "a-b"]
)
VALUES = st.sampled_from([*ODD, None, 1, 1.0, 10**30, True, [], {"type": "T"}])
PLAIN = Subscription.model_validate({"topic": "t", "type": {"from": "$.data.type"}, "id": {"from": "$.key"}})


@st.composite
def messages(draw):
    prefix = draw(st.sampled_from(["ce-", "CE-", "ce_", None]))
    attributes = ATTRIBUTES | draw(st.dictionaries(NAMES, st.sampled_from(ODD), max_size=2))
    headers = {prefix + name: text for name, text in attributes.items()} if prefix else {}
    headers |= draw(st.dictionaries(st.just("Content-Type"), st.sampled_from(ODD)))
    members = json.dumps(ATTRIBUTES | draw(st.dictionaries(NAMES, VALUES, max_size=2))).encode()
    body = draw(st.sampled_from([members, members, b"", b"\xff", b"[" * 5000, b"null", b"\xef\xbb\xbf" + members]))
    return Received("t", body, headers, draw(st.sampled_from([None, b"k", b"\xff"])), place="1@1")


@settings(max_examples=300, deadline=None, derandomize=True)
@given(messages())
@example(Received("t", json.dumps(ATTRIBUTES).encode()[:-1] + b', "n": ' + b"9" * 5000 + b"}", {}, place="1@1"))
def test_any_message_is_an_event_of_the_type_first_seen_or_is_refused(message):
    for kind, subscription in (("nats", Subscription(topic="t")), ("kafka", Subscription(topic="t")), ("kafka", PLAIN)):
        decoder = Decoder(kind, "bus", subscription)
        seen = decoder.type_of(message)
        try:
            spec = decoder.spec_of(message)
        except RefusedError:
            continue
        assert seen in (None, spec["type"]) and decoder.traceparent(message) is None
        json.dumps(spec, ensure_ascii=False).encode()


def test_what_is_published_reads_the_same_in_each_mode_and_binding():
    attributes = ATTRIBUTES | {"type": 'a "b" 100% é'}
    for kind in ("nats", "kafka"):
        for structured in (False, True):
            headers, body = encode(kind, attributes, b'{"n":1}', structured=structured)
            spec = Decoder(kind, "bus", Subscription(topic="t")).spec_of(Received("t", body, headers))
            assert spec == {"id": "1", "source": "s", "type": attributes["type"], "data": {"n": 1}}
