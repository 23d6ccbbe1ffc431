"""Judges each run by the ledger of calls that services really got."""

from collections import defaultdict
from itertools import groupby

from tests.chaos.services import PUBLISH
from tests.chaos.shapes import STEPS


def problems(cases, runs, calls):
    """`runs` are the stored objects by name, children too."""
    by_run, children = defaultdict(list), defaultdict(list)
    for call in calls:
        by_run[call.run].append(call)
    for name, run in runs.items():
        if run["spec"].get("parent"):
            children[root(name, runs)].append(run)
    for case in cases:
        if case.name not in runs:
            yield f"{case.name} is lost"
            continue
        yield from _of_run(runs[case.name], by_run[case.name], STEPS[case.shape], case.end)
        yield from _of_children(case, children[case.name], by_run)
    yield from (f"{name} made calls, and is no run" for name in by_run.keys() - runs.keys())
    yield from _of_locks(cases, calls)


def root(name, runs):
    while parent := runs.get(name, {}).get("spec", {}).get("parent"):
        name = parent["name"]
    return name


def _in_turn(calls):
    """A published repeat may be read after the run has gone on with the first one's reply, but not after its undo."""
    seen, undone = set(), set()
    for call in calls:
        if call.method != PUBLISH or call.command_id not in seen - undone:
            yield call
        seen.add(call.command_id)
        undone.add(call.headers.get("Saga-Forward-Command-Id"))


def _allowed(steps, end):
    if end == "COMPLETED" or not steps:
        return [steps]
    undo = [f"undo-{step}" for step in reversed(steps)]
    # The rejected step is undone too if an earlier attempt of it went unanswered.
    return [steps + undo, steps + undo[1:]] if steps[-1] == "last" else [steps + undo]


def _of_run(run, calls, steps, end):
    name, status = run["metadata"]["name"], run.get("status", {})
    if status.get("phase") != end:
        yield f"{name} is {status.get('phase')} and not {end}: {status.get('reason')}: {status.get('message')}"
    commands = [next(repeats) for _, repeats in groupby(_in_turn(calls), lambda call: (call.name, call.command_id))]
    effects = [call.name for call in commands]
    if effects not in _allowed(steps, end):
        yield f"{name} is to be {end}, and its effects are {effects}"
    if len({call.command_id for call in commands}) != len(commands):
        yield f"{name} does not have one command ID for each effect"
    # A Job's script does not pass this header on.
    named = [id for call in commands if (id := call.headers.get("Saga-Forward-Command-Id"))]
    if named != [call.command_id for call in reversed(commands) if call.command_id in named]:
        yield f"{name} has undos that do not name its commands from the last to the first"
    if len({(call.command_id, call.headers["Saga-Attempt"]) for call in calls}) != len(calls):
        yield f"{name} sent one attempt twice"
    undone = [f"undo-{one['step']}" for one in status.get("compensation_history", ()) if one["step"] in steps]
    if undone != [effect for effect in effects if effect.startswith("undo-")]:
        yield f"{name} says that it ran {undone}, and its effects are {effects}"
    if bool(run["metadata"].get("finalizers")) != (end == "FAILED"):
        yield f"{name} has the finalizers {run['metadata'].get('finalizers')}"


def _of_children(case, children, by_run):
    links = [child["spec"]["parent"] for child in children]
    if (items := sorted(link["item_id"] for link in links if link.get("part") != "list")) != sorted(case.children):
        yield f"{case.name} has children for {items} and not {sorted(case.children)}"
    own = {call.name: call.at for call in by_run[case.name]}
    for child, link in zip(children, links, strict=True):
        calls = by_run[child["metadata"]["name"]]
        steps = [] if link.get("part") == "list" else case.children.get(link["item_id"], [])
        yield from _of_run(child, calls, steps, case.end)
        for call in _in_turn(calls):
            after, before = ("last", "undo-a") if call.name.startswith("undo-") else ("a", "last")
            if not own.get(after, 0) < call.at < own.get(before, 0):
                yield f"{call.run} did {call.name} out of turn with {case.name}"


def _of_locks(cases, calls):
    keys = {case.name: case.key for case in cases if case.key}
    for key in set(keys.values()):
        turns = [run for run, _ in groupby(call.run for call in calls if keys.get(call.run) == key)]
        if len(turns) != len(set(turns)):
            yield f"the holders of {key} overlap: {turns}"
