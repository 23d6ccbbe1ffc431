"""The runs: whole while they are unsettled, and a few fields each once they rest."""

from collections.abc import Callable, Iterator

from cachetools import FIFOCache
from pydantic_core import from_json, to_json

from saga_operator.api.formats import peek_status
from saga_operator.api.phases import Phase
from saga_operator.api.runs import RunStatus
from saga_operator.api.values import Object
from saga_operator.engine import family
from saga_operator.kube.api import RUNS, version
from saga_operator.runtime.store.archived import Archived
from saga_operator.runtime.store.queue import Key, key_of
from saga_operator.runtime.store.run_summaries import Resting, RunSummary, as_resting, is_under_test, rests, summarise
from saga_operator.runtime.store.tables import Entry, Index, Shared, Table

RunEntry = Entry[RunSummary]
# A namespace, and a lock's key, a family or a name in it.
Named = tuple[str, str]

_ENDS = {Phase.COMPLETED, Phase.COMPENSATED}
# A field selector has no "or".
_UNENDED, _ENDED = (",".join(f"status.phase!={one}" for one in sorted(not_)) for not_ in (_ENDS, set(Phase) - _ENDS))
# A parent's pass costs in proportion to its rows, so it lets news gather from the children that are still at work.
_PAUSE_PER_CHILD = 0.002


