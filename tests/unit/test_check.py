"""`saga check` as a user meets it."""

import json

import pytest
import yaml
from click.testing import CliRunner

from saga_operator.api import limits
from saga_operator.check.rehearse import virtual_cluster
from saga_operator.check.rehearse.known_undos import KnownUndos
from saga_operator.check.validate import admission
from saga_operator.cli.verbs.check import command
from tests.support.checking import cases, invoke, report, said
from tests.support.manifests import HTTP, catalog_step, commit, join, loop, manifest, reading, reason, run, saga, spawn

FILE = """\
apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata: {name: order}
spec:
  version: "1"
  steps:
    - id: reserve
      http: &stock {service: stock}
      compensation: {http: *stock}
    - id: charge
      with:
        id: {from: $.steps.reserve.output.data.id}
      http: {service: payments}
      compensation: {none: refunds are made by hand}
"""
CHILD = saga(commit("work"), name="child")


def test_a_good_file_prints_its_rehearsal_and_exits_0():
    result = invoke("-", input=FILE)
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "order 1 (<stdin>:1)",
        "  STEP     IF IT                      THE RUN ENDS  UNDONE, IN ORDER  STAYS BEHIND",
        "  (run)    has no fault               COMPLETED     -                 -",
        "  reserve  is rejected                COMPENSATED   -                 -",
        "           times out or is cancelled  COMPENSATED   reserve           -",
        "           cannot be undone           FAILED        -                 reserve (undo failed)",
        "  charge   is rejected                COMPENSATED   reserve           -",
        "           times out or is cancelled  COMPENSATED   reserve           charge (kept)",
        "  (run)    is undone once complete    COMPENSATED   reserve           charge (kept)",
        "  * charge is kept: refunds are made by hand",
        "  * undos are taken to work; `saga test` tries the real ones in 6 cases",
        "",
        "1 object checked, 9 cases rehearsed: 0 errors, 0 warnings",
    ]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("compensation: {none", "compensaton: {none", 14, "compensaton: unknown field; did you mean compensation?"),
        ("steps.reserve.", "steps.charge.", 12, "step charge: spec.steps[1].with.id.from: no step charge has run"),
        ("      compensation: {http: *stock}\n", "", 7, "step reserve: spec.steps[0].compensation: a commit step must"),
        ('"1"', "1.10", 5, "spec.version: must be a string, but YAML reads this as 1.1; put it in quotes"),
        ("id: charge", "id: no", 10, "YAML reads this as false"),
        ("{from: $.steps.reserve.output.data.id}", "abc", 12, "must be a binding: {from: PATH}"),
        ("{service: payments}", "{service: payments}\n      timeout: 30", 14, "must be a duration such as 30s"),
        ("{service: payments}", "{service: payments}\n      duration: 1s", 14, "does not go with kind commit"),
        ("{service: payments}", "{service: payments", 14, "while parsing a flow mapping from line 15"),
        ("  steps:", "\tsteps:", 6, "a tab cannot indent YAML"),
        ("kind: SagaDefinition", "kind: SagaDefinitoin", 2, "did you mean SagaDefinition?"),
        ("sagaoperator.dev", "saga-operator.dev", 1, "must be one of sagaoperator.dev/v1alpha1"),
    ],
)
def test_an_error_points_at_its_file_line_and_field(tmp_path, old, new, line, message):
    (file := tmp_path / "saga.yaml").write_text("# a comment\n---\n" + FILE.replace(old, new))
    result = invoke(file)
    first, _ = result.stdout.splitlines()
    assert result.exit_code == 1
    assert first.startswith(f"{file}:{line + 2}: error: ") and message in first


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + FILE.replace("\n", "\r\n"),
        f"---\n---\n{FILE}---\n# nothing\n",
        json.dumps(yaml.safe_load(FILE), indent="\t"),
        yaml.dump({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(FILE)]}),
    ],
    ids=["BOM and CRLF", "empty documents", "JSON", "List"],
)
def test_however_a_file_is_saved_the_result_is_the_same(saved):
    assert invoke("-", input=saved).stdout.splitlines()[1:] == invoke("-", input=FILE).stdout.splitlines()[1:]


