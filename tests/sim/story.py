"""One seed: write sagas, start runs, let the faults strike, stop them, and see that everything ends truthfully."""

import asyncio
import logging
import random
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from saga_operator.engine.kinds import items
from saga_operator.executors.http import driver
from saga_operator.executors.http.driver import outages
from saga_operator.kube.api import RUNS
from tests.sim import clock
from tests.sim.model import ENDS, FANS, Model
from tests.sim.node import Node
from tests.sim.object_model import ObjectModel
from tests.sim.objects import NAMESPACE, Objects
from tests.sim.part_model import PartModel
from tests.sim.people_model import STARTER, PeopleModel
from tests.sim.replica import LATEST, Replica
from tests.sim.sagas import ITEM, Author
from tests.sim.server import Server
from tests.sim.steps import Steps
from tests.sim.trouble import WORLD, Trouble
from tests.sim.users import Users

_STORM = 90
_PATIENCE = 3000
_WRITES = 5000


@dataclass
class Verdict:
    seed: int
    broken: list
    seen: Counter


class _Crashes(logging.Handler):
    """The operator survives its own bugs and logs them. Here they are failures."""

    def __init__(self, broken):
        super().__init__()
        self._broken = broken

    def emit(self, record):
        if record.exc_info:
            self._broken.append("the operator raised: " + logging.Formatter().format(record))


