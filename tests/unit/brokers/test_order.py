"""Which events of a batch wait for which."""

import pytest

from saga_operator.brokers.base import Received
from saga_operator.plan.catalog import Catalog
from saga_operator.runtime.controllers.subscriptions.order import predecessors
from saga_operator.runtime.controllers.subscriptions.wanted import _named_in
from tests.support.manifests import saga

STEPS = {"reply": {"success": "Done"}}, {"reply": {"success": ["Noted"], "match": {}}}
TRIGGERS = {"Placed": {}, "Locking": {"lock": {"value": "one"}}}
SAGAS = [saga(*STEPS, trigger={"event": type, "key": "$.data.order"}, **more) for type, more in TRIGGERS.items()]


def event(type, order=None, key=None, partition=0, **spec):
    return Received("t", b"", {}, key, partition), {"source": "s", "type": type, "data": {"order": order}} | spec


@pytest.mark.parametrize(
    ("events", "waits"),
    [
        ([event("Placed", 1), event("Placed", 2), event("Placed", "1")], [[], [], [0]]),
        ([event("Placed", 1, b"k"), event("Done", key=b"other"), event("Placed", 2, b"k")], [[], [], [0]]),
        ([event("Placed", 1, id="same"), event("Placed", 2, id="same")], [[], [0]]),
        ([event("Done", subject="a"), event("Done", subject="b"), event("Noted", subject="a")], [[], [], [0]]),
        ([event("Placed", 1), event("Placed", 2), event("Noted"), event("Placed", 3)], [[], [], [0, 1], [2]]),
        ([event("Noted"), event("Done"), event("Noted"), event("Noted", partition=1)], [[], [], [0], []]),
        ([event("Locking", 1), event("Locking", 2), event("OfARunAlone")], [[], [0], [1]]),
    ],
)
def test_an_event_waits_for_those_that_it_could_affect(events, waits):
    events = [(message, {"id": str(place)} | spec) for place, (message, spec) in enumerate(events)]
    assert list(map(sorted, predecessors(events, _named_in(Catalog(SAGAS, 16))))) == waits