def test_json_has_lines_too():
    text = json.dumps(saga(commit(timeuot="1s")), indent=1)
    line = text.splitlines().index('    "timeuot": "1s"') + 1
    assert invoke("-", input=text).stdout.startswith(f"<stdin>:{line}: error")


def test_a_folder_is_checked_as_a_whole_and_other_kinds_are_passed_over(tmp_path):
    (tmp_path / "steps").mkdir()
    (tmp_path / "saga.yaml").write_text(yaml.dump(saga({"id": "a", "use": "c", "version": "1"})))
    assert "StepDefinition c 1 is not found" in invoke(tmp_path).stdout
    (tmp_path / "steps/c.json").write_text(json.dumps(catalog_step(kind="reason", **HTTP)))
    (tmp_path / "kustomization.yml").write_text("resources: [saga.yaml]\n---\n{apiVersion: v1, kind: Service}")
    (tmp_path / ".hidden.yaml").write_text("[")
    result = invoke("-q", tmp_path, tmp_path / "saga.yaml")
    assert result.stdout == "2 objects checked, 2 of other kinds passed over, 5 cases rehearsed: 0 errors, 0 warnings\n"


@pytest.mark.parametrize(
    ("data", "why"), [(b"", "holds no manifest"), (FILE.encode("utf-16"), "is not UTF-8")], ids=[0, 1]
)
def test_input_that_cannot_be_checked_does_not_pass(data, why):
    result = invoke("-", input=data)
    assert result.exit_code == 1 and why in result.stdout


def test_a_files_text_cannot_steer_the_terminal():
    given = [saga(commit(compensation={"none": "\x1b[2J\nok"})), saga(commit(**{"\x1b]0;": 1}), name="t")]
    result = CliRunner().invoke(command, ["-"], input="".join(map(json.dumps, given)), color=True)
    assert r"a is kept: \x1b[2J\nok" in result.stdout and "\x1b]" not in result.stdout


def test_a_runs_input_is_checked_against_its_saga():
    order = saga(reading("$.input.id"), input_schema={"properties": {"n": {"type": "integer"}}})
    assert said(order, run({"id": 1})) == []
    assert said(order, run({"n": "1"})) == ['error: spec.input.n: "1" is not of type "integer"']
    assert "ends COMPENSATED at a: BINDING_NOT_FOUND: with.x: nothing at $.input.id" in said(order, run())[0]
    assert "not found; it is in namespace default" in said(order, run(namespace="other"))[0]
    assert said(order, run({"id": 1}, namespace="other"), flags=["-n", "other"]) == []


def test_an_event_is_checked_against_the_saga_that_it_triggers():
    order = saga(reason(), trigger={"event": "Placed", "key": "$.data.id"}, input_schema={"required": ["n"]})

    def event(**data):
        return manifest("SagaEvent", "e", {"id": "1", "source": "s", "type": "Placed", "data": data})

    assert said(order, event(id=1, n=1)) == []
    assert "cannot start s: nothing at $.data.id" in said(order, event(n=1))[0]
    assert '"n" is a required property' in said(order, event(id=1))[0]


def test_an_object_given_twice_is_an_error_only_if_the_two_differ():
    assert said(saga(reason()), saga(reason())) == []
    assert "is also the name of the SagaDefinition at <stdin>:1" in said(saga(reason()), saga(commit()))[0]


