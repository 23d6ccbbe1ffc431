"""A run in a list."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from saga_operator.api.phases import Phase
from saga_operator.api.values import Object, clip
from saga_operator.view.stored import StoredRun
from saga_operator.view.summary import ListedRun

_MESSAGE = 300


@dataclass(frozen=True, slots=True)
class Row:
    run: ListedRun
    # The trace ID of its oldest ancestor, or its own.
    family: str = ""
    parent_uid: str | None = None
    # Of a child, a branch or an item: which one it is.
    item_id: str | None = None
    resource_version: str = ""

    @classmethod
    def of(cls, obj: Object) -> "Row":
        run, parent = StoredRun(obj).summary, obj["spec"].get("parent", {})
        return cls(
            run=replace(run, message=clip(run.message, _MESSAGE)) if run.message else run,
            family=parent.get("root_trace_id", run.trace_id),
            parent_uid=parent.get("uid"),
            item_id=parent.get("item_id"),
            resource_version=obj["metadata"].get("resourceVersion", ""),
        )

    @property
    def archived(self) -> bool:
        return self.run.archived

    @property
    def needs(self) -> Literal["approval", "attention"] | None:
        if self.run.awaits_approval:
            return "approval"
        return "attention" if self.run.phase == Phase.FAILED and not self.run.abandoned else None

    @property
    def order(self) -> tuple[datetime, str]:
        return self.run.created, self.run.uid
