"""Notifications are recorded with their transitions, go in order, and never change the run."""

from dataclasses import replace

import pytest

from saga_operator.api import limits
from saga_operator.api.commands import Change
from saga_operator.api.sealing import KEY_BYTES, Keyring
from saga_operator.engine import family
from saga_operator.engine.commands import Send
from saga_operator.engine.facts import Hold, Lane
from saga_operator.executors.attempts import Answered, Broken, Note, Noted, Running, Stopping, Vanished
from saga_operator.plan.catalog import Catalog
from tests.unit.engine.harness import HTTP, JOB, Run, approval, given, http, items, join, loop, parent, spawn

ALL = ["completed", "compensated", "failed", "approval"]
TELL = HTTP | {"at": ALL} | given(run="$.run")


class Told(Run):
    def tell(self, **facts):
        """Each attempt that is opened is seen to run."""
        self.facts = replace(self.facts, **facts)
        for _ in range(10):
            lanes = dict(self.facts.lanes)
            for one in self.state.notifications:
                seen = lanes.get(one.to, Lane())
                if one.attempt and not (seen.attempt and seen.attempt.name == one.attempt):
                    lanes[one.to] = replace(seen, attempt=Running(one.attempt))
            self.facts = replace(self.facts, lanes=lanes)
            if self.attempt and not (self.facts.attempt and self.facts.attempt.name == self.attempt):
                self.facts = replace(self.facts, attempt=Running(self.attempt))
            self.once()
            if self.wake != self.now:
                return self
        raise AssertionError("the engine never comes to rest")

    def lane_sees(self, seen, *details, to=0, **fields):
        (name,) = (one.attempt for one in self.state.notifications if one.to == to and one.attempt)
        return self.tell(lanes={**self.facts.lanes, to: Lane(seen(name, *details, **fields))})

    def receives(self, code=200, to=0, output=None):
        return self.lane_sees(Answered, code, output or {}, to=to)

    @property
    def heard(self):
        return [send.payload.input["run"] for send in self.told if isinstance(send, Send)]

    @property
    def outcomes(self):
        return ", ".join(f"{one.news.at} {one.outcome}" for one in self.state.notifications)


def test_each_occasion_is_told_once_in_order_with_the_run_as_it_was_then():
    run = Told(http("a"), approval(), notify=[TELL]).succeed().do("reject").answer(422).do("retry").succeed()
    assert run.state.settled and run.outcomes == "approval pending, failed pending, compensated pending"
    run.receives().receives().receives()
    assert [(one["at"], one["phase"], one["step"]) for one in run.heard] == [
        ("approval", "RUNNING", "ok"),
        ("failed", "FAILED", "a"),
        ("compensated", "COMPENSATED", "ok"),
    ]
    assert [one["error"] and one["error"]["code"] for one in run.heard] == [
        None,
        "COMPENSATION_FAILED",
        "STEP_REJECTED",
    ]
    assert len({send.command_id for send in run.told}) == 3 and not run.state.notifying and run.wake is None


def test_it_is_stored_by_the_write_that_makes_the_transition():
    run = Told(http("a"), notify=[TELL])
    decision = run.once(attempt=Answered(run.attempt, 200, {}))
    assert (decision.state.phase, run.outcomes) == ("COMPLETED", "completed pending") and decision.lanes[0].opens


def test_it_sees_the_outputs_of_its_time_and_an_undo_is_told_again():
    told = HTTP | {"at": ["completed", "compensated"]} | given(run={"cel": "[steps.a.output.data.id, run.at]"})
    run = Told(http("a"), notify=[told]).succeed({"id": 7}).receives().do("undo").succeed()
    assert run.heard == [[7, "completed"], [7, "compensated"]]


@pytest.mark.parametrize("code", [401, 404, 429, 500, 503])
def test_a_receiver_that_is_down_gets_it_again_under_the_same_id_for_a_day(code):
    run = Told(http("a"), notify=[TELL]).succeed()
    ended = run.state.model_dump(exclude={"notifications", "undelivered", "updated_at"})
    while run.state.notifying:
        assert run.receives(code).nap <= 300 and f"HTTP {code}" in run.state.notifications[0].message
        run.sleep()
    assert (run.now - run.state.finished_at).total_seconds() == 86400 and len({one.command_id for one in run.told}) == 1
    assert (run.outcomes, run.state.undelivered) == ("completed undelivered", 1)
    assert run.state.model_dump(exclude={"notifications", "undelivered", "updated_at"}) == ended


