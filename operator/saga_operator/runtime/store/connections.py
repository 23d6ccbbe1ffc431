"""The SagaConnections."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from saga_operator.api.connections import ConnectionSpec
from saga_operator.api.values import Object
from saga_operator.expressions.problems import from_validation
from saga_operator.kube.api import CONNECTIONS
from saga_operator.runtime.store.queue import Key, key_of
from saga_operator.runtime.store.tables import Entry, Shared, Table


@dataclass(frozen=True, eq=False)
class Connection:
    """One generation of one. What a driver files under it weakly is dropped when it changes or goes."""

    key: Key
    uid: str
    generation: int
    # Or why it cannot be read.
    spec: ConnectionSpec | str
    address: str = ""


class Connections(Table[Connection]):
    def __init__(self, shared: Shared) -> None:
        super().__init__(CONNECTIONS, shared)
        # The runs that are held back, and the connection whose change each has to hear of.
        self.waiting: dict[Key, Key] = {}
        self._addresses: dict[str, dict[str, str]] = {}

    def get(self, namespace: str, name: str) -> Connection | None:
        return entry.summary if (entry := self.entry(self.key(namespace, name))) else None

    def addresses(self, namespace: str) -> Mapping[str, str]:
        return self._addresses.get(namespace, {})

    def _summarise(self, obj: Object, before: Connection | None) -> Connection:
        key, uid, generation = key_of(CONNECTIONS, obj), obj["metadata"]["uid"], obj["metadata"]["generation"]
        if before and before.generation == generation:
            return before
        try:
            spec = ConnectionSpec.model_validate(obj["spec"])
            return Connection(key, uid, generation, spec, spec.address(key.namespace))
        except ValidationError as error:
            return Connection(key, uid, generation, str(from_validation(error)[0]))
        except ValueError:
            return Connection(key, uid, generation, "spec: its address is not a URL")

    def _in_use(self, summary: Connection) -> bool:
        return True

    def _wake(
        self, entry: Entry[Connection], old: Entry[Connection] | None, new: Entry[Connection] | None, own: bool
    ) -> None:
        key = entry.key
        if not own:
            self._queue.add(key)
        if old and new and old.summary is new.summary:
            return
        # A pass may still hold the last mapping.
        others = {name: address for name, address in self.addresses(key.namespace).items() if name != key.name}
        self._addresses[key.namespace] = others | (
            {key.name: new.summary.address} if new and new.summary.address else {}
        )
        if not self._addresses[key.namespace]:
            del self._addresses[key.namespace]
        self.wake_waiting(key)

    def wake_waiting(self, key: Key) -> None:
        for run in (run for run, awaited in self.waiting.items() if awaited == key):
            self._queue.add(run)
