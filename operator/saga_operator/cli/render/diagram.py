"""A plan as a Mermaid flowchart: the way forward, and the ways back."""

import re
from functools import reduce
from itertools import pairwise

from saga_operator.api.codes import Code
from saga_operator.api.phases import Phase
from saga_operator.api.values import Object
from saga_operator.cli.render.text import one_line
from saga_operator.plan.model import Plan, PlanStep
from saga_operator.view import outline
from saga_operator.view.brief import phase_colour
from saga_operator.view.marks import LOOKS
from saga_operator.view.run import RunView
from saga_operator.view.steps import StepState

_SHAPES = {"reason": "()", "approval": "{{}}", "wait": "[//]", "spawn_sagas": "[[]]", "join_sagas": "[[]]"}
_FILLS = {
    "green": "fill:#d3f0d8,stroke:#2c8a3e,color:#000",
    "yellow": "fill:#fdf0c8,stroke:#b8860b,color:#000",
    "red": "fill:#fbd6d4,stroke:#c0392b,color:#000",
    "cyan": "fill:#d2eefa,stroke:#1b7fa8,color:#000",
    "blue": "fill:#dde3fa,stroke:#4559b8,color:#000",
    "magenta": "fill:#f0dcf5,stroke:#8e44ad,color:#000",
    "dim": "fill:#f4f4f4,stroke:#bbb,color:#777",
}


def _label(*lines: str) -> str:
    """Mermaid finds Markdown, HTML, directives and even `direction TB` inside quotes, so little is left as it is."""
    special = re.compile(r"[^A-Za-z0-9 ,.-]|\.(?![0-9])|(?<=direction) ")
    texts = [one_line(text if len(text) <= 80 else text[:79] + "…") for text in lines if text]
    return '"' + "<br>".join(special.sub(lambda found: f"#{ord(found[0])};", text) for text in texts) + '"'


def _schedule(trigger: Object | None, run: RunView | None) -> list[str]:
    if run and run.spec.scheduled_at:
        return ["schedule", f"{run.spec.scheduled_at:%Y-%m-%d %H:%M} UTC"]
    if trigger and trigger.get("schedule"):
        return ["schedule", trigger["schedule"], trigger.get("time_zone") or "UTC"]
    return []


