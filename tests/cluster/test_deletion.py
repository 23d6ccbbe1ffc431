"""Deleting a run, and what the operator clears away by itself."""

from itertools import groupby

import pytest

from saga_operator.api.names import RUN_UID, lock_name
from saga_operator.kube.api import EVENTS, JOBS, LEASES, PODS, REVISIONS, RUNS, SAGAS
from saga_operator.kube.client import path
from tests.support.lab import eventually, unique
from tests.support.proxy import BEFORE, proxied
from tests.support.stops import (
    NO,
    applied,
    approval,
    called,
    ending,
    final_step,
    gone,
    item_step,
    items,
    join,
    looked_at,
    pause,
    spawn,
    stuck_undoing,
)

CASCADES = pytest.mark.parametrize("cascade", ["Background", "Foreground", "Orphan"])


def remains(lab, traces):
    labels = f"trace-id in ({','.join(traces)})"
    return [one["metadata"]["name"] for kind in (RUNS, JOBS, PODS) for one in lab.list(kind, labels)]


def tree(lab, run):
    """The trace IDs of a run and all its descendants."""
    below = (trace for child in lab.children(run).values() for trace in tree(lab, child))
    return [lab.status(run)["trace_id"], *below]


@CASCADES
def test_deleting_a_run_undoes_its_whole_tree_in_order_and_leaves_nothing(lab, cascade):
    """One grandchild has completed and one is waiting, and step 3 is a Job that is slow to stop."""
    gate, key = lab.ledger.hold("undo-third"), unique("key")
    leaf = lab.saga(item_step(lab, "leaf"), pause() | {"when": {"cel": "input.item == 'waiting'"}})
    middle = lab.saga(item_step(lab, "middle"), spawn(leaf, parallelism=1), join())
    script = "trap 'sleep 1; effect stopped; exit 0' TERM; effect third; sleep 300 & wait"
    third = lab.job_step("third", script, "effect undo-third; effect undone")
    saga = lab.saga(lab.http_step("first"), spawn(middle), third, join(), lock={"value": key})
    run = lab.start(saga, {"items": [{"id": "x"} | items("done", "waiting", "held")]})
    called(lab, "third")
    lab.until(called(lab, "leaf-waiting").run, reason="Waiting")
    traces, before = tree(lab, run), len(lab.ledger.calls())
    assert len(traces) == 5

    lab.delete(run, cascade=cascade)
    called(lab, "undo-third")
    # People and GitOps tools ask again, which must not kill the undo.
    lab.delete(run, cascade=cascade)
    looked_at(lab, run)
    gate.set()
    gone(lab, run)

    after = lab.ledger.effects()[before:]
    # A child that is under way is cancelled at once, beside the stopping of step 3.
    below = ["undo-leaf-waiting", "undo-leaf-done", "undo-middle-x"]
    assert [name for name in after if name not in below] == ["stopped", "undo-third", "undone", "undo-first"]
    assert ([name for name in after if name in below], after[-1]) == (below, "undo-first")
    eventually(lambda: not remains(lab, traces), lambda: remains(lab, traces))
    assert not lab.get(lock_name(key), LEASES)


@CASCADES
def test_completed_children_outlast_the_cascade_and_are_undone_in_their_turn(lab, cascade):
    leaf = lab.saga(item_step(lab, "leaf") | {"compensation": lab.job("effect undo-leaf-y")})
    middle = lab.saga(item_step(lab, "middle"), spawn(leaf), join())
    saga = lab.saga(lab.http_step("first"), spawn(middle), join(), lab.http_step("third"), pause())
    run = lab.start(saga, {"items": [{"id": "x"} | items("y")]})
    lab.until(run, reason="Waiting")
    traces = tree(lab, run)
    lab.delete(run, cascade=cascade)
    gone(lab, run)
    done = ["first", "middle-x", "leaf-y", "third"]
    # Foreground deletion may reach the leaf when its undo's Job has begun, which is then tried again.
    effects = [name for name, _ in groupby(lab.ledger.effects())] if cascade == "Foreground" else lab.ledger.effects()
    assert effects == [*done, *(f"undo-{name}" for name in reversed(done))]
    eventually(lambda: not remains(lab, traces), lambda: remains(lab, traces))


