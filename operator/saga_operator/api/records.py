"""What a run remembers of each step."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, get_args

from pydantic import Field

from saga_operator.api.base import Model
from saga_operator.api.codes import Error
from saga_operator.api.commands import DIRECTIONS, AnyCommand, Command, Direction, Ended, OpenCommand
from saga_operator.api.phases import Phase
from saga_operator.api.values import Object

# Nothing to undo; can be undone; past a pivot that cannot be.
Reversible = Literal["nothing", "possible", "blocked"]
# What has become of an effect.
Fate = Literal["done", "undone", "kept", "unknown"]
FATES: tuple[Fate, ...] = get_args(Fate)


class StepPhase(StrEnum):
    IN_PROGRESS = "IN_PROGRESS"
    VERIFYING = "VERIFYING"
    SUCCEEDED = "SUCCEEDED"
    SKIPPED = "SKIPPED"
    FAILED = "FAILED"  # and had no effect
    UNCERTAIN = "UNCERTAIN"
    COMPENSATING = "COMPENSATING"
    COMPENSATED = "COMPENSATED"
    KEPT = "KEPT"
    COMPENSATION_FAILED = "COMPENSATION_FAILED"


class Want(StrEnum):
    HOLD = "hold"
    RUN = "run"
    SEAL = "seal"  # a join counts the child as failed, so it may never go forward again
    CANCEL = "cancel"
    UNDO = "undo"


class Link(Model):
    item_id: str
    """The item's `id`."""
    name: str
    """The child run."""
    uid: str | None = None
    """Its UID, once the spawn is committed."""
    redo: int = 0
    """How many children this item had before."""
    want: Want = Want.HOLD
    """What the parent asks of the child."""
    seq: int = 0
    """Counts the parent's requests. A child's phase is trusted only once it echoes this."""
    released: bool = False
    """The child was told to run."""
    phase: Phase | None = None
    """How the child ended; unset while it has not."""
    reversible: Reversible = "nothing"
    """Whether a completed child has something to undo."""
    lost: bool = False
    """The child was removed."""
    unsettled: bool = False
    """It has ended, but it or a descendant is `FAILED` and not abandoned."""
    incomplete: bool = False
    """It completed, but is not `Ready`."""
    effects: list[Fate] | None = None
    """What has become of its effects, once it has ended."""
    follows: list[str] | None = None
    """The child's `follows`, once it has ended."""
    plan: str | None = None
    """The frozen plan of a branch, or of a list."""
    retries: int = 0
    """Of a part: how often a person's `retry` of the parent has been passed on to it."""
    retry_due: bool = False
    """Such a `retry` waits until its list has room."""
    tally: str | None = None
    """A list's progress."""


class Items(Model):
    """A list's items, by index. One has a link row only while it runs, is being undone, or needs a person."""

    total: int
    """How many there are."""
    waiting: str = ""
    """Not started."""
    completed: str = ""
    """These stand."""
    failed: str = ""
    """These turned back by themselves, and are undone."""
    undone: str = ""
    """These were cancelled or undone with the list."""
    by_hand: str = ""
    """These failed or were lost past the pivot, and a person has done them."""
    retried: list[str] = []
    """For each time that a person has retried, those that had failed."""
    reversible: Reversible = "nothing"
    """Whether the completed ones have something to undo."""
    standing: list[Fate] = []
    """What has become of the completed ones' effects."""
    ended: list[Fate] = []
    """And of the others'."""
    result_size: int = 0
    """The bytes of the completed ones' results."""


class Approver(Model):
    by: str
    """Who."""
    note: str | None = None
    """Why."""
    at: datetime
    """When."""


class StepRecord(Model):
    id: str
    """The step."""
    iteration: int = 0
    """In a loop, from 0."""
    phase: StepPhase
    """`FAILED` had no effect; `UNCERTAIN` may have had."""
    started_at: datetime
    """When the step began."""
    finished_at: datetime | None = None
    """When it ended, going forward."""
    undo_started_at: datetime | None = None
    """When its compensation began."""
    output: Object | None = None
    """`data` holds the step's output, and `sealed` its sensitive parts. `masked`: a Secret's value was taken out."""
    undo_output: Object | None = None
    """What the compensation's `output` kept."""
    text_reply: bool = False
    """The output is `{}` because the answer was not JSON. To the step's compensation that is no output."""
    resent: bool = False
    """Its `POST` or `PATCH`, or one of its children's, was sent again after an attempt that may have had effect."""
    error: Error | None = None
    """Why it did not succeed."""
    note: str | None = None
    """What a person said of it."""
    prompt: str | None = None
    """What an approval asks."""
    approvers: list[Approver] | None = None
    """Those who have approved it."""
    approved: Object | None = None
    """While more are needed: the output that they have approved."""
    computed: Object | None = None
    """The inputs that CEL gave, kept so that every attempt and the undo get the same."""
    sealed_input: str | None = None
    """The sensitive ones among those, sealed."""
    secrets: str | None = None
    """While a command is open: what its `secret` bindings gave for the last attempt, sealed."""
    sent: str | None = None
    """The sensitive texts that it has sent, sealed, so that later answers are masked too."""
    addresses: dict[str, str] | None = None
    """Where each of its connections led when it was sent."""
    deadline: datetime | None = None
    """When a wait, approval or join ends."""
    forward: AnyCommand = None
    """The step's own command."""
    verify: AnyCommand = None
    """The command that asks whether it happened."""
    stop: AnyCommand = None
    """The command that stops what the step has started, such as a Job, before anything is undone."""
    undo: AnyCommand = None
    """The compensation's command."""
    plan: str | None = None
    """A spawn's frozen child plan."""
    children: list[Link] = Field(default_factory=list)  # pydantic would deep-copy a literal for each record
    """The link rows of its children."""
    items: Items | None = None
    """In a list: what has become of its items."""
    keeps: bool = False
    """The spawn has `on_undo: keep`."""
    tolerant: bool = False
    """Once the run has completed: it may be `Ready` although children of this spawn failed."""

    @property
    def plans(self) -> list[str]:
        return [name for name in (self.plan, *(link.plan for link in self.children)) if name]

    @property
    def has_parts(self) -> bool:
        """It is a `parallel`, a `for_each` or a list, and has begun some. They tell what it did."""
        return self.items is not None or any(link.plan for link in self.children)

    @property
    def commands(self) -> list[Command]:
        return [command for command in (self.forward, self.verify, self.stop, self.undo) if command]

    @property
    def sealed_values(self) -> list[str]:
        found = [command.memo.sealed for command in self.commands if command.memo]
        return [text for text in (*found, (self.output or {}).get("sealed"), self.sealed_input, self.secrets) if text]

    def put(self, direction: Direction, command: Ended | OpenCommand) -> None:
        setattr(self, direction, command)

    @property
    def open(self) -> tuple[Direction, OpenCommand] | None:
        for direction in DIRECTIONS:
            if (command := self.__dict__[direction]) and type(command) is not Ended:
                return direction, command
        return None

    def end_commands(self) -> None:
        while found := self.open:
            self.put(found[0], found[1].ended())
