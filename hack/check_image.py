"""The last step of the image's build: what the Dockerfile has removed and stripped must not be missed."""

import ast
import sys
from pathlib import Path
from zoneinfo import ZoneInfo, reset_tzpath

import saga_operator

# Modules that a library imports, and does without if it cannot, would otherwise be lost in silence.
REMOVED = ("kubernetes.", "cel_expr_python.", "pygments", "markdown_it", "mdurl")
missed = []


class LastFinder:
    @staticmethod
    def find_spec(name, *_):
        if name.startswith(REMOVED):
            missed.append(name)


sys.meta_path.append(LastFinder)

# Every import in the source, those within functions too.
for file in Path(saga_operator.__file__).parent.rglob("*.py"):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "__future__":
            exec(compile(ast.Module([node], []), file, "exec"), {})

from aiokafka import codec  # noqa: E402

for name in "gzip", "lz4", "snappy", "zstd":
    packed = getattr(codec, f"{name}_encode")(b"saga")
    assert bytes(getattr(codec, f"{name}_decode")(packed)) == b"saga", name

reset_tzpath([])
ZoneInfo("Europe/Berlin")

assert not missed, f"the Dockerfile removes {missed}, which are imported"
