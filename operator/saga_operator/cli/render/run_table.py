"""The table that `saga list` prints. Its lines are made as they are written, since there may be very many."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, islice

from rich.text import Text

from saga_operator.cli.render import output
from saga_operator.cli.render.text import inert, one_line
from saga_operator.view.brief import age, phase_colour
from saga_operator.view.summary import ListedRun

_HEADINGS = ("NAMESPACE", "NAME", "SAGA", "VERSION", "PHASE", "STEP", "CHILDREN", "AGE")
_PHASE = _HEADINGS.index("PHASE")
_GAP, _LEAST_REASON, _AT_A_TIME = 3, 20, 500


def show(runs: Sequence[ListedRun], now: datetime, *, namespaces: bool, headings: bool) -> None:
    console = output.terminal()
    remaining = lines(runs, now, namespaces=namespaces, headings=headings, width=console.width if console else None)
    while some := list(islice(remaining, _AT_A_TIME)):
        output.show(some)


def lines(
    runs: Sequence[ListedRun], now: datetime, *, namespaces: bool, headings: bool, width: int | None = None
) -> Iterator[Text]:
    first = 0 if namespaces else 1
    widths = [0] * len(_HEADINGS)
    for cells in chain([_HEADINGS] * headings, (_cells(run, now) for run in runs)):
        widths = list(map(max, widths, map(len, cells)))
    pattern = "".join(f"{{:{size + _GAP}}}" for size in widths[first:])
    starts = [sum(size + _GAP for size in widths[first:column]) for column in (_PHASE, len(widths))]
    # A long reason is cut to fit, unless that would leave too little of it.
    room = width if width and starts[1] + _LEAST_REASON <= width else None
    if headings:
        yield Text(pattern.format(*_HEADINGS[first:]) + "REASON", "bold")
    for run in runs:
        text = Text(inert(pattern.format(*_cells(run, now)[first:])) + _reason(run))
        text.stylize(phase_colour(run.phase, run.not_ready), starts[0], starts[0] + len(run.phase))
        if room:
            text.truncate(room, overflow="ellipsis")
        yield text


def _cells(run: ListedRun, now: datetime) -> tuple[str, ...]:
    since = age((now - run.created).total_seconds())
    version = run.version or "-"
    return run.namespace, run.name, run.saga, version, run.phase, run.step or "-", run.children or "-", since


def _reason(run: ListedRun) -> str:
    why = one_line(f"not Ready: {run.why}" if run.not_ready else run.why) if run.seen else "NotSeen"
    return f"(archived) {why}" if run.archived else why
