"""The copy of a state that a pass changes.

It shares the records that are over with the stored state, or each pass of a long run would copy and compare them all.
Whoever changes one of those takes it with `own` first.
"""

from saga_operator.api.records import StepPhase, StepRecord
from saga_operator.api.runs import RunStatus

_OVER = frozenset({StepPhase.SUCCEEDED, StepPhase.SKIPPED, StepPhase.COMPENSATED, StepPhase.KEPT})


class Draft:
    def __init__(self, stored: RunStatus) -> None:
        self._stored, self._head = stored, _head(stored)
        self.state = RunStatus.model_validate_json(self._head)
        self.state.steps = [record if _is_over(record) else _copy(record) for record in stored.steps]
        # Its entries never change.
        self.state.compensation_history = list(stored.compensation_history)

    @property
    def changed(self) -> bool:
        old, new = self._stored, self.state
        return (
            len(old.steps) != len(new.steps)
            or old.compensation_history != new.compensation_history
            or self._head != _head(new)
            or any(was is not now and _text(was) != _text(now) for was, now in zip(old.steps, new.steps, strict=True))
        )


def own(state: RunStatus, index: int) -> StepRecord:
    """That record, safe to change."""
    if _is_over(state.steps[index]):
        state.steps[index] = _copy(state.steps[index])
    return state.steps[index]


def _is_over(record: StepRecord) -> bool:
    return record.phase in _OVER and not (record.children or record.items)


def _head(state: RunStatus) -> str:
    return state.model_dump_json(exclude_defaults=True, exclude={"steps", "compensation_history"})


def _text(record: StepRecord) -> str:
    return record.model_dump_json(exclude_defaults=True)


def _copy(record: StepRecord) -> StepRecord:
    return StepRecord.model_validate_json(_text(record))
