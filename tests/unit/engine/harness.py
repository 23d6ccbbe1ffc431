"""One run, driven through the pure engine by a test that plays the clock, the cluster and the people."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

from saga_operator.api.actions import ActionSpec
from saga_operator.api.codes import Error
from saga_operator.api.commands import InCluster, Open, UnderWay
from saga_operator.api.phases import Phase
from saga_operator.api.records import Want
from saga_operator.api.runs import Echo, Parent, RunSpec, RunStatus
from saga_operator.engine import facts as observed
from saga_operator.engine.commands import CreateChild, Send
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Action, Child, Event, Facts, LockNews, Policy
from saga_operator.executors.attempts import (
    Answered,
    Broken,
    Running,
    Stopping,
)
from saga_operator.plan.catalog import Catalog
from saga_operator.view.children import all_links

START = datetime(2030, 1, 1, tzinfo=UTC)
UID = "01234567-89ab-cdef-0123-456789abcdef"
JOB = {"job": {"image": "i", "script": "s"}}
HTTP = {"http": {"service": "s"}}
_serial = count()


# Steps


def job(id, **fields):
    return {"id": id, **JOB, "compensation": JOB} | fields


def http(id, **fields):
    return {"id": id, **HTTP, "compensation": HTTP} | fields


def final(id, **fields):
    """A Job with no compensation: the pivot, or a step after it."""
    return {"id": id, **JOB} | fields


def pivot(id="pivot", **fields):
    return final(id, pivot=True, **fields)


def approval(id="ok", **fields):
    return {"id": id, "kind": "approval", "timeout": "1h"} | fields


def loop(*steps, until, max_iterations=3):
    return {"id": "loop", "kind": "loop", "steps": list(steps), "until": {"cel": until}} | {
        "max_iterations": max_iterations
    }


def spawn(**fields):
    where = {"saga_name": "child", "saga_version": "1", "items_from": "$.input.items", "result_from": "$.input"}
    return {"id": "fan", "kind": "spawn_sagas", "spawn": where | fields}


def join(timeout=None, **fields):
    return {"id": "all", "kind": "join_sagas", "join": {"spawn_step_id": "fan"} | fields, "timeout": timeout}


def given(**bindings):
    """A `with` block. A string is a path."""
    return {"with": {name: {"from": how} if isinstance(how, str) else how for name, how in bindings.items()}}


def items(ids):
    return {"items": [{"id": id} for id in ids]}


def parent(**fields):
    known = {"name": "mother", "uid": "u", "trace_id": "a" * 32, "root_trace_id": "b" * 32, "step": "fan", "depth": 1}
    return Parent(**known | {"item_id": "x", "start_idempotency_key": "c" * 64, "result_from": "$.input"} | fields)


def plan(*steps, name="saga", version="1", **spec):
    sagas = {"child": {"steps": [job("work")]}, name: {"steps": list(steps)} | spec}
    definitions = [
        {"kind": "SagaDefinition", "metadata": {"name": key}, "spec": {"version": version} | body}
        for key, body in sagas.items()
    ]
    verdict = Catalog(definitions, 256).saga(name, version)
    assert verdict.ready, verdict.message
    return verdict.plan


class Run:
    """Every method that reports something to the engine lets it decide, and returns the run."""

    def __init__(self, *steps, input=None, parent=None, facts=None, creates=True, started_by=None, **spec):
        self.plan = plan(*steps, **spec) if steps else None
        self.now, self.state, self.commands, self.wake = START, RunStatus(), [], None
        self.told = []
        # Whether the API server accepts the children that the engine asks for.
        self.creates = creates
        wanted = RunSpec(saga_name="saga", saga_version="1", input=input or {}, parent=parent, started_by=started_by)
        spawns = {step["id"]: plan(job("work"), name="child") for step in steps if "spawn" in step}
        self.facts = Facts(observed.Run("run", "space", UID, START, wanted), Policy(), spawns=spawns)
        self.tell(**facts or {})

    # Passes

    def once(self, **passing):
        """One pass, as the runtime makes it, checked for what must hold after any."""
        before = self.state.stored()
        decision = decide(self.plan, self.state, replace(self.facts, **passing), self.now)
        assert self.state.stored() == before, "decide changed its argument"
        assert decision.changed == (decision.state.stored() != before)
        self.state, self.wake = RunStatus.model_validate(decision.state.stored()), decision.wake
        assert sum(isinstance(command, Open) for record in self.state.steps for command in record.commands) <= 1
        self.commands += decision.commands
        self.told += [order for lane in decision.lanes.values() for order in lane.commands]
        asked = [order.name for order in decision.commands if isinstance(order, CreateChild)]
        if asked and self.creates:
            made = {name: Child(f"uid-{name}") for name in asked}
            self.facts, self.wake = replace(self.facts, children={**self.facts.children, **made}), self.now
        return decision

    def tell(self, **facts):
        """Change the facts, and make passes for as long as the engine asks for another at once."""
        if "lock_turn" in facts:
            facts["lock"] = LockNews(turn=facts.pop("lock_turn"))
        self.facts = replace(self.facts, **facts)
        for _ in range(10):
            attempt = self.facts.attempt
            if self.attempt and not (attempt and attempt.name == self.attempt):
                self.facts = replace(self.facts, attempt=Running(self.attempt))
            self.once()
            if self.wake != self.now:
                return self
        raise AssertionError("the engine never comes to rest")

    def become(self, **fields):
        return self.tell(run=replace(self.facts.run, **fields))

    def with_plan(self, plan):
        self.plan = plan
        return self.tell()

    # Time

    def away(self, seconds):
        """Time passes while the operator is down."""
        self.now += timedelta(seconds=seconds)
        return self

    def after(self, seconds):
        return self.away(seconds).tell()

    def sleep(self):
        """Until the time at which the engine asked to be woken."""
        self.now = self.wake
        return self.tell()

    @property
    def nap(self):
        return (self.wake - self.now).total_seconds()

    # Attempts

    def see(self, seen, *details, **fields):
        assert self.attempt, f"no attempt is under way: {self}"
        return self.tell(attempt=seen(self.attempt, *details, **fields))

    def answer(self, code, output=None, **fields):
        return self.see(Answered, code=code, output={} if output is None else output, **fields)

    def answers(self, *codes):
        """Answer attempts in turn, sitting out each backoff."""
        for code in codes:
            if not self.attempt:
                self.sleep()
            self.answer(code)
        return self

    def succeed(self, output=None):
        return self.answer(0 if isinstance(self.state.open_command, InCluster) else 200, output)

    def finish(self):
        """Every command from here on succeeds."""
        while self.attempt and not self.state.phase.terminal:
            self.succeed()
        return self

    def never_stops(self):
        return self.see(Stopping).after(340)

    def stopped(self):
        return self.see(Broken, "Stopped", "it was stopped")

    # Events, people, children and the parent

    def event(self, type, age=0, identity=None, **spec):
        event = Event(identity or f"event-{next(_serial)}", self.now - timedelta(seconds=age), {"type": type} | spec)
        order = len(self.facts.events) + 1
        return self.tell(events=[*self.facts.events, replace(event, order=order)], last_event=order)

    def ask(self, verb, age=0, uid=None, plan=None, **spec):
        """The refusal, if any. A refusal must change nothing."""
        wanted = ActionSpec(**{"run": "run", "action": verb, "by": "alice", "note": "why"} | spec)
        action = Action(uid or f"action-{next(_serial)}", self.now - timedelta(seconds=age), wanted, plan)
        unasked = decide(self.plan, self.state, self.facts, self.now)
        decision = self.once(actions=[action])
        (answer,) = decision.answers
        if answer.refusal:
            assert (decision.state, decision.commands) == (unasked.state, unasked.commands)
        elif plan:
            self.facts = replace(self.facts, undo_plan=plan)
        self.tell()
        return answer.refusal

    def do(self, verb, **fields):
        refusal = self.ask(verb, **fields)
        assert refusal is None, refusal
        return self

    def link(self, item):
        return next(link for link in all_links(self.state) if link.item_id == item)

    def child(self, ids, phase, reversible="possible", result=None, echo=None, **more):
        """These children, one a letter, have seen their rows and are in `phase`."""
        error = Error(code="STEP_REJECTED", message="no") if phase in ("COMPENSATED", "FAILED") else None
        more.setdefault("unsettled", phase == "FAILED")
        views = {
            link.name: Child(
                link.uid, Phase(phase), link.seq if echo is None else echo, error, result, reversible, **more
            )
            for link in map(self.link, ids)
        }
        return self.tell(children={**self.facts.children, **views})

    def remove(self, item, replacement=None):
        return self.tell(children={**self.facts.children, self.link(item).name: replacement})

    def order(self, want):
        return self.tell(order=Echo(seq=self.facts.order.seq + 1 if self.facts.order else 1, want=Want(want)))

    # What came of it

    @property
    def attempt(self):
        command = self.state.open_command
        return command.attempt if isinstance(command, UnderWay) else None

    @property
    def sends(self):
        return self.asked(Send)

    @property
    def sent(self):
        """Such as "a, b, verify b, undo a"."""
        return ", ".join(f"{send.direction} {send.step}".removeprefix("forward ") for send in self.sends)

    def asked(self, kind):
        return [order for order in self.commands if isinstance(order, kind)]

    @property
    def at(self):
        """The phase, and the error code or what the run waits for."""
        return f"{self.state.phase} {self.state.reason}"

    @property
    def history(self):
        return ", ".join(f"{entry.step} {entry.outcome}" for entry in self.state.compensation_history)

    @property
    def wants(self):
        return " ".join(link.want for link in all_links(self.state))

    def record(self, step):
        return next(record for record in reversed(self.state.steps) if record.id == step)

    def output(self, step):
        return self.record(step).output["data"]

    def __repr__(self):
        return f"<{self.at}: {self.state.message}; sent {self.sent}>"