class Story:
    def __init__(self, seed, focus):
        self.seed, self.random = seed, random.Random(seed)
        self.trouble = Trouble(self.random)
        if not self.trouble.gentle:
            self.trouble.chances |= {name: max(0.4, WORLD.get(name, 0)) for name in focus}
        changes_objects = "objects" in focus or (not focus and self.random.random() < 0.3)
        if not changes_objects:
            self.trouble.chances = {name: one for name, one in self.trouble.chances.items() if "paused" not in name}
        # A connection is looked at every few seconds, so only some seeds have one.
        focus = focus or ("published",) * (seed % 12 == 11)
        self.author = Author(self.random, self.trouble.dice, self.trouble.gentle, focus, changes_objects)
        self.server = Server()
        self.model = Model(
            self.server, self.author.sagas, lambda: set(self.trouble.struck) <= {"step fails"} and self._sure()
        )
        self.objects = Objects(self.server, self.trouble, self._names)
        ObjectModel(self.model, self.server, self.objects, self.trouble.struck.total)
        PartModel(self.model, self.server)
        PeopleModel(self.model, self.server)
        self.steps = Steps(self.server, self.model, self.trouble)
        self.node = Node(self.server, self.trouble.dice("node"), self.steps.launch)
        self.users = Users(self.server, self.node, self.model, self.steps, self.trouble)
        self.watch(self._count)
        self._writes = 0

    def watch(self, watcher):
        self.server.watchers.append(watcher)
        self.objects.server.watchers.append(watcher)

    def _names(self, obj):
        run = self.model.runs[obj["metadata"]["uid"]]
        return [
            run.fill(name) for name in self.author.names if name in str(run.saga) and (run.item or ITEM not in name)
        ]

    def _sure(self):
        # A stop can cut into a rejection, and nothing but a timeout or a cancel asks for one.
        return all(
            "timeout" not in saga and not any("join" in step or step.get("kind") in FANS for step in saga["steps"])
            for saga in self.author.sagas.values()
        )

    def _count(self, kind, old, new):
        self._writes += 1
        if self._writes == _WRITES:
            self.model.broken.append("a hot loop of writes")
            self.trouble.calm = True

    def _apply(self):
        ids = "abc"[: self.random.choice([1, 2, 2, 3])]
        triggered = self.random.random() < 0.12
        saga = self.author.saga(**{"trigger": {"event": "Placed", "key": "$.data.key"}} if triggered else {})
        unversioned = not triggered and self.author.keeps_older(saga)
        for kind, obj in self.author.objects:
            clock.later(0 if triggered else self.random.choice([0, 0, 0, 0, 0.3, 1]), self.server.create, kind, obj)
        # Several runs, wherever they have something to share.
        shares = any(word in str(self.author.sagas) for word in ("'lock'", "'shared"))
        for index in range(self.random.randint(2, 3) if shares else 1):
            when = 0.01 + self.random.random()
            given = {"items": [{"id": id} for id in self.random.sample(ids, len(ids))]}
            given["production"] = "true" if self.trouble.strikes("input of the wrong type") else True
            if triggered:
                clock.later(
                    when, lambda data=given | {"key": index // 2, "sent": index}: self.steps.emit("Placed", data=data)
                )
            else:
                spec = {"saga_name": saga, "input": given, "started_by": STARTER}
                spec |= {} if unversioned else {"saga_version": "1"}
                clock.later(when, self.server.create, RUNS, RUNS.new(NAMESPACE, f"run{index}") | {"spec": spec})

    async def tell(self):
        asyncio.get_running_loop().set_exception_handler(lambda _, context: self.model.broken.append(repr(context)))
        self._apply()
        two = self.trouble.strikes("second operator") or any("paused" in name for name in self.trouble.chances)
        replicas = [Replica(self.server, self.trouble, self.steps, self.objects) for _ in range(1 + two)]
        self.users.replicas = replicas
        quiet = 0
        while quiet < 2 + bool(self.author.names) and clock.elapsed() < _PATIENCE and not self.model.broken:
            # Longer than a request or a repeated event can be late. A change to an object can take two of these.
            await asyncio.sleep(LATEST + 9)
            over = self.model.runs and not self.model.unfinished() and not any(one.paused for one in replicas)
            quiet = quiet + 1 if over else 0
            if clock.elapsed() > _STORM:
                self.trouble.calm = True
                for replica in replicas[1:]:
                    replica.retire()
                self.users.abandon_what_is_stuck()
        self.trouble.calm = True
        if not self.model.broken:
            self.model.check_at_rest(self.trouble.gentle)
            self.model.require(self.model.runs, "an event was lost", None)
        for replica in replicas:
            replica.retire()


@contextmanager
def _outages(seed):
    """In some seeds, one failure makes retries take turns."""
    with ExitStack() as stack:
        if seed % 5 == 4:
            stack.enter_context(patch.object(outages, "_RUNS", 1))
            stack.enter_context(patch.object(driver, "_FEW_ATTEMPTS", 0))
        yield


def run_seed(seed, watcher=None, focus=()):
    """`focus` names faults that the seed has besides its own, and often.

    Or it names what most definitions then have: a feature that sagas.py gives to `_chance`, such as "children",
    "published" or "parts", or "objects" for Kubernetes steps, which no other focus has. With "delete", those after the
    first delete. With one of ROLES, they all change that object.
    """
    random.seed(seed)  # for the jitter of the operator's own retries
    story = Story(seed, focus)
    if watcher:
        story.watch(watcher)
    log = logging.getLogger("saga_operator")
    saved = log.handlers, log.propagate
    log.handlers, log.propagate = [_Crashes(story.model.broken)], False
    try:
        # So few items can then fill a list with those that wait for a person.
        with (
            patch("secrets.token_bytes", random.randbytes),
            patch.object(items, "_STUCK", 1 + seed % 3),
            _outages(seed),
        ):
            clock.simulate(story.tell())
    except clock.SpinningError:
        story.model.broken.append("a hot loop of passes")
    finally:
        log.handlers, log.propagate = saved
    ends = Counter(
        " ".join(filter(None, (run.status["phase"], run.status.get("error", {}).get("code"))))
        for run in story.model.runs.values()
        # One that was removed by force has no end.
        if "phase" in run.status and (run.status["phase"] in ENDS or not run.gone)
    )
    return Verdict(seed, story.model.broken, story.trouble.struck + ends)
