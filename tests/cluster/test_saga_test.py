"""`saga test` finds each planted flaw in the right step and case, and none in a sound saga."""

import os
import shlex
import signal
import subprocess
from functools import partial
from itertools import count
from urllib.parse import parse_qs

import pytest
import yaml

from saga_operator.api import names
from saga_operator.kube.api import ACTIONS, CONFIG_MAPS, CONNECTIONS, REVISIONS, RUNS, SAGAS
from tests.support import objects as kube
from tests.support.events import emit
from tests.support.lab import ROOT, SAGA, eventually, sh, unique
from tests.support.shelf import EVERY, Shelf, all_cases, definition, for_tests, saga_test, write

TRIES = int(os.environ.get("SAGA_TEST_TRIES", 1))


@pytest.fixture
def shelf(lab):
    for_tests(lab)
    return Shelf(lab, "old")


def own_runs(lab):
    return [run["metadata"]["name"] for run in lab.list(RUNS) if run["metadata"]["name"].startswith("test-")]


def own_roots(lab):
    return [run["metadata"]["name"] for run in lab.list(RUNS, f"{names.TEST},!{names.PARENT_TRACE_ID}")]


def leftovers(lab):
    plans = [one["metadata"]["name"] for one in lab.list(REVISIONS) if "+test." in one["data"]["plan"]]
    actions = [one["metadata"]["name"] for one in lab.list(ACTIONS) if one["spec"]["run"].startswith("test-")]
    return own_runs(lab) + plans + actions


def every_shape(shelf):
    named = lambda text: {"template": text}  # noqa: E731
    child = definition(shelf.step("deploy", {"from": "$.input.region"}), name="region", child_only=True)
    spawn = {"saga_name": "region", "saga_version": "1", "items_from": "$.input.regions", "result_from": "$.input"}
    saga = definition(
        shelf.step("first", verify=True),
        {"id": "soak", "kind": "wait", "duration": "1h"},
        {"id": "both", "kind": "parallel", "branches": {"a": [shelf.step("left")], "b": [shelf.step("right")]}},
        {"id": "sure", "kind": "approval", "timeout": "1h", "required": 2, "not_starter": True},
        {
            "id": "each",
            "kind": "for_each",
            "items": {"value": [1, 2, 3]},
            "parallelism": 2,
            "tolerate": 1,
            "steps": [shelf.step("item", named("item$[[ item ]]"))],
        },
        {
            "id": "again",
            "kind": "loop",
            "until": {"cel": "iteration == 1"},
            "max_iterations": 2,
            "steps": [shelf.step("turn", named("turn$[[ iteration ]]"))],
        },
        {"id": "regions", "kind": "spawn_sagas", "spawn": spawn | {"input": {"region": {"from": "$.item.id"}}}},
        {"id": "all", "kind": "join_sagas", "join": {"spawn_step_id": "regions"}},
        notify=[{"at": ["compensated", "failed", "approval"], "http": {"service": "ledger", "path": "/put/told"}}],
    )
    return write(shelf.lab, saga, child), "-i", 'regions:=[{"id": "eu"}, {"id": "us"}]', "--probe", shelf.probe


def test_a_sound_saga_of_every_shape_passes_and_nothing_is_left(lab, shelf):
    words, before = every_shape(shelf), list(shelf.lines)
    for _ in range(TRIES):
        done = saga_test(lab, *words, "--strict")
        assert sorted(done.passed) == sorted(
            all_cases("first", nested=["left", "right", "item", "turn", "region/deploy"])
        )
    assert shelf.lines == before and "put/told" not in lab.ledger.effects()
    assert "tenant" not in [one["metadata"]["name"] for one in lab.list(SAGAS)]
    eventually(lambda: not leftovers(lab), lambda: leftovers(lab))


@pytest.mark.parametrize(
    ("case", "effects"),
    [
        ("succeeds", ["put", "take"]),
        ("answer-lost", ["put", "find", "take"]),
        ("never-happened", ["find", "take"]),
        ("delivered-twice", ["put", "put", "take"]),
        ("undone-twice", ["put", "take", "take"]),
    ],
)
def test_each_fault_reaches_the_service(lab, shelf, case, effects):
    file = write(lab, definition(shelf.step("a"), shelf.step("b", verify=True), shelf.step("c")))
    done = saga_test(lab, file, "--step", "b", "--case", case)
    assert done.passed == [("b", case)] and "Effects were not compared" in done.out
    assert lab.ledger.effects() == ["put/a", *(f"{verb}/b" for verb in effects), "take/a"]
    for verb in set(effects):
        assert len({call.command_id for call in lab.ledger.calls(name=f"{verb}/b")}) == 1


