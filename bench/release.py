"""examples/release and its rollback, beside Helm with the same objects in another namespace."""

import asyncio
import json
import statistics

import yaml

from bench.stage import out_of_step, timed
from saga_operator.kube.api import ACTIONS, NAMESPACES, PODS
from saga_operator.sources.actions import caller
from tests.support.examples import EXAMPLES
from tests.support.lab import IMAGE, SAGA, sh, unique

_EXAMPLE = EXAMPLES / "release"


def _chart(folder, objects):
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": "shop", "version": "1.0.0"}))
    text = "\n---\n".join(map(json.dumps, objects)).replace("shop-v1", "shop-{{ .Values.version }}")
    (folder / "templates/shop.yaml").write_text(text.replace('"version": "v1"', '"version": "{{ .Values.version }}"'))
    return folder


def _command(*words):
    return timed(asyncio.to_thread(sh, *words))


async def measure(stage, report):
    ours, helms = stage.namespace, unique("helm")
    app = list(yaml.safe_load_all((_EXAMPLE / "app.yaml").read_text()))
    released = [one for one in app if one["kind"] == "Deployment" or one["metadata"]["name"] == "shop-v1"]
    chart = _chart(stage.lab.folder / "chart", released)
    await stage.client.create(NAMESPACES, {"metadata": {"name": helms}})
    sh("kubectl", "apply", "-n", helms, "-f-", input=yaml.safe_dump_all(one for one in app if one not in released))
    sh("helm", "install", "shop", chart, "-n", helms, "--set", "version=v1", "--wait")
    stage.lab.kubectl("apply", "-f", _EXAMPLE / "app.yaml", "-f", _EXAMPLE / "account.yaml")
    stage.lab.kubectl("wait", "--for=condition=Available", "deployments", "--all", "--timeout=2m")
    spec = yaml.safe_load((_EXAMPLE / "saga.yaml").read_text())["spec"]
    # Helm runs no smoke test either.
    saga = await stage.saga([one for one in spec.pop("steps") if "kubernetes" in one], **spec)

    user = await caller(stage.client)

    async def settle():
        for namespace in (ours, helms):
            while len(await stage.client.list(PODS, namespace, metadata_only=True)) > 2:
                await asyncio.sleep(0.5)
        await stage.quiet()
        await out_of_step()

    async def there_and_back(release, roll_back):
        version = unique("v")
        there = await release(version)
        await settle()
        return {"release": there, "rollback": await roll_back(version)}

    def given(version):
        return {"version": version, "image": IMAGE, "discount": "0"}

    async def start(version):
        async with stage.completions() as completed:
            return await timed(asyncio.gather(stage.start(saga, version, given(version)), completed(version)))

    async def undo(run):
        action = {"run": run, "action": "undo", "by": user}
        async with stage.completions("COMPENSATED") as undone:
            return await timed(asyncio.gather(stage.create(ACTIONS, run, spec=action), undone(run)))

    def saga_run(version):
        return _command(*SAGA, "run", saga, "-n", ours, "--name", version, "-i", json.dumps(given(version)), "--watch")

    async def saga_undo(run):
        async with stage.completions("COMPENSATED") as undone:
            return await timed(asyncio.gather(_command(*SAGA, "undo", run, "-n", ours), undone(run)))

    def upgrade(version):
        return _command("helm", "upgrade", "shop", chart, "-n", helms, "--set", f"version={version}", "--wait")

    def rollback(_):
        return _command("helm", "rollback", "shop", "-n", helms, "--wait")

    contenders = {
        "Helm": lambda: there_and_back(upgrade, rollback),
        "saga-operator, by its command": lambda: there_and_back(saga_run, saga_undo),
        "saga-operator, by the API": lambda: there_and_back(start, undo),
    }
    # A rollout takes one of those looks or two, and a median would jump between them.
    await report.compare("Helm over saga-operator, mean s:", contenders, settle, statistics.mean, times=4)
