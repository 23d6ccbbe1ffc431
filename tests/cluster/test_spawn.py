"""Starting children: the documented example, identity, every refusal, and all or nothing."""

import hashlib
import json
from itertools import count
from textwrap import indent

import pytest

from saga_operator.kube.api import JOBS, RUNS, SAGAS, STEPS, Kind
from tests.support.families import await_effects, child_saga, effects, items, join, spawn
from tests.support.lab import eventually, unique
from tests.support.proxy import BEFORE, proxied
from tests.support.reading import NO, called, ending, made_for, one_pod, readiness, record

QUOTAS = Kind("v1", "ResourceQuota", "resourcequotas")
# Definitions written for other engines have this shape, so it must apply just as it stands.
EXAMPLE = """\
steps:
  - id: plan
    use: plan-work
    version: "1.0.0"
    with: {}
    # catalog reason step produces output.items: [{ "id": "a", ... }, ...]

  - id: dispatch
    kind: spawn_sagas
    spawn:
      saga_name: "child-work"
      saga_version: "1.0.0"
      items_from: "$.steps.plan.output.data.items"
      item_var: "item"
      result_from: "$.steps.finalize.output.data"   # REQUIRED
      max_children: 8                              # optional; engine hard cap is 16
      input:
        payload:
          from: "$.item"
        shared_flag:
          from: "$.input.shared_flag"

  - id: await_children
    kind: join_sagas
    join:
      spawn_step_id: "dispatch"
      allow_zero_success: true                     # default true

  - id: reduce
    use: reduce-children
    version: "1.0.0"
    with: {}
    # catalog reason step reads $.steps.await_children.output.data.children
"""


def key(parent_trace, step, item):
    return hashlib.sha256(f"{parent_trace}:{step}:{item}".encode()).hexdigest()


def test_the_example_plans_fans_out_joins_and_reduces(lab):
    reason = {"version": "1.0.0", "kind": "reason"}
    rows = {"with": {"children": {"from": "$.steps.await_children.output.data.children"}}}
    lab.create(STEPS, "plan-work", spec=reason | lab.http("plan"))
    lab.create(STEPS, "reduce-children", spec=reason | lab.http("reduce") | rows)
    lab.saga(lab.http_step("finalize", **{"with": {"input": {"from": "$.input"}}}), name="child-work", version="1.0.0")
    head = "apiVersion: sagaoperator.dev/v1alpha1\nkind: SagaDefinition\nmetadata: {name: fan-out}\nspec:\n"
    lab.kubectl("apply", "-f-", input=head + indent('version: "1"\n' + EXAMPLE, "  "))
    lab.ledger.answer("plan", (200, {"items": [{"id": "a", "size": 1}, {"id": "b"}]}))
    lab.ledger.answer("finalize", lambda call: (200, call.input) if "size" in call.input["input"]["payload"] else NO)
    run = lab.start("fan-out", {"shared_flag": True})
    status = lab.end(run)
    assert (status["phase"], status["completed_steps"]) == (
        "COMPLETED",
        ["plan", "dispatch", "await_children", "reduce"],
    )
    traces = {item: lab.status(child)["trace_id"] for item, child in lab.children(run).items()}
    children = [
        {
            "item_id": "a",
            "child_trace_id": traces["a"],
            "status": "COMPLETED",
            "output": {"input": {"payload": {"id": "a", "size": 1}, "shared_flag": True}},
            "error": None,
        },
        {
            "item_id": "b",
            "child_trace_id": traces["b"],
            "status": "COMPENSATED",
            "output": None,
            "error": {"code": "STEP_REJECTED", "message": "HTTP 422: NO: not today"},
        },
    ]
    summary = {"total": 2, "succeeded": 1, "failed": 1}
    assert record(status, "await_children")["output"] == {"data": {"summary": summary, "children": children}}
    assert effects(lab, run) == ["plan", "finalize", "finalize", "reduce"]
    assert lab.ledger.calls(run, "reduce")[0].input == {"children": children}


def test_children_are_keyed_linked_owned_and_listed_by_the_parents_trace(lab):
    saga, run = lab.saga(spawn(child_saga(lab)), join()), unique("run")
    spec = {"saga_name": saga, "saga_version": "1", "input": items("ab")}
    uid = lab.create(RUNS, run, {"labels": {"team": "x"}, "annotations": {"note": "y"}}, spec=spec)["metadata"]["uid"]
    status = lab.end(run)
    trace = status["trace_id"]
    found = json.loads(lab.kubectl("get", "sagaruns", "-l", f"parent-trace-id={trace}", "-o", "json").stdout)["items"]
    rows = record(status, "fan")["children"]
    assert [row["item_id"] for row in rows] == ["a", "b"]
    for child, row in zip(found, rows, strict=True):
        meta, wanted = child["metadata"], key(trace, "fan", row["item_id"])
        assert (meta["name"], meta["uid"], meta["namespace"]) == (row["name"], row["uid"], lab.namespace)
        assert child["spec"]["parent"]["start_idempotency_key"] == wanted
        assert (child["status"]["trace_id"], child["status"]["parent_trace_id"]) == (wanted[:32], trace)
        assert meta["labels"] == {"trace-id": wanted[:32], "parent-trace-id": trace}
        assert "note" not in meta["annotations"]
        assert [(owner["kind"], owner["uid"]) for owner in meta["ownerReferences"]] == [("SagaRun", uid)]
    assert "parent_trace_id" not in status
    assert (made_for(lab, run, JOBS), lab.ledger.effects(run)) == ([], []), "a spawn and a join send no command"
    lab.delete(run)
    eventually(lambda: not lab.list(RUNS, f"parent-trace-id={trace}"))
    assert sorted(effects(lab, run)) == ["work/a", "work/b"]


