"""The fields of `publish`."""

from typing import Annotated, Literal

from pydantic import Field

from saga_operator.api.base import Duration, EventType, Model, Name
from saga_operator.api.bindings import Binding

# With no `$`, which begins the subjects of NATS's own API.
Topic = Annotated[str, Field(pattern=r"^[-A-Za-z0-9_]+(\.[-A-Za-z0-9_]+)*$", max_length=249)]


class Publish(Model):
    connection: Name
    """A SagaConnection with `nats` or `kafka`, in the run's namespace."""
    topic: Topic
    """A Kafka topic, or a NATS subject that a stream holds."""
    type: EventType | None = None
    """The CloudEvent's type. Default: `dev.sagaoperator.<forward or undo>.<saga>.<step>`."""
    key: Binding | None = None
    """Picks the Kafka partition. Default: the step's command ID; for a compensation, its step's key."""
    body: Binding | None = None
    """The event's data, instead of the step's bindings."""
    mode: Literal["binary", "structured"] = "binary"
    """`binary` has the data as the message and the attributes as headers; `structured` has both in the message."""
    timeout: Duration = "10s"
    """How long the broker may take to confirm it."""
