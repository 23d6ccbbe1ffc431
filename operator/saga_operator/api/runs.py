"""SagaRun: an immutable spec, and its state."""

from datetime import datetime
from enum import Enum, auto
from typing import Literal

from pydantic import ConfigDict, Field

from saga_operator.api import names
from saga_operator.api.actions import Verb
from saga_operator.api.base import Condition, Model, Name, Status, Version, rules
from saga_operator.api.codes import Error
from saga_operator.api.commands import Direction, OpenCommand, UnderWay
from saga_operator.api.notifications import Notification, Waiting
from saga_operator.api.phases import READY, Phase
from saga_operator.api.records import Reversible, StepRecord, Want
from saga_operator.api.testing import TestSpec
from saga_operator.api.values import Object

# Raised only together with a migration of what is stored.
FORMAT = 2


class Parent(Model):
    name: Name
    """The parent run."""
    uid: str
    """Its UID."""
    trace_id: str = Field(pattern=r"^[0-9a-f]{32}$")
    """Its trace ID. An item has that of the run whose `for_each` it is."""
    step: str
    """The spawn step."""
    item_id: str
    """The item that this child is for."""
    start_idempotency_key: str = Field(pattern=r"^[0-9a-f]{64}$")
    """sha256 of `<parent trace>:<spawn step>:<item id>`."""
    result_from: str
    """What the join takes from this child."""
    depth: int
    """How many ancestors it has."""
    root_trace_id: str
    """The trace ID of its oldest ancestor."""
    locks: list[str] = []
    """The lock keys that its ancestors hold."""
    sealed_input: str | None = None
    """The sensitive entries of its input, sealed."""
    part: Literal["branch", "list", "item"] | None = None
    """If it runs steps of its parent's saga: a `parallel`'s branch, or a `for_each`'s list or item."""
    past_pivot: bool = False
    """Of such a part: the saga has passed its pivot."""
    tolerated: bool = False
    """Of an item: its list tolerates failures."""


class TriggeredBy(Model):
    event: Name
    """The SagaEvent."""
    key: str
    """The trigger's key."""
    stored_at: datetime | None = None
    """When the event was stored. The run takes replies from then on, though it may have been made later."""


class RunSpec(Model):
    """One run of a saga."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self == oldSelf", "a run cannot be changed: apply the new input or version under a new name")
        )
    )

    saga_name: Name
    """The saga."""
    saga_version: Version | None = None
    """Its version. Default: the highest that is active when the run starts."""
    input: Object = {}
    """`$.input` in the saga."""
    started_by: str | None = Field(default=None, min_length=1, max_length=253)
    """The creator's user name, which the admission policy checks. A child has its root's."""
    parent: Parent | None = None
    """Set by the operator on a child."""
    trigger: TriggeredBy | None = None
    """Set by the operator on a run that an event started."""
    scheduled_at: datetime | None = None
    """Set by the operator on a run that a schedule started: the time that it is for."""
    test: TestSpec | None = None
    """Set by `saga test`. It takes the RBAC verb `test`, and the namespace's label `sagaoperator.dev/test`."""

    def child(self, saga: str, version: str, given: Object, parent: Parent) -> "RunSpec":
        return RunSpec(saga_name=saga, saga_version=version, input=given, started_by=self.started_by, parent=parent)

    def trace_id(self, uid: str) -> str:
        return names.run_trace_id(uid, self.parent.start_idempotency_key if self.parent else None)

    def spans_trace(self, own: str) -> str:
        """The trace that holds its spans. A branch, list or item is in that of the run that its steps belong to."""
        return str(self.input["saga"]["trace_id"]) if self.parent and self.parent.part else own


class Undone(Model):
    step: str
    """The step."""
    iteration: int = 0
    """In a loop, from 0."""
    outcome: Literal["compensated", "kept", "skipped", "failed"]
    """`kept` as the definition declares; `skipped` by a person."""
    note: str | None = None
    """Why it was kept or skipped."""
    at: datetime
    """When."""


