"""Which faults a seed has, and when they strike."""

from collections import Counter
from random import Random

# The chance at each opportunity, in a seed that has the fault at all.
OPERATOR = {
    "crash before a write": 0.04,
    "crash after a write": 0.04,
    "write refused": 0.08,
    "write lands but reports failure": 0.08,
    "write lands late": 0.05,
    "slow answer": 0.08,
    "slow change": 0.2,
    "read fails": 0.08,
    "watch stalls": 0.06,
    "watch misses an event": 0.06,
    "watch repeats an old event": 0.1,
    "event repeated": 0.5,
    "second operator": 1,
    "operator told to stop": 0.05,
    "operator paused": 0.02,
    "operator paused after a snapshot": 0.1,
    "receiver fails": 0.4,
    "receiver dead": 0.98,
    "poll fails": 0.3,
}
# These may change how a run ends. Those above may not.
WORLD = {
    "step fails": 0.3,
    "undo fails": 0.35,
    "pod evicted": 0.2,
    "pod removed": 0.2,
    "Job deleted": 0.2,
    "node dies": 0.1,
    "answer lost": 0.25,
    "proxy answers": 0.4,
    "second create refused": 0.7,
    "name taken": 0.5,
    "error under a 200": 0.5,
    "work fails later": 0.3,
    "input of the wrong type": 0.5,
    "quota": 0.15,
    "person acts": 0.12,
    "parts left to their run": 1,
    "run deleted": 0.06,
    "child removed": 0.05,
    "completed child removed": 0.2,
    "definition deleted": 0.05,
    "change refused": 0.12,
    "object never ready": 0.3,
    "object edited": 0.5,
    "field contested": 0.2,
    "object replaced": 0.2,
    "object deleted": 0.2,
    "keys lost": 0.1,
}


class Trouble:
    """Each purpose has dice of its own, so that a new fault, or one write more, leaves the rest of a seed as it was."""

    def __init__(self, random):
        self._seed, self._dice = random.random(), {}
        # For what befalls the steps, and for what befalls the operator.
        self.random, self.wire = self.dice("world"), self.dice("wire")
        self.gentle = random.random() < 0.15
        self.calm = False
        self.struck = Counter()
        # Each seed takes a few kinds: with all at once, no run would get far.
        self.chances = {name: chance for name, chance in OPERATOR.items() if self.dice(name).random() < 0.25}
        if not self.gentle:
            self.chances |= {name: chance for name, chance in WORLD.items() if self.dice(name).random() < 0.3}
            self.chances |= {"step fails": WORLD["step fails"]} if random.random() < 0.5 else {}

    def dice(self, purpose):
        if purpose not in self._dice:
            self._dice[purpose] = Random(f"{self._seed} {purpose}")
        return self._dice[purpose]

    def strikes(self, name):
        chance = self.chances.get(name)
        if chance is None or self.calm or self.dice(name).random() >= chance:
            return False
        self.struck[name] += 1
        return True

    def latency(self):
        return self.dice("latency").random() * 0.02
