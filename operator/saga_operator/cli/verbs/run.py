"""`saga run`."""

import click

from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, with_cluster

_INPUT = "A JSON object, a YAML or JSON file (- is stdin), key=value or key:=JSON. Repeatable; later ones win."


def _labels(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise click.BadParameter(f"{word!r} is not name=value")
    return dict(word.split("=", 1) for word in words)


@click.command("run", epilog=f"With --watch the {options.EXITS_HELP}.")
@click.argument("saga", shell_complete=completion.sagas)
@click.option("-i", "--input", "words", multiple=True, type=click.Path(readable=False), metavar="DATA", help=_INPUT)
@options.new_name
@click.option("--label", "labels", multiple=True, callback=_labels, metavar="NAME=VALUE", help="Repeatable.")
@click.option("--saga-version", help="Default: the highest active version.")
@options.watch
@options.timeout
@click.option("--dry-run", is_flag=True, help="Print the SagaRun instead of creating it.")
@options.output
@with_cluster
async def command(
    session: Session,
    saga: str,
    words: tuple[str, ...],
    name: str | None,
    labels: dict[str, str],
    saga_version: str | None,
    watch: bool,
    timeout: float | None,
    dry_run: bool,
    form: str | None,
) -> None:
    """Start a run of a saga.

    \b
      saga run order --input order_id=123 --input total:=20 --watch
      saga run release --input release.yaml --name release-42
    """
    from saga_operator.cli import definitions, inputs
    from saga_operator.cli.render import objects
    from saga_operator.kube.api import SAGAS
    from saga_operator.sources import starting
    from saga_operator.sources.actions import caller
    from saga_operator.sources.definitions import in_cluster

    if timeout is not None and not watch:
        raise click.UsageError("--timeout needs --watch")
    known = [one async for one in in_cluster(session.client, session.namespace, SAGAS)]
    definition = definitions.choose(known, saga, saga_version, f"namespace {session.namespace}")
    given = inputs.gather("--input", words, definition.input_schema)
    run = starting.new_run(definition, session.namespace, given, name=name, labels=labels)
    if why := definition.why_not_ready:
        from saga_operator.cli.render import output

        output.warn(f"saga {definition.name} {definition.version} is not ready, so the run will wait: {why}")
    if dry_run:
        # With no `started_by`, since someone else may apply it.
        objects.dump(run, form or "yaml")
        return
    created = await starting.start(session.client, run, await caller(session.client))
    if not form:
        click.echo(f"{objects.reference(created.object)} created")
    if watch:
        # Only now, so that the run is under way meanwhile.
        from saga_operator.cli.watch import until_end

        await until_end(session, created, timeout, form)
    elif form:
        objects.dump(created.object, form)
