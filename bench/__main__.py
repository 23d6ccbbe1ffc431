"""Measures the operator and its references in one run, interleaved, and prints medians and ratios."""

import argparse
import asyncio
import statistics
from collections import defaultdict

from bench import (
    archive,
    brokers,
    calls,
    commands,
    growth,
    jobs,
    lists,
    objects,
    release,
    rollouts,
    scale,
    triggers,
    ui,
    undos,
    verbs,
)
from bench.stage import staged
from tests.support.lab import prepare_cluster

PARTS = {
    "http": commands.measure("DBOS", "Restate", "Temporal"),
    "http-alone": commands.measure(),
    "writes": commands.count_writes,
    "connections": calls.connections,
    "polls": calls.polls,
    "unused-messages": brokers.unused,
    "brokers": brokers.sagas,
    "jobs": jobs.measure,
    "jobs-at-once": jobs.at_once,
    "kubernetes": objects.measure,
    "release": release.measure,
    "saga-test": undos.measure,
    "growth": growth.measure,
    "sick-service": scale.sick_service,
    "kubernetes-growth": objects.growth,
    **{f"list-{parallelism}": lists.growth(parallelism) for parallelism in (1, 16, 256)},
    "neighbours": lists.neighbours,
    "rollouts": rollouts.together,
    "spread": rollouts.spread,
    "rest": scale.rest,
    "history": scale.history,
    "kubectl": verbs.kubectl,
    "cli": verbs.cli,
    "cli-lists": verbs.lists,
    "cli-actions": verbs.actions,
    "cli-files": verbs.files,
    "gateway": triggers.gateway,
    "schedules": triggers.schedules,
    "ui": ui.measure,
    "archive": archive.cost,
    "archive-search": archive.searches,
}


class Report:
    def __init__(self, rounds):
        self._rounds = rounds

    def figure(self, title, value):
        print(f"{title}: {value:.3g}", flush=True)

    async def _samples(self, contenders, settle, rounds):
        """By aspect, and then by contender. The order rotates from round to round."""
        samples, names = defaultdict(lambda: {name: [] for name in contenders}), list(contenders)
        for turn in range(rounds):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                await settle()
                result = await contenders[name]()
                for aspect, value in result.items() if isinstance(result, dict) else [("", result)]:
                    samples[aspect][name].append(value)
        await settle()
        return samples

    async def sizes(self, title, pairs, settle=lambda: asyncio.sleep(0)):
        """`pairs` has our work and its reference for each size. Growth is from the first size."""
        contenders = {(size, side): work for size, pair in pairs.items() for side, work in enumerate(pair)}
        samples = await self._samples(contenders, settle, self._rounds)
        print(title)
        for size in pairs:
            cells = []
            for aspect, found in samples.items():
                keys = (size, 0), (size, 1), (next(iter(pairs)), 0)
                ours, other, first = (statistics.median(found[key]) for key in keys)
                ratios = f"ratio {ours / other:5.2f} grows {ours / first:5.1f}"
                cells.append(f"{aspect} {ours:7.3g} to {other:<7.3g} {ratios}")
            print(f"  {size:26}{' | '.join(cells)}", flush=True)

    async def compare(self, title, contenders, settle, average=statistics.median, times=1, rounds=None):
        """The ratio is the first contender's average over each other's."""
        samples, names = await self._samples(contenders, settle, rounds or self._rounds * times), list(contenders)
        for aspect, by_name in samples.items():
            print(f"{title} {aspect}")
            first = average(by_name[names[0]])
            for name, values in by_name.items():
                middle = average(values)
                ratio = f"ratio {first / middle:.2f}" if name != names[0] else ""
                print(f"  {name:34}{middle:8.3g}  ({min(values):.3g} to {max(values):.3g})  {ratio}", flush=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--busy", action="store_true", help="do not wait for the machine to be idle")
    options = parser.parse_args()
    prepare_cluster()
    for part in options.only or PARTS:
        async with staged(options.busy) as stage:
            await PARTS[part](stage, Report(options.rounds))


if __name__ == "__main__":
    asyncio.run(main())
