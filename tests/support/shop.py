"""examples/order-fulfillment with its services as processes, and a broker of the test's before the gateway."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import yaml
from cloudevents.core.bindings.http import HTTPMessage, to_structured_event
from cloudevents.core.v1.event import CloudEvent

from tests.support.chart import as_list
from tests.support.gateway import token_of
from tests.support.lab import HOST, ROOT, eventually, sh, unique
from tests.support.ledger import Ledger
from tests.support.servers import expose
from tests.support.shelf import all_cases, example_test

EXAMPLE = ROOT / "examples/order-fulfillment"
SERVICES = ("stock", "payments", "orders")


def manifests(namespace, example=EXAMPLE):
    """The example's objects, with it and the gateway both in this namespace."""
    text = sh("kubectl", "kustomize", example).stdout
    text = text.replace("namespace: shop", f"namespace: {namespace}").replace(".saga-system/", f".{namespace}/")
    return list(yaml.safe_load_all(text))


def order_placed(order_id, id=None, **changes):
    data = {"order_id": order_id, "item": "lamp", "count": 2, "account": "full", "amount": 30} | changes
    return to_structured_event(CloudEvent({"id": id or unique("id"), "source": "web", "type": "OrderPlaced"}, data))


def books(addresses):
    """Lamps, money and orders, as the services hold them."""
    stock, payments, orders = (json.load(urllib.request.urlopen(f"http://{one}/", timeout=60)) for one in addresses)
    reserved, charged = stock["reserved"].get("lamp", 0), payments["charged"].get("full", 0)
    assert stock["free"]["lamp"] + reserved == 100
    assert sum(payments["balance"].values()) + sum(payments["charged"].values()) == 1000
    return {"reserved": reserved, "charged": charged, "confirmed": len(orders["confirmed"])}


class Shop:
    def __init__(self, lab, gateway, folder, example=EXAMPLE, **env):
        self._env = env
        self.lab, self.gateway, self.folder = lab, gateway, folder
        self.objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in manifests(lab.namespace, example)}
        applied = [obj for (kind, _), obj in self.objects.items() if kind not in ("Deployment", "Service")]
        lab.kubectl("apply", "-f-", input=as_list(applied))
        for name, code in next(obj["data"] for obj in applied if obj["kind"] == "ConfigMap").items():
            (folder / name).write_text(code)
        self.token = token_of(lab, "shop")
        (folder / "token").write_text(self.token)
        self.broker = Ledger(HOST)
        self.processes, self.ports = {}, {}
        for name in SERVICES:
            self.start(name)
            expose(lab, self.ports[name], name)

    def start(self, name):
        (container,) = self.objects["Deployment", name]["spec"]["template"]["spec"]["containers"]
        log, script = self.folder / f"{name}.log", self.folder / Path(container["command"][1]).name
        env = {
            "DATA_DIR": str(self.folder),
            "TOKEN_FILE": str(self.folder / "token"),
            "EVENTS_URL": f"http://{HOST}:{self.broker.port}/events",
            "HOST": HOST,
            "PORT": str(self.ports.get(name, 0)),
        }
        with log.open("w") as output:
            self.processes[name] = subprocess.Popen(
                [sys.executable, script], env=os.environ | env | self._env, stderr=output
            )
        self.ports[name] = int(eventually(lambda: re.search(r"on port (\d+)", log.read_text()), log.read_text)[1])

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def close(self):
        for name in self.processes:
            self.kill(name)
        self.broker.close()

    def open(self):
        """Begin a test: the broker passes everything on, and the books count from here."""
        self.broker.reset()
        self.route(self.deliver)
        self._opening = self._books()

    def route(self, handle):
        """The broker gives each of the services' events to `handle`, and acknowledges it unless that says False."""
        self.broker.answer("events", lambda call: (503 if handle(call) is False else 202, b""))

    def deliver(self, call, **headers):
        kept = {key: value for key, value in call.headers.items() if key not in ("Host", "Content-Length")}
        self._send(None, HTTPMessage(kept | headers, call.body))

    def place(self, order_id, **changes):
        return self._send(self.token, order_placed(order_id, **changes))

    def _send(self, token, message):
        answer = self.gateway.send(self.lab.namespace, token, message)
        assert answer.status == 202, answer
        return answer.headers["Saga-Event"]

    def said(self, type=None):
        return [call for call in self.broker.all if type in (None, call.headers["ce-type"])]

    def _books(self):
        return books(f"{HOST}:{self.ports[name]}" for name in SERVICES)

    def books(self):
        return {name: value - self._opening[name] for name, value in self._books().items()}


def assert_undos_pass(lab, example, of=""):
    order = order_placed("tested").body
    done = example_test(lab, example, "-i", json.dumps(json.loads(order)["data"]), "--strict", of=of)
    assert done.passed == all_cases("reserve-stock", "take-payment", "confirm")
