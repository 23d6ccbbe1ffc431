"""`kind: parallel` and `kind: for_each`: start children that run the step's own steps, wait for them, and undo them.

A `parallel` has a child for each branch. A `for_each` has one, its list, whose children are the items. That keeps the
write for each item away from a run that holds all of them.
"""

from abc import abstractmethod
from typing import ClassVar, Literal

from saga_operator.api import limits, names, ranges, values
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.phases import Phase
from saga_operator.api.records import Link, Reversible, StepPhase, StepRecord, Want
from saga_operator.api.values import Object
from saga_operator.engine import echoes, links, outcomes, sealed, secrets, waiting
from saga_operator.engine.facts import Child
from saga_operator.engine.kinds.base import Kind
from saga_operator.engine.kinds.spawn import undo_children
from saga_operator.engine.parts import Maker
from saga_operator.engine.passes import Pass, error
from saga_operator.engine.waiting import said
from saga_operator.expressions import bindings
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.view import undo_order

LIST = "items"
_PARALLELISM = 16


class WithParts(Kind):
    """A failure is never clean once a child has started."""

    def advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        try:
            self._advance(this, step, record)
        except SagaError as failure:
            self.stop(this, step, record, error(failure.code, failure.message))

    @abstractmethod
    def _advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None: ...

    def stop(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        links.drop_uncommitted(record)
        items = record.items
        begun = record.children or (items and (any(items.retried) or ranges.count(items.waiting) < items.total))
        this.fail(record, why, StepPhase.UNCERTAIN if begun else StepPhase.FAILED)

    def retry(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        for link in record.children:
            link.retry_due = link.phase == Phase.FAILED and link.unsettled
        pass_on_retries(step, record)
        if this.state.unwinding or record.phase == StepPhase.IN_PROGRESS:
            return
        record.error = record.finished_at = None
        this.move_step(record, StepPhase.IN_PROGRESS)
        self._again(this, record)

    @abstractmethod
    def _again(self, this: Pass, record: StepRecord) -> None:
        """Make ready to run anew the children that turned back."""

    def reversible(self, this: Pass, step: PlanStep, record: StepRecord) -> Reversible:
        if any(map(undo_order.irreversible, record.children)):
            return "blocked"
        idle = all(link.phase == Phase.COMPLETED and link.reversible == "nothing" for link in record.children)
        return "nothing" if idle else "possible"


def parallelism(step: PlanStep) -> int:
    return (step.fan and step.fan.parallelism) or _PARALLELISM


def pass_on_retries(step: PlanStep, record: StepRecord) -> None:
    busy = sum(link.phase is None for link in record.children)
    for link in record.children:
        link.retry_due = link.retry_due and link.phase == Phase.FAILED and link.unsettled
        if link.retry_due and (step.kind != "list" or busy < parallelism(step)):
            link.retries, link.retry_due, busy = link.retries + 1, False, busy + 1
            links.ask(link, link.want)


def failure(this: Pass, link: Link) -> Error | None:
    """Why that child will not complete, or not without a person."""
    child = this.facts.children.get(link.name)
    if link.lost:
        return error(Code.CHILD_LOST, f"{link.name} was removed")
    known = child and child.uid == link.uid and (child.cause or child.error)
    if link.phase in (Phase.COMPENSATED, Phase.FAILED):
        return known or error(Code.STEP_FAILED, f"{link.name} is {link.phase}")
    return known if known and child and child.cause else None


def call_person_for(this: Pass, step: PlanStep, stuck: list[Link]) -> None:
    """The run goes on by itself once they are resolved."""
    why = failure(this, stuck[0])
    assert why
    more = f" and {len(stuck) - 1} more" if stuck[1:] else ""
    cause = waiting.cause(this.facts, stuck[0].name) if not more else ""
    this.call_person(error(Code.CHILD_NEEDS_ATTENTION, cause or f"{stuck[0].name}{more}: {said(why)}", step.id))


class Fan(WithParts):
    part: ClassVar[Literal["branch", "list"]]

    @abstractmethod
    def _plans(self, this: Pass, step: PlanStep, record: StepRecord) -> dict[str, Plan]:
        """Of its children, by name."""

    @abstractmethod
    def _output(self, this: Pass, step: PlanStep, record: StepRecord, ended: list[Child]) -> Object: ...

    @abstractmethod
    def _error(self, link: Link, why: Error) -> Error: ...

    def _advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        if not record.children and not self._prepare(this, step, record):
            return
        if step.timeout is not None and record.deadline is None:
            record.deadline = this.after(step.timeout)
        if missing := links.commit(this, record):
            maker = Maker(this, step, record)
            this.commands += [maker.order(link, self.part) for link in missing]
        for link in record.children:
            if link.uid and link.want == Want.HOLD:
                links.ask(link, Want.RUN)
            # Its result has gone with it.
            if link.phase == Phase.COMPLETED and this.facts.children.get(link.name, link) is None:
                links.lose(link)
        failed = [(link, why) for link in record.children if (why := failure(this, link))]
        stuck = [link for link, _ in failed if link.phase == Phase.FAILED]
        ended = [child for link in record.children if (child := self._ended(this, link))]
        # Past the pivot the others go on.
        if failed and (not this.committed or all(link.phase for link in record.children)):
            if stuck and this.committed:
                call_person_for(this, step, stuck)
            else:
                self.stop(this, step, record, self._error(*failed[0]))
        elif len(ended) == len(record.children):
            self._succeed(this, step, record, ended)
        elif record.deadline and this.reached(record.deadline):
            raise SagaError(Code.STEP_TIMEOUT, f"not done in {step.timeout:g}s")
        else:
            this.wait(record, "WaitingForChildren")

    def _prepare(self, this: Pass, step: PlanStep, record: StepRecord) -> bool:
        if not secrets.can_begin(this, step, record):
            return False
        assert step.fan
        # Whatever becomes of the part that sends one, any step of the saga may be told it.
        echoes.keep(this, record, secrets.of_parts(this, step.fan.secrets))
        if not (plans := self._plans(this, step, record)):
            self._succeed(this, step, record, [])
            return False
        rows = [links.new_link(this, step.id, name, plan=plan.revision) for name, plan in plans.items()]
        this.need_room(values.size(rows), links=len(rows))
        record.children = rows
        this.plans += plans.values()
        return True

    @staticmethod
    def _ended(this: Pass, link: Link) -> Child | None:
        child = this.facts.children.get(link.name)
        return child if link.phase == Phase.COMPLETED and child and child.phase == Phase.COMPLETED else None

    def _succeed(self, this: Pass, step: PlanStep, record: StepRecord, ended: list[Child]) -> None:
        output = self._output(this, step, record, ended)
        this.need_room(values.size(output))
        this.succeed(step, record, output)

    def _again(self, this: Pass, record: StepRecord) -> None:
        record.children = [
            links.new_link(this, record.id, link.item_id, link.redo + 1, link.plan)
            if link.phase == Phase.COMPENSATED and not link.unsettled
            else link
            for link in record.children
        ]

    def undo(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        links.call_off(record, running_too=True)
        undo_children(this, step, record, None)


class Parallel(Fan):
    part = "branch"

    def _plans(self, this: Pass, step: PlanStep, record: StepRecord) -> dict[str, Plan]:
        Maker(this, step, record).check_size([])
        return {name: plan for (of, name), plan in this.plan.parts.items() if of == step.id}

    def _output(self, this: Pass, step: PlanStep, record: StepRecord, ended: list[Child]) -> Object:
        return self.skipped(this, step, record, {})

    def skipped(self, this: Pass, step: PlanStep, record: StepRecord, given: Object) -> Object:
        """With the outputs of the branches that completed. `given` has others, by their steps' ids."""
        by_hand = {name for name, inner in step.readable.items() if inner.kind != "approval"}
        data: Object = {name: {"output": {"data": value}} for name, value in given.items() if name in by_hand}
        sent: set[str] = set()
        for link in record.children:
            if child := self._ended(this, link):
                trace = names.child_key(this.state.trace_id, step.id, link.item_id, link.redo)[:32]
                parts = sealed.from_child(this, trace, child.sealed) if child.sealed else {}
                data |= sealed.put_back(child.result, parts)
                sent.update(parts.get(sealed.MASKS, ()))
        echoes.keep(this, record, sent)
        return sealed.hide(this, step, record, {"data": data})

    def _error(self, link: Link, why: Error) -> Error:
        return error(Code.BRANCH_FAILED, f"{link.item_id}: {said(why)}", step_code=why.step_code)


class ForEach(Fan):
    part = "list"

    def _plans(self, this: Pass, step: PlanStep, record: StepRecord) -> dict[str, Plan]:
        assert step.fan and step.fan.items
        items = bindings.resolve("items", step.fan.items, this.context(record))
        if not isinstance(items, list):
            raise SagaError(Code.INPUT_INVALID, f"items: {values.clip(values.compact(items), 80)} is not a list")
        if len(items) > limits.ITEMS:
            raise SagaError(
                Code.TOO_MANY_CHILDREN, f"items: there are {len(items):,}, and the limit is {limits.ITEMS:,}"
            )
        Maker(this, step, record).check_size(items)
        plan = this.plan.list_of(step, items)
        if (size := values.size(plan.frozen)) > limits.PLAN:
            raise SagaError(
                Code.INPUT_TOO_LARGE, f"items: with its steps, {size:,} bytes; the limit is {limits.PLAN:,}"
            )
        return {LIST: plan} if items else {}

    def _output(self, this: Pass, step: PlanStep, record: StepRecord, ended: list[Child]) -> Object:
        return outcomes.stored(ended[0].result if ended else list_output(step, 0, [], []))

    def _error(self, link: Link, why: Error) -> Error:
        own = why.code in (Code.ITEMS_FAILED, Code.OUTPUT_TOO_LARGE, Code.SPAWN_CHILD_CREATE_FAILED)
        return why if own else error(Code.ITEMS_FAILED, f"its list: {said(why)}")


def list_output(step: PlanStep, failed: int, failures: list[Object], results: list[object], total: int = 0) -> Object:
    summary = {"failed": failed, "succeeded": total - failed, "total": total}
    return {"failures": failures, "summary": summary} | ({"results": results} if step.fan and step.fan.result else {})
