"""`parallel` and `for_each` undo exactly what they started, and a list's cost does not follow its length."""

from dataclasses import replace

import pytest
from hypothesis import given as drawn
from hypothesis import settings, strategies

from saga_operator.api import limits, ranges
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.runs import RunStatus
from saga_operator.api.sealing import KEY_BYTES, Keyring
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Facts
from saga_operator.plan.catalog import Catalog
from tests.unit.engine.families import HANG, KEYS, Family, saying
from tests.unit.engine.harness import HTTP, approval, given, http, loop, plan, spawn

PIVOT = http("pivot", pivot=True)


def parallel(id="both", timeout=None, **branches):
    return {"id": id, "kind": "parallel", "branches": branches, "timeout": timeout}


def each(*steps, id="each", items="$.input.items", **fields):
    items = {"from": items} if isinstance(items, str) else items
    return {"id": id, "kind": "for_each", "items": items, "steps": list(steps) or [http("a")]} | fields


def numbers(count):
    return {"items": list(range(count))}


def undone(run):
    return sorted(name.removeprefix("undo ") for name in run.sent if name.startswith("undo "))


def done(run, but=()):
    return sorted(name for name in run.sent if not name.startswith("undo ") and name not in but)


# Branches


def test_branches_run_side_by_side_see_what_came_before_and_are_read_by_their_steps_ids():
    reads = given(
        x="$.steps.first.output.data.x", name="$.run.name", opt={"cel": "has(input.deep.no) ? 1 : input.deep.yes"}
    )
    steps = (
        http("first"),
        parallel(web=[http("a", **reads)], worker=[http("b"), http("c", **given(b="$.steps.b.output.data.n"))]),
    )
    last = http("last", **given(a="$.steps.a.output.data.n", c="$.steps.c.output.data.n"))
    said = {"first": (200, {"x": 1, "big": "x"}), "b": (200, {"n": "b"}), "c": (200, {"n": "c"})}
    run = Family(*steps, last, input={"deep": {"yes": 2, "other": 3}, "unread": 4}, answer=saying(a=HANG, **said))
    assert run.sent == ["first", "a", "b", "c"] and run.given("a") == {"x": 1, "name": "run", "opt": 2}
    handed = run.child("web").run.spec.input
    assert (handed["input"], handed["steps"]) == ({"deep": {"yes": 2}}, {"first": {"output": {"data": {"x": 1}}}})
    run.go(saying(a=(200, {"n": "a"})))
    assert run.state.ready and (run.given("c"), run.given("last")) == ({"b": "b"}, {"a": "a", "c": "c"})
    assert run.do("undo").at == "COMPENSATED UNDONE" and undone(run) == done(run)
    assert (
        run.sent.index("undo last") < run.sent.index("undo c") < run.sent.index("undo b") < run.sent.index("undo first")
    )


def test_the_first_failure_cancels_the_other_branches_before_its_own_undo_has_ended():
    steps = parallel(bad=[http("a"), http("b")], slow=[http("c"), http("d")], quick=[http("e")])
    run = Family(http("first"), steps, answer=saying(b=(422, {"code": "NO"}), undo_a=HANG, c=HANG))
    assert run.child("slow").state.phase == "COMPENSATED" and "undo first" not in run.sent
    assert run.go(saying()).at == "COMPENSATED BRANCH_FAILED" and undone(run) == ["a", "e", "first"]
    assert (run.state.message, run.state.error.step_code) == ("bad: STEP_REJECTED at b: HTTP 422: NO", "NO")


def test_a_branch_that_cannot_be_undone_stops_the_run_until_it_is_resolved():
    run = Family(http("first"), parallel(x=[http("a")], y=[http("b")]), http("c"), answer=saying(c=422, undo_a=422))
    assert run.at == "FAILED CHILD_NEEDS_ATTENTION" and undone(run) == ["a", "b"]
    assert run.do("retry", run.child("x"), saying()).at == "COMPENSATED STEP_REJECTED" and run.sent[-1] == "undo first"


def test_a_timeout_cancels_them():
    run = Family(parallel(timeout="1m", x=[http("a"), approval()])).after(60)
    assert (run.at, run.sent) == ("COMPENSATED STEP_TIMEOUT", ["a", "undo a"])


