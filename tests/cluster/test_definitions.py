"""What is refused at apply, what is not ready, catalog steps, and freezing."""

import json

import pytest

from saga_operator.kube.api import SAGAS, STEPS
from tests.support.families import child_saga, join, spawn
from tests.support.lab import IMAGE, RefusedError, eventually, unique
from tests.support.reading import called, ending, listed, readiness, reject_last

CALL = {"http": {"service": "ledger"}}
READ = {"id": "a", "kind": "reason", **CALL}
LOOP = {"id": "again", "kind": "loop", "until": {"cel": "true"}, "max_iterations": 2}


def without(step, field):
    return {key: value for key, value in step.items() if key != field}


def job(**fields):
    return {"id": "a", "kind": "reason", "job": {"image": IMAGE, "script": "true"} | fields}


def binding(**given):
    return READ | {"with": {"x": given}}


def catalog_step(lab, **spec):
    name = unique("step")
    lab.create(STEPS, name, spec={"version": "1"} | spec)
    return name


def use(step, **fields):
    return {"id": "a", "use": step, "version": "1"} | fields


REFUSED = {
    "no steps": ([], "spec.steps"),
    "a repeated id": ([READ, READ], "step ids must be unique"),
    "a bad id": ([READ | {"id": "two words"}], "spec.steps[0].id"),
    "an unknown kind": ([READ | {"kind": "fork"}], "spec.steps[0].kind"),
    "nothing to run": ([{"id": "a"}], "kind commit needs job, http, kubernetes or publish"),
    "two things to run": ([job() | CALL], "kind reason needs job, http, kubernetes or publish"),
    "a reason with an undo": ([READ | {"compensation": CALL}], "kind reason takes only"),
    "an empty undo": ([{"id": "a", **CALL, "compensation": {}}], "give one of job, http, kubernetes, publish or none"),
    "a bad duration": ([READ | {"timeout": "ten minutes"}], "spec.steps[0].timeout"),
    "no attempts": ([READ | {"retry": {"attempts": 0}}], "spec.steps[0].retry.attempts"),
    "a path without $": ([binding(**{"from": "input.x"})], "spec.steps[0].with.x.from"),
    "use without version": ([{"id": "a", "use": "x"}], "use and version go together"),
    "use with a body": ([use("x", **CALL)], "use takes only"),
    "an approval without timeout": ([{"id": "a", "kind": "approval"}], "kind approval needs timeout"),
    "a pivot with when": ([{"id": "a", **CALL, "pivot": True, "when": {"cel": "true"}}], "a pivot has no when"),
    "no result_from": (
        [spawn("x") | {"spawn": without(spawn("x")["spawn"], "result_from")}],
        "spec.steps[0].spawn.result_from: Required",
    ),
    "result_from is no path": ([spawn("x", result_from="steps.work")], "spec.steps[0].spawn.result_from"),
    "a join of no spawn": ([READ, join(spawn_step_id="a")], "must name a spawn_sagas step"),
    "a spawn in a loop": ([LOOP | {"steps": [spawn("x")]}], "a step in a loop is of kind"),
    "a join in a loop": ([spawn("x"), LOOP | {"steps": [join()]}], "a step in a loop is of kind"),
    "a loop in a loop": ([LOOP | {"steps": [LOOP | {"id": "b"}]}], "a step in a loop is of kind"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_at_apply(lab, case):
    steps, words = REFUSED[case]
    with pytest.raises(RefusedError) as refusal:
        lab.saga(*steps)
    assert words in str(refusal.value)


def test_kubectl_refuses_a_mistyped_field(lab):
    body = SAGAS.new(lab.namespace, unique("saga")) | {"spec": {"version": "1", "steps": [READ | {"retries": 3}]}}
    done = lab.kubectl("apply", "-f-", input=json.dumps(body), check=False)
    assert done.returncode == 1 and 'unknown field "spec.steps[0].retries"' in done.stderr


UNREADY = {
    "no undo": ([{"id": "a", **CALL}], "compensation: a commit step must say how it is undone"),
    "a broken path": ([binding(**{"from": "$.input["})], "with.x.from: "),
    "an unknown root": ([binding(**{"from": "$.inputs.x"})], "with.x.from: there is no inputs"),
    "a later step": ([binding(**{"from": "$.steps.b.output.data"}), READ | {"id": "b"}], "with.x.from: no step b"),
    "broken CEL": ([READ | {"when": {"cel": "input.x >"}}], "when.cel: "),
    "from and value": ([binding(**{"from": "$.input", "value": 1})], "with.x: give one of"),
    "a broken schema": ([READ | {"output_schema": {"type": "text"}}], "output_schema: "),
    "a missing schema": ([READ | {"input_schema": {"$ref": "order.json"}}], "input_schema: $ref order.json"),
    "no image": ([READ | {"http": None, "job": {"script": "true"}}], "job.image: is required"),
    "an image without allow": ([job(image={"from": "$.input.image"})], "job.image.allow: "),
    "an empty prefix": ([job(image={"from": "$.input.image", "allow": [""]})], "job.image.allow[0]: "),
    "a secret without allow": ([job(env_from_secret={"from": "$.input.x"})], "job.env_from_secret.allow: "),
    "a mistyped container field": (
        [job(container={"resource": {}})],
        "job.container.resource: unknown field; did you mean resources?",
    ),
    "a mistyped pod field": ([job(pod={"nodeSelector": ["x"]})], "job.pod.nodeSelector: "),
    "a reserved variable": ([job(container={"env": [{"name": "SAGA_ID"}]})], "job.container.env[0].name: "),
    "script and command": ([job(command=["true"])], "job: give script or command"),
    "a missing catalog step": ([use("absent")], "use: StepDefinition absent 1 is not found"),
    "a missing child": ([spawn("absent") | {"id": "a"}], "spawn.saga_name: SagaDefinition absent 1 is not found"),
}


@pytest.mark.parametrize("case", UNREADY)
def test_not_ready_with_the_step_and_the_field(lab, case):
    steps, words = UNREADY[case]
    assert readiness(lab, lab.saga(*steps), False)["message"].startswith(f"step a: spec.steps[0].{words}")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda child: [spawn(child), join(), join() | {"id": "b"}], "step b: spec.steps[2].join.spawn_step_id"),
        (lambda child: [join(), spawn(child)], "step all: spec.steps[0].join.spawn_step_id"),
        (lambda child: [spawn(child, max_children=17)], "step fan: spec.steps[0].spawn.max_children"),
        (lambda child: [spawn(child, result_from="$.steps.wrok")], "spawn.result_from: no step wrok"),
        (lambda child: [spawn(child, item_var="input")], "step fan: spec.steps[0].spawn.item_var"),
        (lambda child: [spawn(child), join(min_success="most")], "step all: spec.steps[1].join.min_success"),
    ],
    ids=["two joins", "join first", "above the cap", "result_from", "item_var", "min_success"],
)
def test_a_bad_spawn_or_join_is_not_ready(lab, steps, words):
    readiness(lab, lab.saga(*steps(child_saga(lab))), False, saying=words)


