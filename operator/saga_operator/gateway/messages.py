"""What `saga emit` takes from `cloud_events`."""

from saga_operator.cloud_events.messages import RefusedError, explain, spec_of

__all__ = ["RefusedError", "explain", "spec_of"]
