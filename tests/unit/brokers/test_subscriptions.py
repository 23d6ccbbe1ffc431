"""No message is lost, stored twice or out of order, whatever happens between the broker and the API server."""

import asyncio
import ctypes
import json
import time

import pytest

from saga_operator.kube.api import CONNECTIONS, EVENTS, RUNS, SAGAS, ApiError
from saga_operator.runtime.controllers.subscriptions import subscriber
from saga_operator.telemetry.gauges import Gauges
from tests.support.brokers import REAL_KAFKA, Sent
from tests.support.lab import unique
from tests.unit.brokers.harness import in_cluster, until

TRACE = f"00-{'a' * 32}-{'b' * 16}-01"


def numbered(bus, numbers, type="Noted"):
    return [bus.event(type, {"n": n}, key="one", id=str(n)) for n in numbers]


def numbers(events):
    return [event["data"]["n"] for event in events]


def structured(type, headers=None, **more):
    event = {"specversion": "1.0", "id": unique("id"), "source": "test", "type": type} | more
    return Sent(json.dumps(event).encode(), headers or {})


def metrics(cluster):
    found = Gauges(cluster.controller.store, cluster.controller.sync).collect()
    return {(one.name, one.labels.get("outcome")): one.value for family in found for one in family.samples}


@in_cluster
async def test_binary_structured_and_plain_messages_become_events(cluster, bus):
    events, plain = bus.topic(), bus.topic()
    cluster.wanting("Noted")
    cluster.start(bus)
    by_kind = {"topic": plain, "type": {"from": "$.data.kind"}, "subject": {"from": "$.headers.answers"}}
    name = await cluster.connected(bus, events, by_kind)
    # Only the NATS binding encodes its headers.
    odd_id = "caf%C3%A9 100%25" if bus.kind == "nats" else "café 100%"
    bus.send(
        events,
        bus.event("Noted", {"n": 1}, id=odd_id, subject="s", traceparent=TRACE),
        structured("Noted", {"content-type": "application/cloudevents+json"}, data={"n": 2}, traceparent=TRACE),
        structured("Noted", data={"n": 3}),
    )
    first, *_ = await cluster.stored(3)
    assert first == {"id": "café 100%", "source": "test", "type": "Noted", "subject": "s", "data": {"n": 1}}
    same = b'{"kind": "Noted", "n": 4}'
    bus.send(plain, Sent(b'{"kind": "Other"}', {}), Sent(same, {"answers": "c"}), Sent(same, {}))
    stored = await cluster.stored(5)
    assert numbers(stored) == [1, 2, 3, 4, 4]
    assert [(one["source"], one.get("subject")) for one in stored[3:]] == [
        (f"/sagaconnections/{name}/{plain}", subject) for subject in ("c", None)
    ]
    traces = [
        one["metadata"].get("annotations", {}).get("sagaoperator.dev/traceparent") for one in cluster.api.list(EVENTS)
    ]
    assert traces == [TRACE, TRACE, None, None, None]


@in_cluster
async def test_a_repeat_counts_once_but_the_same_id_from_another_source_or_with_other_data_is_kept(cluster, bus):
    topic = bus.topic()
    cluster.wanting("Noted")
    cluster.start(bus)
    name = await cluster.connected(bus, topic)
    first = bus.event("Noted", {"n": 1}, id="same")
    others = bus.event("Noted", {"n": 2}, id="same", source="other"), bus.event("Noted", {"n": 3}, id="same")
    bus.send(topic, first, first, *others, *others, bus.event("Noted", {"n": 4}))
    assert numbers(await cluster.stored(4)) == [1, 2, 3, 4]
    await until(lambda: cluster.outcomes(name) == {"stored": 4, "repeated": 3})


