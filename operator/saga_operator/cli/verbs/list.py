"""`saga list`."""

from datetime import UTC, datetime

import click

from saga_operator.api.phases import Phase
from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, with_cluster

_PHASES = [phase.value for phase in Phase]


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
@with_cluster
async def command(
    session: Session,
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
    from saga_operator.sources.cluster import ClusterSource
    from saga_operator.view.source import RunFilter

    source, where = ClusterSource(session.client), None if all_namespaces else session.namespace
    parts = parts or parent_trace_id is not None or any(name in (labels or "") for name in (names.TRACE_ID, names.PART))
    wanted = RunFilter(
        where, saga, frozenset(map(Phase, phases)), parent_trace_id, labels, parts, key=key, since=since, until=until
    )
    if form:
        from saga_operator.cli.render.objects import ObjectList

        with closing(ObjectList(form)) as found:
            async for run in source.each(wanted):
                found.add(run.object, run.summary.created)
            found.print()
    elif runs := sorted([run async for run in source.summaries(wanted)], key=lambda run: run.created):
        from saga_operator.cli.render import run_table

        run_table.show(runs, datetime.now(UTC), namespaces=all_namespaces, headings=not no_headers)
    else:
        click.echo(f"No runs found{f' in namespace {where}' if where else ''}.", err=True)
