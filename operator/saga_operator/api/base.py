"""What all the models share."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from saga_operator.api.values import Object


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", serialize_by_alias=True, validate_by_alias=True, defer_build=True)


def rules(*pairs: tuple[str, str]) -> dict[str, Any]:
    """CEL rules that the API server applies at `kubectl apply`."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in pairs]}


def unchanged(field: str) -> str:
    """A CEL expression. Kubernetes 1.31 finds what holds a null unequal to itself, and would refuse even its status."""
    return f"(self{field} == oldSelf{field} || oldSelf{field} != oldSelf{field})"


def count_set(*fields: str) -> str:
    """A CEL expression for how many of `fields` are set."""
    return " + ".join(f"(has(self.{field}) ? 1 : 0)" for field in fields)


def either(*words: str) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


DURATION = r"^([0-9]{1,5}(ms|s|m|h|d)){1,4}$"
Duration = Annotated[str, Field(pattern=DURATION, max_length=28)]
TemplatedDuration = Annotated[str, Field(pattern=DURATION + r"|\$\[\[", max_length=1024)]
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
Version = Annotated[str, Field(pattern=r"^[0-9A-Za-z][-0-9A-Za-z.+_]*$", max_length=63)]
StepId = Annotated[str, Field(pattern=r"^[A-Za-z]([-A-Za-z0-9_]*[A-Za-z0-9])?$", max_length=63)]
EventType = Annotated[str, Field(min_length=1, max_length=253)]

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(duration: str) -> float:
    return sum(int(number) * _UNITS[unit] for number, unit in re.findall(r"(\d+)(ms|s|m|h|d)", duration))


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, for people."""
    lastTransitionTime: datetime
    """When `status` last changed."""


class Status(Model):
    observedGeneration: int = -1
    """The generation that this status describes; -1 until the operator has seen the object."""

    def stored(self) -> Object:
        return self.model_dump(mode="json", exclude_defaults=True)
