"""Schedules, with the real controller on a virtual clock. A run counts once it has begun, whatever becomes of it."""

import asyncio
import random
from collections import Counter
from datetime import datetime, timedelta
from unittest.mock import patch

import pytest

from saga_operator.api import limits, names
from saga_operator.executors.attempts import Answered
from saga_operator.executors.http.driver import HttpDriver
from saga_operator.kube.api import ACTIONS, CORE_EVENTS, LEASES, RUNS, SAGAS, ApiError
from saga_operator.runtime.controller import Controller
from saga_operator.runtime.settings import Settings
from saga_operator.runtime.store import schedules
from saga_operator.telemetry.health import Health
from saga_operator.telemetry.metrics import Metrics
from tests.sim import clock
from tests.sim.replica import Connection, Replica
from tests.sim.server import Server
from tests.sim.trouble import OPERATOR, Trouble

HOURLY = {"schedule": "@hourly"}
# Its undo is refused, so the run ends FAILED.
STUCK = [
    {"id": "a", "http": {"service": "s"}, "compensation": {"http": {"service": "s", "path": "/no"}}},
    {"id": "b", "kind": "reason", "succeeded": {"cel": "false"}},
]


def nap(duration="1s"):
    return [{"id": "nap", "kind": "wait", "duration": duration}]


class World(Connection):
    """The clock begins at midnight UTC on 1 January 2030."""

    def __init__(self):
        super().__init__(Server())
        self.server, self.begun, self.operators = self._server, [], {}
        self.metrics = Metrics(Health())
        self.server.watchers.append(self._watch)

    def _watch(self, kind, old, new):
        if kind is RUNS and new and "phase" in new["status"] and "phase" not in old["status"]:
            self.begun.append(new)
        for controller in self.operators:
            if kind in controller.store.tables:
                clock.later(0.001, self._tell, controller, kind, new or old, new is None)

    def _tell(self, controller, kind, obj, deleted):
        if controller in self.operators:
            controller.sync.changed(kind, obj, deleted=deleted)

    def start(self, count=1, sweep_interval=7000):
        for _ in range(count):
            controller = Controller(self, Settings(workers=3, sweep_interval=sweep_interval), clock.now)
            controller.schedules.listeners.append(self.metrics.count_skip)
            for kind in controller.store.tables:
                controller.sync.began(kind, None)
            self.operators[controller] = asyncio.create_task(controller.run())

    def stop(self):
        while self.operators:
            self.operators.popitem()[1].cancel()

    def add(self, kind, name, /, **spec):
        return self.server.create(kind, kind.new("shop", name) | {"spec": spec})

    def saga(self, trigger=HOURLY, version="1", steps=None, **spec):
        spec |= {"trigger": trigger} if trigger else {}
        return self.add(SAGAS, f"v{version}", name="batch", version=version, steps=steps or nap(), **spec)

    def edit(self, name="v1", **spec):
        old = self.server.get(SAGAS, "shop", name)
        self.server.change(SAGAS, old, {"spec": spec, "metadata": {"generation": old["metadata"]["generation"] + 1}})

    def remove(self, kind, name):
        self.server.delete(kind, self.server.get(kind, "shop", name))

    async def until(self, time, day="01-01"):
        await asyncio.sleep((datetime.fromisoformat(f"2030-{day}T{time}Z") - clock.now()).total_seconds())

    def status(self, name="v1", kind=SAGAS):
        return self.server.get(kind, "shop", name)["status"]

    @property
    def fired(self):
        return [run["spec"]["scheduled_at"][11:16] for run in self.begun if "scheduled_at" in run["spec"]]

    @property
    def kept(self):
        return [run["metadata"]["name"][-4:] for run in self.server.list(RUNS)]

    def skips(self, name="v1"):
        skips = self.status(name)["schedule"].get("skips", [])
        return [(skip["time"][11:16], skip.get("count", 1), skip["reason"]) for skip in skips]

    def events(self, reason):
        return [event["message"] for event in self.server.list(CORE_EVENTS) if event["reason"] == reason]


