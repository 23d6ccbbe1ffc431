"""What more work costs on the real controller, in writes, bytes and calls, and in time on the virtual clock."""

import asyncio
from collections import Counter

from saga_operator.api import values
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Policy
from saga_operator.executors.attempts import Answered
from saga_operator.executors.http.driver import HttpDriver
from saga_operator.kube.api import RUNS
from saga_operator.runtime.runs import reconcile
from tests.sim import clock
from tests.sim.test_resting import FAN, Rig

WRITE = 0.004


def call(id, service="well", **fields):
    return {"id": id, "http": {"service": service}, "compensation": {"http": {"service": service}}} | fields


class Meter(Rig):
    """Each write takes a moment. `answer` plays the services."""

    def __init__(self):
        super().__init__()
        # By saga, but for `calls`, which is by service.
        self.passes, self.statuses, self.bytes, self.calls = Counter(), Counter(), Counter(), Counter()
        self.ended = {}

    async def write(self, *arguments, **options):
        await asyncio.sleep(WRITE)
        return await super().write(*arguments, **options)

    async def put_status(self, kind, current, status):
        stored = await super().put_status(kind, current, status)
        if kind is RUNS:
            saga = current["spec"]["saga_name"]
            self.statuses[saga] += 1
            self.bytes[saga] += values.size(status)
            if "finished_at" in status:
                self.ended.setdefault(current["metadata"]["name"], clock.elapsed())
        return stored

    async def answer(self, service, send):
        return Answered(send.name, 200, {})

    async def took(self, name, saga, **given):
        begun = clock.elapsed()
        self.run(name, saga, **given)
        while name not in self.ended:
            await asyncio.sleep(0.05)
        assert self.status(name)["phase"] == "COMPLETED"
        return self.ended[name] - begun


def story(test):
    def run(monkeypatch):
        meter = Meter()

        async def send(_, request):
            service = request.send.task.http.service
            meter.calls[service] += 1
            request.departures = 1
            return await meter.answer(service, request.send), None

        def counted(plan, state, facts, now):
            meter.passes[facts.run.spec.saga_name] += 1
            return decide(plan, state, facts, now)

        async def tell():
            meter.start(policy=Policy(max_children=256))
            await test(meter)

        monkeypatch.setattr(HttpDriver, "_send", send)
        monkeypatch.setattr(reconcile, "decide", counted)
        clock.simulate(tell())

    return run


def fan_out(meter, name, **spawn):
    join = {"id": "all", "kind": "join_sagas", "join": {"spawn_step_id": "fan"}}
    meter.saga(name, {"id": "fan", "kind": "spawn_sagas", "spawn": FAN | spawn}, join)


def items(count):
    return [{"id": f"i{index}"} for index in range(count)]


@story
async def test_children_that_run_one_at_a_time_each_cost_their_parent_one_pass_and_no_pause(meter):
    meter.saga("child", call("work"))
    took = {}
    for count in (8, 80):
        fan_out(meter, f"of{count}", parallelism=1)
        took[count] = await meter.took(f"run{count}", f"of{count}", items=items(count))
    assert took[80] <= 10 * took[8]
    assert meter.statuses["of80"] <= 80 + 3 and meter.passes["of80"] <= 80 + 6


@story
async def test_the_parent_of_children_that_run_together_hears_of_many_at_once(meter):
    async def answer(service, send):
        await asyncio.sleep(meter.calls[service] * 0.005)
        return Answered(send.name, 200, {})

    meter.answer = answer
    meter.saga("child", call("work"))
    fan_out(meter, "wide")
    await meter.took("run", "wide", items=items(100))
    assert meter.statuses["wide"] <= 20


@story
async def test_a_loop_that_polls_writes_each_reply_once(meter):
    for size in (0, 5000):

        async def answer(service, send, size=size):
            return Answered(send.name, 200, {"text": "x" * size})

        meter.answer = answer
        poll = {"id": "poll", "kind": "reason", "http": {"service": "well"}}
        loop = {"id": "loop", "kind": "loop", "max_iterations": 50, "until": {"cel": "iteration == 49"}}
        meter.saga(f"of{size}", loop | {"steps": [poll]})
        await meter.took(f"run{size}", f"of{size}")
    assert meter.bytes["of5000"] - meter.bytes["of0"] <= 50 * 5000
