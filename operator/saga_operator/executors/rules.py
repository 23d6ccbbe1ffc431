"""The pure half of an executor: all that the compiler, the engine and `saga check` ask of one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from saga_operator.api.base import Model
from saga_operator.api.bindings import Binding
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.commands import Direction, InCluster, InProcess
from saga_operator.api.connections import ConnectionSpec
from saga_operator.api.executors import EXECUTORS
from saga_operator.api.values import Json, Keys, Object
from saga_operator.executors.attempts import Answered
from saga_operator.executors.tasks import Payload, Task
from saga_operator.expressions.problems import Problem, Where
from saga_operator.expressions.scope import EnoughError, Scope

Spec = TypeVar("Spec", bound=Model)
AnyBinding = TypeVar("AnyBinding", bound=Binding)


class Meaning(Enum):
    SUCCESS = auto()
    # No, and nothing changed.
    REJECTION = auto()
    # Not now, and nothing changed.
    TRY_LATER = auto()
    # It failed, and may have had effect.
    TRANSIENT = auto()
    # It may have been done, and asking again would get the same answer or do it twice.
    UNCLEAR = auto()


@dataclass(frozen=True)
class Reading:
    meaning: Meaning
    # The answer in a few words, for an error.
    summary: str
    # The work may go on although this answer has come.
    at_work: bool = False
    # It is the step's own word, so `rejected` may call it a rejection.
    may_reject: bool = True
    # What it would make is there already, perhaps by an earlier attempt.
    exists: bool = False
    # A success that says that nothing is there.
    absent: bool = False
    # For a failure that has a code of its own.
    code: Code | None = None
    # Of an undo that has succeeded: what it left standing.
    kept: str | None = None


class StandIns(Protocol):
    """What a rehearsal puts in the place of data that only a real run has."""

    def binding(self, binding: AnyBinding, text: str = ..., *, scalar: bool = False) -> AnyBinding: ...

    def text_for(self, binding: Binding) -> str | None:
        """Text to use instead, if the binding's own stand-in is not a single value."""

    def template(self, template: Json) -> Json:
        """With an expression that gives text in the place of each that cannot be worked out."""


