"""`rejected`, `succeeded` and `output`; steps with no executor; and what `run` and `step` hold."""

import pytest

from saga_operator.api.codes import Code, SagaError
from saga_operator.executors.attempts import Form
from tests.unit.engine.harness import HTTP, JOB, Run, given, http, job

OK = {"cel": "result.data.ok", "message": "it says $[[ result.data.why ]]"}
DECLINED = {"cel": "result.data.state == 'declined'", "message": "declined: $[[ result.data.why ]]"}
ID = {"id": {"from": "$.result.data.id"}}
BY_ID = HTTP | given(id="$.step.output.data.id")
LAST = {"id": "last", "kind": "reason", "succeeded": {"cel": "false"}}


def test_only_what_output_names_is_stored():
    output = ID | {"at": {"template": "$[[ result.status ]] $[[ result.headers.location ]] $[[ step.input.n ]]"}}
    run = Run(http("a", output=output, **given(n={"value": 7})))
    run.answer(201, {"id": 1, "token": "bulky"}, details={"status": 201, "headers": {"location": "/1"}, "text": ""})
    assert (run.at, run.record("a").output) == ("COMPLETED Completed", {"data": {"at": "201 /1 7", "id": 1}})


def test_an_output_that_is_taken_from_text_can_be_undone():
    run = Run(http("a", output={"id": {"cel": "result.text"}}, compensation=BY_ID), LAST)
    run.answer(200, form=Form.TEXT, details={"text": "17"})
    assert run.sends[-1].payload.input == {"id": "17"}


def test_a_step_that_has_not_succeeded_is_neither_retried_nor_verified_and_its_undo_has_its_output():
    run = Run(http("a", succeeded=OK, output=ID | {"x": {"from": "$.result.data.x"}}, verify=HTTP, compensation=BY_ID))
    run.answer(200, {"ok": False, "why": "half done", "id": 7})
    assert (run.sent, run.state.error.code, run.state.error.message) == (
        "a, undo a",
        "STEP_FAILED",
        "it says half done",
    )
    assert (run.sends[-1].payload.input, run.sends[-1].uncertain, run.state.completed_steps) == ({"id": 7}, True, [])


@pytest.mark.parametrize("field", ["succeeded", "rejected"])
def test_a_test_that_cannot_be_worked_out_is_no_success_and_no_rejection(field):
    run = Run(http("a", **{field: {"cel": "result.data.absent"}})).answer(200)
    assert (run.sent, run.state.error.code) == ("a, undo a", "EXPRESSION_FAILED")
    assert run.state.error.message.startswith(f"{field}: ")


def test_a_verdict_stands_without_its_message():
    assert Run(http("a", succeeded=OK)).answer(200, {"ok": False}).state.error.message == "`result.data.ok` is false"


@pytest.mark.parametrize("code", [200, 303])
def test_rejected_is_tested_first_and_spares_the_undo(code):
    run = Run(http("a", rejected=DECLINED, succeeded=OK)).answer(code, {"state": "declined", "why": "no funds"})
    assert (run.sent, run.at, run.state.message) == ("a", "COMPENSATED STEP_REJECTED", "declined: no funds")


def test_a_job_can_be_rejected_by_its_output():
    assert Run(job("a", rejected=DECLINED)).answer(1, {"state": "declined"}).at == "COMPENSATED STEP_REJECTED"


@pytest.mark.parametrize(("code", "fields"), [(500, {}), (429, {"form": Form.PAGE})])
def test_rejected_is_not_asked_of_a_5xx_or_a_page(code, fields):
    assert Run(http("a", rejected={"cel": "true"})).answer(code, **fields).at == "RUNNING Backoff"


def test_an_error_that_rejected_does_not_fit_means_what_it_usually_does():
    assert Run(http("a", rejected=DECLINED)).answer(429).at == "RUNNING Backoff"


def test_rejected_speaks_only_for_its_own_attempt():
    run = Run(http("a", rejected=DECLINED)).answer(500).sleep().answer(200, {"state": "declined"})
    assert run.sent == "a, a, undo a"


