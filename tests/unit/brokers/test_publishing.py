"""What a `publish` sends, and that "not sent", "perhaps sent" and "confirmed" are true."""

import json
from contextlib import closing

import pytest
from cloudevents.core.bindings import kafka as sdk

from saga_operator.kube.api import ACTIONS, CONNECTIONS, RUNS
from tests.support.brokers import REAL_KAFKA, Nats, Relay
from tests.support.lab import unique
from tests.unit.brokers.harness import in_cluster, until

NO = {"id": "no", "kind": "reason", "succeeded": {"cel": "false"}}
on_the_mock = pytest.mark.skipif(bool(REAL_KAFKA), reason="only the mock gives an error when it is told to")


def step(connection, topic, publish=None, **fields):
    call = {"connection": connection, "topic": topic} | (publish or {})
    quick = {"retry": {"backoff": "50ms"}}
    undo = {"publish": {"connection": connection, "topic": topic, "type": "Refund"}} | quick
    return {"id": "pay", "publish": call | {"type": "Pay"}, "compensation": undo} | quick | fields


async def sent(bus, topic, count):
    return await until(lambda: len(found := bus.all(topic)) >= count and found)


@in_cluster
async def test_a_command_is_a_cloudevent_and_its_undo_follows_it_under_the_same_key(cluster, bus):
    topic, replies = bus.topic(), bus.topic()
    cluster.start(bus)
    name = await cluster.connected(bus, replies)
    given = {"with": {"amount": {"from": "$.input.amount"}}, "reply": {"success": "Paid", "failure": "Declined"}}
    run = cluster.run(cluster.saga(step(name, topic, **given), NO), amount=30)
    (command,) = await sent(bus, topic, 1)
    status = await cluster.status(run, reason="AwaitingReply")
    id = status["steps"][0]["forward"]["id"]
    assert [bus.attribute(command, one) for one in ("id", "subject", "type", "partitionkey")] == [id, id, "Pay", id]
    assert (command.data, command.headers["Idempotency-Key"]) == ({"amount": 30}, id)
    assert status["trace_id"] in command.headers["traceparent"] == bus.attribute(command, "traceparent")
    bus.send(replies, bus.event("Paid", {"charge": "c1"}, subject=id))
    status = await cluster.status(run, phase="COMPENSATED")
    assert status["steps"][0]["output"]["data"] == {"charge": "c1"}
    _, undo = bus.all(topic)
    assert (undo.headers["Saga-Forward-Command-Id"], undo.headers["Saga-Uncertain"]) == (id, "false")
    assert (bus.attribute(undo, "type"), undo.key, undo.partition) == ("Refund", command.key, command.partition)


@in_cluster
async def test_the_sdk_reads_both_modes_and_a_key_has_the_partition_that_java_gives_it(cluster, kafka):
    topic, keys = kafka.topic(), ["a", "order-2", "ü", "4"]
    cluster.start(kafka)
    name, body = await cluster.connected(kafka), {"body": {"from": "$.input"}, "key": {"from": "$.input.key"}}
    for key, mode in zip(keys, ["binary", "structured"] * 2, strict=True):
        await cluster.status(
            cluster.run(cluster.saga(step(name, topic, body | {"mode": mode})), key=key), phase="COMPLETED"
        )
    for one in (ours := kafka.all(topic)):
        headers = {name: text.encode() for name, text in one.headers.items()}
        event = sdk.from_kafka_event(sdk.KafkaMessage(headers, one.key, one.body))
        assert (event.get_type(), event.get_data()) == ("Pay", {"key": one.key})
    kafka.send(topic, *ours)
    assert len({(one.key, one.partition) for one in kafka.all(topic)}) == len(keys)


