"""What a plan says of a step and its undo, in a few words each, for a graph."""

from itertools import chain

from saga_operator.api.values import clip
from saga_operator.executors.rules import rules_of
from saga_operator.executors.tasks import Task
from saga_operator.plan.model import Fan, PlanStep

_OUTLINED = 4


def keeps(step: PlanStep) -> bool:
    return bool(step.spawn.on_undo == "keep" if step.spawn else step.kept and not step.undo)


def of_task(task: Task | None) -> list[str]:
    lines = rules_of(task).outline if task else []
    return lines if len(lines) <= _OUTLINED else [*lines[: _OUTLINED - 1], f"and {len(lines) - _OUTLINED + 1} more"]


def with_effect(step: PlanStep) -> str:
    """The way that it fails when it may have had effect."""
    rules = rules_of(step.task) if step.task else None
    return f"fails, or {rules.faults.silence}" if rules and rules.notes_first else "uncertain"


def undo_words(step: PlanStep) -> list[str]:
    """How the step is taken back; empty if there is nothing to take back."""
    if step.undo:
        return [f"undo {step.id}", *["automatic"] * step.undoes_itself, *of_task(step.undo)]
    if step.kept:
        return [f"keep {step.id}", step.kept]
    if step.spawn:
        return [f"{'keep' if keeps(step) else 'undo'} the children of {step.id}"]
    if step.fan:
        how = "each branch, side by side" if step.kind == "parallel" else "each item, from the last"
        return [f"undo {step.id}", how] if any(map(undo_words, chain(*step.fan.branches.values()))) else []
    inner = [words[0] for words in map(undo_words, reversed(step.body)) if words]
    return [f"each iteration of {step.id}, newest first", *inner] if inner else []


def _of_list(fan: Fan | None) -> list[str]:
    if not (fan and (fan.items or fan.listed)):
        return []
    source = fan.items and (fan.items.from_ or fan.items.cel)
    return [
        f"for each of {source}" if source else "for each item",
        f"{fan.parallelism} at a time" if fan.parallelism else "",
        f"tolerates {fan.tolerate}" if fan.tolerate else "",
    ]


def _form(step: PlanStep) -> list[str]:
    return list((step.output_schema or {}).get("properties", ())) if step.kind == "approval" else []


def details(step: PlanStep) -> list[str]:
    traits: list[str] = [step.kind] * (step.kind in ("reason", "approval", "wait"))
    traits += ["no executor"] * (step.kind == "reason" and not step.task)
    traits += ["pivot"] * step.pivot + ["with verify"] * bool(step.verify)
    judging = step.judging_of("forward")
    return [
        ", ".join(traits),
        *of_task(step.task),
        clip(" ".join(step.prompt.split()), 80) if step.prompt else "",
        ", ".join(
            [f"{step.required} people"] * ((step.required or 1) > 1) + ["not the starter"] * bool(step.not_starter)
        ),
        f"asks for {', '.join(fields)}" if (fields := _form(step)) else "",
        f"spawns {step.spawn.saga_name} {step.spawn.saga_version}" if step.spawn else "",
        f"joins {step.join.spawn_step_id}" if step.join else "",
        *_of_list(step.fan),
        f"when {step.when}" if step.when else "",
        f"rejected if {judging.rejected.cel}" if judging and judging.rejected else "",
        f"succeeds if {judging.succeeded.cel}" if judging and judging.succeeded else "",
    ]
