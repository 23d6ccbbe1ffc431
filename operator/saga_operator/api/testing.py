"""What `saga test` asks of the operator in a run's `spec.test`, and what it is told of the case."""

from typing import Literal

from pydantic import Field

from saga_operator.api.base import Duration, Model
from saga_operator.api.values import Object

Fault = Literal["none", "answer_lost", "never_happened", "delivered_twice", "undone_twice"]


class Test(Model):
    fault: Fault = "none"
    """What happens to the step under test."""
    step: str | None = None
    """That step, as `<saga>/<id>`. Default: the first commit step to be reached that is not among `passed`."""
    passed: list[str] | None = None
    """The only other commit steps that may run. Default: all."""
    to_the_end: bool = False
    """Go past a pivot, and through steps that have no undo."""
    pause: Duration | None = None
    """How long the run may wait for a probe. Default: it does not wait."""
    longest_wait: Duration = "100ms"
    """What a `wait` step's duration and the first backoff are cut to."""
    attempts: int = Field(default=3, ge=1, le=100)
    """What each command's attempts are cut to."""
    answers: Object = {}
    """By step id: an approval's output, or the data of the event that a `wait` step waits for."""
    definitions: str | None = None
    """A JSON list of definitions. For this run they take the place of the namespace's of the same name and version."""
