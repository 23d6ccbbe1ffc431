"""The pages, drawn for every stored run and for long ones; and their forms."""

import asyncio
import re
from html import unescape
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiohttp.test_utils import make_mocked_request

from saga_operator.sources.actions import StoredAction
from saga_operator.ui import pages
from saga_operator.ui.errors import InvalidError
from saga_operator.ui.pages import forms, steps
from saga_operator.ui.rows import Row
from saga_operator.ui.search import Found
from saga_operator.ui.viewer import VIEWER
from saga_operator.view.run import RunView
from saga_operator.view.stored import StoredRun, open_plan
from saga_operator.view.tree import Node
from tests.unit import test_cli_rendering as made
from tests.unit import test_stored_formats as recorded
from tests.unit.engine import harness

TRANSPORT = SimpleNamespace(get_extra_info=lambda *_: None)


class Everything:
    """A viewer with every right but to logs, and one run."""

    person, can_sign_out = SimpleNamespace(name="ann"), True

    def __init__(self, view, archived=False):
        self._opened = SimpleNamespace(view=view, archived=archived)

    async def version(self, *_):
        return "1"

    async def run(self, *_, **__):
        return self._opened

    async def ancestors(self, run):
        return []

    async def verbs(self, namespace, name, among):
        return frozenset(among)

    async def may_read_logs(self, _):
        return False


def answer(handler, viewer, address, **where):
    request = make_mocked_request("GET", address, match_info=where, app={}, writer=1, transport=TRANSPORT)
    request[VIEWER] = viewer
    return asyncio.run(handler(request))


def drawn(view, address="/runs", **options):
    verb = re.search(r"/actions/(\w+)", address)
    where = {"namespace": view.namespace, "name": view.name, "verb": verb and verb[1]}
    return answer(pages.actions.confirm if verb else pages.run.page, Everything(view, **options), address, **where).text


def links(html, pattern):
    return [unescape(link) for link in re.findall(r'href="([^"]*)"', html) if re.search(pattern, link)]


@recorded.each_file
@pytest.mark.parametrize("with_plans", [True, False])
def test_every_stored_run_has_a_page_for_each_step_and_action(file, with_plans):
    placed = (obj | {"metadata": obj["metadata"] | {"namespace": "shop"}} for obj in recorded.stored(file, "SagaRun"))
    runs = {obj["metadata"]["uid"]: StoredRun(obj) for obj in placed}
    plans = {name: open_plan(text) for name, text in recorded.plans(file).items() if with_plans}
    for view in (run.view(plans, runs) for run in runs.values()):
        html = drawn(view)
        confirmations = links(html, "/actions/")
        assert len(confirmations) + 2 * ("Approve</button>" in html) == len(view.offers)
        assert ("All that it did is undone" in html) <= (view.phase == "COMPENSATED" and not view.effects_summary.kept)
        assert all("What will happen" in drawn(view, link) for link in confirmations)
        opened = [drawn(view, link) for link in links(html, "step=")]
        assert len(opened) >= len(view.steps) and all('id="detail"' in one for one in opened)
        assert not any(text in one for record in view.status.steps for text in record.sealed_values for one in opened)


def test_an_archived_run_takes_no_action_and_links_by_uid():
    view = made.view(made.run(end=1, phase="COMPLETED"))
    assert links(drawn(view), "/actions/undo")
    html = drawn(view, archived=True)
    assert not links(html, "/actions/") and links(html, "/json") == ["/runs/shop/order-1/json?uid=order-1"]


def test_a_long_run_opens_at_the_page_where_the_work_is_and_has_each_step_on_one():
    records = [made.step(f"s{at}", "SUCCEEDED", at, at + 1) for at in range(3999)] + [
        made.step("now", "IN_PROGRESS", 3999)
    ]
    view = made.view(made.run(phase="RUNNING", current_step="now", steps=records))

    def shown(query):
        return re.findall(r'id="step-(\w+)"', drawn(view, f"/runs?{query}"))

    assert shown("") == shown("page=99") == [*(f"s{at}" for at in range(3900, 3999)), "now"]
    assert shown("page=2") == shown("step=s150") == [f"s{at}" for at in range(100, 200)]
    assert len(drawn(view)) < 150_000
    assert "1 to 60 of 4,000" in drawn(view, *links(drawn(view), "history="))


def test_an_action_that_has_no_answer_yet_is_not_said_to_be_done(monkeypatch):
    viewer = Everything(made.view(made.run(end=1, phase="COMPLETED")))
    viewer.act = AsyncMock(return_value=StoredAction({"metadata": {"name": "undo-1", "uid": "u"}}))
    monkeypatch.setattr(forms, "posted", AsyncMock(return_value={"uid": "order-1", "stop": "0"}))
    page = answer(pages.actions.act, viewer, "/runs", namespace="shop", name="order-1", verb="undo")
    assert page.status == 202 and "not yet answered" in page.text and "delete sagaaction undo-1 -n shop" in page.text


