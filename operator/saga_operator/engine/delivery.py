"""Delivers one command: attempts, backoff, the deadline, and stopping. No two attempts overlap."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from saga_operator.api import names
from saga_operator.api.codes import Code, Error, SagaError
from saga_operator.api.commands import Command, Direction, Due, InCluster, InProcess, OpenCommand, UnderWay
from saga_operator.api.records import StepRecord
from saga_operator.engine import addresses, echoes, notes, payloads, polls, replies, results, sealed, secrets
from saga_operator.engine.commands import Fence, Send, Stop
from saga_operator.engine.outcomes import Failure, Outcome, Success
from saga_operator.engine.passes import Pass, error
from saga_operator.executors.attempts import (
    STOPPED,
    Absent,
    Answered,
    Broken,
    Impossible,
    Noted,
    NotStarted,
    Running,
    Stopping,
    Unanswered,
    Unsent,
    Vanished,
)
from saga_operator.executors.rules import Meaning, Reading, rules_of
from saga_operator.executors.tasks import Task

# Time for a kubelet to act, and for another operator that sent a request to record its answer.
_MARGIN = 2
_SHORTEST_PAUSE = 0.05
_DOING = {"forward": "Running", "verify": "Verifying", "stop": "Stopping", "undo": "Undoing"}


def begin(this: Pass, task: Task, record: StepRecord, direction: Direction, redo: int = 0) -> Due:
    # The wait for a late request uses none of the command's time.
    late = _lands_by(record, direction)
    wait = max(0, (late - this.now).total_seconds()) if late else 0
    command = this.command(record, direction, task.timeout + wait, redo)
    if task.reply:
        command.awaits = replies.awaited(task.reply, payloads.context_for(this, record, direction))
    return command


def _lands_by(record: StepRecord, direction: Direction) -> datetime | None:
    return record.forward.lands_by if record.forward and direction != "forward" else None


def again(this: Pass, task: Task, record: StepRecord, direction: Direction, old: Command) -> OpenCommand:
    """The command as a person's `retry` leaves it: fresh attempts and a fresh deadline."""
    clean_no = old.last_error is not None and old.last_error.code == Code.STEP_REJECTED and not old.uncertain
    # A service would answer the old ID with the old rejection.
    command = begin(this, task, record, direction, old.redo + clean_no)
    addresses.accept_change(task, record, old)
    command.attempts, command.lands_by = old.attempts, old.lands_by
    command.uncertain = old.uncertain or (old.accepted and not clean_no)
    command.replies_after, command.replies_since = old.replies_after, old.replies_since
    if not clean_no:
        command.memo, command.changes = old.memo, old.changes
    # One that was never seen to stop is looked at again, or the next could overlap it.
    return command.under_way(InCluster, old.attempt) if isinstance(old, InCluster) else command


def _failed(attempt: Unanswered) -> Error:
    return error(Code.STEP_FAILED, f"{attempt.reason}: {attempt.message}")


def _only_waits(command: Command) -> bool:
    return command.memo is not None and command.memo.written


def _result(answer: Answered, verdict: Reading) -> Success:
    fault = error(answer.unusable.code, answer.unusable.message) if answer.unusable else None
    told = (answer.form, answer.masked, verdict.at_work, answer.details, verdict.may_reject, verdict.kept)
    return Success(answer.output, fault, *told)


