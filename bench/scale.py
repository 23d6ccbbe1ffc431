"""Runs that wait for an event or a sick service, and a hundred thousand that have ended."""

import asyncio
import statistics
import time

from aiohttp import web

from bench.stage import HTTP, each, steps, timed
from saga_operator.kube.api import EVENTS, PODS, RUNS
from tests.support.lab import IMAGE, unique

WAIT = {
    "id": "wait",
    "kind": "wait",
    "timeout": "1d",
    "reply": {"success": "Go", "match": {"event": "$.data.key", "equals": {"from": "$.input.key"}}},
}


async def park(stage, saga, count):
    names = [f"{prefix}-{index}" for prefix in [unique("wait")] for index in range(count)]
    async with stage.watching(RUNS, lambda run: run["metadata"]["name"], fieldSelector="status.phase=RUNNING") as waits:
        await each(lambda name: stage.start(saga, name, {"key": name}), names)
        await asyncio.gather(*map(waits, names))
    return names


async def answer(stage, names):
    async def emit(name):
        await stage.create(EVENTS, name, spec={"id": name, "source": "bench", "type": "Go", "data": {"key": name}})

    async with stage.completions() as completed:
        return await timed(asyncio.gather(each(emit, names), *map(completed, names)))


async def sick_service(stage, report, count=500, seconds=20):
    healthy = await stage.saga(steps(HTTP, 3))

    async def usual():
        return statistics.median([await stage.run(healthy) for _ in range(15)])

    for name, hangs in (("refuses", False), ("hangs", True)):
        await stage.quiet()
        alone, calls, well = await usual(), [], asyncio.Event()

        async def handle(request, calls=calls, well=well, hangs=hangs):
            await request.read()
            calls.append(None)
            if hangs:
                await well.wait()
            return web.json_response({}, status=200 if well.is_set() else 503)

        async with stage.serving(name, handle) as call:
            saga = await stage.saga(steps({"http": call["http"] | {"timeout": "2s"}}, 1))
            # A new Service is not reached at once.
            well.set()
            await stage.run(saga)
            well.clear()
            title, waiting = f"{count} runs wait on a service that {name}", asyncio.create_task(stage.run(saga, count))
            while len(calls) < count:
                await asyncio.sleep(0.5)
            # Their own first pauses are over by then.
            await asyncio.sleep(5)
            sent, writes = len(calls), await stage.writes()
            await asyncio.sleep(seconds)
            report.figure(f"{title}: calls a second", (len(calls) - sent) / seconds)
            report.figure(f"{title}: writes a second", (await stage.writes() - writes) / seconds)
            report.figure(f"{title}: a healthy saga's time, over its time alone", await usual() / alone)
            well.set()
            report.figure(f"{title}: from its recovery until all have completed, s", await timed(waiting))


async def at_rest(stage, report, what, seconds=245):
    """By default, two sweeps fall inside."""
    cpu, writes = stage.cpu(), await stage.writes()
    await asyncio.sleep(seconds)
    report.figure(f"{what}: CPU at rest, % of a core", 100 * (stage.cpu() - cpu) / seconds)
    report.figure(f"{what}: writes at rest", await stage.writes() - writes)
    report.figure(f"{what}: peak memory, MB", stage.memory("VmHWM"))


async def rest(stage, report):
    # No scheduler takes them, so they cost the node nothing.
    pod = {"schedulerName": "none", "containers": [{"name": "idle", "image": IMAGE}]}
    await each(lambda index: stage.create(PODS, f"unrelated-{index}", spec=pod), range(10_000))
    names = await park(stage, await stage.saga([WAIT]), 10_000)
    await stage.quiet()
    await at_rest(stage, report, "10,000 waiting runs")
    stage.lab.operator.kill()
    start = time.perf_counter()
    stage.lab.operator.start()
    # The run that is listed last.
    await answer(stage, [max(names)])
    report.figure(
        "10,000 waiting runs: from a restart until the last has taken its event, s", time.perf_counter() - start
    )
    await stage.quiet()
    report.figure("10,000 waiting runs: peak memory after the restart, MB", stage.memory("VmHWM"))


async def history(stage, report):
    await stage.run(saga := await stage.saga(steps(HTTP, 3)))
    await stage.quiet()
    (model,) = await stage.client.list(RUNS, stage.namespace, fields=f"spec.saga_name={saga}")
    report.figure("no history: peak memory, MB", stage.memory("VmHWM"))
    stage.lab.operator.kill()

    async def copy(index):
        kept = {field: model["metadata"][field] for field in ("labels", "annotations")}
        run = await stage.create(RUNS, f"settled-{index}", kept, spec=model["spec"])
        await stage.client.put_status(RUNS, run, model["status"])

    await each(copy, range(100_000))
    await stage.quiet()
    start = time.perf_counter()
    stage.lab.operator.start()
    await stage.run(saga)
    report.figure("100,000 settled runs: from a start until a new run has completed, s", time.perf_counter() - start)
    await stage.quiet()
    report.figure("100,000 settled runs: operator's CPU to read them, s", stage.cpu())
    await at_rest(stage, report, "100,000 settled runs")
