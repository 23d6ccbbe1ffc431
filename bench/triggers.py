"""What starts runs with no person: the gateway beside the API server alone, and schedules beside CronJobs."""

import asyncio
import json
import statistics
import time
from functools import partial

from bench.brokers import event, over_http
from bench.stage import HTTP, each, steps, timed
from saga_operator.kube.api import EVENTS, JOBS, RUNS, SAGAS, Kind
from tests.support.lab import IMAGE, unique

_CRON_JOBS = Kind("batch/v1", "CronJob", "cronjobs")


async def gateway(stage, report):
    """It takes no batches, so a sender's batch is its events one after another."""

    async def through(data, id):
        await send(event("Unused", id), json.dumps(data).encode())

    async def direct(data, id):
        await stage.create(EVENTS, id, spec={"id": id, "source": "bench", "type": "Unused", "data": data})

    def sending(way, count, at_once, rows):
        data, prefix = {"rows": [{"id": index, "name": "x" * 30} for index in range(rows)]}, unique("event")
        return timed(each(partial(way, data), (f"{prefix}-{index}" for index in range(count)), at_once))

    loads = {
        "one": (1, 1, 1),
        "one of 200 KB": (1, 1, 4000),
        "100 in a row": (100, 1, 1),
        "1,000, 64 at once": (1000, 64, 1),
    }
    async with over_http(stage) as (_, send):
        await sending(through, 1, 1, 1)
        pairs = {size: [partial(sending, way, *load) for way in (through, direct)] for size, load in loads.items()}
        await report.sizes("events through the gateway, to the same made by the API, s", pairs, stage.quiet)


async def schedules(stage, report):
    """One round, since it takes a minute. A CronJob's Job is suspended, so that no pod competes."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "idle", "image": IMAGE}]}

    async def lateness(arrival, due):
        await arrival
        return time.time() - due

    for count in (1, 200):
        names = [unique(f"timed{index}") for index in range(count)]
        # With time to make them, and for the machine to come to rest.
        due = (time.time() + 3 + count * (0.2 if stage.busy else 0.05)) // 60 * 60 + 60
        cron = time.strftime("%M %H * * *", time.gmtime(due))

        async def define(name, cron=cron):
            await stage.create(
                SAGAS, name, spec={"version": "1", "trigger": {"schedule": cron}, "steps": steps(HTTP, 1)}
            )
            job = {"spec": {"suspend": True, "template": {"spec": pod}}}
            await stage.create(_CRON_JOBS, name, spec={"schedule": cron, "timeZone": "UTC", "jobTemplate": job})

        async with (
            stage.watching(RUNS, lambda run: run["spec"]["saga_name"]) as made,
            stage.watching(RUNS, lambda run: run["status"].get("started_at") and run["spec"]["saga_name"]) as started,
            stage.watching(JOBS, lambda job: job["metadata"]["ownerReferences"][0]["name"]) as job_made,
        ):
            await each(define, names)
            moments = {"a run is made": made, "it has started": started, "a CronJob's Job is made": job_made}
            found = await asyncio.gather(
                *(asyncio.gather(*(lateness(moment(name), due) for name in names)) for moment in moments.values())
            )
        for what, late in zip(moments, found, strict=True):
            report.figure(f"{count} due at once: until {what}, median s", statistics.median(late))
            report.figure(f"{count} due at once: until {what}, longest s", max(late))
