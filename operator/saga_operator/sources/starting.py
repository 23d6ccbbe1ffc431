"""Starts a run, after the checks that spare a person one that could only fail."""

from collections.abc import Mapping

from saga_operator.api import limits, names, values
from saga_operator.api.labels import value_for, why_not_free
from saga_operator.api.values import Object
from saga_operator.kube.api import RUNS
from saga_operator.kube.client import Client
from saga_operator.sources.definitions import StoredDefinition
from saga_operator.view.source import SourceError
from saga_operator.view.stored import StoredRun


def why_not_startable(definition: StoredDefinition) -> str | None:
    """One that is only not ready will do: what it lacks may be the next thing that is applied."""
    which = f"saga {definition.name} {definition.version}"
    if not definition.active:
        return f"{which} is inactive"
    return f"{which} has child_only; run its parent" if definition.child_only else None


def new_run(
    definition: StoredDefinition,
    namespace: str,
    given: Object,
    *,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Object:
    """Raises SourceError."""
    if why := why_not_startable(definition):
        raise SourceError(why)
    if values.size(given) > limits.RUN_INPUT:
        raise SourceError(f"the input is over {limits.RUN_INPUT:,} bytes")
    if definition.input_schema and (problem := _misfit(definition.input_schema, given)):
        raise SourceError(f"{problem}; no run was started")
    if name and not (len(name) <= 253 and all(map(names.is_name, name.split(".")))):
        rule = "up to 253 lower-case letters, digits, - and ., with a letter or digit at each end and around each dot"
        raise SourceError(f"name {values.clip(name, 80)!r}: a run's name is {rule}")
    meta: Object = {"name": name} if name else {"generateName": f"{definition.name[:57].rstrip('.-')}-"}
    meta["namespace"] = namespace
    for label, text in (labels or {}).items():
        if why := "the saga sets it" if label in definition.spec.get("labels", ()) else why_not_free(label):
            raise SourceError(f"label {label!r}: {why}")
        meta.setdefault("labels", {})[label] = value_for(text)
    spec = {"saga_name": definition.name, "saga_version": definition.version, "input": given}
    return {"apiVersion": RUNS.api_version, "kind": RUNS.name, "metadata": meta, "spec": spec}


async def start(client: Client, run: Object, user: str) -> StoredRun:
    """The policies let only the web UI name anyone but itself."""
    return StoredRun(await client.create(RUNS, run | {"spec": run["spec"] | {"started_by": user}}))


def _misfit(schema: Object, given: Object) -> str | None:
    from saga_operator.expressions import schemas

    try:
        schemas.check_schema(schema)
    except schemas.SchemaError:
        # The definition's fault, which its own status reports.
        return None
    return schemas.misfit(schema, given, "input")
