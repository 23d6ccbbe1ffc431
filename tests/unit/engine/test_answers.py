"""Answers from services that were not written for us."""

import pytest

from saga_operator.executors.attempts import Answered, Broken, Form, Vanished
from saga_operator.view.wording import RESENT
from tests.unit.engine.families import Family
from tests.unit.engine.harness import HTTP, JOB, Run, http, job

ONCE = {"retry": {"attempts": 1}}
PAGE = {"form": Form.PAGE}
UNCLEAR = [(301, {}), (303, {}), (307, {}), (200, PAGE), (202, {"points_on": True}), (207, {})]


@pytest.mark.parametrize(("code", "fields"), UNCLEAR)
def test_an_unclear_answer_is_not_asked_for_again_and_the_step_is_undone(code, fields):
    run = Run(http("a")).answer(code, **fields).after(30).finish()
    assert (run.at, run.sent) == ("COMPENSATED STEP_FAILED", "a, undo a") and "success_codes" in run.state.message


@pytest.mark.parametrize(("code", "fields"), UNCLEAR)
def test_nor_does_it_count_as_an_undo_or_cross_a_pivot(code, fields):
    assert Run(http("a"), http("b")).answers(200, 422).answer(code, **fields).at == "FAILED COMPENSATION_FAILED"
    run = Run(http("a", pivot=True)).answer(code, **fields)
    assert (run.at, run.state.past_pivot) == ("FAILED STEP_FAILED", False)


@pytest.mark.parametrize(("code", "fields"), UNCLEAR)
def test_unless_the_definition_lists_it(code, fields):
    assert (
        Run(http("a", http=HTTP["http"] | {"success_codes": [code]})).answer(code, **fields).state.phase == "COMPLETED"
    )


def test_a_200_that_is_listed_in_order_to_add_404_does_not_let_a_web_page_through():
    undo = {"http": {"service": "s", "success_codes": [200, 204, 404]}}
    for code, form, end in ((200, PAGE, "FAILED"), (404, PAGE, "FAILED"), (404, {}, "COMPENSATED")):
        assert Run(http("a", compensation=undo), http("b")).answers(200, 422).answer(code, **form).state.phase == end


def test_a_success_that_is_not_listed_is_not_sent_again():
    assert Run(http("a", http=HTTP["http"] | {"success_codes": [201]})).answer(200).sent == "a, undo a"


def test_accepted_is_enough_with_a_reply_or_with_nothing_to_ask():
    assert Run(http("a", reply={"success": "Done"})).answer(202, points_on=True).at == "RUNNING AwaitingReply"
    assert Run(http("a")).answer(202).state.phase == "COMPLETED"


@pytest.mark.parametrize("first", [500, 502, 504])
def test_a_conflict_after_an_attempt_that_may_have_had_effect_is_retried(first):
    assert Run(http("a", pivot=True)).answers(first, 409, 409, 200).state.phase == "COMPLETED"


def test_so_is_an_undos_conflict_with_a_step_that_may_still_be_at_work():
    assert Run(http("a", **ONCE)).answers(500, 409, 200).at == "COMPENSATED STEP_FAILED"


def test_a_conflict_after_an_attempt_that_had_none_is_a_rejection():
    assert Run(http("a")).answers(429, 409).at == "COMPENSATED STEP_REJECTED"


def test_an_http_undo_is_tried_until_its_timeout():
    run = Run(http("a"), http("b")).answers(200, 422, *[503] * 10)
    assert run.state.phase == "COMPENSATING" and run.after(600).at == "FAILED COMPENSATION_FAILED"


@pytest.mark.parametrize("follows", ["undo", "verify"])
@pytest.mark.parametrize(
    ("ending", "wait"),
    [
        (lambda run: run.answer(504, took=5), 25),
        (lambda run: run.answer(503), 30),
        (lambda run: run.see(Broken, "Unanswered", took=1), 29),
        (lambda run: run.do("cancel").see(Vanished, "Unanswered").after(2), 30),
    ],
    ids=["504", "503", "closed", "the operator died"],
)
def test_nothing_overtakes_a_request_that_may_still_be_at_work(ending, wait, follows):
    following = HTTP | {"timeout": "10s"}
    run = ending(Run(http("a", **ONCE, compensation=following, verify=following if follows == "verify" else None)))
    assert (run.state.reason, run.sent, run.nap) == ("AwaitingLateRequest", "a", wait)
    assert run.sleep().sent == f"a, {follows} a"


def test_a_late_request_holds_back_the_undo_even_after_another_attempt_has_succeeded():
    run = Run(http("a"), http("b")).answers(504, 200, 422)
    assert (run.at, run.sent) == ("COMPENSATING AwaitingLateRequest", "a, a, b")


def test_a_request_with_one_attempt_and_a_verify_is_asked_about_after_a_crash_and_not_sent_again():
    run = Run(http("a", **ONCE, verify=HTTP)).see(Vanished, "Unanswered", counts=False).sleep().sleep()
    assert (run.answer(200, {"id": 7}).state.phase, run.sent) == ("COMPLETED", "a, verify a")


def test_no_undo_overtakes_work_that_was_only_accepted():
    run = Run(http("a"), http("b")).answers(202, 422)
    assert (run.at, run.sent, run.nap) == ("COMPENSATING AwaitingLateRequest", "a, b", 30)


@pytest.mark.parametrize(("code", "said"), [(404, "verify says no: HTTP 404"), (303, "verify cannot tell: HTTP 303")])
def test_the_error_says_what_came_of_the_verify(code, said):
    assert f"exit 1; {said}" in Run(job("a", pivot=True, verify=HTTP, **ONCE)).answers(1, code).state.message