@dataclass(frozen=True)
class Faults:
    """What a rehearsal tries on a step, besides a rejection, a timeout and an undo that fails."""

    # What it is called that the step has not answered in time.
    silence: str = "times out"
    # It can be rejected when a part of it is done.
    part_way: bool = False
    # The code with which its own undo leaves what someone else has changed.
    conflict: int | None = None
    # If the undo of a completed run always does: the field that is the cause, and what is assumed of it.
    once_complete: tuple[str, str] | None = None
    # It does too if it `holds` something that an earlier undo has left objects `within`.
    holds: frozenset[str] = frozenset()
    within: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Rules(ABC, Generic[Spec]):
    """For one task. An executor's `rules` package names its subclass `RULES`."""

    task: Task
    spec: Spec

    # The defaults of `retry`. None is "until the timeout".
    attempts: ClassVar[Mapping[Direction, int | None]]
    backoff: ClassVar[str]
    under_way: ClassVar[type[InCluster | InProcess]]
    # What a person is told of an attempt, named at {}, that was not seen to stop.
    unstopped: ClassVar[str] = "{} was not seen to stop; make sure that it has"
    # Every code that an answer can have, the most usual first.
    codes: ClassVar[Sequence[int]]
    # What `result` holds besides `data`.
    details: ClassVar[Sequence[str]] = ()
    # Who can read its answer apart from the run, which therefore cannot be sensitive.
    answer_shows: ClassVar[str | None] = None

    # Compiling

    @staticmethod
    def inherit(own: Spec, defaults: Model | None, step: Spec | None) -> Spec:
        """`step` is given for a compensation or verify whose step has the same executor."""
        return own

    @abstractmethod
    def check(self, scope: Scope, direction: Direction, written: Spec, step: Task) -> None:
        """Refuse what cannot work. `step` is the step's own task, whose bindings the other two inherit."""

    def advice(self, direction: Direction, step: Task) -> Iterator[tuple[Where, str]]:
        """What is allowed, but probably not meant."""
        return iter(())

    def bindings(self) -> Iterator[tuple[Where, Binding]]:
        """Those in the executor's own fields."""
        return iter(())

    def expressions(self) -> Iterator[tuple[Where, Binding]]:
        """All that its own fields read. Those that are no bindings are for `check` to check."""
        return self.bindings()

    def takes_sensitive(self, where: Where) -> bool:
        """Whether the expression there may read a sensitive value."""
        return False

    @property
    def sensitive(self) -> list[Keys]:
        """The parts of its output that are."""
        return []

    def misuse(self, *, commits: bool) -> tuple[Where, str] | None:
        """Why it cannot be the command of a commit step, or else of a reason step."""
        return None

    @staticmethod
    def check_connection(spec: ConnectionSpec, scope: Scope, namespace: str) -> None:
        """Refuse what cannot work in the part of a connection that is this executor's."""

    def own_undo(self) -> Spec | str | None:
        """What undoes it if its author names no compensation, or why nothing can."""
        return None

    def own_stop(self) -> tuple[Spec, float] | None:
        """If it starts work that outlives its attempts: what stops that, and the seconds that the work may go on."""
        return None

    @property
    def deletes(self) -> bool:
        """Whether, as an undo, it removes whatever is at its address."""
        return False

    @property
    def may_double(self) -> bool:
        """Whether a receiver that ignores the command ID would do a repeat as new work."""
        return False

    def as_notification(self) -> Spec:
        """Nobody is there to try again, so it takes fewer answers for a final no."""
        return self.spec

    def unsent(self) -> Iterator[tuple[str, str]]:
        """Each name in `with` that would not reach the step, and why."""
        return iter(())

    @property
    def needs_happened(self) -> str | None:
        """Why, as a verify, its success alone shows nothing."""
        return None

    # Running

    @abstractmethod
    def payload(self, given: Object, optional: set[str], context: Object) -> Payload:
        """`given` is the resolved `with`. Raises SagaError if the command cannot be sent."""

    def before_step(self, context: Object) -> Spec:
        """As a compensation: with what can be known before its step runs filled in, for the driver's `missing`."""
        return self.spec

    @abstractmethod
    def judge(self, answer: Answered, direction: Direction, *, in_doubt: bool) -> Reading:
        """`in_doubt`: an earlier attempt may have had effect."""

    @property
    def connection(self) -> str | None:
        """The name of the SagaConnection that it goes through."""
        return None

    @property
    def until(self) -> str | None:
        """If it polls: the expression over `result` that its last answer satisfies."""
        return None

    @property
    def notes_first(self) -> bool:
        """Whether an attempt can have no effect until the command has a memo."""
        return False

    @property
    def grace(self) -> float:
        """For how many seconds an attempt may go on after it was told to stop or has vanished."""
        return 0

    @property
    def lands_within(self) -> float | None:
        """How long after it was sent an attempt can have effect, though given up. None if its end is final."""
        return None

    # Showing

    @property
    def outline(self) -> list[str]:
        """What it acts on, as written, a line for each."""
        return []

    # Rehearsing

    def stand_in(self, stand_ins: StandIns, step: Task) -> Spec:
        return self.spec

    @property
    def faults(self) -> Faults:
        return Faults()


@cache
def rules_for(executor: str) -> type[Rules[Any]]:
    rules: type[Rules[Any]] = import_module(f"{__package__}.{executor}.rules").RULES
    return rules


def rules_of(task: Task) -> Rules[Any]:
    executor = task.executor
    return rules_for(executor)(task, getattr(task, executor))


def connection_problems(spec: ConnectionSpec, namespace: str, allowed_urls: tuple[str, ...] | None) -> list[Problem]:
    scope = Scope([], allowed_urls=allowed_urls)
    with suppress(EnoughError):
        for executor in EXECUTORS:
            rules_for(executor).check_connection(spec, scope, namespace)
    return scope.problems


def check_size(data: bytes, limit: int, hint: str = "") -> None:
    if len(data) > limit:
        raise SagaError(Code.INPUT_TOO_LARGE, f"the input is {len(data):,} bytes and the limit is {limit:,}{hint}")