def deep(levels):
    return {"a": deep(levels - 1)} if levels else 1


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (lambda n: [saga(*(reason(f"s{i}") for i in range(n)))], limits.STEPS, "at most 100 items"),
        (lambda n: [saga(loop(*(reason(f"s{i}") for i in range(n))))], limits.LOOP_STEPS, "at most 20 items"),
        (lambda n: [saga(loop(reason(), max_iterations=n))], limits.ITERATIONS, "at most 100"),
        (lambda n: [saga(reason(retry={"attempts": n}))], limits.ATTEMPTS, "at most 1,000"),
        (lambda n: [saga(reason(), output={f"b{i}": {} for i in range(n)})], limits.BINDINGS, "at most 64 entries"),
        (lambda n: [saga(spawn(max_children=n), join(min_success=1)), CHILD], limits.CHILDREN, "at most 256"),
        (lambda n: [saga(reason(reply={"success": [f"T{i}" for i in range(n)]}))], limits.REPLY_TYPES, "at most 8"),
        (lambda n: [saga(reason(when={"cel": "true".ljust(n)}))], limits.EXPRESSION, "at most 1,024 characters"),
        (lambda n: [saga(commit(compensation={"none": "x" * n}))], limits.MESSAGE, "at most 400 characters"),
        (lambda n: [saga(reason(input_schema={"allOf": [{}] * (n - 2)}))], limits.SCHEMA_NODES, "more than 2000 parts"),
        (lambda n: [saga(reason()), run({"a": "x" * (n - 8)})], limits.RUN_INPUT, "the limit is 256,000"),
        (lambda n: [saga(reason(), output={"x": {"value": deep(n - 3)}})], limits.DEFINITION_NESTING, "than 80 deep"),
        (lambda n: [saga(reason()), run(deep(n))], limits.NESTING, "nested more than 32 deep"),
    ],
)
def test_a_limit_may_be_reached_but_not_passed(make, limit, message):
    flags = ["--no-rehearsal", "--max-children", limits.CHILDREN]
    assert said(*make(limit), flags=flags) == []
    assert message in said(*make(limit + 1), flags=flags)[0]


@pytest.mark.parametrize(
    ("make", "limit", "code"),
    [
        (lambda n: [saga(reading("$.input.a", job={"image": "x"})), run({"a": "x" * (n - 8)})], 96_000, "INPUT_TOO_L"),
        (lambda n: [saga(spawn(), join(min_success=1)), CHILD, run({"items": [{"id": "x" * n}]})], 253, "INVALID_ITEM"),
    ],
)
def test_a_run_that_would_pass_a_limit_is_warned_of(make, limit, code):
    assert limit in (limits.STEP_INPUT, limits.ITEM_ID) and said(*make(limit)) == []
    assert code in said(*make(limit + 1))[0]


FALLS_BACK = "step.output.data == null ? input.n : step.output.data.n"
BY_ID = {"http": {"service": "x", "path": "/things/{id}"}, "with": {"id": {"from": "$.step.output.data.id"}}}
WHEN = {"when": {"cel": "input.x"}}
SEEN = "$.steps.gather.output.data.summary"
TYPED = {"input_schema": {"properties": {"order_id": {}}}}