@CASCADES
def test_deleting_a_run_past_its_pivot_lets_its_children_finish(lab, cascade):
    gate = lab.ledger.hold("work-x")
    fan = spawn(lab.saga(item_step(lab, "work"), item_step(lab, "more")), parallelism=1)
    run = lab.start(lab.saga(final_step(lab, "pivot", pivot=True), fan, join(), final_step(lab, "last")), items(*"xy"))
    child = called(lab, "work-x").run
    lab.until(lab.children(run)["y"], reason="WaitingForParent")
    lab.delete(run, cascade=cascade)
    if cascade == "Foreground":
        # As the garbage collector does, unless it has let go of the parent first.
        lab.delete(child, cascade=cascade)
    looked_at(lab, child)
    gate.set()
    gone(lab, run)
    assert lab.ledger.effects() == ["pivot", "work-x", "more-x", "work-y", "more-y", "last"]


def test_a_pivot_job_that_foreground_deletion_kills_is_tried_again(lab):
    script = """effect pivot; [ "$SAGA_ATTEMPT" = 1 ] || exit 0; trap 'exit 0' TERM; sleep 300 & wait"""
    pivot = {"id": "pivot", "pivot": True, **lab.job(script), "retry": {"backoff": "100ms"}}
    run = lab.start(lab.saga(lab.http_step("a"), pivot, final_step(lab, "b")))
    called(lab, "pivot", run)
    (job,) = lab.list(JOBS, f"{RUN_UID}={lab.get(run)['metadata']['uid']}")
    lab.delete(run, cascade="Foreground")
    # As the garbage collector does, unless it has let go of the run first.
    lab.delete(job["metadata"]["name"], JOBS, cascade="Foreground")
    gone(lab, run)
    assert lab.ledger.effects(run) == ["a", "pivot", "pivot", "b"]


@CASCADES
def test_deleting_a_completed_run_undoes_nothing(lab, cascade):
    run = lab.start(lab.saga(lab.http_step("a"), spawn(lab.saga(item_step(lab, "work"))), join()), items("x"))
    lab.end(run)
    child = lab.children(run)["x"]
    eventually(lambda: not any(lab.get(one)["metadata"].get("finalizers") for one in (run, child)))
    lab.delete(run, cascade=cascade)
    gone(lab, run)
    if cascade == "Orphan":
        assert looked_at(lab, child)["phase"] == "COMPLETED"
    else:
        gone(lab, child)
    assert lab.ledger.effects() == ["a", "work-x"]


@pytest.mark.parametrize(("action", "then"), [("skip", ["undo-a"]), ("abandon", [])])
def test_a_failed_run_that_is_deleted_stays_until_a_person_has_acted(lab, action, then):
    run = stuck_undoing(lab)
    lab.delete(run)
    assert looked_at(lab, run)["phase"] == "FAILED"
    applied(lab, run, action, note="seen to")
    gone(lab, run)
    assert lab.ledger.effects(run)[6:] == then


def test_a_deleted_run_whose_undo_fails_stays_and_says_so(lab):
    lab.ledger.answer("undo-a", NO)
    lab.until(run := lab.start(lab.saga(lab.http_step("a"), pause())), reason="Waiting")
    lab.delete(run, cascade="Foreground")
    assert ending(lab, run) == ("FAILED", "COMPENSATION_FAILED")
    assert looked_at(lab, run)["cause"]["message"] == "the run was deleted"


@pytest.mark.parametrize("committed", [False, True])
def test_a_cascade_while_no_operator_runs_loses_no_child_that_was_just_made(lab, committed):
    def is_next(request):
        if committed:
            return request.method == "PATCH" and request.name.startswith(f"{run}-")
        records = request.body["status"].get("steps", []) if request.plural == "status" and request.name == run else []
        return any("uid" in link for record in records for link in record.get("children", []))

    saga, run = lab.saga(lab.http_step("a"), spawn(lab.saga(item_step(lab, "work"), pause())), join()), unique("run")
    with proxied(lab) as proxy:
        proxy.intercept = lambda request: is_next(request) and BEFORE
        lab.create(RUNS, run, spec={"saga_name": saga, "saga_version": "1", "input": items("x")})
        eventually(lambda: proxy.held)
    child = lab.children(run)["x"]
    lab.delete(run, cascade="Foreground")
    # As the garbage collector does, unless it has let go of the parent first.
    lab.delete(child, cascade="Foreground")
    assert lab.get(child)
    lab.operator.start()
    gone(lab, run)
    gone(lab, child)
    assert lab.ledger.effects() in (["a", "undo-a"], ["a", "work-x", "undo-work-x", "undo-a"])