def test_branches_that_have_nothing_to_undo_are_left_as_they_are():
    run = Family(parallel(x=[{"id": "a", "kind": "reason"} | HTTP]), http("b"), answer=saying(b=422))
    assert run.at == "COMPENSATED STEP_REJECTED" and run.child("x").state.phase == "COMPLETED"


@pytest.mark.parametrize("lost_when_done", [False, True])
def test_a_branch_that_is_removed_calls_a_person(lost_when_done):
    x = [{"id": "a", "kind": "reason"} | HTTP]
    run = (
        Family(parallel(x=x, y=[http("b")]), answer=saying(b=HANG, a=200 if lost_when_done else HANG)).remove("x").go()
    )
    assert run.at == "FAILED CHILD_NEEDS_ATTENTION" and run.state.cause.message.startswith("x: CHILD_LOST")


def test_past_the_pivot_no_branch_is_cancelled_or_undone_and_the_run_goes_on_by_itself():
    steps = parallel(x=[{"id": "a"} | HTTP, http("b")], y=[http("c"), http("d")])
    run = Family(PIVOT, steps, http("last"), answer=saying(b=422, c=HANG))
    assert run.at == "RUNNING WaitingForChildren"
    assert run.go(saying(b=422)).at == "FAILED CHILD_NEEDS_ATTENTION" and "d" in run.sent
    assert (
        run.state.resolve[0] == f"saga status {run.child('x').run.name} -n space"
        and "saga retry run -n space" in run.state.resolve
    )
    assert run.do("retry").at == "FAILED CHILD_NEEDS_ATTENTION" and run.sent.count("b") == 2
    assert run.do("retry", run.child("x"), saying()).state.ready and not undone(run)
    assert run.state.reversible == "blocked"


def test_a_person_may_skip_it_and_give_what_a_branch_lacks():
    last = http("last", **given(a="$.steps.a.output.data.n", b="$.steps.b.output.data.n"))
    run = Family(PIVOT, parallel(x=[http("a")], y=[http("b")]), last, answer=saying(a=422, b=(200, {"n": 2})))
    run.do("skip", refused="skip or abandon").do("abandon", run.child("x")).do("skip", output={"a": {"n": 1}})
    assert run.given("last") == {"a": 1, "b": 2} and run.state.ready


def test_children_that_the_cluster_refuses_fail_the_step_and_a_retry_makes_them():
    run = Family(http("pivot", pivot=True), parallel(x=[http("a")]), answer=saying(pivot=HANG))
    run.refusal = SagaError(Code.SPAWN_CHILD_CREATE_FAILED, "quota")
    assert run.go(saying()).at == "FAILED SPAWN_CHILD_CREATE_FAILED"
    run.refusal = None
    assert run.do("retry").state.ready


def test_a_branch_that_never_began_is_made_anew_by_a_retry_past_the_pivot():
    run = Family(PIVOT, parallel(x=[http("a")], y=[http("b")]), answer=saying(b=HANG))
    ended = run.child("x").state.model_copy(update={"phase": "COMPENSATED"})
    run.child("x").state = type(ended).model_validate(ended.model_dump(warnings=False))
    run.state.steps[1].children[0].phase = None
    assert run.go(saying()).at == "FAILED BRANCH_FAILED"
    assert run.do("retry").state.ready and run.sent.count("a") == 2


# Lists


def test_a_list_of_any_json_gives_its_results_in_order():
    items = ["x", "x", None, {"a": [1]}, 0]
    step = http("a", **given(item="$.item", index="$.index", shared="$.input.shared"))
    run = Family(each(step, result={"cel": "[index, item]"}, parallelism=2), input={"items": items, "shared": 1})
    assert [one for _, one in run.sends] == [{"index": at, "item": item, "shared": 1} for at, item in enumerate(items)]
    summary = {"failed": 0, "succeeded": 5, "total": 5}
    assert run.output("each") == {"failures": [], "results": list(map(list, enumerate(items))), "summary": summary}
    assert (
        run.state.ready
        and run.state.children == "5/5 items completed"
        and "items" not in run.child("0").run.spec.input["input"]
    )


def test_an_empty_list_starts_nothing():
    run = Family(each(result={"from": "$.item"}), input=numbers(0))
    assert run.state.ready and len(run.members) == 1 and run.output("each")["results"] == []