@pytest.fixture(autouse=True)
def service(monkeypatch):
    async def answer(_, request):
        return Answered(request.send.name, 400 if request.send.task.http.path == "/no" else 200, {})

    monkeypatch.setattr(HttpDriver, "attempt", answer)


def story(*cases):
    def decorate(test):
        @pytest.mark.parametrize("case", cases or [()], ids=str)
        def run(case):
            clock.simulate(test(World(), *case))

        return run

    return decorate


@story((1,), (2,))
async def test_each_time_starts_one_run_with_the_input_and_the_last_ten_are_kept(world, operators):
    world.saga(HOURLY | {"input": {"size": 3}})
    world.start(operators)
    await world.until("00:30")
    assert world.status()["schedule"] == {"next": "2030-01-01T01:00:00Z"}
    await world.until("12:30")
    assert world.fired == [f"{hour:02}:00" for hour in range(1, 13)]
    assert all(run["status"]["started_at"][:19] == run["spec"]["scheduled_at"][:19] for run in world.begun)
    assert all(run["spec"]["input"] == {"size": 3} for run in world.begun)
    assert {run["spec"]["started_by"] for run in world.begun} == {"system:saga-operator:schedule"}
    assert world.kept == [f"{hour:02}00" for hour in range(3, 13)]
    last = {"last": "2030-01-01T12:00:00Z", "last_run": "batch-20300101-1200"}
    assert world.status()["schedule"] == last | {"next": "2030-01-01T13:00:00Z"}
    assert world.status()["conditions"][0]["status"] == "True"
    writes = world.writes
    await world.until("12:59")
    assert world.writes == writes


@story(
    ("03-30", "03-31", "30 2 * * *", ["01:00"]),
    ("03-30", "03-31", "0,30 2,3 * * *", ["01:00", "01:30"]),
    ("03-30", "03-31", "30 * * * *", ["23:30", "00:30", "01:30", "02:30"]),
    ("10-26", "10-27", "30 2 * * *", ["00:30"]),
    ("10-26", "10-27", "30 * * * *", ["23:30", "00:30", "01:30", "02:30"]),
)
async def test_the_nights_on_which_the_clocks_change_with_a_restart_every_twenty_minutes(world, eve, day, cron, fired):
    await world.until("23:10", eve)
    world.saga({"schedule": cron, "time_zone": "Europe/Berlin"})
    for _ in range(12):
        world.start(2)
        await asyncio.sleep(19 * 60)
        world.stop()
        await asyncio.sleep(60)
    assert (world.fired, world.skips()) == (fired, [])
    assert world.status()["schedule"]["last"].startswith(f"2030-{day}")


@story()
async def test_a_schedule_that_is_set_within_the_repeated_hour_fires_no_time_that_is_past(world):
    await world.until("01:10", "10-27")
    world.saga({"schedule": "30 2 * * *", "time_zone": "Europe/Berlin"})
    world.start()
    await world.until("02:00", "10-27")
    assert (world.fired, world.status()["schedule"]) == ([], {"next": "2030-10-28T01:30:00Z"})


@story(("1h", ["05:00"], [("01:00", 4, "Missed")]), ("10m", [], [("01:00", 4, "Missed"), ("05:00", 1, "Missed")]))
async def test_after_an_outage_the_latest_time_runs_unless_it_is_too_late(world, late, fired, skips):
    world.saga(HOURLY | {"late": late})
    world.start()
    await world.until("00:30")
    world.stop()
    await world.until("05:20")
    world.start(2)
    await world.until("05:30")
    assert (world.fired, world.skips()) == (fired, skips)
    told = "skipped 4 times from 2030-01-01 01:00 to 2030-01-01 04:00 UTC: no operator was at work"
    assert world.events("ScheduleSkipped")[0] == told and len(world.events("ScheduleSkipped")) == len(skips)
    labels = {"namespace": "shop", "saga": "batch", "reason": "Missed"}
    counted = world.metrics.registry.get_sample_value("saga_schedule_skips_total", labels)
    assert counted == world.status()["schedule"]["skipped"] == 5 - len(fired)


