"""JSONPath, cut down to what takes time in proportion to the document.

The library parses it. Its own search is not used, since that makes an object of some 400 bytes for every match.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from jsonpath_ng import jsonpath as ast
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.ext import filter as filters
from jsonpath_ng.ext.parser import parse

from saga_operator.api.values import Json, Keys
from saga_operator.expressions.budget import Budget
from saga_operator.expressions.comparisons import Answer, Clash, equal, joined, less, negated

MISSING: Any = object()
_SEGMENTS = 32
_TERMS = 8
_VISIT = 100
_COMPARISON = 400

_Select = Callable[[Json], Iterable[Json]]
_Test = Callable[[Json], Answer]


class PathError(ValueError):
    pass


class _Segment(NamedTuple):
    select: _Select
    # For one member.
    work: int
    # Whether a value has what the segment speaks of, if only to yield nothing.
    applies: Callable[[Json], bool]


@dataclass(frozen=True)
class Path:
    # The leading keys and indices; all of them, unless the path can match many.
    keys: Keys
    many: tuple[_Segment, ...] = ()

    def find(self, document: Json, budget: Budget | None = None, *, strict: bool = False) -> Json:
        """The value, or MISSING. A path that can match many gives a list, once its leading keys exist.

        With `strict`, a segment that applies to nothing, such as a mistyped name, gives MISSING too. Raises PathError
        if a filter compares values of different kinds.
        """
        value = follow(document, self.keys)
        if not self.many or value is MISSING:
            return value
        found = [value]
        for select, work, applies in self.many:
            before, found = found, [one for one in found if one and isinstance(one, list | dict)]
            if budget:
                budget.spend(work * sum(map(len, found)))
            found = [member for one in found for member in select(one)]
            if strict and before and not found and not any(map(applies, before)):
                return MISSING
        return found


def follow(value: Json, keys: Keys) -> Json:
    for key in keys:
        if isinstance(key, str):
            found = isinstance(value, dict) and key in value
        else:
            found = isinstance(value, list) and -len(value) <= key < len(value)
        if not found:
            return MISSING
        value = value[key]
    return value


@lru_cache(maxsize=4096)
def compile_path(text: str) -> Path:
    if "\\" in text:
        raise PathError("escapes are not supported in a path; write the character itself")
    try:
        tree = parse(text)
    except (JSONPathError, RecursionError, ValueError) as error:
        raise PathError(f"{error}; write an unusual name as ['name']") from None
    root, *segments = _segments(tree)
    if not isinstance(root, ast.Root):
        raise PathError("a path starts at $ and has no arithmetic, `..`, `|` or `where`; use cel for those")
    keys: list[str | int] = []
    many: list[_Segment] = []
    for segment in segments:
        named = _named(segment)
        for key in named:
            if isinstance(key, str) and key.isdigit() and f"'{key}'" not in text and f'"{key}"' not in text:
                raise PathError(f"write [{key}] for an index or ['{key}'] for a name")
        if len(named) == 1 and not many:
            keys += named
        else:
            many.append(_Segment(*_selector(segment, named), _applies(segment, named)))
    return Path(tuple(keys), tuple(many))


def _segments(node: Any) -> list[Any]:
    found = []
    while isinstance(node, ast.Child):
        found.append(node.right)
        node = node.left
    if len(found) > _SEGMENTS:
        raise PathError(f"a path has at most {_SEGMENTS} segments")
    return [node, *reversed(found)]


def _named(segment: Any) -> Keys:
    if not isinstance(segment, ast.Fields | ast.Index):
        return ()
    keys: Keys = segment.fields if isinstance(segment, ast.Fields) else segment.indices
    # [0,-1] can name one element twice, and repeating that doubles the result each time.
    if len(set(keys)) < len(keys) or len({key < 0 for key in keys if isinstance(key, int)}) > 1:
        raise PathError("a union may not name a member twice or mix negative and other indices")
    if len(keys) > _TERMS:
        raise PathError(f"a union has at most {_TERMS} members")
    return keys


def _members(value: Json) -> Iterable[Json]:
    members: Iterable[Json] = value.values() if isinstance(value, dict) else value
    return members


def _selector(segment: Any, named: Keys) -> tuple[_Select, int]:
    if named:
        return lambda value: [one for key in named if (one := follow(value, (key,))) is not MISSING], _VISIT * len(
            named
        )
    if isinstance(segment, ast.Wildcard):
        return _members, _VISIT
    if isinstance(segment, ast.Slice):
        part = slice(segment.start, segment.end, segment.step)
        return lambda value: value[part] if isinstance(value, list) and part.step != 0 else (), _VISIT
    if not isinstance(segment, filters.Filter):
        raise PathError("only names, indices, *, slices and filters are supported; use cel for more")
    if (terms := sum(map(_terms, segment.expressions))) > _TERMS:
        raise PathError(f"a filter has at most {_TERMS} comparisons")
    test = _joined(segment.expressions, either=False)
    return lambda value: [one for one in _members(value) if _passes(test(one))], _COMPARISON * terms


def _applies(segment: Any, named: Keys) -> Callable[[Json], bool]:
    fields = [field for node in getattr(segment, "expressions", ()) for field in _compared(node)]

    def applies(value: Json) -> bool:
        # `{}` is also what a reply with no body gives.
        if named or value == {} or not isinstance(value, list | dict):
            return False
        return not value or all(any(field(one) is not MISSING for one in _members(value)) for field in fields)

    return applies


def _compared(node: Any) -> list[Callable[[Json], Json]]:
    if isinstance(node, filters.And | filters.Or):
        return [field for operand in node.operands for field in _compared(operand)]
    return [] if node.op in (None, "!") else [_operand(node.target)]


def _terms(node: Any) -> int:
    return sum(map(_terms, node.operands)) if isinstance(node, filters.And | filters.Or) else 1


def _joined(nodes: Iterable[Any], *, either: bool) -> _Test:
    tests = [_test(node) for node in nodes]
    return tests[0] if len(tests) == 1 else lambda value: joined((test(value) for test in tests), settled_by=either)


def _passes(answer: Answer) -> bool:
    if isinstance(answer, Clash):
        raise PathError(str(answer))
    return answer


def _test(node: Any) -> _Test:
    if isinstance(node, filters.And | filters.Or):
        return _joined(node.operands, either=isinstance(node, filters.Or))
    if not isinstance(node, filters.Expression) or node.op not in (None, "!", *_COMPARE):
        raise PathError("a filter may only compare; use cel for more")
    left = _operand(node.target)
    if node.op in (None, "!"):
        return lambda value: (left(value) is MISSING) == (node.op == "!")
    right, compare = _operand(node.value), _COMPARE[node.op]
    return lambda value: compare(left(value), right(value))


def _operand(side: Any) -> Callable[[Json], Json]:
    if not isinstance(side, ast.JSONPath):
        return lambda _: side
    start, *rest = _segments(side)
    named = [_named(segment) for segment in rest]
    if not isinstance(start, ast.This) or any(len(keys) != 1 for keys in named):
        raise PathError("a filter compares single fields of @ with literals; use cel for more")
    keys = tuple(key for (key,) in named)
    return lambda value: follow(value, keys)


def _at_most(left: Json, right: Json) -> Answer:
    return less(left, right) or equal(left, right)


_COMPARE: dict[str, Callable[[Json, Json], Answer]] = {
    "==": equal,
    "=": equal,
    "!=": lambda left, right: negated(equal(left, right)),
    "<": less,
    ">": lambda left, right: less(right, left),
    "<=": _at_most,
    ">=": lambda left, right: _at_most(right, left),
}