def test_a_child_with_a_pivot_needs_keep_or_a_parent_past_its_own(lab):
    child = lab.saga(lab.http_step("work", pivot=True))
    readiness(lab, lab.saga(spawn(child)), False, saying="step fan: spec.steps[0].spawn.on_undo: must be keep")
    readiness(lab, lab.saga(spawn(child, on_undo="keep")), True)
    readiness(lab, lab.saga(lab.http_step("a", pivot=True), spawn(child)), True)


def test_readiness_follows_references_in_any_order_of_applying(lab):
    step, child = unique("step"), unique("saga")
    parent = lab.saga(spawn(child))
    readiness(lab, parent, False, saying=f"{child} 1 is not found")
    lab.saga(use(step, id="work"), name=child)
    readiness(lab, parent, False, saying=f"StepDefinition {step} 1 is not found")
    lab.create(STEPS, step, spec={"version": "1", "kind": "reason", **CALL})
    readiness(lab, parent, True)
    for kind, name in ((STEPS, step), (SAGAS, child)):
        lab.patch(kind, name, {"spec": {"active": False}})
        readiness(lab, parent, False, saying=f"{name} 1 is inactive")
        assert readiness(lab, name, True, kind)["reason"] == "Inactive"
        lab.patch(kind, name, {"spec": {"active": True}})
        readiness(lab, parent, True)
    lab.delete(step, STEPS)
    readiness(lab, parent, False, saying=f"StepDefinition {step} 1 is not found")
    assert f"{step} 1 is not found" in lab.kubectl("get", "sagadefinitions", parent).stdout


