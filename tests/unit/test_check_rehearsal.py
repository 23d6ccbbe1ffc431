"""How `saga check` rehearses templates, judged results and Kubernetes steps."""

import json

import pytest

from saga_operator.check.rehearse.known_undos import KnownUndos
from tests.support.checking import acting, cases, changing, invoke, report, said, thing
from tests.support.manifests import HTTP, commit, join, loop, reading, reason, run, saga, spawn

WEB = thing("Deployment", "web", "apps/v1", spec={"replicas": "$[[ input.replicas ]]"})
SETTINGS = thing(name="$[[ input.app ]]-settings", data={"$[[ input.a ]]": "$[[ run.name ]]", "$[[ input.b ]]": "b"})
TENANT = thing("Namespace", "t-$[[ input.name ]]")
IN_TENANT = thing(namespace="t-$[[ input.name ]]")
OK = {"succeeded": {"cel": "result.data.state == 'ok'", "message": "it is $[[ result.data.state ]]"}}
KEEPS_ID = {"output": {"id": {"from": "$.result.data.thing.id"}}}
UNDONE, NOTHING = ("COMPENSATED", "a", ""), ("COMPENSATED", "", "")


@pytest.fixture
def sampled(tmp_path):
    def flags(**sample):
        (file := tmp_path / "samples.json").write_text(json.dumps({"s": sample}))
        return ["--samples", file]

    return flags


def asserting(id, cel, **fields):
    return {"id": id, "kind": "reason", "succeeded": {"cel": cel}} | fields


def given(**bindings):
    return {"with": bindings}


def test_a_release_is_sound_and_each_of_its_faults_has_a_row():
    release = acting(changing("config", "apply", SETTINGS, WEB), reason("smoke"))
    result = invoke("-", "--strict", input=json.dumps(release))
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1:] == [
        "  STEP    IF IT                                 THE RUN ENDS  UNDONE, IN ORDER  STAYS BEHIND",
        "  (run)   has no fault                          COMPLETED     -                 -",
        "  config  is rejected                           COMPENSATED   -                 -",
        "          is rejected part-way                  COMPENSATED   config            -",
        "          is not ready in time or is cancelled  COMPENSATED   config            -",
        "          cannot be undone                      FAILED        -                 config (undo failed)",
        "          has an undo conflict                  FAILED        -                 config (undo failed)",
        "  smoke   is rejected or times out              COMPENSATED   config            -",
        "          is cancelled                          COMPENSATED   config            -",
        "  (run)   is undone once complete               COMPENSATED   config            -",
        "  * undos are taken to work; `saga test` tries the real ones in 6 cases",
        "",
        "1 object checked, 11 cases rehearsed: 0 errors, 0 warnings",
    ]


def test_a_conflict_is_kept_if_the_step_says_so():
    steps = changing("a", "apply", thing()), changing("b", "patch", WEB, on_conflict="keep"), reason("z")
    assert cases(acting(*steps))["b has an undo conflict"] == ("COMPENSATED", "a", "b kept")
    codes = {case["step"]: case["ending"]["code"] for case in report(acting(*steps))["rehearsals"][0]["cases"]}
    assert codes["a"] == "UNDO_CONFLICT"


def test_a_compensation_that_its_author_wrote_has_no_conflicts():
    undo = {"compensation": {"kubernetes": {"delete": [TENANT]}}}
    found = cases(acting(changing("a", "apply", TENANT, step=undo), reason("z")))
    assert "a has an undo conflict" not in found and found["is undone once complete"] == UNDONE


@pytest.mark.parametrize(
    ("fields", "end"),
    [
        ({}, ("FAILED", "b", "a undo failed")),
        ({"on_conflict": "keep"}, ("COMPENSATED", "b", "a kept")),
        ({"undo_deletes_data": True}, ("COMPENSATED", "b a", "")),
    ],
)
@pytest.mark.parametrize("verb", ["apply", "create"])
def test_what_may_hold_data_is_deleted_only_by_a_run_that_has_not_completed(verb, fields, end):
    tenant = acting(changing("a", verb, TENANT, **fields), changing("b", "apply", IN_TENANT), reason("z"))
    assert (cases(tenant)["is undone once complete"], said(tenant)) == (end, [])
    assert cases(tenant)["z is rejected"] == ("COMPENSATED", "b a", "")


def test_a_childs_namespace_is_left_once_its_parent_has_completed():
    child = acting(changing("a", "apply", TENANT), name="child")
    found = cases(saga(spawn(input={"name": {"from": "$.item.id"}}), join(min_success="all"), reason("z")), child)
    assert found["z is rejected"] == ("COMPENSATED", "fan", "")
    assert found["is undone once complete"] == ("FAILED", "", "fan/a undo failed")


@pytest.mark.parametrize(("inner", "left"), [(IN_TENANT, "a kept, b kept"), (thing(), "b kept")])
@pytest.mark.parametrize("verb", ["apply", "create"])
def test_a_namespace_stays_with_what_was_kept_in_it(verb, inner, left):
    tenant = acting(changing("a", verb, TENANT), changing("b", "apply", inner), reason("z"), on_conflict="keep")
    assert cases(tenant)["b has an undo conflict"][2] == left


