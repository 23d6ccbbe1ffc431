"""The page that `saga status` prints."""

from datetime import datetime
from typing import NamedTuple

from rich.text import Text

from saga_operator.api.codes import Code, Error
from saga_operator.api.phases import Phase
from saga_operator.api.records import FATES
from saga_operator.cli.render import approvals, timeline, tree
from saga_operator.cli.render.objects import as_json
from saga_operator.cli.render.output import columns, line
from saga_operator.cli.render.text import one_line, wrapped
from saga_operator.view import inputs, wording
from saga_operator.view.actions import Offer
from saga_operator.view.brief import phase_colour
from saga_operator.view.history import rows as history_of
from saga_operator.view.marks import said
from saga_operator.view.run import RunView
from saga_operator.view.steps import StepState
from saga_operator.view.tree import Tree

# With these, the note of the undo that failed is the run's message.
_UNDO_FAILURES = (
    Code.COMPENSATION_FAILED,
    Code.UNDO_INPUT_MISSING,
    Code.UNDO_CONFLICT,
    Code.CONNECTION_CHANGED,
    Code.CHILD_NEEDS_ATTENTION,
)
_OUTCOME_COLOURS = {"delivered": "green", "pending": "yellow", "undelivered": "red"}


class Page(NamedTuple):
    lines: list[Text]
    # The last line whose step or child is at work.
    at_work: int | None

    def fitted(self, height: int) -> list[Text]:
        """A page taller than the screen keeps its first lines and the part where the work is."""
        lines = self.lines
        if len(lines) <= height or height < 6:
            return lines[:height]
        room = height - 4
        start = max(2, min((self.at_work or len(lines)) - room // 2, len(lines) - room))
        gap = line(("…", "dim"))
        return [*lines[:2], *[gap] * (start > 2), *lines[start : start + room], *[gap] * (start + room < len(lines))]


def page(
    run: RunView,
    now: datetime,
    *,
    width: int | None = None,
    everything: bool = False,
    history: bool = True,
    warning: str | None = None,
) -> Page:
    heading = [verdict(run, now), *([line((one_line(warning), "bold red"))] if warning else []), *_fields(run, width)]
    steps, at_work = tree.lines(Tree(run, now, everything), width)
    parts = [
        heading,
        steps,
        _history(run) if history else [],
        _effects(run),
        _notifications(run),
        *_commands(run, width),
    ]
    lines = [one for part in parts if part for one in (Text(), *part)][1:]
    return Page(lines, None if at_work is None else len(heading) + 1 + at_work)


def verdict(run: RunView, now: datetime) -> Text:
    return line(
        (run.name, "bold"),
        "  ",
        (run.phase, f"bold {phase_colour(run.phase, run.summary.not_ready)}"),
        "  " + wording.how_long(run, now),
    )


def ending(run: RunView, now: datetime) -> Text:
    """The one line of `saga wait`."""
    status = run.status
    if status.error:
        remark = _in_full(status.error)
    elif run.summary.not_ready:
        remark = run.summary.why
    else:
        remark = f"children: {status.children}" if status.children else ""
    if doubt := wording.resent(status):
        remark = f"{remark} ({doubt})".lstrip()
    return verdict(run, now) + line(f"  {one_line(remark)}")


def _fields(run: RunView, width: int | None) -> list[Text]:
    status, summary, parent = run.status, run.summary, run.spec.parent
    starter = None if run.spec.scheduled_at else run.spec.started_by
    at_list = any(child.part == "list" and not child.summary.ended for child in run.child_runs.values())
    given = inputs.of(run)
    fields = {
        "Saga": f"{summary.saga} {summary.version}".rstrip() + f", in namespace {run.namespace}",
        "Parent": parent and f"{parent.name}, {wording.role(parent)}",
        "Due": run.spec.scheduled_at and f"{run.spec.scheduled_at:%Y-%m-%d %H:%M:%S} UTC, by its schedule",
        "Started": status.started_at
        and f"{status.started_at:%Y-%m-%d %H:%M:%S} UTC" + f", by {starter}" * bool(starter),
        "ID": run.spec.trigger and summary.saga_id,
        "Trace": status.trace_id,
        "Labels": ", ".join(f"{name}={text}" for name, text in run.own_labels.items()) or None,
        "Input": bool(given.input) and _short(as_json(given.input)) + f" ({given.lacks})" * bool(given.lacks),
        "Item": given.item and _short(as_json(given.item[1])),
        "Lock": status.lock and status.lock.held and status.lock.key,
        # The tally of a list at work is rounded down, and the tree has its counts.
        "Children": not at_list and status.children,
        "Cause": status.cause and _brief(status.cause, run),
        "Reason": _brief(status.error, run) if status.error else summary.not_ready and summary.why,
        "Now": not summary.ended and (summary.why if summary.seen else "no operator has seen this run yet"),
        "Output": status.output is not None and _short(as_json(status.output)),
    }
    rows = [
        [line(("" if index else name, "dim")), line(part)]
        for name, value in fields.items()
        if isinstance(value, str)
        for index, part in enumerate(wrapped(one_line(value), width and width - 10))
    ]
    return columns(rows)


def _in_full(error: Error) -> str:
    return said(error) + (f" (at {error.step})" if error.step else "")


def _brief(error: Error, run: RunView) -> str:
    """Without the message, if the tree shows that under its step."""
    shown = any(
        step.error == error or (step.state == StepState.UNDO_FAILED and error.code in _UNDO_FAILURES)
        for step in run.executions
        if step.id == error.step
    )
    return f"{error.code} at {error.step}" if shown else _in_full(error)


def _short(text: str) -> str:
    return text if len(text) <= 400 else text[:400] + "… (-o json has it all)"


def _history(run: RunView) -> list[Text]:
    rows = [timeline.cells(row, run.period.start) for row in history_of(run)]
    return [line(("Timeline", "bold")), *columns(rows)] if rows else []


def _effects(run: RunView) -> list[Text]:
    """What stands, where the phase alone does not tell."""
    if not run.summary.ended:
        return []
    found, failed = run.effects_in_parts, run.phase == Phase.FAILED
    if not (failed or found.kept or found.unknown):
        return []
    # With the state lost, "none" would be a guess.
    always = ("done", "undone", "unknown") if failed and not run.state_lost else ()
    listed = {fate: ", ".join(getattr(found, fate)) for fate in FATES}
    rows = [[line(f"  {fate}"), line(one_line(ids or "none"))] for fate, ids in listed.items() if ids or fate in always]
    return [line(("Effects may remain", "bold red") if run.effects_may_remain else ("Effects", "bold")), *columns(rows)]


def _notifications(run: RunView) -> list[Text]:
    rows = [
        [
            line(f"  notify[{one.to}]"),
            line(one.news.at),
            line((one.outcome, _OUTCOME_COLOURS.get(one.outcome, "dim"))),
            line(one_line(one.message or "")),
        ]
        for one in run.status.notifications
    ]
    if Offer.ABANDON_NOTIFICATIONS in run.offers and any(one.fails for one in run.status.notifications):
        give_up = [line("  To give them up: ", (wording.command(run, Offer.ABANDON_NOTIFICATIONS), "cyan"))]
    else:
        give_up = []
    return [line(("Notifications", "bold")), *columns(rows), *give_up] if rows else []


def _commands(root: RunView, width: int | None) -> list[list[Text]]:
    """For each run that waits for a person, the commands that they can give."""
    parts = []
    shown = {run.name for _, run in root.with_parts()}
    for items, run in root.with_descendants():
        whose = f" {'/'.join(items)}" if items else ""
        asked = approvals.lines(run.approval, width) if run.approval else []
        if run.approval:
            yes = wording.command(run, Offer.APPROVE) + approvals.output_flags(run.approval)
            heading, commands = f"To answer{whose}", [yes, wording.command(run, Offer.REJECT)]
        else:
            heading, commands = f"To resolve{whose}, one of", wording.resolve(run, shown)
            # It goes on by itself once they are resolved, and its own `skip` would answer for them all.
            if run.name in shown and run.children_to_resolve:
                commands = [one for one in commands if one.startswith("saga status")]
        if commands:
            parts.append([line((heading, "bold")), *asked, *(line("  ", (command, "cyan")) for command in commands)])
    return parts