@story()
async def test_weeks_of_missed_minutes_are_counted_and_stop_nothing(world):
    world.saga({"schedule": "* * * * *"})
    await world.until("00:00:30", "01-16")
    world.start()
    await asyncio.sleep(10)
    assert (world.fired, world.status()["schedule"]["skipped"]) == (["00:00"], 15 * 1440 - 1)


@story(
    ("skip", ["01:00", "04:00"], [("02:00", 1, "Overlap"), ("03:00", 1, "Overlap")]),
    ("queue", ["01:00", "02:00"], []),
    ("allow", ["01:00", "02:00", "03:00", "04:00"], []),
)
async def test_a_time_that_comes_while_a_run_is_under_way(world, overlap, fired, skips):
    world.saga(HOURLY | {"overlap": overlap}, steps=nap("150m"))
    world.start(2)
    await world.until("04:30")
    assert (world.fired, world.skips()) == (fired, skips)
    if overlap == "queue":
        assert world.begun[1]["status"]["started_at"][11:16] == "03:30"
        status = world.status()["schedule"]
        assert [time[11:16] for time in status["waiting"]] == ["03:00", "04:00"]
        assert status["message"] == "the run batch-20300101-0200 is not settled"


@story()
async def test_a_full_queue_skips_and_then_runs_in_order(world):
    world.saga(HOURLY | {"overlap": "queue"}, steps=nap("9d"))
    world.start()
    await world.until("12:30")
    assert world.skips() == [("12:00", 1, "Overlap")]
    world.edit(version="2", steps=nap())
    world.remove(RUNS, "batch-20300101-0100")
    await world.until("12:40")
    assert world.fired == [f"{hour:02}:00" for hour in range(1, 2 + limits.QUEUED)]


@story()
async def test_a_failed_run_holds_up_the_schedule_until_it_is_abandoned_and_is_never_pruned(world):
    world.saga(HOURLY | {"history": 0}, steps=STUCK)
    world.start()
    await world.until("01:30")
    failed = "batch-20300101-0100"
    assert world.status(failed, RUNS)["phase"] == "FAILED"
    world.stop()
    world.saga(HOURLY | {"history": 0}, "2")
    await world.until("02:10")
    world.start()
    await world.until("02:30")
    assert world.events("ScheduleSkipped") == [f"skipped 2030-01-01 02:00 UTC: the run {failed} is not settled"]
    world.add(ACTIONS, "give-up", run=failed, action="abandon", by="ann", note="by hand")
    await world.until("04:30")
    assert (world.fired, world.kept) == (["01:00", "03:00", "04:00"], ["0100"])


@story()
async def test_ttl_deletes_a_scheduled_run_and_history_deletes_no_other(world):
    world.saga(HOURLY | {"history": 1}, ttl="10m")
    world.add(RUNS, "mine", saga_name="batch")
    world.start()
    await world.until("02:30")
    assert (world.fired, world.kept) == (["01:00", "02:00"], ["mine"])


@story(("beside",), ("instead",), ("in place",))
async def test_a_new_version_during_an_outage_neither_repeats_nor_loses_a_time(world, how):
    world.saga(HOURLY | {"history": 0})
    world.start()
    await world.until("01:30")
    world.stop()
    await world.until("02:05")
    if how == "in place":
        world.edit(version="2")
    else:
        world.saga(HOURLY | {"history": 0}, "2")
    if how == "instead":
        world.remove(SAGAS, "v1")
    world.start(2)
    await world.until("03:30")
    assert world.fired == ["01:00", "02:00", "03:00"]
    assert [run["status"]["saga_version"] for run in world.begun] == ["1", "2", "2"]
    assert [one["spec"]["version"] for one in world.server.list(SAGAS) if "schedule" in one["status"]] == ["2"]


