"""A lab whose operator has an archive."""

import json
import os
from contextlib import contextmanager

from saga_operator.kube.api import REVISIONS, RUNS
from saga_operator.kube.client import path
from tests.support.archives import read
from tests.support.lab import SAGA, Lab, eventually, sh
from tests.support.postgres import sql
from tests.support.replicas import Replica

FLAGS = ("--sweep-interval", "1s", "--job-retention", "1ms", "--plan-retention", "2s", "--allow-tests")
ARCHIVING = ("--archive", "--archive-after", "1ms")


class Archived(Lab):
    """Its operator deletes whatever it may, at once."""

    def __init__(self, folder, server, *, as_admin=False):
        super().__init__(folder)
        self.operator.kill()
        if as_admin:
            config = json.loads(self.operator.kubeconfig.read_text())
            config["users"][0]["user"]["token"] = sh(
                "kubectl", "create", "token", "saga-tests", "-n", "default"
            ).stdout.strip()
            self.operator.kubeconfig.write_text(json.dumps(config))
        self.server, self.dsn = server, server.database()
        self.operator = Replica(self, *FLAGS)
        self._flags = self.operator.flags
        self.restart(self.dsn)

    def close(self):
        super().close()
        self.operator.close()

    def restart(self, dsn):
        if self.operator.running:
            self.operator.kill()
        self.operator.flags = [*self._flags, *ARCHIVING * bool(dsn)]
        self.operator.env = {"SAGA_ARCHIVE": dsn} if dsn else {}
        self.dsn = dsn or self.dsn
        self.operator.start().ready()

    def generated(self, saga, input=None):
        meta = {"generateName": "made-", "namespace": self.namespace}
        body = RUNS.new("", "") | {"metadata": meta, "spec": {"saga_name": saga, "input": input or {}}}
        return self.admin.request("POST", path(RUNS, self.namespace), body)["metadata"]["name"]

    def stored(self):
        """The phase of each, by name."""
        return dict(sql(self.dsn, "select name, phase from saga_runs"))

    def let_go(self, run, *finalizers):
        eventually(lambda: self.status(run).get("finished_at"), f"the end of {run}")
        eventually(lambda: self.get(run)["metadata"].get("finalizers", []) == [*finalizers], lambda: self.get(run))
        return run

    def metric(self, name, value):
        eventually(lambda: self.operator.metric(name) == value, lambda: f"{name}: {self.operator.metric(name)}")

    def swept(self):
        """Returns once a whole sweep has begun and ended."""
        requests = self.operator.proxy.requests
        start = len(requests)
        eventually(lambda: sum(one.plural == REVISIONS.plural and one.method == "GET" for one in requests[start:]) > 1)

    def cli(self, *words, code=0):
        env = os.environ | {"SAGA_ARCHIVE": self.dsn}
        done = sh(*SAGA, "-n", self.namespace, *words, check=False, env=env, errors="backslashreplace")
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def logs(self, run):
        """By step and direction."""

        async def work(source):
            uids = [one.uid for _, one in (await source.run(self.namespace, run)).with_descendants()]
            found = await source.logs(self.namespace, uids)
            return {(one.pod.step, one.pod.direction): await source.log(self.namespace, one.pod.uid) for one in found}

        return read(self.dsn, work)

    @contextmanager
    def outage(self):
        with self.server.away():
            self.metric("saga_archive_up", 0)
            yield
        self.metric("saga_archive_up", 1)
