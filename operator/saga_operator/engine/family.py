"""What a parent and its children see of each other. The operator and `saga check` both go by this."""

from collections.abc import Mapping
from typing import NamedTuple

from saga_operator.api.phases import Phase
from saga_operator.api.records import FATES, StepPhase, Want
from saga_operator.api.runs import Echo, RunStatus
from saga_operator.engine import links, waiting
from saga_operator.engine.facts import Child, Run
from saga_operator.engine.kinds import items
from saga_operator.plan.model import Plan, PlanStep

# How often a list tells its parent of its progress.
_REPORTS = 20


class Row(NamedTuple):
    """A link row, as its child sees it."""

    uid: str | None
    want: Want
    seq: int
    plan: str | None
    keeps: bool
    retries: int = 0
    undo_plan: str | None = None

    @property
    def order(self) -> Echo:
        return Echo(seq=self.seq, want=self.want, retries=self.retries, undo_plan=self.undo_plan)


def rows(state: RunStatus) -> dict[str, Row]:
    found = {}
    for record in (record for record in state.steps if record.children):
        undo_plan = state.undo_plan if record.has_parts else None
        for link in (link for link in record.children if not link.lost):
            plan = link.plan or record.plan
            found[link.name] = Row(link.uid, link.want, link.seq, plan, record.keeps, link.retries, undo_plan)
    return found


def undo_plan_of(state: RunStatus, order: Echo | None) -> str | None:
    """A part takes up the mended version that its parent was given, with the next order, unless an undo is open."""
    heard = state.echo or Echo(seq=0, want=Want.HOLD)
    is_new = order and order.seq > heard.seq and order.undo_plan != heard.undo_plan
    is_free = not (state.unwinding and state.open)
    return order.undo_plan if order and is_new and is_free else state.undo_plan


def filed_row(state: RunStatus) -> Row | None:
    """What a list's items see that have ended, and so have no row of their own: it asks nothing of them."""
    return next((Row("", Want.RUN, 0, record.plan, False) for record in state.steps[:1] if record.items), None)


def without_rows(plan: Plan, run: Run, state: RunStatus) -> list[str]:
    """The names of such items that the next pass has to see."""
    record = state.steps[0] if state.steps and plan.part == "list" else None
    wanted = items.wanted(plan.steps[0], record) if record else ()
    return [links.item_link(run, state, record, index).name for index in wanted if record]


def children_to_wake(before: Mapping[str, Row], after: Mapping[str, Row]) -> list[str]:
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]


def is_news(was: Child | None, now: Child | None) -> bool:
    """Whether the parent has to be woken. Its rows do not say that a child has merely begun."""
    return was != now and not (now and was == Child(now.uid) and now == Child(now.uid, echo=now.echo))


def as_child(uid: str, state: RunStatus, *, is_part: bool = False) -> Child:
    echo = state.echo.seq if state.echo else 0
    cause = (state.cause or state.error) if is_part and state.unwinding else None
    listed = state.steps[0].items if state.steps else None
    if not (state.phase and state.phase.terminal):
        tally = links.of_items(listed, [], max(1, listed.total // _REPORTS)) if listed else None
        return Child(uid, None, echo, waiting=waiting.for_parent(state), cause=cause, tally=tally)
    result, effects = state.result or {}, state.effects
    return Child(
        uid,
        state.phase,
        echo,
        state.error,
        result.get("data"),
        state.reversible,
        masked=result.get("masked", False),
        unsettled=not state.settled,
        shortfall=f"{state.reason}: {state.message}" if state.phase == Phase.COMPLETED and not state.ready else "",
        effects=tuple(fate for fate in FATES if getattr(effects, fate)) if effects else None,
        resent=any(record.resent for record in state.steps),
        follows=None if state.follows is None else tuple(state.follows),
        waiting=waiting.for_parent(state),
        cause=cause,
        sealed=result.get("sealed"),
        tally=state.children if listed else None,
    )


def spawn_without_plan(plan: Plan, state: RunStatus) -> PlanStep | None:
    """The spawn that the run has reached, while it still asks for its child's plan."""
    last = state.steps[-1] if state.steps else None
    step = plan.by_id[last.id] if last and last.phase == StepPhase.IN_PROGRESS and last.plan is None else None
    return step if step and step.spawn else None
