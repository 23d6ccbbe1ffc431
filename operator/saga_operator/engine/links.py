"""Link rows: the only channel from a parent to its children, whose statuses are the only one back."""

from saga_operator.api import names, ranges
from saga_operator.api.codes import SagaError
from saga_operator.api.phases import Phase
from saga_operator.api.records import Items, Link, StepRecord, Want
from saga_operator.api.runs import RunStatus
from saga_operator.engine.facts import Child, Run
from saga_operator.engine.passes import Pass
from saga_operator.plan.model import Plan
from saga_operator.view.children import all_links
from saga_operator.view.lists import item_run


def new_link(this: Pass, step: str, item_id: str, redo: int = 0, plan: str | None = None) -> Link:
    key = names.child_key(this.state.trace_id, step, item_id, redo)
    name = names.child_name(this.facts.run.name, f"{step}-{item_id}" if plan else item_id, key)
    return Link(item_id=item_id, name=name, redo=redo, plan=plan)


def item_link(run: Run, state: RunStatus, record: StepRecord, index: int) -> Link:
    name, redo = item_run(run.spec, state, record, index)
    return Link(item_id=str(index), name=name, redo=redo)


def uncommitted(record: StepRecord) -> list[Link]:
    return [link for link in record.children if link.uid is None and not link.lost]


def ask(link: Link, want: Want) -> None:
    """What was known of the child no longer counts: it has to echo the new counter first."""
    link.want, link.seq, link.phase = want, link.seq + 1, None
    link.unsettled, link.incomplete, link.effects = False, False, None
    link.released = link.released or want == Want.RUN


def lose(link: Link) -> None:
    link.lost, link.unsettled, link.incomplete = True, False, False
    link.effects = link.effects if link.phase == Phase.COMPENSATED else None
    # One that was never released never ran, so nothing of it can remain.
    link.phase = Phase.FAILED if link.released and link.phase != Phase.COMPENSATED else Phase.COMPENSATED


def listen(this: Pass) -> None:
    """Copy each child's end into its row."""
    for record, link in ((step, link) for step in this.state.steps for link in step.children):
        if link.uid is None or link.lost or link.name not in this.facts.children:
            continue
        child = this.facts.children[link.name]
        if child is None or child.uid != link.uid:
            if not (link.phase == Phase.COMPLETED and link.reversible == "nothing"):
                lose(link)
        # Once settled, the other two ends hold until the parent asks again, so an older view must not take them back.
        elif child.echo == link.seq and (link.phase in (None, Phase.FAILED) or link.unsettled):
            _copy(link, child)
            record.resent |= child.resent


def _copy(link: Link, child: Child) -> None:
    link.phase = child.phase if child.phase and child.phase.terminal else None
    link.reversible, link.unsettled, link.incomplete = child.reversible, child.unsettled, bool(child.shortfall)
    link.effects = None if child.effects is None else list(child.effects)
    link.tally = child.tally or link.tally
    link.follows = link.follows if child.follows is None else list(child.follows)


def call_off(record: StepRecord, *, running_too: bool) -> bool:
    """Cancel the children that are held, or running too. True if there were any."""
    wants = (Want.HOLD, Want.RUN, Want.SEAL) if running_too else (Want.HOLD,)
    open_links = [link for link in record.children if link.uid and link.phase is None and link.want in wants]
    for link in open_links:
        ask(link, Want.CANCEL)
    return bool(open_links)


def quorum(plan: Plan, record: StepRecord) -> int:
    join = plan.joins[record.id].join if record.id in plan.joins else None
    needed = join.min_success if join else None
    return len(record.children) if needed == "all" else needed or 0


def release(this: Pass, record: StepRecord) -> None:
    """Let held children run, as far as `parallelism` allows and the join can still be won."""
    spawn = this.plan.by_id[record.id].spawn
    assert spawn
    if uncommitted(record):
        return
    hopeful = sum(link.phase in (None, Phase.COMPLETED) for link in record.children)
    if hopeful < quorum(this.plan, record):
        call_off(record, running_too=False)
        return
    busy = sum(link.released and link.phase is None for link in record.children)
    held = [link for link in record.children if link.want == Want.HOLD and not link.lost]
    for link in held[: max(0, spawn.parallelism - busy) if spawn.parallelism else None]:
        ask(link, Want.RUN)


def commit(this: Pass, record: StepRecord) -> list[Link]:
    """Once every new child exists, write their UIDs: Kubernetes has no savepoint, so this is the commit.

    Returns the rows whose children are still to be created.
    """
    new = uncommitted(record)
    if isinstance(refusal := this.facts.spawns.get(record.id), SagaError):
        drop_uncommitted(record)
        raise refusal
    children = [this.facts.children.get(link.name) for link in new]
    if not all(children):
        return [link for link, child in zip(new, children, strict=True) if child is None]
    for link, child in zip(new, children, strict=True):
        link.uid = child.uid if child else None
    return []


def drop_uncommitted(record: StepRecord) -> None:
    """A child that finds no row of its own deletes itself. An item that had a child before keeps its row."""
    for link in record.children:
        if link.uid is None and link.redo:
            lose(link)
    record.children = [link for link in record.children if link.uid or link.lost]


def tally(state: RunStatus) -> str | None:
    if items := next((record.items for record in state.steps if record.items), None):
        return of_items(items, state.steps[0].children)
    rows = list(all_links(state))
    plain = [link for link in rows if not link.tally]
    return "; ".join([*([of_rows(plain)] if plain else []), *(link.tally for link in rows if link.tally)]) or None


def of_rows(links: list[Link]) -> str:
    ended = {phase: sum(link.phase == phase for link in links) for phase in (Phase.COMPENSATED, Phase.FAILED)}
    done = f"{sum(link.phase == Phase.COMPLETED for link in links)}/{len(links)} completed"
    return ", ".join([done, *(f"{count} {phase.lower()}" for phase, count in ended.items() if count)])


def of_items(items: Items, rows: list[Link], step: int = 1) -> str:
    """Counts are rounded down to a multiple of `step`."""
    completed, failed, undone = (
        ranges.count(one) // step * step
        for one in (ranges.union(items.completed, items.by_hand), items.failed, items.undone)
    )
    counts = {
        "failed": failed,
        "turned back" if "kept" in items.ended else "undone": undone,
        "stuck": sum(link.phase == Phase.FAILED for link in rows) // step * step,
    }
    return ", ".join(
        [f"{completed}/{items.total} items completed", *(f"{n} {word}" for word, n in counts.items() if n)]
    )