def test_the_pages_of_a_search_keep_its_filters_and_say_what_may_be_missing():
    viewer = Everything(None)
    viewer.search = AsyncMock(return_value=Found([Row.of(made.compensated())], "third", ["the archive is away"]))
    viewer.namespaces = AsyncMock(return_value=["shop"])
    html = answer(pages.lists.runs, viewer, "/runs?saga=order&after=second").text
    assert viewer.search.call_args.kwargs == {"after": "second"} and "The archive is away" in html
    assert links(html, "saga=") == ["/runs?saga=order", "/runs?saga=order&after=third"]


def test_an_empty_search_points_to_labels_and_explains_a_comma():
    viewer = Everything(None)
    viewer.search, viewer.namespaces = AsyncMock(return_value=Found([])), AsyncMock(return_value=["shop"])
    assert "NAME=carl" in answer(pages.lists.runs, viewer, "/runs?key=carl").text
    assert "A comma separates" in answer(pages.lists.runs, viewer, "/runs?labels=customer=Doe,John").text


def clock(*intervals):
    return steps.Clock(0, list(steps.rows([Node("a", None, one) for one in intervals])))


def test_a_long_wait_is_drawn_short_and_marked():
    even, waited = clock((0, 100), (100, 400)), clock((0, 1), (1, 86_401), (86_401, 86_402))
    assert (even.bar((100, 400)), even.gaps, even.seconds_at(50)) == ((25, 75), [], 200)
    assert (waited.bar((0, 1)), waited.gaps, waited.seconds_at(100)) == ((0, 33.33), [50], 86_402)
    assert clock((0, 0)).bar((0, 0)).width > 0 and clock().seconds_at(50) == 0


SCHEMA = {
    "$defs": {"count": {"type": ["integer", "null"]}},
    "required": ["zip", "to"],
    "properties": {
        "a.b": {"$ref": "#/$defs/count"},
        "any": True,
        "gift": {"required": ["text"], "properties": {"text": {"type": "string"}}},
        "never": False,
        "to": {"required": ["city"], "properties": {"city": {"type": "string"}}},
        "zip": {"type": "string"},
    },
}


def filled(schema, typed):
    form = forms.fields(schema)
    return forms.value_of(form, {field.name: typed.get(field.label, "") for field in form})


def test_a_form_begins_with_what_is_required_and_gives_each_value_its_type():
    assert [(field.label, field.kind, field.required) for field in forms.fields(SCHEMA)] == [
        ("zip", "text", True),
        ("to.city", "text", True),
        ("a.b", "number", False),
        ("any", "json", False),
        ("gift.text", "text", False),
    ]
    typed = {"zip": "007", "to.city": "1", "a.b": "2", "any": "null"}
    assert filled(SCHEMA, typed) == {"zip": "007", "to": {"city": "1"}, "a.b": 2, "any": None}


@pytest.mark.parametrize(
    ("schema", "typed", "why"),
    [
        (SCHEMA, {"a.b": "two"}, "a.b: must be a number"),
        (SCHEMA, {"a.b": "12345678901234567891"}, "a.b: 12345678901234567891"),
        (SCHEMA, {"any": '{"a": 1, "a": 2}'}, "any: a is given twice"),
        (SCHEMA, {"any": "[" * 100_000}, "any: "),
        (None, {"": "[1]"}, "give a JSON object"),
    ],
)
def test_a_value_that_would_not_be_stored_as_typed_is_refused(schema, typed, why):
    with pytest.raises(InvalidError, match=re.escape(why)):
        filled(schema, typed)


def test_an_output_that_a_loop_has_dropped_is_said_to_be_and_no_default_is_shown_in_its_place():
    before = harness.given(turn={"from": "$.steps.poll.output.data.turn", "default": "no-turn"})
    run = harness.Run(harness.loop({"id": "poll", "kind": "reason", **harness.HTTP, **before}, until="iteration == 2"))
    for turn in range(3):
        run.succeed({"turn": turn, "text": "x" * 300})
    seen = run.facts.run
    view = RunView(seen.namespace, seen.name, seen.uid, seen.created, seen.spec, run.state, run.plan)
    opened = [drawn(view, link) for link in dict.fromkeys(links(drawn(view), "step=.*poll"))]
    assert ["Dropped when" in one for one in opened] == [True, True, False]
    assert ["no-turn" in one for one in opened] == [True, False, False]
