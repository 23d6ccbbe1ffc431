"""Each fault strikes while `anchor`, a run, is in the middle of a step, and lets that step go on."""

import signal
import threading
import time

from saga_operator.kube.api import PODS
from saga_operator.kube.client import path
from tests.chaos.patience import patiently
from tests.support.lab import ROOT, eventually, sh
from tests.support.replicas import PLURALS


def kill_operator(lab, operator, broker, anchor, rng):
    operator.kill()
    anchor.gate.set()
    operator.start()


def _restart(component, anchor):
    # The step answers while the API server is away, so the operator holds a result that it cannot store.
    release = threading.Timer(1, anchor.gate.set)
    release.start()
    sh(ROOT / "hack/cluster.sh", "restart", component, timeout=600)
    release.join()


def restart_api_server(lab, operator, broker, anchor, rng):
    _restart("kube-apiserver", anchor)


def restart_etcd(lab, operator, broker, anchor, rng):
    _restart("etcd", anchor)


def restart_broker(lab, operator, broker, anchor, rng):
    """It is frozen first, so that it dies with commands that it has not confirmed."""
    broker.process.send_signal(signal.SIGSTOP)
    anchor.gate.set()
    time.sleep(rng.uniform(0.4, 0.8))
    broker.restart()


def stall_watches(lab, operator, broker, anchor, rng):
    """What happens meanwhile is never delivered: the gap ends in 410."""
    proxy = operator.proxy
    proxy.stall(*PLURALS)
    eventually(lambda: proxy.watching("sagaruns"), "a watch to stall")
    anchor.gate.set()
    time.sleep(rng.uniform(2, 4))
    proxy.stall()
    proxy.fail_watches(*PLURALS)


def evict_pods(lab, operator, broker, anchor, rng):
    pods = [pod for pod in patiently(lab.list, PODS) if pod["status"]["phase"] in ("Pending", "Running")]
    assert pods, "there is no pod to evict"
    for pod in pods:
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        patiently(lab.admin.request, "POST", f"{path(PODS, lab.namespace, name)}/eviction", eviction)
    eventually(lambda: len(lab.ledger.calls(anchor.name)) > 1, "the evicted step's next attempt", timeout=300)
    anchor.gate.set()


# The shapes of anchor that a fault needs, if not any.
ANCHORS = {evict_pods: ["job"], restart_broker: ["branches"]}


def schedule(rng, rounds):
    for _ in range(rounds):
        rest = [kill_operator, kill_operator, restart_api_server, restart_etcd, restart_broker, stall_watches]
        yield from [evict_pods, *rng.sample(rest, len(rest))]
