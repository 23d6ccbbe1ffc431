"""One step, opened: what it was given, and its logs."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile

from saga_operator.api.codes import SagaError
from saga_operator.api.values import Object
from saga_operator.engine.facts import Facts, Run
from saga_operator.engine.passes import Pass
from saga_operator.expressions import bindings, defaults
from saga_operator.kube.api import ApiError
from saga_operator.ui.errors import NotFoundError, UnavailableError
from saga_operator.ui.logs import Attempt
from saga_operator.ui.viewer import Viewer
from saga_operator.view.run import RunView
from saga_operator.view.steps import StepView, is_superseded

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LINES, _MORE_LINES = 500, 10_000


@dataclass
class Given:
    values: Object = field(default_factory=dict)
    sensitive: list[str] = field(default_factory=list)
    # Those that had no value, which failed the step, or whose value a loop has dropped.
    unknown: list[str] = field(default_factory=list)


@dataclass
class Logs:
    attempts: list[Attempt] = field(default_factory=list)
    chosen: Attempt | None = None
    text: str = ""
    cut: bool = False
    why_none: str | None = None


def given(run: RunView, step: StepView) -> Given | None:
    """An input is not stored, but worked out again as it is for each attempt. No key is at hand to open anything."""
    planned, record, found = step.planned, step.record, Given()
    if not (run.plan and planned and record and step.forward and planned.inputs):
        return None
    facts = Facts(Run(run.name, run.namespace, run.uid, run.created, run.spec))
    context = Pass(run.plan, run.status, facts, datetime.now(UTC)).context(record)
    latest = {one.id: one for one in takewhile(lambda one: one is not record, run.status.steps)}
    gone = [("steps", one.id) for one in latest.values() if is_superseded(run.plan, one)]
    for name, binding in sorted(planned.inputs.items()):
        reads_dropped = any(one[: len(keys)] == keys[:2] for keys in bindings.reads(binding) for one in gone)
        if binding.secret or name in (planned.sealed_input or ()):
            found.sensitive.append(name)
        elif name not in (record.computed or {}) and (binding.computes or reads_dropped):
            found.unknown.append(name)
        else:
            try:
                stored = record.computed or {}
                found.values[name] = stored[name] if binding.computes else bindings.resolve(name, binding, context)
            except SagaError:
                found.unknown.append(name)
    filled = defaults.fill(planned.input_schema, found.values)
    found.values = {name: value for name, value in filled.items() if name not in (*found.sensitive, *found.unknown)}
    return found


async def logs(viewer: Viewer, run: RunView, step: StepView, wanted: str | None, *, more: bool) -> Logs | None:
    """Of the attempt that is `wanted`, or else of the newest. None for a step that can have no log."""
    has_job = not step.planned or run.status.undo_plan or any(task.job for task in step.planned.tasks)
    if not (step.record and step.record.commands and has_job):
        return None
    if (step.planned and step.planned.discreet) or step.record.sent or step.record.sealed_values:
        return Logs(why_none="The step handles sensitive values, and nothing masks a log. `saga logs` shows it.")
    if not await viewer.may_read_logs(run.namespace):
        return Logs(why_none="You may not read logs in this namespace.")
    found = Logs()
    try:
        every = await viewer.attempts(run.namespace, run.name, uid=run.uid)
        found.attempts = [one for one in every if (one.step, one.iteration) == (step.id, step.record.iteration)]
        if not found.attempts:
            return Logs(why_none="There is no log: its pod has not started, or has been removed.")
        found.chosen = next((one for one in found.attempts if one.id == wanted), found.attempts[-1])
        if found.chosen.missing:
            found.why_none = f"The archive does not have this log: {found.chosen.missing}"
            return found
        lines = _MORE_LINES if more else _LINES
        log = await viewer.log(run.namespace, run.name, found.chosen.id, uid=run.uid, lines=lines)
        found.text, found.cut = _TERMINAL_CODES.sub("", log.text), log.cut
    except (ApiError, NotFoundError, UnavailableError) as error:
        # A node that is away must not take the whole page with it.
        found.why_none = f"The log cannot be read: {error}"
    return found
