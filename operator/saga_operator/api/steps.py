"""The steps of a saga."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from saga_operator.api import limits
from saga_operator.api.base import Model, Name, StepId, TemplatedDuration, Version, count_set, either, rules
from saga_operator.api.bindings import JUDGING, Binding, Bindings, Path, Test
from saga_operator.api.calls import Call, Compensation, Reply, Verify
from saga_operator.api.executors import EXECUTORS
from saga_operator.api.values import Object

Kind = Literal["commit", "reason", "wait", "approval", "loop", "parallel", "for_each", "spawn_sagas", "join_sagas"]
SIMPLE = ("commit", "reason", "wait", "approval")
IN_A_LOOP = f"a step in a loop is of kind {either(*SIMPLE)}, and no pivot"

# What an approval adds to the output that people give it.
APPROVAL_OUTPUT = ("by", "note", "approvers")

_TASK = {"with", *EXECUTORS, *JUDGING, "reply", "timeout", "retry", "input_schema", "output_schema"}
# What each kind of step takes, besides `id`, `kind`, `description` and `when`.
FIELDS: dict[str, set[str]] = {
    "commit": _TASK | {"compensation", "verify", "pivot"},
    "reason": _TASK,
    "wait": {"duration", "reply", "timeout", "output_schema", *JUDGING},
    "approval": {"timeout", "pivot", "prompt", "required", "not_starter", "output_schema"},
    "loop": {"steps", "until", "max_iterations"},
    "parallel": {"branches", "timeout"},
    "for_each": {"items", "steps", "parallelism", "tolerate", "result", "timeout"},
    "spawn_sagas": {"spawn"},
    "join_sagas": {"join", "timeout"},
}
USE_FIELDS = {"use", "version", "with", "pivot", "timeout", "retry"}
ANY_FIELD = USE_FIELDS.union(*FIELDS.values())
# Each kind needs exactly one field of each group.
NEEDS: dict[str, list[tuple[str, ...]]] = {
    "commit": [EXECUTORS],
    "reason": [],
    "wait": [("duration", "reply")],
    "approval": [("timeout",)],
    "loop": [("steps",), ("until",), ("max_iterations",)],
    "parallel": [("branches",)],
    "for_each": [("items",), ("steps",)],
    "spawn_sagas": [("spawn",)],
    "join_sagas": [("join",)],
}
REASON_NEEDS = f"kind reason needs {either(*EXECUTORS)}; or none of them, and {either(*JUDGING)}"


def kind_rules(schema: dict[str, Any]) -> None:
    """Have the API server apply FIELDS and NEEDS to whichever step model `schema` describes."""
    present = set(schema["properties"])
    inline = "!has(self.use) && " if "use" in present else ""
    pairs = []
    for kind in schema["properties"]["kind"]["enum"]:
        is_kind = f"{inline}(has(self.kind) ? self.kind : 'commit') == '{kind}'"
        if foreign := sorted((ANY_FIELD - FIELDS[kind] - {"version"}) & present):
            takes = ", ".join(sorted(FIELDS[kind] & present))
            pairs.append((f"!({is_kind}) || {count_set(*foreign)} == 0", f"kind {kind} takes only: {takes}"))
        for group in NEEDS[kind]:
            pairs.append((f"!({is_kind}) || {count_set(*group)} == 1", f"kind {kind} needs {either(*group)}"))
        if kind == "reason":
            executors = count_set(*EXECUTORS)
            fits = f"{executors} == 1 || ({executors} == 0 && {count_set(*JUDGING)} > 0)"
            pairs.append((f"!({is_kind}) || {fits}", REASON_NEEDS))
    if inline:
        foreign = sorted((ANY_FIELD - USE_FIELDS | {"kind"}) & present)
        pairs += [
            ("has(self.use) == has(self.version)", "use and version go together"),
            (f"!has(self.use) || {count_set(*foreign)} == 0", "use takes only: with, when, pivot, timeout, retry"),
        ]
    if "pivot" in present:
        pairs.append(("!(has(self.pivot) && self.pivot && has(self.when))", "a pivot has no when"))
        simple = f"(!has(s.kind) || s.kind in {list(SIMPLE)}) && !(has(s.pivot) && s.pivot)"
        pairs.append((f"!has(self.until) || !has(self.steps) || self.steps.all(s, {simple})", IN_A_LOOP))
    schema.update(rules(*pairs))


class Body(Call):
    """What a step does: the part that a catalog step can hold."""

    model_config = ConfigDict(json_schema_extra=kind_rules)

    kind: Literal["commit", "reason", "wait", "approval"] = "commit"
    """`commit`, the default, has side effects; `reason` has none."""
    description: str | None = None
    """For people."""
    reply: Reply | None = None
    """Wait for an event. The executor's success then means only "accepted"."""
    duration: TemplatedDuration | None = None
    """How long a `wait` step waits. It may hold `$[[ CEL ]]`."""
    compensation: Compensation | None = None
    """How the step is undone. Required of a commit step before the pivot, unless it undoes itself."""
    verify: Verify | None = None
    """Asks "did it happen?" when the outcome is uncertain."""
    input_schema: Object | None = None
    """A JSON Schema that the step's input must fit."""
    output_schema: Object | None = None
    """A JSON Schema that the step's output must fit. For an approval, its form."""
    prompt: str | None = Field(default=None, min_length=1, max_length=limits.PROMPT)
    """What an approver is shown. It may hold `$[[ CEL ]]`."""
    required: int | None = Field(default=None, ge=1, le=limits.APPROVERS)
    """How many different people must approve. Default: 1."""
    not_starter: bool = False
    """Whoever started the run may not approve."""


