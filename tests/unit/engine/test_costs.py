"""What a pass does not do again, and what a run does not keep."""

import pytest

from saga_operator.api.records import StepRecord
from saga_operator.api.runs import RunStatus
from saga_operator.engine import family, payloads
from saga_operator.executors.attempts import Answered
from saga_operator.view.steps import is_superseded
from tests.unit.engine.harness import HTTP, Run, approval, given, http, items, join, loop, plan, spawn
from tests.unit.engine.test_notifications import Told

POLL = {"id": "poll", "kind": "reason", **HTTP}
COPY = {"kind": "reason", "succeeded": {"cel": "true"}}
TELL = {"at": ["approval"], **HTTP}


def reply(turn):
    return {"turn": turn, "text": "x" * 300}


def kept(run, step="poll"):
    return [record.iteration for record in run.state.steps if record.id == step and record.output]


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(named) or real(*given, **named))
    return calls


def test_a_pass_copies_only_the_records_that_it_may_change():
    run = Run(*map(http, "abcd")).succeed().succeed().succeed()

    def shared(code):
        before = run.state
        after = run.once(attempt=Answered(run.attempt, code, {})).state
        return "".join(old.id for old, new in zip(before.steps, after.steps, strict=True) if old is new)

    assert (shared(400), shared(200)) == ("ab", "a")


def test_a_pass_works_out_a_payload_once_and_measures_the_status_once(monkeypatch):
    run = Run(http("a"), http("b"))
    contexts, dumps = (
        counting(monkeypatch, payloads, "context_for"),
        counting(monkeypatch, RunStatus, "model_dump_json"),
    )
    run.once(attempt=Answered(run.attempt, 200, {}))
    assert run.sent == "a, b" and len(contexts) == 1
    assert sum("steps" not in dump["exclude"] for dump in dumps) == 1


def test_steps_that_all_end_in_one_pass_are_still_held_to_the_limit():
    copies = [{"id": f"s{n}", **COPY, **given(text="$.input.text")} for n in range(8)]
    run = Run(*copies, input={"text": "x" * 200_000})
    assert run.at == "COMPENSATED STATE_TOO_LARGE" and run.state.error.step == "s6"


def test_an_answer_is_put_to_both_its_tests_in_one_context(monkeypatch):
    run = Run(http("a", rejected={"cel": "false"}, succeeded={"cel": "true"}))
    contexts = counting(monkeypatch, payloads, "context_for")
    assert run.succeed().at == "COMPLETED Completed" and len(contexts) == 1


def test_listing_a_spawns_rows_does_not_search_them_all_for_each(monkeypatch):
    run, searches = Run(spawn(), join(), input=items("xyz")), []
    monkeypatch.setattr(StepRecord, "has_parts", property(searches.append))
    assert len(family.rows(run.state)) == 3 and len(searches) == 1


def test_a_loop_keeps_the_last_reply_and_each_step_reads_what_it_always_did():
    before = given(turn={"from": "$.steps.poll.output.data.turn", "default": -1})
    steps = {"id": "first", **COPY, **before}, POLL | before
    run = Run(loop(*steps, until="iteration == 3", max_iterations=4), http("after", **before))
    for turn in range(4):
        run.answer(503).sleep().succeed(reply(turn))
    assert kept(run) == [3]
    assert [one.output["data"]["turn"] for one in run.state.steps if one.id == "first"] == [-1, 0, 1, 2]
    assert [send.payload.body for send in run.sends] == [
        b'{"turn":%d}' % turn for turn in (-1, -1, 0, 0, 1, 1, 2, 2, 3)
    ]
    assert [one.iteration for one in run.state.steps if is_superseded(run.plan, one)] == [0, 1, 2]


@pytest.mark.parametrize("order", [1, -1])
def test_a_mended_undo_finds_the_reply_that_its_step_could_see(order):
    def steps(**undo):
        act = http("act", when={"cel": "iteration == 2"}, compensation=HTTP | undo)
        return loop(*[POLL, act][::order], until="iteration == 5", max_iterations=6)

    run = Run(steps())
    while run.attempt:
        run.succeed(reply(run.sends[-1].iteration))
    assert kept(run) == [1, 2, 5]
    run.do("undo", plan=plan(steps(**given(turn="$.steps.poll.output.data.turn")), version="2"), saga_version="2")
    assert run.sends[-1].payload.body == b'{"turn":%d}' % (2 if order == 1 else 1)


def test_what_a_person_has_approved_stays_and_so_does_what_a_notification_may_read():
    for notify, polls in ((None, [2]), ([TELL], [0, 1, 2])):
        run = Told(loop(POLL, approval(), until="iteration == 2"), **{"notify": notify} if notify else {})
        for turn in range(3):
            run.succeed(reply(turn)).do("approve", output=reply(turn))
        assert (kept(run), kept(run, "ok")) == (polls, [0, 1, 2])
