"""Job steps, beside two bare scripts that only create the same Jobs and wait."""

import asyncio
import statistics

from bench.stage import JOB, out_of_step, steps, timed
from saga_operator.kube.api import JOBS, PODS
from tests.support.lab import IMAGE, unique

_POD = {
    "containers": [{"name": "step", "image": IMAGE, "command": ["true"]}],
    "restartPolicy": "Never",
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
}


def _terminated(pod):
    states = [one["state"] for one in pod["status"].get("containerStatuses", [])]
    return states and "terminated" in states[0] and pod["metadata"]["labels"]["job-name"]


def _complete(job):
    return any(one["type"] == "Complete" for one in job["status"].get("conditions", [])) and job["metadata"]["name"]


async def _script(stage, kind, ended, chains, length):
    async def chain():
        for _ in range(length):
            name = unique("bare")
            await stage.create(JOBS, name, spec={"backoffLimit": 0, "template": {"spec": _POD}})
            await done(name)

    async def all_chains():
        await asyncio.gather(*(chain() for _ in range(chains)))

    async with stage.watching(kind, ended) as done:
        return await timed(all_chains())


async def floor(stage, chains, length):
    return await _script(stage, PODS, _terminated, chains, length)


def _beside_scripts(stage, ours, *shape):
    return {
        "saga-operator": ours,
        "script on the container (floor)": lambda: floor(stage, *shape),
        "script on the Job": lambda: _script(stage, JOBS, _complete, *shape),
    }


async def measure(stage, report):
    ten, three = await stage.saga(steps(JOB, 10)), await stage.saga(steps(JOB, 3))
    await report.compare("10 Jobs in a row, s", _beside_scripts(stage, lambda: stage.run(ten), 1, 10), stage.settle)
    await report.compare(
        "50 runs of 3 Jobs, s", _beside_scripts(stage, lambda: stage.run(three, 50), 50, 3), stage.settle
    )


async def at_once(stage, report):
    """Each lasts about two of the kubelet's seconds, so where in one it begins decides a single round."""
    fan, items = await stage.fan_out(JOB), {"items": [{"id": str(index)} for index in range(16)]}
    each = {step["id"]: [step] for step in steps(JOB, 16)}
    branches = await stage.saga([{"id": "all", "kind": "parallel", "branches": each}])

    async def settle():
        await stage.settle()
        await out_of_step()

    for title, ours in (
        ("16 children and a join, mean s", lambda: stage.run(fan, input=items)),
        ("16 Job branches, mean s", lambda: stage.run(branches)),
    ):
        await report.compare(title, _beside_scripts(stage, ours, 16, 1), settle, statistics.mean, times=4)
