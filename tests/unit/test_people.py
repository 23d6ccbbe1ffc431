"""Approvals and labels as they are checked and shown, and the filters that find runs."""

import json
import shlex
from dataclasses import replace
from datetime import timedelta

import pytest

from saga_operator.api.labels import is_value, value_for
from saga_operator.cli.render.diagram import Diagram
from saga_operator.cli.render.status_page import page
from saga_operator.view.source import RunFilter, SourceError
from tests.support.checking import cases, report, said
from tests.support.manifests import catalog_step, commit, reading, saga, spawn
from tests.support.manifests import run as run_manifest
from tests.support.views import view_of
from tests.unit.engine.harness import START, UID, Run, approval, plan

PASSWORD = {"id": "make", "kind": "reason", "output": {"password": {"random": 32}}}
EVENT = {"event": "Placed", "key": "$.data.key"}
FORM = {
    "required": ["ticket"],
    "additionalProperties": False,
    "properties": {"ticket": {"type": "string", "description": "In Jira"}, "fee": {"enum": [0, 2], "default": 2}},
}
STRICT = approval(prompt="Pay $[[ input.sum ]]?", required=2, not_starter=True, output_schema=FORM)


@pytest.mark.parametrize(
    ("definition", "finding"),
    [
        (saga(approval(prompt="$[[ steps.later.output.data ]]")), "steps[0].prompt: no step later has run"),
        (saga(PASSWORD, approval(prompt="$[[ steps.make.output.data.password ]]")), "prompt: reads steps.make"),
        (saga(commit(prompt="?")), "prompt: does not go with kind commit"),
        (saga(approval(required=0)), "steps[0].required"),
        (saga(approval(output_schema={"properties": {"note": {}}})), "an approval sets note itself"),
        (saga(approval(output_schema={"type": "string"})), "output_schema.type: must be object"),
        (saga(approval(output_schema={"properties": {"n": {"type": "integer", "default": "x"}}})), "n.default"),
        (saga(STRICT, trigger=EVENT), "steps[0].not_starter: not_starter does not go with trigger.event"),
        (saga(spawn("strict"), trigger=EVENT), "in strict, not_starter does not go with trigger.event"),
        (run_manifest(saga_name="strict"), "needs started_by"),
        (saga(commit(), labels={"trace-id": {"value": "x"}}), "the operator's own"),
        (saga(commit(), labels={"a.sagaoperator.dev/x": {"value": "x"}}), "the operator's own"),
        (saga(commit(), labels={"two words": {"value": "x"}}), "a label's name is"),
        (saga(commit(), labels={"x": {"from": "$.steps.a.output.data"}}), "labels.x.from: no step a has run"),
        (saga(commit(), labels={"x": {"secret": {"name": "s", "key": "k"}}}), "labels.x: is sensitive"),
    ],
)
def test_what_is_refused(definition, finding):
    found = said(definition, saga(STRICT, name="strict"))
    assert any(one.startswith("error") and finding in one for one in found), found


def test_a_rehearsal_finds_enough_approvers_also_for_a_catalog_step():
    body = {key: value for key, value in STRICT.items() if key != "id"}
    steps = commit(), {"id": "ok", "use": "c", "version": "1"}, reading("$.steps.ok.output.data.approvers", "b")
    objects = saga(*steps, labels={"who": {"from": "$.input.who"}}), catalog_step(**body)
    assert said(*objects) == []
    found = cases(*objects)
    assert (found["has no fault"][0], found["ok is rejected"][:2]) == ("COMPLETED", ("COMPENSATED", "a"))


@pytest.mark.parametrize(
    ("sample", "finding"),
    [
        ({"input": {"sum": 1, "who": "a"}, "outputs": {"ok": {"ticket": "T"}}}, None),
        ({"input": {"sum": 1, "who": "a"}, "outputs": {"ok": {"ticket": 5}}}, "would refuse it: output.ticket"),
        ({"input": {"sum": [], "who": "a"}}, "prompt: `input.sum` gives a list"),
        ({"input": {"sum": 1}}, "labels.who: nothing at"),
    ],
)
def test_samples_are_put_to_the_form_the_prompt_and_the_labels(sample, finding, tmp_path):
    (file := tmp_path / "samples.json").write_text(json.dumps({"s": sample}))
    found = report(saga(STRICT, labels={"who": {"from": "$.input.who"}}), flags=["--samples", file])["findings"]
    assert [finding in one["message"] for one in found] == [True] * bool(finding), found