def test_parallelism_bounds_the_items_and_their_undos_and_a_slow_one_holds_up_no_other():
    run = Family(each(parallelism=3), input=numbers(20), answer=saying(a_0=HANG))
    assert len(run.sent) == 20 and run.child("items").state.children == "19/20 items completed"
    assert run.go(saying()).do("undo").at == "COMPENSATED UNDONE" and run.most_at_once == 3
    assert undone(run) == done(run) and run.sent[20] == "undo a/19"


@pytest.mark.parametrize("parallelism", [1, 4])
def test_a_failure_undoes_exactly_the_items_that_were_started(parallelism):
    run = Family(http("first"), each(parallelism=parallelism), input=numbers(60), answer=saying(a_30=422))
    assert (
        run.at == "COMPENSATED ITEMS_FAILED" and undone(run) == done(run, but=["a/30"]) and run.sent[-1] == "undo first"
    )
    assert run.state.message == "1 of 60 items failed; item 30 (30): STEP_REJECTED at a: HTTP 422"
    assert 32 <= len(done(run)) <= 31 + parallelism * 2 and run.state.effects.undone == ["first", "each/items"]
    assert "1 failed" in run.state.children


def test_so_does_a_cancel():
    run = Family(each(parallelism=2), input=numbers(9), answer=saying(a_3=HANG, a_5=HANG)).do("cancel")
    assert run.at == "COMPENSATED CANCELLED" and undone(run) == ["a/0", "a/1", "a/2", "a/4"] and len(done(run)) == 6


@pytest.mark.parametrize(
    ("tolerate", "total", "failing", "ends"),
    [
        (2, 10, 2, True),
        (2, 10, 3, False),
        ("25%", 7, 1, True),
        ("25%", 7, 2, False),
        ("100%", 3, 3, False),
        (9, 1, 1, False),
    ],
)
def test_tolerate_rounds_down_and_never_takes_all(tolerate, total, failing, ends):
    answer = saying(**{f"a_{index}": 422 for index in range(failing)})
    run = Family(each(tolerate=tolerate, result={"from": "$.item"}), input=numbers(total), answer=answer)
    assert run.at == ("COMPLETED Completed" if ends else "COMPENSATED ITEMS_FAILED")
    if ends:
        output = run.output("each")
        assert (
            output["results"] == [None] * failing + list(range(failing, total))
            and output["summary"]["failed"] == failing
        )
        assert output["failures"][0] == {
            "error": {"code": "STEP_REJECTED", "message": "HTTP 422", "step": "a"},
            "index": 0,
            "item": 0,
        }


def test_only_the_first_failures_are_listed(monkeypatch):
    monkeypatch.setattr(limits, "FAILURES", 2)
    run = Family(each(tolerate=5), input=numbers(6), answer=lambda name: 200 if name == "a/0" else 422)
    assert [one["index"] for one in run.output("each")["failures"]] == [1, 2] and run.output("each")["summary"][
        "failed"
    ] == 5


def test_an_item_that_is_failed_is_never_tolerated():
    run = Family(each(http("a"), http("b"), tolerate=2), input=numbers(3), answer=saying(b_1=422, undo_a_1=422))
    assert run.at == "FAILED CHILD_NEEDS_ATTENTION" and run.child("items").state.effects.unknown == ["each/1"]
    assert run.do("retry", run.child("1"), saying()).at == "COMPENSATED ITEMS_FAILED"


def test_when_many_undos_fail_the_list_waits_and_then_goes_on():
    failing = lambda name: 422 if name.startswith("undo") else 200  # noqa: E731
    run = Family(each(), input=numbers(130), answer=failing).do("undo")
    stuck = [one for one in run.members.values() if one.state.reason == "COMPENSATION_FAILED"]
    assert 100 <= len(stuck) < 130 and f"{130 - len(stuck)} items are not undone" in run.child("items").state.message
    for one in stuck:
        run.do("retry", one, saying())
    assert run.at == "COMPENSATED UNDONE" and set(undone(run)) == set(done(run))


def test_an_older_view_of_a_list_that_has_ended_does_not_take_its_count_back():
    run = Family(each(), approval(), input=numbers(2), answer=saying(a_1=HANG))
    older = run.child("items").state
    assert run.go(saying()).state.children == "2/2 items completed"
    run.child("items").state = older
    run.once(run.members["run"])
    assert not run.decision.changed


def test_an_item_that_was_removed_is_not_called_undone():
    run = Family(each(parallelism=1), input=numbers(3)).remove("1").do("undo")
    assert run.at == "FAILED CHILD_NEEDS_ATTENTION" and undone(run) == ["a/0", "a/2"]
    assert "CHILD_LOST" in run.child("items").state.message
    assert run.do("skip", run.child("items")).at == "COMPENSATED UNDONE"


