"""`parallel` and `for_each` on a real cluster, judged by the ledger."""

import os
from itertools import count
from urllib.parse import parse_qs

import pytest
import yaml

from saga_operator.kube.api import REVISIONS, RUNS
from saga_operator.kube.client import path
from tests.support.families import effects
from tests.support.lab import BRIEF, ROOT, eventually

# The item, of 10,000, at which a list is stopped.
STOPS_AT = int(os.environ.get("SAGA_TEST_STOP_AT", "20"))


def each(lab, **fields):
    work = {"id": "work", "with": {"id": {"from": "$.item"}}, **lab.http("work/{id}", timeout=BRIEF)}
    work["compensation"] = lab.http("undo/{id}")
    return {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "steps": [work]} | fields


def items_of(lab, run, verb):
    return {int(name.partition("/")[2]) for name in effects(lab, run) if name.startswith(f"{verb}/")}


def family(lab, trace):
    return lab.list(RUNS, f"parent-trace-id={trace}")


def any_of(lab, trace):
    return lab.admin.request("GET", f"{path(RUNS, lab.namespace)}?limit=1&labelSelector=parent-trace-id={trace}")[
        "items"
    ]


def test_branches_run_at_once_and_are_undone_when_one_fails(lab):
    gate = lab.ledger.hold("a")
    lab.ledger.answer("a", (200, {"n": 1}))
    lab.ledger.answer("last", (422, {}))
    both = {"id": "both", "kind": "parallel", "branches": {"x": [lab.http_step("a")], "y": [lab.job_step("b")]}}
    run = lab.start(lab.saga(both, lab.http_step("last", **{"with": {"n": {"from": "$.steps.a.output.data.n"}}})))
    eventually(lambda: sorted(effects(lab, run)) == ["a", "b"])
    gate.set()
    assert lab.end(run)["phase"] == "COMPENSATED" and lab.ledger.calls(run, "last")[0].input == {"n": 1}
    assert sorted(effects(lab, run)[3:]) == ["undo-a", "undo-b"] and set(lab.children(run)) == {"x", "y"}


def test_a_list_completes_lets_go_of_its_items_and_can_be_undone_later(lab):
    lab.ledger.answer("work/3", (422, {}))
    step = each(lab, tolerate=1, result={"from": "$.index"})
    run = lab.start(lab.saga(step, output={"all": {"from": "$.steps.each.output.data"}}), {"items": list(range(40))})
    status = lab.end(run)
    assert (status["reason"], status["children"]) == ("Completed", "39/40 items completed, 1 failed")
    assert status["output"]["all"]["results"] == [None if at == 3 else at for at in range(40)]
    eventually(lambda: not any(one["metadata"].get("finalizers") for one in family(lab, status["trace_id"])))
    assert lab.act(run, "undo")["phase"] == "Applied"
    assert lab.until(run, phase="COMPENSATED") and items_of(lab, run, "undo") == set(range(40)) - {3}


@pytest.mark.parametrize("how", ["failure", "cancel", "Background", "Foreground"])
def test_exactly_the_items_that_were_started_are_undone_across_kills(lab, how):
    lab.ledger.answer(f"work/{STOPS_AT}", (422 if how == "failure" else 200, {}))
    parallelism, patience = 16 if STOPS_AT > 100 else 3, 120 + STOPS_AT / 10
    last = range(STOPS_AT, STOPS_AT + parallelism)
    works, undo = [lab.ledger.hold(f"work/{at}") for at in last], lab.ledger.hold(f"undo/{STOPS_AT // 2}")
    run = lab.start(lab.saga(each(lab, parallelism=parallelism)), {"items": list(range(10_000))})
    eventually(lambda: items_of(lab, run, "work").issuperset(last), timeout=patience)
    trace = lab.status(run)["trace_id"]
    lab.operator.kill()
    if how in ("Background", "Foreground"):
        lab.delete(run, cascade=how)
    for gate in works:
        gate.set()
    lab.operator.start()
    if how == "cancel":
        lab.act(run, "cancel")
    eventually(lambda: STOPS_AT // 2 in items_of(lab, run, "undo"), lambda: lab.status(run), patience)
    lab.operator.kill()
    undo.set()
    lab.operator.start()
    if how in ("failure", "cancel"):
        assert lab.end(run, patience)["phase"] == "COMPENSATED"
        lab.delete(run)
    eventually(lambda: lab.get(run) is None and not any_of(lab, trace), lambda: lab.status(run), patience)
    # An attempt that was stored but never left is undone too.
    started, undone = items_of(lab, run, "work"), items_of(lab, run, "undo")
    assert started <= undone and len(undone - started) <= 2 * parallelism and max(undone) < STOPS_AT + 2_000


def test_a_list_s_plan_is_kept_for_as_long_as_its_run(new_lab):
    lab = new_lab("--plan-retention", "1s", "--sweep-interval", "1s")
    saga = lab.saga(each(lab))
    runs = [lab.start(saga, {"items": [at]}) for at in range(2)]
    assert [lab.end(run)["phase"] for run in runs] == ["COMPLETED"] * 2 and len(lab.list(REVISIONS)) == 4
    lab.delete(runs[0])
    eventually(lambda: len(lab.list(REVISIONS)) == 3)
    lab.act(runs[1], "undo")
    assert lab.until(runs[1], phase="COMPENSATED") and items_of(lab, runs[1], "undo") == {1}


@pytest.mark.parametrize("made", [True, False])
def test_the_manuals_mark_tells_each_item_and_iteration_from_the_others_when_an_answer_is_lost(lab, made):
    things, ids = {}, count(1)

    def serve(call):
        if call.method == "GET":
            return 200, {"data": [{"id": id} for id, mark in things.items() if call.name.endswith(f"={mark}")]}
        if call.method == "DELETE":
            return (200, {}) if things.pop(int(call.name.rpartition("/")[2]), None) else (404, {})
        if (id := next(ids)) < 4 or made:
            (things[id],) = parse_qs(call.body.decode())["metadata[run]"]
        return (200, {"id": id}) if id < 4 else None

    recipe = (ROOT / "docs/other-apis.md").read_text().partition("```yaml\n- id: customer")[2].partition("```")[0]
    steps = yaml.safe_load("- id: customer" + recipe.replace("connection: billing", "service: ledger"))
    steps[0]["http"]["timeout"] = BRIEF
    twice = {"id": "twice", "kind": "loop", "steps": steps, "max_iterations": 2, "until": {"cel": "iteration == 1"}}
    lab.ledger.answer(None, serve)
    run = lab.start(lab.saga(each(lab, steps=[twice], parallelism=1)), {"items": ["a", "b"]})
    assert lab.end(run)["phase"] == ("COMPLETED" if made else "COMPENSATED")
    if made:
        assert len(set(things.values())) == 4
        lab.act(run, "undo")
        lab.until(run, phase="COMPENSATED")
    assert things == {}
