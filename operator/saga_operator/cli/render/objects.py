"""Objects as they are stored, in the forms that kubectl prints."""

import json
import re
import sys
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import Any

import click

from saga_operator.api.values import Object
from saga_operator.cli.render.text import ACTIVE

_IN_MEMORY = 16_000_000
# What stands before, between and after the items of a list, and the whole of one that has none.
_FRAMES = {
    "json": ('{\n    "apiVersion": "v1",\n    "kind": "List",\n    "items": [\n', ",\n", "\n    ]\n}\n"),
    "yaml": ("apiVersion: v1\nitems:\n", "", "kind: List\n"),
    "name": ("", "", ""),
}


def reference(obj: Object) -> str:
    meta = obj["metadata"]
    return f"{obj['kind'].lower()}.{obj['apiVersion'].partition('/')[0]}/{meta.get('name') or meta['generateName']}"


def dump(obj: Object, form: str) -> None:
    obj = _without_managers(obj)
    click.echo(reference(obj) if form == "name" else _written(obj, form))


def _written(value: Object, form: str) -> str:
    return as_json(value, indent=4) if form == "json" else as_yaml(value).rstrip("\n")


def _without_managers(obj: Object) -> Object:
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key != "managedFields"}}


class ObjectList:
    """Prints nothing until it is whole, so that a failure leaves no half of a list. A long one waits on disk."""

    def __init__(self, form: str) -> None:
        self._form = form
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        # Each item's rank, and its place and length in the file.
        self._items: list[tuple[float, int, int]] = []

    def add(self, obj: Object, created: datetime | None = None) -> None:
        """They are printed oldest first, and otherwise in the order that they came."""
        obj = _without_managers(obj)
        if self._form == "json":
            text = "        " + as_json(obj, indent=4).replace("\n", "\n        ")
        else:
            text = as_yaml([obj]) if self._form == "yaml" else f"{reference(obj)}\n"
        try:
            self._items.append(
                (created.timestamp() if created else 0, self._file.tell(), self._file.write(text.encode()))
            )
        except OSError as error:
            raise click.ClickException(f"a long list needs a temporary file: {error}; set TMPDIR") from None

    def print(self) -> None:
        if not self._items and self._form != "name":
            return click.echo(_written({"apiVersion": "v1", "kind": "List", "items": []}, self._form))
        before, between, after = _FRAMES[self._form]
        for number, (_, place, length) in enumerate(sorted(self._items)):
            self._file.seek(place)
            sys.stdout.write((between if number else before) + self._file.read(length).decode())
        click.echo(after, nl=False)

    def close(self) -> None:
        self._file.close()


def as_json(value: Any, indent: int | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return ACTIVE.sub(lambda found: found[0] if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text)


def as_yaml(value: Any) -> str:
    import yaml

    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def string(dumper: Dumper, text: str) -> yaml.ScalarNode:
        # kubectl would read y, n, 1e3 and 08 as something else.
        quoted = re.fullmatch(r"[yYnN]|[-+.0-9][-+._0-9a-fA-FoOxX]*", text) or ACTIVE.search(text)
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if quoted else None)

    Dumper.add_representer(str, string)
    return yaml.dump(value, Dumper=Dumper, width=-1)
