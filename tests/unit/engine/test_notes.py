"""Attempts that store something before they go on, and what is sealed."""

import json
from dataclasses import replace

import pytest

from saga_operator.api.commands import Change
from saga_operator.api.sealing import NO_KEYS, Keyring
from saga_operator.engine.facts import Hold
from saga_operator.executors.attempts import Note, Noted, NotStarted, Running, Vanished
from saga_operator.executors.kubernetes.rules import Answer
from tests.support.objects import NEVER, PAUSE, config, named, step
from tests.unit.engine import harness
from tests.unit.engine.harness import HTTP, http, plan

KEY, OTHER_KEY = b"k" * 64, b"o" * 64
KEYS = Keyring([KEY])
PATCH = step("patch", config("c", a="2"))
CHANGED = [Change(kind="ConfigMap", name="c", did="changed")]
SNAPSHOT = Note({"old": "hunter2"})
WRITTEN = Note(SNAPSHOT.memo, CHANGED, written=True)
READ = step("get", named("Secret", "s"), id="read")
FOUND = {"objects": [named("Secret", "s", annotations={"a": "hunter2"}) | {"data": {"p": "hunter2"}}]}
PASSWORD = "steps.read.output.data.objects[0].data.p"


class Run(harness.Run):
    def __init__(self, *steps, keys=KEYS, **fields):
        super().__init__(*steps, facts={"keys": keys}, **fields)

    def note(self, note, *why, **facts):
        self.once(attempt=Noted(self.attempt, *why, note=note), **facts)
        return self

    def done(self, output=None):
        return self.answer(Answer.DONE, output, note=WRITTEN)

    @property
    def clear(self):
        return json.dumps(self.state.stored())


def test_a_note_is_stored_sealed_and_given_back_to_the_attempt_and_the_undo():
    run = Run(PATCH, NEVER).note(SNAPSHOT)
    assert [send.name for send in run.sends] == [run.attempt] * 2 and run.sends[1].note == SNAPSHOT
    run.done()
    assert "hunter2" not in run.clear
    assert (run.sends[-1].direction, run.sends[-1].step_memo) == ("undo", SNAPSHOT.memo)


def test_an_attempt_that_vanishes_before_its_note_has_had_no_effect():
    run = Run(PATCH).see(Vanished, counts=False).after(3).do("cancel")
    assert (run.state.phase, run.sent) == ("COMPENSATED", "change")


def test_after_its_note_it_may_have_and_the_next_gets_that_note_and_the_undo_waits():
    run = Run(PATCH).note(SNAPSHOT).see(Vanished, counts=False).after(3).sleep()
    assert (run.sends[-1].attempt, run.sends[-1].first, run.sends[-1].note) == (2, False, SNAPSHOT)
    assert run.see(NotStarted).do("cancel").at == "COMPENSATING AwaitingLateRequest"


def test_a_wait_is_taken_up_without_a_write():
    run = Run(PATCH).note(WRITTEN, "AwaitingReady", "no pods")
    decision = run.once(attempt=Vanished(run.attempt))
    assert not decision.changed and decision.commands[0].note.written
    assert not run.once(attempt=Running(run.attempt)).changed


def test_a_wait_that_begins_as_its_step_is_stopped_is_looked_at_again_without_news():
    for run, soon in ((Run(PATCH), False), (Run(PATCH).do("cancel"), True)):
        for attempt in (Noted(run.attempt, note=WRITTEN), Vanished(run.attempt)):
            assert (run.once(attempt=attempt).wake == run.now) == soon


def test_a_step_that_is_stopped_goes_no_further_than_its_note():
    run = Run(PATCH).do("cancel").note(SNAPSHOT)
    assert (run.state.phase, len(run.sends)) == ("COMPENSATED", 1)
    run = Run(PATCH).do("cancel").note(Note(SNAPSHOT.memo, CHANGED))
    assert run.sent == "change, undo change"
    run = Run(PATCH).note(SNAPSHOT, hold=Hold("OperatorStopping", ""))
    assert (run.attempt, run.state.open_command.spent, run.state.open_command.uncertain) == (None, 0, False)


