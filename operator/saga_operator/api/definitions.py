"""SagaDefinition and StepDefinition."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from saga_operator.api import limits
from saga_operator.api.base import (
    Condition,
    Duration,
    EventType,
    Model,
    Name,
    Status,
    Version,
    count_set,
    either,
    rules,
    unchanged,
)
from saga_operator.api.bindings import Binding, Bindings, Path
from saga_operator.api.executors.job import Job
from saga_operator.api.executors.kubernetes import KubernetesDefaults
from saga_operator.api.notifications import Notify
from saga_operator.api.schedules import ScheduleStatus
from saga_operator.api.steps import Body, Step, kind_rules
from saga_operator.api.values import Object

_FREE_TO_CHANGE = {"version", "active", "description", "ttl"}
# Of a trigger, only these go with the version.
_EVENT_FIELDS = ("event", "key")
_SCHEDULE_FIELDS = ("time_zone", "input", "overlap", "late", "history")


def _versioned(schema: dict[str, Any]) -> None:
    if "kind" in schema["properties"]:
        kind_rules(schema)
    same = "has(self.{0}) == has(oldSelf.{0}) && (!has(self.{0}) || " + unchanged(".{0}") + ")"
    part = "(has({0}.trigger) && has({0}.trigger.{1}) ? {0}.trigger.{1} : '')"
    same_event = " && ".join(f"{part.format('self', one)} == {part.format('oldSelf', one)}" for one in _EVENT_FIELDS)
    pairs = [
        (
            "self.version != oldSelf.version || " + (same_event if field == "trigger" else same.format(field)),
            f"to change {field}, change version too",
        )
        for field in schema["properties"]
        if field not in _FREE_TO_CHANGE
    ]
    schema.setdefault("x-kubernetes-validations", []).extend(rules(*pairs)["x-kubernetes-validations"])


class Versioned(Model):
    name: Name | None = None
    """With `version`, the identity. Default: `metadata.name`."""
    version: Version
    """Must change whenever behaviour changes."""
    active: bool = True
    """If false, nothing new starts with it. Runs under way are not affected."""


class StepSpec(Body, Versioned):
    """A catalog step, for `use` and `version` in a saga."""

    model_config = ConfigDict(json_schema_extra=_versioned)


class Trigger(Model):
    """An `event` with its `key`, or a `schedule`, whose fields can change without a new version."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.event) != has(self.schedule)", "needs either event or schedule"),
            ("has(self.event) == has(self.key)", "event and key go together"),
            (
                f"has(self.schedule) || {count_set(*_SCHEDULE_FIELDS)} == 0",
                f"without a schedule it takes no {either(*_SCHEDULE_FIELDS)}",
            ),
        )
    )

    event: EventType | None = None
    """The type of SagaEvent that starts a run, with the event's data as input."""
    key: Path | None = None
    """A path into the event. One run starts for each key."""
    schedule: str | None = Field(default=None, min_length=1, max_length=256)
    """When to start a run: five cron fields, or `@daily` and the like."""
    time_zone: str = Field(default="UTC", max_length=64)
    """Of the schedule, such as `Europe/Berlin`."""
    input: Object = {}
    """Of each scheduled run."""
    overlap: Literal["skip", "queue", "allow"] = "skip"
    """What becomes of a time while an earlier scheduled run is not settled."""
    late: Duration = "1h"
    """How late a time may still start, as after an outage."""
    history: int = Field(default=10, ge=0, le=limits.HISTORY)
    """How many scheduled runs that ended `COMPLETED` or `COMPENSATED` are kept."""


class Lock(Binding):
    timeout: Duration = "1h"
    """How long a run waits for the lock."""


class Defaults(Model):
    job: Job | None = None
    """Merged under every Job written in this definition."""
    kubernetes: KubernetesDefaults | None = None
    """For every Kubernetes step written in this definition."""


# No loop is in another: with 100 steps, that takes the API server a second for each write.
_STEP_RULES = rules(
    (
        "[self.map(s, s.id)].all(ids, self.all(s, ids.indexOf(s.id) == ids.lastIndexOf(s.id)))",
        "step ids must be unique",
    ),
    (
        "[self.map(s, has(s.spawn), s.id)].all(ids, self.all(s, !has(s.join) || s.join.spawn_step_id in ids))",
        "join.spawn_step_id must name a spawn_sagas step",
    ),
)


class SagaSpec(Versioned):
    """The steps of a saga, each with its undo."""

    model_config = ConfigDict(json_schema_extra=_versioned)

    description: str | None = None
    """For people."""
    input_schema: Object | None = None
    """A JSON Schema that a run's input must fit."""
    trigger: Trigger | None = None
    """Start runs from events, or on a schedule."""
    child_only: bool = False
    """Only a `spawn_sagas` step may start it. Any other run ends with `CHILD_ONLY` before its first step."""
    labels: dict[str, Binding] | None = Field(default=None, max_length=limits.LABELS)
    """Labels for each run, worked out from its input when it starts."""
    lock: Lock | None = None
    """A key that one run at a time holds in the namespace, until it is settled and no ancestor may undo it."""
    timeout: Duration | None = None
    """For the forward path up to the pivot, from when the lock is held."""
    ttl: Duration | None = None
    """Delete runs this long after they settle, if a trigger or `generateName` made them."""
    defaults: Defaults | None = None
    """Shared by the steps."""
    steps: list[Step] = Field(min_length=1, max_length=limits.STEPS, json_schema_extra=_STEP_RULES)
    """Run in order, undone in reverse."""
    output: Bindings = {}
    """Becomes the run's `status.output`."""
    notify: list[Notify] | None = Field(default=None, max_length=limits.NOTIFY)
    """Whom to tell when a run ends, or waits for approval."""


class DefinitionStatus(Status):
    conditions: list[Condition] = []
    """`Ready` says whether it can be used, and if not, names the step and the field."""


class SagaStatus(DefinitionStatus):
    schedule: ScheduleStatus | None = None
    """On the highest active version of a saga that has a schedule."""