@pytest.mark.parametrize(
    ("flaw", "cases", "said"),
    [
        ("does not dedupe", ["delivered-twice"], "+b row"),
        ("does nothing", ["succeeds"], "+b row"),
        ("undoes half", ["succeeds"], "+b index"),
        ("fails on nothing", ["never-happened"], "no such row"),
        ("fails the second time", ["undone-twice"], "no such row"),
        ("needs the output", ["answer-lost", "never-happened"], "UNDO_INPUT_MISSING"),
        ("deletes what was there", ["succeeds"], "-b row 0"),
        ("always says yes", ["never-happened"], "never happened, but its verify said that it did"),
        ("always says no", ["answer-lost"], "happened, but its verify did not say so"),
    ],
)
def test_a_planted_flaw_is_found_in_its_step_and_case(lab, shelf, flaw, cases, said):
    shelf = Shelf(lab, "b" if flaw == "deletes what was there" else "old")
    shelf.flaws["b"], step = flaw, shelf.step("b", verify="says" in flaw)
    if flaw == "needs the output":
        step["compensation"]["with"] = {"id": {"from": "$.step.output.data.id"}}
    file = write(lab, definition(shelf.step("a"), step, shelf.step("c")))
    done = saga_test(lab, file, "--probe", shelf.probe, "--reset", shelf.reset, code=1)
    assert done.outcome("failure") == done.bad == [("b", case) for case in cases]
    assert said in done.out and (("c", "succeeds") in done.passed) == (cases != ["succeeds"])
    eventually(lambda: not leftovers(lab), lambda: leftovers(lab))


def test_a_flaw_in_a_child_ends_the_test_and_the_printed_command_repeats_it(lab, shelf):
    shelf.flaws |= dict.fromkeys(("eu", "us"), "fails the second time")
    words = every_shape(shelf)
    done = saga_test(lab, *words, "--step", "deploy", code=1)
    assert done.bad == [("region/deploy", "undone-twice")]
    lines = done.out.splitlines()
    command = shlex.split(lines[lines.index("  to repeat it:") + 1])
    again = sh(*SAGA, *command[1:], check=False)
    assert again.returncode == 1 and "\n1 failed in " in again.stdout and "no such row" in again.stdout
    eventually(lambda: not leftovers(lab), lambda: leftovers(lab))


@pytest.mark.parametrize("shape", ["list", "loop", "after a step that stays", "before the pivot"])
def test_an_undo_that_is_right_only_the_first_time_is_blamed_itself(lab, shelf, shape):
    inner = shelf.step("make", {"template": f"n$[[ {'iteration' if shape == 'loop' else 'index'} ]]"})
    inner["compensation"]["http"]["path"] = "/take/n0"
    each = {"kind": "for_each", "items": {"value": [1, 2]}, "parallelism": 1}
    each = {"kind": "loop", "until": {"cel": "iteration == 1"}, "max_iterations": 2} if shape == "loop" else each
    first = [shelf.step("mail", compensation={"none": "it is sent"})] * ("stays" in shape)
    last = {"id": "sure", "kind": "approval", "timeout": "1h", "pivot": True} if "pivot" in shape else shelf.step("z")
    file = write(lab, definition(*first, {"id": "each", "steps": [inner]} | each, last))
    # The same ids each time.
    done = saga_test(lab, file, "--probe", f"cut -d' ' -f1,2 {shelf.file}", "--reset", shelf.reset, code=1)
    assert done.outcome("failure") == done.bad == [("make", "every-time")] and "+n1 row" in done.out


