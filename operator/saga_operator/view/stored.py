"""Opens a SagaRun object and its frozen plan, whichever release stored them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from sys import intern
from typing import TYPE_CHECKING

from saga_operator.api import names
from saga_operator.api.phases import Phase
from saga_operator.api.values import Object
from saga_operator.view.source import SourceError
from saga_operator.view.summary import ListedRun

if TYPE_CHECKING:
    from saga_operator.api.runs import RunSpec, RunStatus
    from saga_operator.plan.model import Plan
    from saga_operator.view.run import RunView


@dataclass(frozen=True)
class StoredRun:
    # As the API server gave it.
    object: Object
    archived: bool = False

    @cached_property
    def summary(self) -> ListedRun:
        """Every format has these fields alike, so they are read without the models, at a fraction of the cost."""
        meta, spec, status = self.object["metadata"], self.object["spec"], self.object.get("status", {})
        parent, key = spec.get("parent") or {}, (spec.get("trigger") or {}).get("key")
        return ListedRun(
            namespace=intern(meta["namespace"]),
            name=meta["name"],
            uid=meta["uid"],
            created=datetime.fromisoformat(meta["creationTimestamp"]),
            saga=intern(spec["saga_name"]),
            version=intern(names.version_of(self.object) or ""),
            deleting="deletionTimestamp" in meta,
            seen="phase" in status,
            phase=Phase(status.get("phase", Phase.PENDING)),
            step=status.get("current_step"),
            reason=status.get("reason"),
            message=status.get("message"),
            children=status.get("children"),
            stop=status.get("stop", 0),
            saga_id=names.saga_id(spec["saga_name"], meta["name"], key),
            trace_id=status.get("trace_id") or names.run_trace_id(meta["uid"], parent.get("start_idempotency_key")),
            parent_trace_id=parent.get("trace_id"),
            parent=parent.get("name"),
            part=parent.get("part"),
            started_by=spec.get("started_by"),
            labels={intern(name): value for name, value in meta.get("labels", {}).items()},
            started=_time(status.get("started_at")),
            stopped=_time(status.get("stopped_at")),
            finished=_time(status.get("finished_at")),
            abandoned=status.get("abandoned", False),
            archived=self.archived,
        )

    @property
    def status(self) -> "RunStatus":
        return self._opened[1]

    @property
    def spec(self) -> "RunSpec":
        return self._opened[0]

    @property
    def parent_uid(self) -> str | None:
        return self.spec.parent.uid if self.spec.parent else None

    @property
    def part(self) -> str | None:
        return self.spec.parent.part if self.spec.parent else None

    def view(self, plans: "Mapping[str, Plan | None]", descendants: "Mapping[str, StoredRun]") -> "RunView":
        """`plans` are by revision and `descendants` by UID. Either may lack some."""
        from saga_operator.view.children import all_links
        from saga_operator.view.run import RunView

        (spec, status), row = self._opened, self.summary
        uids = [link.uid for link in all_links(status) if link.uid and link.uid in descendants]
        if self.part == "list":
            uids = [uid for uid, run in descendants.items() if run.parent_uid == row.uid]
        return RunView(
            namespace=row.namespace,
            name=row.name,
            uid=row.uid,
            created=row.created,
            spec=spec,
            status=status,
            # Without the other version's compensations, the plan no longer says what the run will do.
            plan=plans.get(status.plan or "") if all(map(plans.get, self.revisions)) else None,
            deleting=row.deleting,
            labels=row.labels,
            archived=self.archived,
            child_runs={uid: descendants[uid].view(plans, descendants) for uid in uids},
        )

    @property
    def revisions(self) -> list[str]:
        """The frozen plans that it names."""
        return [name for name in (self.status.plan, self.status.undo_plan) if name]

    @cached_property
    def _opened(self) -> "tuple[RunSpec, RunStatus]":
        from pydantic import ValidationError

        from saga_operator.api.formats import NewerFormatError, read_status
        from saga_operator.api.runs import RunSpec

        # A later operator may add fields without raising the format. A reader can do without them.
        try:
            spec = RunSpec.model_validate(self.object["spec"], extra="ignore")
            return spec, read_status(self.object.get("status", {}), extra="ignore")
        except NewerFormatError:
            why = "a later release stored it; upgrade saga"
        except ValidationError as error:
            first = error.errors()[0]
            why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise SourceError(f"cannot read run {self.summary.name}: {why}")


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def open_plan(frozen: str) -> "Plan | None":
    """None for one that this release cannot read. The records are the truth; a plan adds the steps still to come."""
    from saga_operator.api.formats import NewerFormatError
    from saga_operator.plan.formats import thaw

    try:
        return thaw(frozen)
    except (NewerFormatError, KeyError, TypeError, ValueError):
        return None