class Applied(Model):
    uid: str
    """The SagaAction's UID."""
    action: Verb
    """What was asked."""
    by: str
    """By whom."""
    step: str | None = None
    """Where the run was."""
    note: str | None = None
    """Why."""
    at: datetime
    """When it was applied."""


class LockClaim(Model):
    key: str
    """The lock's key."""
    turn: int = 0
    """How often this run has held it before."""
    since: datetime
    """When the run began to wait."""
    held: bool = False
    """Whether it has the lock. An ancestor may go on keeping the key after this is false."""
    follows: list[str] = []
    """The runs of its family whose work under this key came before, and is undone after its own."""


class Effects(Model):
    """Commit steps by their id, and children as `<spawn>/<item id>`. A child can be in several lists."""

    done: list[str] = []
    """These stand."""
    undone: list[str] = []
    """By their compensation, or by a person."""
    kept: list[str] = []
    """These stand although the run turned back, as the definition declares."""
    unknown: list[str] = []
    """These may have happened, or be undone, in whole or in part."""


class Echo(Model):
    seq: int
    """The link row's counter."""
    want: Want
    """What the parent asked."""
    retries: int = 0
    """The link row's."""
    undo_plan: str | None = None
    """Of a part: its parent's."""


class Course(Enum):
    """Which way a run is going."""

    FORWARD = auto()
    PAST_PIVOT = auto()
    # Children that run are left to end, and then undone.
    BACK = auto()
    # Back, and they are told to stop.
    CANCELLED = auto()


