"""What follows an approval."""

from collections.abc import Sequence

from saga_operator.plan.model import PlanStep
from saga_operator.view.run import RunView

_NAMED = 3


def next_steps(run: RunView) -> str:
    what = f"This {run.part}" if run.part else "The run"
    if run.plan is None:
        return f"{what} goes on."
    rest, again, later = _ahead(run)
    named: list[str] = []
    for step in (rest if again else later)[:_NAMED]:
        if not step.when:
            return f"{what} goes on to {', then to '.join([*named, step.id])}."
        named.append(f"{step.id} (unless its condition skips it)")
    more = again or later[_NAMED:]
    end = "repeats its loop or leaves it" if again and not rest[_NAMED:] else "to the rest" if more else "ends"
    return f"{what} goes on to {', then to '.join(named)}, and then {end}." if named else f"{what} then {end}."


def first_final(run: RunView, ancestors: Sequence[RunView]) -> list[str]:
    """The first step that may follow and cannot be undone, in the run or above it."""
    said: list[str] = []
    asks_again = False
    for one in (run, *ancestors):
        if one.status.unwinding:
            return said
        if one.plan is None:
            break
        rest, again, later = _ahead(one)
        where = "" if one is run else f" in {one.name}"
        for top in (*rest, *again, *later):
            for step in top.within():
                if why := _why_final(step):
                    when = "later" if asks_again or _asks(top) else "with no further approval"
                    return [*said, f"Step {step.id}{where} may follow {when}, and cannot be undone ({why})."]
                if step.spawn and not said:
                    said.append(f"Step {step.id}{where} may start {step.spawn.saga_name}, which may keep what it does.")
            # A loop need not repeat, so the approvals of its next iteration guard nothing.
            asks_again |= top.kind == "approval" and not top.when and (top in rest or top not in again)
    else:
        if not one.spec.parent:
            return said
    return [*said, "Steps that cannot be undone may follow; not all of the saga can be shown to you."]


def _asks(top: PlanStep) -> bool:
    return any(step.kind == "approval" and not step.when for step in top.within())


def _why_final(step: PlanStep) -> str | None:
    if step.pivot:
        return "it is the pivot"
    if step.spawn:
        return "on_undo: keep" if step.spawn.on_undo == "keep" else None
    return step.kept or "it has no compensation" if step.kind == "commit" and not step.undo else None


def _ahead(run: RunView) -> tuple[list[PlanStep], list[PlanStep], list[PlanStep]]:
    """In a loop, the rest of this iteration and the steps of the next; and the steps that have not begun."""
    assert run.plan
    later = [step.planned for step in run.steps if step.planned and not step.record]
    at = run.status.steps[-1].id if run.status.steps else ""
    body = run.plan.by_id[run.loops[at]].body if at in run.loops else []
    return body[[step.id for step in body].index(at) + 1 :] if body else [], body, later
