"""JSON Schemas for editors, from the models."""

import json

from saga_operator.api import names
from saga_operator.api.crds import RESOURCES
from saga_operator.api.descriptions import described

DRAFT = "http://json-schema.org/draft-07/schema#"


def portable(node):
    """In draft 7, which every editor knows, and without Kubernetes' own keywords."""
    if isinstance(node, list):
        return [portable(item) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {key: portable(value) for key, value in node.items() if not key.startswith("x-kubernetes-")}
    if "$ref" in kept:
        reference = {"$ref": kept.pop("$ref").replace("$defs", "definitions")}
        # Draft 7 ignores whatever stands beside a reference.
        return kept | {"allOf": [reference]} if kept else reference
    return kept


def whole(resource):
    spec = portable(described(resource.spec))
    definitions = spec.pop("$defs", {})
    fields = {
        "apiVersion": {"enum": [names.API_VERSION]},
        "kind": {"enum": [resource.kind]},
        "metadata": {"type": "object"},
        "spec": spec,
        "status": {"type": "object"},
    }
    shape = {"type": "object", "required": list(fields)[:-1], "properties": fields, "additionalProperties": False}
    return shape, definitions


def files():
    branches, shared = [], {}
    for resource in RESOURCES:
        shape, definitions = whole(resource)
        schema = {"$schema": DRAFT, "title": resource.kind} | shape | {"definitions": definitions}
        yield f"schemas/{resource.kind.lower()}.json", json.dumps(schema, indent=1) + "\n"
        branches.append({"if": {"required": ["kind"], "properties": {"kind": {"const": resource.kind}}}, "then": shape})
        shared |= definitions
    schema = {"$schema": DRAFT, "title": f"Any kind of {names.GROUP}", "allOf": branches, "definitions": shared}
    yield "schemas/all.json", json.dumps(schema, indent=1) + "\n"
