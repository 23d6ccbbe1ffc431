"""The operator with an archive, on real PostgreSQL. One operator serves all the tests but the last."""

import json
import os
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from saga_operator.api import names
from saga_operator.archive.step_logs import LIMIT
from saga_operator.kube.api import JOBS, LEASES, PODS, REVISIONS, RUNS, SAGAS
from saga_operator.kube.client import path
from tests.support.archives import read
from tests.support.archiving import Archived
from tests.support.events import emit, handled, runs_of, triggered_saga
from tests.support.lab import eventually, unique
from tests.support.leaks import Watched
from tests.support.postgres import dump, postgres, sql
from tests.support.stops import applied, approval, called, gone, item_step, items, join, looked_at, spawn

# The long form is 10000.
ITEMS = int(os.environ.get("SAGA_TEST_ARCHIVED_ITEMS", "12"))


@pytest.fixture(scope="module")
def server():
    with postgres() as found:
        yield found


@pytest.fixture(scope="module")
def _archived(cluster, server, tmp_path_factory):
    with closing(Archived(tmp_path_factory.mktemp("lab"), server)) as lab:
        yield lab


@pytest.fixture
def lab(_archived):
    start = len(_archived.operator.lines())
    _archived.metric("saga_archive_up", 1)
    yield _archived
    _archived.ledger.reset()
    print(log := json.dumps(_archived.operator.lines()[start:], indent=0))
    assert "Traceback" not in log and _archived.server.password not in log


class Planted(Watched):
    """Leaves the lab's operator as it is."""

    def __init__(self, lab):
        self.lab, self.planted = lab, {}


def family(lab):
    return lab.saga(lab.http_step("a"), spawn(lab.saga(item_step(lab, "work"))), join())


def writes(lab, run):
    return [one.method for one in lab.operator.proxy.requests if one.name == run and one.method != "GET"]


def test_a_run_is_stored_with_no_write_of_its_own_and_again_after_an_undo(lab):
    run = lab.let_go(lab.start(lab.saga(lab.http_step("a"))))
    assert (lab.stored()[run], writes(lab, run)) == ("COMPLETED", ["PATCH", "PUT", "PUT", "PATCH"])
    gate = lab.ledger.hold("undo-a")
    applied(lab, run, "undo")
    called(lab, "undo-a", run)
    # The archive's copy is out of date.
    assert run not in lab.cli("list", "--phase", "completed")
    lab.delete(run)
    gate.set()
    gone(lab, run)
    assert (lab.stored()[run], lab.ledger.effects(run)) == ("COMPENSATED", ["a", "undo-a"])
    assert "COMPENSATED" in lab.cli("status", run, "--watch", code=3)


def test_after_takes_only_the_runs_that_nothing_would_make_again(lab):
    saga, placed = triggered_saga(lab)
    handled(lab, emit(lab, placed, {"order": "o-1"}))
    (triggered,) = runs_of(lab, saga)
    named, generated = lab.let_go(lab.start(saga)), lab.generated(saga)
    lab.let_go(triggered)
    gone(lab, generated)
    lab.swept()
    assert sorted(runs_of(lab, saga)) == sorted([named, triggered])
    lab.patch(SAGAS, saga, {"spec": {"ttl": "1s"}})
    gone(lab, triggered)
    listed = {line.split()[0]: "archived" in line for line in lab.cli("list", "--saga", saga).splitlines()[1:]}
    assert listed == {named: False, generated: True, triggered: True}
    assert json.loads(lab.cli("status", f"{saga}:o-1", "-o", "json"))["metadata"]["name"] == triggered


def test_a_list_is_stored_with_every_item_and_read_a_few_at_a_time(lab):
    work = {"id": "work", "kind": "reason", "output": {"n": {"from": "$.item"}}}
    each = {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "steps": [work], "parallelism": 32}
    saga = lab.saga(each)
    run = lab.generated(saga, {"items": list(range(ITEMS))})
    eventually(lambda: not lab.get(run), timeout=3600)
    count = f"select count(*) from saga_runs where saga = '{saga}'"
    eventually(lambda: sql(lab.dsn, count) == [(str(ITEMS + 2),)], lambda: sql(lab.dsn, count), timeout=3600)
    # A whole list of them all could take the API server too long.
    some_item = f"{path(RUNS, lab.namespace)}?limit=1&fieldSelector=spec.saga_name%3D{saga}"
    eventually(lambda: not lab.admin.request("GET", some_item)["items"], "the items to go", timeout=3600)
    view = read(lab.dsn, lambda source: source.run(lab.namespace, run))
    assert [(one.part, bool(one.plan)) for _, one in view.with_descendants()] == [(None, True), ("list", True)]
    page = lab.cli("status", run, "--all")
    assert f"{ITEMS:,}" in page and page.count("work") >= min(ITEMS, 100)


