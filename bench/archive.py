"""What an archive adds to a run, and how long its searches take among many runs."""

import asyncio
import os
import statistics
from datetime import timedelta

from bench.stage import HTTP, each, steps, timed
from saga_operator.api.phases import Phase
from saga_operator.archive.database import DSN_VARIABLE, Database
from saga_operator.kube.api import RUNS
from saga_operator.sources.archive import ArchiveSource
from saga_operator.view.source import RunFilter
from tests.support.archives import FIRST, fill
from tests.support.postgres import postgres

MANY = int(os.environ.get("ARCHIVED_RUNS", 1_000_000))
SEARCHES = {
    "all runs": RunFilter(),
    "an old saga": RunFilter(saga="retired"),
    "a rare phase": RunFilter(phases=frozenset({Phase.FAILED})),
    "one customer": RunFilter(labels="env=prod,customer=c-7"),
    "two common labels": RunFilter(labels="env=prod,tier=gold"),
    "not the common values": RunFilter(labels="tier notin (gold,silver,free)"),
    "a key": RunFilter(key="run-7"),
    "long ago": RunFilter(until=FIRST + timedelta(hours=1)),
}


async def cost(stage, report):
    saga, operator = await stage.saga(steps(HTTP, 3)), stage.lab.operator
    flags = operator.flags

    async def runs(*more):
        operator.kill()
        operator.flags = [*flags, *more]
        operator.start()
        await stage.run(saga)
        await stage.quiet()
        cpu, writes = stage.cpu(), await stage.writes()
        seconds = await stage.run(saga, 200)
        await stage.quiet()
        costs = {"time, ms": 1000 * seconds, "operator CPU, ms": 1000 * (stage.cpu() - cpu)}
        costs["writes"] = await stage.writes() - writes
        # Or the next operator would have these to store.
        await each(lambda run: stage.client.delete(RUNS, run), await stage.client.list(RUNS, stage.namespace))
        return {aspect: total / 200 for aspect, total in costs.items()}

    with postgres() as server:
        operator.env = {DSN_VARIABLE: server.database()}
        contenders = {"with an archive": lambda: runs("--archive"), "without": runs}
        await report.compare("a saga of 3 steps, among 200 at once:", contenders, stage.quiet)


async def searches(stage, report):
    with postgres() as server:
        await asyncio.to_thread(fill, dsn := server.database(), MANY)
        await stage.quiet()
        async with Database(dsn) as database:
            source = ArchiveSource(database)
            for title, wanted in SEARCHES.items():
                seconds = statistics.median([await timed(source.search(wanted)) for _ in range(9)])
                report.figure(f"a page among {MANY:,} archived runs, {title}, ms", 1000 * seconds)
