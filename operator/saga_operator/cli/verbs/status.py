"""`saga status`."""

import click

from saga_operator.cli import options
from saga_operator.cli.session import Session, with_cluster


@click.command("status", epilog=f"With --watch the {options.EXITS_HELP}.")
@options.run
@options.watch
@options.timeout
@click.option(
    "--all", "everything", is_flag=True, help="Show every child, and the steps of each; of a list, 100 items."
)
@options.output
@with_cluster
async def command(
    session: Session, run: str, watch: bool, timeout: float | None, everything: bool, form: str | None
) -> None:
    """Show a run's steps, children and timeline.

    RUN is its name, its saga ID (SAGA:KEY) or its trace ID.
    """
    from saga_operator.cli.render import objects
    from saga_operator.cli.watch import until_end
    from saga_operator.sources.cluster import ClusterSource

    if timeout is not None and not watch:
        raise click.UsageError("--timeout needs --watch")
    source = ClusterSource(session.client)
    if watch:
        await until_end(session, await source.find(session.namespace, run), timeout, form, everything)
    elif form:
        objects.dump((await source.find(session.namespace, run)).object, form)
    else:
        from saga_operator.cli.progress import followed, show_page

        found = followed(session, await source.find(session.namespace, run), everything)
        show_page(await found.read(), everything=everything)