def test_a_lost_attempt_is_sent_again():
    run = Told(http("a"), notify=[TELL]).succeed().lane_sees(Vanished, counts=False).sleep().sleep().receives()
    assert (len(run.heard), run.outcomes) == (2, "completed delivered")


def test_a_dead_receiver_holds_up_neither_the_run_nor_another_receiver():
    run = Told(approval(), http("a"), notify=[TELL, TELL]).do("approve").succeed().receives(to=1).receives(to=1)
    assert run.outcomes == "approval pending, approval delivered, completed pending, completed delivered"
    assert run.state.ready


def test_one_that_has_queued_for_its_whole_day_is_still_tried():
    run = Told(approval(), notify=[TELL]).do("approve").away(86400).receives(503)
    assert (run.outcomes, run.nap) == ("approval undelivered, completed pending", 30)
    assert run.receives().outcomes.endswith("completed delivered")


@pytest.mark.parametrize(
    ("fields", "code", "why"),
    [
        ({}, 400, "STEP_REJECTED: HTTP 400"),
        ({"rejected": {"cel": "!result.data.ok"}}, 200, "STEP_REJECTED: `!result.data.ok` is true"),
        ({"succeeded": {"cel": "result.data.ok"}, "retry": {"attempts": 1}}, 200, "STEP_FAILED"),
        (given(run="$.run.error.code"), None, "BINDING_NOT_FOUND: with.run"),
    ],
)
def test_one_that_cannot_be_delivered_says_why_and_lets_the_next_go(fields, code, why):
    run = Told(http("a"), notify=[TELL | fields]).succeed()
    if code:
        run.receives(code, output={"ok": False})
    assert run.state.notifications[0].message.startswith(why) and run.state.undelivered == 1 and run.state.ready
    assert run.do("undo").succeed().outcomes == "completed undelivered, compensated pending"


def test_at_and_when_choose():
    run = Told(
        http("a"), notify=[TELL | {"at": ["failed"]}, TELL | {"when": {"cel": "input.loud"}}], input={"loud": False}
    )
    assert run.succeed().outcomes == "completed skipped" and not run.told


def test_it_waits_for_its_turn_and_its_secret():
    keys, lent = Keyring([bytes(KEY_BYTES)]), {"secret": {"name": "s", "key": "k"}}
    full = {0: Lane(hold=Hold("WaitingForSlot", "full"))}
    run = Told(http("a"), notify=[TELL | given(run=lent)], facts={"keys": keys, "lanes": full}).succeed()
    assert run.once().needs and not run.told
    assert run.tell(secrets={("s", "k"): "hunter22"}).state.notifications[0].message == "WaitingForSlot: full"
    assert run.tell(lanes={}).heard == ["hunter22"] and "hunter22" not in str(run.state.stored())


def test_a_job_that_is_not_seen_to_stop_calls_no_person():
    run = Told(http("a"), notify=[JOB | {"at": ALL, "timeout": "1m"}]).succeed().sleep().lane_sees(Stopping).sleep()
    assert run.state.ready and "STEP_MAY_BE_RUNNING" in run.state.notifications[0].message


def test_it_has_little_room_for_what_it_replaces():
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}
    told = {"at": ALL, "kubernetes": {"service_account": "a", "apply": [manifest]}}
    run = Told(http("a"), notify=[told], facts={"keys": Keyring([bytes(KEY_BYTES)])}).succeed()
    run.lane_sees(Noted, note=Note("x" * 5000, [Change(kind="ConfigMap", name="c", did="nothing")]))
    assert run.state.ready and run.state.notifications[0].message.startswith("STATE_TOO_LARGE")


def test_only_so_many_are_kept_and_those_forgotten_unsent_are_counted():
    run = Told(loop(approval(), until="iteration == 19", max_iterations=20), notify=[TELL])
    for _ in range(20):
        run.do("approve")
    assert len(run.state.notifications) == limits.NOTIFICATIONS_KEPT and run.state.undelivered == 5
    assert [run.state.notifications[at].number for at in (0, -1)] == [1, 21]


def test_a_person_may_give_them_up_once_the_run_has_ended():
    run = Told(approval(), notify=[TELL]).receives().do("approve").do("abandon")
    assert run.outcomes == "approval delivered, completed undelivered" and run.state.ready and not run.state.abandoned
    assert run.ask("abandon")
    failed = Told(http("a"), http("b"), notify=[TELL]).answers(200, 422, 422).do("abandon")
    assert failed.outcomes == "failed pending" and failed.do("abandon").outcomes == "failed undelivered"