@in_cluster
async def test_a_new_subscription_starts_from_its_making_unless_it_asks_for_the_past(cluster, bus):
    topic = bus.topic()
    bus.send(topic, *numbered(bus, [1]))
    second = int(time.time())
    await until(lambda: time.time() > second + 1)
    for namespace, start in (("shop", "now"), ("history", "earliest")):
        cluster.wanting("Noted", namespace=namespace)
        cluster.connection(bus, {"topic": topic, "start": start}, name="bus", namespace=namespace)
    # Before any operator has connected.
    bus.send(topic, *numbered(bus, [2]))
    cluster.start(bus)
    assert numbers(await cluster.stored(2, "history")) == [1, 2]
    assert numbers(await cluster.stored(1)) == [2]


@in_cluster
async def test_types_that_nobody_uses_pass_without_a_write(cluster, bus):
    topic = bus.topic()
    cluster.wanting("Noted")
    cluster.start(bus)
    name = await cluster.connected(bus, topic)
    bus.send(topic, *numbered(bus, range(1500), "Other"), *numbered(bus, [-1]))
    assert numbers(await cluster.stored(1)) == [-1]
    await until(lambda: metrics(cluster)["saga_broker_lag_messages", None] == 0)
    assert metrics(cluster)["saga_broker_messages_total", "unused"] == 1500
    assert "set_aside" not in cluster.subscription(name)


@in_cluster
async def test_a_message_is_kept_for_a_definition_that_the_watch_has_not_brought_or_that_is_not_ready(cluster, bus):
    topic = bus.topic()
    cluster.start(bus)
    await cluster.connected(bus, topic)
    cluster.unwatched.add(SAGAS)
    cluster.saga({"id": "a", "use": "missing", "version": "1"}, trigger={"event": "Placed", "key": "$.data.n"})
    bus.send(topic, *numbered(bus, [1], "Placed"))
    await until(lambda: [event for event in cluster.api.list(EVENTS) if event["status"].get("waiting")])


@in_cluster
async def test_a_new_operator_keeps_the_reply_of_a_run_whose_definition_is_gone_and_whose_time_is_up(cluster, bus):
    topic = bus.topic()
    reply = {"success": "Noted", "match": {"event": "$.data.n", "equals": {"value": 1}}}
    saga = cluster.saga({"id": "wait", "kind": "wait", "reply": reply, "timeout": "1s"})
    cluster.start(bus)
    await cluster.connected(bus, topic)
    await cluster.status(run := cluster.run(saga), current_step="wait")
    await cluster.kill()
    cluster.api.delete(SAGAS, cluster.get(SAGAS, saga))
    bus.send(topic, *numbered(bus, [1]))
    then = time.time()
    await until(lambda: time.time() > then + 1.1)
    cluster.start()
    await until(lambda: cluster.get(RUNS, run)["status"]["phase"] != "RUNNING")
    assert cluster.get(RUNS, run)["status"]["phase"] == "COMPLETED"


@in_cluster
async def test_what_a_dead_operator_had_read_is_stored_before_what_came_later(cluster, bus):
    topic, stuck = bus.topic(), asyncio.Event()

    async def hang_at_the_third(spec):
        if spec["id"] == "3" and not stuck.is_set():
            stuck.set()
            await asyncio.Future()

    cluster.before_storing = hang_at_the_third
    cluster.wanting("Noted")
    cluster.start(bus)
    await cluster.connected(bus, topic)
    bus.send(topic, *numbered(bus, range(1, 7)))
    await stuck.wait()
    await cluster.kill()
    bus.send(topic, *numbered(bus, range(7, 10)))
    cluster.start()
    assert numbers(await cluster.stored(9)) == list(range(1, 10))


