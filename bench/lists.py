"""An item among 10,000 beside one among 100, and what a long list does to other runs."""

import asyncio
import statistics

from bench.stage import HTTP, steps


def _items(count):
    return {"items": [f"tenant-{index:06}" for index in range(count)]}


async def _saga(stage, parallelism):
    each = {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "parallelism": parallelism}
    return await stage.saga([each | {"steps": [steps(HTTP, 1)[0] | {"with": {"tenant": {"from": "$.item"}}}]}])


async def _per_item(stage, saga, count):
    """CPU and bytes include letting go of the items afterwards."""
    cpu = stage.cpu()
    async with stage.written() as written:
        seconds = await stage.run(saga, input=_items(count))
    costs = {"time, ms": seconds, "operator CPU, ms": stage.cpu() - cpu, "KB written": len(written) / 1e6}
    return {aspect: 1000 * cost / count for aspect, cost in costs.items()}


def growth(parallelism):
    async def measure(stage, report):
        saga = await _saga(stage, parallelism)
        await stage.run(saga, input=_items(1))
        sizes = {f"among {count:,}": lambda count=count: _per_item(stage, saga, count) for count in (10_000, 100)}
        await report.compare(f"an item, parallelism {parallelism}:", sizes, stage.quiet, rounds=1)
        report.figure("peak memory, MB", stage.memory("VmHWM"))

    return measure


async def neighbours(stage, report):
    small, long = await stage.saga(steps(HTTP, 3)), await _saga(stage, 16)

    async def latency():
        return 1000 * statistics.median([await asyncio.sleep(0.2, await stage.run(small)) for _ in range(21)])

    report.figure("a saga of 3 steps alone, ms", alone := await latency())
    listed = asyncio.create_task(stage.run(long, input=_items(3_000)))
    report.figure("beside a list that runs, over that", await latency() / alone)
    await listed
    report.figure("beside one that lets go of its items, over that", await latency() / alone)
