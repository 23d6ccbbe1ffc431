"""An approval that waits: what it asks, who has answered, and who still may."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from saga_operator.api.records import Approver
from saga_operator.api.values import Object
from saga_operator.view.actions import refusal

if TYPE_CHECKING:
    from saga_operator.view.run import RunView


@dataclass(frozen=True)
class Approval:
    step: str
    # As it was stored when the step opened.
    prompt: str | None
    # The step's `output_schema`.
    form: Object | None
    required: int
    approvers: tuple[Approver, ...]
    # What those have approved, with its defaults. Each further approver must send just this.
    output: Object | None
    # Who started the run, if the step has `not_starter`.
    barred: str | None
    since: datetime
    # The step's, or the saga's if that comes first.
    deadline: datetime | None
    pivot: bool
    # False without the plan. `form`, `required`, `barred` and `pivot` are then not known.
    planned: bool

    @property
    def needed(self) -> int:
        """How many more people."""
        return max(1, self.required - len(self.approvers))

    def why_not(self, user: str) -> str | None:
        """Why that person may not approve. They may still reject."""
        if user == self.barred:
            return f"{user} started this run, so someone else must approve it"
        if any(one.by == user for one in self.approvers):
            return f"{user} has approved already; it takes {self.needed} more, by someone else"
        return None


def waiting(run: "RunView") -> Approval | None:
    if refusal(run, "approve"):
        return None
    status = run.status
    record = status.steps[-1]
    step = run.plan.by_id.get(record.id) if run.plan else None
    return Approval(
        step=record.id,
        prompt=record.prompt,
        form=step.output_schema if step else None,
        required=(step.required if step else None) or 1,
        approvers=tuple(record.approvers or ()),
        output=record.approved,
        barred=run.spec.started_by if step and step.not_starter else None,
        since=record.started_at,
        deadline=min(filter(None, (record.deadline, None if status.past_pivot else status.deadline)), default=None),
        pivot=bool(step and step.pivot),
        planned=step is not None,
    )
