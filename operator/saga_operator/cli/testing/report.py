"""A test as people read it: a line for each case as it ends, then the failures, then the sum."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from saga_operator.cli.render import output
from saga_operator.cli.render.output import line
from saga_operator.cli.render.text import one_line
from saga_operator.cli.testing.verdicts import Result
from saga_operator.plan.cases import WORDS
from saga_operator.view.brief import span

if TYPE_CHECKING:
    from saga_operator.cli.testing.runs import Played

_MARKS = {
    "passed": ("✓", "green"),
    "unobserved": ("?", "yellow"),
    "failed": ("✗", "red"),
    "error": ("!", "red"),
    "skipped": ("-", "dim"),
}
_DIFF = {"+": "green", "-": "red"}
_WIDTH = max(map(len, WORDS.values()))
# Seconds before a pipe is told what a case waits for.
_SLOW = 15


class Report:
    def __init__(self, expected: int, repeat: Callable[[Result], str]) -> None:
        self.results: list[Result] = []
        self.stopped: str | None = None
        self._expected, self.repeat = expected, repeat
        self._began = self._since = time.monotonic()
        self._console, self._told = output.terminal(), ""
        self._status = self._console.status("") if self._console else None

    def under_way(self, result: Result, played: "Played") -> None:
        run, subject = played.stored.summary, played.progress.subject
        case = f"{subject.step} {WORDS[result.fault]}" if subject else "starting"
        doing = ": ".join(filter(None, (run.step, run.reason, run.message)))
        if run.reason == "AwaitingReply" and not subject:
            doing += "; --answer stands in for the event of a wait step"
        text = one_line(f"[{len(self.results) + 1}/{max(self._expected, len(self.results) + 1)}] {case}  {doing}")
        if self._status and self._console:
            self._status.update(line((text[: self._console.width - 3], "dim")))
            self._status.start()
        elif time.monotonic() - self._since > _SLOW and text != self._told:
            self._told = text
            output.show([line("  ", text)])

    def pause(self) -> None:
        if self._status:
            self._status.stop()

    def add(self, result: Result) -> None:
        self.pause()
        is_first = not self.results or self.results[-1].step != result.step
        self.results.append(result)
        self._since = time.monotonic()
        mark, style = _MARKS[result.outcome]
        took = f"{span(result.seconds):>7}  " if result.seconds else ""
        said = ": ".join(filter(None, (result.outcome * (result.outcome not in ("passed", "skipped")), result.remark)))
        row = line("  ", (mark, style), " ", result.words.ljust(_WIDTH), "  ", (took, "dim"), (said, style))
        heading = [line((result.step or "the whole run", "bold"))] * (is_first and not result.own)
        output.show([*heading, row])

    def explanation(self, result: Result) -> Iterator[Text]:
        for finding in result.findings:
            yield line("  ", finding.message, ":" * bool(finding.details))
            yield from (line("    ", (one, _DIFF.get(one[:1], ""))) for one in finding.details)
        if result.log:
            yield line("  its commands:")
            yield from (line("    ", (one, "dim")) for one in result.log)
        if not result.own:
            yield line("  to repeat it:")
            yield line("    ", self.repeat(result))

    def end(self, *, probed: bool) -> None:
        self.pause()
        for result in self.results:
            if result.is_bad:
                title = " ".join(filter(None, (result.step, result.words)))
                output.show([line(), line((result.outcome.upper(), "bold red"), " ", (title, "bold"))])
                output.show(self.explanation(result))
        counts = Counter[str](result.outcome for result in self.results)
        words = {"error": "in error", "skipped": "not tried"}
        total = ", ".join(f"{counts[name]} {words.get(name, name)}" for name in _MARKS if name in counts) or "no case"
        notes = [f"Stopped: {self.stopped}."] if self.stopped else []
        notes += ["Only the ends were checked. Effects were not compared, as there is no --probe."] * (not probed)
        style = "red" if counts["failed"] or counts["error"] else "yellow" if counts["unobserved"] else "green"
        output.show(
            [line(), *map(line, notes), line((total, f"bold {style}"), f" in {span(time.monotonic() - self._began)}")]
        )
