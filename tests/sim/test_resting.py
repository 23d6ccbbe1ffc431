"""Settled runs that the operator no longer holds are still undone, expired and kept apart."""

import asyncio
from collections import Counter

from saga_operator.api import names
from saga_operator.executors.attempts import Answered
from saga_operator.executors.http.driver import HttpDriver
from saga_operator.kube.api import ACTIONS, CORE_EVENTS, EVENTS, REVISIONS, RUNS, SAGAS
from saga_operator.runtime.controller import Controller
from saga_operator.runtime.settings import Settings
from tests.sim import clock
from tests.sim.replica import Connection
from tests.sim.server import Server

NAP = {"id": "nap", "kind": "wait", "duration": "1s"}
FAN = {"saga_name": "child", "saga_version": "1", "items_from": "$.input.items", "result_from": "$.input"}


class Rig(Connection):
    """A server and an operator with no faults but those that a test puts in."""

    def __init__(self):
        super().__init__(Server())
        self.server, self.listed = self._server, Counter()

    def start(self, **settings):
        controller = Controller(self, Settings(**settings), clock.now)
        for kind in controller.store.tables:
            for scope in controller.store.settings.scopes:
                controller.sync.began(kind, scope)

        def tell(kind, old, new):
            if kind in controller.store.tables:
                clock.later(0.001, lambda: controller.sync.changed(kind, new or old, deleted=new is None))

        self.server.watchers[:] = [tell]
        self.controller, self.task = controller, asyncio.create_task(controller.run())

    async def list(self, kind, namespace, **options):
        found = await super().list(kind, namespace, **options)
        self.listed[kind] += len(found)
        return found

    def add(self, kind, name, namespace="shop", **spec):
        return self.server.create(kind, kind.new(namespace, name) | {"spec": spec})

    def saga(self, name, *steps, **spec):
        self.add(SAGAS, name, version="1", steps=list(steps), **spec)

    def run(self, name, saga, namespace="shop", **given):
        return self.add(RUNS, name, namespace, saga_name=saga, saga_version="1", input=given)

    def status(self, name, namespace="shop"):
        return self.server.get(RUNS, namespace, name)["status"]

    def family(self, *later):
        kept = {"id": "work", "http": {"service": "s"}, "compensation": {"none": "why"}}
        self.saga("child", kept)
        join = {"id": "all", "kind": "join_sagas", "join": {"spawn_step_id": "fan"}}
        self.saga("parent", {"id": "fan", "kind": "spawn_sagas", "spawn": FAN}, join, *later)
        self.run("parent", "parent", items=[{"id": "a"}])


def story(test):
    def run(monkeypatch):
        async def succeed(_, request):
            return Answered(request.send.name, 200, {})

        monkeypatch.setattr(HttpDriver, "attempt", succeed)
        clock.simulate(test(Rig()))

    return run


@story
async def test_a_parent_hears_of_a_child_that_goes_just_as_its_undo_begins(rig):
    rig.family()
    rig.start()
    await asyncio.sleep(10)
    (child,) = (run for run in rig.server.list(RUNS) if "parent" in run["spec"])
    patch = rig.patch

    async def delete_first(*arguments):
        rig.server.delete(RUNS, child)
        await asyncio.sleep(1)
        return await patch(*arguments)

    rig.patch = delete_first
    rig.add(ACTIONS, "undo", run="parent", action="undo", by="ann")
    await asyncio.sleep(10)
    assert (rig.status("parent")["phase"], rig.status("parent")["reason"]) == ("FAILED", "CHILD_NEEDS_ATTENTION")


@story
async def test_a_long_ttl_ends_for_a_run_under_its_usual_name_and_for_a_displaced_one(rig):
    rig.saga("order", NAP, ttl="1h", trigger={"event": "Placed", "key": "$.data.key"})
    rig.run(squatter := names.triggered_run_name("order", "1"), "order")
    rig.start()
    for key in "12":
        rig.add(EVENTS, f"event-{key}", id=key, source="shop", type="Placed", data={"key": key})
    await asyncio.sleep(3500)
    assert len(rig.server.list(RUNS)) == 3
    await asyncio.sleep(110)
    assert [run["metadata"]["name"] for run in rig.server.list(RUNS)] == [squatter]


@story
async def test_a_status_from_a_later_release_is_warned_of_and_keeps_its_plan_and_stops_nothing(rig):
    rig.saga("long", NAP | {"duration": "9d"})
    run = rig.run("later", "long")
    rig.start()
    await asyncio.sleep(5)
    status = rig.status("later")
    status = status | {"format": 3, "steps": [status["steps"][0] | {"phase": "PAUSED"}]}
    rig.task.cancel()
    rig.server.watchers.clear()
    rig.server.put_status(RUNS, rig.server.latest(RUNS, run), status)
    rig.start(plan_retention=60)
    await asyncio.sleep(300)
    rig.controller.sync.began(RUNS, None)
    await asyncio.sleep(5)
    assert not rig.task.done() and rig.status("later") == status and rig.server.list(REVISIONS)
    assert [event["reason"] for event in rig.server.list(CORE_EVENTS)] == ["OperatorError"]


@story
async def test_a_regular_sweep_lists_no_settled_run_not_even_a_waiting_parents_child(rig):
    rig.family(NAP | {"duration": "1d"})
    rig.run("done", "child")
    rig.start()
    await asyncio.sleep(10)
    rig.listed.clear()
    await asyncio.sleep(5 * 120)
    assert rig.listed[RUNS] == 5


@story
async def test_no_namespace_waits_for_the_history_of_others(rig):
    listing = rig.list

    async def slowly(kind, namespace, **options):
        await asyncio.sleep(60 * ("!=RUNNING" in options.get("fields", "")))
        return await listing(kind, namespace, **options)

    rig.list = slowly
    rig.saga("quick", NAP)
    rig.run("new", "quick")
    rig.start(namespaces=("a", "b", "c", "d", "shop"))
    await asyncio.sleep(5)
    assert rig.status("new")["phase"] == "COMPLETED"


@story
async def test_an_item_drops_the_finalizer_that_it_took_just_as_its_list_let_go(rig):
    step = {"id": "work", "http": {"service": "s"}, "compensation": {"http": {"service": "s"}}}
    rig.saga("many", {"id": "each", "kind": "for_each", "items": {"value": ["a"]}, "steps": [step]})
    rig.run("many", "many")
    rig.start()
    await asyncio.sleep(10)
    parts = {run["spec"].get("parent", {}).get("part"): run for run in rig.server.list(RUNS)}
    patch, taking = rig.patch, asyncio.Event()

    async def crossing(kind, current, changes):
        if current["metadata"]["name"] == parts["item"]["metadata"]["name"]:
            taking.set()
            await asyncio.sleep(5)
        await taking.wait()
        return await patch(kind, current, changes)

    rig.patch = crossing
    rig.server.patch(RUNS, parts["list"], {"metadata": {"finalizers": [names.FINALIZER]}})
    await asyncio.sleep(30)
    assert taking.is_set() and [run["metadata"]["finalizers"] for run in rig.server.list(RUNS)] == [[], [], []]
