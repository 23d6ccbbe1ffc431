"""The syntax tree of a CEL expression, in the few kinds of node that matter to its cost and to what it reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from saga_operator.api.values import Keys
from saga_operator.expressions.cel_functions import NAMESPACED
from saga_operator.expressions.cel_syntax import Expr, operands

Names = tuple[str, ...]
SELECTORS = ("_[_]", "_[?_]", "_?._")


@dataclass(frozen=True)
class Node:
    """A field access is the call `_[_]`, a method's receiver is its first part, and a macro is a loop.

    A loop's parts are its range, the accumulator's first value, the condition, the step and the result.
    """

    kind: Literal["constant", "null", "name", "call", "list", "map", "message", "loop"]
    # A constant's text, if it is a string or bytes; the name; the function; or a loop's variable.
    text: str | None = None
    parts: tuple["Node", ...] = ()
    accumulator: str = ""
    # A constant's value, if it is a signed number.
    number: int | float | None = None

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def of(expr: Expr) -> Node:
    match expr.WhichOneof("kind"):
        case "constant" if expr.constant.HasField("null"):
            return Node("null")
        case "constant" if (kind := expr.constant.WhichOneof("kind")) in ("int", "double"):
            return Node("constant", number=getattr(expr.constant, kind))
        case "constant":
            given = expr.constant
            is_text = given.WhichOneof("kind") in ("string", "bytes")
            return Node("constant", given.string + given.bytes.decode(errors="replace") if is_text else None)
        case "name":
            return Node("name", expr.name.text)
        case "select":
            field = Node("call", SELECTORS[0], (of(expr.select.operand), Node("constant", expr.select.field)))
            return Node("call", "@has", (field,)) if expr.select.test_only else field
        case "call" if (name := f"{expr.call.target.name.text}.{expr.call.function}".removeprefix(".")) in NAMESPACED:
            # No method has such a name, so this is the function even where a variable is called `math`.
            return Node("call", name, tuple(map(of, expr.call.args)))
        case "call":
            return Node("call", expr.call.function, tuple(map(of, operands(expr))))
        case "list":
            return Node("list", parts=tuple(map(of, expr.list.elements)))
        case "map" if expr.map.message_name:
            return Node("message")
        case "map":
            return Node("map", parts=tuple(of(part) for entry in expr.map.entries for part in (entry.key, entry.value)))
    loop = expr.loop
    parts = (loop.over, loop.start, loop.condition, loop.step, loop.result)
    return Node("loop", loop.variable, tuple(map(of, parts)), loop.accumulator)


def places(node: Node, local: frozenset[str] = frozenset()) -> Iterator[Keys]:
    """Each mention of a name that no macro binds, with the fixed keys and indices that follow it."""
    keys: list[str | int] = []
    while node.kind == "call" and node.text in SELECTORS and (given := node.parts[1]).kind == "constant":
        key = given.number if isinstance(given.number, int) and given.number >= 0 else given.text
        keys, node = [] if key is None else [key, *keys], node.parts[0]
    if node.kind == "name" and node.text and node.text not in local:
        yield (node.text.removeprefix("."), *keys)
    for index, part in enumerate(node.parts):
        bound = {node.accumulator, node.text or ""} if node.kind == "loop" and index > 1 else set()
        yield from places(part, local | bound)


def values_read(node: Node) -> Node:
    """The tree in which `has(a.b)` reads a key below `a.b` that no data has, and so none of its other parts."""
    parts = tuple(map(values_read, node.parts))
    if node.kind == "call" and node.text == "@has":
        return Node("call", SELECTORS[0], (*parts, Node("constant", "@has")))
    return replace(node, parts=parts)


def references(node: Node) -> Iterator[Names]:
    """Each place, up to its first index."""
    for place in places(node):
        yield tuple(map(str, takewhile(lambda key: isinstance(key, str), place)))
