"""Metrics, logs and traces of real runs."""

import json
import re
import time
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.chart import render
from tests.support.lab import CHART, eventually, sh
from tests.support.otlp import Receiver


@pytest.fixture
def traced(replica):
    receiver, operator = Receiver(), replica()
    operator.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    yield operator.start(), receiver
    operator.kill()
    receiver.close()


def spans(receiver, status, count):
    """By name, once they are all there."""
    eventually(lambda: len(receiver.spans(status["trace_id"])) >= count, lambda: receiver.spans(status["trace_id"]))
    found = receiver.spans(status["trace_id"])
    assert len({span.id for span in found}) == len(found) == count
    return {span.name: span for span in found}


def three_ends(lab):
    """One run that completes, one that is undone, and one whose undo is rejected."""
    # Neither comes about, but they give every counter a series.
    unused = {
        "notify": [{"at": ["approval"]} | lab.http("never")],
        "trigger": {"schedule": f"0 0 1 {(time.gmtime().tm_mon + 5) % 12 + 1} *"},
    }
    saga = lab.saga(lab.http_step("a"), lab.http_step("b"), **unused)
    lab.ledger.answer("b", lambda call: (200 if call.run.endswith("completed") else 422, {"message": "no\nstock"}))
    lab.ledger.answer("undo-a", lambda call: (422 if call.run.endswith("failed") else 200, {}))
    runs = {end: lab.start(saga, name=f"{saga}-{end.lower()}") for end in ("COMPLETED", "COMPENSATED", "FAILED")}
    assert [lab.end(run)["phase"] for run in runs.values()] == list(runs)
    return saga, runs


def test_metrics_tell_of_approvals_and_notifications(lab, replica):
    operator = replica().start()
    for name, code in (("down", 503), ("refusing", 400)):
        lab.ledger.answer(name, (code, {}))
    notify = [{"at": ["approval"]} | lab.http(name) for name in ("up", "down", "refusing")]
    run = lab.start(saga := lab.saga({"id": "ok", "kind": "approval", "timeout": "1h"}, notify=notify))

    def counts():
        gauges = [
            operator.metric(f"saga_runs_{name}", saga=saga) for name in ("awaiting_approval", "notifications_failing")
        ]
        ended = ("delivered", "undelivered")
        return gauges + [operator.metric("saga_notifications_total", saga=saga, outcome=one) for one in ended]

    eventually(lambda: counts() == [1, 1, 1, 1], counts)
    lab.ledger.answer("down", (200, {}))
    lab.act(run, "approve")
    eventually(lambda: counts() == [0, 0, 2, 1], counts)


def test_metrics_and_logs_tell_each_end_and_attention_outlasts_a_restart(lab, replica):
    operator = replica().start()
    saga, runs = three_ends(lab)

    def metric(name, **labels):
        return operator.metric(name, namespace=lab.namespace, saga=saga, **labels)

    eventually(lambda: metric("saga_runs_finished_total") == 3)
    for phase in runs:
        assert metric("saga_runs", phase=phase) == metric("saga_runs_finished_total", phase=phase) == 1
    steps = [("a", "succeeded"), ("b", "succeeded"), ("b", "failed")]
    assert [metric("saga_steps_total", step=step, outcome=outcome) for step, outcome in steps] == [3, 1, 2]
    assert [metric("saga_compensations_total", outcome=outcome) for outcome in ("compensated", "failed")] == [1, 1]
    records = [record for run in runs.values() for record in lab.status(run)["steps"]]
    took = sum(seconds(record["finished_at"]) - seconds(record["started_at"]) for record in records)
    assert metric("saga_step_duration_seconds_sum") == pytest.approx(took, abs=1e-4)
    assert metric("saga_runs_needing_attention") == 1
    check_queries(operator.get("/metrics")[1], lab.folder)

    told = operator.lines(run=runs["COMPENSATED"], trace_id=lab.status(runs["COMPENSATED"])["trace_id"])
    assert [(line["message"], line.get("step")) for line in told] == [
        ("run RUNNING", None),
        ("step IN_PROGRESS", "a"),
        ("step SUCCEEDED", "a"),
        ("step IN_PROGRESS", "b"),
        ("run COMPENSATING", "b"),
        ("step FAILED", "b"),
        ("step COMPENSATING", "a"),
        ("step COMPENSATED", "a"),
        ("run COMPENSATED", "b"),
    ]
    assert operator.lines(run=runs["FAILED"], level="WARNING", code="COMPENSATION_FAILED")

    # Until the runs are listed, the gauge is missing. It is never wrong.
    operator.kill()
    operator.proxy.intercept = lambda request: 503 if request.plural == "sagaruns" else None
    operator.start().unready("503")
    assert operator.metric("saga_runs_needing_attention") is None
    operator.proxy.intercept = lambda request: None
    assert eventually(lambda: (found := metric("saga_runs_needing_attention")) is not None and [found]) == [1]
    assert lab.act(runs["FAILED"], "abandon", note="given up")["phase"] == "Applied"
    assert (metric("saga_runs_needing_attention"), metric("saga_runs", phase="FAILED")) == (0, 1)


