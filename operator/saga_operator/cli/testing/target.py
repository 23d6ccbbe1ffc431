"""The saga that a test is of: from the user's files, or else from the namespace."""

import json
from dataclasses import dataclass

import click

from saga_operator.api import limits, values
from saga_operator.api.values import Object
from saga_operator.check.reader import Document
from saga_operator.cli import definitions, inputs
from saga_operator.cli.render import output
from saga_operator.cli.session import Session
from saga_operator.executors.rules import rules_of
from saga_operator.expressions import schemas
from saga_operator.expressions.scope import suggestion
from saga_operator.kube.api import CONNECTIONS, RUNS, SAGAS, STEPS
from saga_operator.plan import cases
from saga_operator.plan.catalog import Catalog
from saga_operator.plan.model import Plan
from saga_operator.sources.definitions import StoredDefinition, in_cluster


@dataclass(frozen=True)
class Target:
    plan: Plan
    # Itself, and its descendants.
    plans: list[Plan]
    steps: list[cases.Listed]
    # Those of the files, for `spec.test`.
    definitions: str | None
    # What the files or its schedule would give it.
    usual_input: Object

    def input(self, words: tuple[str, ...]) -> Object:
        schema = self.plan.input_schema
        given = inputs.gather("--input", words, schema) if words else self.usual_input
        if schema and (problem := schemas.misfit(schema, given, "input")):
            raise click.ClickException(f"{problem}; give the saga's input with --input")
        return given

    def step(self, word: str) -> str:
        """A child's step may go by its id alone."""
        known = [step.name for step in self.steps]
        fits = [word] if word in known else [name for name in known if name.partition("/")[2] == word]
        if len(fits) != 1:
            raise click.ClickException(f"--step {word}: name one of the commit steps: {', '.join(fits or known)}")
        return fits[0]

    def answers(self, words: tuple[str, ...]) -> Object:
        given = inputs.gather("--answer", words)
        asking = {
            cases.name_of(self.plan.name, plan, step.id): step.id
            for plan in self.plans
            for step in plan.every.values()
            if step.kind == "approval" or step.reply
        }
        for unknown in given.keys() - asking.values():
            hint = suggestion(unknown, set(asking.values()))
            raise click.ClickException(f"--answer: {unknown} is no approval, and waits for no event{hint}")
        for step, answer in given.items():
            if not isinstance(answer, dict):
                raise click.ClickException(f"--answer: give {step}.FIELD=VALUE, or {step}:={{}}")
        return {name: given[step] for name, step in asking.items() if step in given}


async def find(session: Session, paths: tuple[str, ...], saga: str | None, version: str | None) -> Target:
    documents = definitions.read(paths)
    own = definitions.among(documents)
    applied = [one async for one in in_cluster(session.client, session.namespace, SAGAS, STEPS)]
    where = ", ".join(paths) or f"namespace {session.namespace}"
    name = saga or definitions.only(own if paths else applied, where)
    # A file's version is meant, though the namespace may have a higher one.
    is_own = any(one.is_saga and one.name == name for one in own)
    chosen = definitions.choose(own if is_own else applied + own, name, version, where)
    objects = [{"kind": one.object["kind"], "metadata": {"name": one.object_name}, "spec": one.spec} for one in own]
    catalog = cases.overlaid(Catalog([one.object for one in applied], limits.CHILDREN), objects)
    verdict = catalog.saga(name, chosen.version)
    if verdict.plan is None:
        raise click.ClickException(verdict.message + "; `saga check` says more" * bool(paths))
    plans = [verdict.plan]

    def child(name: str, version: str) -> Plan | None:
        plans.extend(filter(None, [found := catalog.saga(name, version).plan]))
        return found

    steps = cases.listed(verdict.plan, child)
    text = json.dumps(objects, ensure_ascii=False) if objects else None
    if values.size(text) > limits.TESTED_DEFINITIONS:
        raise click.ClickException(f"the definitions are over {limits.TESTED_DEFINITIONS:,} bytes; name fewer files")
    await _check_connections(session, plans)
    return Target(verdict.plan, plans, steps, text, _usual_input(documents, chosen))


def _usual_input(documents: list[Document], saga: StoredDefinition) -> Object:
    found = []
    for document in documents:
        match document.value:
            case {"kind": RUNS.name, "spec": {"saga_name": saga.name, "input": dict(given)}}:
                found.append(given)
    return found[0] if len(found) == 1 else saga.spec.get("trigger", {}).get("input", {})


async def _check_connections(session: Session, plans: list[Plan]) -> None:
    """A run would wait for one, and the file that holds the saga often holds it too."""
    tasks = (task for plan in plans for step in plan.every.values() for task in step.tasks)
    for name in sorted({name for task in tasks if (name := rules_of(task).connection)}):
        if await session.client.get(CONNECTIONS, session.namespace, name) is None:
            output.warn(
                f"namespace {session.namespace} has no SagaConnection {name}; a test applies nothing, so apply it"
            )
