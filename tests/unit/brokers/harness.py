"""The real controller and real brokers, on the simulation's API server, whose watches and writes a test can hold up."""

import asyncio
import functools
import logging
from base64 import b64encode
from datetime import UTC, datetime
from unittest.mock import patch

from saga_operator.api import names
from saga_operator.kube.api import CONNECTIONS, CORE_EVENTS, EVENTS, PODS, RUNS, SAGAS, SECRETS, SERVICES
from saga_operator.runtime.controller import Controller
from saga_operator.runtime.settings import Settings
from tests.sim import replica, server
from tests.support.lab import unique

NAMESPACE = "shop"


def now():
    return datetime.now(UTC)


async def until(probe, what=""):
    try:
        async with asyncio.timeout(90):
            while not (value := probe()):
                await asyncio.sleep(0.02)
    except TimeoutError:
        raise AssertionError(f"gave up waiting for {what() if callable(what) else what or probe}") from None
    return value


class _Api(replica.Connection):
    def __init__(self, cluster):
        super().__init__(cluster.api)
        self._cluster = cluster

    async def get(self, kind, namespace, name):
        return self._server.get(kind, namespace, name) if kind is SERVICES else await super().get(kind, namespace, name)

    async def create(self, kind, body):
        if kind is EVENTS:
            await self._cluster.before_storing(body["spec"])
        return await super().create(kind, body)


class Cluster:
    def __init__(self):
        self.api, self.allowed, self.controller, self._task = server.Server(), [], None, None
        # The kinds whose watch brings nothing.
        self.unwatched = {PODS}
        self.api.watchers.append(self._notice)

    async def before_storing(self, spec):
        pass

    def _notice(self, kind, old, new):
        if self._task and kind in self.controller.store.tables and kind not in self.unwatched:
            changed = functools.partial(self.controller.sync.changed, kind, new or old, deleted=new is None)
            asyncio.get_running_loop().call_soon(changed)

    def start(self, *buses):
        self.allowed += [server for bus in buses for server in bus.servers]
        self.controller = Controller(_Api(self), Settings(allowed_brokers=tuple(self.allowed), workers=4), now)
        self._task = asyncio.gather(self.controller.run(), self.controller.store.keys.guard(), return_exceptions=True)
        for kind in self.controller.store.tables:
            self.controller.sync.began(kind, None)

    async def kill(self):
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def create(self, kind, name=None, namespace=NAMESPACE, metadata=None, **fields):
        name = name or unique("it")
        self.api.create(kind, kind.new(namespace, name, **metadata or {}) | fields)
        return name

    def get(self, kind, name, namespace=NAMESPACE):
        return self.api.get(kind, namespace, name)

    def edit(self, kind, name, spec):
        old = self.get(kind, name)
        self.api.change(kind, old, {"spec": spec, "metadata": {"generation": old["metadata"]["generation"] + 1}})

    def secret(self, text):
        name = self.create(
            SECRETS, metadata={"labels": {names.HTTP_SECRET: "true"}}, data={"it": b64encode(text.encode()).decode()}
        )
        return {"name": name, "key": "it"}

    def connection(self, bus, *subscribe, name=None, namespace=NAMESPACE, **fields):
        spec = {
            "servers": bus.servers,
            "subscribe": [{"topic": one} if isinstance(one, str) else one for one in subscribe],
        }
        return self.create(CONNECTIONS, name, namespace, spec={bus.kind: spec | fields})

    async def finding(self, name, reason="Ready", namespace=NAMESPACE):
        def probe():
            obj = self.get(CONNECTIONS, name, namespace)
            ready = (
                obj["status"]["observedGeneration"] == obj["metadata"]["generation"] and obj["status"]["conditions"][0]
            )
            return ready and ready["reason"] == reason and ready

        found = await until(probe, lambda: f"{reason}: {self.get(CONNECTIONS, name, namespace)['status']}")
        assert found["status"] == str(reason == "Ready")
        return found.get("message", "")

    async def connected(self, bus, *subscribe, **fields):
        await self.finding(name := self.connection(bus, *subscribe, **fields))
        return name

    def subscription(self, name):
        return self.get(CONNECTIONS, name)["status"]["subscriptions"][0]

    def outcomes(self, name):
        store = self.controller.store
        return store.brokers.links[store.connections.key(NAMESPACE, name)].subscriptions[0].outcomes

    def saga(self, *steps, namespace=NAMESPACE, **spec):
        return self.create(SAGAS, namespace=namespace, spec={"version": "1", "steps": list(steps)} | spec)

    def wanting(self, *types, namespace=NAMESPACE):
        """A saga that gives these types a use, in order."""
        reply = {"success": list(types), "match": {"event": "$.data.n", "equals": {"value": 1}}}
        return self.saga({"id": "wait", "kind": "wait", "reply": reply}, namespace=namespace)

    def run(self, saga, **input):
        return self.create(RUNS, spec={"saga_name": saga, "saga_version": "1", "input": input})

    async def status(self, run, **wanted):
        def probe():
            return wanted.items() <= (status := self.get(RUNS, run)["status"]).items() and status

        return await until(probe, lambda: f"{wanted}: {self.get(RUNS, run)['status']}")

    def events(self, namespace=NAMESPACE):
        """In the order stored."""
        return [event["spec"] for event in self.api.list(EVENTS, namespace)]

    async def stored(self, count, namespace=NAMESPACE):
        await until(lambda: len(self.events(namespace)) >= count, lambda: f"{count} events: {self.events()[-3:]}")
        return self.events(namespace)

    def warnings(self, reason):
        return [event["message"] for event in self.api.list(CORE_EVENTS) if event["reason"] == reason]


def in_cluster(test):
    """For an async test that takes the fixture `cluster`."""

    @functools.wraps(test)
    def run(*, cluster, **fixtures):
        crashes = []

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, context: crashes.append(context))
            try:
                await test(cluster=cluster, **fixtures)
            finally:
                await cluster.kill()

        handler = logging.Handler()
        handler.emit = lambda record: record.exc_info and crashes.append(logging.Formatter().format(record))
        logging.getLogger("saga_operator").addHandler(handler)
        try:
            with patch.object(server, "stamp", lambda: f"{now():%Y-%m-%dT%H:%M:%SZ}"):
                asyncio.run(main())
        finally:
            logging.getLogger("saga_operator").removeHandler(handler)
        assert not crashes, crashes

    return run