def test_nor_is_its_result_made_up():
    answer = saying(a_0=422, a_2=HANG)
    run = (
        Family(each(result={"value": 1}, tolerate=1), input=numbers(3), answer=answer)
        .remove("0")
        .remove("1")
        .go(saying())
    )
    assert run.state.phase == "FAILED" and "the run of item 1 was removed" in run.state.cause.message


def test_what_items_keep_is_reported_as_kept():
    run = Family(each({"id": "a", "compensation": {"none": "mail"}} | HTTP), input=numbers(2)).do("undo")
    assert run.state.effects.kept == ["each/items"] and run.child("items").state.effects.kept == ["each/0-1"]


def test_items_with_nothing_to_undo_are_not_visited_again():
    run = Family(
        each({"id": "a", "kind": "reason"} | HTTP, parallelism=2), input=numbers(9), answer=saying(a_0=HANG, a_5=422)
    )
    assert run.at == "COMPENSATED ITEMS_FAILED" and run.child("1").state.phase == "COMPLETED"


@pytest.mark.parametrize(
    ("fields", "input", "code", "words"),
    [
        ({}, {"items": "abc"}, "INPUT_INVALID", 'items: "abc" is not a list'),
        ({}, numbers(10_001), "TOO_MANY_CHILDREN", "there are 10,001, and the limit is 10,000"),
        (
            {"items": {"cel": "[input.big + input.big]"}},
            {"big": "x" * 130_000},
            "INPUT_TOO_LARGE",
            "a child would be given",
        ),
        (
            {"items": {"cel": "input.items.map(i, input.big)"}},
            numbers(9) | {"big": "x" * 101_000},
            "",
            "900,000|too large",
        ),
        (
            {"result": {"cel": "size(input.items)"}},
            numbers(10_000),
            "INPUT_TOO_LARGE",
            "each of 10,000 items would be given",
        ),
    ],
)
def test_a_list_past_a_limit_is_refused_before_any_item(fields, input, code, words):
    run = Family(http("first"), each(**fields), input=input)
    assert run.sent == ["first", "undo first"] and run.state.reason.startswith(code)
    assert any(one in run.state.message for one in words.split("|")), run.state.message


def test_results_past_their_limit_undo_the_list():
    run = Family(each(result={"from": "$.input.big"}, parallelism=1), input=numbers(9) | {"big": "x" * 100_000})
    assert run.at == "COMPENSATED OUTPUT_TOO_LARGE" and undone(run) == done(run) == ["a/0", "a/1", "a/2"]


def test_a_refused_item_undoes_the_others():
    run = Family(each(parallelism=1), input=numbers(3), answer=saying(a_1=HANG))
    run.refusal = SagaError(Code.SPAWN_CHILD_CREATE_FAILED, "quota")
    assert run.go(saying()).at == "COMPENSATED SPAWN_CHILD_CREATE_FAILED" and undone(run) == ["a/0", "a/1"]


def test_past_the_pivot_the_other_items_go_on_and_the_list_waits_for_a_person():
    run = Family(PIVOT, each({"id": "a"} | HTTP, parallelism=1), input=numbers(4), answer=saying(a_1=422))
    assert run.at == "FAILED CHILD_NEEDS_ATTENTION" and done(run) == ["a/0", "a/1", "a/2", "a/3", "pivot"]
    assert run.do("retry", run.child("1"), saying()).state.ready and not undone(run)


def test_there_an_item_is_tolerated_only_if_it_has_done_nothing():
    steps = each(http("a"), http("b"), tolerate=2)
    run = Family(PIVOT, steps, input=numbers(4), answer=saying(a_0=422, b_1=422))
    assert (run.child("0").state.phase, run.child("1").state.phase, undone(run)) == ("COMPENSATED", "FAILED", [])
    assert run.do("skip", run.child("1")).state.ready and run.output("each")["summary"]["failed"] == 1


