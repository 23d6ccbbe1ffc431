"""The cases in turn. A step runs only once those before it have passed, so what goes wrong is its own."""

import asyncio
import time
from dataclasses import dataclass, field
from itertools import takewhile

import click

from saga_operator.api.phases import Phase
from saga_operator.api.testing import Fault, Subject, TestSpec
from saga_operator.cli.session import Session
from saga_operator.cli.testing import logs, verdicts
from saga_operator.cli.testing.probes import Command, ProbeError, diff
from saga_operator.cli.testing.report import Report
from saga_operator.cli.testing.runs import Played, Runs
from saga_operator.cli.testing.verdicts import WHOLE, Finding, Result
from saga_operator.plan.cases import WORDS, Listed

# Long enough for a clock in a probe to have moved.
_RECHECK = 1.1


class StopError(Exception):
    """Why no further case would show anything."""


@dataclass
class Suite:
    session: Session
    runs: Runs
    report: Report
    test: TestSpec
    steps: list[Listed]
    probe: Command | None
    reset: Command | None
    keep: bool
    _start: bytes = b""
    _unobserved: set[str] = field(default_factory=set)
    # By step: the last probes of its cases, where a step that stays came before it.
    _ends: dict[str | None, list[bytes]] = field(default_factory=dict)

    async def run(self, only_step: str | None, only_case: str | None) -> None:
        stop = None
        try:
            await self._begin()
            if only_case == WHOLE:
                await self._case(None, "none", None)
            elif only_step and only_case:
                await self._case(only_step, next((one for one in WORDS if one == only_case), "none"), None)
            elif only_step:
                await self._step(only_step, None)
            else:
                passed: list[str] = []
                while name := await self._step(None, passed):
                    passed.append(name)
        except StopError as why:
            stop = str(why)
        tried = {result.step for result in self.report.results}
        for step in self.steps if only_case != WHOLE else ():
            if step.name not in tried and only_step in (None, step.name):
                barrier = step.barrier if not self.test.to_the_end else None
                why_not = f"{barrier}; --reset goes on" if barrier else stop or "this input does not reach it"
                self.report.add(Result(step.name, "none", "skipped", remark=why_not))
        self.report.stopped = stop

    async def _begin(self) -> None:
        for other in await self.runs.others():
            undo = f"`kubectl delete sagarun {other} -n {self.session.namespace}` undoes it"
            raise click.ClickException(
                f"{other}, of another test, is under way or FAILED; {undo}, and `saga status` shows it"
            )
        try:
            self._start = await self._probe(self.runs.next_name)
            await self._is_steady(self._start, self.runs.next_name, 0)
        except ProbeError as error:
            self.report.add(Result(None, "none", "error", [Finding(str(error), error.details)], own="the probe"))
            raise StopError("the probe does not work") from None

    def _listed(self, name: str | None) -> Listed | None:
        return next((step for step in self.steps if step.name == name), None)

    async def _step(self, name: str | None, passed: list[str] | None) -> str | None:
        """That step, or else the next. None once there is no other, which makes that run a case of its own."""
        result, subject = await self._case(name, "none", passed)
        if subject and not result.is_bad:
            for fault in subject.faults[1:]:
                await self._case(result.step, fault, passed)
            if (listed := self._listed(result.step)) and "every-time" in listed.faults:
                result, _ = await self._case(result.step, "every-time", passed)
        # These two faults are in every later case.
        if result.outcome == "failed" and result.step:
            raise StopError(f"{result.step} must be mended first")
        if result.outcome == "error":
            raise StopError("the error above must be mended first")
        return result.step

    async def _case(self, name: str | None, fault: Fault, passed: list[str] | None) -> tuple[Result, Subject | None]:
        began, result = time.monotonic(), Result(name, fault, "passed")
        if fault == "every-time" and passed is None:
            passed = list(takewhile(lambda one: one != name, (step.name for step in self.steps)))
        test = self.test.model_copy(update={"step": name, "fault": fault, "passed": passed})
        try:
            played = await self.runs.play(test, self._probe, lambda played: self.report.under_way(result, played))
            subject = played.progress.subject
            result.step = subject.step if subject else name
            is_clean = await self._judge(result, played)
        except ProbeError as error:
            result.outcome, result.findings = "error", [Finding(str(error), error.details)]
            self.report.add(result)
            raise StopError("the probe does not work") from None
        if result.is_bad:
            result.log = await logs.of_case(self.session.client, await self.runs.view(played.stored), subject, name)
        result.seconds = time.monotonic() - began
        self.report.add(result)
        if result.is_bad and self.keep:
            self.runs.keep(played.stored)
            raise StopError(f"--keep has left {played.stored.summary.name} as it ended")
        await self.runs.remove(played.stored)
        if not is_clean:
            await self.clear(played.stored.summary.name)
        return result, subject

    async def _judge(self, result: Result, played: Played) -> bool:
        """Whether the world is fit for the next case."""
        progress, run = played.progress, played.stored
        end, record = await self._probe(run.summary.name), await self.runs.record(played)
        expected = self._start if not progress.irreversible else self._usual_end(result, end)
        if found := list(verdicts.of_probes(played, expected, end)):
            await self._is_steady(end, run.summary.name, _RECHECK)
        if why := verdicts.why_void(played, result.step):
            result.outcome, result.findings = "error", [Finding(why, []), *found]
            result.own = "the run" * (result.step is None)
        else:
            result.findings = [
                *verdicts.of_verify(record, result.fault),
                *verdicts.of_end(played, result.fault),
                *found,
            ]
            result.outcome = "failed" if result.findings else "passed"
        if result.step and "before" in played.probes and played.probes["before"] == played.probes.get("after"):
            self._unobserved |= {result.step} if result.fault == "none" else set()
        if result.outcome == "passed":
            result.remark = verdicts.remark(record, result.fault)
            if result.step in self._unobserved:
                result.outcome, result.remark = "unobserved", "the step does not change the probe"
            elif self.probe and expected is None and result.fault == "every-time":
                result.outcome, result.remark = "unobserved", "what stays of other steps hides it"
        if self.probe:
            return end == self._start
        return not (progress.irreversible or run.summary.not_ready or run.status.phase == Phase.FAILED)

    def _usual_end(self, result: Result, end: bytes) -> bytes | None:
        """After a step that stays, `every-time` can be held only to how the step's other cases have all ended."""
        ends, listed = self._ends.setdefault(result.step, []), self._listed(result.step)
        if result.fault != "every-time":
            ends.append(end)
            return None
        return ends[0] if ends[1:] and len(set(ends)) == 1 and listed and not listed.beside_final else None

    async def _probe(self, run: str) -> bytes:
        return await self.probe.output(run) if self.probe else b""

    async def _is_steady(self, last: bytes, run: str, pause: float) -> None:
        await asyncio.sleep(pause)
        if (again := await self._probe(run)) != last:
            why = "the probe changes by itself, or something is still at work although no run is"
            raise ProbeError(why, diff(last, again, "one probe", "the next"))

    async def clear(self, run: str) -> None:
        if self.reset is None:
            left = "the last case has left something behind; clear it by hand, or give --reset"
            raise StopError(f"{left}. If it goes by itself, make the undo wait for that")
        try:
            await self.reset.output(run)
            if (now := await self._probe(run)) != self._start:
                found = diff(self._start, now, "before the test", "after the reset")
                raise ProbeError("the reset has not put the probe back as it was", found)
        except ProbeError as error:
            self.report.add(Result(None, "none", "error", [Finding(str(error), error.details)], own="the reset"))
            raise StopError("the reset does not work") from None