class Delivery:
    """Drives the record's open command, and leaves its next state there."""

    def __init__(self, this: Pass, task: Task, record: StepRecord) -> None:
        assert record.open
        self._this, self._task, self._record, self._rules = this, task, record, rules_of(task)
        self._direction, self._command = record.open

    def drive(self, halt: Error | None = None) -> Outcome | None:
        """The outcome, once there is one and nothing of the command still runs. `halt` is a reason to stop early."""
        try:
            outcome = self._judged(self._drive(halt))
        except SagaError as failure:
            self._command.uncertain |= isinstance(self._command, UnderWay)
            outcome = Failure(error(failure.code, failure.message))
        if outcome:
            self._command.last_error = outcome.error if isinstance(outcome, Failure) else None
        self._record.put(self._direction, self._command.ended() if outcome else self._command)
        return outcome

    def _judged(self, outcome: Outcome | None) -> Outcome | None:
        if not isinstance(outcome, Success):
            return outcome
        judged = results.judge(self._this, self._record, self._direction, outcome)
        if isinstance(judged, Failure) and not judged.rejected:
            self._command.uncertain = True
            self._may_show_late(0)
        return judged

    def _drive(self, halt: Error | None) -> Outcome | None:
        this, task, record = self._this, self._task, self._record
        if halt and polls.outlasts_halt(this.plan.by_id[record.id], task, self._command):
            halt = None
        stopping = halt is not None or this.reached(self._command.deadline)
        # Look for a result first: one that exists wins over a deadline noticed late.
        outcome = self._watch(self._command, stopping) if isinstance(self._command, UnderWay) else None
        if not isinstance(command := self._command, Due):
            return None
        if task.reply and command.attempts:
            outcome = replies.take(this, task.reply, command, record, self._direction) or outcome
        if outcome or stopping:
            return outcome or Failure(halt or self._timeout())
        if command.awaits and command.accepted:
            this.wait(record, "AwaitingReply", replies.wanted(command))
        elif command.last_error and task.attempts and command.spent >= task.attempts:
            return Failure(command.last_error)
        elif command.last_error and command.retry_at and not this.reached(command.retry_at):
            this.wait(record, "Backoff", f"attempt {command.attempts}: {command.last_error.message}")
        elif (late := _lands_by(record, self._direction)) and not this.reached(late):
            this.wait(record, "AwaitingLateRequest", f"it may be at work until {late:%Y-%m-%dT%H:%M:%SZ}")
        elif self._direction != "forward" or not this.overdue:
            self._open_attempt(command)
        return None

    def _timeout(self) -> Error:
        command = self._command
        last = "accepted, but no reply came" if command.accepted else command.last_error and command.last_error.message
        return error(Code.STEP_TIMEOUT, f"no result in {self._task.timeout:g}s" + (f"; {last}" if last else ""))

    def _open_attempt(self, command: Due) -> None:
        """It is stored before it is sent. After a crash in between, the next operator takes it as perhaps sent."""
        this, record = self._this, self._record
        step = payloads.declaring(this, record, self._direction)
        if hold := this.facts.hold or secrets.load(this, step, record, self._direction):
            last = command.last_error if command.attempts and not step.at else None
            this.wait(
                record, hold.reason, hold.message + (f"; attempt {command.attempts}: {last.message}" if last else "")
            )
            # It is what a timeout has to report.
            if not command.attempts:
                command.last_error = error(Code.STEP_FAILED, hold.message)
            return
        addresses.pin(this, self._task, record, self._direction, command)
        if not command.attempts:
            command.last_error = None
        if not command.got_through:
            replies.listen_from_now(this, command)
        name = names.attempt_name(this.facts.run.name, record.id, self._direction, command.id, command.attempts + 1)
        this.opened = self._send(name, command.attempts + 1)
        this.commands.append(this.opened)
        echoes.remember(this, record, self._direction)
        if command.uncertain and self._direction == "forward" and not _only_waits(command):
            record.resent |= self._rules.may_double and self._makes_a_change()
        command.attempts += 1
        command.spent += 1
        self._command = command.under_way(self._rules.under_way, name)
        self._say_under_way()

    def _send(self, name: str, attempt: int) -> Send:
        this, record, command = self._this, self._record, self._command
        # A step that a person did by hand may never have had a command.
        forward = record.forward or this.command(record, "forward", 0)
        follows = self._direction != "forward"
        return Send(
            name=name,
            task=self._task,
            payload=payloads.payload(this, self._task, record, self._direction),
            step=record.id,
            iteration=record.iteration,
            direction=self._direction,
            command_id=command.id,
            attempt=attempt,
            deadline=command.deadline,
            forward_id=forward.id if follows else None,
            uncertain=follows and (record.output is None or "partial" in record.output),
            first=not command.got_through,
            undo=None if follows else payloads.undo_of(this, record),
            note=notes.last(this, record, self._direction, command),
            step_memo=notes.memo(this, record, "forward", forward) if self._task.automatic else None,
            address=addresses.of(self._task, record),
        )

    def _say_under_way(self) -> None:
        last = self._command.last_error
        after = f"attempt {self._command.attempts}, after {last.message}" if last else ""
        self._this.wait(self._record, _DOING[self._direction], after)

    def _watch(self, command: UnderWay, stopping: bool) -> Outcome | None:
        attempt = self._this.facts.attempt
        if attempt is None or attempt.name != command.attempt:
            self._say_under_way()
            self._this.look_again()
            return None
        if not isinstance(attempt, Answered) and attempt.message:
            attempt = replace(attempt, message=self._masked(attempt.message))
        match attempt:
            case Answered():
                return self._answered(attempt)
            case Impossible():
                self._try_later(_failed(attempt))
                return Failure(_failed(attempt))
            case NotStarted():
                command.spent -= not attempt.counts
                self._ended_silently(attempt)
            # Only this process knows that it never left, so that is recorded before the process goes.
            case Unsent() if stopping or self._this.facts.hold:
                command.spent -= 1
                self._ended_silently(attempt)
            case Broken():
                self._lost(attempt, attempt.took)
            case Noted():
                return self._noted(command, attempt, stopping)
            # Nothing of it can be in flight, so this operator takes up the wait.
            case Vanished() if _only_waits(command):
                self._go_on(command, stopping)
            case Vanished():
                self._vanished(command, attempt)
            case _:
                self._still_there(command, attempt, stopping)
        return None

    def _noted(self, command: UnderWay, attempt: Noted, stopping: bool) -> Outcome | None:
        this = self._this
        try:
            if attempt.note.first and (refused := self._taken_on(command, attempt.note.first)):
                self._command = command.due()
                return refused
            notes.keep(this, self._task, self._record, self._direction, command, attempt.note)
        except SagaError as failure:
            if attempt.note.first:
                self._may_land_late(0)
            self._command = command.due()
            return Failure(error(failure.code, failure.message))
        command.quiet_at = None
        if (stopping or this.facts.hold) and not attempt.note.written:
            command.spent -= 1
            self._ended_silently(NotStarted(attempt.name, STOPPED, "it was given up before a write"))
        else:
            self._go_on(command, stopping)
            self._say_where(command, attempt)
        return None

    def _go_on(self, command: UnderWay, stopping: bool) -> None:
        self._this.commands.append(self._send(command.attempt, command.attempts))
        # It can be stopped only once it runs, and a wait that has no news brings no pass.
        if stopping:
            self._this.look_again()

    def _taken_on(self, command: UnderWay, first: Answered) -> Failure | None:
        """The first answer of a command that polls, unless that is a rejection."""
        this, record = self._this, self._record
        answer = polls.as_first(_result(first, self._rules.judge(first, self._direction, in_doubt=False)))
        refused = None
        try:
            refused = results.rejection(this, record, self._direction, answer)
        finally:
            command.uncertain |= not refused
            if not refused and self._direction == "forward":
                results.keep_for_undo(this, this.plan.by_id[record.id], record, answer)
        return refused

    def _say_where(self, command: UnderWay, attempt: Unanswered) -> None:
        if attempt.reason:
            self._this.wait(self._record, attempt.reason, attempt.message)
        # An operator that has just taken up a wait knows no better than the last.
        elif not _only_waits(command):
            self._say_under_way()

    def _still_there(self, command: UnderWay, attempt: Unsent | Absent | Running | Stopping, stopping: bool) -> None:
        this = self._this
        # Of an attempt in process, its sender and another operator see different things, and must not take turns
        # at correcting each other.
        if isinstance(command, InCluster):
            command.quiet_at = None
        self._say_where(command, attempt)
        match attempt:
            case Unsent():
                this.commands.append(self._send(attempt.name, command.attempts))
            case Absent():
                this.commands.append(Fence(self._send(attempt.name, command.attempts)))
            case Running() if stopping:
                this.commands.append(Stop(attempt.name, self._task.executor))
        if attempt.reason and stopping and not isinstance(attempt, Stopping):
            # Stopping it wipes out why it never started.
            command.last_error = _failed(attempt)
        # The bound runs from when a stop is seen to be under way or refused, so the operator's absence uses none of it.
        if isinstance(attempt, Stopping) or (isinstance(attempt, Absent) and attempt.reason and stopping):
            command.stopping_since = command.stopping_since or this.now
        bound = timedelta(seconds=self._rules.grace + _MARGIN + this.facts.policy.stop_bound)
        if command.stopping_since and this.reached(command.stopping_since + bound):
            command.uncertain = True
            message = self._rules.unstopped.format(attempt.name)
            this.call_person(error(Code.STEP_MAY_BE_RUNNING, message, self._record.id))

    def _vanished(self, command: UnderWay, attempt: Vanished) -> None:
        command.quiet_at = command.quiet_at or self._this.after(self._rules.grace + _MARGIN)
        if self._this.reached(command.quiet_at):
            command.spent -= not (attempt.counts or self._is_sent_only_once(command))
            if self._rules.notes_first and command.memo is None:
                self._ended_silently(attempt)
            else:
                self._lost(attempt, 0)
        elif isinstance(command, InCluster):
            self._this.wait(self._record, attempt.reason, f"{attempt.message}; waiting in case it still runs")
        else:
            self._say_under_way()

    def _is_sent_only_once(self, command: UnderWay) -> bool:
        """One attempt and a verify: the way to call a service that would do the work twice, even after a crash."""
        step = self._this.plan.by_id[self._record.id]
        once = self._direction == "forward" and self._task.attempts == 1
        return once and step.verify is not None and isinstance(command, InProcess)

    def _lost(self, attempt: Unanswered, took: float) -> None:
        self._command.uncertain = True
        self._may_land_late(took)
        self._ended_silently(attempt)

    def _may_land_late(self, took: float) -> None:
        """An undo that overtook the request would find nothing, and leave its effect standing."""
        if (within := self._rules.lands_within) is not None and self._direction == "forward":
            by = self._this.after(within - took)
            self._command.lands_by = max(by, self._command.lands_by or by)

    def _may_show_late(self, took: float) -> None:
        """A search may lag behind the work, and a verify's `rejected` is believed."""
        if self._this.plan.by_id[self._record.id].can_disown:
            self._may_land_late(took)

    def _answered(self, answer: Answered) -> Outcome | None:
        command = self._command = self._command.due()
        command.uncertain |= answer.repeated
        if answer.note:
            notes.keep(self._this, self._task, self._record, self._direction, command, answer.note)
        if answer.unfinished:
            self._may_land_late(0)
            polls.give_up(payloads.declaring(self._this, self._record, self._direction), command, answer.unfinished)
        step = self._record.forward if self._direction != "forward" else None
        in_doubt = command.uncertain or bool(step and step.uncertain)
        verdict = self._rules.judge(replace(answer, repeated=command.uncertain), self._direction, in_doubt=in_doubt)
        if verdict.meaning == Meaning.SUCCESS and self._task.reply:
            command.accepted = True
            return None
        if answer.unusable and payloads.declaring(self._this, self._record, self._direction).discreet:
            answer = replace(answer, unusable=SagaError(answer.unusable.code, f"output: {sealed.NO_MORE}"))
        # An error's status that is listed in `success_codes` comes with an error's body.
        of_change = self._makes_a_change() and self._task.http is not None and answer.code < 300
        result = replace(_result(answer, verdict), polled=answer.polled, absent=verdict.absent, of_change=of_change)
        command.name_taken = verdict.exists and command.uncertain
        # Such a service makes no second one.
        self._record.resent &= not (command.name_taken and self._direction == "forward")
        if self._rules.until:
            result = polls.last(self._this, self._record, self._direction, command, result, polled=answer.polled)
        if verdict.meaning != Meaning.SUCCESS and not self._task.reply:
            # `rejected` may not fit an error's body, which then means what it usually does.
            erred = self._task.http is not None or verdict.meaning != Meaning.REJECTION
            with suppress(SagaError):
                if refused := results.rejection(self._this, self._record, self._direction, result, erred=erred):
                    return refused
        if verdict.at_work and verdict.meaning != Meaning.REJECTION:
            self._may_land_late(answer.took)
        if verdict.meaning == Meaning.SUCCESS:
            return result
        if verdict.meaning == Meaning.REJECTION:
            return Failure(self._reported(Code.STEP_REJECTED, verdict, answer))
        command.uncertain |= verdict.meaning != Meaning.TRY_LATER
        if verdict.meaning != Meaning.TRY_LATER and not verdict.exists:
            self._may_show_late(answer.took)
        if verdict.meaning == Meaning.UNCLEAR:
            return Failure(error(verdict.code or Code.STEP_FAILED, self._masked(verdict.summary)))
        why = self._reported(Code.STEP_FAILED, verdict, answer)
        if verdict.exists and self._verify_can_tell():
            return Failure(why)
        self._try_later(why, answer.retry_after)
        return None

    def _makes_a_change(self) -> bool:
        step = self._this.plan.by_id[self._record.id]
        return step.kind == "commit" and not step.at and self._direction != "verify"

    def _verify_can_tell(self) -> bool:
        """Once no earlier attempt can be at work, sending again would only meet the same conflict."""
        has_verify = self._direction == "forward" and self._this.plan.by_id[self._record.id].verify is not None
        return has_verify and (self._command.lands_by or self._this.now) <= self._this.now

    def _reported(self, code: Code, verdict: Reading, answer: Answered) -> Error:
        return results.reported(self._this, self._record, self._direction, code, verdict.summary, answer)

    def _masked(self, text: str) -> str:
        return str(echoes.masks(self._this, self._record, self._direction).hide(text))

    def _ended_silently(self, attempt: Unanswered) -> None:
        # An attempt that was stopped says nothing new: keep why it had to be.
        self._try_later((attempt.reason == STOPPED and self._command.last_error) or _failed(attempt))

    def _try_later(self, why: Error, retry_after: float = 0) -> None:
        task, command = self._task, self._command
        command.last_error = why
        pause = min(task.max_backoff, task.backoff * 2 ** min(max(command.spent - 1, 0), 32))
        jitter = 1 - int(names.digest(command.id, command.attempts)[:2], 16) / 1024
        self._command = command.due(self._this.after(max(pause * jitter, retry_after, _SHORTEST_PAUSE)))
