"""The stored events. Only their summaries are held, in the order stored and by what they could answer."""

import asyncio
import sys
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from saga_operator.api import names
from saga_operator.api.events import EventStatus
from saga_operator.api.values import Object, compact
from saga_operator.expressions.paths import compile_path
from saga_operator.kube.api import EVENTS, selector, version
from saga_operator.runtime.store.queue import Key, key_of
from saga_operator.runtime.store.run_summaries import SUBJECT, Address
from saga_operator.runtime.store.runs import RunEntry, Runs
from saga_operator.runtime.store.tables import Entry, Index, Shared, Table


class Position(NamedTuple):
    """An event's place in the order stored. The time counts first: an edit that nobody saw moves the version."""

    created: str
    version: int


class TriggeredRow(NamedTuple):
    outcome: str
    run: str | None
    run_uid: str | None


class WaitingRow(NamedTuple):
    message: str
    gone_at: str | None


class EventSummary(NamedTuple):
    type: str
    identity: str
    # Equal for equal specs.
    content: str
    position: Position
    # False if the first status write did not keep the version, so that it may be later than the true one.
    exact: bool
    answers: tuple[Address, ...]
    # By saga, the rows of its status.
    triggered: Mapping[str, TriggeredRow]
    waiting: Mapping[str, WaitingRow]
    disowned: str | None

    @property
    def refused(self) -> bool:
        outcomes = {record.outcome for record in self.triggered.values()}
        return "Invalid" in outcomes and "Started" not in outcomes

    @property
    def started(self) -> set[str]:
        """The UIDs of its runs."""
        return {record.run_uid for record in self.triggered.values() if record.run_uid}


EventEntry = Entry[EventSummary]
_NO_ROWS = MappingProxyType({})  # type: ignore[var-annotated]


