"""`kind: spawn_sagas`: starts one child for each item, all or none, and undoes them."""

from saga_operator.api import limits, names, values
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.phases import Phase
from saga_operator.api.records import Reversible, StepRecord, Want
from saga_operator.api.runs import Parent
from saga_operator.api.steps import Spawn as SpawnSpec
from saga_operator.api.values import Object
from saga_operator.engine import echoes, links, payloads, sealed, secrets, waiting
from saga_operator.engine.commands import CreateChild
from saga_operator.engine.facts import Hold
from saga_operator.engine.kinds.base import Kind
from saga_operator.engine.passes import Pass, error
from saga_operator.expressions import bindings
from saga_operator.expressions.budget import Budget
from saga_operator.expressions.paths import MISSING
from saga_operator.expressions.schemas import misfit
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.view import effects, undo_order


class Spawn(Kind):
    def advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        assert step.spawn
        if record.plan is None:
            if not secrets.can_begin(this, step, record):
                return
            items = _items(this, step.spawn, record)
            child = this.facts.spawns.get(step.id)
            if isinstance(child, SagaError):
                raise child
            if child is None:
                this.wait(record, "Spawning")
                this.look_again()
                return
            _prepare(this, step, record, items, child)
        if create_children(this, record):
            this.succeed(step, record)
            links.release(this, record)

    def stop(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        links.drop_uncommitted(record)
        this.fail(record, why)

    def reversible(self, this: Pass, step: PlanStep, record: StepRecord) -> Reversible:
        assert step.spawn
        if step.spawn.on_undo == "compensate" and any(map(undo_order.irreversible, record.children)):
            return "blocked"
        return "possible" if record.children else "nothing"

    def undo(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        assert step.spawn
        undo_children(this, step, record, step.spawn.parallelism, undoing=step.spawn.on_undo == "compensate")

    def retry(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        if not this.state.unwinding:
            super().retry(this, step, record)


def undo_children(
    this: Pass, step: PlanStep, record: StepRecord, parallelism: int | None, *, undoing: bool = True
) -> None:
    rows = record.children
    if undoing and all(link.phase or link.want == Want.UNDO for link in rows):
        busy = sum(link.phase is None for link in rows)
        due = [link for link in reversed(rows) if link.phase == Phase.COMPLETED and link.reversible == "possible"]
        room = max(0, parallelism - busy) if parallelism else None
        for link in undo_order.clear(this.state, due)[:room]:
            links.ask(link, Want.UNDO)
        stuck, left = undo_order.unresolved(this.state, record), [link for link in due if link.phase]
    else:
        stuck, left = [], []
    if not all(link.phase for link in rows) or (left and not stuck):
        this.wait(record, "WaitingForChildren", "to end, or be undone" if undoing else "to end")
    elif not undoing:
        this.undone(record, "kept", f"on_undo: keep; {links.of_rows(rows)}")
    elif stuck:
        listed = ", ".join(link.name + (f" ({Code.CHILD_LOST})" if link.lost else "") for link in stuck + left)
        cause = waiting.cause(this.facts, stuck[0].name) if step.fan else ""
        why = error(Code.CHILD_NEEDS_ATTENTION, f"not undone: {cause or listed}", step.id)
        this.undone(record, "failed", why.message)
        this.call_person(why)
    elif kept := [link.item_id for link in rows if "kept" in effects.of_child(link)]:
        this.undone(record, "kept", f"undone, but for what these children declare kept: {', '.join(kept)}")
    else:
        this.undone(record, "compensated")


def can_go_on(this: Pass, record: StepRecord) -> bool:
    state = this.state
    if not state.unwinding:
        return not any(link.phase == Phase.FAILED for link in record.children)
    return not undo_order.unresolved(state, record) or bool(undo_order.clear(state, undo_order.due_in(record)))


def _items(this: Pass, spawn: SpawnSpec, record: StepRecord) -> dict[str, Object]:
    items = bindings.find("spawn.items_from", spawn.items_from, this.context(record))
    if items is MISSING:
        raise SagaError(Code.BINDING_NOT_FOUND, f"spawn.items_from: nothing at {spawn.items_from}")
    if not isinstance(items, list):
        raise SagaError(Code.SPAWN_INVALID_ITEM, f"spawn.items_from: {spawn.items_from} is not a list")
    if not items and not spawn.allow_empty:
        raise SagaError(Code.SPAWN_EMPTY_ITEMS, f"spawn.items_from: {spawn.items_from} is empty")
    by_id: dict[str, Object] = {}
    # Rows that exist were within the cap when they were written.
    cap = len(record.children) or min(spawn.max_children or limits.CHILDREN, this.facts.policy.max_children)
    if len(items) > cap:
        raise SagaError(Code.TOO_MANY_CHILDREN, f"{len(items)} items, and at most {cap} children are allowed")
    for index, item in enumerate(items):
        item_id = item.get("id") if isinstance(item, dict) else None
        if not isinstance(item_id, str) or not 0 < len(item_id) <= limits.ITEM_ID:
            message = f"item {index} must be an object whose id is a string of 1 to {limits.ITEM_ID} characters"
            raise SagaError(Code.SPAWN_INVALID_ITEM, message)
        if item_id in by_id:
            raise SagaError(Code.SPAWN_DUPLICATE_ITEM_ID, f"item {index} repeats the id {item_id!r}")
        by_id[item_id] = item
    return by_id


def _input(spawn: SpawnSpec, context: Object, item: Object, budget: Budget) -> Object:
    within = context | {"item": item, spawn.item_var: item}
    try:
        return bindings.resolve_all("spawn.input", spawn.input, within, budget=budget)
    except SagaError as failure:
        raise SagaError(failure.code, f"item {item['id']!r}: {failure.message}") from None


def _prepare(this: Pass, step: PlanStep, record: StepRecord, items: dict[str, Object], child: Plan) -> None:
    """Check all that can be checked before the first child is created."""
    parent, spawn = this.facts.run.spec.parent, step.spawn
    assert spawn
    if parent and parent.depth >= limits.DEPTH:
        raise SagaError(Code.SPAWN_TOO_DEEP, f"children nest at most {limits.DEPTH} deep")
    if child.pivot and spawn.on_undo != "keep" and not this.state.past_pivot:
        raise SagaError(Code.SPAWN_CHILD_HYDRATE_FAILED, f"{child.name} has a pivot, so spawn.on_undo must be keep")
    context = payloads.surroundings(this, step, record)
    for item_id, item in items.items():
        with sealed.discreetly(step):
            given = _input(spawn, context, item, Budget.for_one_of(len(items)))
        if values.size(given) > limits.RUN_INPUT:
            raise SagaError(Code.INPUT_TOO_LARGE, f"item {item_id!r}: the input is over {limits.RUN_INPUT:,} bytes")
        if problem := misfit(child.input_schema, given, "input", Budget.for_one_of(len(items))):
            problem = f"the child's input_schema refuses it; {sealed.NO_MORE}" if step.discreet else problem
            raise SagaError(Code.SPAWN_INVALID_ITEM, f"item {item_id!r}: {problem}")
    rows = [links.new_link(this, record.id, item_id) for item_id in items]
    this.need_room(values.size(rows), links=len(rows))
    record.plan, record.children, record.keeps = child.revision, rows, spawn.on_undo == "keep"
    echoes.remember(this, record, "forward")


def create_children(this: Pass, record: StepRecord) -> bool:
    """True once every row of the spawn is committed."""
    missing = links.commit(this, record)
    if not missing:
        return True
    step, run, state = this.plan.by_id[record.id], this.facts.run, this.state
    spawn, above = step.spawn, run.spec.parent
    assert spawn
    if isinstance(read := secrets.read(this, step, "forward"), Hold):
        this.wait(record, read.reason, read.message)
        return False
    items, context = _items(this, spawn, record), payloads.surroundings(this, step, record)
    context |= {bindings.SECRETS: read} if read else {}
    for link in missing:
        parent = Parent(
            name=run.name,
            uid=run.uid,
            trace_id=state.trace_id,
            step=record.id,
            item_id=link.item_id,
            start_idempotency_key=names.child_key(state.trace_id, record.id, link.item_id, link.redo),
            result_from=spawn.result_from,
            depth=above.depth + 1 if above else 1,
            root_trace_id=above.root_trace_id if above else state.trace_id,
            locks=(above.locks if above else []) + ([state.lock.key] if state.lock else []),
        )
        with sealed.discreetly(step):
            given = _input(spawn, context, items[link.item_id], Budget.for_one_of(len(items)))
        if hidden := {name: given.pop(name) for name in step.sealed_input or ()}:
            parent.sealed_input = sealed.for_child(this, parent.start_idempotency_key[:32], hidden)
        spec = run.spec.child(spawn.saga_name, spawn.saga_version, given, parent)
        this.commands.append(CreateChild(link.name, spec))
    this.wait(record, "Spawning")
    return False
