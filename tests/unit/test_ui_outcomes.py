"""A page never says less than an action will do. The engine then does it, to show that the words were true."""

import re
from dataclasses import replace
from html import unescape
from types import SimpleNamespace

import pytest

from saga_operator.api.labels import value_for
from saga_operator.api.runs import RunSpec, RunStatus
from saga_operator.check.advice import advice
from saga_operator.sources.starting import new_run
from saga_operator.ui import pages
from saga_operator.ui.pages import forms, outcomes
from saga_operator.view import selectors
from saga_operator.view.actions import Offer
from saga_operator.view.lists import Picking
from saga_operator.view.source import SourceError
from saga_operator.view.stored import StoredRun
from tests.unit.engine.families import Family, saying
from tests.unit.engine.harness import HTTP, approval, http, join, loop, parent, plan, spawn
from tests.unit.engine.test_fans import each, numbers, parallel, undone
from tests.unit.test_cli_fans import Served
from tests.unit.test_ui_pages import Everything, answer

WIRE = http("wire", compensation={"none": "it cannot be recalled"})
ASK = approval(prompt="Pay $[[ item ]]?")
ROW = {"item_id": "x", "name": "run"}


class Reader(Everything):
    """Reads a family as the UI does: of a list, only the items that are picked."""

    def __init__(self, family, alone=False):
        self.family, self.alone = family, alone

    def view(self, name, picking=None):
        runs = {one.run.uid: StoredRun(Served(self.family).stored(one)) for one in self.family.members.values()}
        picked = {uid: (picking or Picking()).indexes(run.status, 0) for uid, run in runs.items()}
        read = {
            uid: run
            for uid, run in runs.items()
            if run.part != "item" or int(run.spec.parent.item_id) in picked[run.parent_uid]
        }
        return runs[self.family.members[name].run.uid].view(self.family.plans, read)

    async def run(self, namespace, name, uid=None, picking=None):
        return Everything(self.view(name, picking))._opened

    async def ancestors(self, run):
        if self.alone or not run.spec.parent:
            return []
        return [parent := self.view(run.spec.parent.name), *await self.ancestors(parent)]


def text(family, member=None, verb=None, query="", **options):
    name, handler = member.run.name if member else "run", pages.actions.confirm if verb else pages.run.page
    html = answer(handler, Reader(family, **options), f"/runs?{query}", namespace="space", name=name, verb=verb).text
    return " ".join(unescape(re.sub("<[^>]*>", "", html.replace("</li>", " "))).split())


def payroll(**fields):
    run = Family(http("hold"), each(ASK, http("pay"), **fields), input=numbers(3))
    return run.do("approve", run.child("0"))


@pytest.mark.parametrize("verb", ["cancel", "reject"])
def test_an_item_says_that_the_whole_run_turns_back_and_what_is_undone_there(verb):
    run = payroll()
    said = text(run, item := run.child("1"), verb)
    assert "The whole run, run, turns back too" in said and "there is nothing to undo" not in said
    assert "There it undoes, in this order: each/pay (in each item that has done it), hold." in said
    assert re.search(r"The whole run, above \S+, turns back too", text(run, item, verb, alone=True))
    assert undone(run.do(verb, item)) == ["hold", "pay/0"]
    assert "It had nothing of its own to undo." in (after := text(run, item))
    assert "The whole run, run: Turned back at each. All that it did is undone." in after
    assert "(those with something to undo)" in (root := text(run)) and "failed: item 1" in root


def test_a_tolerant_list_may_turn_back_until_its_tolerance_is_used_up_and_then_will():
    run = payroll(tolerate=1)
    said = text(run, run.child("1"), "reject")
    assert "failure 1 of the 1 that each tolerates" in said and "The whole run, run, may turn back too." in said
    assert run.do("reject", run.child("1")).state.phase == "RUNNING"
    assert "The whole run, run, turns back too" in text(run, run.child("2"), "reject")
    assert "may turn back too" in text(run, run.child("2"), "reject", alone=True)
    assert run.do("reject", run.child("2")).state.phase == "COMPENSATED"


def test_a_branch_names_what_the_others_undo_and_keep():
    run = Family(parallel(x=[http("a"), WIRE], y=[approval()]))
    said = text(run, run.child("y"), "cancel")
    assert "There it undoes, in this order: both/x/a. It keeps: both/x/wire (it cannot be recalled)." in said
    assert undone(run.do("cancel", run.child("y"))) == ["a"]


def test_what_a_list_keeps_is_never_called_undone():
    run = Family(each(WIRE), approval(), input=numbers(2))
    for verb in ("cancel", "reject"):
        said = text(run, verb=verb)
        assert "It keeps: each/wire (it cannot be recalled)." in said and "It undoes" not in said
    said = text(run.do("reject"))
    assert "2 turned back with their work kept" in said and "declared kept: wire (it cannot be recalled)" in said
    assert "kept: items" not in said and run.state.message.endswith("(nothing is undone; kept: each)")
    assert "Asked to undo by its parent" in text(run, run.child("0"))
    assert run.child("0").state.message.endswith("(nothing is undone; kept: wire)")


