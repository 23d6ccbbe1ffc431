"""`saga logs`."""

from typing import TYPE_CHECKING

import click

from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, with_history

if TYPE_CHECKING:
    from saga_operator.sources.history import History


@click.command("logs")
@options.run
@click.option("--step", shell_complete=completion.steps, help="Only this step.")
@options.item
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Only this attempt; the first is 1.")
@click.option("--undo", is_flag=True, help="Only compensations.")
@click.option("--verify", is_flag=True, help="Only verifications.")
@click.option("--children", is_flag=True, help="Also the sagas that it spawned.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends.")
@click.option("--raw", is_flag=True, help="The bytes as written: no prefix, and terminal escapes left in.")
@with_history
async def command(
    session: Session,
    history: "History",
    run: str,
    step: str | None,
    item: tuple[int, ...],
    attempt: int | None,
    undo: bool,
    verify: bool,
    children: bool,
    follow: bool,
    raw: bool,
) -> None:
    """Print the logs of a run's Jobs, in the order that they ran."""
    from dataclasses import replace

    from saga_operator.cli.logs import Logs
    from saga_operator.view.lists import MANY

    if undo and verify:
        raise click.UsageError("give --undo or --verify, not both")
    direction = "undo" if undo else "verify" if verify else None
    found = await history.find(session.namespace, run)
    followed = history.followed(found, replace(MANY, only=item), spawned=children)
    logs = Logs(session, followed, step, attempt, direction, children, raw, item, history.archive)
    await (logs.follow() if follow and not found.archived else logs.print())
    if logs.incomplete:
        raise click.exceptions.Exit(1)
