"""What the command line draws of a run."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from saga_operator.api.runs import RunStatus
from saga_operator.check.reader import read
from saga_operator.cli.render import objects, run_table, status_page, text, timeline
from saga_operator.view import brief, history, marks
from saga_operator.view.steps import StepState
from saga_operator.view.stored import StoredRun
from tests.unit.engine.harness import job, loop, pivot, plan

START = datetime(2030, 1, 1, tzinfo=UTC)
HOSTILE = "[red]x[/] :smile: \x1b[2J\x1b]0;title\x07\x9b1m\r\u202e\n├─ ✓ forged"


def at(seconds):
    return START + timedelta(seconds=seconds)


def step(id, phase, start, end=None, undo=None, **fields):
    times = {"started_at": start, "finished_at": end, "undo_started_at": undo}
    return {"id": id, "phase": phase} | {key: at(time) for key, time in times.items() if time is not None} | fields


def run(name="order-1", end=None, **status):
    """Through the model, so that the status is one that the operator could have stored."""
    status |= {"started_at": at(0), "finished_at": end and at(end), "trace_id": "ab" * 16, "plan": "plan"}
    status.setdefault("reason", "Completed" if status["phase"] == "COMPLETED" else None)
    return {
        "metadata": {"name": name, "namespace": "shop", "uid": name, "creationTimestamp": "2030-01-01T00:00:00Z"},
        "spec": {"saga_name": "order", "saga_version": "1"},
        "status": RunStatus.model_validate(status).stored(),
    }


def view(root, *children, plan=None):
    return StoredRun(root).view({"plan": plan}, {child["metadata"]["uid"]: StoredRun(child) for child in children})


def page(root, *children, plan=None, now=100, **options):
    return [
        line.plain.rstrip() for line in status_page.page(view(root, *children, plan=plan), at(now), **options).lines
    ]


def table(*runs, **options):
    options = {"namespaces": False, "headings": False} | options
    return [line.plain for line in run_table.lines([StoredRun(run).summary for run in runs], at(90), **options)]


def squeezed(lines):
    return [" ".join(re.sub("[━┅]", "", line).split()) for line in lines]


def compensated():
    error = {"code": "STEP_REJECTED", "message": "exit 65: declined", "step": "pay"}
    steps = [
        step("hold", "COMPENSATED", 0, 6, 18),
        step("pay", "FAILED", 6, 18, error=error, forward={"id": "c", "attempts": 2}),
    ]
    history = [{"step": "hold", "outcome": "compensated", "at": at(24)}]
    return run(end=24, phase="COMPENSATED", error=error, steps=steps, compensation_history=history)


def test_a_compensated_run():
    assert page(compensated(), plan=plan(job("hold"), job("pay"), pivot("ship"))) == [
        "order-1  COMPENSATED  after 24.0s",
        "Saga     order 1, in namespace shop",
        "Started  2030-01-01 00:00:00 UTC",
        "Trace    abababababababababababababababab",
        "Reason   STEP_REJECTED at pay",
        "",
        "├─ ← hold  undone        6.0s  ━━━━━━            ┅┅┅┅┅┅  undo 6.0s",
        "├─ ✗ pay   rejected     12.0s        ━━━━━━━━━━━━        2 attempts",
        "│    STEP_REJECTED: exit 65: declined",
        "└─ ○ ship  not reached                                   pivot",
        "",
        "Timeline",
        "   +0.0s  run   started",
        "   +6.0s  hold  done",
        "  +18.0s  pay   rejected",
        "  +24.0s  hold  undone",
        "  +24.0s  run   COMPENSATED",
    ]


@pytest.mark.parametrize("width", [44, 56, 80])
def test_the_page_fits_the_terminal(width):
    assert max(map(len, page(compensated(), width=width))) <= width


def test_a_step_that_may_still_run_is_unknown_and_its_clock_stops_with_the_run():
    error = {"code": "STEP_MAY_BE_RUNNING", "message": "node lost", "step": "b"}
    steps = [step("a", "SUCCEEDED", 0, 1), step("b", "IN_PROGRESS", 1)]
    told = {"effects": {"done": ["a"], "unknown": ["b"]}, "resolve": ["saga retry order-1"]}
    lines = squeezed(page(run(end=9, phase="FAILED", error=error, steps=steps, **told)))
    assert "└─ ? b unknown 8.0s" in lines
    assert lines[-7:] == [
        "Effects may remain",
        "done a",
        "undone none",
        "unknown b",
        "",
        "To resolve, one of",
        "saga retry order-1",
    ]


def test_a_run_that_lost_its_state_does_not_say_that_nothing_happened():
    error = {"code": "STATE_LOST", "message": "restored"}
    lines = squeezed(page(run(end=1, phase="FAILED", error=error, effects={"unknown": ["every step"]})))
    assert "unknown every step" in lines
    assert "done none" not in lines


def test_a_run_that_was_abandoned_under_format_1_shows_what_its_records_say():
    old = run(end=1, phase="FAILED", abandoned=True, steps=[step("a", "SUCCEEDED", 0, 1)], format=1)
    lines = squeezed(page(old, plan=plan(job("a"))))
    assert lines[-4:] == ["Effects may remain", "done a", "undone none", "unknown none"]


def test_a_failed_run_that_left_nothing_does_not_say_that_effects_may_remain():
    lines = squeezed(page(run(end=1, phase="FAILED", steps=[step("think", "SUCCEEDED", 0, 1)], effects={})))
    assert lines[-4:] == ["Effects", "done none", "undone none", "unknown none"]


def test_a_completed_run_that_is_not_ready_says_so_everywhere():
    short = run(end=1, phase="COMPLETED", reason="ChildrenFailed", message="1 of 2")
    lines = squeezed(page(short))
    assert lines[0] == "order-1 COMPLETED after 1.0s, not Ready"
    assert {"Reason ChildrenFailed: 1 of 2", "+1.0s run COMPLETED, not Ready"} <= set(lines)
    assert table(short)[0].endswith("   not Ready: ChildrenFailed: 1 of 2")


def test_every_state_has_a_mark():
    assert set(marks.LOOKS) == set(StepState)


def test_a_loop_holds_its_iterations():
    planned = plan(loop(job("ask"), until="true") | {"id": "poll"}, job("last"))
    steps = [step("poll", "IN_PROGRESS", 0), step("ask", "SUCCEEDED", 0, 1), step("ask", "IN_PROGRESS", 1, iteration=1)]
    assert squeezed(page(run(phase="RUNNING", steps=steps), plan=planned, now=3, history=False))[-4:] == [
        "├─ ● poll running 3.0s",
        "│ ├─ ✓ ask[0] done 1.0s",
        "│ └─ ● ask[1] running 2.0s",
        "└─ ○ last pending",
    ]


def test_what_one_write_records_is_told_in_the_order_that_it_happened():
    steps = [step("poll", "SUCCEEDED", 0, 1), step("ask", "SUCCEEDED", 0, 1), step("spare", "SKIPPED", 1, 1)]
    entries = history.rows(view(run(phase="RUNNING", steps=[*steps, step("last", "IN_PROGRESS", 1)])), detailed=True)
    told = ", ".join(f"{entry.subject} {entry.what}" for entry in entries)
    assert told == "run started, poll started, ask started, ask done, poll done, spare skipped, last started"


def test_many_children_are_folded_but_not_those_in_trouble():
    children = [run(f"c{n}", 2, phase="COMPLETED", steps=[step("work", "SUCCEEDED", 1, 2)]) for n in range(40)]
    error = {"code": "STEP_FAILED", "message": "disk full", "step": "work"}
    stuck = [step("work", "UNCERTAIN", 1, 2, error=error)]
    children.append(run("c40", 2, phase="FAILED", error=error, steps=stuck, resolve=["saga retry c40"]))
    links = [{"item_id": f"item{n}", "name": f"c{n}", "uid": f"c{n}"} for n in range(42)]
    links[41] |= {"lost": True, "phase": "FAILED"}
    root = run(end=3, phase="COMPLETED", steps=[step("fan", "SUCCEEDED", 0, 1, children=links)])
    lines = squeezed(page(root, *children))
    for expected in ("├─ ✗ item40 FAILED 1.0s", "├─ ? item41 lost", "31 COMPLETED; --all shows them", "saga retry c40"):
        assert expected in lines
    assert sum("✓ work" in line for line in page(root, *children, everything=True)) == 40


def test_users_text_stays_text_everywhere():
    error = {"code": "STEP_FAILED", "message": HOSTILE, "step": "a", "step_code": HOSTILE}
    links = [{"item_id": HOSTILE, "name": "c", "uid": "c"}]
    root = run(
        phase="COMPENSATING",
        reason="Backoff",
        message=HOSTILE,
        error=error,
        output={HOSTILE: HOSTILE},
        lock={"key": HOSTILE, "since": at(0), "held": True},
        actions=[{"uid": "u", "action": "cancel", "by": HOSTILE, "note": HOSTILE, "at": at(1)}],
        steps=[step("a", "UNCERTAIN", 0, 1, error=error, note=HOSTILE, children=links)],
    )
    lines = page(root, run("c", phase="FAILED", resolve=["saga retry c"])) + table(root)
    lines += [
        cell.plain
        for entry in history.rows(view(root), (HOSTILE,), detailed=True)
        for cell in timeline.cells(entry, START)
    ]
    assert all(line.isprintable() and not line.startswith("├─ ✓ forged") for line in lines)
    assert any(r"[red]x[/] :smile: \x1b[2J" in line for line in lines)


def test_json_and_yaml_read_back_the_same_and_hold_no_escapes():
    words = [HOSTILE, "y", "n", "no", "1e3", "08", "0o10", "1_0", "12:30", "2026-01-01", "~", "<<", "größe", ""]
    value = {word: [word, None, 1.5] for word in words}
    for written in (objects.as_json(value, indent=2), objects.as_yaml(value)):
        assert written.replace("\n", "").isprintable()
        assert read(written.encode(), "out")[0].value == value
    assert json.loads(objects.as_json(value)) == value


def test_the_table_lines_up_and_a_long_reason_is_cut_to_the_terminal():
    unseen = {key: value for key, value in run("new", phase="PENDING").items() if key != "status"}
    waiting = run(phase="RUNNING", current_step="pay", reason="Backoff", message="x" * 100)
    assert table(unseen, waiting, namespaces=True, headings=True, width=90) == [
        "NAMESPACE   NAME      SAGA    VERSION   PHASE     STEP   CHILDREN   AGE   REASON",
        "shop        new       order   1         PENDING   -      -          90s   NotSeen",
        "shop        order-1   order   1         RUNNING   pay    -          90s   Backoff: " + "x" * 100,
    ]
    assert table(waiting, width=70) == ["order-1   order   1   RUNNING   pay   -   90s   Backoff: xxxxxxxxxxxx…"]


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_list_that_waited_on_disk_is_printed_as_one_object_would_be(form, count, capsys, monkeypatch):
    monkeypatch.setattr(objects, "_IN_MEMORY", 10)
    items = [
        {"kind": "SagaRun", "metadata": {"name": f"r{n}"}, "spec": {"a": [HOSTILE, "größe"]}} for n in range(count)
    ]
    with closing(objects.ObjectList(form)) as found:
        for age, item in reversed(list(enumerate(items))):
            found.add(item | {"metadata": item["metadata"] | {"managedFields": []}}, at(age))
        assert capsys.readouterr().out == ""
        found.print()
    whole = {"apiVersion": "v1", "kind": "List", "items": items}
    assert capsys.readouterr().out == (objects.as_json(whole, 4) + "\n" if form == "json" else objects.as_yaml(whole))


def test_a_tall_page_is_cut_around_the_work_and_not_around_text_that_looks_like_it():
    steps = [step(f"step{n}", "IN_PROGRESS" if n == 60 else "SUCCEEDED", 0, 1) for n in range(100)]
    steps[-1]["note"] = "├─ ● forged"
    whole = status_page.page(view(run(phase="RUNNING", steps=steps)), at(2), history=False)
    shown = squeezed(line.plain for line in whole.fitted(20))
    assert len(shown) == 20
    assert {"order-1 RUNNING for 2.0s", "├─ ● step60 running 1.0s"} <= set(shown)


@pytest.mark.parametrize(
    ("seconds", "shown"), [(-1, "0.0s"), (59.94, "59.9s"), (59.96, "1m00s"), (3599.6, "1h00m"), (90000, "1d01h")]
)
def test_spans(seconds, shown):
    assert brief.span(seconds) == shown


def changed(name, did="created", **fields):
    return {"kind": "ConfigMap", "name": name, "did": did} | fields


def test_many_changes_are_counted_but_what_an_undo_left_is_always_shown():
    made = [changed(f"c{number}") for number in range(20)]
    back = [changed(f"c{number}", "deleted") for number in range(19)] + [changed("c19", "nothing", left=HOSTILE)]
    record = step("a", "KEPT", 0, 1, 2, forward={"id": "f", "changes": made}) | {"undo": {"id": "u", "changes": back}}
    root = run(end=3, phase="COMPENSATED", steps=[record])
    lines = squeezed(page(root))
    assert {"and 9 more; --all shows them", "undo dealt with 8 more; --all shows them"} < set(lines)
    assert "undo left ConfigMap c19" in lines and "created ConfigMap c19" not in lines
    assert "created ConfigMap c19" in squeezed(page(root, everything=True))
    assert not any(text.ACTIVE.search(line) or line.startswith("├─ ✓ forged") for line in page(root))


@pytest.mark.parametrize("written", [False, True])
def test_a_list_of_changes_that_may_be_incomplete_says_so(written):
    forward = {"id": "f", "lands_by": at(40), "memo": {"written": written}, "changes": [changed("c")]}
    lines = page(run(end=3, phase="FAILED", steps=[step("a", "UNCERTAIN", 0, 1, forward=forward)]))
    assert any("changes that are not listed" in line for line in lines) != written
