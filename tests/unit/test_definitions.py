"""Why a definition is not Ready: each message, with the step and the field that it names."""

from itertools import pairwise
from random import Random

import pytest

from saga_operator.api import limits
from saga_operator.plan.catalog import Catalog
from tests.support.manifests import HTTP, catalog_step, commit, join, loop, reading, reason, saga, spawn

CHILD = saga(commit(), name="child")
OTHERS = [
    CHILD,
    saga(commit(pivot=True), name="pivots"),
    saga(commit(), name="retired", active=False),
    catalog_step(kind="wait", duration="1s"),
    catalog_step("broken", kind="reason", job={}),
]


def job(**fields):
    return reason(job={"image": "x"} | fields)


def http(**fields):
    return reason(http={"service": "x"} | fields)


def bound(**binding):
    return reason(**{"with": {"x": binding}})


def use(name, **fields):
    return {"id": "a", "use": name, "version": "1"} | fields


def problems(definition, others=OTHERS):
    return [str(problem) for problem in Catalog([definition, *others], 16).saga("s", "1").problems]


# The last step is the one at fault. The message follows `step <id>: spec.steps[<n>]`.
STEPS = [
    ([reason(), reason()], ".id: is used by an earlier step"),
    ([reason(duration="1s")], ".duration: does not go with kind reason"),
    ([{"id": "a", "kind": "approval"}], ": kind approval needs timeout"),
    ([use("c", kind="wait")], ".kind: does not go with use"),
    ([use("c", retry={"attempts": 2})], ".retry: does not go with kind wait"),
    ([use("absent")], ".use: StepDefinition absent 1 is not found"),
    ([use("broken")], ".use: StepDefinition broken 1 is not ready: spec.job.image: is required"),
    ([{"id": "a", **HTTP}], ".compensation: a commit step must say how it is undone"),
    ([commit(compensation={"none": "why", "timeout": "1s"})], ".compensation: none goes with no other field"),
    ([commit(compensation={"timeout": "1s"})], ".compensation: give job, http, kubernetes or publish"),
    ([commit("z", pivot=True), commit(pivot=True)], ".pivot: a saga has at most one pivot"),
    ([use("c", pivot=True)], ".pivot: a saga has at most one pivot: a commit step or an approval"),
    ([reason(timeout="0s")], ".timeout: must be above zero"),
    ([reason(**{"with": {"a b": {}}})], ".with.a b: a name is up to 63 letters"),
    ([job() | {"with": {"a-b": {}, "A_B": {}}}], ".with: two names differ only in case"),
    ([bound(value=1, cel="1")], ".with.x: give one of from, value, cel, template or secret"),
    ([bound(value=1, default=2)], ".with.x: default and optional go with from"),
    ([reading("$.inptu.x")], ".with.x.from: there is no inptu here, only input, run, saga, step, steps"),
    ([reading("$.step.output")], ".with.x.from: step has only id, iteration, mark"),
    ([reading("$.steps.a.output.data")], ".with.x.from: no step a has run by then"),
    ([reason("plan"), reading("$.steps.plna")], ".with.x.from: no step plna has run by then; did you mean plan?"),
    ([reason("z"), reading("$.steps.z.output.id")], ".with.x.from: a step's output is under .output.data"),
    ([reading("$.saga.uid")], ".with.x.from: saga has only id, name, namespace, trace_id"),
    ([reading("$.input.0")], ".with.x.from: write [0] for an index or ['0'] for a name"),
    ([reading("$.input[")], ".with.x.from: Parse error"),
    ([reading(r"$['\n']")], ".with.x.from: escapes are not supported"),
    ([reading("$..a")], ".with.x.from: a path starts at $"),
    ([reading("$.input.`len`")], ".with.x.from: only names, indices"),
    ([reading("$.input" + ".a" * 32)], ".with.x.from: a path has at most 32 segments"),
    ([reading(f"$.input[?({' || '.join(['@.a'] * 9)})]")], ".with.x.from: a filter has at most 8 comparisons"),
    ([bound(cel="1 +")], ".with.x.cel: 1:4: Syntax error"),
    ([bound(cel="1 + 'a'")], ".with.x.cel: 1:3: found no matching overload"),
    ([reason(when={"cel": "steps.z.output.data"})], ".when.cel: no step z has run by then"),
    ([reason(when={"cel": "iteration > 0"})], ".when.cel: 1:1: undeclared reference to 'iteration'"),
    ([commit(verify=HTTP | {"happened": {"cel": "outptu"}})], ".verify.happened.cel: 1:1: undeclared reference"),
    ([reason(output_schema={"type": "text"})], ".output_schema: type: "),
    ([reason(job={})], ".job.image: is required"),
    ([job(image={"from": "$.input.image"})], ".job.image.allow: Field required"),
    ([job(script="a", command=["a"])], ".job: give script or command, not both"),
    ([job(reject_codes=[0])], ".job.reject_codes: a code cannot mean both"),
    ([job(large=True, success_codes=[3])], ".job.success_codes: with large, only 0"),
    ([job(pod={"restartPolicy": "Always"})], ".job.pod.restartPolicy: is set by the operator"),
    ([job(container={"resourcse": {}})], ".job.container.resourcse: unknown field; did you mean resources?"),
    ([job(container={"env": [{"name": "A", "value": 1}]})], '.job.container.env[0].value: 1 is not of type "string"'),
    ([job(container={"env": [{"name": "SAGA_ID"}]})], ".job.container.env[0].name: SAGA_* and TRACEPARENT"),
    ([http(url="http://x")], ".http: give connection, service or url"),
    ([reason(http={"url": "http://user@x"})], ".http.url: must be http(s)://host"),
    ([reason(http={"url": "http://x", "tls": {}})], ".http.tls: has no effect on an http:// url"),
    ([http(tls={"ca": "x", "ca_secret": {"name": "a", "key": "b"}})], ".http.tls: give ca or ca_secret, not both"),
    ([http(path="/{id}")], ".http.path: {id} is not in `with`"),
    ([http(path="/a b")], ".http.path: percent-encode spaces"),
    ([http(headers={"Host": {"value": "x"}})], ".http.headers.Host: is not a header name, or is set by the operator"),
    ([http(headers={"A": {"value": "x\ny"}})], ".http.headers.A: give a one-line value or a secret"),
    ([http(success_codes=[404], reject_codes=[404])], ".http.reject_codes: a code cannot mean both"),
    ([reason(reply={"success": "A", "failure": ["A"]})], ".reply.failure: a type cannot mean both"),
    ([reason(reply={"success": "A", "match": {"event": "$.data[*]", "equals": {}}})], ".reply.match.event: must name"),
    ([spawn("absent")], ".spawn.saga_name: SagaDefinition absent 1 is not found"),
    ([spawn("retired")], ".spawn.saga_name: SagaDefinition retired 1 is inactive"),
    ([spawn("s")], ".spawn.saga_name: children form a cycle: s → s"),
    ([spawn("pivots")], ".spawn.on_undo: must be keep: pivots has a pivot"),
    ([spawn(item_var="input")], ".spawn.item_var: would hide $.input"),
    ([spawn(max_children=17)], ".spawn.max_children: is above this installation's cap of 16"),
    ([spawn(result_from="$.steps.z")], ".spawn.result_from: no step z has run by then"),
    ([reason("fan"), join()], ".join.spawn_step_id: must name an earlier spawn_sagas step"),
    ([spawn(), join(id="first"), join()], ".join.spawn_step_id: fan has a join already"),
]


