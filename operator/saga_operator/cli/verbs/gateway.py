"""`saga gateway`."""

import re
from pathlib import Path

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _address(_ctx: click.Context, _param: click.Parameter, text: str) -> tuple[str | None, int]:
    found = re.fullmatch(r"(.*):([0-9]{1,5})", text)
    if not found or int(found[2]) > 65535:
        raise click.BadParameter(f"{text!r} is not [HOST]:PORT")
    return found[1].strip("[]") or None, int(found[2])


@click.command("gateway")
@click.option("--listen", default=":8080", show_default=True, callback=_address, metavar="[HOST]:PORT")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM chain, which is read again when it changes.")
@click.option("--tls-key", type=_FILE, help="The certificate's key.")
@click.option("--kubeconfig", help="Only its server and CA are used. Default: as for kubectl, or the pod's cluster.")
@click.option("--context", help="The kubeconfig context to use.")
def command(
    listen: tuple[str | None, int],
    tls_cert: Path | None,
    tls_key: Path | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Take CloudEvents over HTTP and store them as SagaEvents.

    Each is stored with its sender's bearer token. The gateway uses no credentials of its own.
    """
    import gc
    import logging

    import uvloop

    from saga_operator.gateway.server import serve
    from saga_operator.gateway.tls import serving_context
    from saga_operator.kube.connection import ConfigError

    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("give both --tls-cert and --tls-key")
    try:
        tls = serving_context(tls_cert, tls_key) if tls_cert and tls_key else None
    except OSError as error:
        raise click.ClickException(f"{tls_cert} and {tls_key} are not a PEM certificate and its key: {error}") from None

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    gc.set_threshold(20_000)
    try:
        uvloop.run(serve(kubeconfig, context, *listen, tls))
    except (ConfigError, OSError) as error:
        raise click.ClickException(str(error)) from None