class RunStatus(Status):
    format: int | None = None
    """The version of this status's layout."""
    phase: Phase | None = None
    """`COMPLETED`, `COMPENSATED` and `FAILED` are ends; `FAILED` needs a person."""
    reason: str | None = None
    """What it waits for, or the error code."""
    message: str | None = None
    """The same, for people."""
    saga_id: str = ""
    """`<saga name>:<key>`; the key is the trigger's, else the run's name."""
    saga_version: str | None = None
    """The version that it took, if its spec names none."""
    trace_id: str = ""
    """32 hex digits; also the label `trace-id`."""
    parent_trace_id: str | None = None
    """On a child; also the label `parent-trace-id`."""
    labels: dict[str, str] | None = None
    """What the definition's `labels` gave."""
    current_step: str | None = None
    """The step being run or undone, or where the run stopped."""
    completed_steps: list[str] = []
    """The steps that succeeded, in order."""
    compensation_history: list[Undone] = []
    """What was undone or kept, in the order that it was."""
    started_at: datetime | None = None
    """When the operator first saw the run."""
    updated_at: datetime | None = None
    """The last change."""
    finished_at: datetime | None = None
    """When it ended."""
    deadline: datetime | None = None
    """When the saga's `timeout` passes."""
    error: Error | None = None
    """Why it did not complete."""
    cause: Error | None = None
    """What made it compensate, while `error` says why that is stuck."""
    resolve: list[str] = []
    """On a run that has ended but is not settled, the commands that resolve it."""
    effects: Effects | None = None
    """Once it has ended: what was done, undone and kept, and what is not known."""
    output: Object | None = None
    """The definition's `output`."""
    output_error: str | None = None
    """Why a part of `output` could not be made."""
    children: str | None = None
    """The children's tally."""
    unsettled_children: int = 0
    """How many children keep a `COMPLETED` or `COMPENSATED` run from being settled."""
    steps: list[StepRecord] = []
    """One record for each execution of a step."""
    conditions: list[Condition] = []
    """`Ready`, `Reconciling`, `Stalled`, `Finished` and `NeedsAttention`."""
    plan: str | None = None
    """The ControllerRevision that holds the frozen definition."""
    undo_plan: str | None = None
    """The frozen definition whose compensations a person asked for instead."""
    unwinding: bool = Field(default=False, frozen=True)
    """The run has turned back."""
    past_pivot: bool = Field(default=False, frozen=True)
    """The run only goes forward."""
    abandoned: bool = Field(default=False, frozen=True)
    """Given up while `FAILED`: effects may remain."""
    stop: int = 0
    """Counts the times that the run has stopped for a person."""
    stopped_at: datetime | None = None
    """The last such time."""
    actions: list[Applied] = []
    """The latest actions that were applied."""
    lock: LockClaim | None = None
    """The lock that it holds or waits for."""
    used_events: list[str] = []
    """Digests of the events that it has used."""
    cancelled: bool = Field(default=False, frozen=True)
    """It was told to stop, so its children are told too."""
    echo: Echo | None = None
    """On a child, the last request that it has seen from its parent."""
    sealed: bool = False
    """On a child: a join counts it as failed, so it can only be unwound or abandoned."""
    result: Object | None = None
    """On a completed child, `data` holds what `result_from` found."""
    follows: list[str] | None = None
    """On a child that has ended, if it or a descendant has a lock: their `lock.follows`, less its own descendants."""
    reversible: Reversible = "nothing"
    """On a completed run, whether it has something to undo."""
    notifications: list[Notification] = Field(default_factory=list)
    """The latest, oldest first."""
    undelivered: int = 0
    """How many notifications were given up."""
    waiting_below: list[Waiting] = Field(default_factory=list)
    """On a child: its descendants that wait for a person."""
    told_of_children: dict[str, datetime] = Field(default_factory=dict)
    """By occasion: when the last descendant stopped that a notification has told of."""

    @property
    def concluded(self) -> bool:
        """It has nothing more to do itself."""
        return self.is_settled(self.phase, self.abandoned, 0)

    @property
    def settled(self) -> bool:
        return self.is_settled(self.phase, self.abandoned, self.unsettled_children)

    @staticmethod
    def is_settled(phase: str | None, abandoned: bool | None, unsettled_children: int | None) -> bool:
        """For a status that is not worth parsing."""
        return (phase in (Phase.COMPLETED, Phase.COMPENSATED) or bool(abandoned)) and not unsettled_children

    @property
    def ready(self) -> bool:
        return self.phase == Phase.COMPLETED and self.reason == READY

    @property
    def plans(self) -> set[str]:
        """The frozen plans that it names."""
        return {
            name
            for name in (self.plan, self.undo_plan, *(one for record in self.steps for one in record.plans))
            if name
        }

    @property
    def course(self) -> Course:
        if self.unwinding:
            return Course.CANCELLED if self.cancelled else Course.BACK
        return Course.PAST_PIVOT if self.past_pivot else Course.FORWARD

    @course.setter
    def course(self, course: Course) -> None:
        """The only way to set these three, so that they hold no other mix."""
        self.__dict__.update(
            past_pivot=course is Course.PAST_PIVOT,
            unwinding=course in (Course.BACK, Course.CANCELLED),
            cancelled=course is Course.CANCELLED,
        )

    def abandon(self) -> None:
        assert self.phase == Phase.FAILED
        self.__dict__["abandoned"] = True

    @property
    def open(self) -> tuple[StepRecord, Direction, OpenCommand] | None:
        """The command that has not ended, and whose it is. Steps run one at a time, so there is at most one."""
        for record in reversed(self.steps):
            if found := record.open:
                return record, *found
        return None

    @property
    def open_command(self) -> OpenCommand | None:
        return found[2] if (found := self.open) else None

    @property
    def notifying(self) -> bool:
        return any(one.outcome == "pending" for one in self.notifications)

    @property
    def attempts(self) -> tuple[str, ...]:
        """Those under way: a step's, and notifications'."""
        own = command.attempt if isinstance(command := self.open_command, UnderWay) else None
        return tuple(filter(None, (own, *(one.attempt for one in self.notifications))))

    def stored(self) -> Object:
        return {"completed_steps": [], "compensation_history": []} | super().stored()
