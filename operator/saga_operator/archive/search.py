"""One page of the runs that fit a filter, newest first.

The query leaves the planner no choice. It picks the groups that fit, reads the newest entries of each under one term,
and merges them. So its cost follows the number of groups, and not that of the runs.
"""

from collections.abc import Collection
from datetime import datetime
from uuid import UUID

from saga_operator.api import names
from saga_operator.archive import terms
from saga_operator.archive.database import Session
from saga_operator.view.source import RunFilter, SourceError

# A run's time of creation and UID.
Place = tuple[datetime, str]

_MOST_REQUIREMENTS = 16
# Of each term, when looking for the rarest.
_COUNTED = 20_000
_LANES = "(select unnest({terms}) as term, id as group_id from saga_groups where {groups}) as lane"
_COUNT = f"""(select count(*) from (
    select from {_LANES}, lateral (select from saga_terms as entry where {{own}} limit {_COUNTED}) as some_of
    limit {_COUNTED}
) as counted)"""
_OF_LANE = "entry.term = lane.term and entry.group_id = lane.group_id"
# The terms under which a group has its runs whose label is not one of some values.
_OTHER_VALUES = f"""(
    select case when count(*) between 1 and {terms.FEW}
        then coalesce(array_agg(term) filter (where term <> all({{unwanted}})), array[]::bigint[])
        else array[{terms.ANY}]::bigint[] end
    from saga_label_values where group_id = saga_groups.id and name = {{name}}
)"""
# A subquery with a limit is never turned into a join.
_HAS = "(select true from saga_terms where term = any({}) and {} limit 1)"
_SAME_RUN = "(group_id, created, uid) = (entry.group_id, entry.created, entry.uid)"
_NEWEST = """
select created, uid from saga_terms as entry
where {entries} and {floor}
order by created desc, uid desc limit {limit}
"""
# No run of a lane outside `heads` can be on the page, nor, if `heads` is full, one that is older than all of those.
_PAGE = """
with heads as materialized (
    select lane.term, lane.group_id, head.created, head.uid
    from {lanes}, lateral ({head}) as head
    order by head.created desc, head.uid desc limit {limit}
), page as (
    select distinct found.created, found.uid from heads as lane, lateral ({rest}) as found
    order by found.created desc, found.uid desc limit {limit}
)
select (select {column} from saga_runs where uid = page.uid) from page order by created desc, uid desc
"""
_FLOOR = "created >= (select case when count(*) = {limit} then min(created) else '-infinity' end from heads)"


class _Query:
    def __init__(self) -> None:
        self.values: list[object] = []
        # Conditions: on a group, on when a run was created, and on its terms.
        self.groups = ["true"]
        self.times: list[str] = []
        self.entries: list[str] = []
        # Lists of terms under which every run that fits is found, and what to ask of a run that is found otherwise.
        self.leads: dict[str, str] = {}

    def value(self, value: object, kind: str) -> str:
        self.values.append(value)
        return f"${len(self.values)}::{kind}"

    def among(self, column: str, values: Collection[str]) -> None:
        # No name holds a NUL, and PostgreSQL takes none.
        possible = [one for one in values if one.isascii() and "\0" not in one]
        self.groups.append(f"{column} in (select unnest({self.value(possible, 'text[]')}))")

    def label(self, name: str, operator: str, values: Collection[str]) -> None:
        found = sorted({terms.label(name, value) for value in values})
        if operator in ("<", ">"):
            raise SourceError(f"label selector: the archive cannot compare {name} by {operator}")
        if operator == "notin":
            unwanted = self.value(found, "bigint[]")
            others = _OTHER_VALUES.format(unwanted=unwanted, name=self.value(name, "text"))
            self.groups.append(f"cardinality({others}) > 0")
            self.leads[others] = "true"
            self.entries.append(f"{_HAS.format(unwanted, _SAME_RUN)} is null")
            return
        self.groups.append(f"{'not ' * (operator == 'absent')}{self.value(name, 'text')} = any(label_names)")
        if operator == "in":
            self.one_of(found)

    def one_of(self, found: list[int]) -> None:
        wanted = self.value(found, "bigint[]")
        self.groups.append(_HAS.format(wanted, "group_id = saga_groups.id"))
        self.leads[wanted] = _HAS.format(wanted, _SAME_RUN)

    def counts(self) -> str:
        groups, own = " and ".join(self.groups), " and ".join([_OF_LANE, *self.times])
        return "select " + ", ".join(_COUNT.format(terms=lead, groups=groups, own=own) for lead in self.leads)

    def page(self, lead: str, limit: int, column: str) -> str:
        tests = (test for other, test in self.leads.items() if other != lead)
        entries, most = " and ".join([_OF_LANE, *self.times, *self.entries, *tests]), self.value(limit, "bigint")
        return _PAGE.format(
            lanes=_LANES.format(terms=lead, groups=" and ".join(self.groups)),
            head=_NEWEST.format(entries=entries, floor="true", limit=1),
            rest=_NEWEST.format(entries=entries, floor=_FLOOR.format(limit=most), limit=most),
            limit=most,
            column=column,
        )


def _query(wanted: RunFilter, namespaces: Collection[str] | None, before: Place | None, or_name: bool) -> _Query:
    query = _Query()
    for column, one in (("namespace", wanted.namespace), ("saga", wanted.saga)):
        if one is not None:
            query.among(column, [one])
    if namespaces is not None:
        query.among("namespace", namespaces)
    if wanted.phases:
        query.among("phase", wanted.phases)
    if not wanted.parts:
        query.groups.append("not is_part")
    if len(wanted.requirements) > _MOST_REQUIREMENTS:
        raise SourceError(f"label selector: the archive takes at most {_MOST_REQUIREMENTS} requirements")
    for requirement in wanted.requirements:
        query.label(*requirement)
    for name, trace in ((names.TRACE_ID, wanted.trace_id), (names.PARENT_TRACE_ID, wanted.parent_trace_id)):
        if trace is not None:
            query.one_of([terms.label(name, trace)])
    if wanted.key is not None:
        query.one_of([terms.key(wanted.key), terms.saga_id(wanted.key), *[terms.name(wanted.key)] * or_name])
    if wanted.since:
        query.times.append(f"created >= {query.value(wanted.since, 'timestamptz')}")
    # One upper bound, or the index would be entered at the later of the two.
    if ends := [place for place in (before, wanted.until and (wanted.until, str(UUID(int=0)))) if place]:
        time, uid = min(ends)
        query.times.append(f"(created, uid) < ({query.value(time, 'timestamptz')}, {query.value(uid, 'uuid')})")
    return query


async def page(
    session: Session,
    wanted: RunFilter,
    namespaces: Collection[str] | None,
    before: Place | None,
    limit: int,
    *,
    or_name: bool = False,
    whole: bool = False,
) -> list[str]:
    """Each run as JSON: `whole`, or only what a list needs."""
    query = _query(wanted, namespaces, before, or_name)
    await session.execute("set local enable_seqscan = off; set local enable_bitmapscan = off")
    lead = next(iter(query.leads), f"array[{terms.ANY}]::bigint[]")
    if len(query.leads) > 1:
        (counts,) = await session.fetch(query.counts(), *query.values)
        _, lead = min(zip(counts, query.leads, strict=True))
    text = query.page(lead, limit, "object" if whole else "listed")
    return [row[0] for row in await session.fetch(text, *query.values) if row[0]]