class Events(Table[EventSummary]):
    def __init__(self, shared: Shared, runs: Runs) -> None:
        super().__init__(EVENTS, shared)
        self._runs = runs
        runs.listeners.append(self._run_changed)
        # By namespace, those that have changed since their places in line were last worked out.
        self.unplaced: dict[str, set[Key]] = {}
        # By namespace and type: the paths that runs match on, and whether every event is filed by each yet.
        self._paths: dict[tuple[str, str], dict[str, bool]] = {}
        self._indexing = asyncio.Lock()

        # A change wakes the runs that await the same address.
        self.answering = Index(self, lambda event: event.summary.answers)
        self._twins = Index(self, lambda event: [(event.key.namespace, event.summary.identity)])
        # A change to the definitions wakes these two.
        self.of_type = Index(self, lambda event: [(event.key.namespace, event.summary.type)])
        self.waiting = Index(self, lambda event: [event.key.namespace] if event.summary.waiting else ())

    def twins(self, event: EventEntry) -> list[EventEntry]:
        """Every object, this one included, with the same source and id, in the order stored."""
        found = self._twins[event.key.namespace, event.summary.identity] or [event]
        return sorted(found, key=lambda twin: twin.summary.position)

    def has_seen(self, namespace: str, spec: Object) -> bool:
        """Whether this very event is known to be stored."""
        twins = self._twins[namespace, names.event_identity(spec["source"], spec["id"])]
        return any((held := self.held(twin)) and held["spec"] == spec for twin in twins)

    async def status(self, event: EventEntry) -> EventStatus:
        return EventStatus.model_validate((await self.read(event)).get("status", {}))

    async def write(self, event: EventEntry, status: EventStatus, *, own: bool = False) -> None:
        """Fails if the event has changed. `own` is for the event's own pass."""
        obj = await self.read(event)
        status.observedGeneration = obj["metadata"]["generation"]
        status.stored_version = event.summary.position.version
        if own:
            await self.put_status(obj, status.stored())
        else:
            self.notice(await self._cluster.put_status(EVENTS, obj, status.stored()))

    async def index_by(self, namespace: str, event_type: str, path: str) -> None:
        """From now on, `answering` has these events by what that path holds."""
        paths = self._paths.setdefault((namespace, event_type), {})
        if paths.setdefault(path, False):
            return
        async with self._indexing:
            if paths[path]:
                return
            unheld = sum(not self._refile(self.held(event)) for event in self.of_type[namespace, event_type])
            if unheld:
                async for obj in self._cluster.each(EVENTS, namespace, fields=selector(spec__type=event_type)):
                    self._refile(obj)
            paths[path] = True

    def _refile(self, obj: Object | None) -> bool:
        # A spec never changes, so any version of it will do.
        if obj and (old := self.entry(key_of(EVENTS, obj))) and old.uid == obj["metadata"]["uid"]:
            self._put(old.key, old, replace(old, summary=old.summary._replace(answers=self._answers(obj))))
        return obj is not None

    async def load(self, scope: str | None, *, labels: str = "", fields: str = "", cached: bool = False) -> None:
        """All at once, or a pass could take an event while an earlier one is still to come."""
        paths = None
        # Again, if a run has come to match on a new path meanwhile.
        while paths != (paths := sum(map(len, self._paths.values()))):
            listed = self._cluster.each(EVENTS, scope, fields=fields, cached=cached)
            found = [self._as_entry(obj) async for obj in listed if self.is_news(obj)]
        for event in sorted(found, key=lambda event: event.summary.position):
            if event.version > (self._version(event.key) or 0) and event.uid not in self._shared.deleted:
                self._file(event, False)

    def _answers(self, event: Object) -> tuple[Address, ...]:
        namespace, spec = event["metadata"]["namespace"], event["spec"]
        paths = (SUBJECT, *self._paths.get((namespace, spec["type"]), ()))
        found = [(path, compile_path(path).find(spec)) for path in paths]
        return tuple(
            Address(sys.intern(namespace), sys.intern(spec["type"]), path, compact(value))
            for path, value in found
            if isinstance(value, str | int | float)
        )

    def _summarise(self, obj: Object, before: EventSummary | None) -> EventSummary:
        spec, status = obj["spec"], obj.get("status", {})
        # The least, since a status that was restored from a backup holds another cluster's version.
        seen = before.position.version if before else version(obj)
        triggered = {
            sys.intern(row["saga_name"]): TriggeredRow(sys.intern(row["outcome"]), row.get("run"), row.get("run_uid"))
            for row in status.get("triggered", ())
        }
        waiting = {
            row["saga_name"]: WaitingRow(row["message"], row.get("gone_at")) for row in status.get("waiting", ())
        }
        return EventSummary(
            type=sys.intern(spec["type"]),
            identity=names.event_identity(spec["source"], spec["id"]),
            content=before.content if before else names.digest(spec)[:24],
            position=Position(obj["metadata"]["creationTimestamp"], min(seen, status.get("stored_version", seen))),
            exact="stored_version" in status or not triggered,
            answers=self._answers(obj),
            triggered=triggered or _NO_ROWS,
            waiting=waiting or _NO_ROWS,
            disowned=status.get("disowned"),
        )

    def _in_use(self, summary: EventSummary) -> bool:
        return False

    def _wake(self, entry: EventEntry, old: EventEntry | None, new: EventEntry | None, own: bool) -> None:
        self._place_again(entry.key, wake=not own)
        # The next copy takes the place of one that is refused.
        copies = [entry, *self.twins(entry)] if entry.summary.refused else [entry]
        for address in dict.fromkeys(address for copy in copies for address in copy.summary.answers):
            self._wake_all(self._runs.awaiting[address])
        self._wake_all(self._runs.unbegun[entry.key.namespace, entry.key.name])

    def _run_changed(self, old: RunEntry | None, new: RunEntry | None) -> None:
        """Once a triggered run has begun or gone, its event can make way for the next in line."""
        if old and old.summary.trigger and old.summary.phase is None and not (new and new.summary.phase is None):
            self._place_again(self.key(old.key.namespace, old.summary.trigger))

    def _place_again(self, event: Key, *, wake: bool = True) -> None:
        self.unplaced.setdefault(event.namespace, set()).add(event)
        if wake:
            self._queue.add(event)
