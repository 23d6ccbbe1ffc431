"""A verify's `rejected` keeps an undo from what is another's, and an error is not taken for its word."""

import pytest

from saga_operator.executors.attempts import Broken
from tests.unit.engine import test_polls
from tests.unit.engine.harness import HTTP, JOB, Run, given, http, job

ONCE = {"retry": {"attempts": 1}}
BY_ID = HTTP | given(id="$.step.output.data.id")
OURS, THEIRS, DOWN = {"mark": "ours", "id": 9}, {"mark": "theirs"}, {"error": "down", "data": []}
NOT_OURS = "result.data.?mark.orValue('') != 'ours'"


def asking(rejected=NOT_OURS, call=HTTP, **fields):
    return call | ONCE | {"rejected": {"cel": rejected}} | fields


def lost(verify, step=http):
    return Run(step("a", verify=verify, **ONCE)).see(Broken, "Lost", took=30)


TURNED_DOWN = {
    "an error": lambda **step: Run(http("a", **step)).succeed({"error": "taken"}),
    "succeeded": lambda **step: Run(http("a", succeeded={"cel": "has(result.data.id)"}, **step)).succeed(),
    "failed work": lambda **step: (
        test_polls.Run(http("a", **test_polls.POLLS, **step)).taken_on({}).ends({"state": "failed"})
    ),
}


@pytest.mark.parametrize("how", TURNED_DOWN)
@pytest.mark.parametrize(
    ("code", "found", "end", "undone"),
    [
        (200, THEIRS, "COMPENSATED STEP_FAILED", False),
        (200, OURS | {"state": "failed"}, "COMPENSATED STEP_FAILED", True),
        (404, {}, "COMPENSATED STEP_FAILED", True),
        (500, {}, "FAILED UNDO_CONFLICT", False),
    ],
)
def test_after_an_answer_that_is_no_success_the_verify_says_whose_it_is(how, code, found, end, undone):
    run = TURNED_DOWN[how](verify=asking()).sleep().answer(code, found).finish()
    assert run.at == end and run.sent.endswith("a, verify a" + ", undo a" * undone)


@pytest.mark.parametrize(("code", "said"), [(200, {"error": "slow"}), (500, {}), (302, {}), (207, {})])
def test_a_verify_that_can_disown_gives_a_search_the_request_s_time(code, said):
    run = Run(http("a", verify=asking(), **ONCE)).answer(code, said)
    assert (run.sent, run.state.reason, run.nap) == ("a", "AwaitingLateRequest", 30)
    assert run.sleep().sent == "a, verify a"


def test_no_wait_follows_a_success_or_comes_before_a_verify_that_cannot_disown():
    assert Run(http("a", verify=asking()), http("b")).succeed().answer(422).sent == "a, b, undo a"
    assert Run(http("a", verify=HTTP, **ONCE)).answer(500).sent == "a, verify a"


@pytest.mark.parametrize("said", [{"error": "slow"}, {"error": "taken", "id": 7}])
def test_the_undo_goes_by_the_id_that_the_verify_finds(said):
    run = Run(http("a", verify=asking(), compensation=BY_ID)).succeed(said).sleep().succeed(OURS)
    assert (run.sent, run.sends[-1].payload.input) == ("a, verify a, undo a", {"id": 9})


def test_a_person_decides_on_an_id_that_the_answer_gave_and_the_verify_disowns():
    step = http("a", verify=asking(), compensation=BY_ID)
    assert Run(step).succeed({"error": "taken"}).sleep().succeed(THEIRS).at == "COMPENSATED STEP_FAILED"
    run = Run(step).succeed({"error": "taken", "id": 7}).sleep().succeed(THEIRS)
    assert (run.at, run.sent) == ("FAILED UNDO_CONFLICT", "a, verify a")
    assert run.do("retry").sends[-1].payload.input == {"id": 7}


@pytest.mark.parametrize(
    ("said", "end"), [({"message": "slow down"}, "FAILED"), ({"id": 1}, "COMPENSATED"), (OURS, "COMPLETED")]
)
def test_a_field_that_the_thing_always_has_tells_it_from_any_other_answer(said, end):
    assert lost(asking(f"result.data.id != null && {NOT_OURS}")).succeed(said).state.phase == end


def test_a_job_that_has_run_is_not_spared_by_a_plain_no():
    run = Run(job("a", verify=asking("false"), succeeded={"cel": "false"})).succeed().answer(404)
    assert run.sent == "a, verify a, undo a"


@pytest.mark.parametrize("rejected", [NOT_OURS, "!has(result.data.data) || size(result.data.data) == 0"])
@pytest.mark.parametrize(("code", "said"), [(400, {}), (401, DOWN), (403, {}), (200, DOWN), (200, {"ok": False})])
def test_an_error_does_not_make_it_another_s(rejected, code, said):
    run = lost(asking(rejected)).answer(code, said)
    assert (run.at, run.sent) == ("FAILED UNDO_CONFLICT", "a, verify a")


def test_nor_does_a_404_or_a_crash():
    assert lost(asking()).answer(404).sent == "a, verify a, undo a"
    assert lost(asking(call=JOB)).answer(1).at == "FAILED UNDO_CONFLICT"


@pytest.mark.parametrize(
    ("verify", "code", "said"),
    [
        (asking("result.status == 403"), 403, {"error": "not yours"}),
        (asking("has(result.data.error)"), 200, {"error": "not yours"}),
        (asking(http={"service": "s", "success_codes": [200, 404]}), 404, {"error": "not found"}),
        (asking(call=JOB), 65, THEIRS),
    ],
)
def test_unless_the_author_says_so(verify, code, said):
    run = lost(verify).answer(code, said, details={"status": code})
    assert (run.state.phase, run.sent) == ("COMPENSATED", "a, verify a")


@pytest.mark.parametrize(("happened", "then"), [("size(output.data) > 0", ", undo a"), ("!has(output.error)", "")])
def test_an_error_spares_a_job_its_undo_only_if_happened_reads_it(happened, then):
    assert lost(HTTP | {"happened": {"cel": happened}}, job).succeed(DOWN).sent == f"a, verify a{then}"
