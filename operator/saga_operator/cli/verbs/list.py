"""`saga list`."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from saga_operator.api.phases import Phase
from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, with_history

if TYPE_CHECKING:
    from saga_operator.sources.history import History
    from saga_operator.view.stored import StoredRun

_PHASES = [phase.value for phase in Phase]
_MOST_ARCHIVED = 10_000


@click.command("list")
@click.option("-A", "--all-namespaces", is_flag=True, help="In every namespace.")
@click.option("--phase", "phases", multiple=True, type=click.Choice(_PHASES, case_sensitive=False), help="Repeatable.")
@click.option("--saga", shell_complete=completion.sagas, help="Only the runs of this saga.")
@click.option("--parent-trace-id", metavar="ID", help="Only the children of the run with this trace ID.")
@click.option("-l", "--selector", "labels", help="A label selector, as for kubectl.")
@click.option("--key", help="Only the runs with this key, or saga ID.")
@click.option(
    "--since", type=options.Moment(), help="Only those created since: an age such as 2h, or a UTC date or time."
)
@click.option("--until", type=options.Moment(), help="Only those created before.")
@click.option("--parts", is_flag=True, help="Also the runs of branches, lists and items.")
@click.option("--no-headers", is_flag=True, help="Leave out the first line.")
@options.output
@with_history
async def command(
    session: Session,
    history: "History",
    all_namespaces: bool,
    phases: tuple[str, ...],
    saga: str | None,
    parent_trace_id: str | None,
    labels: str | None,
    key: str | None,
    since: datetime | None,
    until: datetime | None,
    parts: bool,
    no_headers: bool,
    form: str | None,
) -> None:
    """List runs, oldest first."""
    from contextlib import closing

    from saga_operator.api import names
    from saga_operator.view.selectors import comma_hint
    from saga_operator.view.source import RunFilter

    where = None if all_namespaces else session.namespace
    parts = parts or parent_trace_id is not None or any(name in (labels or "") for name in (names.TRACE_ID, names.PART))
    wanted = RunFilter(
        where, saga, frozenset(map(Phase, phases)), parent_trace_id, labels, parts, key=key, since=since, until=until
    )
    trouble: list[Exception] = []
    fitting = _bounded(history.each(wanted, whole=bool(form), away=trouble.append))
    if form:
        from saga_operator.cli.render.objects import ObjectList

        with closing(ObjectList(form)) as found:
            async for run in fitting:
                found.add(run.object, run.summary.created)
            found.print()
    elif runs := sorted([run.summary async for run in fitting], key=lambda run: run.created):
        from saga_operator.cli.render import run_table

        run_table.show(runs, datetime.now(UTC), namespaces=all_namespaces, headings=not no_headers)
    else:
        click.echo(f"No runs found{f' in namespace {where}' if where else ''}.", err=True)
        if hint := comma_hint(labels or ""):
            click.echo(f"hint: {hint}", err=True)
    if trouble:
        raise click.ClickException(f"archived runs are missing from this list: {trouble[0]}")


async def _bounded(runs: AsyncIterator["StoredRun"]) -> AsyncIterator["StoredRun"]:
    """It ends between two seconds, so that the next list can begin just there."""
    archived, last = 0, None
    async for run in runs:
        archived += run.archived
        if archived > _MOST_ARCHIVED and last and run.summary.created < last:
            more = f"add --until {last:%Y-%m-%dT%H:%M:%SZ} for the earlier ones"
            click.echo(f"warning: of the archived runs, these are only the last {archived - 1:,}; {more}", err=True)
            return
        last = run.summary.created
        yield run
