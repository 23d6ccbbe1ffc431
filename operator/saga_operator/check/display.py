"""A report as text for people, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby

import click

from saga_operator.api.values import Object
from saga_operator.check.checker import Report
from saga_operator.check.findings import Finding
from saga_operator.check.rehearse.endings import Ending
from saga_operator.check.rehearse.rehearsal import Case, Rehearsal

_COLOURS = {"COMPLETED": "green", "COMPENSATED": "yellow", "FAILED": "red", "error": "red", "warning": "yellow"}
_NOT_READY = "COMPLETED, not Ready"
_LISTED = 5
_EVENTS_WIDTH = 36


def as_json(report: Report) -> Object:
    return {
        "errors": report.count("error"),
        "warnings": report.count("warning"),
        "checked": report.checked,
        "passed_over": report.passed_over,
        "findings": [asdict(finding) for finding in report.findings],
        "rehearsals": [
            {"file": manifest.document.source, "line": manifest.document.line(), "namespace": manifest.namespace}
            | asdict(replace(rehearsal, cases=[]))
            | {"cases": list(map(_case, rehearsal.cases))}
            for manifest, rehearsal in report.rehearsals
        ],
    }


def _case(case: Case) -> Object:
    return {"step": case.step, "event": case.event, "ending": asdict(case.ending)}


def as_text(report: Report, *, quiet: bool) -> Iterator[str]:
    """Findings come last, where they stay on the screen."""
    for manifest, rehearsal in [] if quiet else report.rehearsals:
        yield click.style(f"{rehearsal.saga} {rehearsal.version}", bold=True) + _plain(f" ({manifest.place})")
        yield from _table(rehearsal)
        yield ""
    yield from map(_finding, report.findings)
    cases = sum(len(rehearsal.cases) for _, rehearsal in report.rehearsals)
    done = [f"{_counted(report.checked, 'object')} checked"]
    done += [f"{report.passed_over} of other kinds passed over"] if report.passed_over else []
    done += [f"{_counted(cases, 'case')} rehearsed"] if cases else []
    found = ", ".join(_counted(report.count(severity), severity) for severity in ("error", "warning"))
    yield f"{', '.join(done)}: {found}"


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _plain(text: str) -> str:
    """A file's text must not be able to steer the terminal or forge a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _finding(finding: Finding) -> str:
    subject = finding.object + (f", step {finding.step}" if finding.step else "")
    rest = ": ".join(filter(None, (subject, finding.field, finding.message)))
    severity = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
    return f"{_plain(finding.file)}:{finding.line}: {severity}: {_plain(rest)}"


def rows_of(rehearsal: Rehearsal) -> list[tuple[str, ...]]:
    """The step, what befalls it, the run's end, what is undone, and what stays. Only a step's first row names it."""
    rows: list[tuple[str, ...]] = []
    for step, cases in groupby(rehearsal.cases, lambda case: case.step):
        # Cases that end alike share a row.
        alike: dict[tuple[str, ...], list[Case]] = {}
        for case in cases:
            alike.setdefault(_cells(case.ending), []).append(case)
        lines = [(events, *cells) for cells, similar in alike.items() for events in _either(similar)]
        rows += [("" if index else step or "(run)", *line) for index, line in enumerate(lines)]
    return rows


def notes_of(rehearsal: Rehearsal) -> list[str]:
    kept = dict.fromkeys((left.step, left.note) for case in rehearsal.cases for left in case.ending.left if left.note)
    notes = rehearsal.steering + [f"{step} is kept: {note}" for step, note in kept]
    notes += [f"not reached: {', '.join(rehearsal.not_reached)}"] if rehearsal.not_reached else []
    return notes


def _table(rehearsal: Rehearsal) -> Iterator[str]:
    rows = [("STEP", "IF IT", "THE RUN ENDS", "UNDONE, IN ORDER", "STAYS BEHIND"), *rows_of(rehearsal)]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for row in rows:
        padded = [cell.ljust(width) for cell, width in zip(row, [*widths, 0], strict=True)]
        padded[2] = click.style(padded[2], fg="red" if row[2] == _NOT_READY else _COLOURS.get(row[2]))
        yield "  " + "  ".join(padded)
    yield from (f"  * {_plain(note)}" for note in notes_of(rehearsal))
    if rehearsal.real_cases:
        yield f"  * undos are taken to work; `saga test` tries the real ones in {rehearsal.real_cases + 1} cases"


def _either(cases: list[Case]) -> list[str]:
    """As few lines as stay narrow."""
    lines: list[str] = []
    has_room = False
    for fault, same in groupby(cases, lambda case: case.fault):
        alike = list(same)
        if answers := [case.verify + case.remark for case in alike if case.verify]:
            lines.append(f"{fault}; verify: {'/'.join(answers)}")
        elif has_room and len(lines[-1] + alike[0].event) < _EVENTS_WIDTH:
            lines[-1] += f" or {alike[0].event}"
        else:
            lines.append(alike[0].event)
        has_room = not answers
    return lines


def _cells(end: Ending) -> tuple[str, str, str]:
    by_state: dict[str, list[str]] = {}
    for left in end.left:
        by_state.setdefault(left.state, []).append(left.step)
    behind = "; ".join(f"{_abridged(steps, ', ')} ({state})" for state, steps in by_state.items())
    phase = _NOT_READY if end.phase == "COMPLETED" and not end.ready else end.phase
    return phase, _abridged(end.undone, " > ") or "-", behind or "-"


def _abridged(steps: Sequence[str], separator: str) -> str:
    if len(steps) > _LISTED:
        steps = [*steps[:2], f"[{len(steps) - 3} more]", steps[-1]]
    return separator.join(steps)
