"""The logs of a run's attempts."""

from collections.abc import Iterable
from dataclasses import dataclass

from saga_operator.api import names
from saga_operator.api.runs import RunStatus
from saga_operator.kube.api import PODS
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
    pod_uid: str = ""
    # Its pod is gone, and the archive has it: `cut` if not from its start, and `missing` says why not at all.
    archived: bool = False
    cut: bool = False
    missing: str | None = None

    @classmethod
    def of(cls, pod: AttemptPod, *, archived: bool = False, cut: bool = False, missing: str | None = None) -> "Attempt":
        return cls(
            pod.name, pod.step, pod.iteration, pod.direction, pod.attempt, pod.ended, pod.uid, archived, cut, missing
        )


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
        return cls(attempt, kept.decode(errors="replace"), attempt.cut or len(kept) < len(data))


async def attempts(client: Client, namespace: str, run_uid: str) -> list[Attempt]:
    """Those whose pod has started and is still there."""
    pods = [
        AttemptPod.of(one) async for one in client.each(PODS, namespace, labels=pod_selector([run_uid]), cached=True)
    ]
    return [Attempt.of(pod) for pod in pods if pod.started]


def in_order(attempts: Iterable[Attempt], status: RunStatus) -> list[Attempt]:
    """As they ran: the steps forwards, and then their undos backwards."""
    places = {(record.id, record.iteration): at for at, record in enumerate(status.steps)}

    def order(one: Attempt) -> tuple[object, ...]:
        at, undo = places.get((one.step, one.iteration), len(places)), one.direction == "undo"
        return undo, -at if undo else at, one.direction, one.attempt

    return sorted(attempts, key=order)


async def tail(client: Client, namespace: str, attempt: Attempt, lines: int) -> Log:
    query, data = {"container": names.STEP_CONTAINER, "tailLines": str(lines + 1)}, bytearray()
    async with client.request("GET", path(PODS, namespace, attempt.id) + "/log", query) as answer:
        # One line can be of any length.
        async for chunk in answer.content.iter_any():
            data += chunk
            del data[: -_MOST_BYTES - 1]
    return Log.ending(attempt, bytes(data), lines)
