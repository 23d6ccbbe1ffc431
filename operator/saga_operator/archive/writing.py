"""Stores runs, plans and logs. Each may be stored any number of times, by any number of operators."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from datetime import datetime

from saga_operator.api.values import Object
from saga_operator.archive import terms
from saga_operator.archive.database import Session
from saga_operator.kube.api import version
from saga_operator.view.stored import StoredRun

# A copy of the spec.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_RUN = """
insert into saga_runs as stored
    (uid, namespace, name, saga, phase, created, changed, resource_version, group_id, terms, listed, object)
values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
on conflict (uid) do update
set (phase, changed, resource_version, group_id, terms, listed, object) = ($5, $7, $8, $9, $10, $11, $12)
"""
_TERMS = """
with filed as (insert into saga_terms select unnest($1::bigint[]), $2, $3, $4 on conflict do nothing)
insert into saga_groups values ($2, $5, $6, $7, $8, $9) on conflict do nothing
"""
_VALUES = f"""
insert into saga_label_values select $1, name, term from unnest($2::text[], $3::bigint[]) as own (name, term)
where (select count(*) from saga_label_values where group_id = $1 and name = own.name) <= {terms.FEW}
order by name on conflict do nothing
"""


@dataclass(frozen=True)
class StepLog:
    """A row of `saga_logs`."""

    pod_uid: str
    namespace: str
    pod: str
    run_uid: str
    # Of the run.
    created: datetime
    step: str
    iteration: int
    direction: str
    attempt: int
    # Bytes that were cut from its start.
    left_out: int = 0
    # Why there is no text.
    missing: str | None = None
    log: bytes = b""


async def store_run(session: Session, obj: Object) -> None:
    """Unless a later state of it is there."""
    run, found = StoredRun(obj).summary, _cleaned(obj)
    changed = datetime.fromisoformat(obj["status"].get("updated_at", obj["metadata"]["creationTimestamp"]))
    await session.execute("select pg_advisory_xact_lock(hashtextextended($1, 0))", run.uid)
    old = await session.fetchrow(
        "select resource_version, changed, terms, group_id, created, uid from saga_runs where uid = $1", run.uid
    )
    if old:
        # Versions go back when etcd is restored, and times when clocks differ.
        if old["resource_version"] > version(obj) and old["changed"] >= changed:
            return
        await session.execute(
            "delete from saga_terms where term = any($1) and (group_id, created, uid) = ($2, $3, $4)", *tuple(old)[2:]
        )
    group, own = terms.group(run), terms.of_run(run)
    columns = run.uid, run.namespace, run.name, run.saga, run.phase, run.created, changed, version(obj)
    await session.execute(_RUN, *columns, group, own, _text(_listed(found)), _text(found))
    alike = run.namespace, run.saga, run.phase, run.part is not None, sorted(run.labels)
    await session.execute(_TERMS, own, group, run.created, run.uid, *alike)
    await session.execute(_VALUES, group, list(run.labels), [terms.label(*one) for one in run.labels.items()])


async def store_plans(session: Session, namespace: str, frozen: Mapping[str, str]) -> None:
    """By revision."""
    for revision, text in sorted(frozen.items()):
        await session.execute(
            "insert into saga_plans values ($1, $2, $3) on conflict do nothing", namespace, revision, _text(text)
        )


async def lacking_plans(session: Session, namespace: str, revisions: set[str]) -> set[str]:
    query = "select revision from saga_plans where namespace = $1 and revision = any($2)"
    return revisions - {row[0] for row in await session.fetch(query, namespace, list(revisions))}


async def store_log(session: Session, log: StepLog) -> None:
    query = "insert into saga_logs values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) on conflict do nothing"
    await session.execute(query, *astuple(log))


async def logged_pods(session: Session, run_uid: str) -> set[str]:
    return {row[0] for row in await session.fetch("select pod_uid::text from saga_logs where run_uid = $1", run_uid)}


def _text(value: object) -> str:
    """ASCII, which every database takes whatever its encoding. `jsonb` would refuse a NUL."""
    return json.dumps(value, separators=(",", ":"))


def _without(whole: Object, *fields: str) -> Object:
    return {field: value for field, value in whole.items() if field not in fields}


def _cleaned(obj: Object) -> Object:
    """Without what says only how the cluster held it."""
    meta = _without(obj["metadata"], "managedFields", "finalizers", "deletionTimestamp", "deletionGracePeriodSeconds")
    return obj | {"metadata": meta | {"annotations": _without(meta.get("annotations", {}), _LAST_APPLIED)}}


def _listed(obj: Object) -> Object:
    """What a list needs, and nothing whose size a user decides."""
    spec = _without(obj["spec"], "input")
    if "parent" in spec:
        spec["parent"] = _without(spec["parent"], "sealed_input", "locks")
    status = {field: value for field, value in obj["status"].items() if not isinstance(value, dict | list)}
    return {"metadata": _without(obj["metadata"], "annotations", "ownerReferences"), "spec": spec, "status": status}
