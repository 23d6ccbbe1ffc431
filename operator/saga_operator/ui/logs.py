"""The logs of a run's attempts."""

from dataclasses import dataclass

from saga_operator.api import names
from saga_operator.kube.api import PODS, created
from saga_operator.kube.client import Client, path
from saga_operator.sources.logs import AttemptPod, pod_selector

MOST_LINES, _MOST_BYTES = 10_000, 1_000_000


@dataclass(frozen=True)
class Attempt:
    # Names it to `Viewer.log`.
    id: str
    step: str
    iteration: int
    # `forward`, `verify` or `undo`.
    direction: str
    attempt: int
    ended: bool


@dataclass(frozen=True)
class Log:
    attempt: Attempt
    # As the step wrote it, control characters and all.
    text: str
    # Earlier lines were left out.
    cut: bool

    @classmethod
    def ending(cls, attempt: Attempt, data: bytes, lines: int) -> "Log":
        kept = b"\n".join(data.split(b"\n")[-lines - data.endswith(b"\n") :])[-_MOST_BYTES:]
        return cls(attempt, kept.decode(errors="replace"), len(kept) < len(data))


async def attempts(client: Client, namespace: str, run_uid: str) -> list[Attempt]:
    """Those whose pod has started and is still there, oldest first."""
    found = [one async for one in client.each(PODS, namespace, labels=pod_selector([run_uid]), cached=True)]
    pods = sorted(((created(one), AttemptPod.of(one)) for one in found), key=lambda one: (one[0], one[1].attempt))
    return [Attempt(p.name, p.step, p.iteration, p.direction, p.attempt, p.ended) for _, p in pods if p.started]


async def tail(client: Client, namespace: str, attempt: Attempt, lines: int) -> Log:
    query, data = {"container": names.STEP_CONTAINER, "tailLines": str(lines + 1)}, bytearray()
    async with client.request("GET", path(PODS, namespace, attempt.id) + "/log", query) as answer:
        # One line can be of any length.
        async for chunk in answer.content.iter_any():
            data += chunk
            del data[: -_MOST_BYTES - 1]
    return Log.ending(attempt, bytes(data), lines)
