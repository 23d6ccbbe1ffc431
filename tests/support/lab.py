"""A namespace on the real cluster, with its own operator process under the chart's RBAC, and a ledger."""

import json
import os
import secrets
import ssl
import subprocess
import sys
import time
from base64 import b64decode
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlencode

import urllib3

from saga_operator.api.actions import ANSWERS
from saga_operator.kube.api import ACCOUNTS, ACTIONS, RUNS, SAGAS, SERVICES, Kind
from saga_operator.kube.client import path
from tests.support.ledger import Ledger

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/saga-operator"
SAGA = [sys.executable, "-m", "saga_operator"]
# The address at which pods reach the tests, and an image with busybox in it.
HOST = os.environ.get("SAGA_TEST_HOST", "10.88.0.1")
IMAGE = os.environ.get("SAGA_TEST_IMAGE", "busybox:stable")
# An `http.timeout` that a busy machine keeps, and that a test can wait out.
BRIEF = "10s"
ENDS = ("COMPLETED", "COMPENSATED", "FAILED")
SLICES = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")

# In a script, `effect NAME` writes to the ledger and prints its answer.
EFFECT = """effect() {
  wget -q -O- --header "Saga-Id: $SAGA_ID" --header "Idempotency-Key: $SAGA_COMMAND_ID" \\
    --header "Saga-Attempt: $SAGA_ATTEMPT" --header "Saga-Uncertain: ${SAGA_UNCERTAIN:-}" \\
    --post-data "${2:-${SAGA_INPUT:-null}}" "http://%s:%d/$1"
}
"""


def sh(*command, input=None, check=True, **options):
    done = subprocess.run([str(word) for word in command], input=input, text=True, capture_output=True, **options)
    assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done


def eventually(probe, what="", timeout=120):
    """The first true value of `probe`. The timeout only catches a hang; nothing is timed."""
    deadline, pause = time.monotonic() + timeout, 0.05
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what or probe}"
        time.sleep(pause)
        pause = min(0.4, pause * 1.5)
    return value


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(3)}"


