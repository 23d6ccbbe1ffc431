"""kubectl and each verb of `saga` as whole processes, on small and large inputs, beside the nearest kubectl command."""

import asyncio
import json
import resource
import subprocess
from functools import partial

import yaml

from bench.check import step
from bench.stage import HTTP, each, steps, timed
from saga_operator.kube.api import ACTIONS, EVENTS, NAMESPACES, PODS, RUNS, SAGAS
from saga_operator.kube.client import path
from saga_operator.sources.actions import caller
from tests.support.chart import as_list
from tests.support.lab import IMAGE, SAGA, unique
from tests.support.objects import NEVER, PAUSE

_BATCH = 50


async def _spent(*words, input="", until=()):
    """Seconds until the process and each of `until` have ended, and the process's CPU."""

    def run():
        done = subprocess.run(words, input=input, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert done.returncode == 0, (words, done.stderr)

    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = await timed(asyncio.gather(asyncio.to_thread(run), *until))
    return {"s": seconds, "CPU": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before}


def _commands(namespace):
    """`saga` and `kubectl`. Each takes words, and gives the work to time."""

    def command(program, verb, *words, **options):
        return partial(_spent, *program, verb, "-n", namespace, *words, **options)

    return partial(command, SAGA), partial(command, ["kubectl"])


def _name(obj):
    return obj["metadata"]["name"]


def _definition(name, listed):
    return SAGAS.new("", name) | {"spec": {"version": "1", "steps": listed}}


async def _applied(stage, saga, input=None, verb="apply"):
    """Until the run has completed."""
    run = RUNS.new(stage.namespace, unique("run")) | {"spec": {"saga_name": saga, "saga_version": "1"}}
    run["spec"]["input"] = input or {}
    async with stage.completions() as completed:
        return await _spent("kubectl", verb, "-f-", input=json.dumps(run), until=[completed(_name(run))])


async def _crowds(stage):
    """Namespaces that no operator serves, with copies of a completed run."""
    await stage.run(saga := await stage.saga(steps(HTTP, 3)))
    await stage.quiet()
    (model,) = await stage.client.list(RUNS, stage.namespace, fields=f"spec.saga_name={saga}")
    kept = {field: model["metadata"].get(field, {}) for field in ("labels", "annotations")}

    async def copy(namespace, index):
        run = await stage.client.create(RUNS, RUNS.new(namespace, f"run-{index}", **kept) | {"spec": model["spec"]})
        await stage.client.put_status(RUNS, run, model["status"])

    crowds = {}
    for count in (10, 5000):
        crowds[f"{count:,} runs"] = namespace = unique("crowd")
        await stage.client.create(NAMESPACES, {"metadata": {"name": namespace}})
        await each(partial(copy, namespace), range(count))
    await stage.quiet()
    return crowds


async def kubectl(stage, report):
    async def ready(count):
        saga = _definition(unique("saga"), steps(HTTP, count))
        async with stage.watching(SAGAS, lambda saga: saga["status"].get("conditions") and _name(saga)) as judged:
            return await kubectl("apply", "-f-", input=json.dumps(saga), until=[judged(_name(saga))])()

    def config_map(count):
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": unique("plain")}}
        return kubectl("apply", "-f-", input=json.dumps(body | {"data": {"steps": json.dumps(steps(HTTP, count))}}))()

    async def applied(saga):
        return (await _applied(stage, saga))["s"]

    _, kubectl = _commands(stage.namespace)
    sagas = {count: await stage.saga(steps(HTTP, count)) for count in (3, 100)}
    pairs = {f"{count} steps": (partial(ready, count), partial(config_map, count)) for count in sagas}
    await report.sizes("apply a definition until it is Ready, to a ConfigMap of the same text", pairs, stage.quiet)
    pairs = {f"{count} steps": (partial(applied, saga), partial(stage.run, saga)) for count, saga in sagas.items()}
    await report.sizes("apply a run until it has completed, to the same by the API", pairs, stage.quiet)


async def lists(stage, report):
    crowds = await _crowds(stage)

    def tab(namespace):
        line = f"saga status -n {namespace} run-1"
        return partial(_spent, "env", "_SAGA_COMPLETE=bash_complete", f"COMP_WORDS={line}", "COMP_CWORD=4", *SAGA)

    def get(namespace, *words):
        return partial(_spent, "kubectl", "get", "sagaruns", "-n", namespace, *words)

    def listed(namespace, *words):
        return _commands(namespace)[0]("list", *words), get(namespace, *words)

    rows = {
        "kubectl get, to --raw": lambda at: (get(at), partial(_spent, "kubectl", "get", "--raw", path(RUNS, at))),
        "list, to kubectl get": listed,
        "list -o json, to kubectl get": lambda at: listed(at, "-o", "json"),
        "list -o yaml, to kubectl get": lambda at: listed(at, "-o", "yaml"),
        "Tab for a run, to kubectl's": lambda at: (
            tab(at),
            partial(_spent, "kubectl", "__complete", "get", "sagaruns", "-n", at, "run-1"),
        ),
    }
    for title, pair in rows.items():
        await report.sizes(title, {size: pair(namespace) for size, namespace in crowds.items()})


async def _logs(stage, report):
    (saga, kubectl), pairs = _commands(stage.namespace), {}
    for count in (10, 50_000):
        job = {"image": IMAGE, "script": f"seq {count} | sed 's/$/ rows of the table were copied, and none was left/'"}
        before = set(map(_name, await stage.client.list(PODS, stage.namespace)))
        await saga("run", await stage.saga(steps({"job": job}, 1)), "--watch", "--name", run := unique("log"))()
        (pod,) = set(map(_name, await stage.client.list(PODS, stage.namespace))) - before
        pairs[f"{count:,} lines"] = saga("logs", run), kubectl("logs", pod, "-c", "step", "--prefix")
    await stage.quiet()
    await report.sizes("logs, to kubectl logs", pairs)


async def cli(stage, report):
    saga, kubectl = _commands(stage.namespace)
    items = {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "parallelism": 16}
    shapes = {
        "3 steps": (await stage.saga(steps(HTTP, 3)), 0),
        "100 steps": (await stage.saga(steps(HTTP, 100)), 0),
        "256 children": (await stage.fan_out(HTTP), 256),
        "1,000 items": (await stage.saga([items | {"steps": steps(HTTP, 1)}]), 1000),
    }
    pairs, runs = {}, {}
    for size, (name, count) in shapes.items():
        given = {"items": [{"id": str(index)} for index in range(count)]}
        watch = partial(saga, "run", name, "--watch", "-i", json.dumps(given))
        # The list would add over a minute, and has parts of its own.
        if count < 1000:
            pairs[size] = watch(), partial(_applied, stage, name, given, "create")
        runs[size] = unique("run")
        await watch("--name", runs[size])()
    await stage.quiet()

    def stored(run):
        return kubectl("get", "sagarun", run, "-o", "yaml")

    rows = {
        "status, to kubectl get -o yaml": lambda run: (saga("status", run), stored(run)),
        "status --all, to the same": lambda run: (saga("status", run, "--all"), stored(run)),
        "graph of a run, to the same": lambda run: (saga("graph", f"run/{run}"), stored(run)),
        "wait, to kubectl wait": lambda run: (saga("wait", run), kubectl("wait", "--for=condition=Ready", "srun", run)),
    }
    for title, pair in rows.items():
        await report.sizes(title, {size: pair(run) for size, run in runs.items()})
    await report.sizes("run --watch, to kubectl create until the run has completed", pairs, stage.quiet)

    def made(kind, spec):
        body = kind.new(stage.namespace, "") | {"metadata": {"generateName": "made-"}, "spec": spec}
        return kubectl("create", "-f-", input=json.dumps(body))

    starts, events, name = {}, {}, await stage.saga([PAUSE])
    for size, count in (("small", 1), ("60 KB", 4000)):
        text = json.dumps(given := {"items": [{"id": index} for index in range(count)]})
        run = {"saga_name": name, "saga_version": "1", "input": given}
        event = {"id": "1", "source": "bench", "type": "Unused", "data": given}
        starts[size] = saga("run", name, "-i", "-", input=text), made(RUNS, run)
        events[size] = saga("emit", "Unused", "-f-", input=text), made(EVENTS, event)
    await report.sizes("run, to kubectl create", starts)
    await report.sizes("emit, to kubectl create", events)
    await _logs(stage, report)


async def actions(stage, report):
    saga, kubectl = _commands(stage.namespace)
    stuck = {"id": "stuck", **HTTP, "compensation": HTTP | {"succeeded": NEVER["succeeded"], "retry": {"attempts": 1}}}
    user = await caller(stage.client)
    sagas = {
        "RUNNING": await stage.saga([PAUSE]),
        "COMPLETED": await stage.saga(steps(HTTP, 1)),
        "FAILED": await stage.saga([stuck, NEVER | HTTP]),
    }

    async def prepared(phase, count):
        label = unique("batch")
        runs, spec = [f"{label}-{index}" for index in range(count)], {"saga_name": sagas[phase], "saga_version": "1"}
        async with stage.completions(phase) as there:
            await each(lambda run: stage.create(RUNS, run, {"labels": {"batch": label}}, spec=spec), runs)
            await asyncio.gather(*map(there, runs))
        return runs, label

    async def ours(verb, phase, count):
        runs, label = await prepared(phase, count)
        chosen = runs if count == 1 or verb in ("approve", "skip") else ["-l", f"batch={label}"]
        return await saga(verb, *chosen, "--note", "timed")()

    async def by_hand(verb, phase, count):
        runs, _ = await prepared(phase, count)
        spec = {"action": verb, "note": "timed", "by": user}
        body = as_list([ACTIONS.new(stage.namespace, run) | {"spec": spec | {"run": run}} for run in runs])
        async with stage.watching(ACTIONS, lambda one: one["status"].get("phase") == "Applied" and _name(one)) as done:
            return await kubectl("create", "-f-", input=body, until=map(done, runs))()

    phases = {
        "RUNNING": ("cancel", "approve", "reject"),
        "COMPLETED": ("undo",),
        "FAILED": ("retry", "skip", "abandon"),
    }
    for phase, verb in ((phase, verb) for phase, verbs in phases.items() for verb in verbs):
        pairs = {
            f"{count} at once": [partial(way, verb, phase, count) for way in (ours, by_hand)] for count in (1, _BATCH)
        }
        await report.sizes(f"{verb}, to kubectl create of the actions until they are applied", pairs)


async def files(stage, report):
    saga, kubectl = _commands(stage.namespace)
    folders = {}
    for size, sagas, count in (("3 steps", 1, 3), ("100 steps", 1, 100), ("300 files of 3 steps", 300, 3)):
        (folder := stage.lab.folder / unique("sagas")).mkdir()
        for index in range(sagas):
            definition = _definition(f"saga-{index}", [*map(step, range(count))])
            (folder / f"{index}.yaml").write_text(yaml.safe_dump(definition))
        folders[size] = folder
    rows = {
        "check": ("check",),
        "check --no-rehearsal": ("check", "--no-rehearsal"),
        "graph -f": ("graph", "saga-0", "-f"),
    }
    for title, words in rows.items():
        pairs = {
            size: (saga(*words, folder), kubectl("create", "--dry-run=server", "-f", folder))
            for size, folder in folders.items()
        }
        await report.sizes(f"{title}, to kubectl create --dry-run=server", pairs)
    for words, more in ((["version"], ["--client"]), (["--help"], []), (["completion", "bash"], [])):
        pair = partial(_spent, *SAGA, *words), partial(_spent, "kubectl", *words, *more)
        await report.sizes(f"{words[0]}, to kubectl's", {"": pair})
