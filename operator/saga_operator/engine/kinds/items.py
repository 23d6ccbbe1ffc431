"""The one step of a list: keeps `parallelism` items running, and of those that have ended only their indexes."""

from fractions import Fraction
from itertools import islice

from saga_operator.api import limits, ranges, values
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.phases import Phase
from saga_operator.api.records import FATES, Items, Link, Reversible, StepPhase, StepRecord, Want
from saga_operator.api.values import Json, Object
from saga_operator.engine import links, outcomes
from saga_operator.engine.facts import Child
from saga_operator.engine.kinds.fan import (
    WithParts,
    call_person_for,
    failure,
    list_output,
    parallelism,
    pass_on_retries,
)
from saga_operator.engine.parts import Maker
from saga_operator.engine.passes import Pass, error
from saga_operator.engine.waiting import said
from saga_operator.plan.model import ITEM, PlanStep
from saga_operator.view import effects, undo_order

# Items that may wait for a person before the list stops to wait too.
_STUCK = 100
# More than a list can have asked of an item since it completed, so an older view of its echo will do.
_RECALLED = 8
_SIZES: tuple[Reversible, ...] = ("nothing", "possible", "blocked")


class List(WithParts):
    def _advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        listed = _listed(step)
        if record.items is None:
            plan = this.plan.parts[step.id, ITEM]
            record.items, record.plan = Items(total=len(listed), waiting=ranges.first(len(listed))), plan.revision
            this.plans.append(plan)
        items, failing = record.items, [(link, why) for link in record.children if (why := failure(this, link))]
        _file(this, record)
        pass_on_retries(step, record)
        # Past the pivot that is no reason to leave items out.
        if items.result_size > limits.LARGE and not (this.committed and (items.waiting or record.children)):
            raise SagaError(Code.OUTPUT_TOO_LARGE, f"result: together they are over {limits.LARGE:,} bytes")
        stuck = [link for link in record.children if link.phase == Phase.FAILED]
        failed = ranges.count(items.failed) + sum(failure(this, link) is not None for link in record.children)
        too_many = failed - len(stuck) * this.committed > may_fail(step)
        if not this.committed and (too_many or stuck):
            self.stop(this, step, record, _too_many(this, step, items, failed, failing))
            return
        _start(this, step, record, 0 if too_many else _room(step, record))
        if len(record.children) > len(stuck):
            this.wait(record, "WaitingForChildren")
        elif stuck:
            call_person_for(this, step, stuck)
        elif too_many:
            self.stop(this, step, record, _too_many(this, step, items, failed, failing))
        else:
            _conclude(this, step, record)

    def stop(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        # Their indexes are still among the waiting.
        record.children = [link for link in record.children if link.uid]
        super().stop(this, step, record, why)

    def skip_part(self, this: Pass, record: StepRecord) -> bool:
        """It answers for the items that failed, or are lost or abandoned. None that could still be acted on is left."""
        items, rows = record.items, ",".join(link.item_id for link in record.children)
        assert items
        if this.state.unwinding:
            items.undone, phase = ranges.union(items.undone, rows), StepPhase.COMPENSATING
            items.ended = [fate for fate in FATES if fate in (*items.ended, "undone")]
        elif rows or items.waiting or (record.error and record.error.code == Code.ITEMS_FAILED):
            items.by_hand, items.failed = ranges.union(items.by_hand, f"{rows},{items.failed}"), ""
            items.reversible, phase = "blocked", StepPhase.IN_PROGRESS
            record.error = record.finished_at = None
        else:
            return False
        record.children = []
        if record.phase != phase:
            this.move_step(record, phase)
        return True

    def _again(self, this: Pass, record: StepRecord) -> None:
        items = record.items
        assert items
        items.retried.append(items.failed)
        items.waiting, items.failed = ranges.union(items.waiting, items.failed), ""

    def reversible(self, this: Pass, step: PlanStep, record: StepRecord) -> Reversible:
        filed = record.items.reversible if record.items else "nothing"
        return max(filed, super().reversible(this, step, record), key=_SIZES.index)

    def undo(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        items = record.items
        assert items
        links.call_off(record, running_too=True)
        _file(this, record)
        for link in undo_order.due_in(record):
            links.ask(link, Want.UNDO)
        pass_on_retries(step, record)
        if items.reversible != "nothing":
            _recall(this, step, record)
        stuck = undo_order.unresolved(this.state, record)
        left = ranges.count(items.completed) * (items.reversible != "nothing")
        if not all(link.phase for link in record.children) or (left and (_room(step, record) or not stuck)):
            this.wait(record, "WaitingForChildren", "to end, or be undone")
        elif stuck:
            listed = ", ".join(link.name + (f" ({Code.CHILD_LOST})" if link.lost else "") for link in record.children)
            why = f"{left:,} items are not undone, and wait for: " if left else "not undone: "
            this.undone(record, "failed", why + listed)
            this.call_person(error(Code.CHILD_NEEDS_ATTENTION, why + listed, step.id))
        elif "kept" in items.ended:
            this.undone(record, "kept", "undone, but for what its items declare kept")
        else:
            this.undone(record, "compensated")


def _listed(step: PlanStep) -> list[Json]:
    assert step.fan and step.fan.listed
    return step.fan.listed


def may_fail(step: PlanStep) -> int:
    given, total = (step.fan and step.fan.tolerate) or 0, len(_listed(step))
    return min(total - 1, given if isinstance(given, int) else Fraction(given[:-1]) * total // 100)


def _room(step: PlanStep, record: StepRecord) -> int:
    busy = sum(link.phase is None for link in record.children)
    return max(0, parallelism(step) - busy) if len(record.children) - busy < _STUCK else 0


def _row(this: Pass, record: StepRecord, index: int) -> Link:
    return links.item_link(this.facts.run, this.state, record, index)


def _file(this: Pass, record: StepRecord) -> None:
    """Drop the row of each item that has ended for good, and note its index."""
    items, kept = record.items, []
    assert items
    for link in record.children:
        child, index = this.facts.children.get(link.name), int(link.item_id)
        undoes = record.phase == StepPhase.COMPENSATING
        if (
            link.unsettled
            or link.phase in (None, Phase.FAILED)
            or (undoes and link.phase == Phase.COMPLETED and link.reversible != "nothing")
        ):
            kept.append(link)
        elif link.phase == Phase.COMPLETED:
            items.completed = ranges.union(items.completed, index)
            items.reversible = max(items.reversible, link.reversible, key=_SIZES.index)
            items.standing = [fate for fate in FATES if fate in (*items.standing, *effects.of_child(link))]
            items.result_size += values.size(child.result if child else None) + 1
        else:
            own_fault = child and child.cause and child.cause.code not in (Code.CANCELLED, Code.UNDONE)
            if link.want == Want.RUN or own_fault:
                items.failed = ranges.union(items.failed, index)
            else:
                items.undone = ranges.union(items.undone, index)
            items.ended = [fate for fate in FATES if fate in (*items.ended, *effects.of_child(link))]
    record.children = kept


def _start(this: Pass, step: PlanStep, record: StepRecord, room: int) -> None:
    items = record.items
    assert items
    if isinstance(refusal := this.facts.spawns.get(record.id), SagaError):
        raise refusal
    # Each row is committed by itself, or a steady stream of new ones would keep the first from starting.
    for link in links.uncommitted(record):
        if child := this.facts.children.get(link.name):
            link.uid, items.waiting = child.uid, ranges.without(items.waiting, int(link.item_id))
            links.ask(link, Want.RUN)
    begun = {int(link.item_id) for link in record.children}
    due = islice((index for index in ranges.ascending(items.waiting) if index not in begun), room)
    record.children += [_row(this, record, index) for index in due]
    if missing := links.uncommitted(record):
        maker, listed = Maker(this, step, record), _listed(step)
        for link in missing:
            this.commands.append(maker.order(link, "item", {"index": (at := int(link.item_id)), "item": listed[at]}))


def _recall(this: Pass, step: PlanStep, record: StepRecord) -> None:
    """Give the last items that stand a row again, to be undone."""
    items = record.items
    assert items
    for index in list(islice(ranges.descending(items.completed), _room(step, record))):
        link = _row(this, record, index)
        if link.name not in this.facts.children:
            this.look_again()
            return
        child, link.released = this.facts.children[link.name], True
        # One that has not begun is another object of that name.
        if child and child.echo:
            link.uid, link.seq = child.uid, child.echo + _RECALLED
            links.ask(link, Want.UNDO)
        else:
            link.uid = ""
            links.lose(link)
        items.completed = ranges.without(items.completed, index)
        record.children.append(link)
    # One that is lost takes no room.
    if _room(step, record) and items.completed:
        this.look_again()


def _too_many(this: Pass, step: PlanStep, items: Items, failed: int, failing: list[tuple[Link, Error]]) -> Error:
    tolerated = may_fail(step)
    beyond = f", and {tolerated:,} may" if failed > tolerated else ", and one needs a person"
    count = f"{failed:,} of {items.total:,} items failed" + beyond * bool(tolerated)
    if not failing:
        return error(Code.ITEMS_FAILED, f"{count}; by index: {values.clip(items.failed, 200)}")
    link, why = next((pair for pair in failing if pair[0].phase == Phase.FAILED), failing[0])
    item = values.clip(values.compact(_listed(step)[int(link.item_id)]), 60)
    return error(Code.ITEMS_FAILED, f"{count}; item {link.item_id} ({item}): {said(why)}", step_code=why.step_code)


def wanted(step: PlanStep, record: StepRecord) -> list[int]:
    """The items with no row that the next pass has to see."""
    items = record.items
    if items and record.phase == StepPhase.COMPENSATING and items.reversible != "nothing":
        return list(islice(ranges.descending(items.completed), parallelism(step)))
    if not items or items.waiting or record.children or record.phase != StepPhase.IN_PROGRESS:
        return []
    completed = ranges.ascending(items.completed) if step.fan and step.fan.result else ()
    return [*islice(ranges.ascending(items.failed), limits.FAILURES), *completed]


def _conclude(this: Pass, step: PlanStep, record: StepRecord) -> None:
    """Results and failures are gathered once, so that no write for an item carries them."""
    items, listed = record.items, _listed(step)
    assert items
    found: dict[int, Child | None] = {}
    for index in wanted(step, record):
        if (name := _row(this, record, index).name) not in this.facts.children:
            this.wait(record, "WaitingForChildren")
            this.look_again()
            return
        found[index] = this.facts.children[name]
    results: list[Json] = [None] * items.total
    failures: list[Object] = []
    failed = set(ranges.ascending(items.failed))
    for index, child in found.items():
        if index in failed:
            why = (child and child.error) or error(Code.CHILD_LOST, "its run was removed")
            failures.append(
                {"error": why.model_dump(mode="json", exclude_none=True), "index": index, "item": listed[index]}
            )
        elif child and child.phase == Phase.COMPLETED:
            results[index] = child.result
        else:
            raise SagaError(Code.CHILD_LOST, f"the run of item {index} was removed, and its result with it")
    data = values.normal(list_output(step, len(failed), failures, results, items.total))
    this.need_room(2 * values.size(data))
    this.succeed(step, record, outcomes.stored(data))
