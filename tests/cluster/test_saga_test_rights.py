"""A fault, or an approval by `spec.test`, takes both the namespace's label and the verb, under the chart's roles."""

import json

import pytest

from saga_operator.api import names
from saga_operator.kube.api import RUNS
from tests.support.chart import as_list, render
from tests.support.lab import eventually, sh, unique
from tests.support.objects import PAUSE
from tests.support.shelf import Shelf, all_cases, definition, for_tests, saga_test, write

ACCOUNTS = {"staff": ("author", "runner", "approver"), "tester": ("tester",), "writer": ("author", "tester")}


@pytest.fixture
def guarded(new_lab):
    lab, release = new_lab(), unique("tests")
    templates = ("roles", "policy-tests", "policy-runs", "policy-actions")
    objects = as_list(render(*templates, release=release, namespaces=[lab.namespace], roles={"aggregate": False}))
    sh("kubectl", "apply", "-f-", input=objects)
    try:
        for name, roles in ACCOUNTS.items():
            account = f"--serviceaccount={lab.namespace}:{lab.account(name)}"
            for role in roles:
                lab.kubectl("create", "rolebinding", f"{name}-{role}", f"--clusterrole={release}-{role}", account)
        eventually(lambda: 'verb "test"' in create(lab, "staff", "x", {"test": {}}, "--dry-run=server").stderr)
        yield lab
    finally:
        sh("kubectl", "delete", "-f-", input=objects)


def kubectl(lab, account, *words, **options):
    return lab.kubectl(f"--as=system:serviceaccount:{lab.namespace}:{account}", *words, check=False, **options)


def create(lab, account, name, spec, *flags, **metadata):
    body = RUNS.new(lab.namespace, name, **metadata) | {"spec": {"saga_name": "tenant"} | spec}
    return kubectl(lab, account, "create", "-f-", *flags, input=json.dumps(body))


def test_it_takes_both(guarded):
    lab, shelf = guarded, Shelf(guarded)
    steps = (PAUSE, shelf.step("a"))
    lab.saga(*steps, name="tenant")
    file = write(lab, definition(*steps))
    staff, tester, writer = (("--kubeconfig", lab.kubeconfig(name)) for name in ACCOUNTS)

    assert "not labelled for tests" in saga_test(lab, *tester, code=1).out
    assert "Forbidden" in kubectl(lab, "tester", "label", "namespace", lab.namespace, f"{names.TEST}=true").stderr
    create(lab, "tester", "own-label", {"test": {"to_the_end": True}}, labels={names.TEST: "true"})
    assert lab.end("own-label")["completed_steps"] == []

    for_tests(lab)
    assert 'lacks the RBAC verb "test"' in saga_test(lab, *staff, code=1).out
    marks = {names.TEST_PROGRESS: '{"struck": true}', names.TEST_PROBED: "before"}
    create(lab, "staff", "marked", {}, labels={names.TEST: "true"}, annotations=marks)
    lab.until("marked", reason="AwaitingApproval")
    later = kubectl(lab, "staff", "patch", "sagarun", "marked", "--type=merge", "-p", '{"spec": {"test": {}}}')
    assert "a run cannot be changed" in later.stderr
    assert "may not create sagadefinitions" in saga_test(lab, *tester, file, code=1).out
    assert lab.ledger.all == []

    assert saga_test(lab, *tester, "--probe", shelf.probe).passed == all_cases("a")
    shelf.flaws["a"] = "fails the second time"
    assert saga_test(lab, *writer, file, "--step", "a", "--case", "undone-twice", code=1).bad == [("a", "undone-twice")]
    assert lab.status("marked")["reason"] == "AwaitingApproval"
    assert sorted(run["metadata"]["name"] for run in lab.list(RUNS)) == ["marked", "own-label"]


def test_an_operator_without_the_policy_runs_no_test(lab):
    (deployment,) = [one for one in render("operator", policies={"tests": False}) if one["kind"] == "Deployment"]
    assert "--allow-tests" not in deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    for_tests(lab)
    lab.operator.kill()
    lab.operator.flags.remove("--allow-tests")
    try:
        lab.operator.start()
        assert "runs no tests" in saga_test(lab, write(lab, definition(PAUSE, Shelf(lab).step("a"))), code=1).out
    finally:
        lab.operator.kill()
        lab.operator.flags.append("--allow-tests")
    assert lab.ledger.all == []