def test_too_many_stop_the_list_there_and_a_retry_runs_them_again():
    answer = saying(a_0=422, a_1=422, a_2=HANG)
    run = Family(PIVOT, each(tolerate=1, parallelism=3), input=numbers(9), answer=answer).go(saying())
    assert (
        run.state.phase == "FAILED"
        and "2 of 9 items failed, and 1 may; by index: 0-1" in run.state.message
        and len(run.sent) < 9
    )
    assert run.do("retry", run.child("items")).state.ready and run.output("each")["summary"]["succeeded"] == 9
    assert run.do("undo").state.phase == "COMPENSATED" and len(undone(run)) == 10


@pytest.mark.parametrize("verb", ["retry", "skip"])
def test_a_list_whose_items_have_run_never_fails_cleanly(verb):
    run = Family(PIVOT, each(tolerate=1, parallelism=1), input=numbers(3), answer=saying(a_0=422, a_1=422))
    run.refusal = SagaError(Code.SPAWN_CHILD_CREATE_FAILED, "quota")
    state = run.do(verb, run.child("items")).child("items").state
    assert (state.reason, state.steps[0].phase) == ("SPAWN_CHILD_CREATE_FAILED", "UNCERTAIN")


def test_each_may_hold_the_other_and_a_loop():
    inner = each(
        http("cell", **given(at={"cel": "[item, input.n, steps.row.output.data.n]"})), id="cells", items="$.item"
    )
    rounds = loop(http("turn", **given(row="$.index", turn="$.iteration")), until="iteration == 1")
    body = http("row"), parallel(x=[inner], y=[rounds])
    result = {"cel": "steps.cells.output.data.summary.total"}
    run = Family(
        each(*body, result=result), input={"items": [[1, 2], [3]], "n": 7}, answer=lambda name: (200, {"n": 8})
    )
    assert run.output("each")["results"] == [2, 1] and run.given("cell/3") == {"at": [3, 7, 8]}
    assert run.given("turn/[3]") == {"row": 1, "turn": 0}
    assert run.do("undo").at == "COMPENSATED UNDONE" and undone(run) == done(run)


def test_sensitive_values_go_down_and_up_sealed():
    make = {"id": "make", "kind": "reason", "output": {"pw": {"random": 32}}}
    token = {"token": {"from": "$.result.data.token", "sensitive": True}}
    both = parallel(x=[http("a", **given(pw="$.steps.make.output.data.pw"), output=token)], y=[http("b")])
    items = each(http("c", **given(pw="$.steps.make.output.data.pw", token="$.steps.a.output.data.token")))
    run = Family(make, both, items, input=numbers(1), answer=saying(a=(200, {"token": "t0ken-made"})))
    made = run.given("a")["pw"]
    assert run.do("undo").given("undo c/0") == run.given("c/0") == {"pw": made, "token": "t0ken-made"}
    stored = str([(one.run.spec, one.state) for one in run.members.values()]) + "".join(
        one.frozen for one in run.plans.values()
    )
    assert made not in stored and "t0ken-made" not in stored


def test_a_child_that_is_held_back_does_not_stop_for_a_lost_key():
    make = {"id": "make", "kind": "reason", "output": {"password": {"random": 16}}}
    run = Family(make, parallel(x=[http("a", **given(p="$.steps.make.output.data.password"))]))
    child, lost = run.child("x"), Keyring([b"o" * KEY_BYTES])
    facts, plan = Facts(child.run, keys=lost), run.plans[child.state.plan]
    held = decide(plan, RunStatus(), facts, run.now).state
    assert (held.phase, held.reason) == ("PENDING", "WaitingForParent")
    assert decide(plan, held, replace(facts, order=child.state.echo), run.now).state.reason == "KEY_LOST"


def test_they_wait_for_the_keys():
    token = {"token": {"from": "$.result.data.token", "sensitive": True}}
    run = Family(
        parallel(x=[http("a", output=token)]),
        facts={"keys": Keyring(trouble="none")},
        answer=saying(a=(200, {"token": 1})),
    )
    assert run.at == "RUNNING KeyNotReady"
    run.facts["keys"] = KEYS
    assert run.go().state.ready


def test_an_item_writes_no_more_among_many_than_among_few():
    def written(count):
        run = Family(each(parallelism=1), input={"items": [f"tenant-{at:020}" for at in range(count)]})
        assert run.state.ready
        return sum(one.written for one in run.members.values()) / count

    assert written(400) <= written(40)


