"""What the runtime has observed for one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from saga_operator.api.actions import ActionSpec
from saga_operator.api.codes import Error, SagaError
from saga_operator.api.notifications import Waiting
from saga_operator.api.phases import Phase
from saga_operator.api.records import Fate, Reversible
from saga_operator.api.runs import Echo, RunSpec
from saga_operator.api.sealing import NO_KEYS, Keyring
from saga_operator.api.values import Json, Object
from saga_operator.executors.attempts import Attempt
from saga_operator.plan.model import Plan


@dataclass(frozen=True)
class Policy:
    """The installation's settings. Times are seconds."""

    max_children: int = 16
    definition_wait: float = 3600
    # How long past its grace period a stopping pod may stay before a person is called.
    stop_bound: float = 300
    # Where the web UI is, if anywhere.
    ui_url: str | None = None


@dataclass(frozen=True)
class Run:
    name: str
    namespace: str
    uid: str
    created: datetime
    spec: RunSpec
    generation: int = 1
    # Stored bytes of everything but the status.
    overhead: int = 0
    deleting: bool = False
    # It started under another UID, so its status, if any, may be behind what really happened.
    restored: bool = False
    # For a driver: the entry of `notify` that it is asked about. Each has an attempt of its own beside the step's.
    lane: int | None = None

    @property
    def listens_since(self) -> datetime:
        return (self.spec.trigger and self.spec.trigger.stored_at) or self.created


@dataclass(frozen=True)
class Event:
    identity: str
    created: datetime
    spec: Object
    # Its resourceVersion when it was stored, since `created` is in whole seconds.
    order: int = 0


@dataclass(frozen=True)
class Hold:
    """Why no attempt may be opened now."""

    reason: str
    message: str


@dataclass(frozen=True)
class Lane:
    """For one entry of `notify`, what `Facts` says of a step's attempt."""

    attempt: Attempt | None = None
    hold: Hold | None = None


@dataclass(frozen=True)
class Action:
    uid: str
    created: datetime
    spec: ActionSpec
    # The frozen plan of `spec.saga_version`, or why there is none.
    plan: Plan | str | None = None


@dataclass(frozen=True)
class Child:
    uid: str
    phase: Phase | None = None
    echo: int = 0
    error: Error | None = None
    result: Json = None
    reversible: Reversible = "nothing"
    # A Secret's value was taken out of the result.
    masked: bool = False
    # The rest is told once it has ended.
    unsettled: bool = False
    # Why it is COMPLETED but not Ready.
    shortfall: str = ""
    effects: tuple[Fate, ...] | None = None
    resent: bool = False
    follows: tuple[str, ...] | None = None
    # It and its descendants that wait for a person. Its own name is left empty.
    waiting: tuple[Waiting, ...] = ()
    # Of a part of a saga: why it has turned back, as soon as it has. Its siblings need not wait for its undo.
    cause: Error | None = None
    # The sensitive parts of a branch's result.
    sealed: str | None = None
    # A list's progress, in steps so coarse that its parent, which may be large, is seldom written.
    tally: str | None = None


@dataclass(frozen=True)
class LockNews:
    """The answer to a run that waits for its lock."""

    # The `lock.turn` for which this run holds the Lease.
    turn: int | None = None
    follows: tuple[str, ...] = ()
    # The run that keeps the key for a child that it may still undo.
    keeper: str = ""
    # The cycle of waits in which this run has to give way.
    deadlock: str = ""


@dataclass(frozen=True)
class Facts:
    run: Run
    policy: Policy = field(default_factory=Policy)
    # Why there is no plan.
    unready: str = ""
    undo_plan: Plan | None = None
    # In a rehearsal, where stand-ins have replaced what the plan's steps read: the plan as its author wrote it.
    written: Plan | None = None
    attempt: Attempt | None = None
    hold: Hold | None = None
    lanes: Mapping[int, Lane] = field(default_factory=dict)
    events: Sequence[Event] = ()
    # The `order` of the last event that is stored. Given when a command that has `reply.match` is about to be sent.
    last_event: int | None = None
    actions: Sequence[Action] = ()
    lock: LockNews = LockNews()
    # What the parent's link row asks.
    order: Echo | None = None
    # The parent is being deleted too, and its link row says what that means for this child.
    cascading: bool = False
    # By name. None is a confirmed absence; a name that is not here was not looked at.
    children: Mapping[str, Child | None] = field(default_factory=dict)
    # By spawn step: the frozen child plan, or why the spawn cannot go on.
    spawns: Mapping[str, Plan | SagaError] = field(default_factory=dict)
    namespace_terminating: bool = False
    # Where each of the namespace's connections leads.
    addresses: Mapping[str, str] = field(default_factory=dict)
    # Given if the plan seals anything.
    keys: Keyring = NO_KEYS
    # By name and key, as far as a decision has asked for them: a Secret's text, or why it cannot be used.
    secrets: Mapping[tuple[str, str], str | Hold] = field(default_factory=dict)