def test_the_manual_s_recipe_for_an_id_that_the_server_picks_passes(lab, shelf):
    made, ids = {}, count(1)

    def billing(call):
        if call.method == "POST":
            made[id := f"c{next(ids)}"] = parse_qs(call.body.decode())["metadata[run]"][0]
            answer = 200, {"id": id}
        elif call.method == "GET":
            answer = 200, {"data": [{"id": id} for id, mark in made.items() if call.name.endswith(mark)]}
        else:
            answer = (204, b"") if made.pop(call.name.rpartition("/")[2], None) else (404, {})
        shelf.file.write_text("\n".join(made))
        return answer

    shelf.file.write_text("")
    lab.ledger.answer(None, billing)
    name = unique("billing")
    lab.create(CONNECTIONS, name, spec={"http": {"service": "ledger"}})
    recipe = (ROOT / "docs/other-apis.md").read_text().partition("```yaml\n- id: customer")[2].partition("```")[0]
    steps = yaml.safe_load("- id: customer" + recipe.replace("billing", name))
    done = saga_test(lab, write(lab, definition(*steps)), "--probe", shelf.probe, "--strict")
    assert len(done.passed) == 5


def test_a_second_delivery_that_is_refused_is_pointed_out(lab, shelf):
    lab.ledger.answer("put/a", lambda call: (422, {"message": "taken"}) if shelf._of("a") else shelf._serve(call))
    done = saga_test(lab, write(lab, definition(shelf.step("a"))), "--step", "a", "--case", "delivered-twice")
    assert "but the second delivery failed" in done.out and "taken" in done.out


def test_what_is_left_behind_ends_the_test(lab, shelf):
    shelf.flaws["a"] = "does not dedupe"
    step = shelf.step("a")
    step["compensation"]["with"] = {"id": {"from": "$.step.output.data.id"}}
    done = saga_test(lab, write(lab, definition(step, shelf.step("b"))), "--probe", shelf.probe, "--keep", code=1)
    assert list(done.cases) == [("a", "succeeds"), ("a", "answer-lost"), ("b", "is not tried")]
    (kept,) = own_roots(lab)
    assert f"{kept}, of another test" in saga_test(lab, write(lab, definition(step)), code=1).out
    assert kept in done.out and lab.status(kept)["phase"] == "FAILED"
    sh(*SAGA, "abandon", kept, "-n", lab.namespace, "--note", "seen")
    lab.delete(kept)
    eventually(lambda: not leftovers(lab), lambda: leftovers(lab))
    shelf = Shelf(lab)
    done = saga_test(lab, write(lab, definition(step, shelf.step("b"))), "--probe", shelf.probe, code=1)
    assert done.bad == [("a", "answer-lost")] and "give --reset" in done.cases["b", "is not tried"][1]


def test_a_step_that_the_probe_does_not_see_has_not_passed(lab, shelf):
    file = write(lab, definition(shelf.step("a"), shelf.step("b"), shelf.step("c", when={"cel": "false"})))
    done = saga_test(lab, file, "--probe", f"{shelf.probe} | grep -v ^b", "--strict", code=1)
    assert done.passed == all_cases("a") and not done.bad
    assert done.cases["b", "succeeds"] == ("skipped", "the step does not change the probe")
    assert done.cases["c", "is not tried"] == ("skipped", "this input does not reach it")


@pytest.mark.parametrize(
    ("probe", "said"),
    [
        ("echo no database >&2; exit 3", "the probe exited with 3"),
        ("sleep 600 | cat", "the probe had not ended after 2.0s"),
        ("date +%N", "changes by itself"),
        # Only once the run is under way.
        ("! grep ^a {file}", "the probe exited with 1"),
        ("if [ -e {file}.on ]; then date +%N; elif grep ^a {file}; then touch {file}.on; fi", "changes by itself"),
    ],
)
def test_a_bad_probe_is_an_error(lab, shelf, probe, said):
    before, file = list(shelf.lines), write(lab, definition(shelf.step("a")))
    done = saga_test(lab, file, "--probe", probe.format(file=shelf.file), "--probe-timeout", "2s", code=1)
    assert len(done.outcome("error")) == len(done.bad) == 1 and not done.passed and said in done.out
    assert shelf.lines == before and not own_roots(lab)


