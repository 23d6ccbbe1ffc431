"""Stores an event under a name that follows from its source and id, so that the API server refuses a second copy."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from saga_operator.api import names
from saga_operator.api.values import Object
from saga_operator.kube.api import EVENTS, ApiError

Create = Callable[[Object], Awaitable[object]]


class Stored(NamedTuple):
    name: str
    duplicate: bool


async def store(create: Create, namespace: str, spec: Object) -> Stored:
    return await _create(create, namespace, names.event_name(spec["source"], spec["id"]), spec)


async def store_copy(create: Create, namespace: str, spec: Object) -> Stored:
    """For a duplicate that may be mended. Only the operator can tell whether the first was refused."""
    return await _create(create, namespace, names.event_copy_name(spec), spec)


async def _create(create: Create, namespace: str, name: str, spec: Object) -> Stored:
    try:
        answer = await create(EVENTS.new(namespace, name) | {"spec": spec})
    except ApiError as error:
        if not error.exists:
            raise
        return Stored(name, duplicate=True)
    except ValueError:
        answer = {}
    # A proxy in front of the API server may answer 200 on its own.
    if not (isinstance(answer, dict) and answer.get("kind") == EVENTS.name):
        raise ApiError(0, "the answer did not come from an API server")
    return Stored(name, duplicate=False)
