"""What a case has shown. It has passed only if its fault struck, its end is right, and the world is as it was."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepRecord
from saga_operator.api.testing import Fault
from saga_operator.cli.testing.probes import diff
from saga_operator.cli.testing.runs import Played
from saga_operator.plan.cases import WORDS

# An error is the test's own trouble, and says nothing of the undo.
Outcome = Literal["passed", "unobserved", "failed", "error", "skipped"]
# As `--case` takes them.
WHOLE, PLAIN = "whole-run", "succeeds"


class Finding(NamedTuple):
    message: str
    details: list[str]


@dataclass
class Result:
    # None for the whole run.
    step: str | None
    fault: Fault
    outcome: Outcome
    findings: list[Finding] = field(default_factory=list)
    remark: str = ""
    seconds: float = 0
    # What it is about, if not a case.
    own: str = ""
    # What the step's commands said.
    log: list[str] = field(default_factory=list)

    @property
    def case(self) -> str:
        return self.fault if self.fault != "none" else PLAIN if self.step else WHOLE

    @property
    def words(self) -> str:
        if self.own or self.outcome == "skipped":
            return self.own or "is not tried"
        return WORDS[self.fault] if self.step else "succeeds as far as it is tried"

    @property
    def is_bad(self) -> bool:
        return self.outcome in ("failed", "error")


def why_void(played: Played, wanted: str | None) -> str | None:
    """Why the case is not the one that was asked for."""
    progress, status = played.progress, played.stored.status
    if progress.trouble or progress.struck:
        return progress.trouble
    cause = status.cause or status.error
    said = f"{cause.code}{f' at {cause.step}' if cause.step else ''}: {cause.message}" if cause else str(status.phase)
    if progress.subject:
        return f"the step does not succeed, so there was no fault to cause: {said}"
    if cause and cause.code != Code.CANCELLED:
        return f"the saga does not succeed with this input: {said}"
    return f"the run did not reach {wanted}" if wanted else f"the run was stopped: {said}"


def of_end(played: Played, fault: Fault) -> Iterator[Finding]:
    progress, status = played.progress, played.stored.status
    if progress.subject and progress.subject.final and fault == "never-happened":
        # Where nothing can be undone, it is right to call a person.
        return
    if (
        status.phase == Phase.FAILED
        or status.unsettled_children
        or not (status.phase == Phase.COMPENSATED or status.ready)
    ):
        at = f" at {status.error.step}" if status.error and status.error.step else ""
        end = f"{status.phase}{', not Ready' * (status.phase == Phase.COMPLETED)}"
        yield Finding(f"the run ended {end}: {status.reason}{at}", [status.message or ""])


def of_verify(record: StepRecord | None, fault: Fault) -> Iterator[Finding]:
    if not (record and record.verify):
        return
    why = record.verify.last_error
    if fault == "answer-lost" and why:
        yield Finding("the step happened, but its verify did not say so", [f"{why.code}: {why.message}"])
    if fault == "never-happened" and not why:
        yield Finding("the step never happened, but its verify said that it did", [])


def of_probes(played: Played, expected: bytes | None, end: bytes) -> Iterator[Finding]:
    probes = played.probes
    if "between" in probes and "after" in probes and probes["between"] != probes["after"]:
        found = diff(probes["between"], probes["after"], "after the first delivery", "after the second")
        yield Finding("the second delivery had an effect of its own", found)
    if "undone" in probes and probes["undone"] != probes["before"]:
        found = diff(probes["before"], probes["undone"], "before the step", "after its undo")
        yield Finding("the probe is not as it was before the step", found)
    if expected is not None and end != expected:
        when = "after the other cases" if played.progress.irreversible else "before the run"
        yield Finding(f"the probe is not as it was {when}", diff(expected, end, when, "after this run"))


def remark(record: StepRecord | None, fault: Fault) -> str:
    if fault == "delivered-twice" and record and record.error:
        return (
            f"but the second delivery failed ({record.error.message}), so without a verify a lost answer ends the run"
        )
    return ""