def test_logs_outlast_a_foreground_deletion_and_no_secret_is_in_the_database(lab):
    watched = Planted(lab)
    loud = lab.job_step("loud", f"echo first; head -c {LIMIT} /dev/zero | tr '\\0' x; printf '\\na\\000\\377\\n'")
    given = {"lent": watched.lend(watched.plant("lent")), "made": {"from": "$.steps.make.output.data.it"}}
    make = {"id": "make", "kind": "reason", "output": {"it": {"random": 32}}}
    hushed = {"id": "hushed", "kind": "reason", "with": given, **lab.job('echo "$SAGA_INPUT"; effect hushed')}
    loud["compensation"] = lab.http("undo-loud")
    lab.ledger.answer("echo", lambda call: (200, call.input))
    run = lab.start(lab.saga(loud, make, hushed, lab.http_step("echo", **{"with": given}), approval()))
    lab.until(run, reason="AwaitingApproval")
    watched.learn("made", called(lab, "hushed", run).input["made"])
    uid = lab.get(run)["metadata"]["uid"]
    eventually(lambda: len(read(lab.dsn, lambda source: source.logs(lab.namespace, [uid]))) == 2, "both logs")
    assert lab.cli("logs", run, "--step", "loud").count("first") == 1
    lab.delete(run, cascade="Foreground")
    gone(lab, run)
    assert (lab.stored()[run], lab.ledger.effects(run)[-1]) == ("COMPENSATED", "undo-loud")
    assert lab.logs(run) == {("loud", "forward"): b"x" * (LIMIT - 5) + b"\na\0\xff\n", ("hushed", "forward"): b""}
    shown = lab.cli("logs", run, code=1)
    assert "lacks the first 11 bytes of the log of loud" in shown and "hushed: its pod held a Secret" in shown
    assert watched.search({"dump": dump(lab.dsn), "control": json.dumps(called(lab, "hushed").input)}) == {
        "control": {"lent", "made"}
    }


def test_a_log_that_cannot_be_read_yet_keeps_its_pod(lab):
    proxy = lab.operator.proxy
    proxy.intercept = lambda request: 500 if request.plural == "log" else None
    run = lab.start(lab.saga({"id": "say", "kind": "reason", **lab.job("echo hello")}))
    jobs = f"{names.RUN_UID}={lab.get(lab.let_go(run, names.ARCHIVE_FINALIZER))['metadata']['uid']}"
    lab.swept()
    assert lab.list(JOBS, jobs) and lab.logs(run) == {}
    proxy.intercept = lambda request: None
    looked_at(lab, run)
    eventually(lambda: not lab.list(JOBS, jobs), "the Job to go")
    assert lab.logs(run) == {("say", "forward"): b"hello\n"}


def test_a_test_run_and_its_children_are_not_stored(lab):
    lab.admin.request("PATCH", f"/api/v1/namespaces/{lab.namespace}", {"metadata": {"labels": {names.TEST: "true"}}})
    spec = {"saga_name": family(lab), "input": items("x"), "test": {"fault": "none"}}
    before = sql(lab.dsn, "select count(*) from saga_plans"), lab.stored()
    lab.create(RUNS, run := unique("test"), spec=spec)
    lab.let_go(run)
    lab.let_go(lab.children(run)["x"])
    lab.swept()
    lab.metric("saga_archive_owed_runs", 0)
    assert (sql(lab.dsn, "select count(*) from saga_plans"), lab.stored()) == before
    assert "work-x" in lab.ledger.effects()


def record_of(lab, saga):
    lease = eventually(lambda: lab.get(names.schedule_name(saga), LEASES))
    return json.loads(lease["metadata"]["annotations"][names.SCHEDULE])


def scheduled(lab):
    """A saga that keeps no history, and whose one time has just come."""
    time = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=5)
    saga = lab.saga(lab.http_step("tick"), trigger={"schedule": f"{time.minute} {time.hour} * * *", "history": 0})
    record = record_of(lab, saga) | {"handled": f"{time - timedelta(hours=1):%FT%TZ}"}
    lab.patch(LEASES, names.schedule_name(saga), {"metadata": {"annotations": {names.SCHEDULE: json.dumps(record)}}})
    lab.patch(SAGAS, saga, {"spec": {"trigger": {"late": "2h"}}})
    return saga, names.scheduled_run_name(saga, time)


