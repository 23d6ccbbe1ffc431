"""`saga logs`."""

import click

from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, with_cluster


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
@with_cluster
async def command(
    session: Session,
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
    from saga_operator.sources.cluster import ClusterSource
    from saga_operator.sources.following import FollowedRun
    from saga_operator.view.lists import MANY

    if undo and verify:
        raise click.UsageError("give --undo or --verify, not both")
    direction = "undo" if undo else "verify" if verify else None
    found = await ClusterSource(session.client).find(session.namespace, run)
    followed = FollowedRun(session.client, found, spawned=children, picking=replace(MANY, only=item))
    logs = Logs(session, followed, step, attempt, direction, children, raw, item)
    await (logs.follow() if follow else logs.print())
    if logs.incomplete:
        raise click.exceptions.Exit(1)
