"""What the commands of a case that has gone wrong have said."""

from collections import deque
from collections.abc import Iterator
from contextlib import aclosing

from saga_operator.api.codes import Code
from saga_operator.api.commands import DIRECTIONS
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepRecord
from saga_operator.api.testing import Subject
from saga_operator.api.values import clip, compact
from saga_operator.kube.api import PODS, ApiError
from saga_operator.kube.client import Client
from saga_operator.kube.pod_logs import holds_secret
from saga_operator.sources.logs import AttemptPod, UnreadableLogError, log_lines, pod_selector
from saga_operator.view.run import RunView

_LINES, _MOST = 12, 40
_NAMES = {"forward": "step"}


async def of_case(client: Client, root: RunView, subject: Subject | None, step: str | None) -> list[str]:
    """Of the execution under test, or else of each of that step's; and of any at which a run has failed."""
    lines: list[str] = []
    for _, run in root.with_descendants():
        blamed = {one.step for one in (run.status.error, run.status.cause) if one and one.code != Code.CANCELLED}
        for record in run.status.steps:
            at = run.name, record.id, record.iteration
            is_subject = subject is not None and (subject.run, subject.id, subject.iteration) == at
            is_named = subject is None and record.id == (step or "").rpartition("/")[2]
            has_failed = record.id in blamed and (run.phase == Phase.FAILED or record.error)
            if is_subject or ((is_named or has_failed) and len(lines) < _MOST):
                lines += [*_commands(record), *await _pods(client, run, record)]
    return lines


def _commands(record: StepRecord) -> Iterator[str]:
    for direction in DIRECTIONS:
        if command := getattr(record, direction):
            end = command.last_error.message if command.last_error else "succeeded"
            if direction == "forward" and record.output and not command.last_error:
                end += f" with {clip(compact(record.output['data']), 200)}"
            times = f"{command.attempts} attempt{'s' * (command.attempts != 1)}"
            yield f"[{record.id} {_NAMES.get(direction, direction)}] " + (
                f"{times}: {end}" if command.attempts else "not sent"
            )


async def _pods(client: Client, run: RunView, record: StepRecord) -> list[str]:
    step = run.plan.by_id[record.id] if run.plan else None
    if step and not any(task.job for task in step.tasks):
        return []
    lines: list[str] = []
    try:
        found = [
            (AttemptPod.of(one), one) for one in await client.list(PODS, run.namespace, labels=pod_selector([run.uid]))
        ]
        for pod, stored in sorted(found, key=lambda one: (DIRECTIONS.index(one[0].direction), one[0].attempt)):
            if (pod.step, pod.iteration) != (record.id, record.iteration) or not pod.started:
                continue
            label = f"[{record.id} {_NAMES.get(pod.direction, pod.direction)} #{pod.attempt}]"
            if holds_secret(stored["spec"]):
                lines.append(f"{label} (the pod holds a Secret or a token; with --keep, `saga logs` shows its log)")
                continue
            last: deque[bytes] = deque(maxlen=_LINES)
            async with aclosing(log_lines(client, pod, following=False)) as log:
                async for text in log:
                    last.append(text)
            lines += [f"{label} {text.decode(errors='backslashreplace').rstrip()[:300]}" for text in last]
    except (ApiError, UnreadableLogError) as error:
        lines.append(f"[{record.id}] the log cannot be read: {error}")
    return lines