def test_through_an_outage_and_a_kill_runs_go_on_and_nothing_owed_is_deleted(lab):
    with lab.outage():
        locked = lab.saga(lab.http_step("a"), lock={"value": "one"}, ttl="1s")
        expiring = [lab.generated(locked) for _ in range(2)]
        printing = lab.start(lab.saga({"id": "say", "kind": "reason", **lab.job("echo hello")}))
        parents = {how: lab.start(family(lab), items("x")) for how in ("Background", "Foreground", "Orphan")}
        schedule, timed = scheduled(lab)
        owed = [lab.let_go(run, names.ARCHIVE_FINALIZER) for run in (*expiring, printing, timed, *parents.values())]
        owed += [lab.let_go(lab.children(run)["x"], names.ARCHIVE_FINALIZER) for run in parents.values()]
        lab.delete(printing)
        for how, run in parents.items():
            lab.delete(run, cascade=how)
        # Or a long outage would fill the schedule's record.
        eventually(
            lambda: "deletionTimestamp" in lab.get(timed)["metadata"] and not record_of(lab, schedule).get("runs")
        )
        lab.restart(lab.dsn)
        lab.metric("saga_archive_owed_runs", len(owed))
        lab.swept()
        assert {lab.status(run)["phase"] for run in owed} == {"COMPLETED"}
        assert not any("deletionTimestamp" in lab.get(run)["metadata"] for run in expiring)
        assert "hello" in lab.cli("logs", printing, code=1)
        assert "cannot use the archive" in lab.cli("list", code=1)
        plans = {lab.status(run)["plan"] for run in owed}
    for run in (*expiring, printing, timed, *parents.values()):
        gone(lab, run)
    lab.metric("saga_archive_owed_runs", 0)
    eventually(lambda: not lab.list(JOBS) and not lab.list(PODS), "the Jobs to go")
    assert dict.fromkeys(owed, "COMPLETED").items() <= lab.stored().items()
    assert plans <= {name for (name,) in sql(lab.dsn, "select revision from saga_plans")}
    assert (lab.logs(printing), len(lab.ledger.calls(name="a"))) == ({("say", "forward"): b"hello\n"}, 5)


def test_a_kill_between_storing_and_saying_so_loses_nothing(lab):
    proxy, run = lab.operator.proxy, unique("run")

    def kill(request):
        if request.name == run and names.ARCHIVED in json.dumps(request.body):
            proxy.intercept = lambda request: None
            lab.operator.process.kill()
            return 500

    proxy.intercept = kill
    lab.start(lab.saga(lab.http_step("a")), name=run)
    eventually(lambda: not lab.operator.running, "the kill")
    lab.delete(run)
    sql(lab.dsn, f"delete from saga_runs where name = '{run}'")
    lab.restart(lab.dsn)
    gone(lab, run)
    assert (lab.stored()[run], lab.ledger.effects(run)) == ("COMPLETED", ["a"])


def test_it_can_be_turned_off_while_it_is_away_and_on_again_with_a_new_database(lab):
    kept = lab.let_go(lab.start(lab.saga(lab.http_step("a"))))
    with lab.server.away():
        held = lab.let_go(lab.start(lab.saga(lab.http_step("a"))), names.ARCHIVE_FINALIZER)
        lab.delete(held)
        lab.restart(None)
        gone(lab, held)
        plain = lab.let_go(lab.start(lab.saga(lab.http_step("a"))))
        assert writes(lab, plain) == ["PATCH", "PUT", "PUT", "PATCH"]
        earlier = lab.let_go(lab.generated(family(lab), items("x", "y")))
        children = [lab.let_go(child) for child in lab.children(earlier).values()]
        waiting = lab.start(lab.saga(lab.http_step("a"), approval()))
        lab.until(waiting, reason="AwaitingApproval")
        lab.operator.kill()
        lab.delete(waiting)
    dsn = lab.server.database()
    # A migration that fails.
    sql(dsn, "create table saga_logs ()")
    lab.restart(dsn)
    assert lab.end(waiting)["phase"] == looked_at(lab, waiting)["phase"] == "COMPENSATED"
    lab.swept()
    assert lab.get(earlier) and "saga_logs" in json.dumps(lab.operator.lines(level="WARNING"))
    sql(dsn, "drop table saga_logs")
    for run in (earlier, *children, waiting):
        gone(lab, run)
    lab.metric("saga_archive_owed_runs", 0)
    assert {kept, plain, earlier, *children, waiting} <= lab.stored().keys()


def test_a_deleted_namespace_waits_until_its_runs_are_stored(cluster, server, tmp_path):
    # The lab's own account would go with its namespace.
    with closing(Archived(tmp_path, server, as_admin=True)) as lab:
        saying = lab.saga({"id": "say", "kind": "reason", **lab.job("echo hello")}, approval())
        lab.until(unsettled := lab.start(saying), reason="AwaitingApproval")
        eventually(lambda: sql(lab.dsn, "select count(*) from saga_logs") == [("1",)], "the log")
        with lab.outage():
            parent = lab.let_go(lab.start(family(lab), items("x")), names.ARCHIVE_FINALIZER)
            child = lab.let_go(lab.children(parent)["x"], names.ARCHIVE_FINALIZER)
            lab.admin.request("DELETE", f"/api/v1/namespaces/{lab.namespace}")
            eventually(lambda: not (lab.list(REVISIONS) or lab.list(PODS)), "the plans and pods to go")
            lab.let_go(unsettled, names.ARCHIVE_FINALIZER)
            assert lab.get(parent) and lab.get(child)
        eventually(lambda: not lab.list(RUNS), "the runs to go")
        assert lab.stored().keys() == {unsettled, parent, child}
        view = read(lab.dsn, lambda source: source.run(lab.namespace, parent))
        assert [bool(run.plan) for _, run in view.with_descendants()] == [True, True]
        assert lab.logs(unsettled) == {("say", "forward"): b"hello\n"}
