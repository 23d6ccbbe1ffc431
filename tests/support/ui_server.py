"""`saga ui` as a process, and the chart's account and policies for it."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial

import requests

from saga_operator.kube.api import Kind
from saga_operator.kube.client import path
from tests.support.chart import as_list, render
from tests.support.lab import SAGA, eventually, sh, unique

ROLE_BINDINGS = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
ROLES = Kind("rbac.authorization.k8s.io/v1", "Role", "roles")
SESSION_KEY = "not-random-but-long-enough-for-a-test"


def client():
    session = requests.Session()
    session.trust_env = False
    return session


@contextmanager
def process(*arguments, env=None):
    """Its log must hold no traceback."""
    command, env = [*SAGA, *map(str, arguments)], os.environ | (env or {})
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=env) as running,
    ):
        try:
            yield running
        finally:
            running.terminate()
            running.wait()
            log.seek(0)
            print(said := log.read())
        assert "Traceback" not in said


@contextmanager
def for_team(arguments, env, url):
    with process(*arguments, env=env) as running:

        def ready():
            assert running.poll() is None
            try:
                return client().get(f"{url}/readyz").ok
            except requests.ConnectionError:
                return False

        eventually(ready, "the UI to read its runs")
        yield running


class Installed:
    """The chart's objects for the UI and for people, in a lab's namespace. The Deployment is only rendered."""

    def __init__(self, lab, policies=True, **ui):
        self.lab, self.release = lab, unique("ui")
        ui = {"enabled": True, "url": "https://saga.example", "secretName": "s"} | ui
        ui.setdefault("oidc", {"issuer": "https://id.example", "clientId": "saga"})
        values = {"namespaces": [lab.namespace], "roles": {"aggregate": False}, "ui": ui}
        self._render = partial(render, release=self.release, namespace=lab.namespace, **values)
        self._objects = self._render("ui-rbac", "roles", *("policy-actions", "policy-runs") * policies)

    def __enter__(self):
        sh("kubectl", "apply", "-f-", input=as_list(self._objects))
        self.account = f"system:serviceaccount:{self.lab.namespace}:{self.release}-ui"
        self.kubeconfig = self.lab.kubeconfig(f"{self.release}-ui")
        eventually(lambda: self.may(self.account, "approve"), "the UI's role")
        reviews = {"group": "authorization.k8s.io", "resource": "subjectaccessreviews"}
        eventually(lambda: self.may(self.account, "create", **reviews), "the UI's right to ask")
        return self

    def __exit__(self, *_):
        sh("kubectl", "delete", "--ignore-not-found", "--wait=false", "-f-", input=as_list(self._objects))

    def arguments(self, port):
        """The Deployment's own."""
        (deployment,) = (one for one in self._render("ui") if one["kind"] == "Deployment")
        own = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        return [*own, f"--listen=127.0.0.1:{port}", f"--kubeconfig={self.kubeconfig}"]

    def may(self, user, verb, groups=(), **attributes):
        asked = {"namespace": self.lab.namespace, "group": "sagaoperator.dev", "resource": "sagaruns", "verb": verb}
        spec = {"user": user, "groups": list(groups), "resourceAttributes": asked | attributes}
        where = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.lab.admin.request("POST", where, {"spec": spec})["status"]["allowed"]

    def grant(self, subject, *roles, kind="User"):
        """Each role is the name of one of the chart's, or an RBAC rule. Gives a function that takes them away."""
        user, groups = (subject, ()) if kind == "User" else ("someone", (subject,))
        bindings = [unique("grant") for _ in roles]
        for name, role in zip(bindings, roles, strict=True):
            if isinstance(role, str):
                reference = {"kind": "ClusterRole", "name": f"{self.release}-{role}"}
            else:
                reference = {"kind": "Role", "name": self.lab.create(ROLES, name, rules=[role])["metadata"]["name"]}
            self.lab.create(ROLE_BINDINGS, name, roleRef=reference, subjects=[{"kind": kind, "name": subject}])
        # The API server learns of roles in order, and of bindings too. So once this one holds, all do.
        mark = unique("mark")
        self.lab.create(ROLES, mark, rules=[{"apiGroups": ["sagaoperator.dev"], "resources": ["*"], "verbs": [mark]}])
        subjects = [{"kind": kind, "name": subject}]
        self.lab.create(ROLE_BINDINGS, mark, roleRef={"kind": "Role", "name": mark}, subjects=subjects)
        eventually(lambda: self.may(user, mark, groups), f"the rights of {json.dumps(subject)}")

        def revoke():
            for name in (*bindings, mark):
                self.lab.admin.request("DELETE", path(ROLE_BINDINGS, self.lab.namespace, name))
            eventually(lambda: not self.may(user, mark, groups), f"the rights of {json.dumps(subject)} to go")

        return revoke
