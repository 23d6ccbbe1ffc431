"""Three steps that each POST to the benchmark's service: on DBOS with PostgreSQL, on Restate, and on Temporal.

python -m bench.peers NAME URL reads a count on each line, runs that many at once, and prints the seconds.
Each peer writes to disk before it goes on, as etcd does.
"""

import asyncio
import logging
import os
import sys
import tempfile
import time
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta
from shutil import which

import aiohttp
import urllib3
from temporalio import activity, workflow

from tests.support.postgres import postgres
from tests.support.programs import Api, free_port, running

# As the operator's.
IN_FLIGHT = 64


@workflow.defn
class Three:
    @workflow.run
    async def run(self):
        for _ in range(3):
            await workflow.execute_activity("call", start_to_close_timeout=timedelta(minutes=10))


@asynccontextmanager
async def caller(url):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=IN_FLIGHT), raise_for_status=True) as session:

        async def call() -> dict:
            async with session.post(url, json={}) as answer:
                return await answer.json()

        yield call


@asynccontextmanager
async def temporal(folder, url):
    """Its development server, on SQLite, is the only one that comes as one program."""
    from temporalio.testing import WorkflowEnvironment
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    options = {"dev_server_database_filename": f"{folder}/temporal.db", "dev_server_log_level": "never"}
    async with (
        caller(url) as call,
        await WorkflowEnvironment.start_local(dev_server_existing_path=which("temporal"), **options) as server,
        Worker(
            server.client,
            task_queue="q",
            workflows=[Three],
            activities=[activity.defn(call)],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ),
    ):
        yield lambda: server.client.execute_workflow(Three.run, id=str(uuid.uuid4()), task_queue="q")


@asynccontextmanager
async def dbos(folder, url):
    from dbos import DBOS

    with postgres(fsync=True) as server:
        DBOS(config={"name": "bench", "system_database_url": server.database(), "log_level": "ERROR"})
        pool = urllib3.PoolManager(maxsize=IN_FLIGHT)

        @DBOS.step()
        def call():
            return pool.request("POST", url, json={}).json()

        @DBOS.workflow()
        def three():
            for _ in range(3):
                call()

        await asyncio.to_thread(DBOS.launch)
        yield lambda: asyncio.to_thread(three)
        await asyncio.to_thread(DBOS.destroy)


@asynccontextmanager
async def restate(folder, url):
    import restate
    from hypercorn import Config
    from hypercorn.asyncio import serve

    service, config, stop = restate.Service("bench"), Config(), asyncio.Event()
    own, ingress, admin = (f"127.0.0.1:{free_port()}" for _ in range(3))
    config.bind, config.loglevel = [own], "ERROR"
    # As Restate's manual has it.
    config.h2_max_concurrent_streams = config.keep_alive_max_requests = config.keep_alive_timeout = 2**31 - 1
    env = {"DO_NOT_TRACK": "1", "RESTATE_INGRESS__BIND_ADDRESS": ingress, "RESTATE_ADMIN__BIND_ADDRESS": admin}
    command = ["restate-server", "--base-dir", folder, "--bind-address", f"127.0.0.1:{free_port()}"]
    async with caller(url) as call, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:

        @service.handler()
        async def three(context: restate.Context):
            for number in range(3):
                await context.run_typed(f"call {number}", call)

        async def run():
            async with client.post(f"http://{ingress}/bench/three", skip_auto_headers=["Content-Type"]) as answer:
                answer.raise_for_status()
                await answer.read()

        served = asyncio.create_task(serve(restate.app([service]), config, shutdown_trigger=stop.wait))
        with running(command, api := Api(f"http://{admin}"), "/health", env=os.environ | env):
            await asyncio.to_thread(api.ask, "POST", "/deployments", {"uri": f"http://{own}"})
            yield run
        stop.set()
        await served


async def main(name, url):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        async with {"Temporal": temporal, "DBOS": dbos, "Restate": restate}[name](folder, url) as run:
            while line := await asyncio.to_thread(sys.stdin.readline):
                start = time.perf_counter()
                await asyncio.gather(*(run() for _ in range(int(line))))
                print("seconds", time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