def rule(resources, verbs="*", group="", **more):
    """An RBAC rule: `rule("deployments", "get patch", "apps")`."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split(), **more}


def prepare_cluster():
    assert os.environ.get("SAGA_TEST_CLUSTER"), "this changes the cluster that it runs on; start it through make"
    sh("kubectl", "apply", "-f", ROOT / "crds", "-f", ROOT / "tests/support/account.yaml")
    sh("kubectl", "wait", "--for=condition=Established", "-f", ROOT / "crds")


class RefusedError(Exception):
    """The API server said no."""


class Admin:
    """The API as the cluster's administrator: far cheaper than starting kubectl for each look."""

    def __init__(self):
        config = json.loads(sh("kubectl", "config", "view", "--raw", "--minify", "--flatten", "-o", "json").stdout)
        self.cluster = config["clusters"][0]["cluster"]
        tls = ssl.create_default_context(cadata=b64decode(self.cluster["certificate-authority-data"]).decode())
        # A handshake costs both sides more than a look does.
        self._pool = urllib3.PoolManager(ssl_context=tls, maxsize=32, retries=False, timeout=60)
        self.user = "system:serviceaccount:default:saga-tests"
        self._token = sh("kubectl", "create", "token", "saga-tests", "-n", "default", "--duration=6h").stdout.strip()

    def request(self, method, where, body=None, content=None):
        content = content or ("application/merge-patch+json" if method == "PATCH" else "application/json")
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content}
        data = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        try:
            response = self._pool.request(method, self.cluster["server"] + where, body=data, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(error) from error
        if response.status == 404 and method in ("GET", "DELETE"):
            return None
        if response.status >= 300:
            raise RefusedError(response.json()["message"])
        return response.json()


admin = cache(Admin)


def minor_version():
    """Of the cluster, and of the kubectl that goes with it."""
    return int(admin().request("GET", "/version")["minor"].rstrip("+"))


class Operator:
    """`saga operator` as a process."""

    def __init__(self, kubeconfig, flags, log):
        self.kubeconfig, self.flags, self.log = kubeconfig, list(flags), log
        self.env = {}
        self.process = None

    def start(self):
        command = [*SAGA, "operator", "--kubeconfig", str(self.kubeconfig), *self.flags]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None


class Lab:
    def __init__(self, folder, *flags, secrets_readable=True, impersonate=True):
        self.namespace, self.folder, self.admin = unique("test"), folder, admin()
        self.admin.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.ledger = Ledger(HOST)
        self._cluster_wide = []
        self.expose("ledger", self.ledger.port)
        values = {"namespaces": [self.namespace], "http": {"secretNamespaces": [self.namespace] * secrets_readable}}
        values["kubernetes"] = {"impersonate": impersonate}
        chart = ("helm", "template", "saga-operator", CHART, "-n", self.namespace, "-s", "templates/rbac.yaml", "-f-")
        self.kubectl("apply", "-f-", input=sh(*chart, input=json.dumps(values)).stdout)
        self.operator = Operator(
            self.kubeconfig("saga-operator"), ["-n", self.namespace, "--allow-tests", *flags], folder / "operator.log"
        )
        self.operator.start()

    def close(self):
        self.operator.kill()
        self.ledger.close()
        for run in self.list(RUNS):
            # The garbage collector may get there first.
            with suppress(RefusedError):
                if run["metadata"].get("finalizers"):
                    self.patch(RUNS, run["metadata"]["name"], {"metadata": {"finalizers": []}})
        self.kubectl("delete", "sagaruns,jobs", "--all", "--wait=false", check=False)
        self.admin.request("DELETE", f"/api/v1/namespaces/{self.namespace}")
        for where in self._cluster_wide:
            self.admin.request("DELETE", where)

    def account(self, name, *rules, cluster_rules=()):
        """Makes a ServiceAccount with these RBAC rules (see `rule`), and gives its name once they hold."""
        self.create(ACCOUNTS, name)
        subjects = [{"kind": "ServiceAccount", "namespace": self.namespace, "name": name}]
        grants = (("Role", self.namespace, name, rules), ("ClusterRole", None, unique(self.namespace), cluster_rules))
        for kind, namespace, role, granted in grants:
            if not granted:
                continue
            binding = {"roleRef": {"kind": kind, "name": role}, "subjects": subjects}
            for made, fields in ((kind, {"rules": list(granted)}), (f"{kind}Binding", binding)):
                rbac = Kind("rbac.authorization.k8s.io/v1", made, f"{made.lower()}s")
                self.admin.request("POST", path(rbac, namespace), rbac.new(namespace, role) | fields)
                if namespace is None:
                    self._cluster_wide.append(path(rbac, None, role))
            # A role's rules all come into force at once.
            eventually(partial(self._holds, name, namespace, granted[0]), f"the rights of {name}")
        return name

    def _holds(self, account, namespace, rule):
        resource, _, subresource = rule["resources"][0].partition("/")
        asked = {"group": rule["apiGroups"][0], "resource": resource, "subresource": subresource}
        asked |= {"verb": rule["verbs"][0], "namespace": namespace, "name": rule.get("resourceNames", [""])[0]}
        spec = {"user": f"system:serviceaccount:{self.namespace}:{account}", "resourceAttributes": asked}
        review = self.admin.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    def kubeconfig(self, account):
        """A kubeconfig for a ServiceAccount of this namespace."""
        where = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{account}/token"
        token = self.admin.request("POST", where, {"spec": {"expirationSeconds": 6 * 3600}})["status"]["token"]
        file = self.folder / f"{account}.kubeconfig"
        config = {
            "clusters": [{"name": "c", "cluster": self.admin.cluster}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": self.namespace}}],
            "current-context": "x",
        }
        file.write_text(json.dumps(config))
        return file

    def expose(self, name, port):
        """A Service on port 80 that leads to a server of the test's."""
        self.create(SERVICES, name, spec={"ports": [{"port": 80}]})
        self.create(
            SLICES,
            name,
            metadata={"labels": {"kubernetes.io/service-name": name}},
            addressType="IPv4",
            endpoints=[{"addresses": [HOST]}],
            ports=[{"name": "", "port": port}],
        )

    # Any object

    def kubectl(self, *words, **options):
        return sh("kubectl", "-n", self.namespace, *words, **options)

    def create(self, kind, name, metadata=None, **fields):
        body = kind.new(self.namespace, name, **metadata or {}) | fields
        return self.admin.request("POST", path(kind, self.namespace), body)

    def get(self, name, kind=RUNS):
        return self.admin.request("GET", path(kind, self.namespace, name))

    def list(self, kind, labels=""):
        return self.admin.request("GET", f"{path(kind, self.namespace)}?{urlencode({'labelSelector': labels})}")[
            "items"
        ]

    def patch(self, kind, name, changes):
        return self.admin.request("PATCH", path(kind, self.namespace, name), changes)

    def delete(self, name, kind=RUNS, cascade="Background"):
        return self.admin.request("DELETE", path(kind, self.namespace, name), {"propagationPolicy": cascade})

    # Steps whose effects go to the ledger

    def job(self, script, **fields):
        return {"job": {"image": IMAGE, "script": EFFECT % (HOST, self.ledger.port) + script, **fields}}

    def http(self, effect, **fields):
        return {
            "http": {"service": "ledger", "path": f"/{effect}", "timeout": "5m", **fields},
            "retry": {"backoff": "100ms"},
        }

    def job_step(self, id, script=None, undo=None, **fields):
        """By default its effect is `id`, and its undo's is `undo-<id>`."""
        quick = {"retry": {"backoff": "200ms"}}
        compensation = self.job(undo or f"effect undo-{id}") | quick
        return {
            "id": id,
            **self.job(script or f'effect {id} > "$SAGA_OUTPUT"'),
            **quick,
            "compensation": compensation,
        } | fields

    def http_step(self, id, patience="5m", **fields):
        """An undo waits out `patience` after a request whose end was not seen."""
        return {"id": id, **self.http(id, timeout=patience), "compensation": self.http(f"undo-{id}")} | fields

    # Sagas

    def saga(self, *steps, name=None, **spec):
        name = name or unique("saga")
        self.create(SAGAS, name, spec={"version": "1", "steps": list(steps)} | spec)
        return name

    def start(self, saga, input=None, name=None, version="1"):
        name = name or unique("run")
        self.create(RUNS, name, spec={"saga_name": saga, "saga_version": version, "input": input or {}})
        return name

    def status(self, run):
        return (self.get(run) or {}).get("status", {})

    def until(self, run, timeout=120, **wanted):
        """The status, once its fields have these values."""
        return self._wait(run, lambda status: wanted.items() <= status.items(), wanted, timeout)

    def end(self, run, timeout=120):
        return self._wait(run, lambda status: status.get("phase") in ENDS, "an end", timeout)

    def _wait(self, run, fits, wanted, timeout):
        def probe():
            return fits(status := self.status(run)) and status

        return eventually(probe, lambda: f"{wanted} of {run}: {json.dumps(self.status(run))}", timeout)

    def children(self, run):
        """The run's children, by item id."""
        found = self.list(RUNS, f"parent-trace-id={self.status(run)['trace_id']}")
        return {child["spec"]["parent"]["item_id"]: child["metadata"]["name"] for child in found}

    def act(self, run, action, **fields):
        """The action's status, once it is answered."""
        name = unique(action)
        self.create(ACTIONS, name, spec={"run": run, "action": action, "by": self.admin.user} | fields)

        def answered():
            status = self.get(name, ACTIONS)["status"]
            return status.get("phase") in ANSWERS and status

        return eventually(answered, f"an answer to {action}")