@in_cluster
async def test_while_the_api_server_refuses_it_reads_no_further_and_says_how_far_behind_it_is(cluster, bus):
    topic, away = bus.topic(), True

    async def refuse(_):
        if away:
            raise ApiError(403, "exceeded quota: events")

    cluster.before_storing = refuse
    cluster.wanting("Noted")
    cluster.start(bus)
    name = await cluster.connected(bus, topic)
    bus.send(topic, *numbered(bus, [1]))
    assert await cluster.finding(name, "CannotStore") == f"{topic}: exceeded quota: events"
    bus.send(topic, *numbered(bus, range(2500), "Other"), *numbered(bus, [2]))
    await until(lambda: cluster.get(CONNECTIONS, name)["status"]["lag"] == 2502)
    assert (cluster.outcomes(name), metrics(cluster)["saga_broker_lag_messages", None]) == ({}, 2502)
    away = False
    assert numbers(await cluster.stored(2)) == [1, 2]
    await cluster.finding(name)
    await until(lambda: cluster.get(CONNECTIONS, name)["status"]["lag"] == 0)


@in_cluster
async def test_replies_to_different_commands_do_not_wait_for_each_other(cluster, nats):
    topic = nats.topic()

    async def hold_the_first(spec):
        if spec["id"] == "a1":
            await cluster.stored(1)

    cluster.before_storing = hold_the_first
    cluster.saga({"id": "a", "kind": "reason", "http": {"service": "s"}, "reply": {"success": "Done"}})
    cluster.connection(nats, topic)
    nats.send(topic, *(nats.event("Done", id=id, subject=id[0]) for id in ("a1", "a2", "b1")))
    cluster.start(nats)
    assert [event["id"] for event in await cluster.stored(3)] == ["b1", "a1", "a2"]


@in_cluster
async def test_a_message_that_cannot_be_used_is_set_aside_with_its_reason(cluster, bus):
    topic, dead = bus.topic(), bus.topic()

    async def refuse(spec):
        if spec["id"] == "refused":
            raise ApiError(422, "denied by a policy")

    cluster.before_storing = refuse
    cluster.wanting("Noted")
    cluster.start(bus)
    name = await cluster.connected(bus, {"topic": topic, "dead_letter": dead})
    bad = {
        "the body is not JSON": Sent(b"\xff not json", {"mine": "kept", "Nats-Msg-Id": "1"}),
        "the CloudEvent has no id": structured("Noted", id=None),
        "data: it is 300,008 bytes and the limit is 256,000": bus.event("Noted", {"x": "y" * 300_000}),
        "data: not usable JSON": bus.event("Noted")._replace(body=b"{"),
        "the API server refuses it: denied by a policy": bus.event("Noted", id="refused"),
    }
    bus.send(topic, *bad.values(), *numbered(bus, [1]))
    assert numbers(await cluster.stored(1)) == [1]
    await until(lambda: cluster.subscription(name).get("set_aside") == 5)
    copies = {one.body: one.headers for one in bus.all(dead)}
    for why, message in bad.items():
        assert copies[message.body]["Saga-Reason"].startswith(why) and copies[message.body]["Saga-Topic"] == topic
    assert copies[b"\xff not json"]["mine"] == "kept"
    (warning,) = cluster.warnings("MessageSetAside")
    assert "the body is not JSON" in warning and warning.endswith(f"; copied in {dead}")


@in_cluster
async def test_a_dead_letter_topic_that_is_away_holds_nothing_up_and_is_told_of(cluster, bus):
    topic, dead = bus.topic(), unique("dead")
    cluster.wanting("Noted")
    cluster.start(bus)
    name = cluster.connection(bus, {"topic": topic, "dead_letter": dead})
    assert dead in await cluster.finding(name, "TopicNotFound")
    bus.send(topic, Sent(b"junk", {}), *numbered(bus, [1]))
    await cluster.stored(1)
    assert f"not copied to {dead}" in await until(lambda: cluster.subscription(name).get("last_set_aside"))
    bus.topic(dead)
    await cluster.finding(name)