def test_they_do_not_hold_a_namespace_for_long():
    run = Told(http("a"), notify=[TELL]).tell(namespace_terminating=True)
    assert (run.outcomes, run.nap, run.sleep().outcomes) == ("failed pending", 30, "failed undelivered")


def test_they_wait_for_a_plan_that_is_lost():
    run = Told(http("a"), notify=[TELL]).succeed()
    plan = run.plan
    assert "is gone" in run.with_plan(None).state.notifications[0].message
    assert run.with_plan(plan).outcomes == "completed pending"
    assert run.with_plan(None).sleep().outcomes == "completed undelivered"


def see(mother, **children):
    seen = {mother.link(id).name: family.as_child(mother.link(id).uid, run.state) for id, run in children.items()}
    return mother.tell(children={**mother.facts.children, **seen})


def child(*steps, after=0, **fields):
    return Told(*steps, parent=parent(), notify=[TELL], **fields).away(after).order("run")


def test_children_are_told_of_through_the_root_and_those_that_wait_together_once():
    root = Told(spawn(), join(), input=items("abcd"), notify=[TELL])
    a, b, c = child(approval()), child(approval(), after=1), child(approval(), after=2)
    see(root, a=a, b=b).receives()
    see(root, a=a.do("approve"), c=c)
    assert len(root.heard) == 1 and root.heard[0]["message"].startswith(f"child {root.link('a').name} (and 1 more): ")
    see(root, b=b.do("approve")).receives()
    see(root, d=child(http("a"), http("b")).answers(200, 422, 422))
    told = [(one["at"], one["child"], one["phase"]) for one in root.heard[1:]]
    assert told == [("approval", root.link("c").name, "RUNNING"), ("failed", root.link("d").name, "RUNNING")]
    assert root.heard[-1]["error"]["code"] == "COMPENSATION_FAILED" and not (a.told or a.state.notifications)


def test_so_are_grandchildren():
    middle = see(child(spawn(), join(), input=items("x")), x=child(approval()))
    root = see(Told(spawn(), join(), input=items("a"), notify=[TELL]), a=middle)
    assert [(one["at"], one["child"]) for one in root.heard] == [("approval", middle.link("x").name)]


def verdict(entry, **step):
    saga = {"kind": "SagaDefinition", "metadata": {"name": "s"}, "spec": {"steps": [http("a")], "notify": [entry]}}
    used = {"kind": "StepDefinition", "metadata": {"name": "say"}, "spec": step or HTTP}
    for one in (saga, used):
        one["spec"] = one["spec"] | {"version": "1"}
    return Catalog([saga, used], 16).saga("s", "1")


USE = {"at": ALL, "use": "say", "version": "1"}


def test_a_catalog_step_is_used_without_its_undo_and_its_limits():
    step = HTTP | given(a={"value": 1}) | {"compensation": HTTP, "timeout": "5s", "retry": {"attempts": 1}}
    (planned,) = verdict(USE | given(b="$.run.message"), **step).plan.notify
    assert (set(planned.inputs), planned.undo, planned.task.timeout, planned.task.attempts) == (
        {"a", "b"},
        None,
        86400,
        None,
    )


@pytest.mark.parametrize(
    ("entry", "step", "why"),
    [
        ({"at": ALL}, {}, "notify[0]: give one of job, http, kubernetes, publish or use"),
        (USE | {"use": "none"}, {}, "notify[0].use: StepDefinition none 1 is not found"),
        (USE, {"kind": "wait", "duration": "1s"}, "notify[0].use: must be a step with an executor"),
        (USE | {"succeeded": {"cel": "true"}}, {}, "notify[0].succeeded: does not go with use"),
        (TELL | {"output": {}}, {}, "notify[0].output: would be read by nothing"),
        (TELL | given(x="$.run.mesage"), {}, "notify[0].with.x.from: run has only"),
        (TELL | {"when": {"cel": "steps.b.output.data.x"}}, {}, "notify[0].when.cel: no step b"),
    ],
)
def test_refused(entry, step, why):
    assert why in verdict(entry, **step).message


@pytest.mark.parametrize("answers", [False, True])
def test_one_that_may_have_been_posted_is_repeated_but_not_hundreds_of_times(answers):
    run = Told(http("a"), notify=[TELL | {"succeeded": {"cel": "result.data.ok"}}]).succeed()
    while run.state.notifying:
        (run.receives(output={"ok": False}) if answers else run.lane_sees(Broken, "Unanswered")).sleep()
    assert 8 <= len(run.heard) <= 14 and len({one.command_id for one in run.told}) == 1
    assert (run.now - run.state.finished_at).total_seconds() == 86400
