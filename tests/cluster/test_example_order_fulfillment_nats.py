"""examples/order-fulfillment-nats: the same books, with NATS behind a Service of the namespace."""

from contextlib import closing

from saga_operator.api import names
from saga_operator.kube.api import CONNECTIONS, SERVICES
from tests.support import shop as example
from tests.support.brokers import Nats, Sent
from tests.support.connections import finding
from tests.support.lab import HOST, ROOT, eventually


def test_orders_are_placed_commanded_and_answered_through_nats(new_lab, tmp_path):
    lab, folder = new_lab(), ROOT / "examples/order-fulfillment-nats"
    with (
        Nats(tmp_path, host=HOST) as nats,
        closing(example.Shop(lab, None, tmp_path, folder, NATS_URL=f"nats://{nats.servers[0]}")) as shop,
    ):
        for name in example.SERVICES:
            (container,) = shop.objects["Deployment", name]["spec"]["template"]["spec"]["containers"]
            assert {"name": "NATS_URL", "value": "nats://nats:4222"} in container["env"]
        shop.open()
        assert "no Service nats" in finding(lab, "bus", "ServiceNotFound")
        lab.expose("nats", nats.port)
        lab.patch(SERVICES, "nats", {"spec": {"ports": shop.objects["Service", "nats"]["spec"]["ports"]}})
        orders = {"1": {}, "2": {"account": "empty"}, "3": {"country": "AQ"}}
        placed = [Sent(example.order_placed(order, **changes).body, {}) for order, changes in orders.items()]
        nats.send("events.web", Sent(b"junk", {}), *placed, *placed)
        ends = [lab.end(names.triggered_run_name("order-fulfillment", order)) for order in orders]
        assert [(end["phase"], end.get("error", {}).get("step_code")) for end in ends] == [
            ("COMPLETED", None),
            ("COMPENSATED", "INSUFFICIENT_FUNDS"),
            ("COMPENSATED", "NO_DELIVERY"),
        ]
        assert len(nats.all("commands.stock")) == 5
        assert (shop.books(), shop.said()) == ({"reserved": 2, "charged": 30, "confirmed": 1}, [])
        assert [one.body for one in nats.all("commands.dead")] == [b"junk"]
        eventually(lambda: lab.get("bus", CONNECTIONS)["status"].get("lag") == 0)
        assert lab.kubectl("get", "sagaconnections", "--no-headers").stdout.split()[:4] == ["bus", "True", "Ready", "0"]
        example.assert_undos_pass(lab, folder.name, " ".join(f"http://{HOST}:{port}/" for port in shop.ports.values()))
