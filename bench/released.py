"""The first release, from this clone's history, under an API group of its own so that it runs beside today's."""

import json
import os
import sys
import tempfile
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from bench.stage import Stage
from saga_operator.api import names
from saga_operator.kube.api import RUNS, SAGAS
from tests.support.lab import ROOT, Lab, sh

COMMIT, GROUP = "7fad1ca", f"released.{names.GROUP}"


@asynccontextmanager
async def released(stage):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sh("git", "-C", ROOT, "archive", "-o", folder / "old.tar", COMMIT, "operator", "crds", "charts")
        sh("tar", "-xf", "old.tar", cwd=folder)
        for file in (*folder.rglob("*.py"), *folder.rglob("*.yaml")):
            file.write_text(file.read_text().replace(names.GROUP, GROUP))
        sh(sys.executable, "-m", "compileall", "-q", folder / "operator")
        sh("kubectl", "apply", "-f", folder / "crds")
        sh("kubectl", "wait", "--for=condition=Established", "-f", folder / "crds")
        lab = Lab(folder)
        lab.operator.kill()
        chart = ("helm", "template", "saga-operator", folder / "charts/saga-operator", "-n", lab.namespace, "-f-")
        rights = sh(*chart, "-s", "templates/rbac.yaml", input=json.dumps({"namespaces": [lab.namespace]})).stdout
        lab.kubectl("apply", "-f-", input=rights)
        lab.expose("empty", stage.service.port)
        lab.operator.flags, lab.operator.env = ["-n", lab.namespace], {"PYTHONPATH": os.fspath(folder / "operator")}
        lab.operator.start()
        old = Stage(lab, stage.client, stage.service, stage.busy)
        old.runs, old.sagas = (replace(kind, api_version=f"{GROUP}/{names.VERSION}") for kind in (RUNS, SAGAS))
        try:
            yield old
        finally:
            lab.operator.kill()
            lab.ledger.close()
