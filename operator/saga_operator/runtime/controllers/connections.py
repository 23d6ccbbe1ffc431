"""Keeps the status of a connection."""

from datetime import datetime

from saga_operator.api.connections import ConnectionStatus
from saga_operator.api.values import Object, clip
from saga_operator.executors.driver import READY, Drivers, Finding
from saga_operator.runtime.conditions import condition
from saga_operator.runtime.store.brokers import Link
from saga_operator.runtime.store.connections import Connection
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store

# Nothing watches its Secrets and Services, so it is looked at again after so many seconds.
_SOONEST, _LATEST = 2, 60


async def reconcile(store: Store, drivers: Drivers, key: Key) -> None:
    entry = store.connections.entry(key)
    finding = await _examine(drivers, entry.summary) if entry else None
    # Whatever is to tell more brings its own pass, and so does a newer version of the object.
    if entry is None or finding is None or store.connections.entry(key) is not entry:
        return
    obj, now = entry.read(), store.now()
    ready = condition(obj, "Ready", finding == READY, finding.reason, clip(finding.message, 600), now)
    status = ConnectionStatus(observedGeneration=entry.summary.generation, conditions=[ready])
    if link := store.brokers.links.get(key):
        _describe(link, status, obj, now)
    else:
        # A mistake in the spec must not make its subscriptions forget when they began.
        known = ConnectionStatus.model_validate(obj.get("status", {})).subscriptions
        status.subscriptions = [one.model_copy(update={"lag": None}) for one in known if finding.reason == "Invalid"]
    if status.stored() != obj.get("status"):
        await store.connections.put_status(obj, status.stored())
    # What has only just gone wrong is the most likely to be mended.
    pause = _LATEST if finding == READY else (now - ready.lastTransitionTime).total_seconds() / 4
    store.queue.add(key, min(max(pause, _SOONEST), _LATEST))


def _describe(link: Link, status: ConnectionStatus, obj: Object, now: datetime) -> None:
    reason, message = (link.failure.reason, clip(str(link.failure), 600)) if link.failure else ("Connected", "")
    status.conditions.append(condition(obj, "Connected", link.failure is None, reason, message, now))
    status.subscriptions = [one.status for one in link.subscriptions]
    lags = [one.lag for one in status.subscriptions if one.lag is not None]
    status.lag = sum(lags) if lags and len(lags) == len(status.subscriptions) else None


async def _examine(drivers: Drivers, connection: Connection) -> Finding | None:
    if isinstance(connection.spec, str):
        return Finding("Invalid", connection.spec)
    for driver in drivers.values():
        if finding := await driver.examine(connection):
            return finding
    return None
