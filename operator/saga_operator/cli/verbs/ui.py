"""`saga ui`."""

import gc
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from saga_operator.cli import completion, options
from saga_operator.cli.session import Session, connected

if TYPE_CHECKING:
    import socket
    import ssl

    from yarl import URL

    from saga_operator.ui.sign_in import SignIn

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# In the environment, since anyone on the machine can read a command line.
_CLIENT_SECRET, _SESSION_KEY = "SAGA_UI_CLIENT_SECRET", "SAGA_UI_SESSION_KEY"
_SHORTEST_KEY = 32
_LISTEN = "HOST:PORT, or fd:N for an open socket. Default: a free port of 127.0.0.1, under a random *.localhost name."


@click.command("ui")
@click.option("--listen", metavar="ADDRESS", help=_LISTEN)
@click.option("--url", help="Where browsers reach it, if that is not where it listens.")
@click.option(
    "-n",
    "--namespace",
    "namespaces",
    multiple=True,
    shell_complete=completion.namespaces,
    help="Repeatable. Default: all, or else the context's.",
)
@click.option("--kubeconfig", type=click.Path(), help="Default: $KUBECONFIG or ~/.kube/config.")
@click.option("--context", shell_complete=completion.contexts, help="The kubeconfig context to use.")
@click.option("--archive", envvar="SAGA_ARCHIVE", metavar="DSN", help="Show its runs too. Default: $SAGA_ARCHIVE.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM chain, which is read again when it changes.")
@click.option("--tls-key", type=_FILE, help="The certificate's key.")
@click.option("--oidc-issuer", metavar="URL", help=f"Serve a team, who sign in here. Needs --url and ${_SESSION_KEY}.")
@click.option("--oidc-client-id", help=f"Its secret, if it has one, is ${_CLIENT_SECRET}.")
@click.option("--oidc-scope", multiple=True, default=("email", "profile"), show_default=True, help="Repeatable.")
@click.option("--oidc-ca", type=_FILE, help="The CAs that vouch for the provider. Default: the public ones.")
@click.option("--oidc-username-claim", default="email", show_default=True)
@click.option("--oidc-username-prefix", default="oidc:", show_default=True, help="As the API server's; - is none.")
@click.option("--oidc-groups-claim", default="groups", show_default=True)
@click.option("--oidc-groups-prefix", default="oidc:", show_default=True)
@click.option("--session-lifetime", type=options.Duration(), default="8h", show_default=True)
def command(
    listen: str | None,
    url: str | None,
    namespaces: tuple[str, ...],
    kubeconfig: str | None,
    context: str | None,
    archive: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    oidc_issuer: str | None,
    oidc_client_id: str | None,
    oidc_scope: tuple[str, ...],
    oidc_ca: Path | None,
    session_lifetime: float,
    **naming: str,
) -> None:
    """Serve the web UI.

    It prints an address with a one-time key, and shows and does what your kubeconfig may. With --oidc-issuer, people
    sign in instead, and each has their own rights.
    """
    import logging

    from saga_operator.ui import serve
    from saga_operator.ui.errors import UiError

    if bool(oidc_issuer) != bool(oidc_client_id) or (oidc_issuer and not (url and listen)):
        raise click.UsageError("for a team, give all of --oidc-issuer, --oidc-client-id, --url and --listen")
    tls, team = _tls(tls_cert, tls_key), None
    listener, origin = _place(listen, url, for_team=bool(oidc_issuer))
    site = serve.Site(listener, origin.with_scheme("https") if tls else origin, namespaces, tls, archive)
    if oidc_issuer and oidc_client_id:
        _address("--oidc-issuer", oidc_issuer)
        team = _team(site.origin, oidc_issuer, oidc_client_id, oidc_scope, oidc_ca, session_lifetime, naming)

    async def work(session: Session) -> None:
        if team:
            await serve.for_team(session.client, site, team)
        else:
            await serve.for_one(session.client, site, session.namespace, _show)

    logging.basicConfig(level=logging.INFO if team else logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    try:
        # Parsed JSON has no cycles, and collections would be half of a long run's page.
        gc.set_threshold(20_000)
        connected(work, None, context, kubeconfig)
    except UiError as error:
        raise click.ClickException(str(error)) from None


def _show(address: "URL") -> None:
    click.echo("Open this address. It works once, and then another is printed. Ctrl-C stops the UI.", err=True)
    click.echo(address)


def _place(listen: str | None, url: str | None, *, for_team: bool) -> "tuple[socket.socket, URL]":
    from yarl import URL

    from saga_operator.ui.serve import private_origin

    listener = _listener(listen or "127.0.0.1:0")
    host, port = listener.getsockname()[:2]
    if not (for_team or url or _is_local(host)):
        raise click.UsageError("whoever holds the key has your rights: listen on 127.0.0.1, or say where with --url")
    if url:
        origin = _address("--url", url)
        if origin.path != "/":
            raise click.UsageError("--url must have no path: the UI needs a host name of its own")
    elif listen and not listen.startswith("fd:"):
        origin = URL.build(scheme="http", host="localhost" if listen.startswith("localhost:") else host, port=port)
    else:
        origin = private_origin(port)
    return listener, origin.origin()


def _listener(address: str) -> "socket.socket":
    import socket

    found = re.fullmatch(r"(.*):([0-9]{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise click.UsageError(f"--listen {address!r} is not HOST:PORT")
    host, number = found[1].strip("[]"), int(found[2])
    try:
        if host == "fd":
            return socket.socket(fileno=number)
        both = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        return socket.create_server((host, number), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise click.ClickException(f"cannot listen on {address}: {error.strerror}") from None


def _is_local(host: str) -> bool:
    return bool(re.fullmatch(r"127(\.[0-9]+){3}|::1|(.+\.)?localhost", host))


def _address(flag: str, text: str) -> "URL":
    from yarl import URL

    try:
        url = URL(text)
    except ValueError as error:
        raise click.UsageError(f"{flag} is not a URL: {error}") from None
    if not url.host or url.user or url.password or url.query or url.fragment:
        raise click.UsageError(f"{flag} must be https://HOST, with no user, query or fragment")
    if url.scheme != "https" and not (url.scheme == "http" and _is_local(url.host)):
        raise click.UsageError(f"{flag} must be https://, unless it is on this machine")
    return url


def _tls(cert: Path | None, key: Path | None) -> "ssl.SSLContext | None":
    from saga_operator.gateway.tls import serving_context

    if bool(cert) != bool(key):
        raise click.UsageError("give both --tls-cert and --tls-key")
    try:
        return serving_context(cert, key) if cert and key else None
    except OSError as error:
        raise click.ClickException(f"{cert} and {key} are not a PEM certificate and its key: {error}") from None


def _team(
    origin: "URL",
    issuer: str,
    client_id: str,
    scopes: tuple[str, ...],
    ca: Path | None,
    lifetime: float,
    naming: dict[str, str],
) -> "SignIn":
    from saga_operator.ui.oidc import Naming, Registration
    from saga_operator.ui.team import TeamSignIn

    key, secret = (os.environ.get(name, "").strip() for name in (_SESSION_KEY, _CLIENT_SECRET))
    if len(key) < _SHORTEST_KEY:
        raise click.UsageError(f"${_SESSION_KEY} must hold {_SHORTEST_KEY} random characters or more")
    if not lifetime:
        raise click.UsageError("--session-lifetime must not be 0")
    names = Naming(issuer, **{flag.removeprefix("oidc_"): value for flag, value in naming.items()})
    registration = Registration(names, client_id, secret or None, scopes, str(ca) if ca else None)
    return TeamSignIn(origin, registration, key, lifetime)
