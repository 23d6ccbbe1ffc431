"""A run and all its descendants, each decided by the pure engine, against steps that a test scripts."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from saga_operator.api.actions import ActionSpec
from saga_operator.api.commands import UnderWay
from saga_operator.api.runs import RunSpec, RunStatus
from saga_operator.api.sealing import KEY_BYTES, Keyring
from saga_operator.engine import family, links
from saga_operator.engine.commands import CreateChild, Send, Stop
from saga_operator.engine.decide import decide
from saga_operator.engine.facts import Action, Facts, Run
from saga_operator.executors.attempts import STOPPED, Answered, NotStarted, Running
from saga_operator.plan.formats import thaw
from tests.unit.engine.harness import START, UID, plan

KEYS = Keyring([b"k" * KEY_BYTES])
HANG = None


@dataclass
class Member:
    run: Run
    state: RunStatus = field(default_factory=RunStatus)
    send: Send | None = None
    stopped: bool = False
    wake: object = None
    written: int = 0


class Family:
    """`answer` is given "step/item" or "undo step/item". It gives a status, one with a body, or HANG."""

    def __init__(self, *steps, input=None, answer=lambda name: 200, facts=None, started_by=None, **spec):
        self.plan, self.answer, self.now, self.facts = (
            plan(*steps, **spec),
            answer,
            START,
            {"keys": KEYS} | (facts or {}),
        )
        self.plans, self.sends, self.most_at_once = {self.plan.revision: self.plan}, [], 0
        wanted = RunSpec(saga_name="saga", saga_version="1", input=input or {}, started_by=started_by)
        self.members = {"run": Member(Run("run", "space", UID, START, wanted))}
        # Why the API server refuses children.
        self.refusal = None
        # Children that are asked for do not appear.
        self.slow = False
        self.go()

    def go(self, answer=None):
        self.answer, due = answer or self.answer, dict.fromkeys(self.members)
        for _ in range(200_000):
            if not due:
                return self
            del due[name := next(iter(due))]
            due |= dict.fromkeys(self.once(self.members[name]) if name in self.members else ())
        raise AssertionError("the family never comes to rest")

    def once(self, member, actions=()):
        """Whom it wakes."""
        run, before, above = member.run, member.state, member.run.spec.parent
        row = above and self._row(member)
        if above and not (row and row.uid is not None):
            return []
        own = self.plans[row.plan] if above else self.plan
        names = [*family.rows(before), *family.without_rows(own, run, before)]
        facts = Facts(
            run,
            attempt=self._attempt(member),
            actions=actions,
            undo_plan=self.plans.get(family.undo_plan_of(before, row.order if row else None)),
            order=row.order if row else None,
            children={name: self._seen(name) for name in names},
            spawns={record.id: self.refusal for record in before.steps if self.refusal and links.uncommitted(record)},
        )
        self.decision = decision = decide(own, before, replace(facts, **self.facts), self.now)
        member.state, member.wake = decision.state, decision.wake
        member.written += len(decision.state.model_dump_json(exclude_defaults=True)) * decision.changed
        self.plans |= {one.revision: thaw(one.frozen) for one in decision.plans}
        for order in decision.commands:
            if isinstance(order, CreateChild) and not (self.refusal or self.slow):
                spec = RunSpec.model_validate(order.spec.model_dump(mode="json", exclude_defaults=True))
                self.members[order.name] = Member(Run(order.name, "space", f"uid-{order.name}", self.now, spec))
            elif isinstance(order, Send):
                member.send, member.stopped = order, False
                self.sends.append((self._name(member), order.payload.input))
                self.most_at_once = max(
                    self.most_at_once, sum(bool(one.state.attempts) for one in self.members.values())
                )
            member.stopped |= isinstance(order, Stop)
        woken = family.children_to_wake(family.rows(before), family.rows(member.state))
        if above and family.as_child("", before, is_part=True) != family.as_child("", member.state, is_part=True):
            woken.append(above.name)
        return woken + [run.name] * bool(
            decision.changed or (decision.commands and not self.slow) or decision.wake == self.now
        )

    def _row(self, member):
        parent = self.members[member.run.spec.parent.name].state
        return family.rows(parent).get(member.run.name) or (member.state.echo and family.filed_row(parent))

    def _seen(self, name):
        return family.as_child(one.run.uid, one.state, is_part=True) if (one := self.members.get(name)) else None

    def _name(self, member):
        item = member.run.spec.input.get("item") if member.run.spec.parent else None
        name = member.send.step + (f"/{item}" if item is not None else "")
        return f"{member.send.direction} {name}".removeprefix("forward ")

    def _attempt(self, member):
        if not isinstance(command := member.state.open_command, UnderWay):
            return None
        if (said := self.answer(self._name(member))) is HANG:
            return NotStarted(command.attempt, STOPPED) if member.stopped else Running(command.attempt)
        return Answered(command.attempt, *(said if isinstance(said, tuple) else (said, {})))

    def after(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.go()

    def do(self, verb, member=None, answer=None, plan=None, refused=None, **fields):
        member, self.answer = member or self.members["run"], answer or self.answer
        spec = ActionSpec(run=member.run.name, action=verb, by="alice", note="why", **fields)
        self.once(member, [Action(f"{verb}-{len(member.state.actions)}", self.now, spec, plan)])
        self.plans |= {plan.revision: plan} if plan else {}
        why = self.decision.answers[0].refusal
        assert refused in why if refused else why is None, why
        return self.go()

    def child(self, item_id):
        """The latest of that branch, list or index."""
        return [one for one in self.members.values() if one.run.spec.parent and one.run.spec.parent.item_id == item_id][
            -1
        ]

    def remove(self, item_id):
        del self.members[self.child(item_id).run.name]
        return self

    @property
    def state(self):
        return self.members["run"].state

    @property
    def at(self):
        return f"{self.state.phase} {self.state.reason}"

    @property
    def sent(self):
        return [name for name, _ in self.sends]

    def given(self, name):
        return next(given for sent, given in self.sends if sent == name)

    def output(self, step):
        return next(record for record in self.state.steps if record.id == step).output["data"]

    def __repr__(self):
        return f"<{self.at}: {self.state.message}; sent {self.sent[-20:]}>"


def saying(**codes):
    """`saying(b=422, undo_a_3=HANG)`; all else succeeds."""
    return lambda name: codes.get(name.replace(" ", "_").replace("/", "_"), 200)
