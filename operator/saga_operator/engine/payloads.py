"""Works out what a command carries."""

from saga_operator.api import values
from saga_operator.api.bindings import Binding
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.commands import Direction
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepRecord
from saga_operator.api.values import Object
from saga_operator.engine import sealed
from saga_operator.engine.passes import Pass
from saga_operator.executors.rules import rules_of
from saga_operator.executors.tasks import Payload, Task
from saga_operator.expressions import bindings, defaults
from saga_operator.expressions.paths import MISSING, follow
from saga_operator.expressions.schemas import misfit
from saga_operator.plan import reads
from saga_operator.plan.model import PlanStep


def admit_input(this: Pass, step: PlanStep, record: StepRecord) -> None:
    """Check a step's input before anything is sent."""
    with sealed.discreetly(step):
        given = bindings.resolve_all("with", step.inputs, _at_step(this, step, record))
        if problem := misfit(step.input_schema, given, "with"):
            raise SagaError(Code.INPUT_INVALID, "with: " * bool(step.discreet) + problem)
    # Paths give the same answer every time, but CEL walks a map in an order that differs between processes.
    # A notification has no undo to agree with, and little room.
    computed = {name: given[name] for name, binding in step.inputs.items() if binding.computes and not step.at}
    if computed:
        this.need_room(values.size(computed) * (2 if step.sealed_input else 1))
    if hidden := {name: computed.pop(name) for name in step.sealed_input or () if name in computed}:
        record.sealed_input = sealed.seal(this, record, "input", hidden)
    record.computed = computed or None


def surroundings(this: Pass, step: PlanStep, record: StepRecord) -> Object:
    """The context at `record`. Only a step that is known to be careful with sensitive values ever sees them."""
    if not step.discreet:
        return this.context(record)
    # It opens no more than it reads, so a notification can still tell that a key is lost.
    versions = (step, this.plan.by_id[record.id])
    read = {keys[:2] for one in versions for _, binding in reads.of_step((), one) for keys in bindings.reads(binding)}
    read |= {keys[:2] for keys in step.fan.reads} if step.fan else set()

    def output_of(earlier: StepRecord) -> Object | None:
        inner = this.plan.by_id[earlier.id].readable if earlier.children else ()
        is_read = read & {(), ("steps",), *(("steps", name) for name in (earlier.id, *inner))}
        return sealed.opened(this, earlier) if is_read else earlier.output

    context = this.context(record, output_of)
    if (inherited := sealed.from_parent(this)) and this.plan.part:
        context = sealed.put_back(context, inherited)
    elif inherited:
        context["input"] = defaults.fill(this.plan.input_schema, this.facts.run.spec.input | inherited)
    if record.secrets:
        context[bindings.SECRETS] = sealed.unseal(this, record, "secrets", record.secrets)
    return context


def _at_step(this: Pass, step: PlanStep, record: StepRecord) -> Object:
    context = surroundings(this, step, record)
    # A person can find it by the trace ID, which all items share. The command ID they do not.
    own = this.command(record, "forward", 0).id
    mark = f"{context['saga']['trace_id']}-{own[:12]}"
    return context | {"step": {"id": record.id, "iteration": record.iteration, "mark": mark}}


def _step_input(this: Pass, declared: PlanStep, record: StepRecord, context: Object) -> Object:
    step, known, careful = this.plan.by_id[record.id], record.computed or {}, declared.discreet
    # A mended version may name another Secret.
    inputs = {name: declared.inputs.get(name, one) if one.secret else one for name, one in step.inputs.items()}
    if careful and record.sealed_input:
        known = known | sealed.unseal(this, record, "input", record.sealed_input)
    hidden = () if careful else step.sealed_input or ()
    plain = {
        name: binding
        for name, binding in inputs.items()
        if not (
            (binding.computes and not step.at) or name in hidden or (binding.secret and not _is_read(binding, context))
        )
    }
    return dict(defaults.fill(step.input_schema, bindings.resolve_all("with", plain, context) | known))


def _is_read(binding: Binding, context: Object) -> bool:
    return follow(context, bindings.reads(binding)[0]) is not MISSING


def declaring(this: Pass, record: StepRecord, direction: Direction) -> PlanStep:
    """The step, in the version whose command this is."""
    step = this.plan.by_id[record.id]
    return step.undone_by(this.facts.undo_plan) if direction == "undo" else step


def context_for(this: Pass, record: StepRecord, direction: Direction) -> Object:
    step = declaring(this, record, direction)
    careful, context = bool(step.discreet), _at_step(this, step, record)
    context["step"] = context["step"] | {"input": _step_input(this, step, record, context)}
    if direction != "forward":
        output = sealed.opened(this, record) if careful else record.output
        # The `{}` that stands for a reply in text would name nothing to undo.
        context["step"]["output"] = output = output if output and not record.text_reply else {"data": None}
        context["steps"] = context["steps"] | {record.id: {"output": output}}
    if direction == "undo" and (why := this.state.error):
        context["run"] = context["run"] | {"phase": Phase.COMPENSATING.value, "error": why.model_dump(mode="json")}
    return context


def prepare(this: Pass, task: Task, record: StepRecord, direction: Direction) -> None:
    """Raises SagaError if the command could not be sent."""
    this.prepared[record.id, record.iteration, direction] = payload(this, task, record, direction)


def payload(this: Pass, task: Task, record: StepRecord, direction: Direction) -> Payload:
    if prepared := this.prepared.pop((record.id, record.iteration, direction), None):
        return prepared
    context = context_for(this, record, direction)
    given = context["step"]["input"]
    inherited = this.plan.by_id[record.id].inputs
    optional = {name for name, binding in (inherited | task.bindings).items() if binding.optional}
    with sealed.discreetly(declaring(this, record, direction)):
        if direction != "forward":
            given = given | bindings.resolve_all("with", task.bindings, context)
        return rules_of(task).payload(dict(sorted(given.items())), optional, context)


def undo_of(this: Pass, record: StepRecord) -> Task | None:
    """The step's compensation, as far as it is known before the step runs."""
    undo = this.plan.by_id[record.id].undo
    if undo and any((rules := rules_of(undo)).bindings()):
        return undo.model_copy(update={undo.executor: rules.before_step(context_for(this, record, "undo"))})
    return undo
