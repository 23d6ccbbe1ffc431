"""What `saga status` reads and says of branches and lists."""

import asyncio
from datetime import UTC, datetime

from saga_operator.cli.render.status_page import page
from saga_operator.sources.items import read_items
from saga_operator.view.lists import MANY, Picking
from saga_operator.view.stored import StoredRun
from tests.unit.engine.families import HANG, Family, saying
from tests.unit.engine.harness import approval, http
from tests.unit.engine.test_fans import PIVOT, each, numbers, parallel


class Served:
    """A family, as a client would get it."""

    def __init__(self, family):
        self.family, self.asked = family, []

    def stored(self, member):
        run = member.run
        meta = {"name": run.name, "namespace": run.namespace, "uid": run.uid, "creationTimestamp": str(run.created)}
        return {"metadata": meta, "spec": run.spec.model_dump(mode="json"), "status": member.state.stored()}

    async def get(self, kind, namespace, name):
        self.asked.append(name)
        return self.stored(member) if (member := self.family.members.get(name)) else None

    def page(self, picking=None, **options):
        root, *runs = (StoredRun(self.stored(one)) for one in self.family.members.values())
        known = {run.summary.uid: run for run in runs if run.part != "item" and run.parent_uid == root.summary.uid}
        lists = [run for run in known.values() if run.part == "list"]
        known |= asyncio.run(read_items(self, lists, picking or Picking()))
        lines = page(root.view(self.family.plans, known), datetime.now(UTC), **options).lines
        return "\n".join(" ".join(one.plain.split()) for one in lines)


def test_of_a_long_list_only_a_few_items_are_read():
    def answer(name):
        index = int(name.partition("/")[2])
        return HANG if index >= 200 else 422 if index % 10 == 0 else 200

    served = Served(Family(each(tolerate="50%"), input=numbers(10_000), answer=answer))
    text = served.page()
    assert "10,000 items: 180 completed, 20 failed, 16 running, 9,784 not started" in text and "/10000" not in text
    assert len(served.asked) == 10 and "26 more" in text and "failed: items 0,10,20," in text
    assert "99: 99 COMPLETED" in served.page(MANY, everything=True)


def test_a_failed_step_is_not_called_uncertain_and_the_effects_name_the_steps_of_its_branches():
    steps = parallel(x=[http("a"), http("b"), http("c")], y=[http("d")])
    text = Served(Family(steps, answer=saying(c=422, undo_a=422))).page()
    assert "undone both/x/b, both/y/d\nunknown both/x/a" in text and "To resolve both/x, one of" in text
    text = Served(Family(parallel(x=[http("a")], y=[http("b")]), answer=saying(a=422, undo_b=HANG))).page()
    assert text.endswith("both failed") and "may have had effect" not in text


def test_past_the_pivot_the_effects_say_which_items_stand():
    text = Served(Family(PIVOT, each(http("a"), http("b")), input=numbers(9), answer=saying(b_4=422))).page()
    assert "9 items: 8 completed, 1 stuck" in text and "done pivot, each/0-3,5-8, each/4\n" in text


def test_an_item_that_waits_for_approval_is_shown_before_those_that_work():
    steps = each(approval() | {"when": {"cel": "index == 12"}}, http("a"))
    text = Served(Family(steps, input=numbers(20), answer=lambda name: HANG)).page()
    assert "1 awaiting approval" in text and "To answer each/12" in text


def test_an_item_that_was_removed_is_lost():
    run = Family(each(), http("b"), input=numbers(3), answer=saying(b=HANG)).remove("1").go(saying(b=422))
    text = Served(run).page()
    assert "2 undone, 1 lost" in text and "1: 1 lost" in text and "unknown each/1" in text
