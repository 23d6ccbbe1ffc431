"""What the runs call. The services are slow, fail now and then, and put every command in the ledger."""

import random
import threading
import time
from urllib.parse import unquote

from saga_operator.kube.api import EVENTS
from tests.chaos.patience import patiently
from tests.chaos.shapes import COMMANDS, REPLIES
from tests.support.ledger import Call

# In the ledger, the method of a command that came through the broker.
PUBLISH = "PUBLISH"


def _aside(work, *args, **options):
    threading.Thread(target=work, args=args, kwargs=options, daemon=True).start()


class Services:
    def __init__(self, lab, broker, seed):
        self.cases = {}
        self._lab, self._broker, self._seed, self._stop = lab, broker, seed, threading.Event()
        lab.ledger.answer(None, self._answer)
        _aside(self._read_commands)

    def close(self):
        self._stop.set()

    def _work(self, call):
        """Whether the command is refused, and this attempt's own dice."""
        rng = random.Random(f"{self._seed} {call.run} {call.name} {call.headers['Saga-Attempt']}")
        case = self.cases.get(call.run)
        if case and case.gate:
            case.gate.wait(600)
        time.sleep(rng.uniform(0, 0.4))
        refusals = ("last", "COMPENSATED"), ("last", "FAILED"), ("undo-a", "FAILED")
        return case and (call.name, case.end) in refusals, rng

    def _answer(self, call):
        refused, rng = self._work(call)
        if refused:
            return 422, {}
        if "work" not in call.name and rng.random() < 0.08:
            return rng.choice([(500, {}), (429, {}), None])
        if call.name == "ask":
            spec = {"id": call.command_id, "source": "chaos", "type": "Answered", "subject": call.command_id}
            _aside(patiently, self._lab.create, EVENTS, f"reply-{call.command_id}", spec=spec)
        return 200, {}

    def _read_commands(self):
        for batch in self._broker.follow(COMMANDS, self._stop):
            for sent in batch:
                name, run = self._broker.attribute(sent, "type"), unquote(sent.headers["Saga-Id"]).partition(":")[2]
                call = Call(name, run, PUBLISH, sent.headers, sent.body, time.time())
                self._lab.ledger.all.append(call)
                _aside(self._reply, call)

    def _reply(self, call):
        refused, rng = self._work(call)
        reply = self._broker.event("Declined" if refused else "Done", id=call.command_id, subject=call.command_id)
        self._broker.send(REPLIES, *[reply] * rng.choice([1, 1, 2]))