@pytest.mark.parametrize(
    ("doubtful", "mended", "warning"),
    [
        (saga(spawn(), join()), saga(spawn(), join(), reading(SEEN)), "nothing looks at this join's failures"),
        (
            saga(reason(), output={"x": {"from": "$.input.x", "default": None}}),
            saga(reason(), output={"x": {"from": "$.input.x", "optional": True}}),
            "write optional: true instead",
        ),
        (saga(spawn()), saga(spawn(), join(min_success="all")), "no join waits for these children"),
        (saga(commit(pivot=True)), saga(commit(pivot=True, verify=HTTP)), "the pivot has no verify"),
        (saga(reading("$.input.orderid"), **TYPED), saga(reading("$.input.other"), **TYPED), "did you mean order_id?"),
        (
            saga(reason("z", **WHEN), reading("$.steps.z.output.data.id")),
            saga(reason("z", **WHEN), reading("$.steps.z.output.data.id", **WHEN)),
            "spec.steps[1].with.x: finds nothing if z is skipped",
        ),
        (
            saga(commit(compensation=HTTP | {"with": {"n": {"cel": "size(step.output.data)"}}})),
            saga(commit(compensation=HTTP | {"with": {"n": {"cel": FALLS_BACK}}})),
            "compensation.with.n: if a times out, nothing is undone and a person is called",
        ),
        (
            saga(commit(compensation=BY_ID)),
            saga(commit(compensation=BY_ID, verify=HTTP)),
            "with.id: if a times out, nothing is undone and a person is called: has no value, as the step left no "
            "output; find the effect by the step's input or command ID, or give the step a verify",
        ),
        (
            saga(commit(verify={"http": {"service": "x", "path": "/search"}})),
            saga(commit(verify={"http": {"service": "x", "path": "/search"}, "happened": {"cel": "output.n > 0"}})),
            "verify: looks like a search",
        ),
        (
            saga(commit(http={"service": "x", "method": "GET"}, **{"with": {"q": {"value": 1}}})),
            saga(commit(http={"service": "x", "method": "GET", "path": "/?q={q}"}, **{"with": {"q": {"value": 1}}})),
            "with.q: is not sent with the step, as a GET",
        ),
        (
            saga(reading("$.input", job={"image": "x", "script": "echo ${SAGA_IN_Y:-}"})),
            saga(reading("$.input", job={"image": "x", "script": "echo ${SAGA_IN_X:-}"})),
            "job.script: SAGA_IN_Y is never set",
        ),
        (
            saga(loop(reading("$.steps.z.output.data"), reason("z"))),
            saga(loop(reason("z"), reading("$.steps.z.output.data"))),
            "even if every step succeeds, the run ends COMPENSATED: BINDING_NOT_FOUND",
        ),
    ],
    ids=range(12),
)
def test_a_doubtful_saga_gets_a_warning_that_goes_once_it_is_mended(doubtful, mended, warning):
    (found,) = said(doubtful, CHILD)
    assert found.startswith("warning") and warning in found
    assert said(mended, CHILD) == []


def test_a_warning_fails_only_a_strict_check():
    twice = FILE.replace('version: "1"', 'version: "1"\n  version: "2"')
    assert "<stdin>:6: warning: version is given twice" in invoke("-", input=twice).stdout
    assert [invoke("-", *flags, input=twice).exit_code for flags in ([], ["--strict"])] == [0, 1]


def test_a_failed_undo_leaves_the_earlier_steps():
    found = cases(saga(commit("a"), reason("b"), commit("c"), commit("d")))
    assert found["d times out"] == found["d is cancelled"] == ("COMPENSATED", "d c a", "")
    assert found["b times out"] == ("COMPENSATED", "a", "")
    assert found["c cannot be undone"] == ("FAILED", "", "a not undone, c undo failed")


def test_nothing_is_undone_past_the_pivot():
    found = cases(saga(commit("a"), {"id": "p", "pivot": True, **HTTP}, {"id": "z", **HTTP}))
    assert found["p is rejected"] == ("COMPENSATED", "a", "")
    assert found["p times out"] == ("FAILED", "", "a not undone, p uncertain")
    assert found["z is rejected"] == ("FAILED", "", "a not undone, p not undone")
    assert found["p is cancelled (refused)"] == found["is undone once complete (refused)"] == ("COMPLETED", "", "")


def test_a_verify_that_says_no_spares_a_job_but_not_a_request():
    job = {"job": {"image": "x", "script": "s"}}
    verify = job | {"happened": {"cel": "output.found"}}
    found = cases(saga({"id": "j", **job, "verify": verify, "compensation": job}, commit("h", verify=HTTP)))
    assert [found[f"j times out; verify: {answer}"][:2] for answer in ("yes", "no", "silent")] == [
        ("COMPLETED", ""),
        ("COMPENSATED", ""),
        ("COMPENSATED", "j"),
    ]
    assert found["h times out; verify: no"] == ("COMPENSATED", "h j", "")


