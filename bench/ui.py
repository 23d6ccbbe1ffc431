"""The web UI's pages beside 10,000 live runs, a run of 10,000 items and 1,000,000 archived runs."""

import asyncio
import os
import re
import statistics
import time
from pathlib import Path

import aiohttp
from yarl import URL

from bench.stage import HTTP, each, steps
from saga_operator.kube.api import RUNS
from tests.support import archives, ui_server
from tests.support.postgres import postgres

LIVE, ITEMS, ARCHIVED = (
    int(os.environ.get(f"SAGA_BENCH_UI_{name}", size))
    for name, size in (("RUNS", 10_000), ("ITEMS", 10_000), ("ARCHIVED", 1_000_000))
)
_SIGN = {"id": "sign", "kind": "approval", "timeout": "1d"}
_OPEN_PAGES, _SAMPLES = 50, 11


async def _until(stage, name, holds):
    while not holds((run := await stage.client.get(RUNS, stage.namespace, name)).get("status", {})):
        await asyncio.sleep(0.5)
    return run


async def _long_run(stage, name, step):
    listed = {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "parallelism": 256}
    saga = await stage.saga([listed | {"steps": [step]}])
    await stage.start(saga, name, {"items": [f"tenant-{index:06}" for index in range(ITEMS)]})


async def _live_runs(stage):
    """Gives the pages to ask for, by title. The operator is stopped, and a tenth of the runs wait for approval."""
    await _long_run(stage, "ended", steps(HTTP, 1)[0])
    await _until(stage, "ended", lambda status: status.get("phase") == "COMPLETED")
    await _long_run(stage, "waiting", _SIGN)
    waiting = await _until(stage, "waiting", lambda status: status.get("steps", [{}])[0].get("children"))
    listed = waiting["status"]["steps"][0]["children"][0]["name"]
    await stage.start(three := await stage.saga(steps(HTTP, 3)), "done")
    await stage.start(await stage.saga([_SIGN]), "asks")
    done = await _until(stage, "done", lambda status: status.get("phase") == "COMPLETED")
    asks = await _until(stage, "asks", lambda status: status.get("reason") == "AwaitingApproval")
    asking = f"sagaoperator.dev/part=item,parent-trace-id={waiting['status']['trace_id']}"
    while len(await stage.client.list(RUNS, stage.namespace, labels=asking, metadata_only=True)) < min(ITEMS, 256):
        await asyncio.sleep(0.5)
    await stage.quiet()
    stage.lab.operator.kill()

    async def copy(index):
        model = done if index % 10 else asks
        run = await stage.create(RUNS, f"live-{index}", {"labels": {"customer": f"c-{index}"}}, spec=model["spec"])
        await stage.client.put_status(RUNS, run, model["status"] | {"trace_id": f"{index:032x}"})

    await each(copy, range(LIVE))
    runs = f"/runs/{stage.namespace}"
    return {
        "what needs a person": "/",
        "the newest runs": "/runs",
        "runs by phase": "/runs?phase=FAILED",
        "runs by label": "/runs?labels=customer=c-7",
        "runs by key": "/runs?key=run-7",
        "runs of a retired saga": "/runs?saga=retired",
        "runs by trace, finding none": f"/runs?trace={'f' * 32}",
        "a run of 3 steps": f"{runs}/done",
        "an approval": f"{runs}/asks",
        f"a run of {ITEMS:,} items that has ended": f"{runs}/ended",
        f"a run of {ITEMS:,} items that wait": f"{runs}/waiting",
        "a page of its items": f"{runs}/{listed}/children?page=2",
        "an archived run": f"/runs/{archives.NAMESPACES[7]}/run-7",
        "the sagas": "/sagas",
        "a saga": f"/sagas/{stage.namespace}/{three}",
    }


async def _timed(session, where, **options):
    start = time.perf_counter()
    async with session.get(where, **options) as answer:
        text = await answer.text()
    assert answer.status == 200 and "Archived runs are missing" not in text, (where, answer.status, text[-2000:])
    return 1000 * (time.perf_counter() - start), text


async def _watches(stage):
    metrics = (await stage.client.raw("GET", "/metrics")).decode()
    found = re.findall(
        r'^apiserver_longrunning_requests{.*"sagaoperator.dev".*"WATCH".*} (\S+)$', metrics, re.MULTILINE
    )
    return sum(map(float, found))


async def _open_pages(stage, report, session):
    """They follow the first page while a run changes ten times a second."""

    async def follow():
        seen = ""
        while True:
            _, text = await _timed(session, "/", headers={"Saga-Seen": seen})
            seen = re.search(r'data-version="([^"]+)"', text)[1]

    async def change():
        run = await stage.client.get(RUNS, stage.namespace, "done")
        while True:
            run = await stage.client.patch(RUNS, run, {"metadata": {"annotations": {"at": str(time.time())}}})
            await asyncio.sleep(0.1)

    for count in (1, _OPEN_PAGES):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(change()), *(group.create_task(follow()) for _ in range(count))]
            await asyncio.sleep(5)
            times = [await asyncio.sleep(0.5, (await _timed(session, "/runs"))[0]) for _ in range(_SAMPLES)]
            report.figure(f"{count} open pages: the API server's watches of saga kinds", await _watches(stage))
            report.figure(f"{count} open pages: the newest runs meanwhile, ms", statistics.median(times))
            for task in tasks:
                task.cancel()


async def measure(stage, report):
    pages = await _live_runs(stage)
    with postgres() as server:
        await asyncio.to_thread(archives.fill, dsn := server.database(), ARCHIVED)
        await stage.quiet()
        start = time.perf_counter()
        with ui_server.process("ui", "--listen=127.0.0.1:0", env={"SAGA_ARCHIVE": dsn}) as ui:
            address = URL((await asyncio.to_thread(ui.stdout.readline)).strip())
            async with aiohttp.ClientSession(address.origin(), cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
                while (await session.get("/readyz")).status != 200:
                    await asyncio.sleep(0.1)
                report.figure(f"from a start until {LIVE:,} runs are read, s", time.perf_counter() - start)
                await session.get(address.path_qs, allow_redirects=False)
                for title, where in pages.items():
                    first, *later = [(await _timed(session, where))[0] for _ in range(1 + _SAMPLES)]
                    report.figure(f"{title}: the first time, ms", first)
                    report.figure(f"{title}: from then on, ms", statistics.median(later))
                await _open_pages(stage, report, session)
            status = Path(f"/proc/{ui.pid}/status").read_text()
            report.figure("peak memory, MB", int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6)
