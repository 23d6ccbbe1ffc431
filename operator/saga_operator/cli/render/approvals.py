"""What a waiting approval asks, and who has answered."""

import json
import shlex

from rich.text import Text

from saga_operator.api.values import Object, compact
from saga_operator.cli.render.output import columns, line
from saga_operator.cli.render.text import one_line, wrapped
from saga_operator.expressions.schema_parts import types_at
from saga_operator.view.approvals import Approval


def lines(approval: Approval, width: int | None = None) -> list[Text]:
    """Every line of the prompt has a mark, so that none can pass for one of ours."""
    prompt = [line(("  > ", "dim"), (part, "bold")) for part in wrapped(approval.prompt or "", width and width - 4)]
    facts = [("Form", field) for field in _form(approval.form or {})]
    facts += [("Approved", f"by {one.by}" + f": {one.note}" * bool(one.note)) for one in approval.approvers]
    facts += [("Output", compact(approval.output))] * bool(approval.output)
    if approval.required > 1 or approval.barred:
        count = f"{approval.needed} more of {approval.required}" if approval.approvers else approval.required
        people = "people" if approval.required > 1 else "person"
        facts.append(("Needs", f"{count} {people}" + f", and not {approval.barred}" * bool(approval.barred)))
    return prompt + columns([[line((f"  {name}", "dim")), line(one_line(text))] for name, text in facts])


def _form(schema: Object) -> list[str]:
    found = []
    for name, field in schema.get("properties", {}).items():
        field = field if isinstance(field, dict) else {}
        kind = " or ".join(map(compact, field["enum"]) if "enum" in field else types_at(schema, (name,)))
        default = f"default {compact(field['default'])}" if "default" in field else ""
        need = default or ("required" if name in schema.get("required", ()) else "optional")
        about = field.get("description") or field.get("title")
        found.append(f"{name} ({', '.join(filter(None, (kind, need)))})" + f": {about}" * bool(about))
    return found


def output_flags(approval: Approval) -> str:
    """What `saga approve` has to be given."""
    if approval.approvers:
        return f" --output {shlex.quote(json.dumps(approval.output, separators=(',', ':')))}" * bool(approval.output)
    form = approval.form or {}
    fields = form.get("properties", {})
    filled = {name for name, field in fields.items() if isinstance(field, dict) and "default" in field}
    return "".join(
        f" --output {shlex.quote(f'{name}=VALUE')}" for name in form.get("required", ()) if name not in filled
    )
