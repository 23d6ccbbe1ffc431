"""`COMPENSATED` is true for the undo that a hurried author writes, against a service that is not ours."""

import base64
import threading
import time

import pytest

from saga_operator.api import names
from saga_operator.kube.api import ACCOUNTS, ACTIONS, CONFIG_MAPS, JOBS, SAGAS, SECRETS
from saga_operator.view.wording import RESENT
from tests.support.examples import saga
from tests.support.lab import BRIEF, SAGA, eventually, sh, unique
from tests.support.things import Things, create, refused


def stop(status):
    return status["phase"], status["error"]["code"]


def test_an_undo_is_not_sent_without_the_id_and_a_person_can_give_it(lab):
    things = Things(lab.ledger)
    things.status = 504
    run = lab.start(lab.saga(create(patience=BRIEF)))
    status = lab.end(run)
    assert (stop(status), lab.ledger.effects(run), things.live) == (
        ("FAILED", "UNDO_INPUT_MISSING"),
        ["things"],
        {"17"},
    )
    assert "with.id: nothing at $.step.output.data.id" in status["message"]
    assert lab.act(run, "retry", output={"id": "17"})["phase"] == "Applied"
    lab.until(run, phase="COMPENSATED")
    assert (lab.ledger.effects(run), things.live) == (["things", "things/17"], set())


def test_nor_with_a_mistyped_field(lab):
    things = Things(lab.ledger)
    run = lab.start(lab.saga(create({"from": "$.step.output.data.Id"}), refused(lab)))
    assert stop(lab.end(run)) == ("FAILED", "UNDO_INPUT_MISSING")
    assert (lab.ledger.effects(run), things.live) == (["things", "no"], {"17"})


def test_nor_is_a_job_started_to_restore_what_its_step_never_told(lab):
    step = lab.job_step("set", "effect set; exit 1", 'effect "restore-$SAGA_IN_OLD"', retry={"attempts": 1})
    step["compensation"]["with"] = {"old": {"from": "$.step.output.data.old"}}
    run = lab.start(lab.saga(step))
    assert (stop(lab.end(run)), lab.ledger.effects(run)) == (("FAILED", "UNDO_INPUT_MISSING"), ["set"])
    assert len(lab.list(JOBS, f"trace-id={lab.status(run)['trace_id']}")) == 1


def test_an_expression_falls_back_when_there_is_no_output(lab):
    things = Things(lab.ledger)
    things.status = 502
    fallback = {"cel": "has(step.output.data.id) ? step.output.data.id : step.input.ref"}
    run = lab.start(lab.saga(create(fallback, BRIEF) | {"with": {"ref": {"value": "17"}}}))
    assert (lab.end(run)["phase"], lab.ledger.effects(run), things.live) == (
        "COMPENSATED",
        ["things", "things/17"],
        set(),
    )


def test_masked_text_is_not_sent(lab):
    things, secret = Things(lab.ledger, iter(["acme-17"])), unique("tenant")
    lab.create(SECRETS, secret, {"labels": {names.HTTP_SECRET: "true"}}, stringData={"name": "acme"})
    run = lab.start(lab.saga(create(headers={"X-Tenant": {"secret": {"name": secret, "key": "name"}}}), refused(lab)))
    status = lab.end(run)
    assert (stop(status), lab.ledger.effects(run)) == (("FAILED", "UNDO_INPUT_MISSING"), ["things", "no"])
    assert "header's Secret" in status["message"] and "acme" not in str(status)
    lab.act(run, "retry", output={"id": "acme-17"})
    assert lab.until(run, phase="COMPENSATED") and things.live == set()


def test_an_undo_that_could_never_be_sent_makes_the_definition_unready(lab):
    saga = lab.saga(lab.http_step("a", compensation={"http": {"url": "https://elsewhere.test/undo"}}))
    run = lab.start(saga)
    assert "is not among this installation's http.allowedUrls" in lab.until(run, reason="DefinitionNotReady")["message"]
    assert eventually(lambda: lab.get(saga, SAGAS)["status"].get("conditions"))[0]["status"] == "False"
    assert lab.ledger.effects(run) == []


def from_key(kind, name):
    return {"container": {"env": [{"name": "A", "valueFrom": {kind: {"name": name, "key": "a"}}}]}}


NEEDS = {
    "Service": (
        lambda lab, name: lab.http("undo-a", service=name),
        lambda lab, name: lab.expose(name, lab.ledger.port),
    ),
    "a header's Secret": (
        lambda lab, name: lab.http("undo-a", headers={"X-Key": {"secret": {"name": name, "key": "a"}}}),
        lambda lab, name: lab.create(SECRETS, name, {"labels": {names.HTTP_SECRET: "true"}}, stringData={"a": "zz"}),
    ),
    "a Job's Secret": (
        lambda lab, name: lab.job("effect undo-a", env_from_secret=name),
        lambda lab, name: lab.create(SECRETS, name, stringData={"a": "zz"}),
    ),
    "ServiceAccount": (
        lambda lab, name: lab.job("effect undo-a", pod={"serviceAccountName": name}),
        lambda lab, name: lab.create(ACCOUNTS, name),
    ),
    "ConfigMap": (
        lambda lab, name: lab.job("effect undo-a", **from_key("configMapKeyRef", name)),
        lambda lab, name: lab.create(CONFIG_MAPS, name, data={"a": "1"}),
    ),
}