def seconds(time):
    return datetime.fromisoformat(time).timestamp()


# Only an operator with a broker, or an archive, has these. Their own tests read them.
OPTIONAL = {"saga_broker_connected", "saga_broker_lag_messages", "saga_broker_messages_total"}
OPTIONAL |= {"saga_archive_up", "saga_archive_owed_runs"}


def check_queries(scrape, folder):
    """Prometheus's own engine must find data for each panel, and each alert's metrics must exist."""
    sh("promtool", "check", "metrics", input=scrape)
    samples = [sample for family in text_string_to_metric_families(scrape) for sample in family.samples]
    series = []
    for sample in samples:
        labels = ",".join(f"{key}={json.dumps(value)}" for key, value in sample.labels.items())
        series.append({"series": f'{sample.name}{{job="j",instance="i",{labels}}}', "values": f"0 {sample.value}"})
    checks = []
    for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]:
        (target,) = panel["targets"]
        if any(name in target["expr"] for name in OPTIONAL):
            continue
        query = re.sub(r"\$\w+", ".*", re.sub(r"\$__\w+", "5m", target["expr"]))
        checks.append({"expr": f"count({query}) > bool 0", "eval_time": "1m", "exp_samples": [{"value": 1}]})
        for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
            # Every series must have what its legend names.
            unnamed = f"count by ({label}) ({query}) and on ({label}) vector(1)"
            checks.append({"expr": unnamed, "eval_time": "1m", "exp_samples": []})
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (folder / "panels.yaml").write_text(json.dumps({"tests": [case]}))
    sh("promtool", "test", "rules", folder / "panels.yaml")
    (rules,) = render("monitoring", metrics={"prometheusRule": {"enabled": True}})
    assert set(re.findall(r"saga_\w+", json.dumps(rules["spec"]))) <= OPTIONAL | {sample.name for sample in samples}


def test_a_trace_is_whole_across_a_kill_and_holds_the_spans_that_steps_were_given(lab, traced):
    operator, receiver = traced
    gate = lab.ledger.hold("b")
    lab.ledger.answer("c", (422, {"message": "no stock"}))
    run = lab.start(
        lab.saga(*(lab.http_step(id, "20s") for id in "abc"), name=(saga := f"traced-{operator.proxy.port}"))
    )
    eventually(lambda: "b" in lab.ledger.effects(run))
    operator.kill()
    gate.set()
    operator.start()
    status = lab.end(run)

    found = spans(receiver, status, 6)
    root = found.pop(f"run {saga}")
    assert (root.parent, root.attributes["saga.phase"], root.error) == ("", "COMPENSATED", "HTTP 422: no stock")
    assert root.attributes["service.name"] == "saga-operator"
    assert (root.began, root.ended) == pytest.approx(
        (seconds(status["started_at"]), seconds(status["finished_at"])), abs=1e-5
    )
    for call in lab.ledger.calls(run):
        span = found[call.name.replace("-", " ") if call.name.startswith("undo") else f"step {call.name}"]
        assert call.headers["traceparent"] == f"00-{span.trace}-{span.id}-01"
        assert span.parent == root.id
        assert span.began <= call.at <= span.ended
    assert found["step b"].attributes["saga.attempts"] == 2
    assert {name for name, span in found.items() if span.error} == {"step c"}


