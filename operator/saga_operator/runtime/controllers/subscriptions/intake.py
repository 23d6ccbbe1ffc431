"""Deals with each message of a batch: it is stored, let pass or set aside. Only then may it be acknowledged."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from saga_operator.api import names
from saga_operator.api.values import Object
from saga_operator.brokers.base import BATCH, Received
from saga_operator.brokers.events import Decoder
from saga_operator.cloud_events import storing
from saga_operator.cloud_events.messages import RefusedError
from saga_operator.kube.api import EVENTS, ApiError
from saga_operator.runtime.controllers.subscriptions.order import predecessors
from saga_operator.runtime.controllers.subscriptions.wanted import Wanted
from saga_operator.runtime.store.brokers import Progress
from saga_operator.runtime.store.store import Store

TRACEPARENT = f"{names.GROUP}/traceparent"
_AT_ONCE = 32


class Intake:
    def __init__(
        self,
        store: Store,
        namespace: str,
        decoder: Decoder,
        wanted: Wanted,
        progress: Progress,
        set_aside: Callable[[Received, str], Awaitable[None]],
        insist: Callable[[Callable[[], Awaitable[object]]], Awaitable[object]],
    ) -> None:
        """`insist` repeats a request to the API server until that has taken it."""
        self._store, self._namespace, self._decoder, self._wanted = store, namespace, decoder, wanted
        self._outcomes, self._set_aside, self._insist = progress.outcomes, set_aside, insist
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def take(self, batch: list[Received]) -> None:
        named = [self._decoder.type_of(message) for message in batch]
        if not self._wanted.known().used.issuperset(filter(None, named)):
            await self._insist(partial(self._wanted.confirmed, hurry=len(batch) >= BATCH // 2))
        types, events = self._wanted.known(), []
        for message, name in zip(batch, named, strict=True):
            if name and name not in types.used:
                self._outcomes["unused"] += 1
                continue
            try:
                events.append((message, self._decoder.spec_of(message)))
            except RefusedError as refusal:
                await self._set_aside(message, str(refusal))
        async with asyncio.TaskGroup() as tasks:
            puts: list[asyncio.Task[None]] = []
            for (message, spec), earlier in zip(events, predecessors(events, types), strict=True):
                puts.append(tasks.create_task(self._after([puts[one] for one in earlier], message, spec)))

    async def _after(self, earlier: list[asyncio.Task[None]], message: Received, spec: Object) -> None:
        for task in earlier:
            await task
        async with self._slots:
            await self._insist(partial(self._put, message, spec))

    async def _put(self, message: Received, spec: Object) -> None:
        if self._store.events.has_seen(self._namespace, spec):
            self._outcomes["repeated"] += 1
            return
        create = partial(self._create, message)
        try:
            # The watch brings it to the store, so that it is not seen before an earlier one from elsewhere.
            stored = await storing.store(create, self._namespace, spec)
            first = await self._store.cluster.get(EVENTS, self._namespace, stored.name) if stored.duplicate else None
            if first and first["spec"] != spec:
                stored = await storing.store_copy(create, self._namespace, spec)
        except ApiError as error:
            if not (error.invalid or error.too_large):
                raise
            await self._set_aside(message, f"the API server refuses it: {error.message}")
        else:
            self._outcomes["repeated" if stored.duplicate else "stored"] += 1

    async def _create(self, message: Received, body: Object) -> Object:
        if traceparent := self._decoder.traceparent(message):
            body["metadata"]["annotations"] = {TRACEPARENT: traceparent}
        return await self._store.cluster.create(EVENTS, body)
