"""The sagas, their runs, and what each must come to."""

import threading
from collections import Counter
from dataclasses import dataclass, field

from saga_operator.kube.api import CONNECTIONS
from tests.support.connections import finding
from tests.support.lab import BRIEF

# How many of each shape a deck holds. The short run of `make test` deals a whole deck.
DECK = {
    "plain": 4,
    "reply": 2,
    "locked": 4,
    "parent": 3,
    "job": 1,
    "objects": 5,
    "published": 4,
    "loop": 2,
    "branches": 2,
    "list": 2,
}
# The calls of a run itself.
STEPS = {
    "plain": ["a", "b", "c", "last"],
    "reply": ["a", "ask", "last"],
    "locked": ["a", "b", "last"],
    "parent": ["a", "last"],
    "job": ["work", "last"],
    "objects": ["a", "last"],
    "published": ["a", "b", "last"],
    "loop": ["a", "turn", "turn", "turn", "last"],
    "branches": ["a", "last"],
    "list": ["a", "last"],
}
CHILD_STEPS = ["x", "y"]
BRANCHES = {"left": CHILD_STEPS, "right": ["z"]}
COMMANDS, REPLIES = "commands", "replies"


@dataclass
class Case:
    name: str
    shape: str
    # `last` is rejected unless it is COMPLETED, and for FAILED so is the undo of `a`.
    end: str
    key: str | None = None
    items: list = field(default_factory=list)
    # If set, its first call is not answered until this is.
    gate: threading.Event | None = None

    @property
    def input(self):
        return {"key": self.key, "items": [{"id": item} for item in self.items]}

    @property
    def children(self):
        """The calls of each child, branch or item, by its ID."""
        return BRANCHES if self.shape == "branches" else dict.fromkeys(self.items, CHILD_STEPS)


def deal(rng):
    """Shapes without end."""
    deck = list(Counter(DECK).elements())
    while True:
        yield from rng.sample(deck, len(deck))


def draw(rng, name, shape):
    end = rng.choices(["COMPLETED", "COMPENSATED", "FAILED"], [5, 4, shape in ("plain", "published")])[0]
    key = f"key-{rng.randrange(3)}" if shape == "locked" else None
    return Case(name, shape, end, key, [str(n) for n in range(rng.randint(1, 3) * (shape in ("parent", "list")))])


def define(lab, story, broker):
    quick = {"backoff": "100ms", "max_backoff": "2s"}

    def http(id, **fields):
        undo = lab.http(f"undo-{id}") | {"retry": quick | {"attempts": 50}}
        return lab.http_step(id, BRIEF, compensation=undo, retry=quick, **fields)

    def job(effect):
        retry = {"attempts": 20, "backoff": "200ms", "max_backoff": "2s"}
        return lab.job(f"effect {effect}", pod={"terminationGracePeriodSeconds": 1}) | {"retry": retry}

    def published(id):
        def command(type):
            publish = {"connection": "bus", "topic": COMMANDS, "type": type}
            return {"publish": publish, "reply": {"success": "Done", "failure": "Declined"}}

        undo = command(f"undo-{id}") | {"retry": quick | {"attempts": 50}}
        return {"id": id, **command(id), "retry": quick, "compensation": undo}

    subscribe = [{"topic": broker.topic(REPLIES)}]
    broker.topic(COMMANDS)
    lab.create(CONNECTIONS, "bus", spec={"nats": {"servers": broker.servers, "subscribe": subscribe}})
    spawn = {"saga_name": "child", "saga_version": "1", "items_from": "$.input.items", "result_from": "$.input"}
    fan = {"id": "fan", "kind": "spawn_sagas", "spawn": spawn | {"parallelism": 2}}
    join = {"id": "all", "kind": "join_sagas", "join": {"spawn_step_id": "fan"}}
    loop = {"kind": "loop", "max_iterations": 5, "until": {"cel": "iteration == 2"}, "steps": [http("turn")]}
    both = {"kind": "parallel", "branches": {"left": [http("x"), http("y")], "right": [published("z")]}}
    each = {"kind": "for_each", "items": {"from": "$.input.items"}, "steps": [http("x"), published("y")]}
    lab.saga(*map(http, CHILD_STEPS), name="child")
    lab.saga(*map(http, STEPS["plain"]), name="plain")
    lab.saga(http("a"), http("ask", reply={"success": "Answered"}), http("last"), name="reply")
    lab.saga(*map(http, STEPS["locked"]), name="locked", lock={"from": "$.input.key"})
    lab.saga(http("a"), fan, join, http("last"), name="parent")
    lab.saga({"id": "work", **job("work"), "compensation": job("undo-work")}, http("last"), name="job")
    lab.saga(http("a"), *story.steps, http("last"), name="objects")
    lab.saga(published("a"), http("b"), published("last"), name="published")
    lab.saga(http("a"), {"id": "turns", **loop}, http("last"), name="loop")
    lab.saga(http("a"), {"id": "both", **both}, http("last"), name="branches")
    lab.saga(http("a"), {"id": "each", **each, "parallelism": 2}, http("last"), name="list")
    finding(lab, "bus")
