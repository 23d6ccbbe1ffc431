"""A run's timeline as rows of text."""

from datetime import datetime

from rich.text import Text

from saga_operator.cli.render.output import line
from saga_operator.cli.render.text import one_line
from saga_operator.view.brief import span
from saga_operator.view.history import Line


def cells(row: Line, origin: datetime) -> list[Text]:
    offset = "+" + span((row.at - origin).total_seconds())
    what = line((row.what, row.colour), f": {one_line(row.detail)}" if row.detail else "")
    return [line((f"{offset:>8}", "dim")), line(row.subject), what]
