"""A run's tree as the rows of a timeline."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from saga_operator.view.children import ChildView
from saga_operator.view.run import RunView
from saga_operator.view.tree import Interval, Node

# A wait is drawn short if it is longer than a minute, and this many times all the rest together.
_LONG, _TIMES, _MOST_GAPS = 60, 5, 4


@dataclass(frozen=True)
class Row:
    node: Node
    depth: int
    # Unlike any other row's, and the same while the run changes.
    key: str
    # The name and UID of the run whose children lie below it, or are the rest that it stands for.
    holder: tuple[str, str] | None


class Bar(NamedTuple):
    """In hundredths of the timeline."""

    start: float
    width: float


def rows(nodes: list[Node], above: Row | None = None) -> Iterator[Row]:
    for node in nodes:
        name = "…" if node.rest else node.name
        holder = above.holder if above and node.rest else _holder(node)
        row = Row(node, above.depth + 1, f"{above.key}/{name}", holder) if above else Row(node, 0, name, holder)
        yield row
        yield from rows(node.below, row)


def _holder(node: Node) -> tuple[str, str] | None:
    if not (node.run and node.step):
        return None
    match node.step.children:
        case [ChildView(link, RunView(part="list"))] if link.uid:
            return link.name, link.uid
    return node.run.name, node.run.uid


class Clock:
    """Places times from left to right. A day's wait for an approval must not shrink all else to nothing."""

    def __init__(self, start: float, shown: list[Row]) -> None:
        spans = (one for row in shown for one in (row.node.forward, row.node.undo) if one)
        self.times = sorted({start, *(time for interval in spans for time in interval)})
        lengths = [later - earlier for earlier, later in pairwise(self.times)]
        longest = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)[:_MOST_GAPS]
        cut: list[int] = []
        for count in range(len(longest), 0, -1):
            rest = sum(lengths) - sum(lengths[at] for at in longest[:count])
            if rest > 0.001 and lengths[longest[count - 1]] > max(_LONG, _TIMES * rest):
                cut = longest[:count]
                lengths = [rest / 2 if at in cut else length for at, length in enumerate(lengths)]
                break
        whole = sum(lengths) or 1
        self._places = [100 * place / whole for place in accumulate(lengths, initial=0)]
        # The middle of each wait that is drawn short.
        self.gaps = [round((self._places[at] + self._places[at + 1]) / 2, 2) for at in cut]

    def bar(self, interval: Interval) -> Bar:
        """Never too thin to see."""
        start, end = (self._places[bisect_right(self.times, time) - 1] for time in interval)
        width = max(0.8, end - start)
        return Bar(round(min(start, 100 - width), 2), round(width, 2))

    def seconds_at(self, place: float) -> float:
        at = bisect_right(self._places, place) - 1
        if at + 1 == len(self.times):
            return self.times[-1] - self.times[0]
        share = (place - self._places[at]) / (self._places[at + 1] - self._places[at])
        return self.times[at] + share * (self.times[at + 1] - self.times[at]) - self.times[0]