def test_a_kubernetes_pivot_needs_no_verify_and_stops_for_a_person_once_it_has_written():
    claims = [thing("PersistentVolumeClaim", name) for name in "xy"]
    drop = acting(commit("a"), changing("p", "delete", *claims, step={"pivot": True}), changing("z", "patch", WEB))
    found = cases(drop)
    assert (said(drop), found["p is rejected"]) == ([], UNDONE)
    assert found["p is not gone in time"] == found["p is rejected part-way"]
    assert found["p is not gone in time"] == ("FAILED", "", "a not undone, p uncertain")
    assert found["z is not ready in time"] == ("FAILED", "", "a not undone, p not undone, z uncertain")
    assert not any("undo conflict" in event for event in found)


@pytest.mark.parametrize("samples", [False, True])
def test_a_secret_can_be_copied(sampled, samples):
    data = "$[[ steps.read.output.data.objects[0].data ]]"
    copy = acting(
        changing("read", "get", thing("Secret", "from")),
        changing("a", "apply", thing("Secret", "to", data=data, stringData={"by": "$[[ run.name ]]"})),
    )
    flags = sampled(outputs={"read": {"objects": [{"data": {"k": "dg=="}}]}}) if samples else []
    assert said(copy, flags=flags) == []
    assert cases(copy, flags=flags)["is undone once complete"] == UNDONE


@pytest.mark.parametrize(
    ("app", "why"), [("a/b", 'metadata.name: "a/b-settings" is not a name'), ([], "text takes a string")]
)
def test_an_input_is_put_into_the_objects(sampled, app, why):
    release = acting(changing("a", "apply", SETTINGS))
    assert said(release, flags=sampled(input={"app": "web", "a": "a", "b": "b"})) == []
    assert why in said(release, flags=sampled(input={"app": app, "a": "a", "b": "b"}))[0]
    assert why in said(release, run({"app": app, "a": "a", "b": "b"}))[0]


def test_templates_pass_wherever_a_binding_may_stand():
    text = {"template": "$[[ input.a ]]-$[[ run.name ]]"}
    job = {"image": {"template": "$[[ input.image ]]", "allow": ["registry.example/"]}, "script": "s"}
    reply = {"success": "Yes", "match": {"event": "$.data.id", "equals": text}}
    steps = (
        reason("a", job=job, **given(x={"template": {"$[[ input.k ]]": ["$[[ input.v ]]"]}})),
        reason("b", http={"service": "x", "path": "/{x}", "body": text}, reply=reply, **given(x=text)),
    )
    assert said(saga(*steps, lock=text, output={"x": text})) == []


def test_a_result_that_is_turned_down_is_undone_and_not_verified():
    found = cases(saga(commit("a", verify=HTTP, **OK, **KEEPS_ID), reason("b", **OK)))
    assert found["has no fault"][0] == found["a times out; verify: yes"][0] == "COMPLETED"
    assert found["a fails `succeeded`"] == found["b fails `succeeded`"] == UNDONE


def test_rejected_gives_a_way_to_say_no_to_what_has_none():
    no = {"rejected": {"cel": "result.data.no"}}
    job = {"job": {"image": "x", "script": "s", "reject_codes": []}}
    wait = {"id": "w", "kind": "wait", "reply": {"success": "Yes"}}
    plain = cases(saga({"id": "a", **job, "compensation": job, "verify": job}, wait))
    assert not {"a is rejected", "w is rejected"} & plain.keys()
    found = cases(saga({"id": "a", **job, **no, "compensation": job, "verify": job | no}, wait | no | KEEPS_ID))
    assert (found["a is rejected"], found["a times out; verify: rejected"], found["w is rejected"]) == (
        NOTHING,
        NOTHING,
        UNDONE,
    )


def test_a_sample_is_the_result_from_which_the_output_is_made(sampled):
    judged = OK | {"output": KEEPS_ID["output"] | {"at": {"from": "$.result.headers.location"}}}
    later = reason("b", when={"cel": "steps.a.output.data.id == 7"}), reading("$.steps.a.output.data.at", "c")
    order = saga(commit("a", **judged), *later)

    def with_result(**result):
        return sampled(outputs={"a": result})

    assert said(order, flags=with_result(state="ok", thing={"id": 7})) == []
    assert report(order, flags=with_result(state="ok", thing={"id": 8}))["rehearsals"][0]["not_reached"] == ["b"]
    assert "STEP_FAILED: it is late" in said(order, flags=with_result(state="late"))[0]
    assert "output.id: nothing at $.result.data.thing.id" in said(order, flags=with_result(state="ok", id=7))[0]


