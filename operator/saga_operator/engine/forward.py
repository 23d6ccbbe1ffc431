"""The way forward: each step in turn, then the run's output."""

from saga_operator.api import values
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase
from saga_operator.api.values import Object
from saga_operator.engine import links, outcomes, parts
from saga_operator.engine.kinds import KINDS
from saga_operator.engine.passes import PASSED, Pass, error
from saga_operator.expressions import bindings
from saga_operator.expressions.budget import Budget
from saga_operator.expressions.paths import MISSING, PathError, compile_path
from saga_operator.plan.tolerance import tolerates
from saga_operator.view.children import all_links


def go_forward(this: Pass) -> None:
    state = this.state
    passed = {record.id for record in state.steps if record.phase in PASSED}
    if all(step.id in passed or KINDS[step.kind].run(this, step) for step in this.plan.steps):
        _complete(this)
    # Checked last, so that a run whose results are all in is left alone.
    if state.phase == Phase.RUNNING and this.overdue:
        why = error(Code.SAGA_TIMEOUT, f"not done in {this.plan.timeout:g}s", state.steps[-1].id)
        this.unwind(why, cancel_children=True)
    if state.phase == Phase.RUNNING:
        for record in state.steps:
            if record.children and this.plan.by_id[record.id].spawn:
                links.release(this, record)


def _complete(this: Pass) -> None:
    state, parent = this.state, this.facts.run.spec.parent
    if not all(link.phase for link in all_links(state)):
        this.wait(None, "WaitingForChildren")
        return
    context = this.context()
    output: Object = {}
    gaps, budget = [], Budget()
    for name, binding in sorted(this.plan.output.items()):
        try:
            output[name] = bindings.resolve(f"output.{name}", binding, context, budget=budget)
        except SagaError as failure:
            # Every step has succeeded, and a mistake in the summary is no reason to undo them.
            gaps.append(failure.message)
    try:
        result = parts.result(this) if this.plan.part else _result(parent.result_from, context) if parent else None
        this.need_room(values.size([output, result]))
    except SagaError as failure:
        this.give_up(error(failure.code, failure.message))
        return
    state.output, state.output_error, state.result = output or None, values.clip("; ".join(gaps)) or None, result
    for record in (record for record in state.steps if record.children):
        record.tolerant = _is_tolerant(this, record.id)
    this.move(Phase.COMPLETED)


def _is_tolerant(this: Pass, spawn: str) -> bool:
    records, join = this.state.steps, this.plan.joins.get(spawn) or this.plan.by_id[spawn]
    reached = {record.id for record in records}
    ran = {record.id for record in records if record.phase == StepPhase.SUCCEEDED}
    # A person who skips a failed join has chosen too.
    if (join.join or join.fan) and any(record.id == join.id and record.note for record in records):
        return True
    return tolerates(this.facts.written or this.plan, spawn, reached=reached, ran=ran)


def _result(result_from: str, context: Object) -> Object | None:
    path = compile_path(result_from)
    try:
        found = path.find(context)
    except PathError as failure:
        raise SagaError(Code.EXPRESSION_FAILED, f"spawn.result_from: {failure}") from None
    return None if found is MISSING else outcomes.stored(found, masked=bindings.is_masked(path.keys, context))
