"""A command's state. Each is a type of its own, told apart in storage by the fields that it has."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from saga_operator.api.base import Model
from saga_operator.api.codes import Error
from saga_operator.api.values import Json

Direction = Literal["forward", "verify", "stop", "undo"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
Did = Literal["created", "changed", "deleted", "restored", "recreated", "nothing"]


class Awaited(Model):
    types: list[str]
    """The event types that answer."""
    path: str | None = None
    """The path of `reply.match`."""
    value: Json = None
    """What that path must hold."""


class Memo(Model):
    """What an attempt has stored, for those that follow it and for the undo."""

    sealed: str | None = None
    """Such as what the step is about to replace."""
    written: bool = False
    """The command has nothing more to write. What remains is to wait, which any operator can take up."""


class Change(Model):
    """What a command did to one object. It holds no Secret's value."""

    kind: str
    """The object's kind."""
    namespace: str | None = None
    """Its namespace."""
    name: str
    """Its name."""
    did: Did
    """What was done to it."""
    fields: list[str] = []
    """The fields concerned, for people."""
    left: str | None = None
    """What an undo left as it found it, and why."""
    uids: list[str] = []
    """Of an object that an undo made again: the UID that it had, and the one that it has."""

    @property
    def object(self) -> str:
        return f"{self.kind} {self.namespace + '/' if self.namespace else ''}{self.name}"


class Command(Model):
    """What is known of it in every state."""

    id: str
    """The command ID: the same for every attempt."""
    redo: int = 0
    """How often a person has retried after a clean rejection, which gives a new ID."""
    attempts: int = 0
    """Attempts recorded so far."""
    uncertain: bool = False
    """An attempt may have had effect."""
    lands_by: datetime | None = None
    """Until when a request whose end was not seen may still be at work. Its verify and undo wait for that."""
    name_taken: bool = False
    """The last answer said that what it would make is there already."""
    unclaimed: bool = False
    """Its answer was no success, and its verify has not found that what is there is the step's."""
    accepted: bool = False
    """The step took the command, and gave no usable result: its reply is due, or its output was refused."""
    replies_after: int | None = None
    """The events' resourceVersion when it first got through. `reply.match` takes only later ones."""
    replies_since: datetime | None = None
    """Nor does that take one older than this."""
    last_error: Error | None = None
    """Why the last attempt failed."""
    memo: Memo | None = None
    """What its attempts have stored."""
    changes: list[Change] | None = None
    """What it is known to have done to objects."""

    @property
    def got_through(self) -> bool:
        return self.accepted or self.uncertain

    def ended(self) -> "Ended":
        return Ended(**self._fields_of(Command))

    def _fields_of(self, state: type["Command"]) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in state.__pydantic_fields__}


class Ended(Command):
    """A command that has its outcome."""

    deadline: None = None
    """Unset."""


class Open(Command):
    deadline: datetime
    """When it times out."""
    spent: int = 0
    """Attempts that count against `retry.attempts`."""
    awaits: Awaited | None = None
    """The reply that it waits for."""

    def due(self, retry_at: datetime | None = None) -> "Due":
        return Due(**self._fields_of(Open), retry_at=retry_at)

    def under_way(self, where: type["InCluster | InProcess"], attempt: str) -> "InCluster | InProcess":
        stored_as = where.__pydantic_fields__["attempt"].alias
        return where.model_validate(self._fields_of(Open) | {stored_as or "": attempt})


class Due(Open):
    """A command that waits for its next attempt, or for its reply."""

    retry_at: datetime | None = None
    """When the next attempt is due."""


class UnderWay(Open):
    attempt: str
    stopping_since: datetime | None = None
    """Since when the attempt has been seen to be stopping."""
    quiet_at: datetime | None = None
    """When an attempt that vanished has had its grace period."""


class InCluster(UnderWay):
    """A command whose attempt is an object, which every operator can see and which outlives them."""

    attempt: str = Field(alias="job")
    """The Job of the attempt under way."""


class InProcess(UnderWay):
    """A command whose attempt is seen only by the operator that sent it."""

    attempt: str = Field(alias="request")
    """The name of the attempt under way."""


OpenCommand = InCluster | InProcess | Due
# In this order each is told by a field that it must have, even where unknown fields are ignored. Most have ended.
AnyCommand = Annotated[Ended | OpenCommand | None, Field(union_mode="left_to_right")]