def test_replies_waits_and_approvals_go_wrong_too():
    reply = {"success": "Yes", "failure": "No", "match": {"event": "$.data.id", "equals": {"from": "$.input.id"}}}
    asking = commit("a", reply=reply, compensation=HTTP | {"reply": reply})
    waits = [{"id": "w", "kind": "wait", "reply": reply}, {"id": "ok", "kind": "approval", "timeout": "1h"}]
    found = cases(saga(asking, *waits, lock={"from": "$.input.id"}))
    assert (found["a is rejected"], found["a cannot be undone"][0]) == (("COMPENSATED", "", ""), "FAILED")
    events = ("is rejected", "times out", "is cancelled")
    assert {found[f"{step} {event}"] for step in ("w", "ok") for event in events} == {("COMPENSATED", "a", "")}


def test_children_are_rehearsed_with_their_parent():
    grandchild = saga(commit("deep"), commit("mail", compensation={"none": "sent"}), name="grandchild")
    child = saga(spawn("grandchild", "inner"), join("inner", min_success="all"), name="child")
    found = cases(
        saga(
            commit("a"),
            spawn(input={"items": {"from": "$.item.parts"}}),
            join(min_success=1) | {"timeout": "1h"},
            commit("z"),
        ),
        child,
        grandchild,
    )
    assert found["fan has one child fail"][0] == "COMPLETED"
    assert found["fan has every child fail"] == found["gather times out"] == ("COMPENSATED", "a", "")
    assert found["z is rejected"] == ("COMPENSATED", "fan/inner/deep a", "fan/inner/mail kept")
    assert found["fan cannot be undone"] == (
        "FAILED",
        "",
        "a not undone, fan/inner/deep undo failed, fan/inner/mail kept",
    )
    kept = cases(saga(spawn(on_undo="keep"), join(min_success=1), commit("z")), CHILD)
    assert kept["z is rejected"] == ("COMPENSATED", "", "fan/work kept")


@pytest.mark.parametrize("later", [[], [join()], [join(min_success="all")]])
def test_children_that_cannot_be_undone_end_failed_even_if_nothing_follows_them(later):
    assert cases(saga(spawn(), *later), CHILD)["fan cannot be undone"] == ("FAILED", "", "fan/work undo failed")


def test_children_that_have_nothing_to_undo_are_not_shown_as_undone():
    for step, left in ((reason(), ""), (commit("mail", compensation={"none": "sent"}), "fan/mail kept")):
        found = cases(saga(spawn(), join(min_success="all"), commit("z")), saga(step, name="child"))
        assert (found["z is rejected"], "fan cannot be undone" in found) == (("COMPENSATED", "", left), False)


@pytest.mark.parametrize(
    ("later", "ready"),
    [
        ([join()], False),
        ([join(allow_zero_success=True)], True),
        ([join(), reading("$.steps.gather.output.data.summary")], True),
        ([join(), reason(**{"with": {"n": {"cel": "steps.gather.output.data.summary.failed"}}})], True),
        ([join(), reading("$.steps.gather.output.data.summary.total")], False),
    ],
)
def test_the_advice_on_a_join_and_its_rehearsal_agree(later, ready):
    objects = saga(spawn(), *later, output={"all": {"from": "$.steps.gather.output.data"}}), CHILD
    printed = invoke("-", input="\n".join(map(json.dumps, objects))).stdout
    assert ("COMPLETED, not Ready" in printed, "nothing looks at this join" in printed) == (not ready, not ready)


def test_a_saga_that_is_child_only_is_rehearsed_but_a_run_of_it_is_reported():
    only = saga(commit(), child_only=True)
    assert (cases(only)["has no fault"][0], said(only)) == ("COMPLETED", [])
    (finding,) = said(only, run())
    assert "child_only" in finding