@pytest.mark.parametrize("need", NEEDS)
def test_a_step_waits_for_what_its_undo_needs(lab, need):
    (undo, provide), name = NEEDS[need], unique("needed")
    run = lab.start(lab.saga(lab.http_step("a", compensation=undo(lab, name)), refused(lab)))
    assert name in lab.until(run, reason="UndoNotReady")["message"] and lab.ledger.effects(run) == []
    provide(lab, name)
    assert (lab.end(run)["phase"], lab.ledger.effects(run)) == ("COMPENSATED", ["a", "no", "undo-a"])


def test_a_secret_is_waited_for_where_the_operator_may_not_read_any(new_lab):
    lab = new_lab(secrets_readable=False)
    run = lab.start(lab.saga(lab.http_step("a", compensation=lab.job("true", **from_key("secretKeyRef", "keys")))))
    assert "no Secret keys" in lab.until(run, reason="UndoNotReady")["message"]
    assert lab.list(SECRETS) == []
    lab.create(SECRETS, "keys", data={"a": base64.b64encode(b"zz").decode()})
    assert (lab.end(run)["phase"], lab.ledger.effects(run)) == ("COMPLETED", ["a"])


def test_an_undo_outlasts_an_outage(lab):
    lab.ledger.answer("undo-a", lambda _: (503 if len(lab.ledger.calls(name="undo-a")) < 9 else 200, {}))
    undo = lab.http("undo-a") | {"retry": {"backoff": "50ms", "max_backoff": "50ms"}}
    run = lab.start(lab.saga(lab.http_step("a", compensation=undo), refused(lab)))
    assert (lab.end(run)["phase"], lab.ledger.effects(run)) == ("COMPENSATED", ["a", "no"] + ["undo-a"] * 9)


def slow_put(lab, answers_at_once):
    """The PUT lands when the gate opens. Returns the gate, the step, and the effects in the order that they land."""
    gate, landed = threading.Event(), []

    def put():
        gate.wait(120)
        landed.append("put")

    def serve(call):
        if call.method == "DELETE":
            landed.append("delete")
        elif answers_at_once:
            threading.Thread(target=put, daemon=True).start()
            return 504, {}
        else:
            put()
        return 200, {}

    lab.ledger.answer("thing", serve)
    step = {"id": "a", **lab.http("thing", method="PUT", timeout="20s"), "retry": {"attempts": 1}}
    return gate, step | {"compensation": lab.http("thing", method="DELETE")}, landed


def test_cancel_lets_a_slow_request_end_before_its_undo(lab):
    gate, step, landed = slow_put(lab, answers_at_once=False)
    run = lab.start(lab.saga(step))
    eventually(lambda: lab.ledger.calls(run))
    lab.act(run, "cancel")
    # Longer than the operator would need to give up on it.
    threading.Timer(7, gate.set).start()
    assert (lab.end(run)["phase"], landed) == ("COMPENSATED", ["put", "delete"])


@pytest.mark.parametrize("cause", ["a proxy gives up", "the operator is killed"])
def test_an_undo_waits_for_a_request_whose_answer_will_never_come(lab, cause):
    gate, step, landed = slow_put(lab, answers_at_once=cause == "a proxy gives up")
    run = lab.start(lab.saga(step))
    eventually(lambda: lab.ledger.calls(run))
    if cause == "the operator is killed":
        lab.operator.kill()
        name = unique("cancel")
        lab.create(ACTIONS, name, spec={"run": run, "action": "cancel", "by": lab.admin.user})
        lab.operator.start()
    lab.until(run, reason="AwaitingLateRequest")
    gate.set()
    assert (lab.end(run)["phase"], landed) == ("COMPENSATED", ["put", "delete"])


def test_a_request_with_one_attempt_and_a_verify_makes_one_thing_although_the_operator_is_killed(lab):
    things, gate = Things(lab.ledger), lab.ledger.hold("things")
    lab.ledger.answer("found", lambda _: (200, {"id": min(things.live)}))
    run = lab.start(lab.saga(create(patience=BRIEF) | {"verify": lab.http("found")}, refused(lab)))
    eventually(lambda: lab.ledger.calls(run))
    lab.operator.kill()
    gate.set()
    lab.operator.start()
    assert (lab.end(run)["phase"], things.live) == ("COMPENSATED", set())
    assert lab.ledger.effects(run) == ["things", "found", "no", "things/17"]