def test_an_answer_that_cannot_be_read_does_not_pass_a_test_even_in_an_undo():
    unusable = SagaError(Code.OUTPUT_INVALID, "not JSON")
    run = Run(http("a", compensation=HTTP | {"succeeded": OK}), LAST).succeed().answer(200, unusable=unusable)
    assert run.at == "FAILED COMPENSATION_FAILED"


def test_an_undo_is_judged_too_and_keeps_what_it_can():
    undo = HTTP | {"succeeded": OK, "output": ID | {"x": {"from": "$.result.data.x"}}}
    run = Run(http("a", compensation=undo), LAST).succeed().answer(200, {"ok": False, "why": "locked"})
    assert (run.at, run.state.error.message) == ("FAILED COMPENSATION_FAILED", "STEP_FAILED: it says locked")
    run.do("retry").answer(200, {"ok": True, "id": "refund-1"})
    assert (run.state.phase, run.record("a").undo_output) == ("COMPENSATED", {"id": "refund-1"})


def test_an_output_that_cannot_be_made_fails_the_step_and_the_rest_serves_its_undo():
    run = Run(http("a", output=ID | {"x": {"from": "$.result.data.x"}}, compensation=BY_ID)).succeed({"id": 7})
    assert (run.state.error.code, run.sends[-1].payload.input) == ("BINDING_NOT_FOUND", {"id": 7})


def test_an_output_that_is_nested_too_deep_is_refused():
    deep = {}
    for _ in range(32):
        deep = {"a": deep}
    assert Run(http("a", output={"all": {"from": "$.result.data"}})).succeed(deep).state.error.code == "OUTPUT_INVALID"


def test_masked_text_is_never_judged_or_kept():
    run = Run(http("a", output={"id": {"cel": "result.data.id + 'x'"}}))
    assert run.answer(200, {"id": "[secret]-17"}, masked=True).state.error.code == "VALUE_MASKED"


def test_a_pivot_that_has_not_succeeded_calls_a_person():
    run = Run(job("before"), {"id": "a", **HTTP, "pivot": True, "succeeded": OK}).succeed().succeed({"ok": False})
    assert (run.at, run.sent, run.record("a").output) == ("FAILED STEP_FAILED", "before, a", None)


def verified(answer, verify=None):
    step = http("a", succeeded=OK, rejected={"cel": "true"}, output=ID, compensation=BY_ID, retry={"attempts": 1})
    return Run(step | {"verify": HTTP | (verify or {})}).answer(500).succeed(answer)


def test_what_a_verify_finds_passes_through_the_steps_succeeded_and_output():
    assert verified({"ok": True, "id": 7, "more": 1}).output("a") == {"id": 7}
    found = {
        "happened": {"cel": "has(output.found)"},
        "output": {"ok": {"value": True}, "id": {"cel": "result.data.found"}},
    }
    assert verified({"found": 8}, found).output("a") == {"id": 8}
    run = verified({"ok": False, "id": 7}, {"happened": {"cel": "has(output.id)"}})
    assert (run.sent, run.sends[-1].payload.input) == ("a, verify a, undo a", {"id": 7})


def test_with_a_reply_the_result_is_the_events():
    run = Run(http("a", reply={"success": "Done"}, succeeded=OK, rejected=DECLINED, output=ID)).succeed()
    run.event("Done", subject=run.sends[0].command_id, data={"ok": True, "state": "paid", "id": 7})
    assert run.output("a") == {"id": 7}


def test_a_wait_judges_its_event():
    reply = {"success": "Paid", "match": {"event": "$.data.id", "equals": {"value": 7}}}
    step = {"id": "a", "kind": "wait", "reply": reply, "succeeded": OK, "output": ID}
    assert Run(step).event("Paid", data={"id": 7, "ok": True}).output("a") == {"id": 7}
    assert Run(step).event("Paid", data={"id": 7, "ok": False}).at == "COMPENSATED STEP_FAILED"


