"""Orders over NATS and over Kafka, while the operator is killed, the brokers and the API server restart, and messages
are repeated. SAGA_TEST_ORDERS sets how many go through each."""

import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from saga_operator.kube.api import CONNECTIONS, EVENTS, RUNS
from tests.support.brokers import Kafka, Nats
from tests.support.connections import finding
from tests.support.events import by_order, wait_for
from tests.support.lab import ROOT, eventually, sh

ORDERS = int(os.environ.get("SAGA_TEST_ORDERS", 20))
PATIENCE = 120 + ORDERS


def is_declined(order):
    return order % 4 == 3


class Shop:
    """A saga on one broker, and a service that keeps the contract and says everything twice."""

    def __init__(self, lab, bus):
        self.bus, self.events, self.commands = bus, bus.topic(), bus.topic()
        self.effects, self._answers = Counter(), {}
        lab.create(
            CONNECTIONS, bus.kind, spec={bus.kind: {"servers": bus.servers, "subscribe": [{"topic": self.events}]}}
        )

        def call(type):
            publish = {"connection": bus.kind, "topic": self.commands, "type": type, "timeout": "5s"}
            reply = {"success": self.type("Done"), "failure": self.type("Declined")}
            return {"publish": publish, "reply": reply, "timeout": "1h", "retry": {"max_backoff": "1s"}}

        given = {"with": {"order": {"from": "$.input.order"}}}
        lab.saga(
            wait_for(by_order(self.type("Noted")), timeout="1h"),
            {"id": "reserve", **given, **call("reserve"), "compensation": call("release")},
            {"id": "pay", **given, **call("pay"), "compensation": call("refund")},
            name=bus.kind,
            trigger={"event": self.type("Placed"), "key": "$.data.order"},
        )

    def type(self, name):
        return f"{self.bus.kind}.{name}"

    def place(self, orders):
        def event(order, turn):
            type = self.type("Noted" if turn else "Placed")
            return self.bus.event(type, {"order": order, "turn": turn}, str(order), id=f"{type}.{order}.{turn}")

        self.bus.send(self.events, *(event(order, turn) for turn in (0, 1, 0, 2, 1) for order in orders))

    def serve(self, stop):
        for batch in self.bus.follow(self.commands, stop):
            answers = [self._answer(command) for command in batch]
            if answers:
                self.bus.send(self.events, *answers, *answers[::2])

    def _answer(self, command):
        id, what, order = command.headers["Idempotency-Key"], self.bus.attribute(command, "type"), command.data["order"]
        if id not in self._answers:
            declined = what == "pay" and is_declined(order)
            self.effects[order, what] += not declined
            self._answers[id] = self.bus.event(self.type("Declined" if declined else "Done"), id=id, subject=id)
        return self._answers[id]

    def check(self, runs, events):
        own = [run for run in runs if run["spec"]["saga_name"] == self.bus.kind]
        ends = sorted((run["spec"]["input"]["order"], run["status"]["phase"]) for run in own)
        assert ends == [(order, "COMPENSATED" if is_declined(order) else "COMPLETED") for order in range(ORDERS)]
        expected = [
            (order, what) for order in range(ORDERS) for what in ("reserve", "release" if is_declined(order) else "pay")
        ]
        assert +self.effects == Counter(expected)
        assert {run["status"]["steps"][0]["output"]["data"]["turn"] for run in own} == {1}
        turns = {order: [] for order in range(ORDERS)}
        for event in sorted(
            events, key=lambda one: one["status"].get("stored_version", int(one["metadata"]["resourceVersion"]))
        ):
            if event["spec"]["type"] in (self.type("Placed"), self.type("Noted")):
                turns[event["spec"]["data"]["order"]].append(event["spec"]["data"]["turn"])
        assert turns == {order: [0, 1, 2] for order in range(ORDERS)}


@pytest.mark.disruptive
def test_each_order_has_one_run_and_a_true_end_and_its_messages_keep_their_order(new_lab, tmp_path):
    stop = threading.Event()
    with Nats(tmp_path) as nats, Kafka() as kafka, ThreadPoolExecutor() as pool:
        lab = new_lab(*(f"--allow-broker={server}" for bus in (nats, kafka) for server in bus.servers))
        shops = [Shop(lab, bus) for bus in (nats, kafka)]
        for shop in shops:
            finding(lab, shop.bus.kind)

        def kill_the_operator():
            lab.operator.kill()
            lab.operator.start()

        def restart_the_brokers():
            kafka.stop()
            nats.restart()
            kafka.start()

        def done():
            assert not any(service.done() and service.result() for service in services)
            return min(len(shop.effects) for shop in shops)

        faults = [
            kill_the_operator,
            restart_the_brokers,
            lambda: sh(ROOT / "hack/cluster.sh", "restart", "kube-apiserver"),
        ]
        faults += [kill_the_operator, restart_the_brokers, kill_the_operator] * (ORDERS >= 100)
        services = [pool.submit(shop.serve, stop) for shop in shops]
        try:
            for number, fault in enumerate(faults):
                orders, before = range(ORDERS)[number :: len(faults)], done()
                for shop in shops:
                    shop.place(orders[: len(orders) // 2])
                # Each fault finds commands under way, and messages that are being stored.
                eventually(lambda before=before: done() > before, "the first commands", PATIENCE)
                for shop in shops:
                    shop.place(orders[len(orders) // 2 :])
                fault()
            eventually(lambda: done() >= 2 * ORDERS, lambda: f"every command, and not {done()}", PATIENCE)
            eventually(lambda: all(run["status"].get("finished_at") for run in lab.list(RUNS)), "the ends", PATIENCE)
            for shop in shops:
                eventually(lambda shop=shop: lab.get(shop.bus.kind, CONNECTIONS)["status"].get("lag") == 0, "no lag")
        finally:
            stop.set()
        runs = lab.list(RUNS)
        events = [{"status": {}} | event for event in lab.list(EVENTS)]
        for shop in shops:
            shop.check(runs, events)