def verified(verify, output, code=200, **fields):
    run = Run(job("a", pivot=True, verify=verify, **ONCE)).answer(1)
    return run.see(Answered, code=0 if "job" in verify else code, output=output, **fields).state.phase


def asking(test):
    return {"http": {"service": "s", "method": "GET"}, "happened": {"cel": test}}


@pytest.mark.parametrize("verify", [HTTP, asking("true")], ids=["no test", "a test of nothing"])
@pytest.mark.parametrize(
    "output",
    [
        *([], None, False, 0, {"items": [], "total": 0}, {"data": {"found": False}}),
        *({"items": [], "page": 1}, {"status": "not_found"}, {"ok": False, "id": 7}, {"error": "no such order"}),
    ],
    ids=str,
)
def test_an_empty_answer_is_no_proof(verify, output):
    assert verified(verify, output) == "FAILED"


@pytest.mark.parametrize(
    ("verify", "output", "fields", "phase"),
    [
        (JOB, {"found": False}, {}, "FAILED"),
        (HTTP, {}, PAGE, "FAILED"),
        (HTTP, {}, {"form": Form.TEXT}, "FAILED"),
        (HTTP, {}, {"code": 404, "form": Form.TEXT}, "FAILED"),
        (HTTP, {}, {"code": 404}, "COMPENSATED"),
        (HTTP, {"id": 1, "error": None}, {}, "COMPLETED"),
        (HTTP, {"id": 1}, {"code": 202}, "FAILED"),
        ({"http": {"service": "s", "success_codes": [200]}}, {}, PAGE, "FAILED"),
        (asking("true"), {}, {"form": Form.TEXT}, "COMPLETED"),
        (asking("size(output) == 0"), {}, {"form": Form.TEXT}, "FAILED"),
        (asking("output.all(charge, charge.paid)"), [], {}, "FAILED"),
        (asking("output != null"), False, {}, "FAILED"),
        (asking("!has(output.error)"), None, {}, "FAILED"),
        (asking("!output.exists"), {"exists": False}, {}, "COMPLETED"),
        (asking("size(output) > 0"), [], {}, "COMPENSATED"),
        (asking("output.id == 'acme'"), {"id": "[secret]"}, {"masked": True}, "FAILED"),
    ],
    ids=range(16),
)
def test_what_a_verify_proves(verify, output, fields, phase):
    assert verified(verify, output, **fields) == phase


def test_a_get_that_an_earlier_release_froze_without_a_test_proves_nothing():
    run = Run(job("a", pivot=True, verify=asking("true"), **ONCE))
    run.plan.steps[0].verify.happened = None
    assert run.answer(1).answer(200, {"items": [], "page": 1}).state.phase == "FAILED"


# Replies on a key that other runs share

REPLY = {"success": "Taken", "failure": "Declined", "match": {"event": "$.data.order", "equals": {"value": 7}}}
ORDER = {"data": {"order": 7}}


def test_a_reply_is_no_older_than_the_first_send_and_a_quick_one_is_not_lost():
    run = Run(http("first"), http("a", reply=REPLY)).event("Declined", **ORDER).answers(200, 202)
    assert run.at == "RUNNING AwaitingReply" and run.event("Taken", **ORDER).state.phase == "COMPLETED"


def test_nor_is_it_addressed_to_another_command():
    run = Run(http("a", reply=REPLY)).answer(202).event("Declined", subject="f" * 32, **ORDER)
    assert "with $.data.order equal to 7, or subject" in run.state.message
    assert run.at == "RUNNING AwaitingReply" and run.event("Taken", subject="7", **ORDER).state.phase == "COMPLETED"


def test_an_old_event_that_was_edited_is_still_old():
    run = Run(http("first"), http("a", reply=REPLY)).away(300).answers(200, 202)
    assert run.event("Declined", age=200, **ORDER).at == "RUNNING AwaitingReply"


def test_a_reply_to_an_attempt_that_was_in_doubt_counts_after_a_retry():
    run = Run(http("a", reply=REPLY, pivot=True), facts={"last_event": 0}).answer(202).after(600)
    assert run.event("Taken", **ORDER).do("retry").state.phase == "COMPLETED"


@pytest.mark.parametrize(
    ("method", "codes", "told"),
    [
        ("POST", (504, 200), True),
        ("PATCH", (500, 429, 200), True),
        ("POST", (429, 200), False),
        ("POST", (200,), False),
        ("PUT", (504, 200), False),
    ],
)
@pytest.mark.parametrize("end", ["COMPLETED", "COMPENSATED"])
def test_an_end_names_a_step_that_may_have_been_done_twice(method, codes, told, end):
    run = Run(http("make", http={"service": "s", "method": method}), http("last")).answers(*codes)
    run.answer(200 if end == "COMPLETED" else 422)
    while not run.state.phase.terminal:
        run.succeed() if run.attempt else run.sleep()
    assert (run.state.phase, (run.tell().state.message or "").count(f"make: {RESENT}")) == (end, told)


def test_but_not_one_whose_repeat_was_told_that_the_name_is_taken():
    run = Run(http("make", verify=HTTP), http("last")).answers(500, 409, 200).finish()
    assert (run.state.phase, run.record("make").verify.attempts, run.state.message) == ("COMPLETED", 1, None)


def test_and_the_list_in_which_an_item_may_have_been():
    codes = {"make/b": iter([504, 200])}
    each = {"id": "each", "kind": "for_each", "items": {"value": ["a", "b", "c"]}, "steps": [http("make")]}
    family = Family(each, answer=lambda name: next(codes.get(name, iter([200])))).after(5)
    assert family.members["run"].state.message == f"each: {RESENT}"
