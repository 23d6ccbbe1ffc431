"""Advice on bindings and schemas."""

from collections.abc import Iterator

from saga_operator.api.values import Json, Keys, Object
from saga_operator.check.findings import Remark
from saga_operator.engine.kinds.fan import list_output
from saga_operator.expressions.bindings import reads
from saga_operator.expressions.schema_parts import walk
from saga_operator.expressions.scope import suggestion
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.plan.reads import expressions, placed_steps


def advice(plan: Plan) -> Iterator[Remark]:
    yield from _in_the_clear(plan)
    read = [(where, keys) for where, binding in expressions(plan) for keys in reads(binding)]
    for where, binding in expressions(plan):
        if binding.default is None and "default" in binding.model_fields_set:
            yield (
                (*where, "default"),
                "kubectl apply drops a null, which leaves no default; write optional: true instead",
            )
    for where, keys in read:
        match keys:
            case ("input", *rest):
                hint = _undeclared(plan.input_schema, rest, "input_schema")
            case ("steps", str(step_id), "output", "data", *rest) if step_id in plan.every:
                step = plan.every[step_id]
                hint = _undeclared(_kept(step), rest, f"the output of {step_id}")
                if not (step.kind == "approval" and rest and rest[0] in step.approval_output):
                    hint = hint or _undeclared(step.output_schema, rest, f"the output_schema of {step_id}")
            case _:
                continue
        if hint:
            yield where, hint


def asks_for_secrecy(schema: Object) -> bool:
    return schema.get("format") == "password" or schema.get("writeOnly") is True


def secret_places(schema: Object | None) -> list[Keys]:
    return [where for where, inner in walk(schema or {}) if asks_for_secrecy(inner)]


def _in_the_clear(plan: Plan) -> Iterator[Remark]:
    # A parent can hand a value to its child sealed.
    forms: list[tuple[Keys, Object | None]] = [] if plan.child_only else [(("spec", "input_schema"), plan.input_schema)]
    forms += [
        ((*at, "output_schema"), step.output_schema) for at, step in placed_steps(plan) if step.kind == "approval"
    ]
    for where, schema in forms:
        for place in secret_places(schema):
            why = "format: password and writeOnly hide nothing: whoever may read the run sees this in the clear"
            yield (*where, *place), f"{why}; put it in a Secret, and read that with a secret binding"


def _kept(step: PlanStep) -> Json:
    """Its `output`, as a schema."""
    if step.fan:
        return {"required": list(list_output(step, 0, [], [])), "additionalProperties": False}
    judging = step.judging_of("forward")
    if judging is None or judging.output is None:
        return None
    return {"required": list(judging.output), "additionalProperties": False}


def _undeclared(schema: Json, keys: list[str | int], name: str) -> str | None:
    """A schema that allows other fields says nothing against one, unless it has a near namesake."""
    for key in keys:
        if not (isinstance(schema, dict) and isinstance(key, str)) or "patternProperties" in schema:
            break
        declared = {*schema.get("properties", {}), *schema.get("required", [])}
        if key not in declared:
            hint = suggestion(key, declared, cutoff=0.85)
            return f"{name} has no {key}{hint}" if hint or schema.get("additionalProperties") is False else None
        schema = schema.get("properties", {}).get(key)
    return None
