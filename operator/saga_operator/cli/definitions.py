"""Finds the saga, and the version of it, that a person means."""

from collections.abc import Iterable
from pathlib import Path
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


def read(paths: Iterable[str]) -> list[StoredDefinition]:
    """The definitions in these files and directories. Other kinds of manifest are passed over."""
    from saga_operator.check.reader import ReadError, read_manifests

    found: list[StoredDefinition] = []
    for name in dict.fromkeys(file for path in paths for file in _files(path)):
        try:
            with click.open_file(name, "rb") as file:
                documents = read_manifests(file.read(), name)
        except (OSError, ReadError) as error:
            raise click.ClickException(str(error)) from None
        found += among(documents)
    return found


def among(documents: "Iterable[Document]") -> list[StoredDefinition]:
    found = []
    for document in documents:
        try:
            found.append(StoredDefinition.from_manifest(document.value))
        except ValueError as error:
            raise click.ClickException(f"{document.source}:{document.line()}: {error}") from None
    return [one for one in found if one]


def _files(path: str) -> list[str]:
    if not Path(path).is_dir():
        return [path]
    return sorted(str(file) for file in Path(path).rglob("*") if file.suffix in (".yaml", ".yml", ".json"))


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
