"""`kind: loop`: repeats its body until a test holds. Each execution has its own record, and so its own undo."""

from collections.abc import Mapping

from saga_operator.api import values
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.records import StepPhase, StepRecord
from saga_operator.engine import drafts
from saga_operator.engine.kinds.base import Kind
from saga_operator.engine.passes import Pass
from saga_operator.expressions import bindings
from saga_operator.plan.model import PlanStep

# Bytes. An output this small costs about as much as its record, and stays for people to read.
_SMALL = 256


class Loop(Kind):
    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self._kinds = kinds

    def advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        assert step.until
        # While a loop is active, the newest record is its own or its body's.
        current = this.state.steps[-1].iteration
        for iteration in range(current, step.max_iterations):
            if iteration > current + 1:
                # A body that never waits must not hold up other runs for all its iterations.
                this.wait(record, "Running")
                this.look_again()
                return
            if not all(self._kinds[inner.kind].run(this, inner, iteration) for inner in step.body):
                return
            _drop_superseded(this, step, iteration)
            if bindings.holds("until", step.until, this.context() | {"iteration": iteration}):
                this.succeed(step, record)
                return
        raise SagaError(Code.LOOP_EXHAUSTED, f"until is still false after {step.max_iterations} iterations")


def _drop_superseded(this: Pass, step: PlanStep, iteration: int) -> None:
    """The outputs of the iteration before, which is seen only from within itself and the one that has just ended."""
    state, by_id, length = this.state, this.plan.by_id, len(step.body)
    first = len(state.steps) - 2 * length
    # An undo sees what its step saw, and a mended version may read any of it. So may a notification that is not sent.
    if (
        not iteration
        or any(by_id[one.id].kind == "commit" and one.phase != StepPhase.SKIPPED for one in state.steps[first:])
        or any(one.outcome == "pending" and one.steps > first for one in state.notifications)
    ):
        return
    for index, record in enumerate(state.steps[first : first + length], first):
        # What people have approved or given is on record, and sealed parts are masked in later answers.
        if not record.note and "sealed" not in (record.output or {}) and values.size(record.output) > _SMALL:
            drafts.own(state, index).output = None
