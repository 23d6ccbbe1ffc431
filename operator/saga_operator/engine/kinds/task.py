"""Steps that send a command: `reason`, and `commit` with its verify and compensation."""

from dataclasses import replace

from saga_operator.api import values
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.commands import Open
from saga_operator.api.records import Reversible, StepPhase, StepRecord
from saga_operator.engine import delivery, payloads, polls, proof, results, sealed, secrets
from saga_operator.engine.delivery import Delivery
from saga_operator.engine.kinds.base import Kind
from saga_operator.engine.outcomes import Failure, Outcome, Success
from saga_operator.engine.passes import Pass, error
from saga_operator.executors.rules import rules_of
from saga_operator.expressions.paths import MISSING, follow
from saga_operator.plan import reads
from saga_operator.plan.model import PlanStep

_UNTOLD, _TAKEN = "verify cannot tell whose it is", "the name is taken, by a lost attempt or by someone else"
_UNFINISHED = "the undo found nothing, but the step's work had not ended and may yet make it: retry once it has ended"
_WHOSE = ", so the undo was not sent: retry if it is this run's, or else skip"


class Reason(Kind):
    def advance(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        if record.forward is None and not secrets.can_begin(this, step, record):
            return
        if step.task is None:
            payloads.admit_input(this, step, record)
            given = payloads.context_for(this, record, "forward")["step"]["input"]
            results.conclude(this, step, record, Success(given))
            return
        if record.forward is None:
            payloads.admit_input(this, step, record)
            payloads.prepare(this, step.task, record, "forward")
            record.forward = delivery.begin(this, step.task, record, "forward")
        self._drive(this, step, record, None)

    def stop(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        if record.forward is None:
            this.fail(record, why)
        else:
            self._drive(this, step, record, why)

    def retry(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        if record.forward is None:
            super().retry(this, step, record)
            return
        assert step.task
        record.forward = delivery.again(this, step.task, record, "forward", record.forward)
        record.error = record.finished_at = None
        if record.phase != StepPhase.IN_PROGRESS:
            this.move_step(record, StepPhase.IN_PROGRESS)

    def _drive(self, this: Pass, step: PlanStep, record: StepRecord, halt: Error | None) -> None:
        assert step.task and record.forward
        match Delivery(this, step.task, record).drive(halt):
            case Success() as success:
                if unusable := results.accept(this, step, record, success):
                    # It did happen, whatever a verify may say.
                    record.forward.accepted = True
                    this.happened(step)
                    self._doubt(this, step, record, unusable)
            case Failure(why, Success() as answer):
                results.keep_for_undo(this, step, record, answer)
                self._turned_down(this, step, record, why)
            case Failure(why) as failure:
                if record.forward.uncertain or (record.forward.accepted and not failure.rejected):
                    self._doubt(this, step, record, why)
                else:
                    record.forward.accepted = False
                    this.fail(record, why)

    def _doubt(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        """The step did not succeed, but may have run."""
        this.fail(record, why)

    def _turned_down(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        """The step has run, and its answer is no success."""
        this.fail(record, why)


def _in_place_of_step(this: Pass, step: PlanStep, record: StepRecord, answer: Success) -> Outcome:
    """A verify's yes, as the step's own `succeeded` sees it. Only the step's own answer can be a rejection."""
    answer = replace(results.output(this, record, "verify", answer), may_reject=False)
    assert step.task and record.forward
    until = rules_of(step.task).until
    answer = polls.with_first(this, record, "forward", record.forward, answer) if until else answer
    unfinished = results.unfinished(this, record, answer, until) if until else None
    outcome = unfinished or results.judge(this, record, "forward", answer)
    if isinstance(outcome, Failure) and outcome.answer:
        results.keep_for_undo(this, step, record, outcome.answer)
    return outcome


def _may_be_another_s(step: PlanStep, record: StepRecord) -> bool:
    """The name was taken, perhaps by a lost attempt. Or a verify that can say "it is another's" could not tell."""
    if step.verify is None:
        deletes = step.undo is not None and rules_of(step.undo).deletes
        return deletes and bool(record.forward and record.forward.name_taken) and not _is_taken(record)
    said = record.verify.last_error if record.verify else None
    unknown = said is not None and said.code != Code.STEP_REJECTED
    return step.can_disown and unknown and not _is_taken(record)


def _names_its_work(this: Pass, step: PlanStep, record: StepRecord) -> bool:
    """The undo goes by what the step's own answer gave, such as an id."""
    data, read = (sealed.opened(this, record) or {}).get("data"), list(reads.by_undo(step))
    return bool(read) and all(follow(data, keys) not in (MISSING, None) for keys in read)


def _is_taken(record: StepRecord) -> bool:
    assert record.forward
    return not record.forward.unclaimed and (record.forward.accepted or record.output is not None)


class Commit(Reason):
    def _turned_down(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        assert record.forward
        # The answer may mean that the name is another's, and even an id in it may be theirs.
        record.forward.unclaimed = bool(step.undo) and step.can_disown
        if record.forward.unclaimed:
            self._doubt(this, step, record, why)
        else:
            this.fail(record, why, StepPhase.UNCERTAIN)

    def _doubt(self, this: Pass, step: PlanStep, record: StepRecord, why: Error) -> None:
        if step.verify is None:
            this.fail(record, why, StepPhase.UNCERTAIN)
            return
        this.fail(record, why, StepPhase.VERIFYING)
        record.verify = delivery.begin(
            this, step.verify, record, "verify", record.verify.redo + 1 if record.verify else 0
        )
        self._verify(this, step, record)

    def _drive(self, this: Pass, step: PlanStep, record: StepRecord, halt: Error | None) -> None:
        # A verify is not halted: its answer decides what there is to undo.
        if record.phase == StepPhase.VERIFYING:
            self._verify(this, step, record)
        else:
            super()._drive(this, step, record, halt)

    def _verify(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        assert step.task and step.verify and record.forward and record.verify and record.error
        turned_down = record.forward.unclaimed
        try:
            outcome = Delivery(this, step.verify, record).drive()
            if isinstance(outcome, Success):
                outcome = proof.judge(this, step, record, outcome)
            if isinstance(outcome, Success):
                record.forward.unclaimed = False
                outcome = _in_place_of_step(this, step, record, outcome)
        except SagaError as failure:
            record.end_commands()
            outcome = Failure(error(failure.code, failure.message))
        if outcome is None:
            return
        if turned_down and isinstance(outcome, Failure) and outcome.declared and _names_its_work(this, step, record):
            # Either it is another's, or a search does not show it yet.
            outcome = Failure(error(Code.STEP_FAILED, f"{outcome.error.message}, yet the step's own answer names one"))
        if isinstance(outcome, Success) and turned_down:
            results.keep_for_undo(this, step, record, outcome)
            this.fail(record, record.error, StepPhase.UNCERTAIN)
            return
        if isinstance(outcome, Success):
            record.verify.last_error = results.accept(this, step, record, outcome)
            if record.verify.last_error is None:
                return
        else:
            record.verify.last_error = outcome.error
        # A stopped Job can do no more, but a request, or work that was accepted, may still land.
        final = rules_of(step.task).lands_within is None and not (
            step.task.reply or record.forward.accepted or turned_down
        )
        # `rejected` is the author's word that what is there is not the step's, so an undo would take another's.
        disowned = isinstance(outcome, Failure) and outcome.declared and not _is_taken(record)
        spared = isinstance(outcome, Failure) and outcome.rejected and (final or disowned)
        assert record.verify.last_error
        # "It did not happen" and "I could not ask" call for different remedies.
        said = record.verify.last_error.message.removeprefix("verify: ")
        said = f"says no: {said}" if isinstance(outcome, Failure) and outcome.rejected else f"cannot tell: {said}"
        message = f"{values.clip(record.error.message, 240)}; verify {values.clip(said, 140)}"
        why = record.error.model_copy(update={"message": message})
        this.fail(record, why, StepPhase.FAILED if spared else StepPhase.UNCERTAIN)

    def retry(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        if record.phase == StepPhase.VERIFYING:
            assert step.verify and record.verify
            record.verify = delivery.again(this, step.verify, record, "verify", record.verify)
        elif record.phase in (StepPhase.COMPENSATING, StepPhase.COMPENSATION_FAILED):
            # One that has ended is begun again by `undo`, where a mended version may also fail.
            if isinstance(record.undo, Open) and (undo := step.undone_by(this.facts.undo_plan).undo):
                record.undo = delivery.again(this, undo, record, "undo", record.undo)
        else:
            super().retry(this, step, record)

    def reversible(self, this: Pass, step: PlanStep, record: StepRecord) -> Reversible:
        declared = step.undone_by(this.facts.undo_plan)
        # Whoever calls a step the point of no return does not expect it to be taken back unasked.
        if step.pivot and declared.undoes_itself and this.state.past_pivot:
            return "blocked"
        return "possible" if declared.undo or declared.kept else "blocked"

    def undo(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        declared = step.undone_by(this.facts.undo_plan)
        if declared.kept:
            this.undone(record, "kept", declared.kept)
            return
        try:
            if declared.undo is None:
                raise SagaError(Code.DEFINITION_NOT_READY, "the version in use declares no compensation for this step")
            if record.undo is None and _may_be_another_s(step, record):
                # On record, so that a person's `retry` sends it.
                record.undo = delivery.begin(this, declared.undo, record, "undo")
                raise SagaError(Code.UNDO_CONFLICT, (_UNTOLD if step.verify else _TAKEN) + _WHOSE)
            if not isinstance(record.undo, Open):
                # What it lacks is known now, so a person is called before any wait.
                if secrets.load(this, declared, record, "undo") is None:
                    payloads.prepare(this, declared.undo, record, "undo")
                record.undo = (
                    delivery.again(this, declared.undo, record, "undo", record.undo)
                    if record.undo
                    else delivery.begin(this, declared.undo, record, "undo")
                )
            outcome = Delivery(this, declared.undo, record).drive()
        except SagaError as failure:
            record.end_commands()
            outcome = Failure(error(failure.code, failure.message))
        match outcome:
            case Success(absent=True) if polls.was_unfinished(this, record):
                this.undone(record, "failed", _UNFINISHED)
                this.call_person(error(Code.STEP_MAY_BE_RUNNING, _UNFINISHED, step.id))
            case Success() as answer:
                results.keep_of_undo(this, record, answer)
                this.undone(record, "kept" if answer.kept else "compensated", answer.kept)
            case Failure(why) if why.code in (Code.UNDO_CONFLICT, Code.CONNECTION_CHANGED):
                this.undone(record, "failed", why.message)
                this.call_person(error(Code(why.code), why.message, step.id))
            case Failure(why) if why.code in (Code.BINDING_NOT_FOUND, Code.VALUE_MASKED):
                this.undone(record, "failed", why.message)
                this.call_person(error(Code.UNDO_INPUT_MISSING, why.message, step.id))
            case Failure(why):
                this.undone(record, "failed", why.message)
                this.call_person(error(Code.COMPENSATION_FAILED, f"{why.code}: {why.message}", step.id, why.step_code))
