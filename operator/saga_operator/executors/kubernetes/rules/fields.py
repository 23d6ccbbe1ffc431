"""An object as fields. A path is spelt as in managedFields: `f:name`, `k:{"key":...}` for an item, `v:...` in a set."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from saga_operator.api.objects import NO_LISTS, Shape
from saga_operator.api.values import Json, Object, as_text
from saga_operator.expressions.paths import MISSING

Path = tuple[str, ...]


class MergeError(ValueError):
    pass


class Difference(NamedTuple):
    path: Path
    old: Json
    new: Json
    # Its place in its list.
    at: int = 0
    # It is a new map, list or item, whose members follow as differences of their own.
    holder: bool = False


def canonical(value: Json) -> str:
    """Equal only for equal JSON. In Python, True == 1."""
    return "" if value is MISSING else json.dumps(value, sort_keys=True, separators=(",", ":"))


def is_item(path: Path) -> bool:
    return path[-1].startswith(("k:", "v:"))


def within(path: Path, outer: Path) -> bool:
    return path[: len(outer)] == outer


def text(path: Path) -> str:
    """As people write it: `spec.containers[app].image`."""

    def part(element: str) -> str:
        name = element[2:]
        if element.startswith("f:"):
            return f".{name}" if re.fullmatch(r"[-\w]+", name) else f"[{json.dumps(name)}]"
        key = json.loads(name)
        return f"[{'/'.join(map(as_text, key.values() if isinstance(key, dict) else [key]))}]"

    return "".join(map(part, path)).removeprefix(".")


# Merging


def merge(base: Json, top: Json, shape: Shape, path: Path = ()) -> Json:
    """Maps merge, and so do lists that have keys. Null removes a field. Neither argument is changed."""
    if isinstance(top, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for name, value in top.items():
            inner = merge(merged.get(name), value, shape.of(name), (*path, f"f:{name}"))
            if value is None:
                merged.pop(name, None)
            # A map that only removes does not bring itself into being.
            elif name in merged or inner or not value:
                merged[name] = inner
        return merged
    if isinstance(top, list) and (shape.keys or shape.is_set):
        return _merge_items(base if isinstance(base, list) else [], top, shape, path)
    return top


def _merge_items(base: list[Json], top: list[Json], shape: Shape, path: Path) -> list[Json]:
    merged, seen = list(base), set()
    # Of two variables with one name, the last counts.
    places = {_element(item, shape): index for index, item in enumerate(base)}
    for item in top:
        if (element := _element(item, shape)) is None:
            needed = " and ".join(name for name, default in shape.keys.items() if default is None)
            raise MergeError(f"each item of {text(path)} needs its {needed}")
        if element in seen:
            raise MergeError(f"{text((*path, element))} is given twice")
        seen.add(element)
        if element not in places:
            places[element] = len(merged)
            merged.append(json.loads(element[2:]))
        at = places[element]
        merged[at] = merge(merged[at], item, shape.members or NO_LISTS, (*path, element))
    return merged


def _element(item: Json, shape: Shape) -> str | None:
    if shape.is_set:
        return f"v:{canonical(item)}"
    key = {name: item.get(name, default) for name, default in shape.keys.items()} if isinstance(item, dict) else {}
    return f"k:{canonical(key)}" if key and None not in key.values() else None


# Comparing


def _members(value: Json, shape: Shape) -> dict[str, tuple[Json, Shape]] | None:
    """None for a value that has no parts of its own."""
    if isinstance(value, dict):
        return {f"f:{name}": (member, shape.of(name)) for name, member in value.items()}
    if isinstance(value, list) and (shape.keys or shape.is_set):
        items = {_element(item, shape) or "": (item, shape.members or NO_LISTS) for item in value}
        # An item that is found by a default could not be found again without the schema.
        whole = shape.is_set or all(shape.keys.keys() <= item.keys() for item in value if isinstance(item, dict))
        return items if whole and len(items) == len(value) and "" not in items else None
    return {} if value is MISSING else None


def differences(old: Json, new: Json, shape: Shape, path: Path = (), at: int = 0) -> Iterator[Difference]:
    """The smallest ones, so that others' changes beside them can stay. An item that is removed is one."""
    if old == new and (isinstance(old, str) or canonical(old) == canonical(new)):
        return
    before, after = _members(old, shape), _members(new, shape)
    unlike = MISSING not in (old, new) and type(old) is not type(new)
    removed_whole = new is MISSING and (not before or is_item(path))
    if before is None or after is None or unlike or removed_whole or (path and path[-1].startswith("v:")):
        yield Difference(path, old, new, at)
        return
    if old is MISSING:
        yield Difference(path, old, type(new)(), at, holder=True)
    absent = (MISSING, NO_LISTS)
    for index, (element, (_, inner)) in enumerate((before | after).items()):
        one, other = before.get(element, absent)[0], after.get(element, absent)[0]
        yield from differences(one, other, inner, (*path, element), index)


# Finding and changing


def _index(holder: Json, element: str) -> str | int | None:
    if element.startswith("f:"):
        return element[2:] if isinstance(holder, dict) and element[2:] in holder else None
    key = json.loads(element[2:])

    def fits(item: Json) -> bool:
        if element.startswith("v:"):
            return canonical(item) == element[2:]
        return isinstance(item, dict) and all(item.get(name) == value for name, value in key.items())

    found = [index for index, item in enumerate(holder) if fits(item)] if isinstance(holder, list) else []
    return found[-1] if found else None


def find(obj: Json, path: Path) -> Json:
    """The value, or MISSING."""
    for element in path:
        if (index := _index(obj, element)) is None:
            return MISSING
        obj = obj[index]
    return obj


def can_put(obj: Object, path: Path) -> bool:
    """A map or list on the way can be made, but not an item, which needs more than its key."""
    for length in range(1, len(path)):
        found = find(obj, path[:length])
        holds = list if is_item(path[: length + 1]) else dict
        if not isinstance(found, holds) and (found is not MISSING or is_item(path[:length])):
            return False
    return True


def put(obj: Object, path: Path, value: Json, at: int = 0) -> None:
    """In place. MISSING removes it."""
    holder: Json = obj
    for length, element in enumerate(path[:-1], 2):
        if (index := _index(holder, element)) is None:
            if value is MISSING:
                return
            holder[index := element[2:]] = [] if is_item(path[:length]) else {}
        holder = holder[index]
    index = _index(holder, path[-1])
    if value is MISSING:
        if index is not None:
            del holder[index]
    elif index is None and is_item(path):
        holder.insert(at, value)
    else:
        holder[path[-1][2:] if index is None else index] = value