class Runs(Table[RunSummary]):
    """Resting runs are in no index, and `entry` gives one only if it was read or written lately."""

    def __init__(self, shared: Shared) -> None:
        super().__init__(RUNS, shared)
        self._resting: dict[str, dict[str, Resting]] = {}
        # A resting parent is looked at by each of its children in turn.
        self._parsed: FIFOCache[tuple[str, int], RunEntry] = FIFOCache(2)
        # The UIDs of those that this process has lately created.
        self.made: FIFOCache[str, None] = FIFOCache(5_000)
        # None without an archive.
        self.archived: Archived | None = None
        # Told of a run as it was and as it is.
        self.listeners: list[Callable[[RunEntry | None, RunEntry | None], None]] = []

        # By the parent's UID. Woken when their row, or the parent's finalizer, changes.
        self.children = Index(self, lambda run: [run.summary.parent.uid] if run.summary.parent else ())
        # The first is woken when anyone's claim to the key changes.
        self._in_line = self._by(lambda run: run.lock and run.lock.waiting and run.lock.key)
        self.waiting_in_family = self._by(lambda run: run.lock and run.lock.waiting and run.family)
        self.holding = self._by(lambda run: run.lock and run.lock.held and run.lock.key)
        # A child has its finalizer until its root is settled.
        self.kept = self._by(lambda run: run.kept and run.has_finalizer and run.lock_key)
        self.displaced = self._by(lambda run: run.displaced_from)
        # The tables of events and of definitions wake these three.
        self.awaiting = Index(self, lambda run: run.summary.awaits)
        self.unbegun = self._by(lambda run: run.phase is None and run.trigger)
        self.needing_definitions = Index(self, lambda run: [run.key.namespace] * run.summary.needs_definitions)

    def _by(self, name: Callable[[RunSummary], str | bool | None]) -> Index[RunSummary, Named]:
        def under(run: RunEntry) -> tuple[Named, ...]:
            return ((run.key.namespace, found),) if isinstance(found := name(run.summary), str) else ()

        return Index(self, under)

    def in_line(self, namespace: str, lock: str) -> list[RunEntry]:
        return sorted(self._in_line[namespace, lock], key=_place)

    def attempts_of(self, key: Key) -> tuple[str, ...]:
        return run.summary.attempts if (run := self._entries.get(key.whole)) else ()

    def may_own(self, key: Key) -> bool:
        """Whether it is settled and staying, so that what it has left behind can be given to it."""
        if run := self._entries.get(key):
            return run.summary.settled and not run.summary.deleting
        return bool((resting := self.resting(key)) and not resting.deleting)

    def may_delete(self, namespace: str, run: Resting) -> bool:
        """Whether that would lose nothing that is owed to the archive."""
        return self.archived is None or self.archived.may_delete(namespace, run)

    def is_under_test(self, run: Object) -> bool:
        """Also of a child that does not yet say so itself. Its pass has just read its parent."""
        parent = self.entry(self.key(run["metadata"]["namespace"], run["spec"].get("parent", {}).get("name", "")))
        inherits = parent and parent.uid == run["spec"]["parent"]["uid"] and parent.summary.under_test
        return bool(inherits) or is_under_test(run)

    # Resting

    def resting(self, key: Key) -> Resting | None:
        return found.get(key.name) if (found := self._resting.get(key.namespace)) else None

    def all_resting(self, scope: str | None = None) -> Iterator[tuple[str, str, Resting]]:
        """With namespace and name. It can be read across changes to the table."""
        for namespace, found in list(self._resting.items()):
            if scope in (None, namespace):
                yield from ((namespace, name, run) for name, run in found.copy().items())

    def entry(self, key: Key) -> RunEntry | None:
        if (found := self._entries.get(key)) or (run := self.resting(key)) is None:
            return found
        at = run.uid, run.version
        if at not in self._parsed and (body := self._shared.recent.get(at)):
            self._parsed[at] = self._entry_of(from_json(body))
        return self._parsed.get(at)

    def _entry_of(self, obj: Object) -> RunEntry:
        body = to_json(obj)
        return Entry(
            key_of(RUNS, obj), obj["metadata"]["uid"], version(obj), len(body), self._summarise(obj, None), body
        )

    def known(self, scope: str | None) -> Iterator[tuple[Key, str]]:
        yield from super().known(scope)
        yield from ((self.key(namespace, name), run.uid) for namespace, name, run in self.all_resting(scope))

    def _version(self, key: Key) -> int | None:
        return found.version if (found := self._entries.get(key) or self.resting(key)) else None

    def _uid(self, key: Key) -> str | None:
        return found.uid if (found := self._entries.get(key) or self.resting(key)) else None

    def notice(self, obj: Object, *, own: bool = False, summary: RunSummary | None = None) -> Object:
        obj["metadata"].pop("managedFields", None)
        key, uid = key_of(RUNS, obj), obj["metadata"]["uid"]
        if not self.is_news(obj):
            return obj
        if not rests(obj):
            self._file(self._as_entry(obj, summary), own)
            self._drop_resting(key)
            return obj
        # Most that are listed concern nobody, and are not worth parsing.
        parent = self.key(key.namespace, obj["spec"].get("parent", {}).get("name", ""))
        if key in self._entries or own or parent in self._entries:
            entry = self._as_entry(obj, summary)
            self._file(entry, own)
            self._put(key, entry, None)
            self._keep_recent(uid, entry.version, entry.body or b"")
            size = entry.size
        else:
            size = len(to_json(obj))
            self._tell_parent(parent)
        self._resting.setdefault(key.namespace, {})[key.name] = as_resting(obj, size)
        return obj

    def forget(self, key: Key, uid: str) -> None:
        super().forget(key, uid)
        if (run := self.resting(key)) and run.uid == uid:
            self._drop_resting(key)
            self._wake_all(self.children[uid])
            self._tell_parent(self.key(key.namespace, run.parent or ""))

    def _drop_resting(self, key: Key) -> None:
        if (found := self._resting.get(key.namespace)) and found.pop(key.name, None) and not found:
            del self._resting[key.namespace]

    # Asking and writing

    async def find(self, key: Key, uid: str | None, *, live: bool = False) -> RunEntry | None:
        """That very run, or with no `uid` any of that name. Its absence is confirmed."""
        entry = self.entry(key)
        if live or entry is None or entry.uid != uid:
            obj = await self.fetch(key)
            entry = self.entry(key) or (self._entry_of(obj) if obj and self.has(key) else None)
        return entry if entry and uid in (None, entry.uid) else None

    async def load_unended(self, scope: str | None) -> None:
        await self.load(scope, fields=_UNENDED, cached=True)

    async def load_history(self, scope: str | None) -> None:
        await self.load(scope, fields=_ENDED)

    async def sweep(self, scope: str | None, *, whole: bool) -> None:
        if whole:
            await super().sweep(scope, whole=True)
            return
        # A settled run that is set going again is listed too, so the others need not be every time.
        unlisted = {key: uid for key, uid in super().known(scope) if not self._entries[key].summary.settled}
        await self.compare(scope, fields=_UNENDED, cached=True, unlisted=unlisted)
        for key in unlisted:
            await self.fetch(key)

    async def create(self, body: Object) -> Object:
        obj = await self._cluster.create(RUNS, body)
        self.made[obj["metadata"]["uid"]] = None
        return self.notice(obj)

    async def put_state(self, current: Object, state: RunStatus) -> Object:
        write = self._cluster.put_status(RUNS, current, state.stored())
        return await self._own(current, write, lambda obj: summarise(obj, state))

    # Filing and waking

    def _summarise(self, obj: Object, before: RunSummary | None) -> RunSummary:
        return summarise(obj, peek_status(obj.get("status", {})))

    def _in_use(self, summary: RunSummary) -> bool:
        return True

    def _wake(self, entry: RunEntry, old: RunEntry | None, new: RunEntry | None, own: bool) -> None:
        was, now = old.summary if old else None, new.summary if new else None
        if not own:
            self._queue.add(entry.key)
        self._wake_parent(entry, was, now)
        self._wake_children(entry, was, now)
        for lock in self._keys_concerned(entry, was, now):
            if line := self._in_line[entry.key.namespace, lock]:
                self._queue.add(min(line, key=_place).key)
        for listener in self.listeners:
            listener(old, new)

    def _wake_parent(self, entry: RunEntry, was: RunSummary | None, now: RunSummary | None) -> None:
        is_same = was and now and was.deleting == now.deleting and not family.is_news(was.as_child, now.as_child)
        if entry.summary.parent and not is_same:
            self._tell_parent(self.key(entry.key.namespace, entry.summary.parent.name))

    def _tell_parent(self, key: Key) -> None:
        if parent := self._entries.get(key):
            self._queue.add(key, _PAUSE_PER_CHILD * self._at_work(parent))
        else:
            # A pass that undoes a resting one may be under way.
            self._queue.add_if_busy(key)

    def _at_work(self, parent: RunEntry) -> int:
        rows = parent.summary.rows
        seen = ((rows.get(child.key.name), child.summary.as_child) for child in self.children[parent.uid])
        return sum(not (child.phase and child.echo == row.seq) for row, child in seen if child and row and row.seq)

    def _wake_children(self, entry: RunEntry, was: RunSummary | None, now: RunSummary | None) -> None:
        if was and now and was.has_finalizer == now.has_finalizer:
            told = family.children_to_wake(was.rows, now.rows) if was.rows != now.rows else []
        else:
            told = [child.key.name for child in self.children[entry.uid]]
            # Resting ones too, which have to take their finalizer again.
            told += now.rows if now and now.has_finalizer else ()
            if entry.summary.filed_row:
                self._wake_items(entry, now)
                told = list(entry.summary.rows)
        for key in (self.key(entry.key.namespace, name) for name in told):
            if self.has(key):
                self._queue.add(key)

    def _wake_items(self, entry: RunEntry, now: RunSummary | None) -> None:
        """They only have to take or drop their finalizers, and are too many to go before other runs."""
        namespace, names = entry.key.namespace, [child.key.name for child in self.children[entry.uid]]
        if now and now.has_finalizer:
            names += [name for _, name, run in self.all_resting(namespace) if run.parent == entry.key.name]
        for name in names:
            self._queue.add_when_idle(self.key(namespace, name))

    def _keys_concerned(self, entry: RunEntry, was: RunSummary | None, now: RunSummary | None) -> set[str]:
        keys: set[str] = set()
        if (was and was.lock) != (now and now.lock):
            keys |= {summary.lock.key for summary in (was, now) if summary and summary.lock}
        if was and was.kept and was.lock_key and not (now and now.has_finalizer == was.has_finalizer):
            keys.add(was.lock_key)
        keeps_as_before = was and now and (was.settled, was.past_pivot) == (now.settled, now.past_pivot)
        if entry.summary.locks_below and not keeps_as_before:
            keys |= set(self._keys_below(entry))
        return keys

    def _keys_below(self, run: RunEntry) -> Iterator[str]:
        for child in self.children[run.uid]:
            if child.summary.lock_key:
                yield child.summary.lock_key
            if child.summary.locks_below:
                yield from self._keys_below(child)


def _place(waiter: RunEntry) -> tuple[object, ...]:
    """An undo goes first, or it would land on the work of a run that had only been waiting."""
    run = waiter.summary
    return not run.claim.undoing, run.created, run.claim.since, waiter.uid
