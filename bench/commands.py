"""HTTP steps, beside the peers and the API server's own write rate."""

import asyncio
import statistics
import sys
from contextlib import AsyncExitStack, asynccontextmanager

from bench.released import released
from bench.stage import HTTP, JOB, each, steps, timed
from saga_operator.api import names
from saga_operator.kube.api import RUNS
from tests.support.lab import unique


@asynccontextmanager
async def _peer(name, url):
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-m", "bench.peers", name, str(url))
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)

    async def run(count):
        process.stdin.write(b"%d\n" % count)
        async for line in process.stdout:
            if line.startswith(b"seconds "):
                return float(line.split()[1])
        raise RuntimeError(f"{name} has ended")

    try:
        await run(1)
        yield run
    finally:
        process.stdin.close()
        await process.wait()


async def _latency(run):
    times = []
    for _ in range(21):
        times.append(await run(1))
        # Apart, so that none pays for the one before or meets a rate limit.
        await asyncio.sleep(0.3)
    return statistics.median(times) * 1000


async def _rate(run):
    return 500 / await run(500)


async def _floor(stage, saga):
    """A runner that only makes the writes of that saga's run, in a namespace that no operator watches."""
    await stage.run(saga)
    await stage.quiet()
    model, *_ = await stage.client.list(RUNS, stage.namespace, fields=f"spec.saga_name={saga}")
    marks = {name: model["metadata"][name] for name in ("labels", "annotations")}

    async def write(_):
        body = RUNS.new("default", unique("write") + unique("")) | {"spec": model["spec"]}
        run = await stage.client.create(RUNS, body)
        claim = marks | {"finalizers": [names.FINALIZER], "managedFields": [{}]}
        run = await stage.client.patch(RUNS, run, {"metadata": claim})
        for count in range(4):
            status = model["status"] | {"stop": count, "steps": model["status"]["steps"][: count + 1]}
            run = await stage.client.put_status(RUNS, run, status)

    return lambda count: timed(each(write, range(count)))


def measure(*peers):
    async def part(stage, report):
        async with AsyncExitStack() as stack:
            old = await stack.enter_async_context(released(stage))
            saga, old_saga = await stage.saga(steps(HTTP, 3)), await old.saga(steps(HTTP, 3))
            await old.quiet()
            await old.run(old_saga)
            runners = {
                "saga-operator": lambda count: stage.run(saga, count),
                "with names, as from GitOps": lambda count: stage.run(saga, count, named=True),
                "0.1.0": lambda count: old.run(old_saga, count),
                "the API server alone": await _floor(stage, saga),
            }
            runners |= {name: await stack.enter_async_context(_peer(name, stage.service)) for name in peers}
            for title, how in (("one saga of 3 steps, ms", _latency), ("500 at once, sagas/s", _rate)):
                contenders = {name: lambda how=how, run=run: how(run) for name, run in runners.items()}
                await report.compare(title, contenders, stage.quiet)

    return part


async def count_writes(stage, report):
    async def writes(call, length):
        saga = await stage.saga(steps(call, length))
        await stage.run(saga)  # the first run also stores the plan
        await stage.quiet()
        before = await stage.writes()
        await stage.run(saga)
        await stage.quiet()
        return await stage.writes() - before

    three = await writes(HTTP, 3)
    report.figure("API writes, saga of 3 HTTP steps", three)
    report.figure("API writes, each further HTTP step", (await writes(HTTP, 8) - three) / 5)
    report.figure("API writes, each further Job step", (await writes(JOB, 8) - await writes(JOB, 3)) / 5)