REFUSED = {
    "a sibling": ([parallel(x=[http("a")], y=[http("b", **given(n="$.steps.a.output.data"))])], "branches.y[0].with.n"),
    "an item's step, afterwards": ([each(), http("b", **given(n="$.steps.a.output.data"))], "no step a has run"),
    "an item, outside": ([parallel(x=[http("a", **given(n="$.item"))])], "there is no item here"),
    "a pivot": ([each(PIVOT)], "steps[0].steps[0].pivot: a branch or a list holds no pivot"),
    "a spawn": ([parallel(x=[spawn()])], "holds no pivot, spawn or join"),
    "a list in a loop": ([loop(each(), until="true")], "a step in a loop is of kind"),
    "an id twice": ([parallel(x=[http("a")], y=[http("a")])], "is used by an earlier step"),
    "no undo": ([each({"id": "a"} | HTTP)], "must say how it is undone"),
    "a typo": ([parallel(x=[http("a", wen={})])], "wen"),
    "a name": ([parallel(**{"a b": [http("a")]})], "a branch's name"),
    "a share": ([each(tolerate="5 percent")], "tolerate"),
    "a sensitive result": ([each(result={"secret": {"name": "s", "key": "k"}})], "result: is sensitive"),
    "sensitive items": ([each(items={"secret": {"name": "s", "key": "k"}})], "items: is sensitive"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(case):
    steps, words = REFUSED[case]
    definition = {"kind": "SagaDefinition", "metadata": {"name": "s"}, "spec": {"version": "1", "steps": steps}}
    assert words in Catalog([definition], 16).saga("s", "1").message


@settings(derandomize=True, max_examples=200)
@drawn(strategies.lists(strategies.tuples(strategies.booleans(), strategies.integers(0, 12))))
def test_ranges_behave_as_a_set(changes):
    text, model = ranges.first(5), set(range(5))
    for adds, index in changes:
        text = ranges.union(text, index) if adds else ranges.without(text, index)
        model = model | {index} if adds else model - {index}
        assert list(ranges.ascending(text)) == sorted(model) == list(ranges.descending(text))[::-1]
        assert (ranges.count(text), ranges.holds(text, index)) == (len(model), adds)
        assert text.count(",") + bool(model) == sum(one - 1 not in model for one in model)


def test_an_item_waits_until_its_run_is_seen():
    run = Family(each(parallelism=1), input=numbers(2), answer=saying(a_0=HANG))
    run.slow = True
    assert run.go(saying()).sent == ["a/0"] and run.child("items").state.steps[0].items.waiting == "1"
    run.slow = False
    assert run.go().state.ready


def test_items_that_are_all_gone_do_not_end_the_undo_early():
    run = Family(each(parallelism=1), input=numbers(3)).remove("2").remove("1").do("undo")
    assert run.at == "FAILED CHILD_NEEDS_ATTENTION" and undone(run) == ["a/0"]


def test_an_item_that_completes_as_it_is_cancelled_is_undone():
    run = Family(each(), input=numbers(1), answer=saying(a_0=HANG))
    run.answer = saying()
    run.once(run.child("0"))
    assert run.do("cancel", run.child("items")).at == "COMPENSATED ITEMS_FAILED" and undone(run) == ["a/0"]


@pytest.mark.parametrize("before", [[], [PIVOT]])
def test_one_retry_of_the_run_serves_all_its_stuck_items(before):
    stuck = "a" if before else "undo a"
    run = Family(
        *before,
        each(parallel(x=[http("a")])),
        http("b"),
        input=numbers(5),
        answer=lambda name: 422 if name.startswith((stuck, "b")) else 200,
    )
    assert run.at == "FAILED CHILD_NEEDS_ATTENTION"
    assert run.do("retry", answer=saying()).state.phase == ("COMPLETED" if before else "COMPENSATED")


def test_an_item_is_undone_however_often_it_was_retried():
    run = Family(http("pivot", pivot=True), each(), input=numbers(1), answer=saying(a_0=422))
    for _ in range(12):
        run.do("retry")
    assert run.do("retry", answer=saying()).do("undo").at == "COMPENSATED UNDONE" and "undo a/0" in run.sent


@pytest.mark.parametrize("before", [[], [PIVOT]])
def test_parallelism_bounds_the_items_that_one_retry_sets_going(before):
    stuck = "a/" if before else "undo a/"
    failing = lambda name: 422 if name.startswith((stuck, "b")) else 200  # noqa: E731
    run = Family(*before, each(parallelism=2), http("b"), input=numbers(7), answer=failing)
    sent = len(run.sent)
    assert len(run.do("retry", answer=lambda name: HANG).sent) == sent + 2
    run.do("abandon", run.child("3"))
    run.go(saying())
    assert sorted(run.sent[sent:]) == [f"{stuck}{index}" for index in (0, 1, 2, 4, 5, 6)]


def test_but_it_does_not_vouch_for_what_an_item_cannot_tell():
    step = http("a", verify=HTTP | {"rejected": {"cel": "result.data.theirs"}}, retry={"attempts": 1})
    run = Family(each(step), input=numbers(1), answer=saying(a_0=500, verify_a_0=(200, {}))).after(30)
    assert (
        run.do("retry").child("0").state.reason == "UNDO_CONFLICT" and not undone(run) and run.state.phase == "FAILED"
    )


def test_a_password_is_masked_in_the_parts_that_never_read_it_and_after_the_branch_that_did():
    lent = {"secret": {"name": "s", "key": "k"}}
    steps = parallel(x=[http("a", **given(pw=lent))]), http("b"), each(http("c"))
    told = (200, {"users": ["ann:hunter2hunter2"]})
    run = Family(
        *steps, input=numbers(1), answer=saying(b=told, c_0=told), facts={"secrets": {("s", "k"): "hunter2hunter2"}}
    )
    assert run.state.ready and run.output("b") == run.child("0").state.steps[0].output["data"] == {
        "users": ["ann:[secret]"]
    }


def test_so_is_a_secret_that_an_item_sent_before_it_failed():
    steps = http("first"), each(http("a", **given(pw={"secret": {"name": "s", "key": "k"}})))
    answer = saying(a_0=422, undo_first=(400, {"message": "bad key hunter2hunter2"}))
    run = Family(*steps, input=numbers(1), answer=answer, facts={"secrets": {("s", "k"): "hunter2hunter2"}})
    assert "bad key [secret]" in run.state.message


def test_a_skip_of_a_list_answers_for_its_failed_items_and_the_rest_still_run():
    run = Family(
        PIVOT,
        each(tolerate=1, parallelism=1, result={"from": "$.item"}),
        input=numbers(5),
        answer=saying(a_0=422, a_1=422),
    )
    run.do("skip", refused="skip or abandon").do("skip", run.child("items"))
    assert run.state.ready and run.output("each")["results"] == [None, None, 2, 3, 4] and len(run.sent) == 6
    assert (run.state.children, run.state.reversible) == ("5/5 items completed", "blocked")


def test_so_it_does_for_one_that_is_abandoned_but_not_for_one_that_can_be_acted_on():
    run = Family(PIVOT, each(), input=numbers(2), answer=saying(a_0=422))
    assert run.state.message.startswith(f"{run.child('0').run.name}: STEP_REJECTED at a: HTTP 422")
    run.do("skip", run.child("items"), refused="skip or abandon").do("abandon", run.child("0"))
    assert run.do("skip", run.child("items")).state.ready


def test_past_the_pivot_results_that_are_too_large_leave_no_item_out():
    run = Family(PIVOT, each(result={"from": "$.input.big"}, parallelism=1), input=numbers(5) | {"big": "x" * 100_000})
    assert run.child("items").state.reason == "OUTPUT_TOO_LARGE" and len(run.sent) == 6
    assert run.do("skip", run.child("items")).state.phase == "COMPLETED"


def test_a_skip_cannot_call_an_item_undone_whose_other_undos_were_never_tried():
    run = Family(each(http("pre"), http("a")), input=numbers(1), answer=saying(undo_a_0=422)).do("undo")
    assert "COMPENSATION_FAILED at a" in run.do("skip", refused="skip or abandon").state.message
    assert run.do("skip", run.child("0")).at == "COMPENSATED UNDONE" and run.sent[-1] == "undo pre/0"


@pytest.mark.parametrize("verb", ["retry", "undo"])
def test_a_mended_version_reaches_every_item(verb):
    def steps(version):
        return each(parallel(x=[http("a", compensation=HTTP | given(v={"value": version}))]), parallelism=1)

    run = Family(steps(1), input=numbers(3), answer=saying(undo_a=422))
    if verb == "retry":
        run.do("undo")
    before = len(run.sends)
    run.do(verb, answer=saying(), saga_version="2", plan=plan(steps(2), version="2"))
    assert run.at == "COMPENSATED UNDONE" and [one for _, one in run.sends[before:]] == [{"v": 2}] * 3
