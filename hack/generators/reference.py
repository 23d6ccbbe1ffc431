"""The field reference, from the models."""

import json

from pydantic import TypeAdapter

from saga_operator.api import names
from saga_operator.api.base import Duration, Name, StepId, Version
from saga_operator.api.crds import RESOURCES
from saga_operator.api.descriptions import described
from saga_operator.api.steps import FIELDS, NEEDS, USE_FIELDS

FORMS = {
    "duration": (Duration, "Up to four parts, each a whole number and `ms`, `s`, `m`, `h` or `d`: `1h30m`."),
    "name": (Name, "A Kubernetes name: lower-case letters, digits, `-` and `.`."),
    "id": (StepId, "Letters, digits, `-` and `_`. It starts with a letter and ends with a letter or digit."),
    "version": (Version, "Letters, digits, `-`, `.`, `+` and `_`. Quote it: YAML reads `1.10` as a number."),
}
PATTERNS = {TypeAdapter(form).json_schema()["pattern"]: word for word, (form, _) in FORMS.items()} | {r"^\$": "path"}
# Their fields are listed once, under the model that they extend or that extends them.
BASES = {
    "Guarded": "Binding",
    "Header": "Binding",
    "ConnectionTls": "Tls",
    "Lock": "Binding",
} | dict.fromkeys(("Due", "InCluster", "InProcess"), "Ended")

INTRODUCTION = f"""<!-- Generated from the models by `make generate`. Do not edit. -->

# Field reference

Every kind is namespaced and has `apiVersion: {names.API_VERSION}`. A field in bold is required.
`kubectl explain sagadefinition.spec.steps` shows the same descriptions. [Writing sagas](writing-sagas.md) explains
how the fields work together, and [limits](limits.md) gives their sizes.
"""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def code(words):
    return ", ".join(f"`{word}`" for word in sorted(words))


def link(model):
    return f"[{model}](#{model.lower()})"


def type_of(field):
    if "$ref" in field:
        return link(field["$ref"].rpartition("/")[2])
    if "anyOf" in field:
        return " or ".join(type_of(choice) for choice in field["anyOf"] if choice.get("type") != "null")
    if "enum" in field or "const" in field:
        return ", ".join(f"`{value}`" for value in field.get("enum") or [field["const"]])
    if "items" in field:
        return f"list of {type_of(field['items'])}"
    if isinstance(field.get("additionalProperties"), dict):
        return f"map of {type_of(field['additionalProperties'])}"
    if field.get("format") == "date-time":
        return "time"
    if "minimum" in field:
        return f"integer, {field['minimum']} " + (f"to {field['maximum']}" if "maximum" in field else "or more")
    return PATTERNS.get(field.get("pattern")) or field.get("type", "any")


def section(title, model, models):
    if "enum" in model:
        return f"### {title}\n\nOne of {type_of(model)}.\n"
    inherited = models[BASES[title]]["properties"] if title in BASES else {}
    rows = []
    for name, field in model["properties"].items():
        if field != inherited.get(name):
            default = field.get("default")
            shown = "" if default in (None, "", [], {}) else f"`{json.dumps(default).strip(chr(34))}`"
            label = f"**`{name}`**" if name in model.get("required", ()) else f"`{name}`"
            rows.append([label, type_of(field), shown, " ".join(field["description"].split())])
    lead = [model.get("description", ""), f"It has the fields of {link(BASES[title])}, and these." if inherited else ""]
    parts = [f"### {title}", " ".join(filter(None, lead)), table(["Field", "Type", "Default", "Meaning"], rows)]
    return "\n\n".join(filter(None, parts))


def step_kinds():
    rows = [
        [f"`{kind}`", "; ".join(" or ".join(f"`{one}`" for one in group) for group in groups), code(rest)]
        for kind, groups in NEEDS.items()
        for rest in [FIELDS[kind].difference(*groups)]
    ]
    rows.append(["none, with `use`", "`use`; `version`", code(USE_FIELDS - {"use", "version"})])
    lead = "## Kinds of step\n\nEvery step has an `id`, and may have `description` and `when`.\n\n"
    return lead + table(["`kind`", "Needs", "Also takes"], rows)


def files():
    kinds = [[one.kind, f"`{one.short}`", link(one.spec.__name__), link(one.status.__name__)] for one in RESOURCES]
    forms = [[word, meaning] for word, (_, meaning) in FORMS.items()] + [["path", "A JSONPath that starts with `$`."]]
    parts = [INTRODUCTION, table(["Kind", "Short name", "`spec`", "`status`"], kinds), table(["Type", "Form"], forms)]
    parts.append(step_kinds())
    models = {}
    for heading, side in (("Specs", "spec"), ("Statuses", "status")):
        schemas = [described(getattr(resource, side)) for resource in RESOURCES]
        inner = {name: model for schema in schemas for name, model in schema.get("$defs", {}).items()}
        new = {schema["title"]: schema for schema in schemas} | dict(sorted(inner.items()))
        new = {name: model for name, model in new.items() if name not in models}
        models |= new
        parts += [f"## {heading}\n", *(section(name, model, models) for name, model in new.items())]
    yield "docs/reference.md", "\n".join(parts)
