"""Finds runs, a page at a time, and those that need a person."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from saga_operator.api.phases import Phase
from saga_operator.ui.errors import InvalidError
from saga_operator.ui.rows import Row
from saga_operator.view.source import RunFilter

_OF_ONE_FAMILY = 5


@dataclass(frozen=True)
class Found:
    # Newest first.
    rows: list[Row]
    # Give this as `after` for the next page. None on the last.
    next: str | None = None
    # Why runs may be missing, or out of date.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Need:
    row: Row
    # Its oldest ancestor, if it is a child, branch or item.
    root: Row | None
    # On the last that is shown of a family: how many more of it need the same.
    more: int = 0


@dataclass(frozen=True)
class Attention:
    # Those that have waited longest come first.
    approvals: list[Need]
    # The latest come first.
    failures: list[Need]
    # Shown or not.
    approval_count: int
    failure_count: int
    # The live runs by phase, without branches, lists and items.
    phases: Counter[Phase]
    warnings: list[str]


def fitting(rows: Iterable[Row], wanted: RunFilter) -> Iterator[Row]:
    named = replace(wanted, key=None)
    return (row for row in rows if (named if row.run.name == wanted.key else wanted).fits(row.run))


def newest(rows: Iterable[Row], before: tuple[datetime, str] | None, count: int) -> list[Row]:
    # The cache is nearly in order already, which makes this faster than a heap.
    earlier = (row for row in rows if not before or row.order < before)
    return sorted(earlier, key=lambda row: row.order, reverse=True)[:count]


def cursor(row: Row) -> str:
    return f"{row.run.created.timestamp():.0f}_{row.run.uid}"


def position(after: str | None) -> tuple[datetime, str] | None:
    if not after:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,10})_([0-9a-f-]{36})", after)):
        raise InvalidError(f"{after[:60]!r} is not a place in a list of runs; begin at the first page")
    return datetime.fromtimestamp(int(found[1]), UTC), found[2]


def attention(rows: list[Row], limit: int, warnings: list[str]) -> Attention:
    waiting = sorted(
        (row for row in rows if row.needs), key=lambda row: (row.run.stopped or row.run.created, row.run.uid)
    )
    approvals = [row for row in waiting if row.needs == "approval"]
    failures = [row for row in reversed(waiting) if row.needs == "attention"]
    roots = {(row.run.namespace, row.family): row for row in rows if not row.run.parent}
    phases = Counter(row.run.phase for row in rows if not row.run.part)
    shown = (_needs(some, roots, limit) for some in (approvals, failures))
    return Attention(next(shown), next(shown), len(approvals), len(failures), phases, warnings)


def _needs(rows: list[Row], roots: Mapping[tuple[str, str], Row], limit: int) -> list[Need]:
    """Only a few of each family, or one long list would hide every other run."""
    families: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        families.setdefault((row.run.namespace, row.family), []).append(row)
    found: list[Need] = []
    for key, family in families.items():
        if len(found) >= limit:
            break
        shown = sorted(family, key=lambda row: bool(row.run.parent))[:_OF_ONE_FAMILY]
        for row in shown:
            more = len(family) - len(shown) if row is shown[-1] else 0
            found.append(Need(row, roots.get(key) if row.run.parent else None, more))
    return found
