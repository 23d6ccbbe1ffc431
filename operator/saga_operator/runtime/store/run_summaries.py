"""What other objects' passes need of a run, so that they never have to parse it."""

import sys
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from saga_operator.api import names
from saga_operator.api.codes import Code
from saga_operator.api.commands import Open
from saga_operator.api.phases import AWAITING_APPROVAL, Phase
from saga_operator.api.runs import RunStatus
from saga_operator.api.values import Object, compact
from saga_operator.engine import family
from saga_operator.engine.facts import Child
from saga_operator.engine.family import Row
from saga_operator.kube.api import annotation, created, deleting, version

SUBJECT = "$.subject"
# In place of an archive's ID, on a run that no archive is to hold.
NEVER = "never"
_FINALIZERS = (names.FINALIZER, names.NOTIFY_FINALIZER, names.ARCHIVE_FINALIZER)


class Address(NamedTuple):
    """Where a command and the events that answer it meet."""

    namespace: str
    type: str
    path: str
    # As JSON.
    value: str


class Claim(NamedTuple):
    key: str
    since: datetime
    held: bool
    waiting: bool
    undoing: bool


class Identity(NamedTuple):
    name: str
    uid: str


@dataclass(slots=True)
class RunSummary:
    saga: str
    phase: Phase | None
    settled: bool
    created: str
    started: datetime
    listens_since: str
    plans: tuple[str, ...]
    needs_definitions: bool
    has_finalizer: bool
    deleting: bool
    # The event that it names as its trigger.
    trigger: str | None
    scheduled: bool
    # The usual name of a triggered run that could not have it.
    displaced_from: str | None
    attempts: tuple[str, ...]
    awaits_approval: bool
    notification_fails: bool
    awaits: tuple[Address, ...]
    lock: Claim | None
    # Also once it is settled.
    lock_key: str | None
    # It is a child that may be undone, so an ancestor may be keeping its key.
    kept: bool
    # Under format 1 such a child gave up its Lease.
    leaseless: bool
    locks_below: bool
    past_pivot: bool
    # The trace ID of its oldest ancestor, or its own.
    family: str
    rows: dict[str, Row]
    filed_row: Row | None
    parent: Identity | None
    as_child: Child | None
    # It is a run of `saga test`, or descends from one.
    under_test: bool

    @property
    def claim(self) -> Claim:
        """Of a run that is known to want a lock."""
        assert self.lock
        return self.lock


@dataclass(slots=True)
class Resting:
    """All that is kept of a settled run that the operator has let go of."""

    uid: str
    version: int
    size: int
    saga: str
    # Empty if it named none, and ended before it could take one.
    saga_version: str
    phase: Phase
    plans: tuple[str, ...]
    # Seconds since the epoch.
    changed: float
    # Whether `ttl` applies: GitOps would apply any other run again.
    disposable: bool
    # While it exists, another event with its key is a duplicate.
    triggered: bool
    parent: str | None
    # The ID of the archive that holds it as it now is, or NEVER.
    archived_in: str | None
    # It has the archive's finalizer. Only such a run rests while it is being deleted.
    held: bool
    deleting: bool


def has_finalizer(obj: Object, name: str = names.FINALIZER) -> bool:
    return name in obj["metadata"].get("finalizers", ())


def is_restored(run: Object) -> bool:
    """It started under another UID, as after a restore from a backup."""
    return annotation(run, names.STARTED_UID) not in (None, run["metadata"]["uid"])


def is_under_test(run: Object) -> bool:
    return "test" in run["spec"] or ("parent" in run["spec"] and annotation(run, names.ARCHIVED) == NEVER)


def archive_mark(run: Object, archive: str) -> str:
    """For the annotation. It stops being true when the run's status or labels change."""
    labels = sorted(run["metadata"].get("labels", {}).items())
    return f"{archive}/{names.digest(run['status'].get('updated_at'), labels)[:12]}"


def _archived_in(run: Object) -> str | None:
    # One that was too large to begin has no room for a mark.
    oversized = run["status"].get("reason") == Code.INPUT_TOO_LARGE and not annotation(run, names.STARTED_UID)
    if oversized or is_under_test(run):
        return NEVER
    archive = (mark := annotation(run, names.ARCHIVED) or "").partition("/")[0]
    return sys.intern(archive) if archive not in ("", NEVER) and mark == archive_mark(run, archive) else None


def our_finalizers(run: Object) -> set[str]:
    return {name for name in _FINALIZERS if has_finalizer(run, name)}


def finalizer_patch(run: Object, wanted: bool, notifying: bool = False, unarchived: bool = False) -> Object:
    ours = dict(zip(_FINALIZERS, (wanted, notifying, unarchived), strict=True))
    others = [name for name in run["metadata"].get("finalizers", []) if name not in ours]
    return {"metadata": {"finalizers": others + [name for name in ours if ours[name]]}}


