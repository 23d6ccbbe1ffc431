"""Data that the user gives a rehearsal, in place of made-up data."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, ValidationError

from saga_operator.api import values
from saga_operator.api.base import Model
from saga_operator.api.values import Json, Object
from saga_operator.check.findings import Finding, Remark
from saga_operator.check.reader import Document
from saga_operator.expressions.problems import Where, from_validation
from saga_operator.expressions.schema_parts import types_at
from saga_operator.expressions.schemas import dotted, misfit
from saga_operator.expressions.scope import suggestion
from saga_operator.plan.model import Plan


class Sample(Model):
    input: Object | None = None
    outputs: Object = {}
    # For a step in a loop: one output for each iteration. The last repeats.
    iterations: dict[str, Annotated[list[Json], Field(min_length=1)]] = {}

    @property
    def by_step(self) -> dict[str, list[Json]]:
        return {step: [output] for step, output in self.outputs.items()} | self.iterations


def read_samples(documents: list[Document], plans: list[Plan]) -> tuple[dict[str, Sample], list[Finding]]:
    """Samples by saga name, which hold for each of its versions."""
    samples: dict[str, Sample] = {}
    findings = [
        Finding(document.source, document.line(where), "error", message, field=dotted(where))
        for document in documents
        for where, message in [*_read(document.value, plans, samples), *_misread(document, plans)]
    ]
    broken = [document.not_json for document in documents if document.not_json]
    return samples, [Finding(one.source, one.line, "error", one.message) for one in broken] or findings


def _misread(document: Document, plans: list[Plan]) -> Iterator[Remark]:
    for where, change in document.alterations():
        if not any(change.is_meant(_types(plan, where[1:])) for plan in plans if (plan.name,) == where[:1]):
            yield where, f"Kubernetes {change}"


def _types(plan: Plan, where: Where) -> list[str]:
    match where:
        case ("input", *rest):
            return types_at(plan.input_schema or {}, tuple(rest))
        case ("outputs", str(step), *rest) | ("iterations", str(step), _, *rest) if step in plan.every:
            return types_at(plan.every[step].output_schema or {}, tuple(rest))
    return []


def _read(given: Json, plans: list[Plan], samples: dict[str, Sample]) -> Iterator[Remark]:
    if not isinstance(given, dict):
        yield (), "must be a mapping from a saga's name to its input, outputs and iterations"
        return
    for name, fields in given.items():
        versions = [plan for plan in plans if plan.name == name]
        if not versions:
            yield (name,), f"no valid saga has this name{suggestion(name, {plan.name for plan in plans})}"
            continue
        try:
            sample = samples[name] = Sample.model_validate(values.normal(fields))
        except values.BadValueError as error:
            yield (name,), str(error)
            continue
        except ValidationError as error:
            yield from (((name, *problem.where), problem.message) for problem in from_validation(error))
            continue
        steps = [step for plan in versions for step in plan.every.values()]
        answered = {step.id for step in steps if step.task or step.reply or step.kind == "approval"}
        for field, by_step in (("outputs", sample.outputs), ("iterations", sample.iterations)):
            for step in sorted(set(by_step) - answered):
                yield (name, field, step), f"no step of this id is given an output{suggestion(step, answered)}"
        for form in (step for step in steps if step.kind == "approval"):
            where = (name, "iterations" if form.id in sample.iterations else "outputs", form.id)
            schema = {"type": "object"} | (form.output_schema or {})
            problems = (misfit(schema, output, "output") for output in sample.by_step.get(form.id, ()))
            yield from ((where, f"the approval would refuse it: {problem}") for problem in problems if problem)
