"""What `--watch` shows: a live tree on a terminal, or a line for each thing that happens in a pipe."""

import asyncio
import time
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click
from rich.text import Text

from saga_operator.api.phases import AWAITING_APPROVAL
from saga_operator.cli.render import output, timeline
from saga_operator.cli.render.status_page import page
from saga_operator.cli.session import Session
from saga_operator.cli.watch import warning_of_outages
from saga_operator.kube.api import ApiError
from saga_operator.sources.following import FollowedRun
from saga_operator.view import history
from saga_operator.view.lists import MANY, Picking
from saga_operator.view.run import RunView
from saga_operator.view.stored import StoredRun

if TYPE_CHECKING:
    from rich.console import Console

_FRAME = 0.1
# The pause after a look at a run, over the time that the look took.
_REST = 9


def followed(session: Session, run: StoredRun, everything: bool) -> FollowedRun:
    return FollowedRun(session.client, run, picking=MANY if everything else Picking())


def show_page(run: RunView, *, everything: bool, history: bool = True) -> None:
    console = output.terminal()
    width = console.width if console else None
    output.show(page(run, datetime.now(UTC), width=width, everything=everything, history=history).lines)


async def show_progress(run: FollowedRun, timeout: float | None, everything: bool) -> None:
    await run.read()
    console, lines = output.terminal(), _Lines()
    live = console if console and not console.is_dumb_terminal else None
    try:
        async with asyncio.timeout(timeout):
            await (_redraw(run, live, everything) if live else lines.follow(run))
    except TimeoutError:
        pass
    except asyncio.CancelledError:
        # Ctrl-C clears the live frame, and a person wants to see where they left off.
        if live:
            show_page(run.view(), everything=everything, history=False)
        raise
    if run.root.summary.ended:
        # Children come by another watch, which may be behind.
        with suppress(ApiError):
            await run.read()
    if lines.printed:
        lines.print_new(run.view())
        click.echo()
    show_page(run.view(), everything=everything, history=not lines.printed)


async def _redraw(run: FollowedRun, console: "Console", everything: bool) -> None:
    from rich.live import Live

    with Live(console=console, auto_refresh=False, transient=True) as live:
        async with aclosing(run.changes(asyncio.Event(), tick=2 * _FRAME)) as changes:
            async for trouble in changes:
                if not trouble:
                    await run.read_plans()
                warning, now = trouble and f"Out of date, trying again: {trouble}", datetime.now(UTC)
                whole = page(
                    run.view(), now, width=console.width, everything=everything, history=False, warning=warning
                )
                frame = Text("\n", no_wrap=True, overflow="ellipsis").join(whole.fitted(console.height - 1))
                live.update(frame, refresh=True)
                await asyncio.sleep(_FRAME)


class _Lines:
    def __init__(self) -> None:
        self.printed: set[tuple[datetime, str, str]] = set()
        # What each run was last said to wait for, by its UID.
        self._waits: dict[str, str | None] = {}

    async def follow(self, run: FollowedRun) -> None:
        async with aclosing(warning_of_outages(run.changes(asyncio.Event()))) as changes:
            async for in_touch in changes:
                if in_touch:
                    await run.read_plans()
                began = time.process_time()
                self.print_new(run.view())
                # Each look goes through the whole run, so one for each change would grow with the square of it.
                await asyncio.sleep(_REST * (time.process_time() - began))

    def print_new(self, root: RunView) -> None:
        new = []
        for items, run in _worth_lines(root):
            new += [row for row in history.rows(run, items, detailed=True) if row[:3] not in self.printed]
            status = run.status
            tallies = (one.link.tally for step in run.executions if step.current for one in step.children)
            wait = None if run.summary.ended else next(filter(None, tallies), status.message)
            if wait and status.updated_at and self._waits.get(run.uid) != wait:
                subject = history.subject(items, status.current_step)
                new.append(history.Line(status.updated_at, subject, status.reason or "", "", wait))
            self._waits[run.uid] = wait
        self.printed.update(row[:3] for row in new)
        output.show(
            Text("  ").join(timeline.cells(row, root.period.start)) for row in sorted(new, key=lambda row: row.at)
        )


def _worth_lines(root: RunView) -> list[tuple[tuple[str, ...], RunView]]:
    """A list has its step's lines. Not every item is seen, so only those in trouble or at an approval get any."""
    quiet = {
        run.uid
        for indexes, run in root.with_parts()
        if run.part == "list" or (indexes and not (run.went_wrong or run.status.reason == AWAITING_APPROVAL))
    }
    return [(items, run) for items, run in root.with_descendants() if run.uid not in quiet]
