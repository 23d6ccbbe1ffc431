"""Kafka, through aiokafka."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from saga_operator.brokers import base
from saga_operator.brokers.base import Access, Broker, BrokerError, Consumer, Message, Reader
from saga_operator.brokers.kafka_client import Client
from saga_operator.brokers.kafka_reader import KafkaReader

_ALL_REPLICAS = -1
# A broker gives these before it appends. Any other can come after, also the one for a leader that has lost its place.
_NOT_APPENDED = (errors.NotEnoughReplicasError, errors.InvalidTopicError, errors.CorruptRecordException)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class KafkaBroker(Broker):
    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self.client = Client(access, access.hosts)

    async def connect(self) -> None:
        await self.client.bootstrap()
        await self.ping()

    async def ping(self) -> None:
        client = self.client
        # One that may not be reached would otherwise show only when a partition of its own is used.
        for node in client.cluster.brokers():
            try:
                await self.access.resolve(node.host, node.port)
            except BrokerError as error:
                # One that is only restarting is no reason to hang up on the others.
                if error.reason != "Unreachable":
                    why = f"the cluster names a broker at {node.host}:{node.port}: {error}"
                    raise BrokerError(error.reason, why) from None
        # Long enough to try a second broker after one that is silent.
        async with client.translating(3 * base.PATIENCE):
            if not await client.force_metadata_update():
                raise errors.NodeNotReadyError

    async def find(self, topic: str) -> None:
        async with self.client.translating():
            await self.client.partitions(topic)

    async def publish(self, message: Message, timeout: float, departing: Callable[[], None] = lambda: None) -> None:
        """Not with aiokafka's producer, which holds a message that it cannot send, and sends it again unasked."""
        client, left = self.client, False
        try:
            async with client.translating(timeout):
                partitions = await client.partitions(message.topic)
                partition = DefaultPartitioner()(message.key, partitions, None)
                leader = client.cluster.leader_for_partition(TopicPartition(message.topic, partition))
                if self.lost.is_set() or not await client.ready(leader):
                    raise errors.NodeNotReadyError
                records = [(message.topic, [(partition, _batch(message))])]
                departing()
                left = True
                answer = await client.send(leader, ProduceRequest(None, _ALL_REPLICAS, int(timeout * 1000), records))
        except BrokerError as error:
            raise BrokerError(error.reason, str(error), perhaps_sent=left) from None
        if code := answer.topics[0][1][0][1]:
            client.force_metadata_update()
            raise _refusal(message, errors.for_code(code))

    async def reader(self, consumer: Consumer) -> Reader:
        reader = KafkaReader(self.client, consumer)
        try:
            await reader.open()
        except (BrokerError, asyncio.CancelledError):
            await reader.close()
            raise
        return reader

    async def close(self) -> None:
        self.lost.set()
        await self.client.close()


def _batch(message: Message) -> bytes:
    headers = [(name, text.encode(errors="surrogateescape")) for name, text in message.headers.items()]
    builder = DefaultRecordBatchBuilder(2, 0, 0, producer_id=-1, producer_epoch=-1, base_sequence=-1, batch_size=0)
    builder.append(0, None, key=message.key, value=message.body, headers=headers)
    return bytes(builder.build())


def _refusal(message: Message, error: Any) -> BrokerError:
    if error in _TOO_LARGE:
        return base.too_large(message, "that is over the topic's max.message.bytes")
    if error is errors.TopicAuthorizationFailedError:
        return BrokerError("NotAuthorized", f"this user may not publish to {message.topic}")
    if error is errors.UnknownTopicOrPartitionError:
        # It is also the answer if the partition is moved away while its replicas are awaited.
        return BrokerError("TopicNotFound", f"the broker does not have the topic {message.topic}", perhaps_sent=True)
    return BrokerError("BrokerRefused", f"Kafka says: {error.__name__}", perhaps_sent=error not in _NOT_APPENDED)


BROKER = KafkaBroker
