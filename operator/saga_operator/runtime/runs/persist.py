"""Stores a decision. The status is the outbox: nothing is sent that it does not already name."""

from saga_operator.api import names
from saga_operator.api.labels import value_for
from saga_operator.api.runs import RunStatus
from saga_operator.api.values import Object
from saga_operator.engine.commands import Decision
from saga_operator.engine.facts import Facts
from saga_operator.kube.api import annotation
from saga_operator.plan.model import Plan
from saga_operator.runtime.runs import actions
from saga_operator.runtime.runs.current import Current
from saga_operator.runtime.runs.plans import Plans
from saga_operator.runtime.store.run_summaries import NEVER, has_finalizer
from saga_operator.runtime.store.store import Store


async def persist(
    store: Store, current: Current, plan: Plan | None, decision: Decision, pending: list[Object]
) -> list[Object]:
    """Raises ApiError if the run has changed since it was read. Returns the actions as they now are."""
    await _claim(store, current, plan, decision.state)
    if decision.changed:
        pending = [
            action if answer.refusal else await actions.claim(store, action, current.obj)
            for action, answer in zip(pending, decision.answers, strict=True)
        ]
        current.obj = await store.runs.put_state(current.obj, decision.state)
    elif decision.commands or decision.answers or any(lane.commands for lane in decision.lanes.values()):
        await store.runs.confirm(current.obj)
    current.state = decision.state
    return pending


async def freeze_plans(plans: Plans, current: Current, plan: Plan | None, facts: Facts, decision: Decision) -> None:
    """Before the status that names them. A crash in between leaves a plan that nothing uses, which is collected."""
    offered = (
        plan,
        facts.undo_plan,
        *facts.spawns.values(),
        *(action.plan for action in facts.actions),
        *decision.plans,
    )
    namespace, new = current.run.namespace, decision.state.plans - current.state.plans
    for one in offered:
        if isinstance(one, Plan) and (one.revision in new or plans.was_recovered(namespace, one)):
            await plans.freeze(namespace, one)


async def _claim(store: Store, current: Current, plan: Plan | None, state: RunStatus) -> None:
    """One write, before any command: the finalizer, the labels and the UID that the run starts under."""
    meta, run = current.obj["metadata"], current.run
    if run.deleting and not current.has_finalizer:
        return
    labels = {names.TRACE_ID: state.trace_id, names.PARENT_TRACE_ID: state.parent_trace_id}
    labels |= {name: value_for(text) for name, text in (state.labels or {}).items()}
    changes: Object = {}
    if any(meta.get("labels", {}).get(label) != value for label, value in labels.items()):
        changes["labels"] = labels
    if not run.restored and annotation(current.obj, names.STARTED_UID) != run.uid:
        changes["annotations"] = {names.STARTED_UID: run.uid}
    under_test = store.runs.is_under_test(current.obj)
    if under_test and run.spec.parent and annotation(current.obj, names.ARCHIVED) != NEVER:
        changes.setdefault("annotations", {})[names.ARCHIVED] = NEVER
    will_notify = state.notifying or bool(plan and plan.notify and not (state.settled or run.spec.parent))
    needed = {names.FINALIZER: not state.settled, names.NOTIFY_FINALIZER: will_notify and not run.deleting}
    if store.runs.archived and not (under_test or run.deleting):
        needed[names.ARCHIVE_FINALIZER] = not state.settled or state.updated_at != current.state.updated_at
    if lacking := [name for name in needed if needed[name] and not has_finalizer(current.obj, name)]:
        changes["finalizers"] = [*meta.get("finalizers", []), *lacking]
    if changes and current.state.phase is None and _is_never_applied(current.obj):
        # Once these are cleared the API server keeps none, which spares it a quarter of its work on each later write.
        changes["managedFields"] = [{}]
    if changes:
        current.obj = await store.runs.patch(current.obj, {"metadata": changes})


def _is_never_applied(run: Object) -> bool:
    """Server-side apply goes by a run's managedFields, and needs a name that someone has chosen."""
    return "generateName" in run["metadata"] or bool(run["spec"].keys() & {"parent", "trigger", "scheduled_at", "test"})
