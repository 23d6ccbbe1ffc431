"""A run in one row: all that a list keeps of it, whatever its input and outputs weigh."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from saga_operator.api.phases import AWAITING_APPROVAL, READY, Phase


@dataclass(frozen=True, slots=True)
class ListedRun:
    namespace: str
    name: str
    uid: str
    created: datetime
    saga: str
    version: str
    deleting: bool
    # Whether an operator has written its status. Until then it counts as PENDING.
    seen: bool
    phase: Phase
    step: str | None
    reason: str | None
    message: str | None
    # The children's tally.
    children: str | None
    # How often it has stopped for a person. An action is pinned to this.
    stop: int
    saga_id: str = ""
    trace_id: str = ""
    parent_trace_id: str | None = None
    # Its parent's name; and `branch`, `list` or `item`, if it runs steps of that one's saga.
    parent: str | None = None
    part: str | None = None
    started_by: str | None = None
    # All of the object's, the operator's own too.
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    started: datetime | None = None
    # When it last stopped for a person.
    stopped: datetime | None = None
    finished: datetime | None = None
    abandoned: bool = False
    # It was read from the archive, and is no longer in the cluster.
    archived: bool = False

    @property
    def key(self) -> str:
        """Its trigger's, or else its name."""
        return self.saga_id.partition(":")[2]

    @property
    def awaits_approval(self) -> bool:
        return self.phase == Phase.RUNNING and self.reason == AWAITING_APPROVAL

    @property
    def ended(self) -> bool:
        return self.phase.terminal

    @property
    def not_ready(self) -> bool:
        """It is COMPLETED, but not Ready."""
        return self.phase == Phase.COMPLETED and self.reason != READY

    @property
    def why(self) -> str:
        """What it waits for, or why it ended as it did."""
        return ": ".join(filter(None, (self.reason, self.message)))
