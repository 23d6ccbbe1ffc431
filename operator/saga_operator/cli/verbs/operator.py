"""`saga operator`."""

import os
import re
from contextlib import suppress
from typing import Any

import click

from saga_operator.api import limits


class Seconds(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from pydantic import TypeAdapter, ValidationError

        from saga_operator.api.base import Duration, seconds

        try:
            return seconds(TypeAdapter(Duration).validate_python(value))
        except ValidationError:
            self.fail(f"{value!r} is not a duration such as 30s, 5m or 1h30m", param, ctx)


class Address(click.ParamType[tuple[str, int]]):
    name = "[host]:port"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, int]:
        match = re.fullmatch(r"(\[.+\]|[^:]*):([0-9]{1,5})", value)
        if not match or int(match[2]) > 65535:
            self.fail(f"{value!r} is not an address such as :8080 or 127.0.0.1:8080", param, ctx)
        return match[1].strip("[]"), int(match[2])


class Name(click.ParamType[str]):
    name = "name"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", value):
            self.fail(f"{value!r} is not a Kubernetes name", param, ctx)
        return str(value)


class Url(click.ParamType[str]):
    name = "url"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from yarl import URL

        with suppress(ValueError):
            url = URL(value)
            extras = url.user or url.password or url.query_string or url.fragment
            if url.scheme in ("http", "https") and url.host and not extras:
                return str(value)
        self.fail(f"{value!r} is not an http(s) URL without credentials, query or fragment", param, ctx)


@click.command("operator", context_settings={"show_default": True})
@click.option("--kubeconfig", help="Default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount.")
@click.option("--context", help="The kubeconfig context to use.")
@click.option("-n", "--namespace", "namespaces", type=Name(), multiple=True, help="Serve only this one. Repeatable.")
@click.option("--lease", type=Name(), help="Work only while holding this Lease, in the operator's own namespace.")
@click.option("--key-secret", type=Name(), default="saga-operator-keys", help="Sealing keys, in its own namespace.")
@click.option("--listen", type=Address(), help="Serve /healthz, /readyz and /metrics here.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Logs go to stderr.")
@click.option("--max-children", type=click.IntRange(1, limits.CHILDREN), default=16, help="For one spawn.")
@click.option("--allow-url", "allowed_urls", type=Url(), multiple=True, help="A prefix for `http.url`. Repeatable.")
@click.option("--allow-broker", "allowed_brokers", multiple=True, help="A broker's HOST:PORT. Repeatable.")
@click.option("--allow-tests", is_flag=True, help="Serve `saga test`. Only with the chart's policy for it.")
@click.option("--ui-url", type=Url(), help="Where people reach the web UI, for `run.url`.")
@click.option("--requests-per-service", type=click.IntRange(1), default=64, help="HTTP commands in flight.")
@click.option("--definition-wait", type=Seconds(), default="1h", help="How long a run waits for its definition.")
@click.option("--stop-bound", type=Seconds(), default="5m", help="How long past its grace period a pod may stop.")
@click.option("--job-retention", type=Seconds(), default="1d", help="How long a settled run keeps its Jobs.")
@click.option("--event-retention", type=Seconds(), default="1d", help="How long SagaEvents are kept.")
@click.option("--plan-retention", type=Seconds(), default="1h", help="How long an unused frozen plan is kept.")
@click.option("--archive", is_flag=True, help="Store settled runs in the PostgreSQL database that $SAGA_ARCHIVE names.")
@click.option("--archive-after", type=Seconds(), help="How long an archived run stays, if nothing would miss it.")
@click.option("--sweep-interval", type=Seconds(), default="2m", help="How often to clean up and recheck the cache.")
def command(
    kubeconfig: str | None,
    context: str | None,
    lease: str | None,
    key_secret: str,
    listen: tuple[str, int] | None,
    log_format: str,
    max_children: int,
    definition_wait: float,
    stop_bound: float,
    ui_url: str | None,
    archive: bool,
    **rest: Any,
) -> None:
    """Run the operator."""
    import gc

    import uvloop

    from saga_operator.archive.database import DSN_VARIABLE, Database
    from saga_operator.engine.facts import Policy
    from saga_operator.kube.connection import ConfigError, Connection
    from saga_operator.runtime.process.serve import serve
    from saga_operator.runtime.settings import Settings
    from saga_operator.telemetry import logs

    if rest["archive_after"] is not None and not archive:
        raise click.UsageError("--archive-after needs --archive")
    if archive and DSN_VARIABLE not in os.environ:
        raise click.UsageError(f"--archive needs the database's address in ${DSN_VARIABLE}")
    # Not left for the programs that a kubeconfig starts.
    database = Database(os.environ.pop(DSN_VARIABLE)) if archive else None

    async def run() -> None:
        connection = await Connection.load(kubeconfig, context)
        policy = Policy(max_children, definition_wait, stop_bound, ui_url)
        settings = Settings(policy, key_secret=(connection.namespace, key_secret), **rest)
        await serve(connection, settings, lease, listen, database)

    logs.configure(log_format)
    # Parsed JSON has no cycles, and by default one large status sets off a collection.
    gc.freeze()
    gc.set_threshold(20_000)
    try:
        uvloop.run(run())
    except ConfigError as error:
        raise click.ClickException(str(error)) from None
