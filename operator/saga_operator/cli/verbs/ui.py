"""`saga ui`."""

import click

from saga_operator.cli import completion
from saga_operator.cli.session import Session, connected
from saga_operator.cli.verbs.gateway import _address


@click.command("ui")
@click.option("--listen", metavar="HOST:PORT")
@click.option("-n", "--namespace", "namespaces", multiple=True, shell_complete=completion.namespaces)
@click.option("--kubeconfig", type=click.Path(), help="Default: $KUBECONFIG or ~/.kube/config.")
@click.option("--context", shell_complete=completion.contexts, help="The kubeconfig context to use.")
def command(listen: str | None, namespaces: tuple[str, ...], kubeconfig: str | None, context: str | None) -> None:
    """Serve the web UI."""
    import socket

    from yarl import URL

    from saga_operator.ui import serve
    from saga_operator.ui.errors import UiError

    host, port = _address(None, None, listen or "127.0.0.1:0")  # type: ignore[arg-type]
    if host not in ("127.0.0.1", "localhost"):
        raise click.UsageError("--listen must be 127.0.0.1:PORT")
    listener = socket.create_server((host, port))
    port = listener.getsockname()[1]
    origin = URL.build(scheme="http", host=host, port=port) if listen else serve.private_origin(port)

    async def work(session: Session) -> None:
        await serve.for_one(session.client, listener, origin, namespaces, session.namespace, click.echo)

    try:
        connected(work, None, context, kubeconfig)
    except UiError as error:
        raise click.ClickException(str(error)) from None
