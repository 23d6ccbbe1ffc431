"""Checks expressions against the names that will exist when they are evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from saga_operator.api import limits, values
from saga_operator.api.bindings import Binding
from saga_operator.api.values import Json, Object
from saga_operator.expressions import numbers, templates
from saga_operator.expressions.cel import CelError, compile_cel, is_truncating
from saga_operator.expressions.paths import PathError, compile_path
from saga_operator.expressions.problems import Problem, Where
from saga_operator.expressions.schemas import SchemaError, check_defaults, check_schema

CONTEXT = frozenset({"input", "steps", "saga", "run"})
EVENT = frozenset({"id", "source", "type", "subject", "data"})
_MEMBERS = {"saga": frozenset({"id", "trace_id", "name", "namespace"}), "run": frozenset({"name", "namespace", "url"})}


_CANDIDATES = 128
_MOST_PROBLEMS = 20
# What an expression counts for beyond its length, and a part of a schema.
_EXPRESSION_BASE = 64
_SCHEMA_PART = 8


class EnoughError(Exception):
    """Checking a definition ends here. Its problems say why."""


@dataclass
class _Tally:
    seen: set[str] = field(default_factory=set)
    total: int = 0


def suggestion(word: str, known: frozenset[str] | set[str], cutoff: float = 0.6) -> str:
    # Comparing is slow, and both sides may be a user's.
    candidates = [name for name in sorted(known)[:_CANDIDATES] if len(name) < 64]
    close = get_close_matches(word[:64], candidates, n=1, cutoff=cutoff)
    return f"; did you mean {close[0]}?" if close else ""


@dataclass(frozen=True)
class Scope:
    """A place in a definition, what is visible from there, and the list that problems go to."""

    problems: list[Problem]
    where: Where = ()
    step: str | None = None
    names: frozenset[str] = CONTEXT
    # Of the names whose members are known.
    members: Mapping[str, frozenset[str]] = field(default_factory=_MEMBERS.copy)
    # The steps that have run by then; None in a catalog step, whose caller is unknown.
    earlier: frozenset[str] | None = frozenset()
    allowed_urls: tuple[str, ...] | None = None
    tally: _Tally = field(default_factory=_Tally)

    @property
    def in_catalog(self) -> bool:
        """The step's caller is not known, and may add to its `with`."""
        return self.earlier is None

    def at(self, *where: str | int) -> "Scope":
        return replace(self, where=self.where + where)

    def seeing(self, *names: str) -> "Scope":
        members = {root: known for root, known in self.members.items() if root not in names}
        return replace(self, names=self.names | set(names), members=members)

    def having(self, root: str, *members: str) -> "Scope":
        """Seeing these members of `root` too."""
        known = self.members.get(root, frozenset()) | set(members)
        return replace(self, names=self.names | {root}, members={**self.members, root: known})

    def after(self, *steps: str) -> "Scope":
        return self if self.earlier is None else replace(self, earlier=self.earlier | set(steps))

    def refuse(self, message: str) -> None:
        self.problems.append(Problem(self.where, message, self.step))
        if len(self.problems) >= _MOST_PROBLEMS:
            raise EnoughError

    def _count(self, text: str, cost: int) -> None:
        """Compiling is what takes time, and it is done once for each distinct text."""
        self.tally.total += 0 if text in self.tally.seen else cost + _EXPRESSION_BASE
        self.tally.seen.add(text)
        if self.tally.total > limits.EXPRESSIONS:
            self.refuse(f"by here, expressions and schemas come to over {limits.EXPRESSIONS:,} characters")
            raise EnoughError

    def path(self, text: str) -> None:
        self._count(text, len(text))
        try:
            self._reference(compile_path(text).keys)
        except PathError as error:
            self.refuse(str(error))

    def event_path(self, text: str) -> None:
        before = len(self.problems)
        replace(self, names=EVENT).path(text)
        if len(self.problems) == before and compile_path(text).many:
            self.refuse("must name one value, but this path gives a list")

    def cel(self, text: str | None) -> None:
        if text is None:
            return
        self._count(text, len(text))
        try:
            for keys in dict.fromkeys(compile_cel(text, self.names).reads):
                self._reference(keys)
            if is_truncating(text):
                self.refuse("there is no function truncating; use div()")
        except CelError as error:
            self.refuse(str(error))

    def template(self, template: Json) -> None:
        for where, text, _ in templates.spots(template):
            try:
                for expression in templates.parse(text).expressions:
                    self.at(*where).cel(expression)
            except templates.TemplateError as error:
                self.at(*where).refuse(str(error))
        if (long := numbers.rounded(template)) is not None:
            self.at(*long).refuse(numbers.TOO_LONG)

    def binding(self, binding: Binding) -> None:
        if binding.sources > 1:
            self.refuse("give one of from, value, cel, template or secret")
        if binding.optional and binding.from_ is None and binding.cel is None:
            self.refuse("default and optional go with from or cel")
        if binding.from_ is not None:
            self.at("from").path(binding.from_)
        self.at("cel").cel(binding.cel)
        self.at("template").template(binding.template)
        if where := numbers.rounded({"value": binding.value, "default": binding.default}):
            self.at(*where).refuse(numbers.TOO_LONG)

    def bindings(self, bindings: Mapping[str, Binding]) -> None:
        for name, binding in bindings.items():
            self.at(name).binding(binding)

    def schema(self, schema: Object | None, *, is_form: bool = False) -> None:
        is_input = is_form or self.where[-1] == "input_schema"
        if not schema or (text := "input " * is_input + values.compact(schema)) in self.tally.seen:
            return
        try:
            self._count(text, _SCHEMA_PART * check_schema(schema))
            if is_input:
                check_defaults(schema)
        except SchemaError as error:
            self.refuse(str(error))

    def _reference(self, keys: tuple[str | int, ...]) -> None:
        match keys:
            case (root, *_) if root not in self.names:
                self.refuse(f"there is no {root} here, only {', '.join(sorted(self.names))}")
            case ("steps", step, *_) if self.earlier is not None and step not in self.earlier:
                self.refuse(f"no step {step} has run by then{suggestion(str(step), self.earlier)}")
            case (str(root), member, *_) if root in self.members and member not in self.members[root]:
                self.refuse(f"{root} has only {', '.join(sorted(self.members[root]))}")
            case ("steps", _, *rest) | ("step", "output", *rest) if not _leads_to_data(keys, rest):
                self.refuse("a step's output is under .output.data")


def _leads_to_data(keys: tuple[str | int, ...], rest: list[str | int]) -> bool:
    expected = ["output", "data"] if keys[0] == "steps" else ["data"]
    return rest[: len(expected)] == expected[: len(rest)]