def test_parent_and_child_traces_link_to_each_other_and_an_undo_adds_to_both(lab, traced):
    _, receiver = traced
    child = lab.saga(lab.http_step("work"))
    where = {"saga_name": child, "saga_version": "1", "items_from": "$.input.items", "result_from": "$.input"}
    join = {"id": "all", "kind": "join_sagas", "join": {"spawn_step_id": "fan"}}
    saga = lab.saga({"id": "fan", "kind": "spawn_sagas", "spawn": where}, join)
    run = lab.start(saga, {"items": [{"id": "x"}]})
    status = lab.end(run)
    child_status = lab.status(lab.children(run)["x"])

    above, below = spans(receiver, status, 4), spans(receiver, child_status, 2)
    twin, root = above[f"child {child}"], below[f"run {child}"]
    assert twin.parent == above["step fan"].id
    assert (twin.links, root.links) == ([(root.trace, root.id)], [(twin.trace, twin.id)])
    assert root.attributes["saga.root_trace_id"] == status["trace_id"]

    lab.act(run, "undo")
    lab.until(run, phase="COMPENSATED")
    above, below = spans(receiver, status, 7), spans(receiver, child_status, 4)
    assert above[f"resume {saga}"].parent == above[f"run {saga}"].id
    assert above["undo fan"].parent == above[f"resume {saga}"].id
    assert below["undo work"].parent == below[f"resume {child}"].id


def test_the_spans_of_branches_and_items_stand_under_their_steps(lab, traced):
    _, receiver = traced
    each = {"id": "each", "kind": "for_each", "items": {"value": ["only"]}, "steps": [lab.http_step("a")]}
    run = lab.start(saga := lab.saga({"id": "both", "kind": "parallel", "branches": {"x": [each]}}))
    status = lab.end(run)
    found = spans(receiver, status, 6)
    line = [found[name] for name in (f"run {saga}", "step both", "branch x", "step each", "item each", "step a")]
    assert [span.parent for span in line[1:]] == [span.id for span in line[:-1]]
    (call,) = (one for one in lab.ledger.calls() if one.run.startswith(run))
    assert call.headers["traceparent"] == f"00-{status['trace_id']}-{line[-1].id}-01"

    lab.act(run, "undo")
    spans(receiver, lab.until(run, phase="COMPENSATED"), 12)
    by_id = {span.id: span for span in receiver.spans(status["trace_id"])}
    span, above = next(span for span in by_id.values() if span.name == "undo a"), []
    while span := by_id.get(span.parent):
        above.append(span.name)
    assert above == ["item each", "undo each", "branch x", "undo both", f"resume {saga}", f"run {saga}"]


def test_a_retry_by_a_person_repeats_no_span(lab, traced):
    _, receiver = traced
    lab.ledger.answer("b", (422, {}))
    lab.ledger.answer("undo-a", (500, {}))
    stubborn = lab.http_step("a", compensation=lab.http("undo-a") | {"retry": {"attempts": 1}})
    run = lab.start(lab.saga(stubborn, lab.http_step("b")))
    assert spans(receiver, lab.end(run), 4)["undo a"].attributes["saga.outcome"] == "failed"
    lab.ledger.answer("undo-a", (200, {}))
    lab.act(run, "retry")
    assert spans(receiver, lab.until(run, phase="COMPENSATED"), 6)["undo a"].attributes["saga.outcome"] == "compensated"


def test_a_run_let_go_in_a_terminating_namespace_is_counted_and_named(lab, replica):
    operator = replica().start()
    lab.ledger.hold("undo-a")
    lab.ledger.hold("a")
    run = lab.start(lab.saga(lab.http_step("a")))
    eventually(lambda: lab.ledger.effects(run))
    assert operator.metric("saga_runs_let_go_total") == 0
    # A real deletion would take the operator's Role too, so only the operator is told of it.
    going = {"metadata": {"name": lab.namespace, "deletionTimestamp": "2020-01-01T00:00:00Z"}}
    operator.proxy.intercept = lambda request: going if request.plural == lab.namespace else None
    lab.delete(run)
    eventually(lambda: operator.metric("saga_runs_let_go_total") == 1)
    (line,) = operator.lines(run=run, level="WARNING", code="NAMESPACE_TERMINATING")
    assert "unknown: a" in line["error"]


def test_a_sagas_counters_are_there_before_its_first_run(lab, replica):
    saga, operator = lab.saga(lab.http_step("a")), replica().start()
    for name, labels in (
        ("saga_compensations_total", {"step": "a", "outcome": "compensated"}),
        ("saga_steps_total", {"step": "a", "outcome": "failed"}),
        ("saga_runs_finished_total", {"phase": "FAILED"}),
    ):
        eventually(lambda name=name, labels=labels: operator.metric(name, saga=saga, **labels) == 0, name)
