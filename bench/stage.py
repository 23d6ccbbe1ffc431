"""What the measurements share: a namespace with an operator, an empty HTTP service, and watches."""

import asyncio
import os
import random
import re
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import ClientTimeout, web
from yarl import URL

from saga_operator.kube.api import JOBS, PODS, RUNS, SAGAS
from saga_operator.kube.client import Client, path
from saga_operator.kube.connection import Connection
from saga_operator.kube.watching import event
from tests.support.chart import as_list, render
from tests.support.lab import HOST, IMAGE, Lab, sh, unique

JOB = {"job": {"image": IMAGE, "command": ["true"]}}
HTTP = {"http": {"service": "empty"}}


async def out_of_step():
    """The kubelet looks at its pods once a second, and a wait for pods to go falls in step with it."""
    await asyncio.sleep(random.random())


def steps(call, count):
    return [{"id": f"s{index}", **call, "compensation": call} for index in range(count)]


async def timed(work):
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def each(action, items, at_once=32):
    items = iter(items)

    async def work():
        for item in items:
            await action(item)

    await asyncio.gather(*(work() for _ in range(at_once)))


class Stage:
    runs, sagas = RUNS, SAGAS

    def __init__(self, lab, client, service, busy):
        self.lab, self.client, self.namespace, self.service, self.busy = lab, client, lab.namespace, service, busy

    async def create(self, kind, name, metadata=None, **fields):
        return await self.client.create(kind, kind.new(self.namespace, name, **metadata or {}) | fields)

    @asynccontextmanager
    async def watching(self, kind, key, namespace=None, **query):
        """Yields `future(k)`, which is done once an object arrives whose `key(object)` is k."""
        futures = {}

        def future(name):
            return futures.setdefault(name, asyncio.get_running_loop().create_future())

        def watch(since):
            params = {"watch": "1", "resourceVersion": since, **query}
            options = {"params": params, "read_bufsize": 2**21, "raise_for_status": True}
            return self.client.session.get(self.client.server + where, timeout=ClientTimeout(), **options)

        async def follow(response, since):
            while True:
                async with response:
                    async for line in response.content:
                        _, obj = event(line)
                        since = obj["metadata"]["resourceVersion"]
                        if (name := key(obj)) and not future(name).done():
                            future(name).set_result(None)
                # The API server ends a watch that falls behind.
                response = await watch(since)

        where = path(kind, namespace or self.namespace)
        since = (await self.client.call("GET", where, limit="1"))["metadata"]["resourceVersion"]
        async with watch(since) as response, asyncio.timeout(900), asyncio.TaskGroup() as tasks:
            follower = tasks.create_task(follow(response, since))
            yield future
            follower.cancel()

    def completions(self, end="COMPLETED"):
        return self.watching(self.runs, lambda run: run["metadata"]["name"], fieldSelector=f"status.phase={end}")

    @asynccontextmanager
    async def written(self):
        """Yields every version of a run stored since, as a watch tells it, and ends when no more come."""
        client, where, text = self.client, path(RUNS, self.namespace), bytearray()
        since = (await client.call("GET", where, limit="1"))["metadata"]["resourceVersion"]

        async def read(response):
            async for chunk in response.content.iter_any():
                text.extend(chunk)
            raise RuntimeError("the watch fell behind")

        params = {"watch": "1", "resourceVersion": since}
        async with (
            client.session.get(client.server + where, params=params, timeout=ClientTimeout()) as response,
            asyncio.TaskGroup() as tasks,
        ):
            reading, length = tasks.create_task(read(response)), None
            yield text
            while len(text) != length:
                length = len(text)
                await asyncio.sleep(1)
            reading.cancel()

    @asynccontextmanager
    async def serving(self, name, handle):
        """Yields a step's call to a Service that `handle` answers."""
        async with _server(handle) as port:
            self.lab.expose(name, port)
            yield {"http": {"service": name}}

    async def saga(self, listed, **spec):
        name = unique("saga")
        await self.create(self.sagas, name, spec={"version": "1", "steps": listed} | spec)
        while not (conditions := (await self.client.get(self.sagas, self.namespace, name))["status"].get("conditions")):
            await asyncio.sleep(0.05)
        assert conditions[0]["status"] == "True", conditions
        return name

    async def fan_out(self, call, **spawn):
        child = {"saga_name": await self.saga(steps(call, 1)), "saga_version": "1"}
        spawn |= child | {"items_from": "$.input.items", "result_from": "$.steps.s0.output.data"}
        join = {"spawn_step_id": "fan", "min_success": "all"}
        return await self.saga(
            [{"id": "fan", "kind": "spawn_sagas", "spawn": spawn}, {"id": "all", "kind": "join_sagas", "join": join}]
        )

    async def start(self, saga, name, input=None):
        await self.create(self.runs, name, spec={"saga_name": saga, "saga_version": "1", "input": input or {}})

    async def run(self, saga, count=1, input=None, end="COMPLETED", named=False):
        """Seconds from the first create until `count` runs have come to that end. Unless `named`, as by `saga run`."""
        spec, names = {"saga_name": saga, "saga_version": "1", "input": input or {}}, []
        prefix = unique("run")

        async def start(index):
            meta = {"name": f"{prefix}-{index}"} if named else {"generateName": f"{prefix}-{index}-"}
            body = self.runs.new(self.namespace, "") | {"metadata": meta | {"namespace": self.namespace}, "spec": spec}
            names.append((await self.client.create(self.runs, body))["metadata"]["name"])

        async def work():
            await each(start, range(count))
            await asyncio.gather(*map(completed, names))

        async with self.completions(end) as completed:
            return await timed(work())

    async def cost(self, work):
        before = self.cpu()
        seconds = await work
        return {"time, s": seconds, "operator CPU, s": self.cpu() - before}

    async def settle(self):
        """Wait until the last measurement has stopped costing anything."""
        await self.client.raw("DELETE", path(JOBS, self.namespace), {"propagationPolicy": "Background"})
        while await self.client.list(PODS, self.namespace, metadata_only=True):
            await asyncio.sleep(0.5)
        await self.quiet()

    async def quiet(self):
        """Until the machine is at least three quarters idle."""
        if self.busy:
            await asyncio.sleep(2)
            return
        for _ in range(240):
            before = _idle_ticks()
            await asyncio.sleep(0.5)
            if _idle_ticks() - before > 0.75 * 0.5 * os.cpu_count() * os.sysconf("SC_CLK_TCK"):
                return
        raise RuntimeError("the machine is busy with something else; --busy measures all the same")

    def cpu(self):
        """The operator's CPU seconds so far."""
        tasks = Path(f"/proc/{self.lab.operator.process.pid}/task")
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks.iterdir()) / 1e9

    def memory(self, field):
        status = Path(f"/proc/{self.lab.operator.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6

    async def writes(self):
        """The API server's own count of writes to runs, plans, Jobs and Deployments, but for controllers' statuses."""
        total, counted = 0, r'resource="(sagaruns|controllerrevisions)"|resource="(jobs|deployments)".*subresource=""'
        for labels, count in re.findall(r"^apiserver_request_total{(.*)} (\S+)$", await self._metrics(), re.MULTILINE):
            ours = re.search(counted, labels)
            total += float(count) if ours and not re.search(r'verb="(GET|LIST|WATCH)"', labels) else 0
        return total

    async def _metrics(self):
        return (await self.client.raw("GET", "/metrics")).decode()


@asynccontextmanager
async def _server(handle):
    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0)
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _idle_ticks():
    return sum(map(int, Path("/proc/stat").read_text().split()[4:6]))


@asynccontextmanager
async def staged(busy=False):
    async def empty(request):
        await request.read()
        return web.json_response({})

    connection = await Connection.load()
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder), "--max-children", "256")
        policies = ("policy-actions", "policy-namespaces", "policy-runs", "policy-tests")
        sh(
            "kubectl",
            "apply",
            "-f-",
            input=as_list(render(*policies, release=lab.namespace, namespaces=[lab.namespace])),
        )
        try:
            async with _server(empty) as port, Client(connection) as client:
                lab.expose("empty", port)
                stage = Stage(lab, client, URL.build(scheme="http", host=HOST, port=port), busy)
                warm_up = await stage.saga(steps(HTTP, 1))
                await stage.quiet()  # a new CRD refuses watches for a moment
                await stage.run(warm_up)
                yield stage
        finally:
            # The cluster is thrown away afterwards, and deleting would load the next measurement.
            lab.operator.kill()
            lab.ledger.close()
