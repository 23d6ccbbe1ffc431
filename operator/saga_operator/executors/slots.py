"""How many requests may be in flight to one service, how fast they may leave, and whose turn is next.

A run takes its slot before it stores the attempt. So one that only queues has none that a crash could put in doubt.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

# A slot is given this many seconds before its request may leave, which is time to store the attempt.
_EARLY = 0.25


@dataclass(frozen=True)
class Limit:
    namespace: str
    service: str
    at_once: int
    # The seconds from one departure to the next, and the rate that this comes from.
    gap: float = 0
    rate: str | None = None

    def __str__(self) -> str:
        if self.rate:
            return f"{self.service} takes {self.rate} requests, and {self.at_once} at once"
        return f"{self.at_once} requests to {self.service} are in flight"


@dataclass
class _Service:
    limit: Limit
    holders: set[Hashable] = field(default_factory=set)
    # The holders whose requests have still to leave.
    due: set[Hashable] = field(default_factory=set)
    waiting: dict[Hashable, Callable[[], None]] = field(default_factory=dict)
    last_departure: float = -math.inf
    door: asyncio.Lock = field(default_factory=asyncio.Lock)
    timer: asyncio.TimerHandle | None = None

    def pause(self) -> float:
        """Until the next request may leave."""
        return max(0, self.last_departure + self.limit.gap - asyncio.get_running_loop().time())

    def wait(self) -> float:
        """Until there is another slot. Infinite if that takes a holder's leaving or departure."""
        ahead = self.limit.gap * len(self.due)
        if len(self.holders) >= self.limit.at_once or ahead > _EARLY:
            return math.inf
        return self.pause() + ahead - _EARLY

    def give(self, holder: Hashable) -> None:
        self.holders.add(holder)
        self.due.add(holder)


class Slots:
    def __init__(self) -> None:
        self._services: dict[tuple[str, str], _Service] = {}
        self._wanted: dict[Hashable, _Service] = {}

    def take(self, holder: Hashable, limit: Limit, wake: Callable[[], None]) -> bool:
        """Whether it has a slot. If not, it is woken once one is kept for it."""
        name = limit.namespace, limit.service
        if self._wanted.get(holder) is not self._services.get(name):
            self.leave(holder)
        if (service := self._services.get(name)) is None:
            service = self._services[name] = _Service(limit)
        self._wanted[holder], service.limit = service, limit
        if holder not in service.holders and not service.waiting and service.wait() <= 0:
            service.give(holder)
        elif holder not in service.holders:
            service.waiting[holder] = wake
            self._admit(service)
        return holder in service.holders

    @asynccontextmanager
    async def turn(self, limit: Limit) -> AsyncIterator[Hashable]:
        """A slot for a request that needs no pass, such as a poll. Gives its holder."""
        given = asyncio.Event()
        try:
            if not self.take(given, limit, given.set):
                await given.wait()
            yield given
        finally:
            self.leave(given)

    async def depart(self, holder: Hashable) -> None:
        """Returns when its request may leave. Attempts take unequal times to store, so they are spaced again here."""
        if (service := self._wanted.get(holder)) is None:
            return
        async with service.door:
            if pause := service.pause():
                await asyncio.sleep(pause)
            service.last_departure = asyncio.get_running_loop().time()
        if holder in service.due:
            service.due.remove(holder)
            self._admit(service)

    def leave(self, holder: Hashable) -> None:
        if service := self._wanted.pop(holder, None):
            service.holders.discard(holder)
            service.due.discard(holder)
            service.waiting.pop(holder, None)
            self._admit(service)

    def most(self, holder: Hashable) -> int:
        """How many requests may be in flight to the service whose slot it has."""
        return service.limit.at_once if (service := self._wanted.get(holder)) else 1

    def adjust(self, limit: Limit) -> None:
        if service := self._services.get((limit.namespace, limit.service)):
            service.limit = limit
            self._admit(service)

    def _admit(self, service: _Service) -> None:
        if service.timer:
            service.timer.cancel()
        while service.waiting and service.wait() <= 0:
            first = next(iter(service.waiting))
            service.give(first)
            service.waiting.pop(first)()
        # One that nobody uses is remembered until its last departure no longer counts.
        wait = service.wait() if service.waiting else math.inf if service.holders else service.pause()
        if not (service.waiting or wait):
            del self._services[service.limit.namespace, service.limit.service]
        elif wait < math.inf:
            service.timer = asyncio.get_running_loop().call_later(max(wait, 0.001), self._admit, service)
