"""What a run stores sealed: its commands' memos, and the sensitive parts of its inputs and outputs."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy

from saga_operator.api import sealing
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.records import StepRecord
from saga_operator.api.runs import RunStatus
from saga_operator.api.values import Json, Keys, Object, compact
from saga_operator.engine.facts import Run
from saga_operator.engine.passes import Pass
from saga_operator.expressions.paths import MISSING, follow
from saga_operator.plan.model import PlanStep

# Among the parts that one run of a saga hands another: the texts that it has to mask.
MASKS = "masks"
NO_MORE = "no more is said, as the step handles sensitive values"
_QUOTE_NOTHING = (Code.STEP_FAILED, Code.STATE_TOO_LARGE, Code.INPUT_TOO_LARGE, Code.VALUE_MASKED)


def _place(this: Pass, record: StepRecord, what: str) -> list[str]:
    """Copied anywhere else, it does not open."""
    return [*_family(this), this.state.trace_id, record.id, str(record.iteration), what]


def _family(this: Pass) -> list[str]:
    run = this.facts.run
    return [run.namespace, run.spec.parent.root_trace_id if run.spec.parent else this.state.trace_id]


def random(this: Pass, record: StepRecord, name: str, length: int) -> str:
    return _keys(this).random(length, _place(this, record, name))


def for_child(this: Pass, trace: str, given: Object) -> str:
    return _keys(this).seal(given, [*_family(this), trace])


def from_parent(this: Pass) -> Object:
    parent = this.facts.run.spec.parent
    if not (parent and parent.sealed_input):
        return {}
    return dict(_open(this, parent.sealed_input, [*_family(this), this.state.trace_id], "the run's input"))


def for_parent(this: Pass, parts: Object) -> str:
    return _keys(this).seal(parts, [*_family(this), this.state.trace_id, "result"])


def from_child(this: Pass, trace: str, text: str) -> Object:
    return dict(_open(this, text, [*_family(this), trace, "result"], "a branch's result"))


def picked(whole: Object, places: Iterable[Keys]) -> Object:
    """What lies at these places, for `put_back`."""
    return {compact(keys): value for keys in places if (value := follow(whole, keys)) is not MISSING}


def put_back(whole: Object, parts: Object) -> Object:
    whole = deepcopy(whole)
    for written, value in ((key, value) for key, value in parts.items() if key != MASKS):
        *way, last = json.loads(written)
        node = whole
        for key in way:
            node = node.setdefault(key, {}) if isinstance(node, dict) else node[key]
        node[last] = value
    return whole


def _keys(this: Pass) -> sealing.Keyring:
    if not this.facts.keys:
        raise SagaError(Code.STEP_FAILED, f"there is no key to seal with: {this.facts.keys.trouble}")
    return this.facts.keys


def _open(this: Pass, text: str, place: list[str], what: str) -> Json:
    try:
        return this.facts.keys.open(text, place)
    except ValueError as failure:
        raise SagaError(Code.STEP_FAILED, f"{what} cannot be opened: {failure}") from None


def seal(this: Pass, record: StepRecord, what: str, value: Json) -> str:
    return _keys(this).seal(value, _place(this, record, what))


def unseal(this: Pass, record: StepRecord, what: str, text: str) -> Json:
    return _open(this, text, _place(this, record, what), f"what {record.id} has stored")


def lost_key(this: Pass) -> str | None:
    if not (this.plan.seals or this.state.undo_plan or this.lost_plan or this.facts.run.spec.parent):
        return None
    return next((key for key in keys_used(this.facts.run, this.state) if key not in this.facts.keys), None)


def keys_used(run: Run, state: RunStatus) -> list[str]:
    given = run.spec.parent and run.spec.parent.sealed_input
    stored = (text for record in state.steps for text in record.sealed_values)
    return [sealing.key_id(text) for text in (given, *stored) if text]


def hide(this: Pass, step: PlanStep, record: StepRecord, output: Object) -> Object:
    """The output as it is stored."""
    if not step.sensitive:
        return output
    data, parts = deepcopy(output["data"]), []
    for keys in step.sensitive:
        if follow(data, keys) is not MISSING:
            parts.append([keys, follow(data, keys[:-1]).pop(keys[-1])])
    return output | {"data": data, "sealed": seal(this, record, "output", parts)}


def opened(this: Pass, record: StepRecord) -> Object | None:
    """The output with its sensitive parts."""
    output = record.output
    if output is None or "sealed" not in output:
        return output
    data = deepcopy(output["data"])
    for keys, value in unseal(this, record, "output", output["sealed"]):
        # A person may have given that part since.
        follow(data, keys[:-1]).setdefault(keys[-1], value)
    return in_the_clear(output) | {"data": data}


def in_the_clear(output: Object) -> Object:
    return {name: part for name, part in output.items() if name != "sealed"}


@contextmanager
def discreetly(step: PlanStep, *, echoed: bool = False) -> Iterator[None]:
    """The errors of expressions and schemas quote values, after the field's name."""
    try:
        yield
    except SagaError as failure:
        if not (step.discreet or echoed) or failure.code in _QUOTE_NOTHING:
            raise
        # A path is the author's own text.
        if re.fullmatch(r"[-\w.]+: nothing at \$.*", failure.message):
            raise
        field = failure.message.partition(": ")[0]
        # A schema's error names the very key at fault.
        field = "output" if failure.code == Code.OUTPUT_INVALID else field
        raise SagaError(failure.code, f"{field}: {NO_MORE}") from None
