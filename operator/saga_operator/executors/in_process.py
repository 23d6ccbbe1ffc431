"""For executors whose attempts run in the operator, beside the work queue, so that a slow service holds up no pass."""

import asyncio
import logging
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial

from saga_operator.api.commands import UnderWay
from saga_operator.api.runs import RunStatus
from saga_operator.engine.commands import Send
from saga_operator.engine.facts import Hold, Run
from saga_operator.executors.attempts import (
    STOPPED,
    Answered,
    Attempt,
    Broken,
    Note,
    Noted,
    NotStarted,
    Running,
    Vanished,
)
from saga_operator.executors.driver import Driver, run_key
from saga_operator.executors.rules import Spec
from saga_operator.executors.slots import Limit, Slots
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store

log = logging.getLogger(__name__)


@dataclass
class Request:
    run: Run
    state: RunStatus
    send: Send
    # How often its bytes have begun to leave. At 0 it is proven not to have had effect.
    departures: int = 0
    # On the event loop's clock. The time that an attempt may still land in runs from here.
    since: float = 0
    # What it waits for, as a reason and a message.
    waiting: tuple[str, str] = ("", "")
    # Those that the engine was last shown, and that it has last stored.
    shown: tuple[str, str] = ("", "")
    told: tuple[str, str] = ("", "")
    # It is asked to end, and has no more to write.
    stopping: bool = False
    # Set when it is asked to end. An attempt that waits may use it for its own news too.
    alarm: asyncio.Event = field(default_factory=asyncio.Event)
    # Its note, until that is stored.
    pending: tuple[Note, asyncio.Future[None]] | None = None

    @property
    def only_waits(self) -> bool:
        """Nothing would be lost with this process."""
        return self.send.note.written and not self.pending


class InProcessDriver(Driver[Spec]):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._slots = Slots()
        self._open: dict[Key, tuple[Request, asyncio.Task[Attempt]]] = {}
        # The runs that were refused a slot in the pass that is under way.
        self._queued: set[Key] = set()
        # Those that this driver has entered as waiting for a connection.
        self._unconnected: set[Key] = set()

    @abstractmethod
    def service(self, spec: Spec) -> str:
        """Requests to the same one share its slots."""

    def limit(self, key: Key, spec: Spec) -> Limit:
        # Notifications have slots of their own: those that hang must not keep a step from the same service.
        service = self.service(spec) + f" for notify[{key.lane}]" * (key.lane is not None)
        return Limit(key.namespace, service, self._store.settings.requests_per_service)

    @abstractmethod
    async def attempt(self, request: Request) -> Attempt:
        """Make one attempt, and count its `departures`."""

    async def note(self, request: Request, note: Note) -> None:
        """Returns once the note is stored in the run. If the attempt is not to go on, it is cancelled here."""
        request.pending = note, (stored := asyncio.get_running_loop().create_future())
        self._store.queue.add(run_key(request.run))
        await stored

    def tell(self, request: Request, reason: str, message: str) -> None:
        if request.waiting != (reason, message):
            request.waiting = reason, message
            self._store.queue.add(run_key(request.run))

    def reserve(self, key: Key, spec: Spec) -> Hold | None:
        limit = self.limit(key, spec)
        if self._slots.take(key, limit, partial(self._store.queue.add, key)):
            return None
        self._queued.add(key)
        return Hold("WaitingForSlot", str(limit))

    def await_connection(self, key: Key, name: str, hold: Hold) -> Hold:
        """For `reserve`: the run is woken when there is news of that connection."""
        connections = self._store.connections
        connections.waiting[key] = connections.key(key.namespace, name)
        self._slots.leave(key)
        self._queued.add(key)
        self._unconnected.add(key)
        return hold

    def end_pass(self, key: Key) -> None:
        """A run keeps its slot only for a request in flight, and its place in the queue only by asking again."""
        request, task = self._open.get(key, (None, None))
        if key not in self._queued and (not (request and task) or task.done() or request.only_waits):
            self._slots.leave(key)
        if key in self._unconnected and key not in self._queued:
            self._unconnected.remove(key)
            self._store.connections.waiting.pop(key, None)
        self._queued.discard(key)

    async def observe(self, run: Run, state: RunStatus, command: UnderWay, *, live: bool) -> Attempt:
        name, (request, task) = command.attempt, self._open.get(run_key(run), (None, None))
        if request is None or task is None or request.send.name != name:
            return Vanished(name, "Unanswered", "the operator that sent it is gone", counts=False)
        if request.pending:
            return Noted(name, *request.waiting, note=request.pending[0])
        if not task.done():
            request.shown = request.waiting
            # Two operators may wait on one step and see it differently. They must not keep correcting each other.
            is_told = request.only_waits and request.told == request.waiting and state.reason == request.told[0]
            return Running(name) if is_told else Running(name, *request.waiting)
        silent = Broken if request.departures else NotStarted
        if task.cancelled():
            return silent(name, STOPPED, "the request was given up")
        if error := task.exception():
            log.error("sending %s failed", name, exc_info=error)
            return silent(name, "InternalError", type(error).__name__)
        return task.result()

    def recorded(self, key: Key, attempt: str | None) -> None:
        if key in self._open and self._open[key][0].send.name != attempt:
            self._open.pop(key)[1].cancel()
        elif key in self._open:
            request = self._open[key][0]
            request.told = request.shown

    async def send(self, run: Run, state: RunStatus, send: Send) -> None:
        key, request = run_key(run), Request(run, state, send)
        if key in self._open and (noted := self._open[key][0]).pending:
            stored, noted.pending, noted.send, noted.departures = noted.pending[1], None, send, 0
            stored.set_result(None)
            return
        task = asyncio.create_task(self._timed(key, request))
        task.add_done_callback(lambda _: self._store.queue.add(key))
        self._open[key] = request, task

    async def _timed(self, key: Key, request: Request) -> Attempt:
        clock = asyncio.get_running_loop().time
        request.since = clock()
        attempt = await self.attempt(request)
        self._slots.leave(key)
        return replace(attempt, took=clock() - request.since) if isinstance(attempt, Answered | Broken) else attempt

    async def stop(self, run: Run, attempt: str) -> None:
        """One that has left runs its course: hanging up would not stop the service, only hide its answer."""
        request, task = self._open[run_key(run)]
        if request.only_waits:
            # It looks once more, as a result that exists wins over a deadline noticed late.
            request.stopping = True
            request.alarm.set()
        elif not (request.departures or request.pending):
            task.cancel()

    @property
    def in_flight(self) -> bool:
        return any(not (task.done() or request.pending or request.only_waits) for request, task in self._open.values())

    @property
    def unrecorded(self) -> list[Key]:
        return [key for key, (request, _) in self._open.items() if not request.only_waits]

    async def close(self) -> None:
        for key in list(self._open):
            self.recorded(key, None)