@in_cluster
async def test_a_topic_that_comes_late_or_is_made_again_is_read_from_its_start(cluster, bus):
    topic = unique("topic")
    cluster.wanting("Noted")
    cluster.start(bus)
    name = cluster.connection(bus, {"topic": topic, "type": {"value": "Noted"}})
    assert topic in await cluster.finding(name, "TopicNotFound")
    bus.send(bus.topic(topic), *(Sent(b'{"n": %d}' % n, {}) for n in (1, 2)))
    await cluster.stored(2)
    await until(lambda: metrics(cluster).get(("saga_broker_lag_messages", None)) == 0)
    await cluster.finding(name)
    await cluster.kill()
    bus.remove(topic)
    # It has the place of the first.
    bus.send(bus.topic(topic), Sent(b'{"n": 3}', {}))
    cluster.start()
    assert numbers(await cluster.stored(3)) == [1, 2, 3]
    assert cluster.warnings("PositionLost")


@in_cluster
async def test_a_consumer_that_is_deleted_loses_no_message_and_repeats_no_event(cluster, nats):
    topic = nats.topic()
    cluster.wanting("Noted")
    cluster.start(nats)
    name = await cluster.connected(nats, topic)
    nats.send(topic, *numbered(nats, [1]))
    await cluster.stored(1)
    nats.do(lambda js: js.delete_consumer(topic, cluster.subscription(name)["consumer"]))
    nats.send(topic, *numbered(nats, [2]))
    assert numbers(await cluster.stored(2)) == [1, 2]
    assert "has lost its position" in cluster.warnings("PositionLost")[0]


@in_cluster
async def test_a_subject_is_followed_to_another_stream(cluster, nats, monkeypatch):
    monkeypatch.setattr(subscriber, "_MEASURE", 0.1)
    topic = nats.topic()
    cluster.wanting("Noted")
    cluster.start(nats)
    await cluster.connected(nats, topic)
    nats.do(lambda js: js.update_stream(name=topic, subjects=[unique("other")]))
    nats.topic(subjects=[topic])
    nats.send(topic, *numbered(nats, [1]))
    assert numbers(await cluster.stored(1)) == [1]


@in_cluster
async def test_an_id_counts_within_its_type_and_a_topic_that_is_left_is_told_of(cluster, nats):
    topic = nats.topic()
    for kind in ("Placed", "Paid"):
        cluster.wanting(kind)
    cluster.start(nats)
    name = await cluster.connected(nats, {"topic": topic, "type": {"from": "$.data.kind"}, "id": {"from": "$.data.n"}})
    nats.send(topic, *(Sent(b'{"kind": "%s", "n": 7}' % kind, {}) for kind in (b"Placed", b"Placed", b"Paid")))
    placed, paid = await cluster.stored(2)
    assert (placed["type"], paid["type"], placed["id"]) == ("Placed", "Paid", paid["id"])
    assert placed["source"] != paid["source"]
    cluster.edit(CONNECTIONS, name, {"nats": {"subscribe": [{"topic": nats.topic()}]}})
    assert f"{topic} is no longer read" in (await until(lambda: cluster.warnings("PositionLost")))[0]


@in_cluster
async def test_a_work_queue_is_emptied_and_a_subject_that_is_not_utf8_stops_nothing(cluster, nats):
    topic = nats.topic(name := unique("work"), subjects=[f"{name}.>"], retention="workqueue")
    cluster.wanting("Noted")
    cluster.start(nats)
    await cluster.connected(nats, f"{topic}.>")
    _, writer = await asyncio.open_connection(nats.host, nats.port)
    writer.write(b"CONNECT {}\r\nPUB %s.\xff 1\r\nx\r\n" % topic.encode())
    await until(lambda: cluster.warnings("MessageSetAside"))
    writer.close()
    nats.send(f"{topic}.a", *numbered(nats, [1]))
    await cluster.stored(1)
    await until(lambda: nats.do(lambda js: js.stream_info(topic)).state.messages == 0)


