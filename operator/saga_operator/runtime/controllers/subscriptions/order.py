"""Which events of a batch have to be stored before which. One at a time, they would hold every saga up. No I/O."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress

from saga_operator.api import values
from saga_operator.api.values import Object
from saga_operator.brokers.base import Received
from saga_operator.expressions.paths import MISSING, PathError, compile_path
from saga_operator.runtime.controllers.subscriptions.wanted import Types

Event = tuple[Received, Object]


def predecessors(events: list[Event], types: Types) -> Iterator[set[int]]:
    """For each, the places of those that it waits for. They in turn wait for theirs."""
    last: dict[Hashable, int] = {}
    # By partition: the last event that may concern any run, and the triggers since.
    general: dict[int, set[int]] = defaultdict(set)
    triggers: dict[int, set[int]] = defaultdict(set)
    for place, (message, spec) in enumerate(events):
        shared, partition = set(_shared(message, spec, types)), message.partition
        earlier = {last[one] for one in shared if one in last}
        last |= dict.fromkeys(shared, place)
        if spec["type"] not in types.independent:
            earlier |= general[partition] | triggers.pop(partition, set())
            general[partition] = {place}
        elif spec["type"] in types.keys:
            earlier |= general[partition]
            triggers[partition].add(place)
        yield earlier


def _shared(message: Received, spec: Object, types: Types) -> Iterator[Hashable]:
    """What it may have in common with another."""
    yield "identity", spec["source"], spec["id"]
    if key := message.key or message.headers.get("ce-partitionkey"):
        yield "message key", key
    if "subject" in spec:
        yield "subject", spec["subject"]
    for path in types.keys.get(spec["type"], ()):
        with suppress(PathError):
            if (found := compile_path(path).find(spec)) is not MISSING:
                yield "trigger key", values.as_text(found)