def test_a_broken_catalog_step_says_so_and_so_does_its_user(lab):
    step = catalog_step(lab, kind="reason", job={"script": "true"})
    readiness(lab, step, False, STEPS, "spec.job.image: is required")
    readiness(
        lab, lab.saga(use(step)), False, saying=f"step a: spec.steps[0].use: StepDefinition {step} 1 is not ready"
    )


@pytest.mark.parametrize("kind", [SAGAS, STEPS], ids=str)
def test_two_objects_with_one_identity_are_both_unready(lab, kind):
    spec = {"version": "1"} | ({"steps": [READ]} if kind is SAGAS else without(READ, "id"))
    first, twin, other = unique("one"), unique("twin"), unique("other")
    lab.create(kind, first, spec=spec)
    lab.create(kind, twin, spec=spec | {"name": first})
    lab.create(kind, other, spec=spec | {"name": first, "version": "2"})
    for name in (first, twin):
        readiness(lab, name, False, kind, f"{first}, {twin} have the same name and version")
    readiness(lab, other, True, kind)
    lab.delete(twin, kind)
    readiness(lab, first, True, kind)


@pytest.mark.parametrize("length", [1, 3])
def test_every_saga_in_a_cycle_is_unready(lab, length):
    ring = [unique("saga") for _ in range(length)]
    for name, child in zip(ring, ring[1:] + ring[:1], strict=True):
        lab.saga(spawn(child, result_from="$.input"), name=name)
    for name in ring:
        readiness(lab, name, False, saying="children form a cycle")


def test_children_nest_five_deep_and_no_more(lab):
    chain = [child_saga(lab)]
    for _ in range(6):
        chain.append(lab.saga(spawn(chain[-1], result_from="$.input")))
    readiness(lab, chain[5], True)
    readiness(lab, chain[6], False, saying="more than 5 deep")


@pytest.mark.parametrize(
    "change",
    [
        {"steps": [job(container={"env": [{"name": "A", "value": "2"}]}), READ | {"id": "b"}]},
        {"steps": [READ | {"id": "b"}, job(container={"env": [{"name": "A", "value": "1"}]})]},
        {"timeout": "1h"},
        {"input_schema": None},
        {"input_schema": {"required": ["y"]}},
        {"defaults": {"job": {"image": "other"}}},
        {"output": {"x": {"value": 2}}},
        {"output": {"x": {"value": None}}},
    ],
    ids=["deep edit", "reordering", "addition", "removal", "schema", "defaults", "literal", "literal removed"],
)
def test_behaviour_cannot_change_without_the_version(lab, change):
    steps = job(container={"env": [{"name": "A", "value": "1"}]}), READ | {"id": "b"}
    saga = lab.saga(*steps, input_schema={"required": ["x"]}, output={"x": {"value": 1}})
    with pytest.raises(RefusedError, match=f"to change {next(iter(change))}, change version too"):
        lab.patch(SAGAS, saga, {"spec": change})
    lab.patch(SAGAS, saga, {"spec": {"active": False, "description": "retired", "ttl": "1d"}})
    assert lab.patch(SAGAS, saga, {"spec": change | {"version": "2"}})["spec"]["version"] == "2"


def test_a_catalog_step_cannot_change_without_its_version(lab):
    step = catalog_step(lab, kind="reason", **CALL)
    with pytest.raises(RefusedError, match="to change http, change version too"):
        lab.patch(STEPS, step, {"spec": {"http": {"path": "/other"}}})


