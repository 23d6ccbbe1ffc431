"""Kubernetes steps, beside a script that only starts as many Jobs."""

from functools import partial

from bench.growth import tenfold
from bench.jobs import floor
from bench.stage import timed
from saga_operator.kube.client import path
from tests.support.lab import unique
from tests.support.objects import DEPLOYMENTS, EVERYTHING, KINDS, NEVER, config, container, deployment, step

# Each run has a value of its own, so each step has something to write.
_NEW = "$[[ input.value ]]"
_NO_WAIT = {"wait": False}


def _keys(count, value):
    return {f"key-{index}": value.ljust(200, "x") for index in range(count)}


_small, _one_key = partial(config, **_keys(1, "")), partial(config, **_keys(1, _NEW))


async def _make(stage, obj):
    return await stage.create(KINDS[obj.pop("kind")], obj.pop("metadata")["name"], **obj)


async def _script(stage):
    """Gives a function that only changes ten Deployments' images in turn, and waits for the controller to see each."""
    made = [await _make(stage, deployment(unique("bare"))) for _ in range(10)]

    async def roll(seen):
        for name in (one["metadata"]["name"] for one in made):
            change = {"spec": deployment(name, image=f"app:{unique('v')}")["spec"]}
            changed = await stage.client.call("PATCH", path(DEPLOYMENTS, stage.namespace, name), change)
            await seen((name, changed["metadata"]["generation"]))

    def observed(one):
        return one["metadata"]["name"], one["status"].get("observedGeneration")

    async def run():
        async with stage.watching(DEPLOYMENTS, observed) as seen:
            return await timed(roll(seen))

    return run


async def _saga(stage, verb, count, before, change, *more, options=None):
    """Gives a function that runs `count` steps, each on an object of its own."""
    names = [unique("object") for _ in range(count)]
    for name in names if before else ():
        await _make(stage, before(name))
    saga = await stage.saga([*(step(verb, change(name), id=name, options=options) for name in names), *more])

    def run():
        return stage.run(saga, input={"value": unique("v")}, end="COMPENSATED" if more else "COMPLETED")

    await run()  # the first run also stores the plan
    return run


async def measure(stage, report):
    stage.lab.account("deployer", EVERYTHING)
    image = partial(container, image=f"app:{_NEW}")
    cases = {
        "create a small ConfigMap": ("apply", None, lambda name: _small(f"{name}-{_NEW}")),
        "change a small ConfigMap": ("patch", _small, _one_key),
        "a Deployment's image, no pods": ("patch", deployment, image),
        "one key of 200 KB": ("patch", partial(config, **_keys(1000, "")), _one_key),
        "all 100 keys of 20 KB": ("patch", partial(config, **_keys(100, "")), partial(config, **_keys(100, _NEW))),
    }
    contenders = {"10 bare Jobs": lambda: floor(stage, 1, 10)}
    for title, (verb, before, change) in cases.items():
        contenders[title] = await _saga(stage, verb, 10, before, change)
    contenders["that image with wait: false"] = await _saga(stage, "patch", 10, deployment, image, options=_NO_WAIT)
    contenders["that image by a bare script"] = await _script(stage)
    await report.compare("10 bare Jobs over 10 Kubernetes steps, s", contenders, stage.settle)


async def growth(stage, report):
    stage.lab.account("deployer", EVERYTHING)
    for what, more in (("Kubernetes steps", ()), ("Kubernetes steps and their undos", (NEVER,))):
        runs = {count: await _saga(stage, "patch", count, _small, _one_key, *more) for count in (100 - len(more), 10)}
        await tenfold(stage, report, what, runs)
