"""Templates, and what a definition may say with them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saga_operator.api.bindings import Binding
from saga_operator.api.codes import SagaError
from saga_operator.expressions import bindings
from saga_operator.plan.catalog import Catalog
from saga_operator.plan.formats import thaw
from saga_operator.plan.nulls import LAST_APPLIED, as_written
from tests.support.objects import config, named, step
from tests.unit.engine.harness import HTTP, http, plan, spawn

INPUT = {"s": "a b", "n": 2, "f": 1.5, "yes": True, "none": None, "list": [1, [2]], "map": {"k": "v"}}


def render(template, input=INPUT):
    return bindings.resolve("x", Binding(template=template), {"input": input})


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("$[[ input.n ]]", 2),
        ("$[[input.map]]", {"k": "v"}),
        ("$[[ input.none ]]", None),
        (" $[[ input.n ]]", " 2"),
        ("$[[ input.s ]]:$[[ input.f ]]:$[[ input.yes ]]", "a b:1.5:true"),
        ("$[[ input.list[input.list[0]][0]]]", 2),
        ("$[[ [[1]] ]]", [[1]]),
        ("""$[[ ']]' + "]]\\"" + r'\\d' + '''']]''' ]]""", "]]]]\"\\d']]"),
        ("$[[ '$[[' ]] input.n ]]", "$[[ input.n ]]"),
        ("$[[\n  input.n\n]]", 2),
        ("${HOME} $(pwd) {{ .Values }} [[ -f x ]] $[1]", "${HOME} $(pwd) {{ .Values }} [[ -f x ]] $[1]"),
        ({"$[[ input.n ]]": ["$[[ input.yes ]]", None], "k": 1}, {"2": [True, None], "k": 1}),
        (False, False),
    ],
)
def test_a_template_gives(template, value):
    assert render(template) == value


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["$[[", "]]", " input.n ", '"', "'", "\n", ": ", "}", "\\", "é"])).map("".join))
def test_a_value_stays_text(text):
    template = {"whole": "$[[ input.s ]]", "in": "<$[[ input.s ]]>", "k$[[ input.s ]]": 1}
    assert render(template, {"s": text}) == {"whole": text, "in": f"<{text}>", f"k{text}": 1}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"a": ["v$[[ input.none ]]"]}, r"x.a\[0\]: `input.none` gives null"),
        ("v$[[ input.map ]]", "gives an object.*json.encode"),
        ({"$[[ input.list ]]": 1}, "gives a list"),
        ({"a b": 1, "$[[ input.s ]]": 2}, "two keys come to 'a b'"),
        ({"a": "$[[ input.absent ]]"}, "x.a: cel `input.absent`"),
    ],
)
def test_what_cannot_be_put_in_is_named(template, message):
    with pytest.raises(SagaError, match=message):
        render(template)


def test_repeating_a_large_value_runs_out_of_budget_before_memory():
    with pytest.raises(SagaError, match="too much"):
        render(["$[[ input.s ]]"] * 10_000, {"s": "x" * 200_000})


def problems(*steps, **spec):
    saga = {"version": "1", "steps": list(steps)} | spec
    child = {"version": "1", "steps": [READ]}
    found = [{"metadata": {"name": "s"}, "spec": saga}, {"metadata": {"name": "child"}, "spec": child}]
    return "; ".join(map(str, Catalog([one | {"kind": "SagaDefinition"} for one in found], 16).saga("s", "1").problems))


READ = step("get", named("ConfigMap", "c"), named("Secret", "s"), id="read")
OBJECTS = "steps.read.output.data.objects"
SECRET = f"$[[ {OBJECTS}[1].data.p ]]"
JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
GET = step("get", named("ConfigMap", "c"))["kubernetes"]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (
            http("a", **{"with": {"x": {"template": {"k": "$[[ input.a ]"}}}}),
            "with.x.template.k: $[[ input.a ] is not closed",
        ),
        (http("a", **{"with": {"x": {"template": "$[[ run.error ]]"}}}), "run has only name, namespace, url"),
        (http("a", **{"with": {"x": {"template": 1, "value": 1}}}), "give one of"),
        (http("a", succeeded={"cel": "step.output.data.ok"}), "step has only id, input, iteration"),
        (http("a", succeeded={"cel": "true", "message": "$[[ reslt ]]"}), "succeeded.message: "),
        (step("patch", config("c"), succeeded={"cel": "result.status == 200"}), "result has only data"),
        ({"id": "a", "kind": "reason"}, "kind reason needs job, http, kubernetes or publish; or none of them"),
        ({"id": "a", "kind": "reason", "output": {}, "timeout": "1s"}, "timeout: needs job"),
        ({"id": "a", "kind": "wait", "duration": "1s", "output": {}}, "output: does not go with duration"),
        ({"id": "a", "kubernetes": {"service_account": "a"}}, "give one of apply, create, patch, delete or get"),
        (step("patch", config("c"), account=None), "service_account: is required"),
        (step("patch", config("c"), account="$[[ input.account ]]"), "service_account: String should match"),
        (step("patch", "$[[ input.object ]]"), "patch[0]: Input should be a valid dict"),
        (step("patch", config("c") | {"kind": "$[[ input.kind ]]"}), "patch[0].kind: is required, as plain text"),
        (step("patch", config("c") | {"metadata": "$[[ input.meta ]]"}), "metadata: needs a name"),
        (step("patch", config("c") | {"$[[ input.field ]]": 1}), "cannot choose a field"),
        (step("patch", config("c") | {"status": {}}), "status: is the cluster's to set"),
        (step("apply", named("ConfigMap", "c", resourceVersion="1")), "resourceVersion: is the cluster's"),
        (step("delete", named("ConfigMap", "c", labels={})), "labels: delete goes by"),
        (step("delete", named("Namespace", "n")), "deleting a Namespace cannot be undone"),
        (step("apply", JOB), "what a Job does cannot be undone"),
        (step("patch", config("c") | {"immutable": True}), "immutable cannot be undone"),
        (step("patch", config("c"), kind="reason"), "patch: has effects"),
        (step("get", named("ConfigMap", "c"), kind="commit"), "get: changes nothing"),
        (step("patch", config("c"), compensation={"kubernetes": GET}), "undoes nothing"),
        (step("patch", config("c"), verify={"kubernetes": GET, "happened": {"cel": "true"}}), "needs no verify"),
        (http("a", verify={"kubernetes": GET}), "happened: is required with get"),
        (step("patch", config("c"), options={"until": {"cel": "true"}, "wait": False}), "until: does not go"),
        (step("patch", config("c", a="$[[ object.data ]]")), "undeclared reference to 'object"),
    ],
)
def test_a_mistake_is_named(written, message):
    assert message in problems(written)


