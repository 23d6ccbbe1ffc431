"""examples/nightly, as it stands, against a service that keeps invoices."""

import pytest

from saga_operator.kube.api import SAGAS
from tests.support.examples import EXAMPLES
from tests.support.lab import eventually
from tests.support.shelf import all_cases, example_test

ACCOUNTS = [f"account-{number}" for number in range(100)]


@pytest.mark.parametrize(
    ("closed", "phase"), [(["account-7"], "COMPLETED"), (["account-7", "account-50"], "COMPENSATED")]
)
def test_a_night_stands_or_is_taken_back(new_lab, closed, phase):
    lab, invoices = new_lab(), set()

    def billing(call):
        account = call.name.rpartition("/")[2]
        if call.method == "GET":
            return 200, ACCOUNTS
        if account in closed:
            return 422, {"message": "the account is closed"}
        (invoices.add if call.method == "PUT" else invoices.discard)(account)
        return (200, {}) if call.method == "PUT" else (204, b"")

    lab.ledger.answer(None, billing)
    lab.expose("billing", lab.ledger.port)
    lab.kubectl("apply", "-f", EXAMPLES / "nightly")
    eventually(lambda: "schedule" in lab.get("nightly-invoices", SAGAS)["status"])
    status = lab.end(lab.start("nightly-invoices"))

    assert (status["phase"], invoices) == (phase, set(ACCOUNTS) - set(closed) if phase == "COMPLETED" else set())
    assert phase != "COMPLETED" or [one["item"] for one in status["output"]["invoices"]["failures"]] == closed


def test_its_undo_passes_saga_test(new_lab):
    lab, invoices = new_lab(), set()

    def billing(call):
        if call.method == "GET":
            return 200, sorted(invoices) if call.name == "invoices" else ACCOUNTS
        known = call.name in invoices
        (invoices.add if call.method == "PUT" else invoices.discard)(call.name)
        return (200, {}) if call.method == "PUT" else (204 if known else 404, b"")

    lab.ledger.answer(None, billing)
    lab.expose("billing", lab.ledger.port)
    done = example_test(lab, "nightly", of=f"http://{lab.ledger.host}:{lab.ledger.port}")
    assert done.passed == all_cases(nested=["invoice"]) and lab.list(SAGAS) == []
