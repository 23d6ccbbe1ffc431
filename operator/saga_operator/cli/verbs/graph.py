"""`saga graph`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, connected, connection_flags

if TYPE_CHECKING:
    from saga_operator.cli.render.diagram import Diagram
    from saga_operator.sources.definitions import StoredDefinition


@click.command("graph")
@click.argument("name", required=False, metavar="[SAGA | run/RUN]", shell_complete=completion.sagas)
@click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    type=click.Path(exists=True, allow_dash=True),
    help="Read definitions from this file or directory (- is stdin), with no cluster. Repeatable.",
)
@click.option("--saga-version", help="Default: the highest active version.")
@connection_flags
def command(name: str | None, files: tuple[str, ...], saga_version: str | None, **cluster: str | None) -> None:
    """Draw a saga or a run in Mermaid, undo paths included.

    \b
      saga graph order
      saga graph -f order.yaml
      saga graph run/order-123
    """
    from saga_operator.cli import definitions

    if name and "/" in name and (files or saga_version):
        raise click.UsageError("a run is drawn as it was frozen, so it takes no --filename or --saga-version")
    if files:
        found = definitions.among(definitions.read(files))
        where = ", ".join(files)
        diagram = _of_saga(found, name or definitions.only(found, where), saga_version, where)
    elif name:
        diagram = connected(lambda session: _from_cluster(session, name, saga_version), **cluster)
    else:
        raise click.UsageError("give a saga, run/RUN or --filename")
    click.echo(diagram.mermaid())


def _of_saga(found: "list[StoredDefinition]", name: str, version: str | None, where: str) -> "Diagram":
    from saga_operator.cli import definitions
    from saga_operator.cli.render.diagram import Diagram

    plan = definitions.plan(found, name, version, where)
    return Diagram(plan, trigger=definitions.choose(found, name, version, where).spec.get("trigger"))


async def _from_cluster(session: Session, name: str, version: str | None) -> "Diagram":
    from saga_operator.cli.render.diagram import Diagram
    from saga_operator.kube.api import SAGAS, STEPS
    from saga_operator.sources.cluster import ClusterSource
    from saga_operator.sources.definitions import in_cluster
    from saga_operator.sources.following import FollowedRun
    from saga_operator.sources.plans import Plans
    from saga_operator.view.lists import Picking

    if "/" not in name:
        found = [one async for one in in_cluster(session.client, session.namespace, SAGAS, STEPS)]
        runs = "" if version else f" (for a run, give run/{name})"
        return _of_saga(found, name, version, f"namespace {session.namespace}{runs}")
    run = await ClusterSource(session.client).find(session.namespace, options.run_name(name))
    if not run.revisions:
        raise click.ClickException(f"{name} has not started")
    plans = Plans(session.client, session.namespace)
    view = run.view({revision: await plans.get(revision) for revision in run.revisions}, {})
    if view.plan is None:
        raise click.ClickException(f"the frozen plan of {name} is gone, or needs a newer saga")
    parts = await FollowedRun(session.client, run, spawned=False, picking=Picking(most=0)).read()
    return Diagram(view.plan, replace(view, child_runs=parts.child_runs))