def test_a_step_that_fails_by_itself_is_an_error(lab, shelf):
    lab.ledger.answer("put/b", (500, {"message": "no room"}))
    done = saga_test(lab, write(lab, definition(shelf.step("a"), shelf.step("b"))), "--probe", shelf.probe, code=1)
    assert done.outcome("error") == done.bad == [("b", "succeeds")] and "no room" in done.out
    done = saga_test(lab, write(lab, definition(shelf.step("a"), kube.NEVER)), code=1)
    assert done.outcome("error") == [("", "the run")] and "does not succeed with this input" in done.out


def beyond_return(shelf):
    mail = shelf.step("mail", {"template": "mail$[[ saga.trace_id ]]"}, compensation={"none": "it is sent"})
    pay, ship = shelf.step("pay", verify=True, pivot=True), shelf.step("ship")
    del pay["compensation"], ship["compensation"]
    return write(shelf.lab, definition(shelf.step("a"), mail, shelf.step("b"), pay, ship)), "--probe", shelf.probe


def test_it_stops_short_of_what_cannot_be_undone(lab, shelf):
    done = saga_test(lab, *beyond_return(shelf))
    assert done.passed == all_cases("a") and set(lab.ledger.effects()) == {"put/a", "take/a"}
    assert done.cases["pay", "is not tried"] == ("skipped", "mail has no undo; --reset goes on")
    assert (
        "mail has no undo, so b is tried only with --reset"
        in saga_test(lab, *beyond_return(shelf), "--step", "b", code=1).out
    )
    pivot = {"id": "sure", "kind": "approval", "timeout": "1h", "pivot": True}
    after = {"id": "ship", "http": {"service": "ledger", "path": "/put/ship"}}
    done = saga_test(lab, write(lab, definition(shelf.step("a"), pivot, after)))
    assert done.cases["ship", "is not tried"][1].startswith("sure is the pivot") and not lab.ledger.calls(
        name="put/ship"
    )


def test_with_a_reset_it_goes_on(lab, shelf):
    words = (*beyond_return(shelf), "--reset", shelf.reset)
    done = saga_test(lab, *words, "--strict")
    once = ["succeeds", "delivered-twice"]
    expected = {"a": EVERY, "mail": once, "b": EVERY, "pay": EVERY[:-1], "ship": once, "": ["whole-run"]}
    assert done.passed == [(step, case) for step, cases in expected.items() for case in cases]
    shelf.flaws |= {"b": "undoes half", "pay": "always says yes"}
    assert saga_test(lab, *words, "--step", "b", code=1).bad == [("b", "succeeds")]
    del shelf.flaws["b"]
    assert saga_test(lab, *words, "--step", "pay", code=1).bad == [("pay", "never-happened")]
    done = saga_test(lab, *words, "--reset", "true", "--step", "mail", code=1)
    assert done.bad == [("", "the reset")]
    eventually(lambda: not leftovers(lab), lambda: leftovers(lab))


def test_forms_and_events_are_answered_as_the_tester_says(lab, shelf):
    form = {"type": "object", "required": ["plan"], "properties": {"plan": {"type": "string"}}}
    file = write(
        lab,
        definition(
            {"id": "choose", "kind": "approval", "timeout": "1h", "output_schema": form},
            {"id": "signed", "kind": "wait", "timeout": "1h", "reply": {"success": "Signed"}},
            shelf.step("a", {"template": "$[[ steps.choose.output.data.plan ]]$[[ steps.signed.output.data.who ]]"}),
        ),
    )
    assert "choose was not approved" in saga_test(lab, file, code=1).out
    done = saga_test(lab, file, "--answer", "choose.plan=gold", "--answer", "signed.who=ada")
    assert done.passed == all_cases("a") and set(lab.ledger.effects()) == {"put/goldada", "take/goldada"}


def test_replies_polls_and_a_step_that_is_sent_once(lab, shelf):
    def replying(call):
        answer = shelf._serve(call)
        emit(lab, "Done", {}, subject=call.command_id)
        return answer

    for verb in ("put", "take"):
        lab.ledger.answer(f"{verb}/told", replying)
    told, polled = shelf.step("told", reply={"success": "Done"}), shelf.step("polled")
    told["compensation"]["reply"] = told["reply"]
    polled["http"]["poll"] = {"path": "/find/{name}", "until": {"cel": "result.data.found"}, "every": "1s"}
    once = shelf.step("once", verify=True, retry={"attempts": 1})
    shelf.flaws["once"] = "does not dedupe"
    done = saga_test(lab, write(lab, definition(told, polled, once)), "--probe", shelf.probe, "--strict")
    assert done.passed == [case for case in all_cases("told", "polled", "once") if case != ("once", "delivered-twice")]
    for name in ("put/told", "take/told", "put/polled"):
        ids = [call.command_id for call in lab.ledger.calls(name=name)]
        assert len(ids) == len(set(ids)) + 1


