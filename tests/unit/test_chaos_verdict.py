"""The chaos run's judge must be able to fail."""

from types import SimpleNamespace

import pytest

from tests.chaos.services import PUBLISH
from tests.chaos.shapes import Case
from tests.chaos.verdict import problems

UNDONE = "a b last undo-b undo-a"


def ledger(words, method="POST"):
    """Calls from pairs of a run and an effect. `a'` is `a` with a new ID."""
    calls = []
    for at, (run, word) in enumerate(words):
        headers = {"Saga-Attempt": at, "Saga-Forward-Command-Id": run + word[5:] if "undo-" in word else None}
        name = word.rstrip("'")
        calls.append(SimpleNamespace(run=run, name=name, command_id=run + word, at=at, method=method, headers=headers))
    return calls


def judge(effects, phase="COMPENSATED", history="b a", stored=("p", "q"), method="POST"):
    """Two runs that share a lock. `effects` are p's, but for `q`, which stands for all of q's."""
    words = [
        pair
        for word in effects.split()
        for pair in ([("q", one) for one in UNDONE.split()] if word == "q" else [("p", word)])
    ]
    status = {"phase": phase, "compensation_history": [{"step": step} for step in history.split()]}
    runs = {name: {"metadata": {"name": name}, "spec": {}, "status": status} for name in stored}
    return "\n".join(
        problems([Case(name, "locked", "COMPENSATED", "key") for name in "pq"], runs, ledger(words, method))
    )


def test_repeats_of_one_command_are_allowed():
    assert judge("a a b last undo-b undo-b undo-a q") == ""
    assert judge("a b a last undo-b undo-a undo-b q", method=PUBLISH) == ""


@pytest.mark.parametrize(
    ("effects", "rest", "found"),
    [
        ("a b last undo-a undo-b q", {}, "its effects are"),
        ("a b last undo-b q", {}, "its effects are"),
        ("a b a last undo-b undo-a q", {}, "its effects are"),
        ("a a' b last undo-b undo-a q", {}, "its effects are"),
        ("a b a last undo-b undo-a q", {}, "one command ID"),
        ("a b last undo-b undo-a a q", {"method": PUBLISH}, "its effects are"),
        ("a b last undo-b' undo-a q", {}, "do not name its commands"),
        ("a b last undo-b q undo-a", {}, "overlap"),
        (f"{UNDONE} q", {"phase": "COMPENSATING"}, "and not COMPENSATED"),
        (f"{UNDONE} q", {"history": "b"}, "says that it ran"),
        (f"{UNDONE} q", {"stored": "p"}, "q is lost"),
    ],
)
def test_each_kind_of_wrong_end_is_caught(effects, rest, found):
    assert found in judge(effects, **rest)


@pytest.mark.parametrize(
    ("effects", "phase", "found"),
    [
        ("p:a 0:x 1:x 1:y 0:y p:last", "COMPLETED", []),
        ("p:a 0:x 1:x 1:y 0:y p:last", "RUNNING", ["list is RUNNING and not COMPLETED: None: None"]),
        ("p:a 0:x 1:x 1:y p:last 0:y", "COMPLETED", ["0 did y out of turn with p"]),
        ("p:a 0:x 0:y p:last", "COMPLETED", ["1 is to be COMPLETED, and its effects are []"]),
    ],
)
def test_a_list_is_judged_with_its_items(effects, phase, found):
    def run(name, parent=None, part=None, phase="COMPLETED"):
        spec = {"parent": parent and {"name": parent, "item_id": name, "part": part}}
        return name, {"metadata": {"name": name}, "spec": spec, "status": {"phase": phase}}

    runs = dict([run("p"), run("list", "p", "list", phase=phase), *(run(id, "list", "item") for id in "01")])
    calls = ledger(word.split(":") for word in effects.split())
    assert list(problems([Case("p", "list", "COMPLETED", items=["0", "1"])], runs, calls)) == found
