"""Writing: colour on a terminal, and plain text in a pipe."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
from rich.text import Text

from saga_operator.cli.render.text import inert, one_line

if TYPE_CHECKING:
    from rich.console import Console


def line(*parts: str | tuple[str, str]) -> Text:
    """Text and (text, style) pairs. Every string on its way to the screen passes through here."""
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((inert(text.replace("\t", " ")), style) for text, style in pairs))


def terminal() -> "Console | None":
    if not sys.stdout.isatty():
        return None
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def show(lines: Iterable[Text]) -> None:
    if not (lines := list(lines)):
        return
    if console := terminal():
        console.print(Text("\n").join(lines), soft_wrap=True)
    else:
        click.echo("\n".join(one.plain.rstrip() for one in lines))


def warn(message: str) -> None:
    click.echo(f"warning: {one_line(message)}", err=True)


def columns(rows: Sequence[Sequence[Text]], gap: int = 2) -> list[Text]:
    """A row's last cell is not padded, and so widens no column."""
    widths: dict[int, int] = {}
    for row in rows:
        for index, cell in enumerate(row[:-1]):
            widths[index] = max(widths.get(index, 0), cell.cell_len)
    lines = []
    for row in rows:
        joined = Text()
        for index, cell in enumerate(row[:-1]):
            joined.append_text(cell).append(" " * (widths[index] + gap - cell.cell_len) if widths[index] else "")
        lines.append(joined.append_text(row[-1]))
    return lines
