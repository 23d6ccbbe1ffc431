"""What must hold before an attempt is stored. The engine decides as if it did, and again if it does not."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from cachetools import TTLCache

from saga_operator.api import names
from saga_operator.api.bindings import SecretKey
from saga_operator.engine.commands import Send
from saga_operator.engine.facts import Facts, Hold
from saga_operator.executors.driver import Drivers
from saga_operator.executors.tasks import Task
from saga_operator.kube.api import EVENTS, ApiError
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.secrets import SecretError
from saga_operator.runtime.store.store import Store

CLOSING = Hold("OperatorStopping", "the next operator will send it")
# For how many seconds it is known what a compensation would find.
_FRESH = 2


class Preconditions:
    def __init__(self, store: Store, drivers: Drivers) -> None:
        self._store, self._drivers = store, drivers
        self._known: TTLCache[str, str] = TTLCache(2_000, _FRESH, lambda: asyncio.get_running_loop().time())

    async def amend(self, key: Key, facts: Facts, send: Send) -> Facts | None:
        """The facts with which to decide again, if these were not all that bears on `send`."""
        store, task = self._store, send.task
        if send.first and send.undo and (why := await self._missing(key.namespace, send.undo)):
            store.queue.add(key, _FRESH)
            return replace(facts, hold=Hold("UndoNotReady", f"not sent, as its compensation could not run: {why}"))
        driver = self._drivers[task.executor]
        if hold := driver.defer(key, send) or driver.reserve(key, task.spec):
            return replace(facts, hold=hold)
        if send.first and task.reply and task.reply.match:
            return replace(facts, last_event=await store.cluster.version(EVENTS, key.namespace))
        return None

    async def with_secrets(self, key: Key, facts: Facts, needs: Sequence[SecretKey]) -> Facts:
        wanted = {(one.name, one.key): one for one in needs}
        return replace(
            facts, secrets={**facts.secrets, **{at: await self._secret(key, one) for at, one in wanted.items()}}
        )

    async def _secret(self, key: Key, wanted: SecretKey) -> str | Hold:
        try:
            return (await self._store.secrets.read(key.namespace, wanted)).decode()
        except UnicodeDecodeError:
            why = f"key {wanted.key} of Secret {wanted.name} is not UTF-8 text"
        except (SecretError, ApiError) as error:
            why = str(error)
        # Nothing watches Secrets.
        self._store.queue.add(key, _FRESH)
        return Hold("SecretUnusable", why)

    async def _missing(self, namespace: str, undo: Task) -> str:
        key = names.digest(namespace, undo.spec)
        if (why := self._known.get(key)) is None:
            try:
                why = self._known[key] = await self._drivers[undo.executor].missing(namespace, undo.spec) or ""
            except ApiError as error:
                # Raised, it would keep the last step's result from being stored.
                why = f"the operator cannot tell whether what it needs is there: {error}"
        return why
