"""Makes docs/compensated.svg and docs/ui.png: runs a saga, and draws its `saga status` and its web page.

    hack/tools.sh browser
    hack/cluster.sh exec .venv/bin/python -m hack.screenshot

The cluster and the operator are real. The shop's services are the tests' ledger, which answers after a pause.
"""

import os
import pty
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from html import escape
from pathlib import Path
from unittest import mock

from rich.console import Console
from rich.text import Text

from tests.support.browser import chromium, served, signed_in
from tests.support.lab import ROOT, SAGA, Lab, sh

RUN = "order-7421"
COLUMNS, CELL, ROW, MARGIN = 96, 8.43, 17, 20
COLOURS = {"red": "#ff7b72", "green": "#56d364", "yellow": "#e3b341", "cyan": "#76d6e3", "blue": "#79c0ff"}
PAUSES = {"reserve-stock": 0.5, "take-payment": 1.2, "pick-items": 0.7, "book-courier": 0.6}


def service(call):
    time.sleep(PAUSES[call.name.removeprefix("undo-")] * (0.7 if call.name.startswith("undo-") else 1))
    if call.name == "book-courier" and call.input["depot"] == "oslo":
        return 422, {"message": "no courier takes lithium batteries"}
    return 200, {}


def run_saga(lab):
    for name in PAUSES:
        lab.ledger.answer(name, service)
        lab.ledger.answer(f"undo-{name}", service)
    courier = lab.http_step("book-courier", **{"with": {"depot": {"from": "$.input.depot"}}})
    lab.saga(lab.http_step("pick-items"), courier, name="parcel", version="1.0.0")
    spawn = {"saga_name": "parcel", "saga_version": "1.0.0", "items_from": "$.input.depots", "result_from": "$.input"}
    lab.saga(
        lab.http_step("reserve-stock"),
        lab.http_step("take-payment"),
        {"id": "pack-parcels", "kind": "spawn_sagas", "spawn": spawn | {"input": {"depot": {"from": "$.item.id"}}}},
        {"id": "all-packed", "kind": "join_sagas", "join": {"spawn_step_id": "pack-parcels", "min_success": "all"}},
        {"id": "ship", "pivot": True, **lab.http("ship")},
        name="order",
        version="1.4.0",
    )
    lab.kubectl("wait", "--for=condition=Ready", "sagadefinitions", "--all", "--timeout=2m")
    lab.start("order", {"depots": [{"id": city} for city in ("berlin", "lyon", "oslo")]}, RUN, "1.4.0")
    assert lab.end(RUN)["phase"] == "COMPENSATED"


def on_terminal(*command):
    screen, terminal = pty.openpty()
    environment = os.environ | {"COLUMNS": str(COLUMNS), "TERM": "xterm", "NO_COLOR": ""}
    written = b""
    with subprocess.Popen(command, stdout=terminal, env=environment) as process:
        os.close(terminal)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                written += chunk
    assert process.returncode == 0
    return written.decode().replace("\r\n", "\n")


def words(line, row):
    """Each character is placed, so that the columns hold in whatever font the reader has."""
    console, column = Console(), 0
    for text, style, _ in line.render(console):
        fill = "#e6edf3"
        if style and style.color:
            fill = COLOURS[("black", "red", "green", "yellow", "blue", "magenta", "cyan")[style.color.number]]
        look = f'fill="{"#8b949e" if style and style.dim else fill}"' + ' font-weight="bold"' * bool(
            style and style.bold
        )
        for word in re.finditer(r"\S+", text):
            places = " ".join(f"{MARGIN + (column + at) * CELL:.1f}" for at in range(*word.span()))
            yield f'<text x="{places}" y="{MARGIN + 12 + row * ROW}" {look}>{escape(word[0])}</text>'
        column += len(text)


def picture(screen):
    lines = Text.from_ansi(screen.rstrip("\n")).split("\n", allow_blank=True)
    width, height = 2 * MARGIN + round(max(map(len, lines)) * CELL), 2 * MARGIN + len(lines) * ROW
    font = 'font-family="\'DejaVu Sans Mono\', Menlo, Consolas, monospace" font-size="14"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" {font}>',
            "<title>saga status, for an order that was compensated</title>",
            f'<rect width="{width}" height="{height}" rx="8" fill="#0d1117"/>',
            *("".join(words(line, row)) for row, line in enumerate(lines)),
            "</svg>\n",
        ]
    )


def photograph(lab, file):
    """From the top of the page to the end of its steps."""
    with chromium() as browser, served("-n", lab.namespace) as address:
        page = signed_in(browser, address(), viewport={"width": 1080, "height": 1200})
        page.goto(f"/runs/{lab.namespace}/{RUN}")
        page.get_by_text("Live", exact=True).wait_for()
        steps = page.locator("#steps").bounding_box()
        page.screenshot(path=file, clip={"x": 0, "y": 0, "width": 1080, "height": steps["y"] + steps["height"] + 14})


def main():
    if not os.environ.get("SAGA_TEST_CLUSTER"):
        raise SystemExit("this changes the cluster that it runs on; start it with hack/cluster.sh exec")
    sh("kubectl", "apply", "-f", ROOT / "crds", "-f", ROOT / "tests/support/account.yaml")
    sh("kubectl", "wait", "--for=condition=Established", "-f", ROOT / "crds")
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch("tests.support.lab.unique", return_value="webshop"):
            lab = Lab(Path(folder))
        try:
            run_saga(lab)
            command = ("status", RUN, "-n", lab.namespace)
            screen = f"$ saga {' '.join(command)}\n" + on_terminal(*SAGA, *command)
            photograph(lab, ROOT / "docs/ui.png")
        finally:
            lab.close()
    (ROOT / "docs/compensated.svg").write_text(picture(screen))
    print(screen)


if __name__ == "__main__":
    main()
