"""What runs are searched by. The hashes are stored, so they never change.

Runs that are alike in namespace, saga, phase and the names of their labels form a group. Whatever else a run can be
found by is a term. One index holds, for each term and group, the runs in order of time. Of a label that
has few values in a group, all are listed, so that "not this one" can be searched for as "one of those".
"""

from saga_operator.api import names
from saga_operator.view.summary import ListedRun


def _hashed(*parts: object) -> int:
    return int.from_bytes(bytes.fromhex(names.digest(*parts)[:16]), signed=True)


# Every run has this one.
ANY = 0
# Of one label in one group. If more than this are listed, there may be any number.
FEW = 8


def label(name: str, value: str) -> int:
    return _hashed("label", name, value)


def key(text: str) -> int:
    return _hashed("key", text)


def saga_id(text: str) -> int:
    return _hashed("saga ID", text)


def name(text: str) -> int:
    return _hashed("name", text)


def of_run(run: ListedRun) -> list[int]:
    # Someone may have taken these labels off.
    traces = {(names.TRACE_ID, run.trace_id), (names.PARENT_TRACE_ID, run.parent_trace_id)}
    labels = (label(one, value) for one, value in traces | set(run.labels.items()) if value is not None)
    return sorted({ANY, key(run.key), saga_id(run.saga_id), *[name(run.name)] * (run.name != run.key), *labels})


def group(run: ListedRun) -> int:
    return _hashed("group", run.namespace, run.saga, run.phase, run.part is not None, sorted(run.labels))
