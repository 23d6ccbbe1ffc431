"""A run's steps and children as a tree: what is worth saying of each, and when it ran."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from saga_operator.api import ranges
from saga_operator.api.phases import Phase
from saga_operator.api.records import Items
from saga_operator.api.values import clip, compact
from saga_operator.view import lists
from saga_operator.view.brief import phase_colour, phase_mark, span
from saga_operator.view.changes import Told, repeats, told
from saga_operator.view.children import ChildView, all_links
from saga_operator.view.marks import LOOKS, Look, noted, said
from saga_operator.view.run import RunView
from saga_operator.view.steps import Period, StepState, StepView
from saga_operator.view.wording import RESENT

_CHILDREN_SHOWN = 12
_MORE = Look("…", "", "dim")

Interval = tuple[float, float]


class Rest(NamedTuple):
    """Children that have no node."""

    # The `parent-trace-id` that they share.
    trace: str
    # Empty for the items of a list.
    tally: str = ""


@dataclass
class Node:
    name: str
    look: Look
    forward: Interval | None = None
    undo: Interval | None = None
    failed: bool = False
    facts: list[str] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)
    changes: list[Told] = field(default_factory=list)
    below: list["Node"] = field(default_factory=list)
    # A step, with the run that it is of; or a child alone.
    run: RunView | None = None
    step: StepView | None = None
    # Of a list at work: the share of its items that have ended.
    progress: float | None = None
    rest: Rest | None = None


@dataclass
class Tree:
    root: RunView
    now: datetime
    everything: bool = False

    def nodes(self) -> list[Node]:
        return self._steps(self.root)

    def _interval(self, period: Period | None) -> Interval | None:
        return (period.start.timestamp(), (period.end or self.now).timestamp()) if period else None

    def _steps(self, run: RunView) -> list[Node]:
        return [self._step(run, step) for step in run.steps]

    def _step(self, run: RunView, step: StepView) -> Node:
        node = Node(step.name, LOOKS[step.state], self._interval(step.forward), self._interval(step.undo))
        node.run, node.step = run, step
        if step.planned:
            node.facts += ["approval"] * (step.planned.kind == "approval") + ["pivot"] * step.planned.pivot
        node.facts += [f"{step.attempts.forward} attempts"] * (step.attempts.forward > 1)
        if node.undo and step.state not in (StepState.KEPT, StepState.PARTLY_KEPT):
            node.facts.append(f"undo {span(node.undo[1] - node.undo[0])}")
        node.facts += [f"{step.attempts.undo} undo attempts"] * (step.attempts.undo > 1)
        node.facts += ["verified"] * step.verified
        node.changes = told(step, everything=self.everything)
        if step.error:
            node.failed = True
            node.notes.append((said(step.error), "red"))
        if step.record and step.record.resent:
            node.notes.append((RESENT, "yellow"))
        for note in dict.fromkeys(one.note for one in (step.record, step.undone) if one and one.note):
            if not repeats(step, note):
                node.notes.append((noted(note), "red" if step.state == StepState.UNDO_FAILED else "dim"))
        if step.current and run.status.message:
            node.notes.append((run.summary.why, "cyan"))
        match step.children:
            case _ if step.record and step.record.items:
                self._list(node, run, step)
            case [ChildView(link, RunView(part="list") as listed)] if listed.executions and not link.lost:
                self._list(node, listed, listed.executions[0])
                if listed.phase == Phase.FAILED or self.everything:
                    node.notes.append((f"run {link.name}", "dim"))
            case _:
                node.below = [self._step(run, inner) for inner in step.body] + self._children(run, step.children)
        return node

    def _list(self, node: Node, run: RunView, step: StepView) -> None:
        """Folds a list into its step: the counts of all its items, and those that were read."""
        if not (step.record and (items := step.record.items)):
            return
        counts = lists.counts(run.status)
        words = {"undone": _turned_back(items)}
        tally = ", ".join(f"{count:,} {words.get(word, word)}" for word, count in counts.items())
        node.notes.append((f"{items.total:,} item{'s' * (items.total > 1)}: {tally}", ""))
        if run.phase == Phase.RUNNING:
            node.progress = (counts["completed"] + counts.get("failed", 0)) / items.total
        if items.failed:
            node.notes.append(
                (f"failed: item{'s' * (ranges.count(items.failed) > 1)} {clip(items.failed, 200)}", "red")
            )
        for waiting in run.status.waiting_below:
            if waiting.first.at == "approval":
                node.notes.append((f"{waiting.count:,} awaiting approval", "cyan"))
        values = (step.planned and step.planned.fan and step.planned.fan.listed) or []
        shown = [child for child in step.children if child.run] + [one for one in step.children if one.link.lost][
            :_CHILDREN_SHOWN
        ]
        for child in shown:
            node.below.append(item := self._child(child))
            if values:
                item.name += f": {clip(compact(values[int(child.link.item_id)]), 30)}"
        begun = len(step.record.children) + ranges.count(items.failed)
        begun += (ranges.count(items.completed) + ranges.count(items.undone)) * self.everything
        if begun > len(shown):
            node.below.append(Node(f"{begun - len(shown):,} more", _MORE, rest=Rest(run.status.parent_trace_id or "")))

    def _children(self, run: RunView, children: list[ChildView]) -> list[Node]:
        nodes = [self._child(child) for child in children]
        if self.everything or len(nodes) <= _CHILDREN_SHOWN:
            return nodes
        # Those in trouble come first, then those at work.
        stuck = [child.link.lost or child.phase == Phase.FAILED for child in children]
        ranked = sorted(range(len(nodes)), key=lambda at: (not stuck[at], not nodes[at].failed, not nodes[at].below))
        shown, hidden = ranked[: _CHILDREN_SHOWN - 1], ranked[_CHILDREN_SHOWN - 1 :]
        tally = ", ".join(f"{count} {word}" for word, count in Counter(nodes[at].look.word for at in hidden).items())
        more = Node(f"{len(hidden)} more", _MORE, rest=Rest(run.status.trace_id, tally))
        return [*(nodes[at] for at in sorted(shown)), more]

    def _child(self, child: ChildView) -> Node:
        link, run, phase = child.link, child.run, child.phase
        if link.lost:
            return Node(link.item_id, Look("?", "lost", "red"), notes=[(f"{link.name} was removed", "red")])
        node = Node(link.item_id, Look(phase_mark(phase), phase, phase_colour(phase)))
        if run is None:
            node.facts += filter(None, [link.tally])
            return node
        node.run, summary = run, run.summary
        node.failed = run.went_wrong
        node.forward, node.undo = self._interval(run.forward_period), self._interval(run.undo_period)
        kept = run.effects_summary.kept if summary.ended else []
        node.facts += ["not Ready"] * summary.not_ready + ([f"kept {', '.join(kept)}"] if kept else [])
        if node.undo:
            node.facts.append(f"undo {span(node.undo[1] - node.undo[0])}")
        if self.everything or phase == Phase.FAILED:
            node.notes.append((f"run {link.name}", "dim"))
        at_work = node.forward and not summary.ended
        if self.everything or run.part == "branch" or node.failed or at_work or kept or _has_trouble_below(run):
            node.below = self._steps(run)
        explained = any(step.notes for step in node.below) and not summary.not_ready
        if summary.message and not explained and (node.failed or not summary.ended):
            node.notes.append((summary.why, "red" if node.failed else "dim"))
        return node


def _turned_back(items: Items) -> str:
    if "kept" in items.ended:
        return f"turned back with their work {'partly kept' if 'undone' in items.ended else 'kept'}"
    return "undone" if items.ended else "turned back"


def _has_trouble_below(run: RunView) -> bool:
    """A run can complete although some of its children did not."""
    phases = {link.phase for link in all_links(run.status)}
    return Phase.FAILED in phases or (run.phase == Phase.COMPLETED and Phase.COMPENSATED in phases)
