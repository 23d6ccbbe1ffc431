"""Ten times the work: its time, the operator's CPU, the bytes stored, and what those alone cost the API server."""

import json
from functools import partial

from aiohttp import web

from bench.scale import WAIT, answer, park
from bench.stage import HTTP, steps, timed
from saga_operator.kube.api import RUNS
from tests.support.lab import unique


async def _replay(stage, versions):
    """Stores each status again, in turn, in a namespace that no operator watches."""
    copies = {}
    for run in versions:
        uid = run["metadata"]["uid"]
        if uid not in copies:
            made = await stage.client.create(
                RUNS, RUNS.new("default", unique("copy") + unique("")) | {"spec": run["spec"]}
            )
            copies[uid] = await stage.client.patch(RUNS, made, {"metadata": {"managedFields": [{}]}})
        elif run["status"] != copies[uid]["status"]:
            copies[uid] = await stage.client.put_status(RUNS, copies[uid], run["status"])


async def tenfold(stage, report, what, works, before=None, in_turn=True):
    """`works` has a function for each size. The bytes are counted in a run of their own, since that takes time."""

    async def cost(count):
        for _ in range(2) if before else ():
            await before(count)
            await stage.quiet()
        costs = await stage.cost(works[count]())
        await stage.quiet()
        async with stage.written() as written:
            await works[count]()
        costs["MB written"] = len(written) / 1e6
        if in_turn:
            versions = [json.loads(line)["object"] for line in written.splitlines()]
            costs["the API server alone, s"] = await timed(_replay(stage, versions))
        return costs

    sizes = {str(count): partial(cost, count) for count in sorted(works, reverse=True)}
    await report.compare(f"ten times the {what}:", sizes, stage.quiet)


async def measure(stage, report):
    async def spawning(counts, **spawn):
        saga = await stage.fan_out(HTTP, **spawn)
        return {n: partial(stage.run, saga, input={"items": [{"id": str(id)} for id in range(n)]}) for n in counts}

    async def running(listed):
        works = {count: partial(stage.run, await stage.saga(listed(count))) for count in (10, 100)}
        for work in works.values():
            await work()  # the first run also stores the plan
        return works

    async def parking(count):
        parked.append(await park(stage, waiting, count))

    async def large(request):
        await request.read()
        return web.json_response({"text": "x" * 5000})

    three, waiting, parked = await stage.saga(steps(HTTP, 3)), await stage.saga([WAIT]), []
    events = dict.fromkeys((100, 1000), lambda: answer(stage, parked.pop()))
    await tenfold(stage, report, "runs", {n: partial(stage.run, three, n) for n in (50, 500)}, in_turn=False)
    await tenfold(stage, report, "events", events, parking, in_turn=False)
    await tenfold(stage, report, "children", await spawning((25, 250)), in_turn=False)
    await tenfold(stage, report, "children, one at a time", await spawning((16, 160), parallelism=1))
    await tenfold(stage, report, "steps", await running(partial(steps, HTTP)))
    async with stage.serving("large", large) as call:
        loop = {"id": "loop", "kind": "loop", "max_iterations": 100, "steps": [{"id": "poll", "kind": "reason"} | call]}
        turns = await running(lambda count: [loop | {"until": {"cel": f"iteration == {count - 1}"}}])
        await tenfold(stage, report, "turns of a loop that polls 5 KB", turns)
