"""Mermaid diagrams of definitions and runs."""

import json
import re

import pytest
from click.testing import CliRunner

from saga_operator.cli import main
from saga_operator.cli.render.diagram import Diagram
from tests.support.checking import acting, changing, thing
from tests.support.views import view_of
from tests.unit.engine.harness import Run, job

CALL = {"http": {"service": "shop"}}


def commit(id, **fields):
    return {"id": id, **CALL, "compensation": CALL} | fields


def saga(*steps, name="order"):
    spec = {"version": "1", "steps": list(steps)}
    return {
        "apiVersion": "sagaoperator.dev/v1alpha1",
        "kind": "SagaDefinition",
        "metadata": {"name": name},
        "spec": spec,
    }


def graph(*manifests):
    return CliRunner().invoke(main, ["graph", "-f", "-"], input="\n---\n".join(map(json.dumps, manifests)))


def edges(mermaid):
    """Each as "source > target" or "source > target: label", by the first line of the nodes' labels."""
    named = dict(re.findall(r'(\w+) ?[\[({/]+"([^"<]*)', mermaid))
    found = re.findall(r'(\w+) -\.?->(?:\|"(.*)"\|)? (\w+)$', mermaid, re.MULTILINE)
    return {f"{named[source]} > {named[target]}" + f": {label}" * bool(label) for source, label, target in found}


def test_each_step_shows_where_it_goes_when_rejected_or_uncertain():
    drawn = graph(saga(commit("a"), commit("b"), {"id": "ship", "pivot": True, **CALL}, commit("c")))
    assert edges(drawn.stdout) == {
        *("order 1 > a", "a > b", "b > ship", "ship > c", "c > COMPLETED"),
        *("a > COMPENSATED: rejected", "b > undo a: rejected", "ship > undo b: rejected"),
        *("a > undo a: uncertain", "b > undo b: uncertain", "ship > FAILED: uncertain", "c > FAILED: fails"),
        *("undo b > undo a", "undo a > COMPENSATED", "undo a > FAILED", "undo b > FAILED"),
    }


def test_saga_undo_crosses_a_pivot_that_has_a_compensation():
    assert "COMPLETED > undo ship: saga undo" in edges(graph(saga(commit("ship", pivot=True))).stdout)


def test_a_run_shows_the_way_back_that_it_took_and_what_is_left():
    run = Run(*map(job, "abcd")).answers(0, 0, 0, 65, 0, 65)
    mermaid = Diagram(run.plan, view_of(run)).mermaid()
    assert {edge.partition(":")[0] for edge in edges(mermaid) if "undo" in edge} == {
        *("d > undo c", "undo c > undo b", "undo b > FAILED", "undo b > undo a", "undo a > COMPENSATED")
    }
    assert "undo a<br>not undone yet" in mermaid
    assert "class COMPENSATED dim" in mermaid


def test_a_folder_is_searched_as_saga_check_searches_it(tmp_path):
    (tmp_path / ".old").mkdir()
    (tmp_path / ".old/other.yaml").write_text(json.dumps(saga(commit("a"), name="other")))
    (tmp_path / "template.yaml").write_text("{{ if .Values.on }}\na: b\n{{ end }}")
    (tmp_path / "order.YAML").write_text(json.dumps(order := saga(commit("pay"))))
    drawn = CliRunner().invoke(main, ["graph", "-f", str(tmp_path)])
    assert (drawn.exit_code, drawn.stdout) == (0, graph(order).stdout)
    (tmp_path / "broken.yaml").write_text("apiVersion: sagaoperator.dev/v1alpha1\nkind: [")
    drawn = CliRunner().invoke(main, ["graph", "-f", str(tmp_path)])
    assert drawn.exit_code == 1 and "broken.yaml:" in drawn.stderr


def test_users_text_is_not_mermaid():
    why = '"]; click s0 `<b>` %%{init} #1; direction LR\n\x1b'
    label = re.search(r'"keep end<br>(.*)"', graph(saga(commit("end", compensation={"none": why}))).stdout)[1]
    assert re.fullmatch(r"([\w ]|#\d+;)+", label) and "direction LR" not in label
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == why.replace("\n\x1b", r" \x1b")


def test_of_a_parent_and_its_child_the_parent_is_drawn_with_or_without_the_child():
    spawn = {"saga_name": "part", "saga_version": "1", "items_from": "$.input.all", "result_from": "$.input"}
    parent = saga({"id": "fan", "kind": "spawn_sagas", "spawn": spawn})
    both = graph(saga(commit("a"), name="part"), {"apiVersion": "v1", "kind": "Service"}, parent).stdout
    assert "undo the children of fan" in both
    assert graph(parent).stdout == both


@pytest.mark.parametrize(
    ("manifests", "said"),
    [
        ([saga({"id": "a", "use": "pay", "version": "1"})], "StepDefinition pay 1 is not found"),
        ([saga({"id": "a", "htp": {}})], "spec.steps[0].htp"),
        ([saga(commit("a")), saga(commit("a"), name="other")], "name one of order, other"),
        ([saga() | {"spec": {"version": 1}}], "must be strings"),
        ([[1]], "no saga in"),
    ],
)
def test_what_cannot_be_drawn_truly_is_refused(manifests, said):
    result = graph(*manifests)
    assert (result.exit_code, result.stdout) == (1, "")
    assert said in result.stderr


def test_a_kubernetes_step_shows_its_objects_and_its_own_undo_and_a_step_with_no_executor_its_test():
    judge = {"id": "judge", "kind": "reason", "succeeded": {"cel": "input", "message": "no"}}
    many = changing("b", "delete", *(thing(name=f"c{number}") for number in range(5)))
    drawn = graph(acting(changing("a", "create", thing()), many, judge)).stdout
    assert '"a<br>create ConfigMap c"' in drawn and '"undo a<br>automatic"' in drawn
    assert 'delete ConfigMap c2<br>and 2 more"' in drawn
    assert '"judge<br>reason, no executor<br>succeeds if input"' in drawn
    assert {"a > undo a: fails, or is not ready in time", "b > undo b: fails, or is not gone in time"} < edges(drawn)


def test_branches_and_lists_are_boxes_with_their_own_ways_back():
    each = {"id": "each", "kind": "for_each", "items": {"from": "$.input.all"}, "tolerate": 2, "steps": [commit("c")]}
    both = {"id": "both", "kind": "parallel", "branches": {"end": [commit("a"), commit("b")], "y": [each]}}
    drawn = graph(saga(commit("first"), both)).stdout.replace(
        "each, for each of #36;#46;input#46;all, tolerates 2", "each"
    )
    assert edges(drawn) >= {
        *("first > both", "a > b", "both > COMPLETED", "both > undo both: fails"),
        *("undo both > undo b", "undo b > undo a", "undo a > undo first"),
        *("undo both > undo each", "undo each > undo c", "undo c > undo first", "undo c > FAILED"),
    }
    assert drawn.count("subgraph") == drawn.splitlines().count("  end") == 4


def test_a_schedule_a_connection_and_a_poll_are_shown():
    definition = saga(commit("a", http={"connection": "cloud", "poll": {"until": {"cel": "result.data"}}}))
    definition["spec"]["trigger"] = {"schedule": "@daily", "time_zone": "Europe/Oslo"}
    drawn = graph(definition).stdout
    assert "schedule > order 1" in edges(drawn) and "#64;daily<br>Europe#47;Oslo" in drawn
    assert "a<br>through cloud<br>polls until result#46;data" in drawn
