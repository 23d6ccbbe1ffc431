"""CEL, refused before it runs if it could take too much memory or time."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from cel_expr_python import cel

from saga_operator.api import limits, values
from saga_operator.api.codes import Code, SagaError
from saga_operator.api.values import Json, Keys, Object
from saga_operator.expressions import cel_functions, cel_known, cel_rules, cel_text, cel_tree
from saga_operator.expressions.budget import Budget, OverBudgetError
from saga_operator.expressions.cel_cost import Estimate
from saga_operator.expressions.cel_shapes import Shape, weight
from saga_operator.expressions.cel_syntax import Serialised, TooDeepError
from saga_operator.expressions.cel_tree import Names, Node
from saga_operator.expressions.comparisons import Clash

# Names that are the language's own.
_BUILT_IN = {"bool", "bytes", "double", "dyn", "int", "list", "map", "null_type", "string", "type", "uint"}
_BUILT_IN |= {"google", "optional", "optional_type"}
_TYPE_WORK = 1_000_000
_ZONE = re.compile(r"[-+]?\d\d:\d\d|[A-Za-z][-+\w/]*")
_TOO_DEEP = "it nests too deep"
_OPTIONAL = "it gives an optional, which is not JSON; use orValue(), or {?'key': x.?field}"
_PLAINER = {
    "Unimplemented type: 17": _OPTIONAL,
    "Applying SELECT to non-message type": "it reads a field of null, or of another value that is no object",
    "Iteration budget exceeded": "its macros take more than 10,000 iterations in all",
    "No matching overloads found : join": "join takes a list of strings; convert others with map(x, string(x))",
}
# What the user wrote, for the functions that stand in for it.
_WRITTEN = {cel_functions.SORT_BY_KEYS: "sortBy", "math.@min": "math.least", "math.@max": "math.greatest"}
_WRITTEN |= {f": @{name}(": f": {name}(" for name in cel_functions.TAKE_ANY}
_NO_OVERLOAD = re.compile(r"No matching overloads found : _(<=?|>=?|[-+*/])_\((\w+), (\w+)\)")
_KINDS = {"string": "a string", "bool": "a boolean"} | dict.fromkeys(("int64", "uint64", "double"), "a number")


class CelError(ValueError):
    pass


@dataclass(frozen=True)
class Program:
    compiled: Any
    tree: Node
    # Each mention of a variable, with the keys that follow it.
    reads: tuple[Names, ...]
    may_give_optionals: bool
    works_out: bool

    def estimate(self, data: Object, budget: Budget) -> Shape:
        return Estimate(budget, data, works_out=self.works_out).of(self.tree, {})


@lru_cache(maxsize=64)
def _environment(names: frozenset[str]) -> Any:
    return cel.NewEnv(variables=dict.fromkeys(names, cel.Type.DYN), extensions=cel_functions.EXTENSIONS)


def _compile(text: str, names: frozenset[str], *, check: bool) -> Serialised:
    try:
        return Serialised(_environment(names).compile(text, disable_check=not check).serialize())
    except TooDeepError:
        raise CelError(_TOO_DEEP) from None
    except (RuntimeError, ValueError) as error:
        message = _plain(str(error)).removeprefix("ERROR: <input>:").replace(" (in container '')", "")
        hint = '; write a step id that has a - as steps["a-b"]' if re.search(r"steps\.\w+-\w", text) else ""
        raise CelError(message + hint) from None


def _plain(message: str) -> str:
    line = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", message.partition("\n")[0])
    for inner, written in _WRITTEN.items():
        line = line.replace(inner, written)
    if found := _NO_OVERLOAD.fullmatch(line):
        left, right = _KINDS.get(found[2]), _KINDS.get(found[3])
        if left and right and left != right and found[1][0] in "<>":
            return str(Clash(left, right))
        if {found[2], found[3]} == {"int64", "double"}:
            return f"{found[1]} cannot mix an integer and a fraction, and 25.00 is stored as 25; use double() on both"
    return values.clip(_PLAINER.get(line, line), 220)


@lru_cache(maxsize=1024)
def _tree(text: str) -> Node:
    tree = cel_tree.of(_compile(text, frozenset(), check=False).root)
    for node in tree.walk():
        if node.kind == "message":
            raise CelError("protobuf messages are not supported")
        if node.kind == "call" and len(node.parts) == 2:
            literal = node.parts[1].text if node.parts[1].kind == "constant" else None
            if node.text == "matches" and literal is None:
                raise CelError("the pattern of matches must be a string literal")
            # The library would open any other name as a file, and keep it for good.
            if (node.text or "").startswith("get") and not _ZONE.fullmatch(literal or ""):
                raise CelError('a time zone must be a string literal, such as "Europe/Paris" or "+01:00"')
    try:
        Estimate(Budget(_TYPE_WORK), {}, of_types=True).of(tree, {})
    except OverBudgetError:
        raise CelError("it doubles a value too many times") from None
    return tree


@lru_cache(maxsize=1024)
def references(text: str) -> tuple[Names, ...]:
    return tuple(keys for keys in cel_tree.references(_tree(text)) if keys[0] not in _BUILT_IN)


@lru_cache(maxsize=1024)
def places(text: str) -> tuple[Keys, ...]:
    """As `references`, but with fixed indices too. The expression can read no value outside these."""
    return tuple(place for place in cel_tree.places(cel_tree.values_read(_tree(text))) if place[0] not in _BUILT_IN)


def mentions_null(text: str) -> bool:
    return Node("null") in _tree(text).walk()


@lru_cache(maxsize=1024)
def compile_cel(text: str, names: frozenset[str]) -> Program:
    tree = _tree(text)
    read = tuple(keys for keys in cel_tree.references(tree) if keys[0] in names)
    checked = _compile(text, names, check=True)
    try:
        optionals = cel_rules.apply(checked.root)
        return Program(
            _environment(names).deserialize(bytes(checked)), tree, read, optionals, cel_known.is_needed(tree)
        )
    except (RuntimeError, TooDeepError):
        raise CelError(_TOO_DEEP) from None
    except ValueError as error:
        raise CelError(str(error)) from None


def truncating(text: str) -> str:
    """The same expression, in which `/` drops a remainder."""
    return f"{cel_functions.TRUNCATING}({text}\n)" if "/" in text and _calls(text, "_/_") else text


def is_truncating(text: str) -> bool:
    return _calls(text, cel_functions.TRUNCATING)


def _calls(text: str, function: str) -> bool:
    return any(node.kind == "call" and node.text == function for node in _tree(text).walk())


def _only(value: Json, paths: list[Names]) -> Json:
    """The parts of `value` that `paths` lead into: the library copies all that it is given."""
    if () in paths or not isinstance(value, dict):
        return value
    names = dict.fromkeys(keys[0] for keys in paths if keys[0] in value)
    return {name: _only(value[name], [keys[1:] for keys in paths if keys[0] == name]) for name in names}


def _refuse_optionals(result: Any) -> None:
    """The library crashes the process if it is asked for the whole of a map that holds one."""
    # Asked for its value, a lone optional raises an error.
    members = result.value()
    for member in members.values() if isinstance(members, dict) else members if isinstance(members, list) else ():
        _refuse_optionals(member)


def evaluate(text: str, context: Object, budget: Budget | None = None) -> Json:
    budget = budget or Budget()
    try:
        program = compile_cel(text, frozenset(context))
        data = _only(context, list(program.reads))
        budget.spend(weight(data))
        if cel_text.holds_nul(data):
            raise CelError("a string that it reads holds a NUL character, at which CEL would cut it")
        budget.spend(2 * program.estimate(data, budget).weight)
        result = program.compiled.eval(data=data)
        if result.type() == cel.Type.ERROR:
            raise CelError(result.value())
        if program.may_give_optionals:
            _refuse_optionals(result)
        if values.size(found := result.plain_value()) > limits.RUN:
            raise CelError(f"it gives more than {limits.RUN:,} bytes")
        return values.normal(found)
    except (RuntimeError, ValueError, TypeError) as error:
        raise SagaError(Code.EXPRESSION_FAILED, f"cel `{values.clip(text, 120)}`: {_plain(str(error))}") from None


def holds(text: str, context: Object) -> bool:
    result = evaluate(text, context)
    if not isinstance(result, bool):
        raise SagaError(Code.EXPRESSION_FAILED, f"cel `{values.clip(text, 120)}` does not give a boolean")
    return result
