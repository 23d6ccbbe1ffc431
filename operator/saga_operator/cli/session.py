"""kubectl's connection flags, for the verbs that talk to a cluster."""

import functools
import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from saga_operator.cli import completion

if TYPE_CHECKING:
    from saga_operator.kube.api import ApiError
    from saga_operator.kube.client import Client
    from saga_operator.view.stored import StoredRun

T = TypeVar("T")
# As many as kubectl makes when it is answered with Retry-After.
_RETRIES = 10
_CA_FILE = "SSL_CERT_FILE"


@dataclass(frozen=True)
class Session:
    client: "Client"
    namespace: str


def connection_flags(callback: Callable[..., None]) -> Callable[..., None]:
    for flag in (
        click.option("--kubeconfig", type=click.Path(), help="Default: $KUBECONFIG or ~/.kube/config."),
        click.option("--context", shell_complete=completion.contexts, help="The kubeconfig context to use."),
        click.option("-n", "--namespace", shell_complete=completion.namespaces, help="Default: the context's."),
    ):
        callback = flag(callback)
    return callback


def with_cluster(verb: Callable[..., Coroutine[None, None, None]]) -> Callable[..., None]:
    """Turns `async def command(session, ...)` into a click callback."""

    @connection_flags
    @functools.wraps(verb)
    def callback(namespace: str | None, context: str | None, kubeconfig: str | None, **arguments: Any) -> None:
        connected(lambda session: verb(session, **arguments), namespace, context, kubeconfig)

    return callback


def with_history(verb: Callable[..., Coroutine[None, None, None]]) -> Callable[..., None]:
    """As `with_cluster`, for `async def command(session, history, ...)`."""

    @click.option(
        "--archive",
        "dsn",
        envvar="SAGA_ARCHIVE",
        metavar="DSN",
        help="Read this PostgreSQL archive too. Default: $SAGA_ARCHIVE, which keeps the password out of sight.",
    )
    @with_cluster
    @functools.wraps(verb)
    async def callback(session: Session, dsn: str | None, **arguments: Any) -> None:
        from saga_operator.sources.history import History

        if not dsn:
            return await verb(session, History(session.client, None), **arguments)
        from saga_operator.archive.database import Database
        from saga_operator.sources.archive import ArchiveSource

        async with Database(dsn) as database:
            await verb(session, History(session.client, ArchiveSource(database)), **arguments)

    return callback


async def live_run(client: "Client", namespace: str, word: str) -> "StoredRun":
    """The archive is asked only to say why a run is not there, so no trouble with it can stop an action."""
    from saga_operator.sources.cluster import ClusterSource
    from saga_operator.view.source import NoSuchRunError, SourceError

    try:
        return await ClusterSource(client).find(namespace, word)
    except NoSuchRunError as error:
        if not (dsn := os.environ.get("SAGA_ARCHIVE")):
            raise
        missing = error
    from saga_operator.archive.database import Database
    from saga_operator.sources.archive import ArchiveSource

    try:
        async with Database(dsn) as database:
            run = (await ArchiveSource(database).find(namespace, word)).summary
    except NoSuchRunError:
        raise missing from None
    except SourceError as error:
        raise SourceError(f"{missing}; it may be archived ({error})") from None
    raise SourceError(f"{run.name} ended {run.phase} and is only in the archive, where it takes no action")


def connected(
    work: Callable[[Session], Coroutine[None, None, T]],
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
) -> T:
    import asyncio

    from saga_operator.kube.api import ApiError

    with _without_system_cas():
        from saga_operator.kube.client import Client
        from saga_operator.kube.connection import ConfigError, Connection

    async def run() -> T:
        connection = await Connection.load(kubeconfig, context)
        async with Client(connection, retries=_RETRIES) as client:
            return await work(Session(client, namespace or connection.namespace))

    try:
        return asyncio.run(run())
    except ApiError as error:
        raise click.ClickException(_explained(error)) from None
    except ConfigError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def _without_system_cas() -> Iterator[None]:
    """aiohttp reads them all twice as it is imported, for TLS contexts that a `Connection` never uses."""
    given = os.environ.get(_CA_FILE)
    os.environ[_CA_FILE] = os.devnull
    try:
        yield
    finally:
        if given is None:
            del os.environ[_CA_FILE]
        else:
            os.environ[_CA_FILE] = given


def _explained(error: "ApiError") -> str:
    if error.status == 401:
        return "the cluster does not accept your credentials; log in again"
    if error.status == 404 and error.message.startswith(("404 page", "the server could not find the requested")):
        return "this cluster does not serve sagas; is saga-operator installed?"
    return error.message