def test_an_assertion_is_a_way_to_fail_with_or_without_samples(sampled):
    order = saga(asserting("first", "input.n > 0"), commit("a"), asserting("sure", "input.n < 5"), commit("z"))
    for flags in ([], sampled(input={"n": 1})):
        found = cases(order, flags=flags)
        assert [event for event in found if event.startswith("sure")] == ["sure fails `succeeded`"]
        assert (found["first fails `succeeded`"], found["sure fails `succeeded`"]) == (NOTHING, UNDONE)
    assert "`input.n < 5` is false" in said(order, run({"n": 9}))[0]


def test_an_assertion_in_a_loop_fails_in_the_last_iteration():
    found = cases(saga(loop(commit("a"), asserting("sure", "input.ok"), until="input.done")))
    assert found["sure[1] fails `succeeded`"] == ("COMPENSATED", "a[1] a[0]", "")


def test_a_child_that_has_no_command_to_reject_is_not_said_to_fail():
    child = saga(asserting("sure", "input.ok"), name="child")
    found = cases(saga(spawn(input={"ok": {"value": True}}), join(min_success="all")), child)
    assert found["has no fault"][0] == "COMPLETED" and not [event for event in found if "child" in event]


def test_a_computed_value_is_real_if_what_it_reads_is(sampled):
    output = {"twice": {"cel": "step.input.n * 2"}, "other": {"cel": "result.data.m"}}
    inputs = given(n={"from": "$.input.n"}, m={"from": "$.steps.a.output.data.m"})
    compute = {"id": "c", "kind": "reason", "output": output} | inputs
    tests = [reason(name, when={"cel": f"steps.c.output.data.{name} > 5"}) for name in output]
    assert report(saga(reason("a"), compute, *tests), flags=sampled(input={"n": 2}))["rehearsals"][0]["steering"] == [
        "twice: when is decided by the samples",
        "other: when is taken as true, then tried as false",
    ]


def test_outputs_that_are_handed_on_do_not_grow():
    def handing(n):
        return {"id": f"s{n}", "kind": "reason", "output": {"x": {"from": f"$.steps.s{n - 1}.output.data.x"}}}

    assert said(saga(reason("s0"), *map(handing, range(1, 15)))) == []


def test_a_name_that_an_output_does_not_keep_is_found_without_samples():
    found = said(saga(reason("z", **KEEPS_ID), reading("$.steps.z.output.data.thing")))
    assert len(found) == 2 and "the output of z has no thing" in found[1]
    assert "even if every step succeeds, the run ends COMPENSATED: BINDING_NOT_FOUND" in found[0]


def test_a_step_with_a_verify_is_not_told_to_get_one_in_a_list_that_tolerates():
    undo = HTTP | {"with": {"id": {"from": "$.step.output.data.id"}}}
    step = commit("a", verify=HTTP | {"rejected": {"cel": "result.data.none"}}, compensation=undo)
    listed = {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "tolerate": 1, "steps": [step]}
    assert said(saga(listed, reason("b", **OK))) == []


def test_a_verify_must_keep_what_the_steps_output_needs():
    def verified(name):
        return saga(commit("a", verify=HTTP | {"output": {name: {"from": "$.result.data.items[0]"}}}, **KEEPS_ID))

    assert (said(verified("thing")), cases(verified("thing"))["a times out; verify: yes"][0]) == ([], "COMPLETED")
    assert cases(verified("id"))["a times out; verify: yes"] == UNDONE
    assert "verify.output: has no thing, which the step's output needs" in said(verified("id"))[0]


def test_a_template_that_reads_a_skipped_step_is_found():
    def after_z(expression):
        return acting(reason("z", when={"cel": "input.x"}), changing("a", "apply", thing(data={"k": expression})))

    careless = after_z("id-$[[ steps.z.output.data.id ]]")
    assert cases(careless)["z is skipped"][0] == "COMPENSATED"
    assert "steps[1].kubernetes.apply[0].data.k: finds nothing if z is skipped" in said(careless)[0]
    assert said(after_z("$[[ has(steps.z) ? steps.z.output.data.id : '' ]]")) == []


def test_a_template_in_an_undo_must_cope_with_no_output():
    def undone_by(name):
        return acting(commit("a", compensation={"kubernetes": {"delete": [thing(name=name)]}}))

    (found,) = said(undone_by("c-$[[ step.output.data.id ]]"))
    assert "compensation.kubernetes.delete[0].metadata.name: if a times out, nothing is undone" in found
    assert said(undone_by("c-$[[ run.name ]]")) == []


def test_an_undo_that_asks_why_is_played_for_each_fault(monkeypatch):
    why = {"cel": "run.error.code == 'CANCELLED' && run.error.step == 'z' ? 1 / 0 : 1"}
    undo = HTTP | given(why=why) | {"output": {"id": {"from": "$.result.data.id"}}} | OK
    order = saga(commit("first"), commit("a", compensation=undo), commit("b"), reason("z"))
    found = cases(order)
    assert (found["z times out"][0], found["z is cancelled"][0]) == ("COMPENSATED", "FAILED")
    monkeypatch.setattr(KnownUndos, "skip_ahead", lambda _, state: state)
    assert cases(order) == found
