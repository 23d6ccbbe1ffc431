"""When an endpoint fails for many runs in a row, their retries take turns, until it answers one of them.

This is known only in memory. After a restart each run tries once more by itself.
"""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

# So many runs must fail, with no answer in between.
_RUNS = 8
# Seconds from one turn to the next, and for which a failure is remembered when nobody waits.
_GAP, _MEMORY = 1, 120


@dataclass
class _Outage:
    failed: set[Hashable] = field(default_factory=set)
    last_failure: float = 0
    waiting: dict[Hashable, Callable[[], None]] = field(default_factory=dict)
    # Those that have a turn.
    trying: set[Hashable] = field(default_factory=set)
    timer: asyncio.TimerHandle | None = None


class Outages:
    def __init__(self) -> None:
        self._outages: dict[Hashable, _Outage] = {}
        self._places: dict[Hashable, _Outage] = {}

    def failed(self, endpoint: Hashable, run: Hashable, slots: int) -> None:
        self.leave(run)
        if (outage := self._outages.get(endpoint)) is None:
            outage = self._outages[endpoint] = _Outage()
            outage.timer = asyncio.get_running_loop().call_later(_GAP, self._tick, endpoint, slots)
        outage.last_failure = asyncio.get_running_loop().time()
        if len(outage.failed) < _RUNS:
            outage.failed.add(run)

    def answered(self, endpoint: Hashable) -> None:
        if outage := self._outages.pop(endpoint, None):
            assert outage.timer
            outage.timer.cancel()
            for wake in outage.waiting.values():
                wake()

    def may_retry(self, endpoint: Hashable, run: Hashable, wake: Callable[[], None]) -> bool:
        """If not, it is woken for its turn, or when the outage is over."""
        outage = self._outages.get(endpoint)
        if self._places.get(run) is not outage:
            self.leave(run)
        if outage is None or len(outage.failed) < _RUNS or run in outage.trying:
            return True
        self._places[run], outage.waiting[run] = outage, wake
        return False

    def leave(self, run: Hashable) -> None:
        if outage := self._places.pop(run, None):
            outage.waiting.pop(run, None)
            outage.trying.discard(run)

    def close(self) -> None:
        for endpoint in list(self._outages):
            self._outages[endpoint].waiting.clear()
            self.answered(endpoint)

    def _tick(self, endpoint: Hashable, slots: int) -> None:
        outage, loop = self._outages[endpoint], asyncio.get_running_loop()
        if not (outage.waiting or outage.trying) and loop.time() > outage.last_failure + _MEMORY:
            del self._outages[endpoint]
            return
        outage.timer = loop.call_later(_GAP, self._tick, endpoint, slots)
        # Retries that hang leave half of the service's slots to first attempts.
        if outage.waiting and len(outage.trying) < max(1, slots // 2):
            outage.trying.add(first := next(iter(outage.waiting)))
            outage.waiting.pop(first)()
