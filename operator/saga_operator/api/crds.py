"""Turns the models into CustomResourceDefinitions."""

import re
from dataclasses import dataclass
from typing import Any

from saga_operator.api import names
from saga_operator.api.actions import ActionSpec, ActionStatus
from saga_operator.api.base import Model
from saga_operator.api.connections import ConnectionSpec, ConnectionStatus
from saga_operator.api.definitions import DefinitionStatus, SagaSpec, SagaStatus, StepSpec
from saga_operator.api.descriptions import described
from saga_operator.api.events import EventSpec, EventStatus
from saga_operator.api.executors import EXECUTORS
from saga_operator.api.runs import RunSpec, RunStatus
from saga_operator.api.steps import IN_A_LOOP
from saga_operator.api.values import Object

PRESERVE = "x-kubernetes-preserve-unknown-fields"
_RULES = "x-kubernetes-validations"
# Deeper steps, and those of branches, are left to the operator: the CRD must stay small enough for `kubectl apply`.
_TYPED_LEVELS = 2
# For the same reason, fields that `kubectl explain` describes under a step are not described again further in.
_REPEATED = re.compile(rf"^\.steps\.steps\.|\.(compensation|verify|notify)\.({'|'.join(EXECUTORS)})\.")
_TYPED_IN_A_RUN = ("observedGeneration", "phase")
_READY = '.status.conditions[?(@.type=="Ready")]'
_READY_COLUMNS = {"Ready": f"{_READY}.status", "Reason": f"{_READY}.reason", "Message": f"{_READY}.message"}
_DEFINITION_COLUMNS = {"Version": ".spec.version"} | _READY_COLUMNS
_SCHEDULE_COLUMNS = {name: f".status.schedule.{name.lower()}" for name in ("Last", "Next", "Skipped")}


@dataclass(frozen=True)
class Resource:
    kind: str
    short: str
    spec: type[Model]
    status: type[Model]
    columns: dict[str, str]
    selectable: tuple[str, ...] = ()
    # Whether GitOps tools should wait for the operator to see it.
    awaited: bool = True

    @property
    def plural(self) -> str:
        return self.kind.lower() + "s"


RESOURCES = (
    Resource("StepDefinition", "stepdef", StepSpec, DefinitionStatus, _DEFINITION_COLUMNS),
    Resource("SagaDefinition", "sagadef", SagaSpec, SagaStatus, _DEFINITION_COLUMNS | _SCHEDULE_COLUMNS),
    Resource(
        "SagaRun",
        "srun",
        RunSpec,
        RunStatus,
        {
            "Saga": ".spec.saga_name",
            "Phase": ".status.phase",
            "Step": ".status.current_step",
            "Children": ".status.children",
            "Reason": ".status.reason",
            "Message": ".status.message",
        },
        (".status.phase", ".spec.saga_name"),
    ),
    Resource(
        "SagaEvent",
        "sevent",
        EventSpec,
        EventStatus,
        {"Type": ".spec.type", "Subject": ".spec.subject", "Run": ".status.triggered[0].run"},
        (".spec.type", ".spec.subject"),
        awaited=False,
    ),
    Resource(
        "SagaAction",
        "saction",
        ActionSpec,
        ActionStatus,
        {
            "Run": ".spec.run",
            "Action": ".spec.action",
            "By": ".spec.by",
            "Phase": ".status.phase",
            "Message": ".status.message",
        },
        (".spec.run",),
    ),
    Resource("SagaConnection", "sconn", ConnectionSpec, ConnectionStatus, _READY_COLUMNS | {"Lag": ".status.lag"}),
)


def structural(schema: Object, definitions: Object, levels: int = _TYPED_LEVELS) -> Object:
    """A pydantic schema in the subset that Kubernetes accepts. Defaults stay in the models."""
    node = {key: value for key, value in schema.items() if key not in ("title", "default", "$defs")}
    if reference := node.pop("$ref", None):
        name = reference.rpartition("/")[2]
        if name != "Step":
            return structural(definitions[name] | node, definitions, levels)
        return _step(definitions[name] | node, definitions, levels) if levels else {"type": "object", PRESERVE: True}
    if choices := [choice for choice in node.pop("anyOf", []) if choice.get("type") != "null"]:
        if len(choices) == 1:
            return structural(choices[0] | node, definitions, levels)
        if {choice.get("type") for choice in choices} == {"integer", "string"}:
            return node | {"x-kubernetes-int-or-string": True}
        return node | {PRESERVE: True}
    if "type" not in node:
        return node | {PRESERVE: True, "nullable": True}
    values = node.pop("additionalProperties", False)
    if values is True:
        node |= {PRESERVE: True, "x-kubernetes-map-type": "atomic"}
    elif values:
        node["additionalProperties"] = structural(values, definitions, levels)
    if "properties" in node:
        fields = node["properties"].items()
        node["properties"] = {name: structural(one, definitions, levels * (name != "branches")) for name, one in fields}
    if "items" in node:
        node["items"] = structural(node["items"], definitions, levels)
    return node


def _step(schema: Object, definitions: Object, levels: int) -> Object:
    node = structural(schema, definitions, levels - 1)
    if levels == 1:
        node[_RULES] = [rule for rule in node[_RULES] if rule["message"] != IN_A_LOOP]
    return node


def _describe_once(node: Object, path: str = "") -> None:
    if _REPEATED.search(path):
        node.pop("description", None)
    for name, field in node.get("properties", {}).items():
        _describe_once(field, f"{path}.{name}")
    for part in filter(None, map(node.get, ("items", "additionalProperties"))):
        _describe_once(part, path)


def _schema(model: type[Model]) -> Object:
    schema = described(model)
    typed = structural(schema, schema.get("$defs", {}))
    _describe_once(typed)
    return typed


def crd(resource: Resource) -> Object:
    spec = _schema(resource.spec)
    status = _schema(resource.status)
    # Atomic, or managedFields would repeat the status's whole shape in every write.
    status |= {"description": "Written by the operator.", "x-kubernetes-map-type": "atomic"}
    if resource.status is RunStatus:
        # It is written at each step, and checking it would be a third of the API server's work.
        status |= {PRESERVE: True, "properties": {name: status["properties"][name] for name in _TYPED_IN_A_RUN}}
    if resource.awaited:
        status["default"] = {"observedGeneration": -1}
    columns = [{"name": name, "type": "string", "jsonPath": path} for name, path in resource.columns.items()]
    columns.sort(key=lambda column: column["name"] == "Message")
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    columns.insert(len(columns) - ("Message" in resource.columns), age)
    root = {
        "type": "object",
        "description": spec["description"],
        "required": ["spec"],
        "properties": {"spec": spec, "status": status},
    }
    version: dict[str, Any] = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": root},
    }
    if resource.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in resource.selectable]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                "shortNames": [resource.short],
                "categories": ["sagas"],
            },
            "versions": [version],
        },
    }