MARKED = {"rejected": {"cel": "result.data.?mark.orValue('') != step.mark"}, "retry": {"attempts": 1}}


@pytest.mark.parametrize(
    ("made", "found", "end"),
    [
        ((200, {"error": "taken"}), (200, {"mark": "theirs"}), ("COMPENSATED", "STEP_FAILED")),
        ((500, {}), (401, {"message": "sign in"}), ("FAILED", "UNDO_CONFLICT")),
        ((500, {}), (200, {"error": "down"}), ("FAILED", "UNDO_CONFLICT")),
    ],
)
def test_an_error_neither_deletes_another_s_thing_nor_disowns_the_run_s(lab, made, found, end):
    things = Things(lab.ledger)
    things.live.add("acme")
    lab.ledger.answer("things", made)
    lab.ledger.answer("found", found)
    run = lab.start(lab.saga(create({"value": "acme"}, BRIEF) | {"verify": lab.http("found") | MARKED}))
    assert (stop(lab.end(run)), lab.ledger.effects(run), things.live) == (end, ["things", "found"], {"acme"})


@pytest.mark.parametrize("answer", [(200, {"error": "slow"}), (500, {})])
def test_a_search_that_lags_is_given_the_request_s_time(lab, answer):
    things, listed_at = Things(lab.ledger), []

    def make(_):
        things.live.add("17")
        listed_at.append(time.monotonic() + 0.5)
        return answer

    lab.ledger.answer("things", make)
    lab.ledger.answer("found", lambda _: (200, {"id": "17"} if time.monotonic() > listed_at[0] else {"id": None}))
    search = lab.http("found") | {"rejected": {"cel": "result.data.id == null"}}
    run = lab.start(lab.saga(create(patience=BRIEF) | {"verify": search}, refused(lab)))
    assert (lab.end(run)["phase"], things.live) == ("COMPENSATED", set())


def test_a_retry_of_all_does_not_send_an_undo_that_may_delete_another_s_thing(lab):
    things = Things(lab.ledger)
    things.live.add("acme")
    lab.ledger.answer("things", (200, {"error": "taken"}))
    lab.ledger.answer("found", (500, {}))
    run = lab.start(name := lab.saga(create({"value": "acme"}, BRIEF) | {"verify": lab.http("found") | MARKED}))
    assert stop(lab.end(run)) == ("FAILED", "UNDO_CONFLICT")
    said = sh(*SAGA, "-n", lab.namespace, "retry", "--saga", name, "--all").stderr
    assert ("left out 1 FAILED" in said, "No runs to retry" in said, things.live) == (True, True, {"acme"})


def test_an_end_does_not_vouch_for_a_create_that_was_sent_again(lab):
    things = Things(lab.ledger)
    things.lost = 1
    run = lab.start(lab.saga(create(patience=BRIEF) | {"retry": {"backoff": "100ms"}}, refused(lab)))
    status = lab.end(run)
    assert (status["phase"], things.live) == ("COMPENSATED", {"17"})
    assert status["message"].endswith(f"(create: {RESENT})")
    for verb in ("status", "wait"):
        assert RESENT in " ".join(saga(lab, verb, run, check=False).stdout.split())


def pivots_in_flight(lab):
    """75 runs at a pivot that will be declined, of which 10 are sent and the rest queue."""
    gate = lab.ledger.hold("charge")
    lab.ledger.answer("charge", (402, {}))
    lab.expose("bank", lab.ledger.port)
    saga = lab.saga(lab.http_step("reserve"), {"id": "charge", "pivot": True} | lab.http("charge", service="bank"))
    runs = [lab.start(saga) for _ in range(75)]
    for run in runs:
        lab.until(run, current_step="charge")
    eventually(lambda: len(lab.ledger.calls(name="charge")) == 10)
    return gate, runs


def test_an_operator_that_is_told_to_stop_leaves_no_step_in_doubt(new_lab):
    lab = new_lab("--requests-per-service", "10")
    gate, runs = pivots_in_flight(lab)
    lab.operator.process.terminate()
    eventually(lambda: "stopping once" in lab.operator.log.read_text())
    gate.set()
    assert lab.operator.process.wait(120) == 0 and len(lab.ledger.calls(name="charge")) == 10
    lab.operator.start()
    for run in runs:
        assert (lab.end(run)["phase"], lab.ledger.effects(run)) == (
            "COMPENSATED",
            ["reserve", "charge", "undo-reserve"],
        )


def test_one_that_is_killed_leaves_only_those_that_it_sent(new_lab):
    lab = new_lab("--requests-per-service", "10")
    gate, runs = pivots_in_flight(lab)
    sent = {call.run for call in lab.ledger.calls(name="charge")}
    lab.operator.kill()
    gate.set()
    lab.operator.start()
    assert {run: lab.end(run)["phase"] for run in runs} == {
        run: "FAILED" if run in sent else "COMPENSATED" for run in runs
    }
