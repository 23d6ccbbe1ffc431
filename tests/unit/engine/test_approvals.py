"""Prompts, forms, several approvers, and who started the run."""

import pytest

from saga_operator.api import limits
from saga_operator.api.actions import ActionSpec
from saga_operator.engine import waiting as stopped
from saga_operator.engine.commands import CreateChild
from saga_operator.engine.facts import Action, Policy
from tests.support.views import view_of
from tests.unit.engine.families import Family, saying
from tests.unit.engine.harness import HTTP, Run, approval, given, http, items, job, join, loop, parent, pivot, spawn
from tests.unit.engine.test_fans import PIVOT, each, numbers, parallel

FORM = {
    "type": "object",
    "required": ["amount"],
    "additionalProperties": False,
    "properties": {"amount": {"type": ["integer", "boolean"]}, "fee": {"default": 2}},
}


def test_the_prompt_is_worked_out_once_and_stays_on_record():
    ui = {"policy": Policy(ui_url="https://old")}
    run = Run(approval(prompt="Pay $[[ input.sum ]]?\nSee $[[ run.url ]]"), input={"sum": 40}, facts=ui)
    asked = "Pay 40?\nSee https://old/runs/space/run"
    assert run.state.message.startswith("Pay 40? See https://old/runs/space/run | saga approve run")
    assert view_of(run.tell(policy=Policy(ui_url="https://new"))).approval.prompt == asked
    assert (view_of(run.do("approve")).approval, run.record("ok").prompt) == (None, asked)