@pytest.mark.parametrize(("steps", "message"), STEPS, ids=[message for _, message in STEPS])
def test_a_faulty_step_is_named_with_its_field_and_nothing_else_is(steps, message):
    (problem,) = problems(saga(*steps))
    assert problem.startswith(f"step {steps[-1]['id']}: spec.steps[{len(steps) - 1}]{message}")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"lock": {"from": "$.steps.a"}}, "spec.lock.from: no step a has run by then"),
        ({"trigger": {"event": "E", "key": "$.input.id"}}, "spec.trigger.key: there is no input here, only data, id"),
        ({"output": {"x": {"cel": "steps.z"}}}, "spec.output.x.cel: no step z has run by then"),
        ({"input_schema": {"required": 1}}, "spec.input_schema: required: "),
    ],
)
def test_a_fault_outside_the_steps_is_named(spec, message):
    (problem,) = problems(saga(reason(), **spec))
    assert problem.startswith(message)


def test_a_hyphen_in_cel_gets_advice():
    (problem,) = problems(saga(reason("a-b"), bound(cel="steps.a-b.output.data")))
    assert 'steps["a-b"]' in problem


def test_what_may_be_read_may_be_read():
    undo = HTTP | {"with": {"own": {"from": "$.step.output.data.id"}, "too": {"cel": "steps.first.output.data"}}}
    body = [reading("$.steps.later.output.data", "early", when={"cel": "iteration > 0"}), reason("later")]
    after = {"id": "after", **HTTP}
    steps = [commit("first", compensation=undo), loop(*body), commit("point", pivot=True), after, spawn("pivots")]
    assert problems(saga(*steps)) == []


