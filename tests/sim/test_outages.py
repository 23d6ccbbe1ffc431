"""Many runs that retry against one service, on the real controller."""

import asyncio
from collections import Counter

from saga_operator.executors.attempts import Answered, Broken
from saga_operator.kube.api import ACTIONS, RUNS
from tests.sim import clock
from tests.sim.test_growth import call, story


class Outage:
    """The service `sick` fails, but for the path /well and the runs in `served`."""

    def __init__(self, meter, *, hangs=False):
        self.meter, self.hangs, self.over, self.served = meter, hangs, False, lambda send: False
        meter.answer = self.answer

    async def answer(self, service, send):
        if self.over or service != "sick" or send.task.http.path == "/well" or self.served(send):
            return Answered(send.name, 200, {})
        await asyncio.sleep(30 if self.hangs else 0.01)
        return Broken(send.name, "Unanswered", "no answer") if self.hangs else Answered(send.name, 503, {})

    async def strike(self, count, seconds, **fields):
        self.meter.saga("many", {"id": "ask", "kind": "reason", "http": {"service": "sick"}} | fields)
        for index in range(count):
            self.meter.run(f"run{index}", "many")
        await asyncio.sleep(seconds)

    async def rates(self, seconds):
        """Calls and status writes a second."""
        calls, writes = self.meter.calls["sick"], self.meter.statuses["many"]
        await asyncio.sleep(seconds)
        return (self.meter.calls["sick"] - calls) / seconds, (self.meter.statuses["many"] - writes) / seconds

    @property
    def reasons(self):
        runs = (run for run in self.meter.server.list(RUNS) if run["spec"]["saga_name"] == "many")
        return Counter(run["status"]["reason"] for run in runs)


@story
async def test_runs_that_a_service_refuses_take_turns_say_so_and_all_go_once_it_answers(meter):
    outage = Outage(meter)
    await outage.strike(100, 10)
    calls, writes = await outage.rates(30)
    assert 0.9 <= calls <= 1 and writes <= 3
    assert outage.reasons["WaitingForService"] >= 97
    said = meter.status("run99")["message"]
    assert said.startswith("sick fails for many runs, so their retries take turns; attempt 1: ") and "503" in said

    meter.saga("others", call("a"), call("b", http={"service": "sick", "path": "/well"}))
    assert await meter.took("others", "others") < 0.1
    assert max(await outage.rates(10)) <= 3

    outage.over = True
    await asyncio.sleep(5)
    assert outage.reasons == {"Completed": 100}


@story
async def test_retries_that_hang_leave_slots_for_a_first_attempt(meter):
    outage = Outage(meter, hangs=True)
    await outage.strike(100, 120, http={"service": "sick", "timeout": "30s"})
    calls, writes = await outage.rates(60)
    assert 0 < calls <= 1 and writes <= 3
    outage.served = lambda send: send.attempt == 1
    assert await meter.took("new", "many") < 0.1
    # That was an answer, so those that waited have gone too.
    await asyncio.sleep(1)
    assert "WaitingForService" not in outage.reasons


@story
async def test_a_run_whose_own_request_would_succeed_does_not_time_out_behind_the_others(meter):
    outage = Outage(meter)
    await outage.strike(60, 5)
    outage.served = lambda send: send.step == "mine" and send.attempt > 1
    meter.saga("mine", call("mine", "sick", timeout="20s"))
    assert 15 <= await meter.took("mine", "mine") <= 18.1


@story
async def test_each_run_goes_out_of_turn_only_once_and_then_times_out_with_its_last_error(meter):
    outage = Outage(meter)
    await outage.strike(40, 25, timeout="20s", retry={"backoff": "100ms", "max_backoff": "100ms"})
    assert outage.reasons == {"STEP_TIMEOUT": 40} and "503" in meter.status("run39")["message"]
    assert meter.calls["sick"] <= 2 * 40 + 20


@story
async def test_a_call_with_few_attempts_keeps_its_own_pace(meter):
    outage = Outage(meter)
    await outage.strike(20, 5, retry={"attempts": 3})
    assert outage.reasons == {"STEP_FAILED": 20}


@story
async def test_a_few_runs_keep_their_own_pace_and_those_that_are_cancelled_give_up_their_turns(meter):
    outage, quick = Outage(meter), {"backoff": "100ms", "max_backoff": "100ms"}
    await outage.strike(7, 2, retry=quick)
    assert (await outage.rates(1))[0] > 40
    for index in range(7, 30):
        meter.run(f"run{index}", "many")
    await asyncio.sleep(2)
    for index in range(29):
        meter.add(ACTIONS, f"cancel{index}", run=f"run{index}", action="cancel", by="ann")
    await asyncio.sleep(0.5)
    outage.over, recovered = True, clock.elapsed()
    await asyncio.sleep(2)
    assert meter.ended["run29"] - recovered <= 1.1
