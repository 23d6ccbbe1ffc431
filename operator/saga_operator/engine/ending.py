"""What an end is worth: whether the run is settled and Ready, and what its parent is told."""

from saga_operator.api.phases import READY, Phase
from saga_operator.api.records import Link
from saga_operator.engine import backward
from saga_operator.engine.passes import Pass
from saga_operator.view import effects, undo_order
from saga_operator.view.children import all_links, unsettled
from saga_operator.view.wording import awaited, resent


def judge(this: Pass) -> None:
    """Called on each pass until the run is settled: a child that a person resolves changes what is true."""
    state = this.state
    if not (state.phase and state.phase.terminal):
        state.effects = None
        return
    state.effects = effects.summary(this.plan, state)
    if this.facts.run.spec.parent:
        state.follows = undo_order.follows(state)
    if state.phase != Phase.FAILED:
        state.unsettled_children = len(unsettled(state))
    if state.phase == Phase.COMPLETED:
        this.wait(None, *_verdict(this))
        if not this.lost_plan:
            state.reversible = backward.reversible(this)


def _verdict(this: Pass) -> tuple[str, str]:
    """The reason and the message of a COMPLETED run."""
    state = this.state
    if state.unsettled_children:
        return "ChildUnsettled", awaited(state)
    for record in state.steps:
        failed = [link for link in record.children if link.phase != Phase.COMPLETED]
        if failed and not record.tolerant:
            count = f"{len(failed)} of {len(record.children)} children of {record.id} did not complete"
            return "ChildrenFailed", f"{count}; {_why(this, failed[0])}"
    for link in all_links(state):
        if link.incomplete:
            return "ChildIncomplete", f"a child completed but is not Ready; {_why(this, link)}"
    return ("OutputIncomplete", state.output_error) if state.output_error else (READY, resent(state))


def _why(this: Pass, link: Link) -> str:
    child = this.facts.children.get(link.name)
    said = child and (f"{child.error.code}: {child.error.message}" if child.error else child.shortfall)
    return f"{link.item_id}: {f'{link.name} was removed' if link.lost else said or link.phase}"
