"""`saga status`."""

from typing import TYPE_CHECKING

import click

from saga_operator.cli import options
from saga_operator.cli.session import Session, with_history

if TYPE_CHECKING:
    from saga_operator.sources.history import History


@click.command("status", epilog=f"With --watch the {options.EXITS_HELP}.")
@options.run
@options.watch
@options.timeout
@click.option(
    "--all", "everything", is_flag=True, help="Show every child, and the steps of each; of a list, 100 items."
)
@options.output
@with_history
async def command(
    session: Session,
    history: "History",
    run: str,
    watch: bool,
    timeout: float | None,
    everything: bool,
    form: str | None,
) -> None:
    """Show a run's steps, children and timeline.

    RUN is its name, its saga ID (SAGA:KEY) or its trace ID.
    """
    from saga_operator.cli.render import objects
    from saga_operator.cli.watch import leave, until_end

    if timeout is not None and not watch:
        raise click.UsageError("--timeout needs --watch")
    found = await history.find(session.namespace, run)
    if watch and not found.archived:
        await until_end(session, found, timeout, form, everything)
    elif form:
        objects.dump(found.object, form)
    else:
        from saga_operator.cli.progress import show_page
        from saga_operator.view.lists import MANY, Picking

        show_page(await history.followed(found, MANY if everything else Picking()).read(), everything=everything)
    if watch:
        leave(found.summary, timeout)