def test_a_snapshot_that_does_not_fit_fails_the_step_with_nothing_to_undo():
    run = Run(PATCH).note(Note("x" * 1_100_000))
    assert (run.at, run.sent) == ("COMPENSATED STATE_TOO_LARGE", "change")


def test_a_refusal_part_way_is_undone():
    run = Run(PATCH).note(Note(SNAPSHOT.memo, CHANGED)).answer(Answer.REFUSED, message="quota")
    assert (run.sent.endswith("undo change"), run.state.error.message) == (True, "quota")


def test_retry_keeps_the_snapshot_unless_nothing_was_changed():
    run = Run(PATCH | {"pivot": True}).note(WRITTEN).answer(Answer.FAILED).do("retry")
    assert run.sends[-1].note == WRITTEN
    run = Run(PAUSE | {"pivot": True}, PATCH).do("approve").note(SNAPSHOT).answer(Answer.REFUSED).do("retry")
    assert run.sends[-1].note == Note()


def test_a_pivot_is_undone_by_cancel_but_not_once_it_is_crossed():
    run = Run(PATCH | {"pivot": True}).note(WRITTEN).answer(Answer.FAILED).do("cancel")
    assert run.sent.endswith("undo change")
    assert "no compensation" in Run(PATCH | {"pivot": True}).done().ask("undo")
    assert Run(PAUSE | {"pivot": True}, PATCH).do("approve").done().ask("undo") is None


def test_a_conflict_calls_a_person_or_is_kept():
    run = Run(PATCH, NEVER).done().answer(Answer.CONFLICT, message="data.a by alice", note=Note(None, CHANGED))
    assert (run.at, run.state.error.message) == ("FAILED UNDO_CONFLICT", "data.a by alice")
    run.do("retry").answer(Answer.KEPT, message="data.a by alice")
    assert (run.state.phase, run.history) == ("COMPENSATED", "change kept")


# Keys


def test_a_step_waits_for_a_key_to_seal_with():
    run = Run(PATCH, keys=Keyring(trouble="no rights"))
    assert (run.at, run.state.message, run.sent) == ("RUNNING KeyNotReady", "no rights", "")
    assert run.tell(keys=KEYS).note(SNAPSHOT, keys=NO_KEYS).at == "COMPENSATED STEP_FAILED"


@pytest.mark.parametrize("completed", [False, True])
def test_a_lost_key_stops_the_run_until_it_is_back(completed):
    run = Run(PATCH, *[PAUSE] * (not completed)).done().tell(keys=Keyring([OTHER_KEY]))
    if completed:
        run.do("undo")
    assert (run.at, run.sent, len(run.state.resolve)) == ("FAILED KEY_LOST", "change", 1)
    run.tell(keys=Keyring([KEY, OTHER_KEY]))
    assert run.at == ("COMPENSATING Undoing" if completed else "RUNNING AwaitingApproval")


def test_a_counted_child_past_its_pivot_no_longer_promises_to_go_on():
    run = Run(PATCH | {"pivot": True}, PAUSE, parent=harness.parent()).order("run").done()
    run.tell(keys=Keyring([OTHER_KEY])).order("seal").tell(keys=KEYS)
    assert run.at == "FAILED KEY_LOST" and run.state.message.startswith("what was lost is back, but its parent's join")


def test_what_another_run_has_sealed_does_not_open():
    other = Run(PATCH, PAUSE).done()
    other.facts = replace(other.facts, run=replace(other.facts.run, namespace="elsewhere"))
    assert "cannot be opened" in other.do("reject").state.error.message


# Sensitive outputs


def copying(expression):
    return step("apply", named("Secret", "copy") | {"data": {"p": f"$[[ {expression} ]]"}})


def test_a_secrets_data_is_sealed_and_reaches_a_secret():
    run = Run(http("first"), READ, copying(PASSWORD)).succeed().answer(Answer.DONE, FOUND)
    assert run.output("read") == {"objects": [named("Secret", "s")]} and "hunter2" not in run.clear
    assert run.sends[-1].payload.objects[0]["data"] == {"p": "hunter2"}