def test_a_childs_input_sees_the_parents_context_and_the_item_under_both_names(lab):
    lab.ledger.answer("first", (200, {"n": 5}))
    given = {
        "id": {"from": "$.item.id"},
        "size": {"from": "$.disk.size"},
        "sum": {"cel": "disk.size + item.size + steps.first.output.data.n"},
        "parent": {"from": "$.saga.trace_id"},
    }
    fan = spawn(child_saga(lab), item_var="disk", input=given, result_from="$.input")
    status = lab.end(lab.start(lab.saga(lab.http_step("first"), fan, join()), {"items": [{"id": "a", "size": 2}]}))
    (row,) = record(status, "all")["output"]["data"]["children"]
    assert row["output"] == {"id": "a", "size": 2, "sum": 9, "parent": status["trace_id"]}


def test_any_item_id_and_any_run_name_give_valid_distinct_objects(lab):
    ids = ["a/b", "a b", "a-b", "A-B", "订单", "заказ", "..", "x" * 252 + "1", "x" * 252 + "2"]
    child = lab.saga(lab.http_step("work", **{"with": {"id": {"from": "$.input.id"}}}))
    saga, stem = lab.saga(spawn(child), join(), one_pod(lab, "s" * 63, "effect last")), unique("run").ljust(252, "n")
    runs = [lab.start(saga, items(ids), name=stem + end) for end in "12"]
    for run in runs:
        assert lab.end(run)["children"] == "9/9 completed"
        assert lab.ledger.effects(run) == ["last"]
        worked = {
            item: [call.input["id"] for call in lab.ledger.calls(name)] for item, name in lab.children(run).items()
        }
        assert worked == {item: [item] for item in ids}


def test_sixteen_children_run_side_by_side(lab):
    ids = [str(number) for number in range(16)]
    gates = [lab.ledger.hold(f"work/{id}") for id in ids]
    run = lab.start(lab.saga(spawn(child_saga(lab)), join()), items(ids))
    await_effects(lab, run, *(f"work/{id}" for id in ids))
    for gate in gates:
        gate.set()
    rows = record(lab.end(run), "all")["output"]["data"]["children"]
    assert [(row["item_id"], row["status"]) for row in rows] == [(id, "COMPLETED") for id in ids]


def spawned_nothing(lab, run, code, words):
    status = lab.end(run)
    assert ending(status) == ("COMPENSATED", code, "fan") and words in status["message"]
    eventually(lambda: not lab.children(run))
    assert effects(lab, run) == ["first", "undo-first"]


@pytest.mark.parametrize(
    ("given", "fields", "code", "words"),
    [
        (items(""), {}, "SPAWN_EMPTY_ITEMS", "$.input.items is empty"),
        (items("abcdefghijklmnopq"), {}, "TOO_MANY_CHILDREN", "17 items, and at most 16"),
        (items("abc"), {"max_children": 2}, "TOO_MANY_CHILDREN", "3 items, and at most 2"),
        (items("aba"), {}, "SPAWN_DUPLICATE_ITEM_ID", "item 2"),
        (items(["a", ""]), {}, "SPAWN_INVALID_ITEM", "item 1"),
        (items(["a", 7]), {}, "SPAWN_INVALID_ITEM", "item 1"),
        ({"items": [{"id": "a"}, {"name": "b"}]}, {}, "SPAWN_INVALID_ITEM", "item 1"),
        ({"items": [{"id": "a"}, "b"]}, {}, "SPAWN_INVALID_ITEM", "item 1"),
        ({"items": {"id": "a"}}, {}, "SPAWN_INVALID_ITEM", "not a list"),
        (items(["a", "too long"]), {}, "SPAWN_INVALID_ITEM", "item 'too long': input.id"),
        ({}, {}, "BINDING_NOT_FOUND", "spawn.items_from"),
        (
            {"items": [{"id": "a", "key": "a"}, {"id": "b"}]},
            {"input": {"id": {"from": "$.item.key"}}},
            "BINDING_NOT_FOUND",
            "item 'b': spawn.input.id",
        ),
    ],
)
def test_bad_items_fail_the_spawn_before_any_child_exists(lab, given, fields, code, words):
    child = child_saga(lab, input_schema={"properties": {"id": {"maxLength": 1}}})
    spawned_nothing(
        lab, lab.start(lab.saga(lab.http_step("first"), spawn(child, **fields), join()), given), code, words
    )


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda lab, child, step: lab.delete(child, SAGAS), "SPAWN_CHILD_DEFINITION_NOT_FOUND"),
        (
            lambda lab, child, step: lab.patch(SAGAS, child, {"spec": {"active": False}}),
            "SPAWN_CHILD_DEFINITION_INACTIVE",
        ),
        (lambda lab, child, step: lab.patch(STEPS, step, {"spec": {"active": False}}), "SPAWN_CHILD_HYDRATE_FAILED"),
        (lambda lab, child, step: lab.delete(step, STEPS), "SPAWN_CHILD_HYDRATE_FAILED"),
    ],
    ids=["child deleted", "child inactive", "its step inactive", "its step deleted"],
)
def test_a_child_definition_that_breaks_after_the_parent_started_fails_the_spawn(lab, change, code):
    step = unique("step")
    lab.create(STEPS, step, spec={"version": "1", "kind": "reason", **lab.http("work")})
    child = lab.saga({"id": "work", "use": step, "version": "1"})
    gate = lab.ledger.hold("first")
    saga = lab.saga(lab.http_step("first"), spawn(child), join())
    run = lab.start(saga, items("ab"))
    called(lab, run, "first")
    change(lab, child, step)
    readiness(lab, saga, False, saying="step fan: spec.steps[1].spawn.saga_name")
    gate.set()
    spawned_nothing(lab, run, code, child)


