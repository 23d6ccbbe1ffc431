"""Spares a rehearsal from playing the same undos again for each later fault, which takes the square of the steps.

What an undo does depends only on its own record and the earlier ones, unless it asks why the run turned back.
"""

from dataclasses import dataclass, field

from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase, StepRecord
from saga_operator.api.runs import RunStatus
from saga_operator.expressions.bindings import reads
from saga_operator.plan.model import Plan
from saga_operator.plan.reads import of_step


@dataclass
class KnownUndos:
    """For runs with no children and no failing undo, that began alike and did not complete."""

    # The steps whose undo reads `run.error`.
    _asking: frozenset[str] = frozenset()
    # A loop's own record has the error of the step within it that went wrong, and no undo.
    _loops: frozenset[str] = frozenset()
    # By the index of a step that succeeded plainly: the end of a run that undid it and all before it.
    _ends: dict[int, RunStatus] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> "KnownUndos":
        read = ((step.id, reads(one)) for step in plan.by_id.values() if step.undo for _, one in of_step((), step))
        return cls(
            frozenset(step for step, paths in read for keys in paths if ("run", "error")[: len(keys)] == keys[:2]),
            frozenset(step.id for step in plan.steps if step.body),
        )

    def _is_plain(self, record: StepRecord) -> bool:
        return record.id in self._loops or not (record.error or record.verify)

    def learn(self, end: RunStatus) -> None:
        for index, record in enumerate(end.steps if end.phase == Phase.COMPENSATED else ()):
            if not self._is_plain(record) or record.id in self._asking:
                break
            self._ends.setdefault(index, end)

    def skip_ahead(self, state: RunStatus) -> RunStatus:
        """With the remaining undos done as they were before. The engine still has to end the run."""
        for index, record in enumerate(state.steps if state.phase == Phase.COMPENSATING else ()):
            if not self._is_plain(record) or index not in self._ends:
                break
            if record.phase == StepPhase.COMPENSATING:
                end = self._ends[index]
                played = {(one.id, one.iteration) for one in end.steps[: index + 1]}
                history = [entry for entry in end.compensation_history if (entry.step, entry.iteration) in played]
                steps = [
                    end.steps[at] if at <= index and one.id not in self._loops else one
                    for at, one in enumerate(state.steps)
                ]
                history = state.compensation_history + history
                return state.model_copy(update={"steps": steps, "compensation_history": history})
        return state