def test_reusing_undos_that_were_played_before_changes_no_ending(monkeypatch):
    unsendable = HTTP | {"with": {"n": {"cel": "size(step.output.data)"}}}
    steps = [commit("a", compensation=unsendable), commit("k", compensation={"none": "why"}), commit("v", verify=HTTP)]
    steps += [
        loop(commit("try"), reason("look"), until="input.done"),
        commit("w", **WHEN),
        spawn(),
        join(),
        commit("z"),
    ]
    skip_ahead, skipped = KnownUndos.skip_ahead, []

    def counting(known_undos, state):
        skipped.append((ahead := skip_ahead(known_undos, state)) is not state)
        return ahead

    monkeypatch.setattr(KnownUndos, "skip_ahead", counting)
    quick = report(saga(*steps), CHILD)
    monkeypatch.setattr(KnownUndos, "skip_ahead", lambda _, state: state)
    assert any(skipped) and quick == report(saga(*steps), CHILD)


STEERED = saga(
    commit("a", when={"cel": "input.big"}),
    loop(commit("try"), until="steps['try'].output.data.done"),
    spawn(items_from="$.steps.try.output.data.items"),
    join(min_success=3),
)


def test_without_samples_the_flow_is_tried_both_ways_and_says_so():
    assert report(STEERED, CHILD)["rehearsals"][0]["steering"] == [
        "a: when is taken as true, then tried as false",
        "loop: until is taken to hold in iteration 2, then tried at once and never",
        "fan: items_from is taken as 3 items, then tried as none",
    ]
    found = cases(STEERED, CHILD)
    assert found["a is skipped"][0] == found["loop ends at once"][0] == "COMPLETED"
    assert found["loop never ends (cut at 3)"] == ("COMPENSATED", "try[2] try[1] try[0] a", "")
    assert found["fan has no items"] == ("COMPENSATED", "try[1] try[0] a", "")


def test_samples_steer_the_flow_and_it_says_so(tmp_path):
    last = {"done": True, "items": [{"id": name} for name in "abc"]}
    samples = {"s": {"input": {"big": False}, "iterations": {"try": [{"done": False}] * 3 + [last]}}}
    (file := tmp_path / "samples.yaml").write_text(yaml.dump(samples))
    rehearsal = report(STEERED, CHILD, flags=["--samples", file])["rehearsals"][0]
    assert [line.endswith("is decided by the samples") for line in rehearsal["steering"]] == [True] * 3
    assert rehearsal["not_reached"] == ["a"]
    assert cases(STEERED, CHILD, flags=["--samples", file])["try[3] is rejected"][1] == "try[2] try[1] try[0]"
    file.write_text("s: {outputs: {tyr: {}}}")
    assert "did you mean try?" in said(STEERED, CHILD, flags=["--samples", file])[0]


def test_a_long_loop_is_undone_twice_in_all_however_many_faults_are_tried(monkeypatch):
    passes, decide = [], virtual_cluster.decide
    monkeypatch.setattr(virtual_cluster, "decide", lambda *given: passes.append(1) or decide(*given))

    def checked(turns):
        passes.clear()
        return report(saga(loop(*map(commit, "abcd"), until=f"iteration == {turns - 1}", max_iterations=100))), len(
            passes
        )

    (quick, short), (_, long) = checked(3), checked(13)
    # Each execution is done once, undone for the first fault, and undone once complete.
    assert long - short == 3 * 4 * 10
    monkeypatch.setattr(KnownUndos, "skip_ahead", lambda _, state: state)
    assert checked(3)[0] == quick


def test_the_crds_rules_on_a_list_of_steps_use_only_functions_that_the_check_has():
    steps = [{"id": "a", "kind": "join_sagas", "join": {"spawn_step_id": "a"}}] * 2
    found = admission.broken_rules(steps, admission.spec_schema("SagaDefinition")["properties"]["steps"], ())
    assert [said for _, said in found] == ["step ids must be unique", "join.spawn_step_id must name a spawn_sagas step"]
