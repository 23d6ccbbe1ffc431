"""What `saga check` and `saga graph` make of `publish` and of a broker's connection."""

import json

import pytest
from click.testing import CliRunner

from saga_operator.cli import main
from tests.support.checking import cases, said
from tests.support.manifests import saga

REPLY = {"success": "Done", "failure": "Refused"}
MATCHED = {"reply": REPLY | {"match": {"event": "$.data.order", "equals": {"value": 7}}}}


def call(type, **more):
    return {"publish": {"connection": "bus", "topic": "payments", "type": type} | more, "reply": REPLY}


def step(id="pay", **fields):
    return {"id": id, **call("Pay"), "compensation": call("Refund")} | fields


def connection(kind="nats", **fields):
    head = {"apiVersion": "sagaoperator.dev/v1alpha1", "kind": "SagaConnection", "metadata": {"name": "bus"}}
    return head | {"spec": {kind: {"servers": ["broker"]} | fields}}


def test_it_is_rehearsed_with_a_refusal_and_with_silence():
    keyed = step("first", **call("Pay", key={"from": "$.input.order"}, body={"from": "$.input.payment"}))
    definition = saga(keyed, step(), input_schema={"type": "object", "required": ["order", "payment"]})
    assert said(definition, connection()) == []
    endings = {name: ending[:2] for name, ending in cases(definition).items() if name.startswith("pay")}
    assert {("COMPENSATED", "first"), ("COMPENSATED", "pay first")} <= set(endings.values())


def test_the_graph_names_its_type_topic_and_connection():
    drawn = CliRunner().invoke(main, ["graph", "-f", "-"], input=json.dumps(saga(step()))).stdout
    assert "Pay to payments" in drawn and "through bus" in drawn


@pytest.mark.parametrize(
    ("changes", "remark"),
    [
        ({"verify": {"publish": call("Find")["publish"]}}, "a broker only confirms"),
        ({"compensation": call("Pay")}, "would do the work again"),
        ({"compensation": call("Refund", topic="refunds")}, "can reach the service before the command"),
        ({"compensation": call("Refund", key={"value": "other"})}, "can reach the service before the command"),
        ({"compensation": call("Refund") | {"reply": None}}, "counts as undone as soon as the broker has"),
        (MATCHED | {"compensation": call("Refund") | MATCHED}, "a second Done for pay would answer this too"),
        ({"kind": "reason", "reply": None, "compensation": None}, "so it needs reply"),
        (call("Pay", topic="$JS.API.STREAM.DELETE.orders"), "publish.topic"),
        (call("Pay", key={"secret": {"name": "a", "key": "b"}}), "publish.key"),
        (call("Pay", key={"from": "$.steps.later.output.data"}), "no step later"),
    ],
)
def test_a_mistake_in_a_step_is_named(changes, remark):
    assert remark in "\n".join(said(saga(step(**changes))))


@pytest.mark.parametrize(
    ("kind", "fields", "remark"),
    [
        ("nats", {"servers": ["ws://broker"]}, "servers[0]: must be host:port"),
        ("nats", {"servers": ["nats://me:password@broker"]}, "servers[0]"),
        ("nats", {"auth": {"password": {"name": "a", "key": "b"}}}, "username and password go together"),
        ("nats", {"subscribe": [{"topic": "a.>", "dead_letter": "a.dead"}]}, "would be read again"),
        ("nats", {"subscribe": [{"topic": "a.>.b"}]}, "only at its end"),
        ("nats", {"subscribe": [{"topic": one, "consumer": "c"} for one in "ab"]}, "is another subscription's"),
        ("kafka", {"subscribe": [{"topic": "a.*"}]}, "must be one topic"),
        ("kafka", {"subscribe": [{"topic": "a", "type": {"from": "$.kind"}}]}, "under $.data"),
        ("kafka", {"subscribe": [{"topic": "a", "id": {"from": "$.key"}}]}, "goes with type"),
        ("kafka", {"subscribe": [{"topic": "a", "type": {"value": "A"}, "id": {"value": "1"}}]}, "a copy of the first"),
    ],
)
def test_a_mistake_in_a_connection_is_named(kind, fields, remark):
    assert remark in "\n".join(said(connection(kind, **fields)))