def test_kubernetes_steps(lab, shelf, objects):
    old, new = unique("old"), unique("new")
    lab.create(CONFIG_MAPS, old, data={"a": "1"})
    steps = [
        kube.step("patch", kube.config(old, a="2"), id="change"),
        kube.step("create", kube.config(new, a="1"), id="make"),
        kube.step("delete", kube.named("ConfigMap", old), id="remove"),
    ]
    probe = f"kubectl get -n $SAGA_NAMESPACE cm {old} {new} --ignore-not-found -o custom-columns=:.metadata.name,:.data"
    done = saga_test(lab, write(lab, definition(*steps)), "--probe", probe, "--strict")
    assert done.passed == all_cases("change", "make", "remove")


def test_a_job_s_log_is_shown_as_text(lab, shelf):
    shelf.flaws["a"] = "does nothing"
    step = lab.job_step("a", "effect put/a; printf 'stored \\033[31m<it>\\n'", "effect take/a; echo all gone")
    done = saga_test(lab, write(lab, definition(step)), "--probe", shelf.probe, code=1)
    assert done.bad == [("a", "succeeds")] and "[a undo #1] {}all gone" in done.out and r"\x1b[31m<it>" in done.out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_undoes_the_run_under_way(lab, shelf, number):
    before, gate = list(shelf.lines), lab.ledger.hold("put/b")
    file = write(lab, definition(shelf.step("a"), shelf.step("b")))
    command = [*SAGA, "test", "-n", lab.namespace, file, "--step", "b", "--probe", shelf.probe]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, preexec_fn=heed, stdout=subprocess.PIPE, text=True) as process:
        (call,) = eventually(lambda: lab.ledger.calls(name="put/b"))
        process.send_signal(number)
        lab.until(call.run, phase="COMPENSATING")
        gate.set()
        assert process.wait(120) == 130 and "Stopped: interrupted" in process.stdout.read()
    assert shelf.lines == before and lab.ledger.effects() == ["put/a", "put/b", "take/b", "take/a"]
    eventually(lambda: not leftovers(lab), lambda: leftovers(lab))


def test_a_case_whose_operator_is_replaced_is_undone_and_is_an_error(lab, shelf):
    before, flag = list(shelf.lines), lab.folder / unique("flag")
    stay = f"touch {flag}; until [ -e {flag}.go ]; do sleep 0.1; done"
    probe = f"{shelf.probe}; if grep -q ^left {shelf.file}; then {stay}; fi"
    command = [*SAGA, "test", "-n", lab.namespace, *every_shape(shelf), "--probe", probe, "--step", "item"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        eventually(flag.exists)
        lab.operator.kill()
        lab.operator.start()
        flag.with_suffix(".go").touch()
        assert process.wait(120) == 1 and "the operator was replaced meanwhile" in process.stdout.read()
    assert shelf.lines == before and not lab.ledger.calls(name="put/turn0")


def test_a_run_whose_tester_has_gone_is_undone(lab, shelf):
    name, before = unique("orphan"), list(shelf.lines)
    saga = lab.saga(shelf.step("a"), shelf.step("b"))
    lab.create(RUNS, name, spec={"saga_name": saga, "test": {"step": "b", "probed": True, "timeout": "2s"}})
    assert "it had not ended after 2s" in lab.until(name, phase="COMPENSATED")["message"]
    assert shelf.lines == before and not lab.ledger.calls(name="put/b")


def test_without_the_label_nothing_runs(lab, shelf):
    for_tests(lab, "false")
    done = saga_test(lab, write(lab, definition(kube.PAUSE, shelf.step("a"))), code=1)
    assert f"kubectl label namespace {lab.namespace} {names.TEST}=true" in done.out and not lab.ledger.all