def test_a_childs_definition_is_frozen_when_it_is_spawned(lab):
    first, held = lab.ledger.hold("first"), lab.ledger.hold("work/a")
    child = lab.saga(lab.http_step("work"))
    saga = lab.saga(lab.http_step("first"), spawn(child, parallelism=1), join())
    run = lab.start(saga, items("ab"))
    called(lab, run, "first")
    lab.delete(child, SAGAS)
    readiness(lab, saga, False)
    child_saga(lab, name=child)
    readiness(lab, saga, True)
    first.set()
    await_effects(lab, run, "work/a")
    lab.delete(child, SAGAS)
    readiness(lab, saga, False)
    held.set()
    assert lab.end(run)["phase"] == "COMPLETED"
    assert effects(lab, run) == ["first", "work/a", "work/b"]


def test_an_operator_killed_after_the_third_of_eight_children_makes_exactly_eight(lab):
    creates = count(1)
    with proxied(lab) as proxy:
        proxy.intercept = lambda write: write.creates("sagaruns") and next(creates) > 3 and BEFORE
        run = lab.start(lab.saga(spawn(child_saga(lab)), join()), items("abcdefgh"))
        eventually(lambda: proxy.held and len(lab.children(run)) == 3)
    early = {name: lab.get(name)["metadata"] for name in lab.children(run).values()}
    assert effects(lab, run) == [] and not any(lab.status(name).get("phase") for name in early)
    lab.operator.start()
    assert lab.end(run)["children"] == "8/8 completed"
    assert sorted(lab.children(run)) == list("abcdefgh")
    assert sorted(effects(lab, run)) == [f"work/{id}" for id in "abcdefgh"]
    assert all(lab.get(name)["metadata"]["uid"] == meta["uid"] for name, meta in early.items())


def test_a_quota_that_refuses_the_fourth_child_leaves_none_and_none_ran(new_lab):
    lab = new_lab()
    lab.create(QUOTAS, "four-runs", spec={"hard": {"count/sagaruns.sagaoperator.dev": "4"}})
    eventually(lambda: lab.get("four-runs", QUOTAS)["status"].get("used"))
    run = lab.start(lab.saga(lab.http_step("first"), spawn(child_saga(lab)), join()), items("abcdefgh"))
    spawned_nothing(lab, run, "SPAWN_CHILD_CREATE_FAILED", "exceeded quota: four-runs")


def test_retry_enters_a_spawn_again_without_doubling_its_children(lab):
    first, held = lab.ledger.hold("first"), lab.ledger.hold("work/a")
    child = child_saga(lab)
    saga = lab.saga(lab.http_step("first", pivot=True), spawn(child), join())
    run = lab.start(saga, items("ab"))
    called(lab, run, "first")
    lab.patch(SAGAS, child, {"spec": {"active": False}})
    readiness(lab, saga, False)
    first.set()
    assert ending(lab.end(run)) == ("FAILED", "SPAWN_CHILD_DEFINITION_INACTIVE", "fan")
    lab.patch(SAGAS, child, {"spec": {"active": True}})
    assert lab.act(run, "retry")["phase"] == "Applied"
    await_effects(lab, run, "work/a", "work/b")
    assert lab.act(run, "retry", step="fan")["phase"] == "Applied"
    held.set()
    assert lab.until(run, phase="COMPLETED")["children"] == "2/2 completed"
    assert sorted(effects(lab, run)) == ["first", "work/a", "work/b"]