def test_a_catalog_step_is_bound_in_its_callers_context_and_overridden_by_key(lab):
    own = {"order": {"from": "$.input.order"}, "site": {"value": "berlin"}}
    step = catalog_step(lab, **without(lab.http_step("book"), "id"), **{"with": own})
    lab.create(STEPS, unique("step"), spec={"name": step, "version": "2", "kind": "reason", **lab.http("newer")})
    lab.ledger.answer("book", lambda call: (500, {}) if call.input["site"] == "oslo" else (200, {}))
    saga = lab.saga(
        use(step),
        use(step, id="skipped", when={"cel": "input.order > 9"}),
        use(step, id="newer", version="2"),
        use(step, id="last_one", retry={"attempts": 2}, **{"with": {"site": {"value": "oslo"}}}),
    )
    run = lab.start(saga, {"order": 7})
    status = lab.end(run)
    assert (ending(status), status["completed_steps"]) == (("COMPENSATED", "STEP_FAILED", "last_one"), ["a", "newer"])
    berlin, oslo = {"order": 7, "site": "berlin"}, {"order": 7, "site": "oslo"}
    assert [(call.name, call.input) for call in lab.ledger.calls(run)] == [
        ("book", berlin),
        ("newer", {}),
        ("book", oslo),
        ("book", oslo),
        ("undo-book", oslo),
        ("undo-book", berlin),
    ]


def test_a_run_keeps_what_it_started_with_when_its_definitions_are_replaced_and_deleted(lab):
    gates = [lab.ledger.hold(name) for name in ("first", "old")]
    step = catalog_step(lab, **without(lab.http_step("old", "20s"), "id"))
    saga = lab.saga(lab.http_step("first"), use(step), reject_last(lab))
    run = lab.start(saga)
    called(lab, run, "first")
    lab.delete(step, STEPS)
    lab.delete(saga, SAGAS)
    lab.create(STEPS, step, spec={"version": "1"} | without(lab.http_step("new"), "id"))
    lab.saga(use(step), name=saga)
    readiness(lab, saga, True)
    later = lab.start(saga)
    assert (lab.end(later)["phase"], lab.ledger.effects(later)) == ("COMPLETED", ["new"])
    gates[0].set()
    called(lab, run, "old")
    lab.operator.kill()
    lab.delete(step, STEPS)
    lab.delete(saga, SAGAS)
    gates[1].set()
    lab.operator.start()
    assert ending(lab.end(run)) == ("COMPENSATED", "STEP_REJECTED", "no")
    assert lab.ledger.effects(run) == ["first", "old", "old", "no", "undo-old", "undo-first"]


def test_a_run_waits_for_its_definition_and_says_why(lab):
    saga, step = unique("saga"), unique("step")
    run = lab.start(saga)

    def waits_because(words):
        eventually(lambda: words in lab.status(run).get("message", ""), words)
        assert (lab.status(run)["phase"], lab.ledger.effects(run)) == ("PENDING", [])

    waits_because(f"SagaDefinition {saga} 1 is not found")
    assert listed(lab, run)["REASON"] == "DefinitionNotReady"
    lab.saga(use(step), name=saga)
    waits_because(f"step a: spec.steps[0].use: StepDefinition {step} 1 is not found")
    lab.patch(SAGAS, saga, {"spec": {"active": False}})
    waits_because(f"{saga} 1 is inactive")
    lab.create(STEPS, step, spec={"version": "1", "kind": "reason", **lab.http("a")})
    lab.patch(SAGAS, saga, {"spec": {"active": True}})
    assert (lab.end(run)["phase"], lab.ledger.effects(run)) == ("COMPLETED", ["a"])


def test_a_run_gives_up_on_a_definition_that_stays_unready(new_lab):
    lab = new_lab("--definition-wait", "2s")
    run = lab.start(lab.saga(lab.http_step("first"), use("absent")))
    status = lab.end(run)
    assert ending(status) == ("COMPENSATED", "DEFINITION_NOT_READY", None)
    assert "StepDefinition absent 1 is not found" in status["message"]
    assert lab.ledger.effects() == []


def test_a_definition_that_holds_a_null_gets_its_status_and_can_be_retired(lab):
    saga = lab.saga(lab.http_step("a") | {"with": {"note": {"from": "$.input.note", "default": None}}})
    eventually(lambda: lab.get(saga, SAGAS)["status"].get("conditions"))
    assert lab.patch(SAGAS, saga, {"spec": {"active": False}})["spec"]["steps"][0]["with"]["note"]["default"] is None