def test_what_is_computed_from_it_is_sealed_too():
    output = {"p": {"cel": f"{PASSWORD} + '!'"}, "name": {"cel": "steps.read.output.data.objects[0].metadata.name"}}
    run = Run(READ, {"id": "b", "kind": "reason", "output": output}, copying("steps.b.output.data.p"))
    run.answer(Answer.DONE, FOUND)
    assert run.output("b") == {"name": "s"} and "hunter2" not in run.clear
    assert run.sends[-1].payload.objects[0]["data"] == {"p": "hunter2!"}


def test_a_secret_with_no_data_has_none_to_seal():
    assert Run(READ).answer(Answer.DONE, {"objects": [named("Secret", "s")]}).state.ready


@pytest.mark.parametrize(
    "steps",
    [
        [READ, copying(f"{{'a': 1}}[{PASSWORD}]")],
        [READ | {"succeeded": {"cel": "{'a': true}[result.data.objects[0].data.p]"}}],
        [READ | {"output": {"p": {"cel": "{'a': 1}[result.data.objects[0].data.p]"}}}],
        [READ | {"output_schema": {"properties": {"objects": {"const": 1}}}}],
    ],
)
def test_an_error_quotes_no_sensitive_value(steps):
    run = Run(*steps).answer(Answer.DONE, FOUND)
    assert run.state.phase == "COMPENSATED" and "hunter2" not in run.clear


def test_an_undo_still_has_the_sealed_parts_after_a_person_has_added_to_the_output():
    undo = {"kubernetes": copying("step.output.data.p + step.output.data.id")["kubernetes"]}
    run = Run(READ, http("a", output={"p": {"cel": PASSWORD}}, compensation=undo), NEVER)
    run.answer(Answer.DONE, FOUND).succeed()
    assert run.at == "FAILED UNDO_INPUT_MISSING"
    assert run.do("retry", output={"id": "7"}).sends[-1].payload.objects[0]["data"] == {"p": "hunter27"}


def test_a_mended_version_may_undo_by_a_kubernetes_call():
    run = Run(http("a", compensation=HTTP | {"retry": {"attempts": 1}}), NEVER).succeed().answer(500)
    mended = plan(http("a", compensation={"kubernetes": PATCH["kubernetes"]}), NEVER, version="2")
    assert run.do("retry", plan=mended).note(SNAPSHOT).done().state.phase == "COMPENSATED"


JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}}


def migrating(compensation=HTTP):
    return Run(step("create", JOB, compensation=compensation), NEVER).note(SNAPSHOT)


def test_a_job_that_a_step_created_is_stopped_once_before_its_undo():
    run = migrating().done()
    assert run.sent == "change, change, stop change"
    assert run.answer(Answer.DONE).tell().succeed().sent.endswith("stop change, undo change")
    assert run.state.phase == "COMPENSATED"


def test_a_person_is_called_if_it_is_not_seen_to_stop():
    run = migrating().done().answer(Answer.FAILED, message="still there")
    assert run.at == "FAILED STEP_MAY_BE_RUNNING" and "undo" not in run.sent
    assert run.do("retry").answer(Answer.DONE).sent.endswith("stop change, stop change, undo change")


def test_one_whose_effect_is_kept_is_left_to_run():
    run = migrating({"none": "it only adds"}).done()
    assert (run.state.phase, run.sent) == ("COMPENSATED", "change, change")


def test_a_step_s_own_undo_goes_on_from_what_it_has_restored_under_a_mended_version():
    run = Run(PATCH, NEVER).note(SNAPSHOT).done().note(WRITTEN).answer(Answer.FAILED, message="not ready")
    run.do("retry", saga_version="2", plan=plan(PATCH, NEVER, version="2"))
    assert (run.sends[-1].direction, run.sends[-1].note) == ("undo", replace(WRITTEN, written=False))


def test_the_job_of_a_pivot_that_a_person_calls_off_is_stopped_once_before_earlier_undos():
    run = Run(http("first"), step("create", JOB, pivot=True)).succeed().note(SNAPSHOT)
    run.answer(Answer.FAILED, note=WRITTEN).do("cancel").answer(Answer.DONE).succeed()
    assert run.state.phase == "COMPENSATED" and run.sent.endswith("change, stop change, undo first")
