"""What the Tab key offers."""

import sys
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from saga_operator.cli.session import Session

_PATIENCE = 3
# Cobra's directives, which kubectl expects on the last line.
_FILES, _NO_FILES = 0, 4

Callback = Callable[[click.Context, click.Parameter, str], list[str]]


def _from_cluster(words: Callable[["Session", click.Context], AsyncIterator[str]]) -> Callback:
    """Offers nothing if the cluster is away or says no: a prompt is no place for an error."""

    def callback(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
        import asyncio

        from saga_operator.cli.session import connected
        from saga_operator.view.source import SourceError

        async def work(session: "Session") -> list[str]:
            async with asyncio.timeout(_PATIENCE):
                return _offer([word async for word in words(session, ctx)], begun)

        try:
            return connected(work, *(_given(ctx, flag) for flag in ("namespace", "context", "kubeconfig")))
        except (click.ClickException, SourceError, TimeoutError):
            return []

    return callback


def _given(ctx: click.Context, name: str) -> str | None:
    value = ctx.params.get(name)
    return value if isinstance(value, str) else None


def _offer(words: list[str], begun: str) -> list[str]:
    return sorted({word for word in words if word.startswith(begun) and word.isprintable()})


@_from_cluster
def runs(session: "Session", ctx: click.Context) -> AsyncIterator[str]:
    from saga_operator.sources.cluster import ClusterSource

    return ClusterSource(session.client).names(session.namespace)


@_from_cluster
async def sagas(session: "Session", ctx: click.Context) -> AsyncIterator[str]:
    from saga_operator.kube.api import SAGAS
    from saga_operator.sources.definitions import in_cluster

    async for saga in in_cluster(session.client, session.namespace, SAGAS):
        yield saga.name


@_from_cluster
async def steps(session: "Session", ctx: click.Context) -> AsyncIterator[str]:
    from saga_operator.cli.options import run_name
    from saga_operator.sources.cluster import ClusterSource
    from saga_operator.sources.plans import Plans

    # While an option lacks its value, click leaves the arguments unparsed.
    name = run_name(_given(ctx, "run") or next(iter(ctx.params.get("runs") or ctx.args), ""))
    run = await ClusterSource(session.client).find(session.namespace, name)
    await (plans := Plans(session.client, session.namespace)).read(run.revisions if run.summary.children else ())
    plan = plans.found.get(run.status.plan or "")
    for record in run.status.steps:
        yield record.id
        for inner in plan.by_id[record.id].within() if plan and record.has_parts else ():
            yield inner.id


@_from_cluster
def namespaces(session: "Session", ctx: click.Context) -> AsyncIterator[str]:
    from saga_operator.sources.cluster import ClusterSource

    return ClusterSource(session.client).namespaces()


def contexts(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    from saga_operator.kube.kubeconfig import ConfigError, Kubeconfig, files

    try:
        return _offer(list(Kubeconfig.read(files(_given(ctx, "kubeconfig"))).entries["context"]), begun)
    except (ConfigError, OSError):
        return []


def for_kubectl() -> None:
    """`kubectl_complete-saga`, which kubectl runs with the words after `kubectl saga`."""
    from click.shell_completion import ShellComplete

    from saga_operator.cli import main

    *words, begun = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "kubectl saga", "").get_completions(words, begun)
    for item in items:
        if item.type == "plain":
            click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(f":{_FILES if any(item.type != 'plain' for item in items) else _NO_FILES}")
