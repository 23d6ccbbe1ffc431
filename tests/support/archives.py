"""Puts runs in an archive without an operator: a few as it would, or a million at once."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from saga_operator.api import names
from saga_operator.archive import writing
from saga_operator.archive.database import Database
from saga_operator.sources.archive import ArchiveSource
from tests.support.lab import ROOT
from tests.support.postgres import sql

# The runs of `fill` are a second apart, from this time on.
FIRST = datetime(2025, 1, 1, tzinfo=UTC)
NAMESPACES = tuple(f"team-{number}" for number in range(20))


def within(dsn, work):
    """The result of `await work(database)`."""

    async def run():
        async with Database(dsn) as database:
            return await work(database)

    return asyncio.run(run())


def read(dsn, work):
    """The result of `await work(source)`."""
    return within(dsn, lambda database: work(ArchiveSource(database)))


def store(dsn, *objects):
    """SagaRuns, ControllerRevisions and StepLogs. It makes the tables first."""

    async def work(database):
        await database.migrate()
        async with database.transaction() as session:
            for one in objects:
                if isinstance(one, writing.StepLog):
                    await writing.store_log(session, one)
                elif one["kind"] == "SagaRun":
                    await writing.store_run(session, one)
                else:
                    meta = one["metadata"]
                    await writing.store_plans(session, meta["namespace"], {meta["name"]: one["data"]["plan"]})

    within(dsn, work)


def settled(name, namespace="shop", saga="order", phase="COMPLETED", second=0, labels=(), key=None, **status):
    """A run with no steps."""
    uid, time = str(uuid4()), f"{FIRST + timedelta(seconds=second):%Y-%m-%dT%H:%M:%SZ}"
    meta = {"name": name, "namespace": namespace, "uid": uid, "resourceVersion": "1", "creationTimestamp": time}
    meta["labels"] = {names.TRACE_ID: names.trace_id(uid), **dict(labels)}
    spec = {"saga_name": saga, "saga_version": "1"} | ({"trigger": {"event": "e", "key": key}} if key else {})
    status = {"format": 2, "phase": phase, "reason": "Completed", "trace_id": names.trace_id(uid)} | status
    status |= {"saga_id": f"{saga}:{key or name}", "started_at": time, "updated_at": time, "finished_at": time}
    return {"apiVersion": names.API_VERSION, "kind": "SagaRun", "metadata": meta, "spec": spec, "status": status}


def fill(dsn, count, namespaces=NAMESPACES):
    """Runs `run-0` and on, into an empty archive. fill.sql says what they are like."""
    store(dsn)
    model = settled("%1$s", "%2$s", "%3$s", "%4$s", labels={"customer": "%8$s", "tier": "%9$s", "env": "prod"})
    text = json.dumps(model, separators=(",", ":"))
    meta = model["metadata"]
    for old, new in ((meta["uid"], "%5$s"), (model["status"]["trace_id"], "%6$s"), (meta["creationTimestamp"], "%7$s")):
        text = text.replace(old, new)
    given = {"count": count, "namespaces": "{" + ",".join(namespaces) + "}", "first": FIRST, "model": text}
    variables = "".join(f"\\set {name} '{value}'\n" for name, value in given.items())
    sql(dsn, variables + (ROOT / "tests/support/fill.sql").read_text())