@pytest.mark.parametrize("fields", [{"pivot": True}, {"compensation": {"none": "a migration"}}, {"compensation": HTTP}])
def test_what_cannot_be_undone_is_allowed_if_the_author_answers_for_it(fields):
    assert problems(step("apply", JOB, **fields)) == ""


def test_the_account_comes_from_the_defaults_and_a_compensation_has_its_steps():
    undo = {"kubernetes": {"delete": [named("ConfigMap", "c")]}}
    steps = step("patch", config("c"), id="a", account=None), step("apply", config("c"), id="b", compensation=undo)
    made = plan(*steps, defaults={"kubernetes": {"service_account": "usual"}})
    assert [task.kubernetes.service_account for one in made.steps for task in one.tasks] == ["usual"] * 2 + [
        "deployer"
    ] * 2


def test_a_null_survives_freezing():
    assert thaw(plan(step("patch", config("c", a=None))).frozen).steps[0].task.kubernetes.patch[0]["data"] == {
        "a": None
    }


@pytest.mark.parametrize(
    "written",
    [
        step("patch", config("c", a=SECRET)),
        step("apply", named("Secret", SECRET)),
        step("apply", named("Secret", "s", labels={"a": SECRET})),
        step("apply", named("Secret", "s") | {"data": {SECRET: "eA=="}}),
        step("patch", config("c", a=f"$[[ {OBJECTS}.map(o, o.data.p)[0] ]]")),
        step("patch", config("c", a=f"$[[ {OBJECTS}[1].metadata.annotations.a ]]")),
        step("patch", config("c"), options={"until": {"cel": f"object.data == {OBJECTS}[1].data"}}),
        step("patch", config("c"), when={"cel": f"{OBJECTS}[1].data.p == 'x'"}),
        step("patch", config("c"), succeeded={"cel": "true", "message": SECRET}),
        http("a", compensation=HTTP | {"output": {"x": {"from": f"$.{OBJECTS}[-1].data"}}}),
        http("a", compensation=HTTP | {"output": {"x": {"from": "$"}}}),
        http("a", compensation=HTTP | {"output": {"x": {"template": SECRET}}}),
        spawn(items_from=f"$.{OBJECTS}"),
        spawn(result_from=f"$.{OBJECTS}"),
    ],
)
def test_a_secrets_data_may_go_nowhere_else(written):
    assert "which is sensitive" in problems(READ, written)


def test_nor_into_the_sagas_output_nor_round_a_loop():
    assert "spec.output.x: reads" in problems(READ, output={"x": {"from": "$.steps.read"}})
    body = [
        step("patch", config("c", a="$[[ steps.b.output.data.x ]]")),
        {"id": "b", "kind": "reason", "output": {"x": {"template": SECRET}}},
    ]
    loop = {"id": "loop", "kind": "loop", "steps": body, "until": {"cel": "true"}, "max_iterations": 2}
    assert "reads steps.b.output.data.x, which is sensitive" in problems(READ, loop)


def test_the_rest_of_what_was_read_is_not_sensitive():
    assert problems(READ, step("patch", config("c", a=f"$[[ {OBJECTS}[0].data.a + {OBJECTS}[1].metadata.uid ]]"))) == ""


@pytest.mark.parametrize(
    ("version", "applied", "data"),
    [
        ("1", {"a": None, "b": "1"}, {"a": None, "b": "1"}),
        ("0", {"a": None, "b": "1"}, {"b": "1"}),
        ("1", {"a": None}, {"b": "1"}),
    ],
)
def test_a_null_that_kubectl_dropped_counts_only_if_the_rest_is_as_it_was_applied(version, applied, data):
    note = json.dumps({"spec": {"version": version, "steps": [step("patch", config("c", **applied))]}})
    spec = as_written(
        {
            "metadata": {"annotations": {LAST_APPLIED: note}},
            "spec": {"version": "1", "steps": [step("patch", config("c", b="1"))]},
        }
    )
    assert spec["steps"][0]["kubernetes"]["patch"][0]["data"] == data
