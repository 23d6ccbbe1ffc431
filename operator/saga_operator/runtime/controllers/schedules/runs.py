"""A schedule's runs: making one, seeing how each stands, and deleting the old."""

from datetime import datetime

from saga_operator.api import names
from saga_operator.api.phases import Phase
from saga_operator.api.schedules import Started
from saga_operator.api.values import Object
from saga_operator.kube.api import RUNS, ApiError, annotation, deleting
from saga_operator.runtime.controllers.schedules.rule import RunState
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store


async def make(store: Store, key: Key, time: datetime, given: Object) -> Started:
    """Or find the one that an earlier pass made. It is inert until the record names it.

    It names no version, so that one which is replaced just now cannot take the time with it.
    """
    spec = {"saga_name": key.name, "input": given, "scheduled_at": f"{time:%Y-%m-%dT%H:%M:%SZ}"}
    spec["started_by"] = names.SCHEDULER
    name = usual = names.scheduled_run_name(key.name, time)
    while True:
        try:
            run = await store.runs.create(RUNS.new(key.namespace, name) | {"spec": spec})
        except ApiError as error:
            found = await store.runs.fetch(store.runs.key(key.namespace, name)) if error.exists else None
            if found is None:
                raise
            if not _will_do(run := found, spec):
                name = names.displaced_run_name(usual, run["metadata"]["uid"])
                continue
        return Started(time=time, name=name, uid=run["metadata"]["uid"])


def _will_do(run: Object, spec: Object) -> bool:
    # One that has begun was recorded, by a record that is since lost.
    if "phase" in run.get("status", {}):
        return all(run["spec"].get(field) == spec[field] for field in ("saga_name", "scheduled_at"))
    return run["spec"] == spec and not deleting(run)


async def state(store: Store, namespace: str, run: Started, *, live: bool) -> RunState:
    """`live` confirms that it is unsettled. Its absence is always confirmed."""
    key = store.runs.key(namespace, run.name)
    known = _known(store, key, run.uid)
    if known is RunState.GONE or (live and known is RunState.UNSETTLED):
        await store.runs.fetch(key)
    return _known(store, key, run.uid)


def _known(store: Store, key: Key, uid: str) -> RunState:
    if resting := store.runs.resting(key):
        # One that is being deleted waits only for the archive.
        if resting.uid != uid or resting.deleting:
            return RunState.GONE
        if not store.runs.may_delete(key.namespace, resting):
            return RunState.CLOSING
        return RunState.ABANDONED if resting.phase == Phase.FAILED else RunState.ENDED
    entry = store.runs.entry(key)
    # A run that is restored from a backup has another UID, and may still have effects to answer for.
    if entry is None or (entry.uid != uid and annotation(entry.read(), names.STARTED_UID) != uid):
        return RunState.GONE
    return RunState.CLOSING if entry.summary.settled else RunState.UNSETTLED


async def prune(store: Store, namespace: str, run: Started) -> None:
    """Only as it was seen, since a person may be undoing it by now."""
    key = store.runs.key(namespace, run.name)
    if (resting := store.runs.resting(key)) and _known(store, key, run.uid) is RunState.ENDED:
        seen = RUNS.new(namespace, run.name, uid=run.uid, resourceVersion=str(resting.version))
        try:
            await store.cluster.delete(RUNS, seen, unchanged=True)
        except ApiError as error:
            if not error.conflict:
                raise
        await store.runs.fetch(key)