def rests(run: Object) -> bool:
    # A displaced run holds a key, and can be found only through its index.
    busy = has_finalizer(run) or names.DISPLACED in run["metadata"].get("labels", ())
    # While the archive is away there may be any number that wait only for it.
    leaving = deleting(run) and not has_finalizer(run, names.ARCHIVE_FINALIZER)
    return not (busy or leaving or has_finalizer(run, names.NOTIFY_FINALIZER)) and is_settled(run)


def is_settled(run: Object) -> bool:
    status = run.get("status", {})
    return RunStatus.is_settled(status.get("phase"), status.get("abandoned"), status.get("unsettled_children"))


def as_resting(run: Object, size: int) -> Resting:
    meta, spec, status = run["metadata"], run["spec"], run["status"]
    return Resting(
        uid=meta["uid"],
        version=version(run),
        size=size,
        saga=sys.intern(spec["saga_name"]),
        saga_version=sys.intern(names.version_of(run) or ""),
        phase=Phase(status["phase"]),
        plans=_plans(status),
        changed=datetime.fromisoformat(status.get("updated_at", meta["creationTimestamp"])).timestamp(),
        disposable="trigger" in spec or "scheduled_at" in spec or "generateName" in meta,
        triggered="trigger" in spec,
        parent=sys.intern(spec["parent"]["name"]) if "parent" in spec else None,
        archived_in=_archived_in(run),
        held=has_finalizer(run, names.ARCHIVE_FINALIZER),
        deleting=deleting(run),
    )


def _plans(status: Object) -> tuple[str, ...]:
    holders = (one for record in status.get("steps", ()) for one in (record, *record.get("children", ())))
    named = (status.get("plan"), status.get("undo_plan"), *(one.get("plan") for one in holders))
    return _shared(tuple(filter(None, named)))


@lru_cache(maxsize=1024)
def _shared(plans: tuple[str, ...]) -> tuple[str, ...]:
    return plans


def summarise(run: Object, state: RunStatus) -> RunSummary:
    meta, spec, status = run["metadata"], run["spec"], run.get("status", {})
    settled, parent, trigger = state.settled, spec.get("parent"), spec.get("trigger", {})
    command, lock = None if settled else state.open_command, None if settled else state.lock
    waiting = bool(lock and not lock.held and state.phase != Phase.FAILED)
    return RunSummary(
        saga=spec["saga_name"],
        phase=state.phase,
        settled=settled,
        created=meta["creationTimestamp"],
        started=state.started_at or created(run),
        listens_since=trigger.get("stored_at", meta["creationTimestamp"]),
        plans=_plans(status),
        needs_definitions=state.notifying
        or (not settled and (state.plan is None or state.reason in ("Spawning", Code.PLAN_LOST))),
        has_finalizer=has_finalizer(run),
        deleting=deleting(run),
        trigger=trigger.get("event"),
        scheduled="scheduled_at" in spec,
        displaced_from=meta.get("labels", {}).get(names.DISPLACED),
        attempts=state.attempts,
        awaits_approval=state.reason == AWAITING_APPROVAL,
        notification_fails=any(one.fails for one in state.notifications),
        awaits=reply_addresses(meta["namespace"], command) if command else (),
        lock=Claim(lock.key, lock.since, lock.held, waiting, bool(lock.turn)) if lock else None,
        lock_key=state.lock.key if state.lock else None,
        kept=bool(parent) and _may_be_undone(state),
        leaseless=status.get("format") == 1,
        locks_below=any(link.follows is not None for record in state.steps for link in record.children),
        past_pivot=state.past_pivot,
        family=parent["root_trace_id"] if parent else state.trace_id,
        rows=family.rows(state),
        filed_row=family.filed_row(state),
        parent=Identity(parent["name"], parent["uid"]) if parent else None,
        as_child=family.as_child(meta["uid"], state, is_part="part" in parent) if parent else None,
        under_test=is_under_test(run),
    )


def reply_addresses(namespace: str, command: Open) -> tuple[Address, ...]:
    if (awaits := command.awaits) is None:
        return ()
    places = [(SUBJECT, command.id)] + ([(awaits.path, awaits.value)] if awaits.path else [])
    return tuple(Address(namespace, kind, path, compact(value)) for kind in awaits.types for path, value in places)


def _may_be_undone(state: RunStatus) -> bool:
    """It has let go of its lock, and its work stands: it has completed, or its undo has yet to take the key."""
    if state.lock is None:
        return False
    if state.settled:
        return state.phase == Phase.COMPLETED and state.reversible == "possible"
    return bool(state.lock.turn and not state.lock.held)