class Diagram:
    def __init__(self, plan: Plan, run: RunView | None = None, trigger: Object | None = None) -> None:
        self._plan, self._run, self._trigger = plan, run, trigger
        # The steps of a list have no one state.
        branches = [part for indexes, part in run.with_parts() if part.part == "branch" and not indexes] if run else []
        self._executions = [step for one in (run, *branches) if one for step in one.executions]
        # Numbered, since a step's id may be one of Mermaid's keywords.
        self._ids = {step: f"s{number}" for number, step in enumerate(plan.every)}
        self._nodes: list[str] = []
        self._edges: list[str] = []
        self._colours: dict[str, str] = {}

    def mermaid(self) -> str:
        run = self._run
        self._node("start", [run.name if run else "", f"{self._plan.name} {self._plan.version}"], "([])")
        if schedule := _schedule(self._trigger, run):
            self._edge(self._node("schedule", schedule, "[//]"), "start")
        last = "start"
        for step in self._plan.steps:
            self._edge(last, self._step(step))
            last = self._ids[step.id]
        self._edge(last, self._end(Phase.COMPLETED))
        if run and (run.status.unwinding or run.phase == Phase.FAILED):
            self._way_taken(run)
        else:
            self._ways_back()
        self._notifications()
        styles = [f"classDef {colour} {_FILLS[colour]}" for colour in dict.fromkeys(self._colours.values())]
        styles += [f"class {node} {colour}" for node, colour in self._colours.items()]
        return "\n".join(["flowchart TD", *(f"  {text}" for text in (*self._nodes, *self._edges, *styles))])

    def _node(self, node: str, lines: list[str], shape: str = "[]", colour: str = "") -> str:
        half = len(shape) // 2
        self._nodes.append(f"{node}{shape[:half]}{_label(*lines)}{shape[half:]}")
        if colour:
            self._colours[node] = colour
        return node

    def _edge(self, source: str, target: str, label: str = "", *, dotted: bool = False) -> None:
        self._edges.append(f"{source} {'-.->' if dotted else '-->'}{f'|{_label(label)}|' if label else ''} {target}")

    def _end(self, phase: Phase) -> str:
        run = self._run
        if phase not in self._colours:
            reached = not run or run.phase == phase
            if reached and run and run.summary.not_ready:
                return self._node(phase, [phase, "not Ready", run.status.reason or ""], "([])", "red")
            self._node(phase, [phase], "([])", phase_colour(phase) if reached else "dim")
        return phase

    def _step(self, step: PlanStep) -> str:
        node, (state, colour) = self._ids[step.id], self._state(step)
        if not (step.body or step.fan):
            return self._node(node, [step.id, *outline.details(step), state], _SHAPES.get(step.kind, "[]"), colour)
        title = ", ".join(filter(None, (step.id, *outline.details(step))))
        self._nodes.append(
            f"subgraph {node} [{_label(title, state) if step.fan else _label(', '.join(filter(None, (title, state))))}]"
        )
        for number, (name, steps) in enumerate(step.fan.branches.items() if step.fan else ()):
            if step.kind == "parallel":
                self._nodes.append(f"subgraph {node}b{number} [{_label(name)}]")
            self._chain(steps)
            self._nodes += ["end"] * (step.kind == "parallel")
        if inner := self._chain(step.body):
            self._edge(inner[-1], inner[0], f"up to {step.max_iterations} times, until {step.until}")
        self._nodes.append("end")
        return node

    def _chain(self, steps: list[PlanStep]) -> list[str]:
        nodes = [self._step(step) for step in steps]
        for source, target in pairwise(nodes):
            self._edge(source, target)
        return nodes

    def _state(self, step: PlanStep) -> tuple[str, str]:
        """How its latest execution went, going forward."""
        found = [one for one in self._executions if one.id == step.id]
        if not found:
            lists = (one.planned for one in self._executions if one.children and one.planned)
            is_listed = any(one.kind == "for_each" and step in one.within() for one in lists)
            return "", "dim" if self._run and not is_listed else ""
        _, word, colour = LOOKS[found[-1].forward_state]
        word += f", {len(found)} iterations" if len(found) > 1 else ""
        if step.fan:
            return ", ".join(filter(None, (word, *(one.link.tally for one in found[-1].children)))), colour
        return word + (f", {len(found[-1].children)} children" if found[-1].children else ""), colour

    def _notifications(self) -> None:
        approvals = [self._ids[step.id] for step in self._plan.every.values() if step.kind == "approval"]
        for number, entry in enumerate(self._plan.notify or ()):
            words = [
                f"notify at {', '.join(entry.at or ())}",
                *outline.of_task(entry.task),
                f"when {entry.when}" if entry.when else "",
            ]
            node = self._node(f"n{number}", words, "[//]")
            ends = [at.upper() for at in entry.at or () if at.upper() in self._colours]
            for source in (*ends, *approvals * ("approval" in (entry.at or ()))):
                self._edges.append(f"{source} -.- {node}")

    def _ways_back(self) -> None:
        steps = self._plan.steps
        pivot = next((index for index, step in enumerate(steps) if step.pivot), len(steps))
        later = [step for top in steps[pivot:] for step in top.within()]
        reversible = all(outline.undo_words(step) for step in later if step.kind == "commit")
        back = self._end(Phase.COMPENSATED)
        for index, step in enumerate(steps):
            node, before, commits = self._ids[step.id], back, step.kind == "commit"
            if index < pivot or reversible:
                back = self._undo(step, before)
            if index > pivot:
                self._edge(node, self._end(Phase.FAILED), "fails", dotted=True)
                continue
            self._edge(node, back if step.body or step.fan else before, "rejected" if commits else "fails", dotted=True)
            if commits:
                self._edge(
                    node, self._end(Phase.FAILED) if index == pivot else back, outline.with_effect(step), dotted=True
                )
        if reversible:
            self._edge(Phase.COMPLETED, back, "saga undo", dotted=True)

    def _undo(self, step: PlanStep, then: str) -> str:
        """Where the way back begins that takes the step back, and goes on at `then`."""
        if not (words := outline.undo_words(step)):
            return then
        node = self._node(f"u{self._ids[step.id]}", words, "()", "dim" if self._run else "yellow")
        if step.fan:
            for steps in step.fan.branches.values():
                if (first := reduce(lambda back, inner: self._undo(inner, back), steps, then)) != then:
                    self._edge(node, first)
            return node
        self._edge(node, then)
        if not outline.keeps(step):
            self._edge(node, self._end(Phase.FAILED), dotted=True)
        return node

    def _way_taken(self, run: RunView) -> None:
        status = run.status
        why = status.cause or status.error
        label, ahead = why.code if why else "", False
        last = Phase.COMPLETED if label == Code.UNDONE else self._ids.get((why and why.step) or "", "start")
        stopped_by = status.error.code if status.error and run.phase == Phase.FAILED else None
        for number, step in enumerate(reversed(run.executions if status.unwinding else [])):
            if step.undo or step.undo_due:
                _, word, colour = LOOKS[step.state] if step.undo else ("", "not undone yet", "dim")
                verb = "keep" if step.state == StepState.KEPT else "undo"
                node = self._node(f"u{number}", [f"{verb} {step.name}", word], "()", colour)
                if stopped_by and not (step.undo or ahead):
                    self._edge(last, self._end(Phase.FAILED), stopped_by)
                ahead = ahead or not step.undo
                self._edge(last, node, label, dotted=ahead)
                last, label = node, ""
        if stopped_by and not ahead:
            self._edge(last, self._end(Phase.FAILED), stopped_by)
        if status.unwinding:
            self._edge(last, self._end(Phase.COMPENSATED), label, dotted=run.phase != Phase.COMPENSATED)