def test_deleting_a_running_child_cancels_it_and_its_parent_counts_it(lab):
    run = lab.start(lab.saga(spawn(lab.saga(item_step(lab, "work"), pause())), join()), items("x"))
    lab.until(child := called(lab, "work-x").run, reason="Waiting")
    lab.delete(child)
    (row,) = lab.end(run)["steps"][1]["output"]["data"]["children"]
    assert (row["status"], row["error"]["code"]) == ("COMPENSATED", "CANCELLED")
    assert lab.ledger.effects() == ["work-x", "undo-work-x"]
    gone(lab, child)


def test_a_settled_run_loses_its_jobs_and_a_plan_goes_only_with_its_last_run(new_lab):
    lab = new_lab("--job-retention", "1s", "--plan-retention", "1s", "--sweep-interval", "1s")
    lab.ledger.answer("undo-a", NO)
    # Go and Python write these characters differently in JSON, which must not get in the way of marking the plan.
    job = lab.job_step("a", "effect a # <&> é\u2028", compensation=lab.http("undo-a"))
    child = lab.saga(item_step(lab, "work"))
    failed = lab.start(lab.saga(job, approval(timeout="1s")))
    assert lab.end(failed)["phase"] == "FAILED"
    kept = lab.start(lab.saga(job, spawn(child), join()), items("x"))
    removed = lab.start(lab.saga(lab.http_step("other"), output={"large": {"value": "<é: \\ #" * 40_000}}))
    trace, unused = lab.end(kept)["trace_id"], lab.end(removed)["plan"]
    eventually(lambda: remains(lab, [trace]) == [kept])
    assert len(lab.list(JOBS)) == 1, "a FAILED run keeps its evidence"

    lab.kubectl("delete", SAGAS.plural, "--all")
    lab.delete(removed)
    eventually(lambda: not lab.get(unused, REVISIONS))
    assert len(lab.list(REVISIONS)) == 3
    # A new process has only what is stored.
    lab.operator.kill()
    lab.operator.start()
    lab.ledger.answer("undo-a", (200, {}))
    applied(lab, kept, "undo")
    assert (lab.end(kept)["phase"], lab.ledger.effects()[-2:]) == ("COMPENSATED", ["undo-work-x", "undo-a"])
    applied(lab, failed, "abandon")
    eventually(lambda: not lab.list(JOBS))
    lab.kubectl("delete", RUNS.plural, "--all")
    eventually(lambda: not lab.list(REVISIONS))


def generated(lab, saga, input):
    body = RUNS.new(lab.namespace, "", generateName="made-")
    spec = {"saga_name": saga, "saga_version": "1", "input": input}
    return lab.admin.request("POST", path(RUNS, lab.namespace), body | {"spec": spec})["metadata"]["name"]


def test_ttl_deletes_only_settled_runs_that_nothing_would_apply_again(lab):
    lab.ledger.answer("undo-a", NO)
    placed, sign = unique("Placed"), approval(timeout="1s", when={"cel": "has(input.fail)"})
    saga = lab.saga(lab.http_step("a"), sign, ttl="1s", trigger={"event": placed, "key": "$.id"})
    named, failed = lab.start(saga), generated(lab, saga, {"fail": True})
    assert (lab.end(named)["phase"], lab.end(failed)["phase"]) == ("COMPLETED", "FAILED")
    lab.create(EVENTS, saga, spec={"id": saga, "source": "shop", "type": placed})
    (triggered,) = eventually(lambda: lab.get(saga, EVENTS).get("status", {}).get("triggered"))
    assert triggered["outcome"] == "Started", triggered
    gone(lab, triggered["run"])
    gone(lab, generated(lab, saga, {}))
    assert (looked_at(lab, named)["phase"], looked_at(lab, failed)["phase"]) == ("COMPLETED", "FAILED")
    assert "deletionTimestamp" not in lab.get(failed)["metadata"]
    assert sorted(lab.ledger.effects()) == ["a"] * 4 + ["undo-a"]


def test_a_ttl_that_is_added_later_reaches_runs_that_have_ended(lab):
    saga = lab.saga(lab.http_step("a"))
    lab.end(run := generated(lab, saga, {}))
    lab.patch(SAGAS, saga, {"spec": {"ttl": "1s"}})
    gone(lab, run)