def test_the_graph_says_what_an_approval_asks():
    drawn = Diagram(plan(STRICT)).mermaid()
    assert all(words in drawn for words in ("Pay ", "2 people, not the starter", "asks for ticket, fee"))


def test_the_status_shows_what_is_asked_as_text_and_the_command_that_repeats_the_output():
    given = {"sum": "4\nTo answer\x1b[2J", "who": "ann@example.com"}
    run = Run(STRICT, input=given, started_by="sam", labels={"who": {"from": "$.input.who"}})

    def shown():
        return [" ".join(line.plain.split()) for line in page(view_of(run), run.now).lines]

    assert {
        "Started 2030-01-01 00:00:00 UTC, by sam",
        "Labels who=ann@example.com",
        "> Pay 4",
        r"> To answer\x1b[2J?",
        "Form ticket (string, required): In Jira",
        "Form fee (0 or 2, default 2)",
        "Needs 2 people, and not sam",
        "saga approve run -n space --output ticket=VALUE",
    } <= set(shown())
    assert any(line.startswith("Input") and "ann@example.com" in line for line in shown())
    run.do("approve", by="ann", output={"ticket": "it's $(x)\u202e"})
    assert {"Approved by ann: why", "Needs 1 more of 2 people, and not sam"} <= set(shown())
    command = shlex.split(next(line for line in shown() if line.startswith("saga approve run -n")))
    assert run.do("approve", by="bob", output=json.loads(command[-1])).state.phase == "COMPLETED"


def test_no_two_texts_share_a_label_value():
    texts = ["a@b.c", "a-b-c", "a b c", "A@b.c", "日本", "中国", "-5", "5", "x" * 63, "x" * 64, "x" * 65, "a\n"]
    texts += [value_for("a@b.c")]
    made = list(map(value_for, texts))
    assert len(set(made)) == len(texts) and all(map(is_value, made)) and value_for("Acme_1.x") == "Acme_1.x"


RUN = replace(view_of(Run(approval())).summary, labels={"who": value_for("a b@c"), "n": "7", "none": ""})


@pytest.mark.parametrize(
    ("fitting", "others"),
    [
        ({"key": ["run", "saga:run"]}, {"key": ["ru", "other:run", ""]}),
        ({"trace_id": [UID.replace("-", "")]}, {"trace_id": ["0" * 32], "parent_trace_id": ["0" * 32]}),
        ({"since": [START], "until": [START + timedelta(1)]}, {"since": [START + timedelta(1)], "until": [START]}),
        ({"phases": [{"RUNNING"}], "parts": [False]}, {"phases": [{"FAILED"}], "namespace": ["x"], "saga": ["x"]}),
        (
            {"labels": ["", "who=a b@c", f"who=={RUN.labels['who']}", "n in (6, 7) , !x", "x!=1,x notin (1)", "n>6"]},
            {"labels": ["who=a-b-c", "n in (6,8)", "n,x", "!none", "n!=7", "n<7", "who>1", "x="]},
        ),
    ],
)
def test_a_filter_takes_what_fits_it(fitting, others):
    for expected, parts in ((True, fitting), (False, others)):
        for name, value in ((name, value) for name, listed in parts.items() for value in listed):
            assert RunFilter(**{name: value}).fits(RUN) == expected, (name, value)


@pytest.mark.parametrize("selector", ["=x", "a b", "a,", "a in (", "a>x", "a/b/c", "env!=prod team=x", "a" * 5000])
def test_a_bad_selector_is_refused(selector):
    with pytest.raises(SourceError, match="label selector: "):
        RunFilter(labels=selector).fits(RUN)
