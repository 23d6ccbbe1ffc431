"""`saga` on runs with branches and lists."""

import json

from tests.cluster.test_branches_and_lists import each
from tests.cluster.test_cli_many_runs import saga
from tests.support.families import effects
from tests.support.lab import eventually

NO, YES = (422, {"message": "no"}), (200, {})


def approval(id):
    return {"id": id, "kind": "approval", "timeout": "1h"}


def parallel(**branches):
    return {"id": "both", "kind": "parallel", "branches": branches}


def page(lab, run, *holding):
    def read():
        text = saga(lab, "status", run).stdout
        return text if all(words in text for words in holding) else None

    return eventually(read, lambda: saga(lab, "status", run).stdout)


def test_a_list_is_shown_as_counts_and_its_troubles_and_is_resolved_from_the_root(lab):
    gate = lab.ledger.hold("work/28")
    for name in ("work/3", "last", "undo/7"):
        lab.ledger.answer(name, NO)
    name = lab.saga(each(lab, tolerate=1, parallelism=4), lab.http_step("last"))
    run = lab.start(name, {"items": list(range(30))})
    text = page(lab, run, "30 items: 28 completed, 1 failed, 1 running", "96%")
    assert "failed: item 3" in text and "HTTP 422" in text and text.count("─ ") == 6
    gate.set()
    assert lab.end(run)["phase"] == "FAILED"
    text = page(lab, run, "unknown  each/7", "undone   each/0-6,8-29", "To resolve each/7")
    assert "each/items" not in text and text.count("To resolve") == 2

    listed = [json.loads(saga(lab, "list", "--saga", name, *more, "-o", "json").stdout) for more in ([], ["--parts"])]
    assert [len(one["items"]) for one in listed] == [1, 32]
    assert "no item 8 to retry" in saga(lab, "retry", run, "--item", "8", code=1).stderr
    lab.ledger.answer("undo/7", YES)
    saga(lab, "retry", run, "--item", "7")
    lab.until(run, phase="COMPENSATED")
    assert "30 items: 0 completed, 1 failed, 29 undone" in page(lab, run)
    assert "1 failed, 29 undone" in saga(lab, "graph", f"run/{run}").stdout


def test_an_approval_in_a_branch_or_an_item_is_answered_by_the_root_s_name(lab):
    listing = {"id": "each", "kind": "for_each", "items": {"value": ["a", "b"]}, "steps": [approval("item")]}
    run = lab.start(lab.saga(parallel(x=[approval("one")], y=[approval("two"), lab.http_step("a")]), listing))
    page(lab, run, "To answer both/x", "To answer both/y")
    assert "--step one; --step two" in saga(lab, "approve", run, code=1).stderr
    saga(lab, "approve", run, "--step", "two")
    eventually(lambda: effects(lab, run) == ["a"])
    saga(lab, "approve", run)
    page(lab, run, "To answer each/0", "To answer each/1", "2 awaiting approval")
    saga(lab, "approve", run, "--item", "1")
    page(lab, run, "1 completed")
    assert "--step item --item 0" in saga(lab, "approve", run, code=1).stderr
    saga(lab, "reject", run, "--item", "0")
    assert lab.end(run)["phase"] == "COMPENSATED"
    text = page(lab, run)
    assert "uncertain" not in text and "may have had effect" not in text


def test_all_retries_and_cancels_items_through_their_run(lab):
    gate = lab.ledger.hold("work/2")
    for name in ("undo/0", "undo/1"):
        lab.ledger.answer(name, NO)
    run = lab.start(name := lab.saga(each(lab)), {"items": [0, 1, 2]})
    page(lab, run, "2 completed, 1 running")
    assert "No runs" in saga(lab, "cancel", "--saga", name, "--all", "--step", "work").stderr
    assert saga(lab, "cancel", "--saga", name, "--all").stdout.splitlines()[0] == f"{run}: cancel applied"
    gate.set()
    assert lab.end(run)["phase"] == "FAILED"
    for undo in ("undo/0", "undo/1"):
        lab.ledger.answer(undo, YES)
    assert saga(lab, "retry", "--saga", name, "--all").stdout == f"{run}: retry applied\nretry: 1 applied\n"
    assert lab.until(run, phase="COMPENSATED")


def test_a_watch_tells_of_a_list_s_progress_and_not_of_each_item(lab):
    lab.ledger.answer("work/50", NO)
    name = lab.saga(each(lab, tolerate=1))
    text = saga(lab, "run", name, "-i", json.dumps({"items": list(range(60))}), "--watch").stdout
    assert "each/50/work" in text and "each/49" not in text and "60 items: 59 completed, 1 failed" in text


def test_logs_find_an_inner_step_by_its_id_and_an_item_by_its_index(lab):
    def saying(id, **fields):
        return {"id": id, "kind": "reason", **lab.job(f"echo {id} ${{SAGA_IN_N:-}}")} | fields

    inner = saying("inner", **{"with": {"n": {"from": "$.item"}}})
    listing = {"id": "each", "kind": "for_each", "items": {"value": ["a", "b"]}, "steps": [inner]}
    run = lab.start(lab.saga(parallel(x=[saying("left")], y=[listing])))
    first, second = "[both/y/each/0/inner] inner a", "[both/y/each/1/inner] inner b"
    assert sorted(saga(lab, "logs", run, "-f").stdout.splitlines()) == ["[both/x/left] left", first, second]
    assert sorted(saga(lab, "logs", run, "--step", "each").stdout.splitlines()) == [first, second]
    assert saga(lab, "logs", run, "--step", "left").stdout == "[both/x/left] left\n"
    assert saga(lab, "logs", run, "--item", "1").stdout.splitlines() == [second]
    assert "has started no item 2" in saga(lab, "logs", run, "--item", "2", code=1).stderr
