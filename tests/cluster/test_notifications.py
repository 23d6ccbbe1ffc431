"""Notifications reach a real receiver, across kills and outages, and hold back nothing but a run's clean-up."""

from saga_operator.api import names
from saga_operator.kube.api import CONFIG_MAPS, CORE_EVENTS, RUNS
from tests.support.lab import eventually, unique

ALL = ["completed", "compensated", "failed", "approval"]
APPROVAL = {"id": "ok", "kind": "approval", "timeout": "1h"}


def tell(lab, name="tell", **fields):
    return {"at": ALL, "with": {"run": {"from": "$.run"}}} | lab.http(name) | fields


def heard(lab, run, name="tell"):
    return [call.input["run"]["at"] for call in lab.ledger.calls(run, name)]


def outcomes(lab, run):
    return [one["outcome"] for one in lab.status(run).get("notifications", [])]


def finalizers(lab, run):
    return lab.get(run)["metadata"].get("finalizers", [])


def events(lab, run):
    return {(one["type"], one["reason"]) for one in lab.list(CORE_EVENTS) if one["involvedObject"]["name"] == run}


def test_they_outlive_a_kill_and_an_outage_in_order_and_under_their_ids(lab):
    gate, saga = lab.ledger.hold("tell"), lab.saga(APPROVAL, lab.http_step("a"), notify=[tell(lab)])
    run = lab.start(saga)
    eventually(lambda: heard(lab, run) and ("Normal", "AwaitingApproval") in events(lab, run))
    lab.operator.kill()
    lab.ledger.answer("tell", (503, {}))
    gate.set()
    lab.operator.start()
    lab.act(run, "approve")
    assert lab.end(run)["phase"] == "COMPLETED"
    eventually(lambda: len(heard(lab, run)) > 3 and finalizers(lab, run) == [names.NOTIFY_FINALIZER])
    lab.operator.kill()
    lab.ledger.answer("tell", (200, {}))
    lab.operator.start()
    eventually(lambda: not finalizers(lab, run))
    *first, last = lab.ledger.calls(run, "tell")
    assert heard(lab, run) == ["approval"] * len(first) + ["completed"] and outcomes(lab, run) == ["delivered"] * 2
    assert len({call.command_id for call in first}) == 1 and last.command_id != first[0].command_id


def test_a_dead_receiver_delays_no_run_no_lock_and_no_other_receiver(new_lab):
    lab = new_lab("--requests-per-service", "2")
    lab.ledger.hold("dead")
    saga = lab.saga(lab.http_step("a"), lock={"value": "one"}, notify=[tell(lab, "dead"), tell(lab)])
    runs = [lab.start(saga) for _ in range(5)]
    assert {lab.end(run)["phase"] for run in runs} == {"COMPLETED"}
    eventually(lambda: all(outcomes(lab, run) == ["pending", "delivered"] for run in runs))
    assert len(lab.ledger.calls(name="dead")) == 2


def test_deletion_and_ttl_wait_for_them_until_a_person_gives_them_up(lab):
    lab.ledger.answer("tell", (404, {}))
    saga = lab.saga(lab.http_step("a"), APPROVAL, ttl="1ms", notify=[tell(lab, at=["completed", "compensated"])])
    deleted = lab.start(saga)
    expiring = lab.create(RUNS, None, {"generateName": "run-"}, spec={"saga_name": saga, "saga_version": "1"})
    expiring = expiring["metadata"]["name"]
    for run in (deleted, expiring):
        lab.until(run, reason="AwaitingApproval")
    lab.delete(deleted)
    lab.act(expiring, "approve")
    eventually(lambda: min(len(heard(lab, run)) for run in (deleted, expiring)) > 3)
    assert [lab.status(run)["phase"] for run in (deleted, expiring)] == ["COMPENSATED", "COMPLETED"]
    assert lab.act(deleted, "abandon")["phase"] == "Applied"
    eventually(lambda: lab.get(deleted) is None)
    lab.ledger.answer("tell", (200, {}))
    eventually(lambda: lab.get(expiring) is None)


def test_one_that_is_refused_shows_in_the_status_and_as_an_event(lab):
    lab.ledger.answer("tell", (400, {"message": "no such channel"}))
    run = lab.start(lab.saga(lab.http_step("a"), notify=[tell(lab)]))
    status = lab.until(run, undelivered=1)
    assert status["reason"] == "Completed" and "no such channel" in status["notifications"][0]["message"]
    eventually(lambda: ("Warning", "NotificationUndelivered") in events(lab, run) and not finalizers(lab, run))


def test_a_job_and_a_kubernetes_call_tell_while_a_job_step_runs(lab, objects):
    name, gate = unique("told"), lab.ledger.hold("job-told")
    board = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"at": "$[[ run.at ]]"}}
    notify = [
        {"at": ["approval"], "with": {"run": {"from": "$.run"}}} | lab.job("effect job-told"),
        {"at": ALL, "kubernetes": {"service_account": "deployer", "apply": [board]}},
    ]
    run = lab.start(lab.saga(APPROVAL, lab.job_step("a"), notify=notify))
    eventually(lambda: heard(lab, run, "job-told"))
    lab.act(run, "approve")
    assert lab.end(run)["phase"] == "COMPLETED"
    gate.set()
    eventually(lambda: outcomes(lab, run) == ["delivered"] * 3 and not finalizers(lab, run))
    assert heard(lab, run, "job-told") == ["approval"] and lab.get(name, CONFIG_MAPS)["data"] == {"at": "completed"}


def test_the_root_tells_of_its_children(lab):
    child = lab.saga(APPROVAL, notify=[tell(lab, "child")])
    spawn = {"saga_name": child, "saga_version": "1", "items_from": "$.input.items", "result_from": "$.input"}
    steps = {"id": "fan", "kind": "spawn_sagas", "spawn": spawn}
    run = lab.start(lab.saga(steps, notify=[tell(lab)]), {"items": [{"id": f"i{n}"} for n in range(8)]})
    eventually(lambda: heard(lab, run))
    children = list(lab.children(run).values())
    for one in children:
        lab.until(one, reason="AwaitingApproval")
    assert heard(lab, run) == ["approval"] and lab.ledger.calls(run, "tell")[0].input["run"]["child"] in children
    lab.act(run, "cancel")
    eventually(lambda: heard(lab, run)[-1] == "compensated")
    assert not lab.ledger.calls(name="child")
