"""Finds the saga, and the version of it, that a person means."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from saga_operator.api import limits, names
from saga_operator.sources.definitions import StoredDefinition

if TYPE_CHECKING:
    from saga_operator.check.reader import Document
    from saga_operator.plan.model import Plan


def choose(definitions: list[StoredDefinition], name: str, version: str | None, where: str) -> StoredDefinition:
    """That version, active or not; without one, the highest that is active."""
    sagas = [one for one in definitions if one.is_saga]
    named = sorted((one for one in sagas if one.name == name), key=lambda one: names.version_order(one.version))
    if not named:
        import difflib

        # An object that holds one version is often named after it, and that name is what kubectl shows.
        meant = [one.name for one in sagas if one.object_name == name]
        close = meant or difflib.get_close_matches(name, [one.name for one in sagas], 1)
        raise click.ClickException(f"no saga {name!r} in {where}" + (f"; did you mean {close[0]}?" if close else ""))
    if fit := [one for one in named if (one.version == version if version else one.active)]:
        return fit[-1]
    known = ", ".join(one.version + ("" if one.active else " (inactive)") for one in named)
    raise click.ClickException(f"saga {name} has no {f'version {version}' if version else 'active version'}: {known}")


def read(paths: Iterable[str]) -> "list[Document]":
    """The manifests that `saga check` would find in these files and folders."""
    from saga_operator.check import files

    documents, unread = files.load(paths)
    for finding in unread:
        if finding.severity == "error":
            raise click.ClickException(f"{finding.file}:{finding.line}: {finding.message}")
    return documents


def among(documents: "Iterable[Document]") -> list[StoredDefinition]:
    """Other kinds of manifest are passed over."""
    found = []
    for document in documents:
        try:
            found.append(StoredDefinition.from_manifest(document.value))
        except ValueError as error:
            raise click.ClickException(f"{document.source}:{document.line()}: {error}") from None
    return [one for one in found if one]


def only(definitions: list[StoredDefinition], where: str) -> str:
    """The one saga that is no other's child."""
    sagas = [one for one in definitions if one.is_saga]
    every = {one.name for one in sagas}
    tops = sorted(every.difference(*(one.spawned_sagas for one in sagas)) or every)
    if len(tops) != 1:
        none = f"no saga in {where}: no manifest has kind SagaDefinition and apiVersion {names.API_VERSION}"
        raise click.ClickException(f"name one of {', '.join(tops)}" if tops else none)
    return tops[0]


def plan(definitions: list[StoredDefinition], name: str, version: str | None, where: str) -> "Plan":
    """The plan that a run would freeze. A child that is missing does not change it."""
    from pydantic import ValidationError

    from saga_operator.api.definitions import SagaSpec
    from saga_operator.expressions.problems import from_validation
    from saga_operator.plan.catalog import Catalog
    from saga_operator.plan.compile import compile_saga

    chosen = choose(definitions, name, version, where)
    try:
        spec = SagaSpec.model_validate(chosen.spec)
        compiled, problems = compile_saga(name, spec, Catalog([one.object for one in definitions], limits.CHILDREN))
    except ValidationError as error:
        raise click.ClickException(f"saga {name}: {from_validation(error)[0]}") from None
    for problem in problems:
        if problem.where[-2:] != ("spawn", "saga_name"):
            raise click.ClickException(f"saga {name}: {problem}")
    return compiled