@story()
async def test_no_time_fires_from_before_its_schedule_was_set(world):
    world.start()
    await world.until("01:10")
    world.saga()
    await world.until("01:40")
    world.edit(trigger={"schedule": "30 * * * *"})
    await world.until("02:40")
    world.edit(active=False)
    await world.until("03:40")
    assert "next" not in world.status()["schedule"]
    world.edit(active=True)
    await world.until("04:10")
    world.saga(None, "2")
    await world.until("04:40")
    world.remove(SAGAS, "v2")
    await world.until("05:40")
    assert (world.fired, world.skips()) == (["02:30", "05:30"], [])


@story()
async def test_nor_does_one_of_a_lower_version_when_the_higher_goes(world):
    world.saga({"schedule": "30 * * * *"})
    world.saga(HOURLY, "2")
    world.start()
    await world.until("01:40")
    world.remove(SAGAS, "v2")
    await world.until("02:40")
    assert (world.fired, world.skips()) == (["01:00", "02:30"], [])


@story(("0,5 * * * *", ["01:00"], []), ("5 * * * *", [], [("01:00", 1, "Changed")]))
async def test_after_a_change_during_an_outage_a_time_runs_only_if_both_schedules_name_it(world, cron, fired, skips):
    world.saga()
    world.start()
    await world.until("00:30")
    world.stop()
    world.edit(trigger={"schedule": cron})
    await world.until("01:10")
    world.start()
    await world.until("01:20")
    assert (world.fired, world.skips()) == (fired, skips)


@story(("5", ["01:00"], []), ("15", ["01:15"], [("01:00", 1, "Missed")]))
async def test_a_new_versions_own_schedule_counts_from_its_creation(world, minute, fired, skips):
    world.saga()
    world.start()
    await world.until("00:30")
    world.stop()
    await world.until("01:10")
    world.saga({"schedule": f"{minute} * * * *"}, "2")
    await world.until("01:20")
    world.start()
    await world.until("01:30")
    assert (world.fired, world.skips("v2")) == (fired, skips)


@story()
async def test_an_operator_whose_watch_is_behind_does_not_fire_a_schedule_that_is_gone(world):
    world.saga()
    world.start()
    await world.until("00:30")
    world.server.watchers.clear()
    world.edit(active=False)
    world.server.watchers.append(world._watch)
    await world.until("01:30")
    assert world.server.list(RUNS) == []


@story(({"steps": [{"id": "a", "use": "absent", "version": "1"}]},), ({"trigger": HOURLY | {"time_zone": "Berlin"}},))
async def test_a_time_waits_for_a_version_that_is_not_ready_and_is_skipped_when_it_is_late(world, fault):
    world.saga(HOURLY | {"late": "20m"})
    world.start()
    await world.until("00:30")
    world.saga(**{"trigger": HOURLY, "version": "2"} | fault)
    world.edit("v2", trigger={"late": "20m"})
    await world.until("01:19")
    assert "batch 2 is not ready" in world.status("v2")["schedule"]["message"]
    await world.until("01:21")
    assert world.skips("v2") == [("01:00", 1, "NotReady")]
    await world.until("02:10")
    world.remove(SAGAS, "v2")
    await world.until("02:11")
    assert world.fired == ["02:00"]


@story()
async def test_a_time_waits_for_a_quota_and_says_so(world):
    async def refuse(kind, body):
        if kind is RUNS and clock.now() < clock.EPOCH + timedelta(minutes=130):
            raise ApiError(403, "exceeded quota")
        return await create(kind, body)

    create, world.create = world.create, refuse
    world.saga()
    world.start()
    await world.until("02:05")
    assert world.status()["schedule"]["message"] == "the API server refuses the run: exceeded quota"
    await world.until("02:11")
    assert (world.fired, world.skips()) == (["02:00"], [("01:00", 1, "Refused")])


@story()
async def test_another_run_under_a_times_name_does_not_swallow_it(world):
    world.saga(HOURLY | {"history": 0})
    world.add(RUNS, taken := "batch-20300101-0100", saga_name="batch")
    world.add(RUNS, "batch-20300101-0200", saga_name="batch", input={}, scheduled_at="2030-01-01T02:00:00Z")
    world.start(2)
    await world.until("02:30")
    assert (world.fired, world.kept) == (["01:00", "02:00"], ["0100"])
    (told,) = world.events("ScheduleNameTaken")
    assert told.startswith(f"another run is named {taken}, so this time's is {taken}-")
    assert len(world.events("Disowned")) == 1


