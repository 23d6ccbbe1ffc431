"""A run's tree in a terminal, each step with its time and its place on a common clock."""

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from saga_operator.cli.render.output import columns, line
from saga_operator.cli.render.text import wrapped
from saga_operator.view.brief import AT_WORK, span
from saga_operator.view.changes import Told
from saga_operator.view.tree import Interval, Node, Tree

_BAR = 24


def lines(tree: Tree, width: int | None = None) -> tuple[list[Text], int | None]:
    """And the last of them that is at work."""
    walked = list(_walk(tree.nodes(), ""))
    times = [time for node, *_ in walked for interval in (node.forward, node.undo) if interval for time in interval]
    clock = tree.root.period.start.timestamp(), max(times, default=0)
    rows = [_cells(node, branch) for node, branch, _ in walked]
    drawn = columns(rows)
    room = min(_BAR, width - 2 - max((one.cell_len for one in drawn), default=0)) if width else _BAR
    if room >= _BAR // 3:
        bars = [_bar(node, clock, room) for node, *_ in walked]
        drawn = columns([[*row[:-1], bar, row[-1]] for row, bar in zip(rows, bars, strict=True)])
    found: list[Text] = []
    at_work = None
    for first, (node, _, stem) in zip(drawn, walked, strict=True):
        at_work = len(found) if node.look.mark == AT_WORK else at_work
        found.append(first)
        for note, colour, inner in (*node.changes, *(Told(*note) for note in _notes(node, tree.everything))):
            found += _noted(stem + ("│ " if node.below else "  ") + "  " * inner, note, colour, width)
    return found, at_work


def _notes(node: Node, everything: bool) -> list[tuple[str, str]]:
    if node.progress is not None:
        bar = f"{('█' * int(node.progress * _BAR)).ljust(_BAR, '░')} {int(node.progress * 100)}%"
        at = next(index for index, (_, colour) in enumerate(node.notes) if not colour) + 1
        return [*node.notes[:at], (bar, "cyan"), *node.notes[at:]]
    if node.rest is None:
        return node.notes
    if node.rest.tally:
        return [(f"{node.rest.tally}; --all shows them", "dim")]
    hint = f"saga list --parent-trace-id {node.rest.trace} has" if everything else "--all shows"
    return [(f"{hint} more of them", "dim")]


def _walk(nodes: list[Node], stem: str) -> Iterator[tuple[Node, str, str]]:
    for node in nodes:
        branch, onward = ("└─ ", "   ") if node is nodes[-1] else ("├─ ", "│  ")
        yield node, stem + branch, stem + onward
        yield from _walk(node.below, stem + onward)


def _cells(node: Node, branch: str) -> list[Text]:
    mark, word, colour = node.look
    name = line((branch, "dim"), (mark, colour), " ", (node.name, "dim" if colour == "dim" else ""))
    name.truncate(len(branch) + 44, overflow="ellipsis")
    took = span(node.forward[1] - node.forward[0]) if node.forward else ""
    return [name, line((word, colour)), line(f"{took:>5}"), line((", ".join(node.facts), "dim"))]


def _bar(node: Node, clock: Interval, size: int) -> Text:
    cells = [(" ", "")] * size
    scale = size / max(clock[1] - clock[0], 0.001)
    colour = "red" if node.failed else "cyan" if node.look.colour == "cyan" else "green"
    for interval, cell in ((node.forward, ("━", colour)), (node.undo, ("┅", "yellow"))):
        if interval:
            first = min(size - 1, max(0, round((interval[0] - clock[0]) * scale)))
            last = min(size, max(first + 1, round((interval[1] - clock[0]) * scale)))
            cells[first:last] = [cell] * (last - first)
    return line(*((mark * len(list(same)), style) for (mark, style), same in groupby(cells)))


def _noted(stem: str, note: str, colour: str, width: int | None) -> list[Text]:
    """Every line of a note stays under its step, so that none can pass for a line of the tree."""
    return [line((stem, "dim"), (part, colour)) for part in wrapped(note, width and width - len(stem))]
