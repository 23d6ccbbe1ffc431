"""Kubernetes label selectors, for the runs that no API server picks."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from saga_operator.api import labels, values

_LONGEST = 4096
# A comma separates requirements, but for those in a set.
_PART = re.compile(r"\s*([^\s,]+\s+(?:in|notin)\s*\([^()]*\)\s*|[^,]*)(,|\Z)")
_EXISTS = re.compile(r"(!?)\s*([^\s!=<>]+)")
_COMPARES = re.compile(r"([^\s!=<>]+)\s*(==|=|!=|<|>)(.*)", re.DOTALL)
_SET = re.compile(r"(\S+)\s+(in|notin)\s*\(([^()]*)\)")
_NUMBER = re.compile(r"[0-9]{1,18}")

Operator = Literal["in", "notin", "exists", "absent", "<", ">"]
_OPERATORS: dict[str, Operator] = {
    "=": "in",
    "==": "in",
    "in": "in",
    "!=": "notin",
    "notin": "notin",
    "<": "<",
    ">": ">",
}


class Requirement(NamedTuple):
    name: str
    # `notin` also holds for a run without the label.
    operator: Operator
    values: tuple[str, ...] = ()

    def holds(self, given: Mapping[str, str]) -> bool:
        value = given.get(self.name)
        match self.operator:
            case "exists" | "absent":
                return (value is None) == (self.operator == "absent")
            case "in" | "notin":
                return (value in self.values) == (self.operator == "in")
        if not (value and _NUMBER.fullmatch(value)):
            return False
        return int(value) < int(self.values[0]) if self.operator == "<" else int(value) > int(self.values[0])

    def __str__(self) -> str:
        match self.operator, self.values:
            case "exists" | "absent", _:
                return "!" * (self.operator == "absent") + self.name
            case "in" | "notin", [value]:
                return f"{self.name}{'=' if self.operator == 'in' else '!='}{value}"
            case "in" | "notin", _:
                return f"{self.name} {self.operator} ({','.join(self.values)})"
        return f"{self.name}{self.operator}{self.values[0]}"


def parse(selector: str) -> tuple[Requirement, ...]:
    """Text that is no label value stands for the value that a run is given for it. Raises ValueError."""
    if len(selector) > _LONGEST:
        raise ValueError(f"is over {_LONGEST:,} characters")
    found, at, more = [], 0, bool(selector.strip())
    while more and (part := _PART.match(selector, at)):
        found.append(_requirement(part[1].strip()))
        at, more = part.end(), bool(part[2])
    return tuple(found)


def comma_hint(selector: str) -> str | None:
    """For a selector that may have been meant as one label, whose value has a comma."""
    name, _, text = (part.strip() for part in selector.replace("==", "=", 1).partition("="))
    if not (labels.is_name(name) and "," in text) or re.search("[=!(]", text):
        return None
    meant = f"{name}={labels.value_for(text)}"
    return f"a comma separates conditions; for the one value {values.clip(text, 80)!r}, give {meant}"


def _requirement(text: str) -> Requirement:
    found = None
    if match := _SET.fullmatch(text):
        found = Requirement(match[1], _OPERATORS[match[2]], tuple(match[3].split(",")))
    elif (match := _COMPARES.fullmatch(text)) and (match[2] not in "<>" or _NUMBER.fullmatch(match[3].strip())):
        found = Requirement(match[1], _OPERATORS[match[2]], (match[3],))
    elif match := _EXISTS.fullmatch(text):
        found = Requirement(match[2], "absent" if match[1] else "exists")
    if not (found and labels.is_name(found.name)):
        forms = "name=value, name!=value, name in (a,b), name or !name"
        raise ValueError(f"{values.clip(text, 80)!r} is not one of {forms}")
    return found._replace(values=tuple(_value(found, one.strip()) for one in found.values))


def _value(of: Requirement, text: str) -> str:
    if labels.is_value(text):
        return text
    # Or a space in place of a comma would select every run.
    if of.operator == "notin":
        raise ValueError(f"{values.clip(text, 80)!r} is no label value; to rule it out, give {labels.value_for(text)}")
    return labels.value_for(text)