@story(("definition",), ("record",))
async def test_a_time_is_not_repeated_when_its_run_is_deleted_along_with_the(world, what):
    world.saga(HOURLY | {"history": 0})
    world.start()
    await world.until("01:10")
    world.stop()
    if what == "record":
        world.remove(LEASES, names.schedule_name("batch"))
    else:
        world.remove(SAGAS, "v1")
        world.saga()
    world.start()
    await world.until("02:10")
    assert world.fired == ["01:00", "02:00"]


@story()
async def test_the_record_goes_a_day_after_its_last_definition(world):
    world.saga()
    world.start()
    await world.until("01:10")
    world.stop()
    world.remove(SAGAS, "v1")
    world.start()
    await world.until("23:00")
    assert world.server.list(LEASES)
    await world.until("06:00", "01-02")
    assert (world.server.list(LEASES), world.fired, world.kept) == ([], ["01:00"], ["0100"])


async def crash_at(number, landed, deleting):
    """Whether there was such a write. The run is pruned as it ends, or else deleted as it begins."""
    world, crashed = World(), []

    async def write(method, *arguments, **options):
        if world.writes == number - 1 and not crashed:
            crashed.append(method)
            world.stop()
            clock.later(5, world.start)
            if landed is not None:
                clock.later(landed, land, method, arguments, options)
            await asyncio.Future()
        return await Connection.write(world, method, *arguments, **options)

    def land(method, arguments, options):
        try:
            method(*arguments, **options)
        except ApiError as error:
            assert error.status in (404, 409)

    def delete(kind, old, new):
        if kind is RUNS and new and "phase" in new["status"]:
            clock.later(0, world.server.delete, RUNS, new)

    world.write = write
    world.server.watchers += [delete] * deleting
    world.saga(HOURLY | {"history": 0, "late": "10m"})
    await world.until("01:30")
    world.start()
    await world.until("02:30")
    assert (world.fired, world.kept, world.skips()) == (["02:00"], [], [("01:00", 1, "Missed")]), (number, crashed)
    assert len(world.events("ScheduleSkipped")) == 1
    return bool(crashed)


@pytest.mark.parametrize("deleting", [False, True], ids=["pruned", "deleted"])
@pytest.mark.parametrize("landed", [None, 0, 60], ids=["lost", "landed", "lands late"])
def test_a_crash_at_any_write_neither_repeats_nor_loses_a_time(landed, deleting):
    number = 1
    while clock.simulate(crash_at(number, landed, deleting)):
        number += 1
    assert number > 12


async def troubled(seed):
    world, chance = World(), random.Random(seed)
    trouble = Trouble(chance)
    trouble.chances = {name: rate for name, rate in OPERATOR.items() if chance.random() < 0.5}
    overlap, skipped = chance.choice(["skip", "queue", "allow"]), set()

    def watch(kind, old, new):
        if kind is LEASES and new:
            for skip in schedules.record_in(new).skips:
                skipped.update(skip.time + timedelta(minutes=5 * index) for index in range(skip.count))
        if kind is RUNS and overlap != "allow":
            assert sum(run["status"].get("phase") in ("PENDING", "RUNNING") for run in world.server.list(RUNS)) <= 1

    trigger = {"schedule": "*/5 * * * *", "overlap": overlap, "history": chance.choice([0, 2])}
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: faults.append(context))
    world.server.watchers.append(lambda *change: clock.later(0, watch, *change))
    world.saga(trigger, steps=nap(chance.choice(["1s", "6m"])))
    replicas = [Replica(world.server, trouble, None, None) for _ in range(2)]
    for version in range(2, 5):
        await asyncio.sleep(chance.choice([599, 600, 601]))
        world.saga(trigger, str(version), nap(chance.choice(["1s", "6m"])))
        if chance.random() < 0.5:
            world.remove(SAGAS, f"v{version - 1}")
    trouble.calm = True
    await world.until("00:44")
    for replica in replicas:
        replica.retire()
    status = world.status("v4")["schedule"]
    fates = Counter(
        [*world.fired, *(f"{time:%H:%M}" for time in skipped), *(t[11:16] for t in status.get("waiting", ()))]
    )
    assert fates == {f"00:{minute:02}": 1 for minute in range(5, 45, 5)}
    assert status.get("skipped", 0) == len(skipped) and len(world.events("ScheduleSkipped")) >= bool(skipped)
    assert not faults


