"""What a run undoes and keeps if it turns back, and which runs above it turn back with it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from saga_operator.api import ranges
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepPhase
from saga_operator.api.runs import Parent
from saga_operator.engine.kinds.items import may_fail
from saga_operator.plan.model import PlanStep
from saga_operator.view.actions import committed
from saga_operator.view.outline import keeps
from saga_operator.view.run import RunView
from saga_operator.view.steps import UNDER_WAY, StepView

_NAMED = 12


class _Left(NamedTuple):
    name: str
    # Why it is kept. None if it is undone.
    kept: str | None = None


def own(run: RunView, but: str | None = None) -> list[str]:
    return _told(run, "it", but)


def above(run: RunView, ancestors: Sequence[RunView]) -> list[str]:
    """`ancestors` are those that could be read, nearest first."""
    said: list[str] = []
    # The highest run that is sure to turn back, and the highest that may.
    sure = highest = run
    for parent in ancestors:
        assert highest.spec.parent
        if parent.status.unwinding:
            said.append(f"{parent.name} has turned back already.")
            break
        if parent.status.past_pivot or (parent.plan and committed(parent.plan, parent.status)):
            said.append(f"{parent.name} has reached its pivot, so it may stop as FAILED and need a person.")
            break
        if sure is highest:
            fails, why = _fails_with(parent, highest.spec.parent)
            sure, said = parent if fails else sure, said + why
        highest = parent
    else:
        if link := highest.spec.parent:
            certain = sure is highest and link.depth == 1 and bool(link.part) and not link.tolerated
            return [
                *said,
                f"The whole run, above {highest.name}, {'turns' if certain else 'may turn'} back too.",
                "That undoes the work of its other steps, branches, items and children, which cannot be shown to you.",
            ]
    if sure is not run:
        said = [f"{_named(sure)} turns back too, with all else that it runs.", *_told(sure, "there it"), *said]
    if highest is not sure:
        said += [f"{_named(highest)} may turn back too.", *_told(highest, "if it does, it")]
    return said


def _named(run: RunView) -> str:
    return f"Run {run.name}" if run.spec.parent else f"The whole run, {run.name},"


def _fails_with(parent: RunView, link: Parent) -> tuple[bool, list[str]]:
    """Whether the parent is sure to turn back if this child does, and why not."""
    if link.part and not link.tolerated:
        return True, []
    record = next((one for one in reversed(parent.status.steps) if one.id == link.step), None)
    if not (parent.plan and record):
        return False, ["It counts as failed."]
    others = [one for one in record.children if one.item_id != link.item_id]
    failed = 1 + sum(one.lost or one.phase in (Phase.COMPENSATED, Phase.FAILED) for one in others)
    if record.items:
        failed, most = failed + ranges.count(record.items.failed), may_fail(parent.plan.by_id[record.id])
        if failed > most:
            return True, []
        goes_on = "The run goes on, unless more fail than that, or this one's undo gets stuck."
        return False, [f"It counts as failure {failed:,} of the {most:,} that {record.id} tolerates.", goes_on]
    join = parent.plan.joins.get(record.id)
    quorum = join.join.min_success if join and join.join and not join.when else None
    if quorum == "all" or (quorum and len(record.children) - failed < quorum):
        return True, []
    return False, [f"It counts as a failed child of {record.id}."]


def _told(run: RunView, subject: str, but: str | None = None) -> list[str]:
    subject = subject.capitalize()
    if run.plan is None or run.status.undo_plan:
        return [f"{subject} undoes its steps, newest first, but for those that the saga keeps."]
    found = list(dict.fromkeys(_of_run(run, "", but)))
    undone = [one.name for one in found if one.kept is None]
    kept = [f"{one.name} ({one.kept})" for one in found if one.kept is not None]
    said = [f"{subject} undoes, in this order: {_some(undone)}."] * bool(undone)
    said += [f"{'It' if undone else subject} keeps: {_some(kept)}."] * bool(kept)
    if subject == "It" and not found:
        return [f"So far {'it has nothing of its own' if run.spec.parent else 'there is nothing'} to undo."]
    return said


def _of_run(run: RunView, prefix: str, but: str | None = None) -> Iterator[_Left]:
    for step in reversed(run.executions):
        planned, record = step.planned, step.record
        if not (planned and record) or planned.body or step.id == but:
            continue
        if record.phase not in (StepPhase.SUCCEEDED, StepPhase.UNCERTAIN, *UNDER_WAY):
            continue
        if not (planned.fan or planned.spawn):
            yield from _of_plan([planned], prefix, " (if it has had effect)" * (record.phase in UNDER_WAY), step.name)
        elif record.children or record.items or record.phase in UNDER_WAY:
            yield from _of_children(step, planned, prefix)


def _of_children(step: StepView, planned: PlanStep, prefix: str) -> Iterator[_Left]:
    read = [child.run for child in step.children if child.run and child.run.plan]
    if planned.kind == "parallel" and read and len(read) == len(step.children):
        for branch in read:
            assert branch.spec.parent
            yield from _of_run(branch, f"{prefix}{step.name}/{branch.spec.parent.item_id}/")
    elif planned.spawn and not keeps(planned) and read and (plan := read[0].plan):
        yield from _of_plan(plan.steps, f"{prefix}{step.name}/", " (in each child that has done it)")
    else:
        yield from _of_plan([planned], prefix, " (if it has had effect)", step.name)


def _of_plan(steps: list[PlanStep], prefix: str, remark: str, named: str | None = None) -> Iterator[_Left]:
    """For steps whose records are not at hand, all that they may have done."""
    for step in reversed(steps):
        name = prefix + (named or step.id)
        if step.spawn and keeps(step):
            yield _Left(f"the children of {name} that complete", "on_undo: keep")
        elif step.spawn:
            yield _Left(f"the children of {name} (but for what {step.spawn.saga_name} keeps)")
        elif step.fan and step.kind == "parallel":
            for branch, inner in step.fan.branches.items():
                yield from _of_plan(inner, f"{name}/{branch}/", remark)
        elif step.fan:
            for inner in step.fan.branches.values():
                yield from _of_plan(inner, f"{name}/", " (in each item that has done it)")
        elif step.undo:
            yield _Left(name + remark)
        elif step.kept:
            yield _Left(name, step.kept)
        else:
            yield from _of_plan(step.body, prefix, remark)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else "")
