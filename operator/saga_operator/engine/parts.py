"""A part of a saga is a child that runs some of its parent's own steps: a branch, a list or an item."""

from collections.abc import Iterable
from functools import partial
from typing import Literal

from saga_operator.api import limits, names, values
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.records import Link, StepRecord
from saga_operator.api.runs import Parent
from saga_operator.api.values import Json, Keys, Object
from saga_operator.engine import echoes, outcomes, payloads, sealed
from saga_operator.engine.commands import CreateChild
from saga_operator.engine.passes import Pass
from saga_operator.expressions import bindings
from saga_operator.plan.model import PlanStep


class Maker:
    """Makes the children of one step."""

    def __init__(self, this: Pass, step: PlanStep, record: StepRecord) -> None:
        assert step.fan
        self._this, self._step = this, step
        self.context = _only(this.context(record), [("saga",), ("run",), *step.fan.reads])
        whole = payloads.surroundings(this, step, record) if step.fan.sensitive else {}
        self._sensitive = _with_masks(this, sealed.picked(whole, step.fan.sensitive))

    def check_size(self, items: list[Json]) -> None:
        size = values.size([self.context, self._sensitive])
        if (largest := size + max(map(values.size, items), default=0) + 64) > limits.RUN_INPUT:
            why = f"a child would be given {largest:,} bytes, and the limit is {limits.RUN_INPUT:,}"
        elif size * len(items) > limits.HANDED_DOWN:
            why = f"each of {len(items):,} items would be given {size:,} bytes, over {limits.HANDED_DOWN:,} in all"
        else:
            return
        raise SagaError(Code.INPUT_TOO_LARGE, f"steps: {why}; work out before this step what its steps need")

    def order(self, link: Link, part: Literal["branch", "list", "item"], own: Object | None = None) -> CreateChild:
        this, run, above = self._this, self._this.facts.run, self._this.facts.run.spec.parent
        key = names.child_key(this.state.trace_id, self._step.id, link.item_id, link.redo)
        of_list = above if part == "item" else None
        parent = Parent(
            name=run.name,
            uid=run.uid,
            trace_id=of_list.trace_id if of_list else this.state.trace_id,
            step=self._step.id,
            item_id=link.item_id,
            start_idempotency_key=key,
            result_from="",
            depth=(above.depth if above else 0) + (not of_list),
            root_trace_id=above.root_trace_id if above else this.state.trace_id,
            sealed_input=sealed.for_child(this, key[:32], self._sensitive) if self._sensitive else None,
            part=part,
            past_pivot=this.state.past_pivot,
            tolerated=bool(of_list and self._step.fan and self._step.fan.tolerate),
        )
        given = self.context | (own or {})
        return CreateChild(link.name, run.spec.child(this.plan.name, this.plan.version, given, parent))


def _with_masks(this: Pass, parts: Object) -> Object:
    known = echoes.known(this)
    return parts | {sealed.MASKS: known} if known else parts


def _only(whole: Json, places: Iterable[Keys]) -> Json:
    """As much as leads to these places, so that what is missing on the way is missing there too."""
    below: dict[str | int, list[Keys]] = {}
    for place in places:
        if not (place and isinstance(whole, dict)):
            return whole
        below.setdefault(place[0], []).append(place[1:])
    return {key: _only(whole[key], rest) for key, rest in below.items() if key in whole}


def result(this: Pass) -> Object | None:
    """What a part that has completed tells its parent."""
    plan, context = this.plan, this.context()
    if plan.part == "list":
        return this.state.steps[0].output
    if plan.part == "item":
        return outcomes.stored(bindings.resolve("result", plan.result, context)) if plan.result else None
    own = [one for top in plan.steps for one in top.readable.values()]
    ran = [step.id for step in own if step.id in context["steps"]]
    told: Object = {"data": {name: {"output": sealed.in_the_clear(context["steps"][name]["output"])} for name in ran}}
    places = [(step.id, "output", "data", *part) for step in own for part in step.sensitive or ()]
    opened = this.context(output_of=partial(sealed.opened, this))["steps"] if places else {}
    parts = _with_masks(this, sealed.picked(opened, places))
    return told | {"sealed": sealed.for_parent(this, parts)} if parts else told
