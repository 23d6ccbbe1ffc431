"""What a parent and its children see of each other."""

from saga_operator.api.runs import Echo
from saga_operator.engine import family
from saga_operator.engine.facts import Child
from saga_operator.executors.attempts import Answered
from tests.unit.engine.harness import Run, items, job, join, parent, spawn


def test_only_the_children_whose_rows_change_are_woken():
    run = Run(spawn(parallelism=1), join(), input=items("xyz"))
    before = family.rows(run.state)
    after = family.rows(run.child("x", "COMPLETED").state)
    assert family.children_to_wake(before, after) == [run.link("y").name]
    assert after[run.link("y").name].order == Echo(seq=1, want="run")


def test_a_parent_sees_nothing_of_a_childs_steps_and_then_its_end():
    run = Run(job("a"), job("b"), parent=parent(), input={"n": 1}).order("run")
    assert family.as_child("u", run.state) == family.as_child("u", run.succeed().state) == Child("u", None, 1)
    ended = family.as_child("u", run.succeed().state)
    assert (ended.phase, ended.result, ended.effects, ended.unsettled) == ("COMPLETED", {"n": 1}, ("done",), False)


def test_a_childs_plan_is_wanted_only_until_the_spawn_has_it():
    run = Run(job("a"), spawn(), input=items("x"), creates=False)
    assert family.spawn_without_plan(run.plan, run.state) is None
    run.once(spawns={}, attempt=Answered(run.attempt, 0, {}))
    assert family.spawn_without_plan(run.plan, run.state).id == "fan"
    assert family.spawn_without_plan(run.plan, run.tell().state) is None


def test_it_is_no_news_that_a_child_has_begun_but_it_is_that_it_goes_on_after_a_stop():
    held, begun = Child("u"), Child("u", echo=1)
    assert not family.is_news(held, begun)
    assert family.is_news(Child("u", "FAILED", 1), begun) and family.is_news(held, Child("u", "COMPLETED", 1))
    assert family.is_news(held, Child("another", echo=1))
