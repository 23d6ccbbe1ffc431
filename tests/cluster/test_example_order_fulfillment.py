"""examples/order-fulfillment: whatever happens to the events, stock and money add up."""

import urllib.error
import urllib.request
from contextlib import closing, suppress

import pytest

from saga_operator.api import names
from saga_operator.kube.api import EVENTS, SAGAS, SERVICES
from tests.support import shop as example
from tests.support.chart import OPERATOR_IMAGE, as_list, render
from tests.support.gateway import Gateway, token_of
from tests.support.lab import HOST, RefusedError, eventually, unique

SAGA = "order-fulfillment"
SOLD = {"reserved": 2, "charged": 30, "confirmed": 1}
NOTHING = {"reserved": 0, "charged": 0, "confirmed": 0}


@pytest.fixture(scope="session")
def _shop(_shared_lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with Gateway(folder) as gateway, closing(example.Shop(_shared_lab, gateway, folder)) as shop:
        yield shop


@pytest.fixture
def shop(_shop, lab):
    _shop.open()
    return _shop


def run_of(order):
    return names.triggered_run_name(SAGA, order)


def is_answered(lab, service, command):
    return lab.get(names.event_name(service, command), EVENTS)


def types(shop):
    return [call.headers["ce-type"] for call in shop.said()]


def test_it_runs_in_pods_behind_the_charts_gateway_and_passes_saga_test(new_lab):
    lab = new_lab()
    gateway = render("gateway", namespace=lab.namespace, image=OPERATOR_IMAGE, gateway={"enabled": True, "replicas": 1})
    lab.kubectl("apply", "-n", lab.namespace, "-f-", input=as_list(gateway + example.manifests(lab.namespace)))
    lab.kubectl("wait", "--for=condition=Available", "deployments", "--all", "--timeout=5m")
    address, *services = (
        lab.get(name, SERVICES)["spec"]["clusterIP"] for name in ("saga-operator-gateway", *example.SERVICES)
    )

    def place(message):
        headers = message.headers | {"Authorization": f"Bearer {token_of(lab, 'shop')}"}
        request = urllib.request.Request(f"http://{address}/namespaces/{lab.namespace}/events", message.body, headers)
        # The Service may lead nowhere yet.
        with suppress(ConnectionError, urllib.error.URLError):
            return urllib.request.urlopen(request, timeout=60).status == 202

    for order, account, phase in (("1", "full", "COMPLETED"), ("2", "empty", "COMPENSATED")):
        eventually(lambda order=order, account=account: place(example.order_placed(order, id=order, account=account)))
        assert lab.end(run_of(order))["phase"] == phase
        assert example.books(services) == SOLD
    example.assert_undos_pass(lab, "order-fulfillment")
    assert example.books(services) == SOLD


def test_the_saga_id_follows_from_the_trigger_and_a_duplicate_starts_no_second_saga(lab, shop):
    order = unique("order")
    event = shop.place(order, id=order)
    assert shop.place(order, id=order) == event
    again = shop.place(order)
    status = lab.end(run_of(order))
    assert (status["phase"], status["saga_id"]) == ("COMPLETED", f"{SAGA}:{order}")
    records = [
        eventually(lambda one=one: lab.get(one, EVENTS).get("status", {}).get("triggered")) for one in (event, again)
    ]
    assert sorted(record["outcome"] for (record,) in records) == ["Duplicate", "Started"]
    assert (shop.books(), types(shop)) == (SOLD, ["StockReserved", "PaymentTaken", "OrderConfirmed"])


def test_order_ids_that_differ_in_case_or_punctuation_are_different_orders(lab, shop):
    order = unique("order")
    orders = [order, order.upper(), order.replace("-", ".")]
    for one in orders:
        shop.place(one)
    assert [lab.end(run_of(one))["saga_id"] for one in orders] == [f"{SAGA}:{one}" for one in orders]
    assert shop.books() == {name: 3 * value for name, value in SOLD.items()}


def test_every_step_declares_its_command_events_timeout_and_compensation(lab, shop):
    spec = lab.get(SAGA, SAGAS)["spec"]
    assert spec["trigger"]["event"] == "OrderPlaced"
    for step in spec["steps"]:
        assert {"http", "timeout", "compensation"} <= step.keys() and {"success", "failure"} <= step["reply"].keys()

    del spec["steps"][1]["compensation"], spec["trigger"]
    try:
        name = lab.saga(*spec["steps"])
        said = eventually(lambda: lab.get(name, SAGAS).get("status", {}).get("conditions"))[0]["message"]
    except RefusedError as refusal:
        said = str(refusal)
    assert "compensation" in said


@pytest.mark.parametrize(
    ("changes", "code", "said"),
    [
        ({"count": 101}, "OUT_OF_STOCK", ["StockRejected"]),
        ({"account": "empty"}, "INSUFFICIENT_FUNDS", ["StockReserved", "PaymentDeclined", "StockReleased"]),
        (
            {"country": "AQ"},
            "NO_DELIVERY",
            ["StockReserved", "PaymentTaken", "OrderRefused", "PaymentRefunded", "StockReleased"],
        ),
    ],
)
def test_a_refusal_at_any_step_undoes_the_earlier_ones_in_reverse(lab, shop, changes, code, said):
    shop.place(order := unique("order"), **changes)
    status = lab.end(run_of(order))
    assert (status["phase"], status["error"]["step_code"]) == ("COMPENSATED", code)
    assert (shop.books(), types(shop)) == (NOTHING, said)


@pytest.mark.parametrize(("changes", "books", "answers"), [({}, SOLD, 3), ({"country": "AQ"}, NOTHING, 5)])
def test_events_redelivered_out_of_order_and_after_the_end_execute_nothing_again(lab, shop, changes, books, answers):
    def replay_newest_first(_call=None):
        for call in reversed(shop.said()):
            shop.deliver(call)
            shop.deliver(call, **{"ce-id": unique("renamed")})

    shop.route(replay_newest_first)
    shop.place(order := unique("order"), **changes)
    status = lab.end(run_of(order))
    replay_newest_first()
    last = shop.place(order, **changes)
    assert eventually(lambda: lab.get(last, EVENTS).get("status", {}).get("triggered"))[0]["outcome"] == "Duplicate"
    assert (lab.status(run_of(order)), shop.books(), len(shop.said())) == (status, books, answers)
    assert [step["forward"]["attempts"] for step in status["steps"]] == [1, 1, 1]


def test_an_order_and_each_answer_may_come_while_the_operator_is_down(lab, shop):
    shop.route(lambda call: None)
    lab.operator.kill()
    shop.place(order := unique("order"), account="empty")
    for type in ("StockReserved", "PaymentDeclined", "StockReleased"):
        lab.operator.start()
        (call,) = eventually(lambda type=type: shop.said(type))
        subject = call.headers["ce-subject"]
        eventually(lambda subject=subject: subject in lab.status(run_of(order)).get("message", ""), "the step to wait")
        lab.operator.kill()
        shop.deliver(call)
    lab.operator.start()
    assert (lab.end(run_of(order))["phase"], shop.books(), len(shop.said())) == ("COMPENSATED", NOTHING, 3)


def test_an_answer_may_come_before_its_step_waits(lab, shop):
    def hold_back_the_202(call):
        request = urllib.request.Request(
            f"http://{HOST}:{shop.ports['stock']}/reservations", call.body, dict(call.headers)
        )
        status = urllib.request.urlopen(request, timeout=60).status
        eventually(lambda: is_answered(lab, "stock", call.command_id))
        return status, b""

    # The same saga, but for a proxy before the stock service.
    lab.ledger.answer("reservations", hold_back_the_202)
    steps = lab.get(SAGA, SAGAS)["spec"]["steps"]
    steps[0]["http"]["service"] = "ledger"
    order = {"order_id": unique("order"), "item": "lamp", "count": 2, "account": "full", "amount": 30}
    assert (lab.end(lab.start(lab.saga(*steps), order))["phase"], shop.books()) == ("COMPLETED", SOLD)
    assert lab.ledger.effects() == ["reservations"]


def test_a_payment_whose_answer_is_lost_is_settled_by_verify_and_charged_once(lab, shop):
    shop.route(lambda call: call.headers["ce-type"] == "PaymentTaken" or shop.deliver(call))
    shop.place(order := unique("order"))
    status = lab.end(run_of(order))
    (lost,) = shop.said("PaymentTaken")
    assert (status["phase"], status["output"], shop.books()) == ("COMPLETED", lost.input, SOLD)
    assert status["steps"][1]["verify"]["attempts"] == 1


def test_a_refund_is_tried_until_its_service_is_back(lab, shop):
    def lose_payments(call):
        if call.headers["ce-type"] == "OrderRefused":
            shop.kill("payments")
        shop.deliver(call)

    shop.route(lose_payments)
    shop.place(order := unique("order"), country="AQ")
    lab.until(run := run_of(order), phase="COMPENSATING", current_step="take-payment", reason="Backoff")
    shop.start("payments")
    lab.until(run, phase="COMPENSATED")
    assert shop.books() == NOTHING


def test_a_service_dedupes_accepts_an_undo_of_nothing_and_refuses_what_follows_its_undo(lab, shop):
    def post(path, key, forward=""):
        headers = {"Idempotency-Key": key, "Saga-Forward-Command-Id": forward, "Content-Type": "application/json"}
        headers |= {"ce-specversion": "1.0", "ce-id": key, "ce-source": "test", "ce-type": "command"}
        url, body = f"http://{HOST}:{shop.ports['payments']}{path}", b'{"account": "full", "amount": 30}'
        try:
            return urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=60).status
        except urllib.error.HTTPError as error:
            return error.code

    charge, late, refund = unique("charge"), unique("late"), unique("refund")
    shop.route(lambda call: False)
    assert post("/charges", charge) == 202
    shop.kill("payments")
    shop.route(shop.deliver)
    shop.start("payments")
    assert (post("/charges", charge), shop.books()["charged"]) == (202, 30)
    eventually(lambda: is_answered(lab, "payments", charge), "the answer that the crash left in the outbox")

    assert (post("/refunds", unique("undo"), late), post("/charges", late)) == (202, 410)
    assert (post("/charges/find", "v", late), post("/charges/find", "v", charge)) == (404, 200)
    assert (post("/refunds", refund, charge), shop.books()) == (202, NOTHING)
    eventually(lambda: is_answered(lab, "payments", refund))
