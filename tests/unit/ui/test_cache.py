"""What open pages wait for, and how long they wait for the archive."""

import asyncio
from types import SimpleNamespace

import pytest

from saga_operator.kube.api import RUNS
from saga_operator.ui import cache, history
from saga_operator.ui.errors import UnavailableError
from tests.support.archives import settled


def stored(name, version, **fields):
    run = settled(name, **fields)
    run["metadata"]["resourceVersion"] = str(version)
    return run


def holding(*runs):
    held = cache.Cache(None, [])
    for run in runs:
        held._store(RUNS, run)
    return held


def test_replicas_agree_on_a_version_and_it_tells_of_no_other_namespace():
    first, second, shop = stored("a", 1), stored("b", 2), [("shop", "")]
    changed = first | {"metadata": first["metadata"] | {"resourceVersion": "3"}}
    followed, listed = holding(first, second, changed), holding(second, changed, stored("c", 4, namespace="other"))
    assert followed.version(shop) == listed.version(shop) != holding(first, second).version(shop)
    for name in "ab":
        followed._remove(RUNS, "shop", name)
    assert (followed._sums, followed._rows) == ({}, {})


def test_a_runs_page_wakes_for_its_children_and_for_a_shutdown_but_for_no_other_run(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_CALM", 0)
    monkeypatch.setattr(cache, "_CALM", 0)
    root, child = stored("root", 1), stored("child", 2)
    child["spec"]["parent"] = {"name": "root", "root_trace_id": root["status"]["trace_id"]}
    held, topics = holding(root), [("shop", root["status"]["trace_id"])]

    async def wakes(event):
        waiting = asyncio.create_task(held.changed(topics, held.version(topics)))
        for turn in range(10):
            await asyncio.sleep(0)
            if turn == 4:
                event()
        return waiting.done()

    assert not asyncio.run(wakes(lambda: held._store(RUNS, stored("other", 3))))
    assert asyncio.run(wakes(lambda: held._store(RUNS, child)))
    assert asyncio.run(wakes(held.end_waits))
    assert held._listeners == {}


def test_an_archive_that_hangs_holds_up_one_page_and_not_the_next(monkeypatch):
    monkeypatch.setattr(history, "_PATIENCE", 0)
    monkeypatch.setattr(history, "_PAUSE", 3600)
    asked = []

    async def hang():
        asked.append(True)
        await asyncio.Future()

    kept = history.History(SimpleNamespace(namespaces=hang))
    for _ in range(2):
        with pytest.raises(UnavailableError, match="the archive is away") as raised:
            asyncio.run(kept.namespaces())
    assert len(asked) == 1 and raised.value.heading == "The archive is away"
