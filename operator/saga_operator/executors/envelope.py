"""What a command says of itself, the same over HTTP and through a broker."""

from urllib.parse import quote

from saga_operator.api import values
from saga_operator.executors.in_process import Request
from saga_operator.executors.job.driver.manifests import traceparent


def attributes(request: Request) -> dict[str, str]:
    """As a CloudEvent."""
    run, send = request.run, request.send
    return {
        "specversion": "1.0",
        "id": send.command_id,
        "source": f"/namespaces/{run.namespace}/sagaruns/{run.name}",
        "type": f"dev.sagaoperator.{send.direction}.{run.spec.saga_name}.{send.step}",
        "subject": send.command_id,
    }


def headers(request: Request) -> dict[str, str]:
    send = request.send
    found = {
        "Idempotency-Key": send.command_id,
        "traceparent": traceparent(request.run, request.state, send),
        "Saga-Id": quote(request.state.saga_id, safe=":"),
        "Saga-Attempt": str(send.attempt),
    }
    if send.forward_id:
        found |= {"Saga-Forward-Command-Id": send.forward_id, "Saga-Uncertain": values.compact(send.uncertain)}
    return found
