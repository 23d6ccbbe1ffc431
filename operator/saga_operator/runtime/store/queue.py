"""The work queue: one pass per object at a time, and namespaces take turns."""

import asyncio
import sys
from collections import Counter, OrderedDict
from typing import NamedTuple

from saga_operator.api.values import Object
from saga_operator.kube.api import Kind

_CHORES = 4


class Key(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    # Drivers tell a run's notifications from its steps by this. All are served by the run's one pass.
    lane: int | None = None

    @property
    def whole(self) -> "Key":
        return self._replace(lane=None)

    @property
    def object(self) -> str:
        return f"{self.kind}/{self.name}"


def key_of(kind: Kind, obj: Object) -> Key:
    return Key(kind, sys.intern(obj["metadata"]["namespace"]), obj["metadata"]["name"])


class Queue:
    def __init__(self, share: int) -> None:
        """`share` is the most passes that one namespace may have under way."""
        self._share = share
        # For each namespace, its keys and since when they have been due.
        self._due: OrderedDict[str, OrderedDict[Key, float]] = OrderedDict()
        self._busy: dict[Key, bool] = {}  # whether it must run again
        self._load: Counter[str] = Counter()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._chores: OrderedDict[Key, None] = OrderedDict()
        self._chores_begun: set[Key] = set()
        self._idle: list[asyncio.Future[None]] = []

    @property
    def depth(self) -> int:
        return sum(map(len, self._due.values()))

    @property
    def chores(self) -> int:
        """How many wait for their turn by `add_when_idle`."""
        return len(self._chores)

    @property
    def lag(self) -> float:
        """How long the oldest key has been due."""
        now = asyncio.get_running_loop().time()
        return now - min((next(iter(keys.values())) for keys in self._due.values()), default=now)

    def add(self, key: Key, delay: float = 0) -> None:
        """Of several times asked for, the earliest counts. A pass must ask again for any later one."""
        loop = asyncio.get_running_loop()
        key = key if key.lane is None else key.whole
        if delay > 0:
            if (timer := self._timers.get(key)) is None or timer.when() > loop.time() + delay:
                self._cancel_timer(key)
                self._timers[key] = loop.call_later(delay, self._ring, key)
        elif key in self._busy:
            self._busy[key] = True
        else:
            self._due.setdefault(key.namespace, OrderedDict()).setdefault(key, loop.time())
            self._rouse()

    def add_when_idle(self, key: Key) -> None:
        """Only a few of these are due or under way at a time, so no other key waits behind many."""
        self._chores[key] = None
        self._begin_chores()

    def _begin_chores(self) -> None:
        while self._chores and len(self._chores_begun) < _CHORES:
            key, _ = self._chores.popitem(last=False)
            self._chores_begun.add(key)
            self.add(key)

    def add_if_busy(self, key: Key) -> None:
        if key in self._busy:
            self._busy[key] = True

    async def take(self) -> Key:
        while (namespace := next((name for name in self._due if self._load[name] < self._share), None)) is None:
            self._idle.append(asyncio.get_running_loop().create_future())
            await self._idle[-1]
        keys = self._due.pop(namespace)
        key, _ = keys.popitem(last=False)
        if keys:
            self._due[namespace] = keys
        self._cancel_timer(key)
        self._busy[key] = False
        self._load[namespace] += 1
        return key

    def done(self, key: Key) -> None:
        self._load[key.namespace] -= 1
        if not self._load[key.namespace]:
            del self._load[key.namespace]
        if self._busy.pop(key):
            self.add(key)
        if key in self._chores_begun:
            self._chores_begun.remove(key)
            self._begin_chores()

    def close(self) -> None:
        for key in list(self._timers):
            self._cancel_timer(key)

    def _ring(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)

    def _cancel_timer(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def _rouse(self) -> None:
        while self._idle:
            if not (worker := self._idle.pop()).done():
                worker.set_result(None)
                return
