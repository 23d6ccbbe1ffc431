"""Reads every partition of a Kafka topic.

It keeps its position under a group's name, but joins no group: one operator is active, and the next need not wait for
a dead one's session to end.
"""

import asyncio
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.structs import OffsetAndMetadata

from saga_operator.brokers import base, kafka_client
from saga_operator.brokers.base import BATCH, BATCH_BYTES, PATIENCE, BrokerError, Consumer, Reader, Received
from saga_operator.brokers.kafka_client import Client

# Kafka forgets a position that is not committed again, by default after a week.
_COMMIT_AGAIN = 600


class KafkaReader(Reader):
    def __init__(self, client: Client, consumer: Consumer) -> None:
        self._wanted, self._clock = consumer, asyncio.get_running_loop().time
        self._consumer = client.consumer(
            group_id=consumer.name,
            enable_auto_commit=False,
            # Otherwise it would skip in silence.
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_bytes=BATCH_BYTES,
        )
        self._client: Client = self._consumer.client
        self._positions: dict[Any, int] = {}
        self._committed_at = 0.0

    async def open(self) -> None:
        consumer, topic = self._consumer, self._wanted.topic
        async with self._client.translating(3 * PATIENCE):
            await kafka_client.start(consumer)
            partitions = [TopicPartition(topic, number) for number in await self._client.partitions(topic)]
            consumer.assign(partitions)
            consumer.pause(*partitions)
            # Any position will do to keep it from looking for one, which it may not have.
            for partition in partitions:
                consumer.seek(partition, 0)
            positions = await self._starts(partitions)
            for partition, offset in positions.items():
                consumer.seek(partition, offset)
            await self._commit(positions)
            consumer.resume(*partitions)

    async def _starts(self, partitions: list[Any]) -> dict[Any, int]:
        consumer, wanted = self._consumer, self._wanted
        kept = await kafka_client.committed(consumer, partitions)
        # Kafka's own tools move a position without any text.
        for owner in {one.metadata for one in kept.values()} - {wanted.owner, "", None}:
            raise base.taken(wanted, owner)
        first, end = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        # A partition without a position has been added since, unless none has one.
        self.is_new, starts = not kept, {one: kept[one].offset if one in kept else first[one] for one in partitions}
        for one, offset in starts.items():
            if offset < first[one]:
                self.missed = f"Kafka removed offsets {offset} to {first[one] - 1} of partition {one.partition} unread"
                starts[one] = first[one]
            elif offset > end[one]:
                self.missed = f"partition {one.partition} now ends before offset {offset}, so it is read again"
        if not (unplaced := [one for one in partitions if self.is_new or starts[one] > end[one]]):
            return starts
        if wanted.start is None:
            return starts | {one: first[one] for one in unplaced}
        found = await consumer.offsets_for_times(dict.fromkeys(unplaced, int(wanted.start.timestamp() * 1000)))
        return starts | {one: found[one].offset if found.get(one) else end[one] for one in unplaced}

    async def read(self) -> list[Received]:
        async with self._client.translating():
            try:
                found = await self._consumer.getmany(timeout_ms=1000, max_records=BATCH)
            except errors.OffsetOutOfRangeError:
                raise BrokerError("PositionLost", "its position is no longer in the topic") from None
        if not kafka_client.is_fetching(self._consumer):
            raise BrokerError("BrokerRefused", "the client cannot read what Kafka sends")
        return [_received(record) for records in found.values() for record in records]

    async def acknowledge(self) -> None:
        async with self._client.translating():
            # These also pass the marks that end transactions, which no `read` gives.
            positions = {one: await self._consumer.position(one) for one in self._positions}
            if positions != self._positions or self._clock() > self._committed_at + _COMMIT_AGAIN:
                await self._commit(positions)

    async def _commit(self, positions: dict[Any, int]) -> None:
        try:
            await self._consumer.commit(
                {one: OffsetAndMetadata(at, self._wanted.owner) for one, at in positions.items()}
            )
        except errors.CommitFailedError:
            raise base.taken(self._wanted, "a group that has members") from None
        self._positions, self._committed_at = positions, self._clock()

    async def lag(self) -> int:
        async with self._client.translating():
            if len(await self._client.partitions(self._wanted.topic, fresh=True)) != len(self._positions):
                raise BrokerError("PositionLost", "the topic has gained partitions")
            # Kafka deletes a topic's positions with it.
            if not await kafka_client.committed(self._consumer, list(self._positions)):
                raise BrokerError("PositionLost", "its consumer group or topic has been deleted")
            end = await self._consumer.end_offsets(list(self._positions))
        return sum(max(0, end[one] - at) for one, at in self._positions.items())

    async def close(self) -> None:
        await kafka_client.end(self._consumer)


def _received(record: Any) -> Received:
    headers = {name: (value or b"").decode(errors="surrogateescape") for name, value in record.headers}
    place = f"{record.partition}/{record.offset}@{record.timestamp}"
    return Received(record.topic, record.value or b"", headers, record.key, record.partition, place)