@pytest.mark.parametrize(
    ("input", "code"), [({}, "EXPRESSION_FAILED"), ({"sum": "é" * (limits.PROMPT // 2)}, "INPUT_TOO_LARGE")]
)
def test_nobody_is_asked_with_a_prompt_that_is_not_whole(input, code):
    run = Run(job("a"), approval(prompt="Pay $[[ input.sum ]]"), input=input).finish()
    assert (run.at, run.sent, run.state.stop) == (f"COMPENSATED {code}", "a, undo a", 0)
    assert run.state.error.message.startswith("prompt")


def test_it_takes_so_many_different_people_at_one_stop():
    run = Run(approval(required=3), job("a")).do("approve", by="ann", stop=1)
    assert run.ask("approve", by="ann") == "ann has approved already; it takes 2 more, by someone else"
    run.after(5).do("approve", by="bob", stop=1, age=5)
    waiting = view_of(run).approval
    assert (run.sent, waiting.needed, [one.by for one in waiting.approvers]) == ("", 1, ["ann", "bob"])
    assert run.state.message.startswith("2 of 3 have approved")
    run.do("approve", by="cy", note="last")
    assert (run.sent, run.output("ok")) == ("a", {"approvers": ["ann", "bob", "cy"], "by": "cy", "note": "last"})
    assert run.record("ok").note == "approve by ann, bob, cy: last"


def test_approvals_in_one_pass_count_for_this_stop_and_none_for_the_next():
    run = Run(loop(approval(required=2), until="iteration == 1"))
    specs = [ActionSpec(run="run", action="approve", by=by, stop=1) for by in ("ann", "ann", "bob", "cy")]
    decision = run.once(actions=[Action(f"u{at}", run.now, spec) for at, spec in enumerate(specs)])
    assert [one.refusal is None for one in decision.answers] == [True, False, True, False]
    assert run.tell().ask("approve", by="cy", stop=1) == "it was made for stop 1; the run is at 2"
    assert run.do("approve", by="ann", stop=2).at == "RUNNING AwaitingApproval"


def test_one_rejection_is_enough_and_a_retry_asks_everyone_again():
    run = Run(pivot(), approval(required=2)).succeed().do("approve", by="ann").do("reject", by="ann")
    assert run.at == "FAILED STEP_REJECTED" and "never answers an approval" in run.ask("skip")
    assert run.do("retry").do("approve", by="bob").at == "RUNNING AwaitingApproval"
    assert run.do("approve", by="ann").state.phase == "COMPLETED"


def test_too_few_in_time_is_a_rejection():
    run = Run(approval(required=2)).do("approve").sleep()
    assert (run.at, run.state.error.message) == ("COMPENSATED STEP_REJECTED", "only 1 of 2 approved in 3600s")


def test_a_form_is_checked_and_gets_its_defaults():
    run = Run(approval(output_schema=FORM))
    assert run.ask("approve") == 'spec.output: output: "amount" is a required property'
    assert run.ask("approve", output={"amount": "9"}).startswith("spec.output: output.amount: ")
    assert run.do("approve", output={"amount": 9, "by": "the boss"}).output("ok") == {
        "amount": 9,
        "by": "alice",
        "fee": 2,
        "note": "why",
    }


def test_defaults_cannot_fill_the_memory():
    form = {"properties": {"rows": {"items": {"properties": {"text": {"default": "x" * 50_000}}}}}}
    assert "too large" in Run(approval(output_schema=form)).ask("approve", output={"rows": [{}] * 5_000})


def test_all_approve_the_same_output():
    run = Run(approval(required=2, output_schema=FORM)).do("approve", by="ann", output={"amount": 1})
    assert view_of(run).approval.output == {"amount": 1, "fee": 2}
    for other in (None, {"amount": 1000}, {"amount": True}, {"amount": 1, "fee": 0}):
        assert run.ask("approve", by="bob", output=other).endswith('as ann did, or reject: {"amount":1,"fee":2}')
    assert run.do("approve", by="bob", output={"amount": 1.0}).output("ok")["amount"] == 1


def test_the_starter_may_reject_but_not_approve():
    run = Run(approval("first"), approval(not_starter=True), started_by="sam").do("approve", by="sam")
    assert run.ask("approve", by="sam") == "sam started this run, so someone else must approve it"
    assert run.do("reject", by="sam").at == "COMPENSATED STEP_REJECTED"


@pytest.mark.parametrize("step", [approval(not_starter=True), parallel(x=[approval(not_starter=True)])])
def test_a_run_whose_starter_is_not_known_does_nothing(step):
    run = Run(job("a"), step)
    assert (run.at, run.sent) == ("COMPENSATED STARTER_UNKNOWN", "")
    assert run.state.error.message.startswith("ok has not_starter, and the run has no spec.started_by")
    assert "its root has no" in Run(step, parent=parent()).order("run").state.error.message


def test_children_branches_and_items_have_their_roots_starter():
    run = Run(spawn(), join(), input=items("ab"), started_by="sam")
    assert [order.spec.started_by for order in run.asked(CreateChild)] == ["sam", "sam"]
    family = Family(parallel(x=[each(approval(not_starter=True))]), input=numbers(1), started_by="alice")
    family.do("approve", family.child("0"), refused="alice started this run")


def test_skip_does_not_pass_the_approval_of_a_branch_that_was_given_up():
    family = Family(PIVOT, parallel(x=[approval()], y=[http("b")]), http("pay"))
    family.do("reject", family.child("x")).do("abandon", family.child("x"))
    assert "pay" not in family.do("skip", refused="ok in both may not have been given").sent


def test_skip_passes_another_branch_and_cannot_make_up_an_approval():
    unasked = approval("never", when={"cel": "false"})
    family = Family(PIVOT, parallel(x=[approval(), unasked], y=[http("b")]), answer=saying(b=422))
    family.do("approve", family.child("x")).do("abandon", family.child("y"))
    family.do("skip", output={"b": {}, "never": {"by": "the boss"}})
    assert (family.state.phase, sorted(family.output("both"))) == ("COMPLETED", ["b", "ok"])


def test_skip_does_not_pass_the_approval_of_an_item_that_was_given_up():
    family = Family(PIVOT, each(approval()), http("pay"), input=numbers(1))
    family.do("reject", family.child("0")).do("abandon", family.child("0"))
    family.do("skip", family.child("items"), refused="ok in each may not").do("abandon", family.child("items"))
    assert "pay" not in family.do("skip", refused="ok in each may not").sent


def test_skip_passes_a_loop_only_if_its_approval_was_reached():
    looped = loop(approval(), until="false", max_iterations=1)
    assert "ok in loop may not" in Run(pivot(), looped | {"when": {"cel": "input.typo"}}).succeed().ask("skip")
    assert Run(pivot(), looped).succeed().do("approve").do("skip").state.phase == "COMPLETED"


def test_labels_are_worked_out_before_the_first_step():
    labels = {name: {"from": f"$.input.{name}", "optional": True} for name in ("who", "n", "empty", "absent")}
    run = Run(job("a"), labels=labels, input={"who": "ann@example.com", "n": 7, "empty": ""})
    assert run.state.labels == {"n": "7", "who": "ann@example.com"}


@pytest.mark.parametrize(("input", "code"), [({}, "BINDING_NOT_FOUND"), ({"who": ["a"]}, "INPUT_INVALID")])
def test_a_label_that_cannot_be_made_ends_the_run_by_name(input, code):
    run = Run(job("a"), labels={"who": {"from": "$.input.who"}}, input=input)
    assert (run.at, run.sent) == (f"COMPENSATED {code}", "") and run.state.error.message.startswith("labels.who: ")


def test_a_link_is_there_only_with_a_ui_and_leads_to_the_run_that_waits():
    link = given(url={"cel": "has(run.url) ? run.url : 'none'"})
    steps, ui = parallel(x=[http("a", **link)]), {"policy": Policy(ui_url="https://ui/sagas/")}
    assert Family(steps).given("a") == {"url": "none"}
    assert Family(steps, facts=ui).given("a") == {"url": "https://ui/sagas/runs/space/run"}
    run = Run(spawn(), join(), input=items("a"), notify=[{"at": ["approval"], **HTTP, **link}], facts=ui)
    run.child("a", "RUNNING", waiting=stopped.for_parent(Run(approval()).state))
    assert run.told[0].payload.input == {"url": f"https://ui/sagas/runs/space/{run.link('a').name}"}
