"""What the operator checks before it does any work."""

import socket

import pytest

from saga_operator.api import names
from saga_operator.runtime.process import preflight
from tests.support.lab import ROOT, SAGA, eventually, sh

DOCUMENT = f"/openapi/v3/apis/{names.API_VERSION}"


def test_it_waits_for_crds_that_are_missing_or_too_old_and_says_why(lab, replica):
    old = lab.admin.request("GET", DOCUMENT)
    fields = old["components"]["schemas"]["dev.sagaoperator.v1alpha1.SagaRun"]["properties"]
    del fields["spec"]["properties"]["parent"]["properties"]["depth"]
    fields["status"]["properties"]["phase"]["enum"].remove("FAILED")
    run, operator = lab.start(lab.saga(lab.http_step("a"))), replica()

    operator.proxy.intercept = lambda request: 404
    operator.start().unready("the cluster has no CRD for StepDefinition, SagaDefinition, SagaRun")
    operator.proxy.intercept = lambda request: old
    operator.unready("they lack SagaRun.spec.parent.depth, SagaRun.status.phase=FAILED; apply")
    assert operator.get("/healthz")[0] == 200
    assert {request.path for request in operator.proxy.requests} == {DOCUMENT}
    assert len(operator.lines(level="WARNING")) == 2

    operator.proxy.intercept = lambda request: None
    assert (lab.end(run)["phase"], lab.ledger.effects(run)) == ("COMPLETED", ["a"])


@pytest.mark.disruptive
def test_a_real_crd_that_lacks_a_field_holds_the_operator_until_it_is_upgraded(lab, replica):
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/x-kubernetes-preserve-unknown-fields"
    try:
        patch = f'[{{"op": "remove", "path": "{field}"}}]'
        sh("kubectl", "patch", "crd", f"sagaruns.{names.GROUP}", "--type=json", "-p", patch)
        eventually(lambda: preflight.misfit(lab.admin.request("GET", DOCUMENT)))
        run = lab.start(lab.saga(lab.http_step("a")))
        replica().start().unready("the CRDs are older than this operator: they lack SagaRun.status.*")
        assert "phase" not in lab.status(run)
    finally:
        sh("kubectl", "apply", "-f", ROOT / "crds")
    assert (lab.end(run)["phase"], lab.ledger.effects(run)) == ("COMPLETED", ["a"])


def test_a_port_in_use_is_one_line(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = sh(
            *SAGA, "operator", "--kubeconfig", lab.operator.kubeconfig, "--listen", address, check=False, timeout=120
        )
    assert (done.returncode, done.stderr) == (1, f"error: cannot listen on {address}: Address already in use\n")
