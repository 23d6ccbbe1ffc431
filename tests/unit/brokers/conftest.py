import asyncio
import math

import confluent_kafka as rd
import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.structs import OffsetAndTimestamp

from saga_operator.brokers import nats as nats_broker
from saga_operator.brokers import nats_reader
from saga_operator.kube.backoff import Backoff
from saga_operator.runtime.controllers.subscriptions import set_aside, subscriber
from saga_operator.runtime.store import brokers
from tests.support.brokers import REAL_KAFKA, Kafka, Nats
from tests.unit.brokers.harness import Cluster


@pytest.fixture(scope="session")
def nats(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="session")
def _kafka():
    with Kafka() as cluster:
        yield cluster


@pytest.fixture
def kafka(_kafka, monkeypatch):
    def look_up(times):
        """The mock finds nothing by time, so this does as Kafka's manual says that a broker does."""
        reader = _kafka.reading(next(iter(times)).topic)
        found, unread = {}, len(reader.assignment())
        while unread:
            one = reader.poll(60)
            at = one.topic(), one.partition()
            if one.error():
                unread -= one.error().code() == rd.KafkaError._PARTITION_EOF
            elif one.timestamp()[1] >= times.get(at, math.inf):
                found.setdefault(at, OffsetAndTimestamp(one.offset(), one.timestamp()[1]))
        reader.close()
        return {at: found.get(at) for at in times}

    if not REAL_KAFKA:
        monkeypatch.setattr(AIOKafkaConsumer, "offsets_for_times", lambda _, times: asyncio.to_thread(look_up, times))
    return _kafka


@pytest.fixture(params=["nats", "kafka"])
def bus(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cluster(monkeypatch):
    """With the operator's pauses cut short."""
    for module, name, value in (
        (subscriber, "_MEASURE", 0.2),
        (subscriber, "_SETTLE", 0.1),
        (subscriber, "_AGAIN", Backoff(0.05, 0.2)),
        (brokers, "_RECONNECT", Backoff(0.05, 0.2)),
        (brokers, "_PING", 0.2),
        (brokers, "_READ_AGAIN", 2),
        (set_aside, "_TRIES", (0, 0.05)),
        (nats_broker, "ACK_WAIT", 0.5),
        (nats_reader, "ACK_WAIT", 0.5),
    ):
        monkeypatch.setattr(module, name, value)
    return Cluster()
