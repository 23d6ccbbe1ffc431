"""Anyone who may create a run can write what says who made it. Only the operator's own records count."""

import logging
from dataclasses import replace
from datetime import datetime

from saga_operator.api import names
from saga_operator.api.runs import RunSpec, RunStatus
from saga_operator.api.values import Object
from saga_operator.engine.commands import CreateChild
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Facts, Run
from saga_operator.kube.api import EVENTS, RUNS, ApiError
from saga_operator.plan.catalog import identity
from saga_operator.plan.model import Plan
from saga_operator.runtime.runs.current import Current, ParentView
from saga_operator.runtime.store import schedules, triggers
from saga_operator.runtime.store.events import EventEntry
from saga_operator.runtime.store.queue import Key, key_of
from saga_operator.runtime.store.run_summaries import finalizer_patch, has_finalizer
from saga_operator.runtime.store.store import Store
from saga_operator.runtime.warning_events import warn

log = logging.getLogger(__name__)

_SCHEDULE_POLL = 5


def began_as_itself(run: Run, state: RunStatus, parent: ParentView | None) -> bool:
    """Whether a status shows that the run began under its present UID, whatever its annotation says."""
    if run.spec.parent:
        return parent is not None and parent.row.uid == run.uid
    return state.plan is not None and state.trace_id == names.trace_id(run.uid)


async def may_begin(store: Store, current: Current) -> bool:
    """A run that the operator makes is inert until its maker has recorded it, and goes if that never will."""
    run, state = current.run, current.state
    if run.restored or state.echo or (state.phase and not run.spec.parent) or state.settled:
        return True
    if run.deleting and not current.has_finalizer:
        return False
    # A parent that has let go records no more children, and one that is to be deleted must not wait for that.
    if current.parent and (current.parent.row.uid or current.parent.holds or not run.deleting):
        return current.parent.row.uid is not None
    if run.spec.parent:
        await _disown_child(store, current.obj)
        return False
    if run.spec.scheduled_at and not await _check_schedule(store, current):
        return False
    return run.spec.trigger is None or await _check_trigger(store, current.obj)


async def _check_schedule(store: Store, current: Current) -> bool:
    """A time has one recorded run, so one that is made again, by a crash or a late write, has no effects."""
    run = current.run
    record = schedules.record_in(await schedules.read(store, schedules.key_for(run.namespace, run.spec.saga_name)))
    if record and any(one.uid == run.uid for one in record.runs):
        return True
    if record and run.spec.scheduled_at in record.waiting:
        # Nothing watches the Lease, and another operator may be the one that writes it.
        store.queue.add(current.key, _SCHEDULE_POLL)
    else:
        await _disown(store, current.obj, "it has spec.scheduled_at, but its saga's schedule did not start it")
    return False


async def _check_trigger(store: Store, run: Object) -> bool:
    """Whether the event has recorded this very run. If it never will, the run is removed.

    A run does nothing until then, so no crash can let one event have effects twice.
    """
    saga = run["spec"]["saga_name"]
    key = Key(EVENTS, run["metadata"]["namespace"], run["spec"]["trigger"]["event"])
    for live in (False, True):
        if live:
            await store.live_catalog(key.namespace)
            await store.events.fetch(key)
        event = store.events.entry(key)
        if triggers.has_recorded(event, run):
            return True
        definition = event and triggers.due(store, event).get(saga)
        if definition and store.catalog(key.namespace).verdict(identity(definition)).ready:
            store.queue.add(key)
            return False
    await disown_triggered(store, run, event)
    return False


async def disown_triggered(store: Store, run: Object, event: EventEntry | None) -> None:
    spec = run["spec"]
    if event and spec["saga_name"] not in event.summary.triggered:
        # This fails a write that is on its way to record the run.
        status = await store.events.status(event)
        await store.events.write(event, status.model_copy(update={"disowned": run["metadata"]["uid"]}))
    fault = "did not start this run" if event else "does not exist"
    await _disown(store, run, f"spec.trigger names SagaEvent {spec['trigger']['event']}, which {fault}")


async def _disown_child(store: Store, run: Object) -> None:
    await _disown(store, run, f"spec.parent names SagaRun {run['spec']['parent']['name']}, which has no such child")


async def check_children(store: Store, plan: Plan | None, state: RunStatus, facts: Facts, now: datetime) -> None:
    """Before a spawn is committed: a child that this process did not make must be just what it would have made."""
    rows = (link.name for record in state.steps for link in record.children if link.uid is None)
    found = [name for name in rows if (child := facts.children.get(name)) and child.uid not in store.runs.made]
    if not found:
        return
    without = replace(facts, children={**facts.children, **dict.fromkeys(found)})
    removed = False
    for order in decide(plan, state, without, now).commands:
        if isinstance(order, CreateChild) and order.name in found:
            entry = store.runs.entry(key := Key(RUNS, facts.run.namespace, order.name))
            obj = entry.read() if entry else None
            if obj and RunSpec.model_validate(obj["spec"]) != order.spec:
                await _disown_child(store, obj)
                await store.runs.fetch(key)
                removed = True
    if removed:
        raise ApiError(409, "a run that had the name of a child was removed")


async def _disown(store: Store, run: Object, why: str) -> None:
    key, meta = key_of(RUNS, run), run["metadata"]
    message = f"{why}; only the operator may set that field. The run has done nothing, and is deleted"
    await warn(store, key, meta["uid"], "Disowned", message)
    if has_finalizer(run):
        run = await store.runs.patch(run, finalizer_patch(run, False))
    await store.cluster.delete(RUNS, run, unchanged=True)
    log.warning("run disowned: %s", why, extra={"namespace": key.namespace, "run": key.name})
