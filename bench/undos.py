"""A whole `saga test` beside the same commands in plain runs, and as many probes."""

import asyncio
import subprocess

from bench.stage import HTTP, JOB, steps, timed
from tests.support.lab import SAGA
from tests.support.objects import NEVER
from tests.support.shelf import for_tests

# Of the step under test, in each case: how often it and its undo are sent.
SENT = ((1, 1), (1, 1), (0, 1), (2, 1), (1, 2))


async def shell(*command):
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    out, _ = await process.communicate()
    return process.returncode, out


async def compare(stage, report, title, call, count):
    tally, flags = stage.lab.folder / "probes", ("-n", stage.namespace)
    probe = f"echo >> {tally}; kubectl get configmaps -n {stage.namespace} -o name"
    tested = await stage.saga(steps(call, count))

    async def plain(last, commands):
        """The steps before it with their undos, and its own commands in a row."""
        own = [{"id": f"own{index}", "kind": "reason", **call} for index in range(commands)]
        return await stage.saga([*steps(call, last), *own, NEVER])

    sagas = [await plain(last, sum(sent)) for last in range(count) for sent in SENT] + [await plain(count, 0)]

    async def test():
        tally.write_text("")
        code, out = await shell(*SAGA, "test", *flags, "--saga", tested, "--probe", probe)
        assert code == 0 and out.count(b"\n  ") == len(sagas), out

    await test()
    probes = len(tally.read_text())

    async def alone(run):
        for saga in sagas:
            await run(saga)
        for _ in range(probes):
            await shell("sh", "-c", probe)

    async def by_api(saga):
        await stage.run(saga, end="COMPENSATED")

    async def by_command(saga):
        assert (await shell(*SAGA, "run", saga, *flags, "--watch"))[0] == 3

    contenders = {
        "saga test": lambda: timed(test()),
        "runs by the API, and probes": lambda: timed(alone(by_api)),
        "runs by saga run, and probes": lambda: timed(alone(by_command)),
    }
    await report.compare(f"{title}, {len(sagas)} cases and {probes} probes, s:", contenders, stage.settle)


async def measure(stage, report):
    for_tests(stage.lab)
    await compare(stage, report, "3 HTTP steps", HTTP, 3)
    await compare(stage, report, "20 HTTP steps", HTTP, 20)
    await compare(stage, report, "1 Job step", JOB, 1)
