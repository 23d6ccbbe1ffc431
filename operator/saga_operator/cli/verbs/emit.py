"""`saga emit`."""

from typing import TYPE_CHECKING, BinaryIO

import click

from saga_operator.cli.session import Session, with_cluster

if TYPE_CHECKING:
    from saga_operator.api.values import Object


@click.command("emit")
@click.argument("event_type", metavar="TYPE")
@click.option("-d", "--data", metavar="JSON", help="A trigger's input, or a reply's output.")
@click.option("-f", "--data-file", type=click.File("rb"), help="The same, from a JSON file; - is standard input.")
@click.option("--subject", help="For a reply, the command ID that it answers.")
@click.option("--id", "event_id", help="Sent twice with one source and id, an event counts once. Default: random.")
@click.option("--source", default="saga-emit", show_default=True, help="Who sends it.")
@with_cluster
async def command(
    session: Session,
    event_type: str,
    data: str | None,
    data_file: BinaryIO | None,
    subject: str | None,
    event_id: str | None,
    source: str,
) -> None:
    """Send an event, to trigger a saga or answer a step.

    It is stored as you, through the API server, so it needs no gateway.
    """
    from cloudevents.core.exceptions import CloudEventValidationError
    from cloudevents.core.v1.event import CloudEvent

    from saga_operator.api import limits
    from saga_operator.cloud_events import messages
    from saga_operator.gateway.store import store

    if data is not None and data_file:
        raise click.UsageError("give --data or --data-file, not both")
    body = data_file.read(limits.INPUT_FILE + 1) if data_file else (data or "").encode(errors="surrogateescape")
    if len(body) > limits.INPUT_FILE:
        raise click.ClickException(f"the data is over {limits.INPUT_FILE:,} bytes")
    given = {"type": event_type, "source": source, "id": event_id, "subject": subject}
    try:
        spec = messages.spec_of(CloudEvent({name: text for name, text in given.items() if text is not None}, body))
    except CloudEventValidationError as error:
        raise click.ClickException(messages.explain(error)) from None
    except messages.RefusedError as error:
        raise click.ClickException(str(error)) from None
    stored = await store(session.client, session.namespace, spec)
    if stored.duplicate:
        await _send_again(session, stored.name, spec)
    else:
        click.echo(f"sagaevent/{stored.name} created")


async def _send_again(session: Session, name: str, spec: "Object") -> None:
    from saga_operator.api.events import EventStatus
    from saga_operator.gateway.store import store_copy
    from saga_operator.kube.api import EVENTS, ApiError

    try:
        first = await session.client.get(EVENTS, session.namespace, name) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        first = {}
    if first.get("spec") != spec:
        copy = await store_copy(session.client, session.namespace, spec)
        status = EventStatus.model_validate(first.get("status", {}), extra="ignore")
        if any(record.outcome == "Invalid" for record in status.triggered):
            click.echo(f"sagaevent/{copy.name} {'was already stored' if copy.duplicate else 'created'}")
            return
        click.echo(f"note: this copy, sagaevent/{copy.name}, counts only if a trigger refuses the first", err=True)
    click.echo(f"sagaevent/{name} was already stored")
