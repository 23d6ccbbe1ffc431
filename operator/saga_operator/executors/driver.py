"""The half of an executor that does I/O: all that the runtime asks of one."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, Generic, NamedTuple

from saga_operator.api.commands import UnderWay
from saga_operator.api.executors import EXECUTORS
from saga_operator.api.runs import RunStatus
from saga_operator.engine.commands import Send
from saga_operator.engine.facts import Hold, Run
from saga_operator.executors.attempts import Attempt
from saga_operator.executors.rules import Spec
from saga_operator.kube.api import RUNS
from saga_operator.runtime.store.connections import Connection
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store


class Finding(NamedTuple):
    """For a connection's `Ready` condition."""

    reason: str
    message: str = ""


READY = Finding("Ready")


def run_key(run: Run) -> Key:
    return Key(RUNS, run.namespace, run.name, run.lane)


class Driver(ABC, Generic[Spec]):
    """An executor's `driver` package names its subclass `DRIVER`. It wakes a run whose attempt has news.

    What it keeps in memory is lost in a crash. That may cost a wait or a needless undo, but never a wrong answer.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def examine(self, connection: Connection) -> Finding | None:
        """None if it is another driver's, or if this one will wake its pass once it knows."""
        return None

    # Before an attempt is stored

    async def missing(self, namespace: str, spec: Spec) -> str | None:
        """As a compensation, what it needs of the cluster and would not find."""
        return None

    def defer(self, key: Key, send: Send) -> Hold | None:
        """Why a retry that is due should wait all the same."""
        return None

    def reserve(self, key: Key, spec: Spec) -> Hold | None:
        """Make room for an attempt, or say what it has to wait for."""
        return None

    # Observing, which writes nothing

    @abstractmethod
    async def observe(self, run: Run, state: RunStatus, command: UnderWay, *, live: bool) -> Attempt:
        """`live`: a deadline or a person is about to be judged by this, so a watch's silence is not enough."""

    def namespace_terminating(self, key: Key) -> bool:
        """Whether the run's attempt was refused for that."""
        return False

    # Acting on a state that is stored

    @abstractmethod
    def recorded(self, key: Key, attempt: str | None) -> None:
        """This is the run's attempt under way, if any. The end of every other has been stored."""

    @abstractmethod
    async def send(self, run: Run, state: RunStatus, send: Send) -> None: ...

    @abstractmethod
    async def stop(self, run: Run, attempt: str) -> None: ...

    async def fence(self, run: Run, state: RunStatus, send: Send) -> None:
        """Asked only of a driver that reports `Absent`."""
        raise AssertionError(f"{type(self).__name__} has nothing to fence")

    def wants_tidying(self, key: Key, uid: str) -> bool:
        return False

    async def tidy(self, run: Run, state: RunStatus) -> None:
        """Writes that follow from what it has observed, and that the engine need not know of."""

    def end_pass(self, key: Key) -> None:
        """Whether or not it failed."""

    # Once a run is settled

    def has_leftovers(self, uid: str) -> bool:
        """Whether objects of the run's attempts are still there."""
        return False

    async def remove_leftovers(self, run: Run) -> None:
        """The run is being deleted, or they have been kept long enough."""

    # When the operator stops

    @property
    def in_flight(self) -> bool:
        """Whether stopping now would lose an answer."""
        return False

    @property
    @abstractmethod
    def unrecorded(self) -> list[Key]:
        """The runs of whose attempts only this process knows something."""

    async def close(self) -> None:
        """Give up whatever is under way."""


Drivers = dict[str, Driver[Any]]


def driver_types() -> dict[str, type[Driver[Any]]]:
    return {name: import_module(f"{__package__}.{name}.driver").DRIVER for name in EXECUTORS}
