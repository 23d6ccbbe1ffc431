"""What `saga test` asks of the operator in a run's `spec.test`, and what it is told of the case."""

from typing import Literal

from pydantic import Field

from saga_operator.api.base import Duration, Model
from saga_operator.api.values import Object

Fault = Literal["none", "answer-lost", "never-happened", "delivered-twice", "undone-twice", "every-time"]
# Before the step, between its two deliveries, after it, and after its undo.
Pause = Literal["before", "between", "after", "undone"]


class TestSpec(Model):
    fault: Fault = "none"
    """What happens to the step under test."""
    step: str | None = None
    """That step: its id, or in a child `<saga>/<id>`. Default: the first to be reached that is not among `passed`."""
    passed: list[str] | None = None
    """The only other commit steps that may run. Default: all."""
    to_the_end: bool = False
    """Go past a pivot, and through steps that have no undo."""
    probed: bool = False
    """Pause wherever a probe is to be taken."""
    timeout: Duration = "15m"
    """After this long the run is cancelled, and pauses no more."""
    longest_wait: Duration = "100ms"
    """What a `wait` step's duration and the first backoff are cut to."""
    attempts: int = Field(default=5, ge=1, le=1000)
    """What each command's attempts are cut to."""
    answers: Object = {}
    """By step: an approval's output, or the data of the event that a `wait` step waits for."""
    definitions: str | None = None
    """A JSON list of definitions. For this run they take the place of the namespace's of the same name and version."""


class Subject(Model):
    """The execution that is under test."""

    step: str
    run: str
    id: str
    iteration: int
    faults: list[Fault]
    # Nothing can take it back.
    final: bool


class Progress(Model):
    """In an annotation of the run."""

    subject: Subject | None = None
    pause: Pause | None = None
    # The fault has been caused. With none: the step has succeeded, or with no step the run has got as far as it may.
    struck: bool = False
    # A step that nothing takes back has been let through.
    irreversible: bool = False
    # Why the case shows nothing.
    trouble: str | None = None
