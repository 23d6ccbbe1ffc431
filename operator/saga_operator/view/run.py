"""One run, as every reader is told of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from saga_operator.api import names
from saga_operator.api.codes import Code
from saga_operator.api.labels import why_not_free
from saga_operator.api.phases import Phase
from saga_operator.api.records import Link, StepRecord
from saga_operator.api.runs import Effects, RunSpec, RunStatus
from saga_operator.plan.model import Plan
from saga_operator.view import actions, approvals, children, effects, steps
from saga_operator.view.actions import Offer
from saga_operator.view.approvals import Approval
from saga_operator.view.effects import Effect
from saga_operator.view.steps import Period, StepView
from saga_operator.view.summary import ListedRun


@dataclass(frozen=True)
class RunView:
    """Each part is worked out when it is first read, so a view is cheap to make. After a change, make another."""

    namespace: str
    name: str
    uid: str
    created: datetime
    spec: RunSpec
    status: RunStatus
    # None if it has none yet, or the reader cannot get it. The steps to come are then not known.
    plan: Plan | None
    deleting: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    archived: bool = False
    # Only the operator knows these two: that it started under another UID, and a frozen plan that is gone for good.
    restored: bool = False
    lost_plan: str | None = None
    # By UID, the children that were read.
    child_runs: Mapping[str, "RunView"] = field(default_factory=dict)

    # Where it is, and why

    @property
    def phase(self) -> Phase:
        return self.status.phase or Phase.PENDING

    @property
    def part(self) -> str | None:
        """`branch`, `list` or `item`, if it runs steps of its parent's saga."""
        return self.spec.parent.part if self.spec.parent else None

    @cached_property
    def summary(self) -> ListedRun:
        parent, trigger = self.spec.parent, self.spec.trigger
        return ListedRun(
            namespace=self.namespace,
            name=self.name,
            uid=self.uid,
            created=self.created,
            saga=self.spec.saga_name,
            version=self.spec.saga_version or self.status.saga_version or "",
            deleting=self.deleting,
            seen=self.status.phase is not None,
            phase=self.phase,
            step=self.status.current_step,
            reason=self.status.reason,
            message=self.status.message,
            children=self.status.children,
            stop=self.status.stop,
            saga_id=names.saga_id(self.spec.saga_name, self.name, trigger.key if trigger else None),
            trace_id=self.status.trace_id or self.spec.trace_id(self.uid),
            parent_trace_id=parent.trace_id if parent else None,
            parent=parent.name if parent else None,
            part=self.part,
            started_by=self.spec.started_by,
            labels=self.labels,
            started=self.status.started_at,
            stopped=self.status.stopped_at,
            finished=self.status.finished_at,
            abandoned=self.status.abandoned,
            archived=self.archived,
        )

    @property
    def own_labels(self) -> dict[str, str]:
        """Without the operator's, and those of its definition as they were before they were made label values."""
        given = {name: value for name, value in self.labels.items() if not why_not_free(name)}
        return dict(sorted((given | (self.status.labels or {})).items()))

    @property
    def period(self) -> Period:
        return Period(self.status.started_at or self.created, self.status.finished_at)

    @property
    def forward_period(self) -> Period | None:
        """From its first step until it completed or turned back."""
        records = self.status.steps
        ends = [record.finished_at for record in records if record.finished_at]
        over = self.phase != Phase.RUNNING and len(ends) == len(records)
        return Period(records[0].started_at, max(ends) if over else self.status.finished_at) if records else None

    @property
    def undo_period(self) -> Period | None:
        starts = [record.undo_started_at for record in self.status.steps if record.undo_started_at]
        return Period(min(starts), self.status.finished_at) if starts else None

    @property
    def went_wrong(self) -> bool:
        """By a fault of its own, and not because it was told to turn back."""
        error = self.status.error
        return self.summary.not_ready or (error is not None and error.code not in (Code.UNDONE, Code.CANCELLED))

    # Its steps and children

    @cached_property
    def executions(self) -> list[StepView]:
        """Each execution of a step, in the order that they began."""
        return steps.executions(self)

    @cached_property
    def steps(self) -> list[StepView]:
        """The steps that have begun, each loop holding its executions, and then those that have not."""
        return steps.outline(self)

    @cached_property
    def loops(self) -> dict[str, str]:
        return steps.loops(self.plan)

    def with_descendants(self, items: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "RunView"]]:
        """Each run, with the item ids that lead to it. A branch and a list are named after their step."""
        yield items, self
        for record, link, child in self._children():
            named = {"branch": (record.id, link.item_id), "list": (record.id,)}.get(child.part or "", (link.item_id,))
            yield from child.with_descendants((*items, *named))

    def with_parts(self, indexes: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], "RunView"]]:
        """The branches, lists and items below it, each with the indexes of the items that it is or is in."""
        for _, link, child in self._children():
            if child.part:
                own = (*indexes, int(link.item_id)) if child.part == "item" else indexes
                yield own, child
                yield from child.with_parts(own)

    def _children(self) -> Iterator[tuple[StepRecord, Link, "RunView"]]:
        for record in self.status.steps:
            yield from ((record, one.link, one.run) for one in children.of_step(record, self.child_runs) if one.run)

    # What was done, and what became of it

    @cached_property
    def effects(self) -> list[Effect]:
        """In the order that they were made."""
        return list(effects.of_run(self.plan, self.status, self.child_runs))

    @cached_property
    def effects_summary(self) -> Effects:
        """A run that is under way, or that ended under format 1, has none stored."""
        return self.status.effects or effects.summary(self.plan, self.status)

    @cached_property
    def effects_in_parts(self) -> Effects:
        """The same, but with the steps of each branch that was read, and the items of each list, in their place."""
        return effects.in_parts(self)

    @property
    def state_lost(self) -> bool:
        return effects.state_lost(self.status)

    @property
    def effects_may_remain(self) -> bool:
        """It has ended with effects that nobody can vouch for, or FAILED with some that stand."""
        if not self.phase.terminal:
            return False
        found = self.effects_summary
        return bool(found.unknown or (self.phase == Phase.FAILED and (found.done or found.kept)))

    # What a person can do

    @cached_property
    def offers(self) -> list[Offer]:
        """The operator still judges each action that is made."""
        return actions.offers(self)

    @cached_property
    def approval(self) -> Approval | None:
        """The one that this very run waits at. Each of `with_descendants` may have its own."""
        return approvals.waiting(self)

    @cached_property
    def children_to_resolve(self) -> list[Link]:
        """The children that keep a run that has ended from going on, or from being settled."""
        return actions.children_to_resolve(self)