def test_two_objects_with_one_identity_are_both_named():
    twin = saga(reason(), name="twin") | {"spec": saga(reason())["spec"] | {"name": "s"}}
    assert problems(saga(reason()), [twin]) == ["spec.version: s, twin have the same name and version"]


def family(depth):
    names = ["s", *(f"level-{level}" for level in range(depth))]
    parents = [saga(spawn(child), name=name) for name, child in pairwise(names)]
    return [*parents, saga(reason(), name=names[-1])]


def test_only_the_saga_that_nests_too_deep_is_refused():
    assert Catalog(family(limits.DEPTH), 16).saga("s", "1").ready
    catalog = Catalog(family(limits.DEPTH + 1), 16)
    assert str(catalog.saga("s", "1").problems[0]) == "spec.steps: children nest more than 5 deep"
    assert catalog.saga("level-0", "1").ready


def test_a_hundred_steps_of_real_size_are_ready():
    def step(index):
        given = {f"b{n}": {"from": f"$.input.orders[{index}].lines[{n}].article"} for n in range(10)}
        return job(script="x" * 4000) | {"id": f"s{index}", "with": given}

    assert problems(saga(*map(step, range(limits.STEPS)))) == []


def test_an_undo_inherits_where_its_step_runs_but_not_what_it_runs():
    defaults = {"job": {"image": "base", "container": {"env": [{"name": "A", "value": "1"}, {"name": "B"}]}}}
    own = {"script": "do", "container": {"args": ["x"], "env": [{"name": "A", "value": "2"}]}}
    step = {"id": "a", "job": own, "timeout": "1m", "compensation": {"job": {"command": ["undo"]}}}
    undo = Catalog([saga(step, defaults=defaults)], 16).saga("s", "1").plan.steps[0].undo
    assert (undo.job.image, undo.job.script, undo.timeout, undo.attempts) == ("base", None, 60, 5)
    assert undo.job.container == {"env": [{"name": "A", "value": "2"}, {"name": "B"}]}


def test_verdicts_that_are_kept_across_changes_are_those_of_a_new_catalog():
    random, stored, earlier, kept = Random(1), {}, Catalog([], 16), 0
    for generation in range(300):
        name, other = random.choice("abcd"), random.choice("abcd")
        steps = [[commit(f"s{generation}")], [use("c")], [spawn(saga_name=other)], [commit(), commit()]]
        step = catalog_step(kind="wait", duration=f"{generation + 1}s")
        changed = random.choice([step, *(saga(*one, name=name, active=random.random() < 0.9) for one in steps)])
        changed["metadata"] |= {"uid": changed["kind"] + changed["metadata"]["name"], "generation": generation}
        stored[changed["metadata"]["uid"]] = changed
        if random.random() < 0.1:
            del stored[random.choice(list(stored))]
        catalog, new = Catalog(stored.values(), 16), Catalog(stored.values(), 16)
        catalog.keep_verdicts(earlier)
        for wanted in catalog.objects:
            ours, right = catalog.verdict(wanted), new.verdict(wanted)
            assert (ours.reason, ours.plan, ours.step, ours.depth) == (
                right.reason,
                right.plan,
                right.step,
                right.depth,
            )
            kept += ours is earlier.verdict(wanted) and bool(ours.depth)
        earlier = catalog
    assert kept


def searching(mark="$.saga.trace_id", path="/things?mark={mark}", method="GET", **verify):
    verify |= {"http": {"service": "s", "method": method, "path": path}, "happened": {"cel": "size(output) > 0"}}
    return commit(verify=verify, **{"with": {"mark": {"from": mark}, "name": {"from": "$.item"}}})


def listed(*steps):
    return {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "steps": list(steps)}


@pytest.mark.parametrize(
    ("step", "shared_by"),
    [
        (searching(), "item of each"),
        (searching("$.run.name", rejected={"cel": "false", "message": "no $[[ item ]]"}), "item of each"),
        ({"id": "both", "kind": "parallel", "branches": {"x": [searching("$.saga.id")]}}, "item of each"),
        (loop(searching(path="/{name}?mark={mark}")), "iteration of loop"),
        (loop(searching("$.step.mark")), None),
        (searching(path="/{name}?mark={mark}"), None),
        (searching(rejected={"cel": "result.data.name != step.input.name"}), None),
        (searching(path="/by-the-command-id"), None),
        (searching(method="POST"), None),
    ],
)
def test_a_verify_that_would_find_the_work_of_another_item_or_iteration_is_refused(step, shared_by):
    found = problems(saga(listed(step)))
    assert len(found) == bool(shared_by)
    assert all(".verify: asks by " in one and f"the same for every {shared_by}," in one for one in found)