@in_cluster
async def test_a_sensitive_value_reaches_the_broker_and_no_status_and_a_notification_is_published(cluster, bus):
    topic, news = bus.topic(), bus.topic()
    cluster.start(bus)
    name = await cluster.connected(bus)
    notify = {"at": ["completed"], "with": {"at": {"from": "$.run.at"}}, "publish": {"connection": name, "topic": news}}
    hidden = {"with": {"pin": {"secret": cluster.secret("open-sesame")}}}
    run = cluster.run(cluster.saga(step(name, topic, **hidden), notify=[notify]))
    assert (await sent(bus, news, 1))[0].data == {"at": "completed"}
    assert bus.all(topic)[0].data == {"pin": "open-sesame"}
    await until(lambda: cluster.get(RUNS, run)["status"]["notifications"][0]["outcome"] == "delivered")
    assert "open-sesame" not in json.dumps(cluster.get(RUNS, run))


@in_cluster
async def test_a_missing_topic_is_named_and_leaves_nothing_to_undo(cluster, bus):
    topic, missing = bus.topic(), unique("missing")
    cluster.start(bus)
    name = await cluster.connected(bus)
    doomed = step(name, topic, {"topic": missing}, retry={"attempts": 2, "backoff": "50ms"})
    status = await cluster.status(cluster.run(cluster.saga(doomed)), phase="COMPENSATED")
    assert status["error"]["message"].startswith("TopicNotFound: ") and missing in status["error"]["message"]
    assert (status["steps"][0]["phase"], bus.all(topic)) == ("FAILED", [])

    held = step(name, missing, {"topic": topic})
    assert missing in (await cluster.status(cluster.run(cluster.saga(held)), reason="UndoNotReady"))["message"]
    assert bus.all(topic) == []


@in_cluster
async def test_a_step_waits_for_its_connection_with_the_reason(cluster, bus):
    topic, name = bus.topic(), unique("bus")
    cluster.start(bus)
    run = cluster.run(cluster.saga(step(name, topic, compensation={"none": "harmless"})))
    await cluster.status(run, reason="ConnectionNotFound")
    cluster.connection(bus, name=name, tls={"ca_secret": {"name": "absent", "key": "it"}})
    await until(lambda: "no Secret absent" in cluster.get(RUNS, run)["status"]["message"])
    cluster.edit(CONNECTIONS, name, {bus.kind: {"tls": None}})
    assert (await cluster.status(run, phase="COMPLETED"))["steps"][0]["forward"]["attempts"] == 1


@in_cluster
async def test_a_message_that_nats_finds_too_large_fails_at_once_and_breaks_no_connection(cluster, tmp_path):
    with Nats(tmp_path, "max_payload: 4096") as nats:
        cluster.start(nats)
        name = await cluster.connected(nats)
        # The first fits, but for its headers.
        for topic, limit in ((nats.topic(), "max_payload is 4,096"), (nats.topic(max_msg_size=1000), "max_msg_size")):
            body = {"body": {"value": "x" * (4000 if "4" in limit else 2000)}}
            undo = {"compensation": step(name, other := nats.topic())["compensation"]}
            saga = cluster.saga(step(name, topic, body, **undo))
            status = await cluster.status(cluster.run(saga), phase="COMPENSATED")
            # The server has passed on what only its stream has refused.
            assert len(nats.all(other)) == (limit == "max_msg_size")
            assert status["error"]["message"].startswith("MessageTooLarge") and limit in status["error"]["message"]
            assert (status["steps"][0]["forward"]["attempts"], nats.all(topic)) == (1, [])