def test_a_step_with_no_executor_computes_or_asserts_and_sends_nothing():
    double = {"id": "a", "kind": "reason", "output": {"n": {"cel": "result.data.n * 2"}}, **given(n="$.input.n")}
    small = {"id": "b", "kind": "reason", "succeeded": {"cel": "steps.a.output.data.n < 10", "message": "too many"}}
    run = Run(double, small, input={"n": 4})
    assert (run.at, run.output("a"), run.sent) == ("COMPLETED Completed", {"n": 8}, "")
    run = Run(double, small, input={"n": 5})
    assert (run.at, run.state.message) == ("COMPENSATED STEP_FAILED", "too many")


def test_a_reason_step_that_has_not_succeeded_has_nothing_to_undo():
    run = Run({"id": "a", "kind": "reason", **JOB, "succeeded": OK}).succeed({"ok": False})
    assert (run.state.phase, run.record("a").phase) == ("COMPENSATED", "FAILED")


def test_an_undo_is_told_why_the_run_turned_back():
    why = {"template": "$[[ run.namespace ]]/$[[ run.name ]] $[[ run.phase ]]: $[[ run.error.code ]]"}
    run = Run(http("a", compensation=HTTP | given(why=why)), LAST).succeed()
    assert run.sends[-1].payload.input == {"why": "space/run COMPENSATING: STEP_FAILED"}


def test_a_template_gives_every_attempt_and_the_undo_the_same():
    run = Run(http("a", **given(keys={"template": ["$[[ input.map(key, key) ]]"]})), input={"a": 1})
    assert run.record("a").computed == {"keys": [["a"]]}


@pytest.mark.parametrize("code", [408, 425, 429])
def test_a_rate_limit_is_not_put_to_rejected(code):
    assert Run(http("a", rejected={"cel": "!result.data.ok"})).answer(code, {"ok": False}).at == "RUNNING Backoff"


@pytest.mark.parametrize(
    ("said", "phase"), [({"ok": False}, "FAILED"), ({"ok": True}, "COMPENSATED"), ({}, "COMPENSATED")]
)
def test_the_undo_of_a_judged_step_is_not_believed_when_it_says_no(said, phase):
    run = Run(http("a", rejected={"cel": "!result.data.ok"}), http("b")).succeed({"ok": True}).answer(422)
    assert run.succeed(said).state.phase == phase


@pytest.mark.parametrize("tests", [{}, {"rejected": {"cel": "false"}}])
@pytest.mark.parametrize(
    ("field", "no"),
    [
        ("ok", False),
        ("success", False),
        ("status", "ERROR"),
        ("status", "failed"),
        ("error", "sold out"),
        ("errors", [{}]),
    ],
)
def test_a_200_that_plainly_says_no_leaves_a_step_uncertain_and_an_undo_failed(field, no, tests):
    run = Run(http("a", compensation=BY_ID | tests, **tests)).succeed({field: no, "id": 7})
    assert run.state.error.message.startswith(f"the answer's `{field}` says that the work has failed;")
    assert (run.sent, run.sends[-1].payload.body) == ("a, undo a", b'{"id":7}')
    assert run.succeed({field: no}).at == "FAILED COMPENSATION_FAILED"


@pytest.mark.parametrize(
    ("step", "code", "said"),
    [
        (http("a", succeeded={"cel": "true"}), 200, {"ok": False}),
        (http("a", http={"service": "s", "success_codes": [200, 409]}), 409, {"ok": False}),
        ({"id": "a", "kind": "reason", **HTTP}, 200, {"ok": False}),
        (job("a"), 0, {"ok": False}),
        (http("a"), 200, {"ok": 0, "success": None, "check": {"ok": False}, "error": "none"}),
        (http("a"), 200, {"error": None, "errors": [], "status": "cancelled", "state": "failure"}),
        (http("a"), 200, [{"ok": False}]),
    ],
)
def test_no_other_answer_is_taken_for_such_a_no(step, code, said):
    assert Run(step).answer(code, said).at == "COMPLETED Completed"


def test_such_a_no_is_a_rejection_where_rejected_says_so():
    run = Run(http("a", rejected={"cel": "!result.data.ok"})).succeed({"ok": False})
    assert (run.at, run.sent) == ("COMPENSATED STEP_REJECTED", "a")
