"""Run it inside `hack/cluster.sh exec`, on a cluster of its own: it kills the API server and etcd."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from saga_operator.kube.api import LEASES, RUNS
from tests.chaos import faults, objects, shapes, verdict
from tests.chaos.patience import patiently
from tests.chaos.services import PUBLISH, Services
from tests.support.brokers import Nats
from tests.support.lab import ENDS, ROOT, Lab, eventually, sh
from tests.support.random_objects import widgets
from tests.support.replicas import Replica

RUNS_PER_ROUND = 100
# With no change to any run for this many seconds after the last fault, the rest are stuck.
STUCK = 180


def draw_wave(fault, names, deck, rng):
    anchor = shapes.draw(rng, names[0], rng.choice(faults.ANCHORS.get(fault, ["plain", "published"])))
    anchor.gate = threading.Event()
    return [anchor, *(shapes.draw(rng, name, next(deck)) for name in names[1:])]


def strike(lab, operator, broker, services, fault, wave, rng):
    """Starts a wave of runs, and injects the fault into it."""
    anchor = wave[0]
    for case in wave:
        services.cases[case.name] = case
        patiently(lab.start, case.shape, case.input, case.name)
    eventually(lambda: lab.ledger.calls(anchor.name), f"{anchor.name} to start", timeout=STUCK)
    time.sleep(rng.uniform(0, 0.8))
    assert operator.running, "the operator died by itself"
    fault(lab, operator, broker, anchor, rng)


def settle(lab):
    """The runs by name, once all have ended or nothing moves any more."""
    last, moved = None, time.monotonic()
    while True:
        runs = {run["metadata"]["name"]: run for run in patiently(lab.list, RUNS)}
        if (versions := [run["metadata"]["resourceVersion"] for run in runs.values()]) != last:
            last, moved = versions, time.monotonic()
        if all(map(is_over, runs.values())) or time.monotonic() - moved > STUCK:
            return runs
        time.sleep(1 + len(runs) / 200)


def is_over(run):
    phase = run["status"].get("phase")
    return phase == "FAILED" or (phase in ENDS and not run["metadata"].get("finalizers"))


def executor(call):
    return "publish" if call.method == PUBLISH else "job" if "work" in call.name else "http"


def summarize(runs, calls, schedule):
    """An executor counts for a run that really used it, itself or through a child."""
    commands = [
        (name, "kubernetes", step[way]["attempts"])
        for name, run in runs.items()
        for step in run["status"].get("steps", ())
        for way in ("forward", "undo")
        if step.get(way, {}).get("changes")
    ]
    attempts = {call.command_id: (call.run, executor(call), int(call.headers["Saga-Attempt"])) for call in calls}
    commands += attempts.values()
    roots = [run for run in runs.values() if not run["spec"].get("parent")]
    for title, words in (
        ("shapes", (run["spec"]["saga_name"] for run in roots)),
        ("ends", (run["status"].get("phase") for run in roots)),
        ("below them", (one.get("part", "child") for run in runs.values() if (one := run["spec"].get("parent")))),
        ("faults", (fault.__name__ for fault in schedule)),
        ("runs that used", (used for _, used in {(verdict.root(name, runs), used) for name, used, _ in commands})),
        ("commands", (used for _, used, _ in commands)),
        ("commands that were retried", (used for _, used, attempts in commands if attempts > 1)),
    ):
        print(f"{title}:", ", ".join(f"{number} {name}" for name, number in Counter(words).most_common()))
    print(f"calls: {len(calls)}")


def play(lab, operator, broker, story, count, seed):
    shapes.define(lab, story, broker)
    rng, services = random.Random(seed), Services(lab, broker, seed)
    schedule = list(faults.schedule(rng, max(1, count // RUNS_PER_ROUND)))
    names, deck = [f"run-{number}" for number in range(count)], shapes.deal(rng)
    waves = [draw_wave(fault, names[number :: len(schedule)], deck, rng) for number, fault in enumerate(schedule)]
    with_objects = [case for wave in waves for case in wave if case.shape == "objects"]
    for case in with_objects:
        story.prepare(case.name)
    for wave, fault in zip(waves, schedule, strict=True):
        strike(lab, operator, broker, services, fault, wave, rng)
        print(f"{time.strftime('%X')} {fault.__name__}, with {len(services.cases)} runs started", flush=True)
    runs = settle(lab)
    services.close()
    found = list(verdict.problems(services.cases.values(), runs, lab.ledger.calls()))
    for case in with_objects:
        found += objects.problems(story, case, runs[case.name]["status"]) if case.name in runs else []
    found += [f"Lease {lease['metadata']['name']} is left" for lease in patiently(lab.list, LEASES)]
    found += [f"the operator logged: {line}" for line in operator.lines() if "exc_info" in line]
    found += [] if operator.running else ["the operator died by itself"]
    summarize(runs, lab.ledger.calls(), schedule)
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="not counting children; at least 7")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes all but the timing")
    options = parser.parse_args()
    if options.runs < 7:
        parser.error("--runs must be at least 7, one for each fault")
    if not os.environ.get("SAGA_TEST_CLUSTER"):
        parser.error("this breaks the cluster that it runs on; start it with `make chaos`")

    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="saga-chaos-"))
    print(f"seed {options.seed}; the operator's log is in {folder}", flush=True)
    if not sh("kubectl", "get", "crd", "sagaruns.sagaoperator.dev", "--ignore-not-found").stdout:
        sh("kubectl", "create", "-f", ROOT / "crds")
    sh("kubectl", "apply", "-f", ROOT / "tests/support/account.yaml")
    sh("kubectl", "wait", "--for=condition=Established", "-f", ROOT / "crds")
    lab = Lab(folder)
    lab.operator.kill()
    broker = Nats(folder)
    operator = Replica(lab, f"--allow-broker={broker.servers[0]}").start()
    try:
        with widgets(lab) as widget:
            story = objects.rehearse(lab, widget, options.seed)
            found = play(lab, operator, broker, story, options.runs, options.seed)
    finally:
        operator.close()
        broker.close()
        lab.ledger.close()
    print(*found, f"{len(found)} problems in {time.monotonic() - began:.0f} s", sep="\n")
    if not found:
        shutil.rmtree(folder)
    return bool(found)


sys.exit(main())