class Spawn(Model):
    saga_name: Name
    """The child saga."""
    saga_version: Version
    """Its version."""
    items_from: Path
    """A list of objects, each with a distinct, non-empty string `id`."""
    item_var: str = Field(default="item", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=63)
    """A second name for `$.item` in `input`."""
    result_from: Path
    """A path into each child's context: its output in the join."""
    max_children: int | None = Field(default=None, ge=1, le=limits.CHILDREN)
    """Default: the installation's cap, 16 unless raised."""
    input: Bindings = {}
    """Each child's input, from the parent's context and `$.item`."""
    on_undo: Literal["compensate", "keep"] = "compensate"
    """Whether completed children are undone when the parent compensates."""
    parallelism: int | None = Field(default=None, ge=1)
    """How many children run, or are undone, at a time. Default: all."""
    allow_empty: bool = False
    """Accept an empty list."""


class Join(Model):
    spawn_step_id: StepId
    """An earlier `spawn_sagas` step that has no other join."""
    allow_zero_success: bool | None = None
    """If false, fail when there were children and none completed. If true, failed children leave the run `Ready`."""
    min_success: Annotated[int, Field(ge=1)] | Literal["all"] | None = None
    """Fail unless this many children, or `all`, complete."""


class Step(Body):
    id: StepId
    """Unique in the saga."""
    use: Name | None = None
    """The name of a StepDefinition, instead of a body."""
    version: Version | None = None
    """The version of that StepDefinition."""
    when: Test | None = None
    """Skip the step unless this holds."""
    kind: Kind = "commit"  # type: ignore[assignment]
    """`commit`, the default, has side effects; `reason` has none."""
    pivot: bool = False
    """The point of no return: once this step succeeds, the run only goes forward."""
    steps: list["Step"] | None = Field(default=None, min_length=1, max_length=limits.LOOP_STEPS)
    """A loop's body, or what `for_each` does for an item."""
    until: Test | None = None
    """Ends a loop; tested after each iteration."""
    max_iterations: int | None = Field(default=None, ge=1, le=limits.ITERATIONS)
    """A loop that has not ended by then fails."""
    branches: dict[str, Annotated[list["Step"], Field(min_length=1, max_length=limits.STEPS)]] | None = Field(
        default=None, min_length=1, max_length=limits.BRANCHES
    )
    """By name: lists of steps that run side by side."""
    items: Binding | None = None
    """The list that `for_each` goes through. Its steps see `item` and `index`."""
    parallelism: int | None = Field(default=None, ge=1, le=limits.CHILDREN)
    """How many items run, or are undone, at a time. Default: 16."""
    tolerate: (
        Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=r"^(100|[0-9]{1,2}(\.[0-9]{1,2})?)%$")] | None
    ) = None
    """How many items may fail: a count, or a share such as `5%`. Default: 0."""
    result: Binding | None = None
    """What each item adds to `results`."""
    spawn: Spawn | None = None
    """Start one child run for each item."""
    join: Join | None = None
    """Wait for the children of a spawn."""
