"""The one list of executors. Each field's name is also that of a folder in `saga_operator.executors`."""

from saga_operator.api.base import Model
from saga_operator.api.executors.http import Http
from saga_operator.api.executors.job import Job
from saga_operator.api.executors.kubernetes import Kubernetes
from saga_operator.api.executors.publish import Publish


class Executors(Model):
    job: Job | None = None
    """Run a Job."""
    http: Http | None = None
    """Send an HTTP command."""
    kubernetes: Kubernetes | None = None
    """Change or read objects in the cluster. It needs no `compensation`."""
    publish: Publish | None = None
    """Send a command through NATS or Kafka."""

    @property
    def executors(self) -> list[str]:
        """Those that are given. A valid call has exactly one."""
        return [name for name in EXECUTORS if getattr(self, name) is not None]


EXECUTORS = tuple(Executors.model_fields)
