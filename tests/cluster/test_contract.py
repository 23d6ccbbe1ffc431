"""The same expectations of the simulation's cluster and of the real one, so that the fake cannot drift."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from saga_operator.api import names
from saga_operator.executors.attempts import Absent, Answered, Broken, Running, Vanished
from saga_operator.executors.job.driver import manifests, pods
from saga_operator.executors.job.driver.tables import slim
from saga_operator.kube import api
from saga_operator.kube.api import EVENTS, JOBS, LEASES, PODS, RUNS, ApiError, deleting, owner_reference, selector
from saga_operator.kube.client import Client, path
from tests.sim import clock, replica
from tests.sim.node import Node
from tests.sim.server import Server
from tests.support.lab import IMAGE, admin, unique

SPEC = {"saga_name": "a", "saga_version": "1"}


class Script:
    """Understands `exit N` and `sleep N`."""

    def __init__(self, job):
        verb, number = job["spec"]["template"]["spec"]["containers"][0]["command"][-1].split()
        self.seconds, self._code = (int(number), 0) if verb == "sleep" else (0.1, int(number))

    def finish(self):
        return self._code, ""

    def kill(self):
        pass


async def in_memory(test, namespace):
    server = Server()
    Node(server, random.Random(0), Script)

    async def cascade(kind, obj, policy):
        server.delete(kind, obj, cascade=policy)

    await test(SimpleNamespace(api=replica.Connection(server), namespace=namespace, cascade=cascade))


async def for_real(test, namespace):
    from saga_operator.kube.connection import Connection

    connection = await Connection.load()
    async with Client(connection) as client:

        async def cascade(kind, obj, policy):
            await client.call("DELETE", path(kind, namespace, obj["metadata"]["name"]), {"propagationPolicy": policy})

        await test(SimpleNamespace(api=client, namespace=namespace, cascade=cascade))


@pytest.fixture(params=["memory", "real"])
def on(request, cluster):
    namespace = unique("contract")
    if request.param == "memory":
        yield lambda test: clock.simulate(in_memory(test, namespace))
        return
    admin().request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    yield lambda test: asyncio.run(for_real(test, namespace))
    admin().request("DELETE", f"/api/v1/namespaces/{namespace}")


def on_both(test):
    def run(on):
        on(test)

    return run


async def make(c, name="a", **metadata):
    return await c.api.create(RUNS, RUNS.new(c.namespace, name, **metadata) | {"spec": SPEC, "status": {"stop": 1}})


async def fails(request):
    with pytest.raises(ApiError) as caught:
        await request
    return caught.value


async def until(probe):
    async with asyncio.timeout(120):
        while not (value := await probe()):
            await asyncio.sleep(0.1)
    return value


async def becomes(c, kind, name, fits):
    async def probe():
        return fits(await c.api.get(kind, c.namespace, name))

    await until(probe)


@on_both
async def test_create_drops_the_status_and_refuses_a_second(c):
    run = await make(c)
    assert (run["status"], run["metadata"]["generation"]) == ({"observedGeneration": -1}, 1)
    assert api.created(run).microsecond == 0
    assert (await fails(make(c))).exists
    assert await c.api.get(RUNS, c.namespace, "other") is None


@on_both
async def test_writes_are_guarded_by_the_resource_version(c):
    old = await make(c)
    status = {"observedGeneration": 1, "output": {"a": None}}
    new = await c.api.put_status(RUNS, old, status)
    assert (new["status"], new["spec"], new["metadata"]["generation"]) == (status, SPEC, 1)
    assert int(new["metadata"]["resourceVersion"]) > int(old["metadata"]["resourceVersion"])
    assert (await c.api.put_status(RUNS, new, status))["metadata"]["resourceVersion"] == new["metadata"][
        "resourceVersion"
    ]
    labels = {"metadata": {"labels": {"a": "b"}}}
    for stale in (
        c.api.put_status(RUNS, old, {}),
        c.api.patch(RUNS, old, labels),
        c.api.delete(RUNS, old, unchanged=True),
    ):
        error = await fails(stale)
        assert error.conflict and not error.exists and not error.may_have_landed


@on_both
async def test_an_object_made_again_is_another_object(c):
    first = await make(c)
    await c.api.delete(RUNS, first)
    await c.api.delete(RUNS, first)
    # Kubernetes 1.31 calls it a conflict. The operator reads the object again after either.
    assert (await fails(c.api.put_status(RUNS, first, {}))).status in (404, 409)
    second = await make(c)
    await c.api.delete(RUNS, first)
    assert (await fails(c.api.put_status(RUNS, first, {}))).conflict
    assert (
        (await c.api.get(RUNS, c.namespace, "a"))["metadata"]["uid"]
        == second["metadata"]["uid"]
        != first["metadata"]["uid"]
    )


@on_both
async def test_a_lease_is_replaced_only_at_its_latest_version(c):
    lease = await c.api.create(LEASES, LEASES.new(c.namespace, "a") | {"spec": {"holderIdentity": "one"}})
    assert (await c.api.replace(LEASES, lease | {"spec": {"holderIdentity": "two"}}))["spec"] == {
        "holderIdentity": "two"
    }
    assert (await fails(c.api.replace(LEASES, lease | {"spec": {"holderIdentity": "three"}}))).conflict


@on_both
async def test_a_finalizer_holds_an_object_and_none_can_be_added_then(c):
    await c.api.delete(RUNS, await make(c, finalizers=[names.FINALIZER]))
    held = await c.api.get(RUNS, c.namespace, "a")
    assert deleting(held) and held["metadata"]["generation"] == 2
    assert (await fails(c.api.patch(RUNS, held, {"metadata": {"finalizers": [names.FINALIZER, "a.dev/b"]}}))).invalid
    await c.api.patch(RUNS, held, {"metadata": {"finalizers": []}})
    assert await c.api.get(RUNS, c.namespace, "a") is None


@on_both
async def test_lists_select_by_label_and_field(c):
    for name, kind, labels in (("a", "x,y=z", {"k": "1"}), ("b", "x", {"k": "2"}), ("c", "x", {})):
        spec = {"id": name, "source": "s", "type": kind}
        await c.api.create(EVENTS, EVENTS.new(c.namespace, name, labels=labels) | {"spec": spec})

    async def listed(**options):
        return [one["metadata"]["name"] for one in await c.api.list(EVENTS, c.namespace, **options)]

    assert (await listed(labels="k"), await listed(labels="k=2")) == (["a", "b"], ["b"])
    assert (await listed(fields=selector(spec__type="x,y=z")), await listed(fields="spec.type=x")) == (
        ["a"],
        ["b", "c"],
    )
    assert set((await c.api.list(EVENTS, c.namespace, metadata_only=True))[0]) == {"apiVersion", "kind", "metadata"}


@pytest.mark.parametrize("policy", ["Background", "Foreground", "Orphan"])
def test_each_cascade_treats_a_child_its_own_way(on, policy):
    async def test(c):
        parent = await make(c, finalizers=[names.FINALIZER])
        # Or the garbage collector may let go of the parent first, and then spare the child.
        owner = owner_reference(RUNS, "a", parent["metadata"]["uid"]) | {"blockOwnerDeletion": True}
        await make(c, "child", ownerReferences=[owner])
        await c.cascade(RUNS, parent, policy)
        await becomes(c, RUNS, "a", lambda run: run["metadata"]["finalizers"] == [names.FINALIZER])
        if policy == "Foreground":
            await becomes(c, RUNS, "child", lambda run: run is None)
        else:
            child = await c.api.get(RUNS, c.namespace, "child")
            assert ("ownerReferences" in child["metadata"]) == (policy == "Background")
        await c.api.patch(RUNS, await c.api.get(RUNS, c.namespace, "a"), {"metadata": {"finalizers": []}})
        await becomes(c, RUNS, "child", lambda run: (run is not None) == (policy == "Orphan"))

    on(test)


def job(c, script):
    meta = {"labels": {names.RUN_UID: "none"}, "annotations": {names.RUN_NAME: "none"}}
    container = {"name": "step", "image": IMAGE, "command": ["sh", "-c", script]}
    pod = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    spec = {"backoffLimit": 0, "podReplacementPolicy": "Failed", "template": {"metadata": meta, "spec": pod}}
    return JOBS.new(c.namespace, "a", annotations={}) | {"spec": spec}


async def reads_as(c, seen, *, started=False):
    async def probe():
        found = [slim(pod) for pod in await c.api.list(PODS, c.namespace)]
        attempt = pods.read_attempt("a", await c.api.get(JOBS, c.namespace, "a"), found, None)
        return type(attempt) is seen and (not started or any(map(pods.has_started, found))) and attempt

    return await until(probe)


@on_both
async def test_a_job_that_exits_is_answered(c):
    await c.api.create(JOBS, job(c, "exit 65"))
    assert (await reads_as(c, Answered)).code == 65


@pytest.mark.parametrize("how", ["deadline", "delete"])
def test_a_pod_that_is_stopped_gives_no_answer(on, how):
    async def test(c):
        await c.api.create(JOBS, job(c, "sleep 300"))
        await reads_as(c, Running, started=True)
        (pod,) = await c.api.list(PODS, c.namespace)
        if how == "deadline":
            await c.api.patch(PODS, pod, {"spec": {"activeDeadlineSeconds": 1}})
            assert (await reads_as(c, Broken)).reason == "Stopped"
        else:
            await c.api.delete(PODS, pod)
            assert (await reads_as(c, Vanished)).reason == "PodLost"

    on(test)


@on_both
async def test_a_fence_holds_its_name_and_makes_no_pod(c):
    await reads_as(c, Absent)
    await c.api.create(JOBS, manifests.as_fence(job(c, "exit 0"), seen=False))
    assert (await fails(c.api.create(JOBS, job(c, "exit 0")))).exists
    assert not (await reads_as(c, Vanished)).counts