def test_an_approval_names_what_may_be_skipped_and_the_first_step_that_cannot_be_undone():
    maybe = approval("opt", when={"cel": "input.amount > 1000"})
    schema = {"type": "object", "properties": {"to": {"type": "string", "default": "treasury"}}}
    run = Family(approval(), maybe, WIRE, input={"amount": 5}, input_schema=schema)
    said = text(run)
    assert "goes on to opt (unless its condition skips it), then to wire." in said
    assert "wire may follow with no further approval, and cannot be undone (it cannot be recalled)." in said
    assert '"to": "treasury"' in said and "treasury" in Served(run).page()
    assert run.do("approve").sent == ["wire"]
    assert "wire may follow later" in text(Family(approval(), approval("two"), WIRE))
    looped = Family(loop(approval(), WIRE, until="true"), http("after"))
    assert "goes on to wire. Step wire may follow with no further approval" in text(looped)


def test_an_item_shows_the_input_of_its_run_and_what_follows_its_list():
    run = Family(each(ASK), WIRE, input={"items": ["ann"], "month": "May"})
    said = text(run, run.child("0"))
    assert 'Item 0"ann"' in said and '"month": "May"' in said and "trace_id" not in said
    assert "wire in run may follow with no further approval" in said
    assert "Steps that cannot be undone may follow" in text(run, run.child("0"), alone=True)


def test_retry_says_when_a_step_may_happen_twice_and_when_people_are_asked_again():
    pivot = {"id": "pivot", "pivot": True, "retry": {"attempts": 1}, **HTTP}
    unsure = Family(pivot, answer=saying(pivot=500))
    assert "It may already have happened, and a service that ignores" in text(unsure, verb="retry")
    assert "The pivot did not happen: run" in text(unsure, verb="cancel")
    assert "The pivot happened: run" in text(unsure, verb="skip")
    refused = Family(pivot, http("b"), answer=saying(b=422))
    assert "It tries b again" in (said := text(refused, verb="retry")) and "already have happened" not in said
    assert "It asks people again to approve ok" in text(Family(pivot, approval()).do("reject"), verb="retry")


def test_an_answered_item_is_named_and_the_next_does_not_take_its_place():
    run = payroll()
    said = text(run, query=f"applied=approve-0&to={(name := run.child('0').run.name)}")
    assert f"ok in {name} (item 0 of each): approved by alice. It asked: Pay 0?" in said
    assert "Other approvals wait" in said and "If you approve" not in said
    assert "each/0/ok approved by alice" in (said := text(run)) and said.count("If you approve") == 2


def test_a_password_in_a_form_is_said_to_be_in_the_clear():
    fields = {"pin": {"type": "string", "format": "password"}, "all": {"items": {"writeOnly": True}}, "plain": {}}
    schema = {"type": "object", "properties": fields}
    assert {field.label for field in forms.fields(schema) if field.looks_secret} == {"pin", "all"}
    run = Family(approval(output_schema=schema), input_schema=schema)
    assert text(run).count("This is not kept secret") == 2
    places = {where[1:] for where, why in advice(run.plan) if "in the clear" in why}
    assert len(places) == 4 and ("steps", 0, "output_schema", "properties", "pin") in places


def test_a_comma_in_a_label_s_value_is_explained_with_a_selector_that_finds_it():
    meant = selectors.comma_hint("customer=Doe, John").rpartition(" ")[2]
    assert selectors.parse(meant)[0].values == (value_for("Doe, John"),)
    assert not any(map(selectors.comma_hint, ["a=b", "a=b,c=d", "a in (b,c)", "a=b,!c", ""]))


@pytest.mark.parametrize("name", ["My Run", "a..b", "a" * 254])
def test_a_bad_name_is_refused_in_words(name):
    definition = SimpleNamespace(name="saga", version="1", active=True, child_only=False, input_schema=None)
    with pytest.raises(SourceError, match="a run's name is up to 253 lower-case"):
        new_run(definition, "space", {}, name=name)


def test_a_child_tells_what_its_failure_means_to_its_parent():
    for quorum, told in (("all", "The whole run, mother, turns back too"), (None, "may turn back too")):
        child = Reader(Family(approval())).view("run")
        child = replace(child, spec=child.spec.model_copy(update={"parent": parent()}))
        records = [{"id": "fan", "phase": "SUCCEEDED", "started_at": child.created, "children": [ROW]}]
        status = RunStatus(phase="RUNNING", steps=records)
        mother = replace(child, name="mother", spec=RunSpec(saga_name="saga"), status=status)
        mother = replace(mother, plan=plan(spawn(), join(min_success=quorum)))
        said = " ".join(outcomes.of(child, Offer.CANCEL, [mother]))
        assert told in said and "the children of fan (but for what child keeps)" in said