@on_the_mock
@pytest.mark.parametrize(
    ("code", "said", "undone"),
    [
        (10, "MessageTooLarge: the message is 2 bytes", False),
        (19, "NotEnoughReplicasError", False),
        (29, "NotAuthorized", False),
        (20, "NotEnoughReplicasAfterAppendError", True),
        (7, "RequestTimedOutError", True),
        (6, "NotLeaderForPartitionError", True),
    ],
)
@in_cluster
async def test_a_step_is_undone_only_if_kafkas_error_can_come_after_the_write(cluster, kafka, code, said, undone):
    topic = kafka.topic()
    cluster.start(kafka)
    name = await cluster.connected(kafka)
    kafka.refuse_next_publish(code)
    once = step(name, topic, {"timeout": "300ms"}, retry={"attempts": 1})
    status = await cluster.status(cluster.run(cluster.saga(once)), phase="COMPENSATED")
    assert said in status["error"]["message"]
    assert [kafka.attribute(one, "type") for one in kafka.all(topic)] == ["Refund"] * undone


@in_cluster
async def test_an_unconfirmed_command_is_sent_again_under_its_id_and_the_stream_keeps_both(cluster, nats):
    topic = nats.topic()
    with closing(Relay(nats.servers[0])) as relay:
        cluster.allowed.append(relay.address)
        cluster.start()
        name = await cluster.connected(nats, servers=[relay.address])
        relay.open.clear()
        unasked = {"compensation": {"none": "harmless"}}
        run = cluster.run(cluster.saga(step(name, topic, {"timeout": "200ms"}, **unasked)))
        first, second, *_ = await sent(nats, topic, 2)
        relay.open.set()
        await cluster.status(run, phase="COMPLETED")
    assert first.headers["ce-id"] == second.headers["ce-id"]
    assert [one.headers["Saga-Attempt"] for one in (first, second)] == ["1", "2"]


@in_cluster
async def test_a_command_that_a_full_stream_refuses_is_undone_since_a_plain_subscriber_gets_it(cluster, nats):
    full, other = nats.topic(max_msgs=1, discard="new"), nats.topic()
    nats.send(full, nats.event("Filler", {}))
    cluster.start(nats)
    name = await cluster.connected(nats)
    fields = {"compensation": step(name, other)["compensation"], "retry": {"attempts": 1}}
    await cluster.status(
        cluster.run(cluster.saga(step(name, full, {"timeout": "500ms"}, **fields))), phase="COMPENSATED"
    )
    assert [one.headers["Saga-Uncertain"] for one in nats.all(other)] == ["true"]


@in_cluster
async def test_an_unconfirmed_command_is_undone_after_it(cluster, nats):
    topic = nats.topic()
    with closing(Relay(nats.servers[0])) as relay:
        cluster.allowed.append(relay.address)
        cluster.start()
        name = await cluster.connected(nats, servers=[relay.address])
        relay.open.clear()
        run = cluster.run(cluster.saga(step(name, topic, {"timeout": "200ms"}, retry={"attempts": 1})))
        await cluster.status(run, phase="COMPENSATING")
        relay.open.set()
        status = await cluster.status(run, phase="COMPENSATED")
    assert status["error"]["message"] == f"Unconfirmed: {relay.address}: no answer in 0.2s"
    assert [(one.headers["ce-type"], one.headers.get("Saga-Uncertain")) for one in nats.all(topic)] == [
        ("Pay", None),
        ("Refund", "true"),
    ]


@in_cluster
async def test_an_undo_whose_connection_leads_elsewhere_calls_a_person(cluster, nats, kafka):
    topic = kafka.topic(nats.topic())
    cluster.start(nats, kafka)
    name = await cluster.connected(nats)
    run = cluster.run(cluster.saga(step(name, topic), {"id": "ask", "kind": "approval", "timeout": "1h"}))
    await cluster.status(run, reason="AwaitingApproval")
    cluster.edit(CONNECTIONS, name, {"nats": None, "kafka": {"servers": kafka.servers}})
    await cluster.finding(name)
    cluster.create(ACTIONS, spec={"run": run, "action": "cancel", "by": "me"})
    status = await cluster.status(run, phase="FAILED")
    assert status["reason"] == "CONNECTION_CHANGED" and f"nats://{nats.servers[0]}" in status["message"]
    assert (len(nats.all(topic)), kafka.all(topic)) == (1, [])