@in_cluster
async def test_two_namespaces_each_get_every_message_and_cannot_share_a_consumer(cluster, bus):
    topic, shared = bus.topic(), unique("shared")
    cluster.start(bus)
    for namespace in ("shop", "other"):
        cluster.wanting("Noted", namespace=namespace)
        await cluster.finding(cluster.connection(bus, topic, name="bus", namespace=namespace), namespace=namespace)
    bus.send(topic, *numbered(bus, [1, 2]))
    assert [numbers(await cluster.stored(2, namespace)) for namespace in ("shop", "other")] == [[1, 2]] * 2
    first = await cluster.connected(bus, {"topic": topic, "consumer": shared})
    second = cluster.connection(bus, {"topic": topic, "consumer": shared}, namespace="other")
    assert f"belongs to SagaConnection shop/{first}" in await cluster.finding(second, "ConsumerTaken", "other")


@in_cluster
async def test_a_changed_connection_goes_on_where_it_was_and_a_deleted_one_stops(cluster, bus):
    topic, added = bus.topic(), bus.topic()
    cluster.wanting("Noted")
    cluster.start(bus)
    name = await cluster.connected(bus, topic)
    since = cluster.subscription(name)["since"]
    cluster.edit(CONNECTIONS, name, {bus.kind: {"subscribe": [{"topic": topic}] * 2}})
    assert "subscribe[1].topic: is subscribed to already" in await cluster.finding(name, "Invalid")
    bus.send(topic, *numbered(bus, [1]))
    cluster.edit(CONNECTIONS, name, {bus.kind: {"subscribe": [{"topic": topic}, {"topic": added}]}})
    await cluster.stored(1)
    bus.send(added, *numbered(bus, [2]))
    await cluster.stored(2)
    await cluster.finding(name)
    assert cluster.subscription(name)["since"] == since
    cluster.api.delete(CONNECTIONS, cluster.get(CONNECTIONS, name))
    await until(lambda: not cluster.controller.store.brokers.links)
    bus.send(topic, *numbered(bus, [3]))
    cluster.connection(bus, topic, name=name)
    assert numbers(await cluster.stored(3)) == [1, 2, 3]
    assert cluster.outcomes(name)["stored"] == 1


@in_cluster
async def test_a_broker_that_is_away_shows_and_is_read_again_when_it_is_back(cluster, bus):
    if bus.kind == "kafka" and REAL_KAFKA:
        pytest.skip("SAGA_TEST_KAFKA names a cluster that the tests do not stop")
    topic = bus.topic()
    cluster.wanting("Noted")
    cluster.start(bus)
    name = await cluster.connected(bus, topic)
    bus.stop()
    try:
        await until(lambda: cluster.get(CONNECTIONS, name)["status"]["conditions"][1]["status"] == "False")
        await cluster.finding(name, "Unreachable")
        await until(lambda: "lag" not in cluster.get(CONNECTIONS, name)["status"])
        assert metrics(cluster)["saga_broker_connected", None] == 0
    finally:
        bus.start()
    bus.send(topic, *numbered(bus, [1]))
    await cluster.stored(1)
    await cluster.finding(name)
    assert metrics(cluster)["saga_broker_connected", None] == 1


@pytest.mark.skipif(bool(REAL_KAFKA), reason="it stops one of the mock's brokers")
@in_cluster
async def test_kafka_is_read_without_the_first_broker_and_tells_of_what_it_has_removed_unread(cluster, kafka):
    topic = kafka.topic(partitions=1)
    kafka.call("partition_set_leader", topic, 0, 2)
    kafka.call("coordinator_set", "group", group := unique("group"), 2)
    cluster.wanting("Noted")
    cluster.start(kafka)
    await cluster.connected(kafka, {"topic": topic, "consumer": group})
    await cluster.kill()
    kafka.send(topic, *numbered(kafka, [1, 2]))
    kafka.send(topic, *numbered(kafka, [3]))
    kafka.call("partition_delete_records", topic, 0, ctypes.c_int64(2), None)
    kafka.call("broker_set_down", 1)
    try:
        cluster.start()
        assert numbers(await cluster.stored(1)) == [3]
    finally:
        kafka.start()
    assert cluster.warnings("PositionLost") == [f"{topic}: Kafka removed offsets 0 to 1 of partition 0 unread"]
