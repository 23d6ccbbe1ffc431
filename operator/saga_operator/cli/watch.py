"""Waits for a run to end, and tells how by the exit code."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import click

from saga_operator.cli.options import EXITS, GaveUpError
from saga_operator.cli.render import objects, output
from saga_operator.cli.session import Session
from saga_operator.sources.following import FollowedRun
from saga_operator.view.brief import span
from saga_operator.view.stored import StoredRun
from saga_operator.view.summary import ListedRun

_NOT_READY = 6


async def until_end(
    session: Session, run: StoredRun, timeout: float | None, form: str | None, everything: bool = False
) -> None:
    if form:
        last = await wait(session, run, timeout)
        objects.dump(last.object, form)
    else:
        from saga_operator.cli import progress

        await progress.show_progress(followed := progress.followed(session, run, everything), timeout, everything)
        last = followed.root
    leave(last.summary, timeout)


async def wait(session: Session, run: StoredRun, timeout: float | None) -> StoredRun:
    """The run at its end, or as it stands after `timeout`."""
    followed = FollowedRun(session.client, run, descendants=False)
    changes = warning_of_outages(followed.changes(asyncio.Event()))
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout), aclosing(changes):
            async for _ in changes:
                pass
    return followed.root


def leave(run: ListedRun, timeout: float | None) -> None:
    if run.ended:
        raise click.exceptions.Exit(_NOT_READY if run.not_ready else EXITS[run.phase])
    at = f" at {run.step}" if run.step else ""
    state = f"was last seen {run.phase}{at}" if run.seen else "has not been seen by an operator"
    raise GaveUpError(f"gave up after {span(timeout or 0)}: {run.name} {state}")


async def warning_of_outages(changes: AsyncGenerator[str | None, None]) -> AsyncGenerator[bool, None]:
    """Warns once of each. Yields whether the cluster answers."""
    away = False
    async with aclosing(changes):
        async for trouble in changes:
            if trouble and not away:
                output.warn(f"{trouble}; trying again")
            away = bool(trouble)
            yield not away
