"""Stores an event as its sender."""

from saga_operator.api.values import Object
from saga_operator.cloud_events import storing
from saga_operator.cloud_events.storing import Create, Stored
from saga_operator.kube.api import EVENTS
from saga_operator.kube.client import Client, path


async def store(client: Client, namespace: str, spec: Object, headers: Object | None = None) -> Stored:
    return await storing.store(_creating(client, namespace, headers), namespace, spec)


async def store_copy(client: Client, namespace: str, spec: Object, headers: Object | None = None) -> Stored:
    return await storing.store_copy(_creating(client, namespace, headers), namespace, spec)


def _creating(client: Client, namespace: str, headers: Object | None) -> Create:
    return lambda body: client.call("POST", path(EVENTS, namespace), body, headers)
