"""Where runs come from: a cluster, or anything else that keeps them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from saga_operator.api.phases import Phase
from saga_operator.view import selectors
from saga_operator.view.summary import ListedRun

if TYPE_CHECKING:
    from saga_operator.view.run import RunView


class SourceError(Exception):
    """What was asked for cannot be had. The message is for people."""


class NoSuchRunError(SourceError):
    def __init__(self, namespace: str, name: str) -> None:
        super().__init__(f"no run {name!r} in namespace {namespace}")


@dataclass(frozen=True)
class RunFilter:
    """A run must fit every part that is given."""

    namespace: str | None = None
    saga: str | None = None
    phases: frozenset[Phase] = frozenset()
    parent_trace_id: str | None = None
    # A Kubernetes label selector.
    labels: str | None = None
    # Whether branches, lists and items count as runs.
    parts: bool = True
    # A whole saga ID, or its key.
    key: str | None = None
    trace_id: str | None = None
    # When it was created: at or after the one, and before the other.
    since: datetime | None = None
    until: datetime | None = None

    @cached_property
    def requirements(self) -> tuple[selectors.Requirement, ...]:
        """Those of `labels`. Raises SourceError if that is no selector."""
        try:
            return selectors.parse(self.labels or "")
        except ValueError as error:
            raise SourceError(f"label selector: {error}") from None

    def fits(self, run: ListedRun) -> bool:
        return (
            self.namespace in (None, run.namespace)
            and self.saga in (None, run.saga)
            and (not self.phases or run.phase in self.phases)
            and (self.parts or run.part is None)
            and self.parent_trace_id in (None, run.parent_trace_id)
            and self.trace_id in (None, run.trace_id)
            and (self.key is None or self.key in (run.saga_id, run.key))
            and (self.since is None or run.created >= self.since)
            and (self.until is None or run.created < self.until)
            and all(one.holds(run.labels) for one in self.requirements)
        )


class RunSource(Protocol):
    async def run(self, namespace: str, name: str) -> "RunView":
        """With those of its descendants and plans that are still there. Raises NoSuchRunError."""

    def summaries(self, wanted: RunFilter) -> AsyncIterator[ListedRun]:
        """In no particular order. The runs themselves are never all held at once."""