@pytest.mark.parametrize("seed", range(25))
def test_with_two_operators_and_every_fault_each_time_starts_once_or_is_skipped_or_waits(seed):
    clock.simulate(troubled(seed))


# Runs that name no version


@story()
async def test_a_run_takes_the_highest_active_version_and_keeps_it(world):
    for version, active in (("1.9", True), ("1.10", True), ("2", False)):
        world.saga(None, version, nap("1m"), active=active, output={"of": {"value": version}})
    world.add(RUNS, "r", saga_name="batch")
    world.start()
    await asyncio.sleep(10)
    world.edit("v2", active=True)
    await asyncio.sleep(60)
    status = world.status("r", RUNS)
    assert (status["phase"], status["saga_version"], status["output"]) == ("COMPLETED", "1.10", {"of": "1.10"})


@story(("added", "3"), ("deleted", "1"))
async def test_a_run_sees_a_version_that_the_watch_has_yet_to_bring(world, change, taken):
    world.saga(None, "1")
    world.saga(None, "2")
    world.start()
    await asyncio.sleep(10)
    world.server.watchers.clear()
    world.saga(None, "3") if change == "added" else world.remove(SAGAS, "v2")
    world.server.watchers.append(world._watch)
    world.add(RUNS, "r", saga_name="batch")
    await asyncio.sleep(10)
    assert world.status("r", RUNS)["saga_version"] == taken


@story()
async def test_a_run_waits_for_the_highest_version_and_takes_no_lower(world):
    world.add(RUNS, "r", saga_name="batch")
    world.start()
    for change, why in (
        (lambda: None, "batch is not found"),
        (lambda: world.saga(None, active=False), "batch has no active version"),
        (lambda: world.saga(None, "2", [{"id": "a", "use": "absent", "version": "1"}]), "batch 2 is not ready"),
        (lambda: world.edit(active=True), "batch 2 is not ready"),
    ):
        change()
        await asyncio.sleep(10)
        assert why in (status := world.status("r", RUNS))["message"] and "saga_version" not in status
    world.saga(None, "3", child_only=True)
    await asyncio.sleep(10)
    assert (world.status("r", RUNS)["reason"], world.status("r", RUNS)["saga_version"]) == ("CHILD_ONLY", "3")


@story()
async def test_the_ttl_is_that_of_the_version_taken_or_else_of_the_highest(world):
    def generated(name):
        world.server.create(RUNS, RUNS.new("shop", name, generateName="x") | {"spec": {"saga_name": "batch"}})

    world.saga(None, ttl="3h")
    generated("took")
    world.start()
    await asyncio.sleep(10)
    world.saga(None, "2", [{"id": "a", "use": "absent", "version": "1"}], ttl="1m")
    generated("none")
    await world.until("01:10")
    assert world.kept == ["took"]
    await world.until("03:10")
    assert world.kept == []


@story()
async def test_a_change_to_another_saga_reads_no_schedules_record(world):
    world.saga()
    world.start()
    await world.until("00:10")
    world.add(SAGAS, "first", version="1", steps=nap())
    await world.until("00:20")
    with patch.object(schedules, "read", wraps=schedules.read) as read:
        world.add(SAGAS, "second", version="1", steps=nap())
        await world.until("00:30")
    assert world.status("second")["conditions"] and not read.called
    await world.until("01:30")
    assert world.fired == ["01:00"]
