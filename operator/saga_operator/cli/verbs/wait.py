"""`saga wait`."""

import click

from saga_operator.cli import options
from saga_operator.cli.session import Session, live_run, with_cluster


@click.command("wait", epilog=f"The {options.EXITS_HELP}.")
@options.run
@options.timeout
@options.output
@with_cluster
async def command(session: Session, run: str, timeout: float | None, form: str | None) -> None:
    """Wait for a run to end, and tell how by the exit code."""
    from datetime import UTC, datetime

    from saga_operator.cli import watch
    from saga_operator.cli.render import objects, output

    found = await watch.wait(session, await live_run(session.client, session.namespace, run), timeout)
    if form:
        objects.dump(found.object, form)
    elif found.summary.ended:
        from saga_operator.cli.render import status_page

        output.show([status_page.ending(found.view({}, {}), datetime.now(UTC))])
    watch.leave(found.summary, timeout)
