"""An operator process: the real controller, behind a connection that fails in every way."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import partial

from saga_operator.engine.facts import Policy
from saga_operator.executors.http.driver import HttpDriver
from saga_operator.executors.kubernetes.driver import KubernetesDriver
from saga_operator.executors.publish.driver import PublishDriver
from saga_operator.kube.api import EVENTS, JOBS, NAMESPACES, RUNS, SERVICES, ApiError
from saga_operator.runtime.controller import Controller
from saga_operator.runtime.settings import Settings
from tests.sim import broker
from tests.sim.account import REQUEST, Account
from tests.sim.clock import elapsed, later, now

SETTINGS = Settings(Policy(definition_wait=200, stop_bound=20), workers=3, sweep_interval=90, whole_sweep=3)
LATEST = 12  # how late a request can land


class Connection:
    """Implements `Cluster` on the in-memory server."""

    def __init__(self, server, trouble=None, crash=None, stop=None, objects=None):
        self._server, self._trouble, self._crash, self._stop = server, trouble, crash, stop
        self._objects = objects
        self.writes = 0
        self.wakes_at = 0

    async def may_pause(self, fault="operator paused"):
        """A paused operator hears nothing, and then goes on from what it knew."""
        if self._trouble.strikes(fault):
            self.wakes_at = max(self.wakes_at, elapsed() + self._trouble.wire.uniform(0, 90))
        while (rest := self.wakes_at - elapsed()) > 1e-6:
            await asyncio.sleep(rest)

    async def read(self, method, *arguments, **options):
        if (trouble := self._trouble) is None:
            return method(*arguments, **options)
        await asyncio.sleep(trouble.latency())
        if trouble.strikes("read fails"):
            raise ApiError(trouble.wire.choice([0, 429, 503]), "injected")
        result = method(*arguments, **options)
        await self.may_pause()
        return result

    async def write(self, method, kind, *arguments, within=LATEST, **options):
        self.writes += 1
        trouble = self._trouble
        if trouble is None:
            return method(kind, *arguments, **options)

        def land():
            with suppress(ApiError):
                method(kind, *arguments, **options)

        await asyncio.sleep(trouble.latency())
        if trouble.strikes("operator told to stop"):
            self._stop()
        if trouble.strikes("crash before a write"):
            await self._crash()
        if trouble.strikes("write refused"):
            raise ApiError(trouble.wire.choice([401, 409, 429]), "injected")
        if method == self._server.create and kind in (RUNS, JOBS) and trouble.strikes("quota"):
            raise ApiError(403, "exceeded quota")
        if trouble.strikes("write lands late"):
            later(trouble.wire.uniform(0, within), land)
            if trouble.wire.random() < 0.5:
                await self._crash()
            raise ApiError(0, "injected")
        if within > LATEST and trouble.strikes("slow change"):
            # It lands even if its sender has given up.
            landing = later(delay := trouble.wire.uniform(0, within), land)
            await asyncio.sleep(delay * 0.99)
            landing.cancel()
        result = method(kind, *arguments, **options)
        if trouble.strikes("crash after a write"):
            await self._crash()
        if trouble.strikes("write lands but reports failure"):
            raise ApiError(500, "injected")
        if trouble.strikes("slow answer"):
            await asyncio.sleep(trouble.wire.uniform(0, LATEST))
        await self.may_pause()
        return result

    async def account(self, namespace, name):
        return Account(self, self._objects, self._trouble)

    async def get(self, kind, namespace, name):
        if kind is SERVICES:
            return {"spec": {"clusterIP": "192.0.2.1", "ports": [{"port": 80}]}}
        return {"metadata": {}} if kind is NAMESPACES else await self.read(self._server.get, kind, namespace, name)

    async def list(self, kind, namespace, **options):
        return await self.read(self._server.list, kind, namespace, **options)

    async def each(self, kind, namespace, cached=False, **options):
        for obj in await self.list(kind, namespace, **options):
            yield obj

    async def version(self, kind, namespace):
        return await self.read(lambda: self._server.version)

    async def create(self, kind, body):
        return await self.write(self._server.create, kind, body)

    async def replace(self, kind, body):
        return await self.write(self._server.replace, kind, body)

    async def put_status(self, kind, current, status):
        return await self.write(self._server.put_status, kind, current, status)

    async def patch(self, kind, current, changes):
        return await self.write(self._server.patch, kind, current, changes)

    async def delete(self, kind, current, **options):
        return await self.write(self._server.delete, kind, current, **options)


class Replica:
    def __init__(self, server, trouble, steps, objects):
        self._server, self._trouble, self._steps, self._objects = server, trouble, steps, objects
        # With no room for recent bodies, whatever is not in use has to be read again, as on a busy operator.
        tight = {"requests_per_service": trouble.wire.choice([1, 2, 64]), "recent": trouble.wire.choice([0, 10**7])}
        self._settings = replace(SETTINGS, **tight)
        self._task = self._stopping = None
        self.up = True
        server.watchers.append(self._notice)
        self._start()

    def _start(self):
        if not self.up:
            return
        connection = Connection(self._server, self._trouble, self._crash, self._stop, self._objects)
        steps = self._steps

        class Http(HttpDriver):
            def __init__(self, store):
                super().__init__(store)
                self._sender.send = steps and steps.poll

            async def _send(self, request):
                answer = await (steps.request if request.run.lane is None else steps.receivers.request)(request)
                return answer, f"/work/{request.send.command_id}" if request.send.task.http.poll else None

        class Kubernetes(KubernetesDriver):
            async def attempt(self, request):
                REQUEST.set(request)
                steps.begins(request)
                return await super().attempt(request)

            async def note(self, request, note):
                await super().note(request, note)
                await connection.may_pause("operator paused after a snapshot")

        class Publish(PublishDriver):
            async def attempt(self, request):
                REQUEST.set(request)
                return await super().attempt(request)

        async def run(controller):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(controller.run())
                tasks.create_task(controller.store.keys.guard())

        self._connection = connection
        drivers = {"http": Http, "kubernetes": Kubernetes, "publish": Publish}
        self._controller = Controller(connection, self._settings, now, drivers)
        self._controller.store.brokers.client = partial(broker.Client, steps)
        self._streams = {kind: deque() for kind in self._controller.store.tables}
        self._task = asyncio.create_task(run(self._controller))
        for kind in self._streams:
            self._controller.sync.began(kind, None)

    def _stop(self):
        async def close():
            await self._controller.drain()
            self.kill()

        self._stopping = self._stopping or asyncio.create_task(close())

    def kill(self):
        if self._stopping:
            self._stopping.cancel()
            self._stopping = None
        if self._task:
            self._task.cancel()
            self._task = None
            later(self._trouble.wire.choice([0.1, 1, 5, 40]), self._start)

    @property
    def paused(self):
        return self._task and self._connection.wakes_at > elapsed()

    def retire(self):
        self.up = False
        self.kill()

    async def _crash(self):
        self.kill()
        await asyncio.Future()

    def _notice(self, kind, old, new):
        trouble = self._trouble
        if self._task is None or kind not in self._streams:
            return
        if trouble.strikes("watch misses an event"):
            # A real watch that has had a gap begins again, before it brings more. The order of events rests on that.
            if kind is EVENTS or trouble.wire.random() < 0.5:
                self._controller.sync.began(kind, None)
            return
        stream = self._streams[kind]
        lag = trouble.wire.uniform(0, 30) if trouble.strikes("watch stalls") else trouble.latency()
        # One kind's events keep their order; those of different kinds do not.
        due = max(elapsed() + lag, self._connection.wakes_at, stream[-1][0] if stream else 0)
        stream.append((due, new or old, new is None))
        later(due - elapsed(), self._deliver, self._controller, kind, stream)
        if old and trouble.strikes("watch repeats an old event"):
            later(trouble.wire.uniform(0, 60), self._controller.sync.changed, kind, old)

    def _deliver(self, controller, kind, stream):
        _, obj, deleted = stream.popleft()
        if self._task and controller is self._controller:
            controller.sync.changed(kind, obj, deleted=deleted)
