"""The runs that the archive holds."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from uuid import UUID

from saga_operator.archive import search
from saga_operator.archive.database import Database, Session
from saga_operator.archive.search import Place
from saga_operator.kube import nesting
from saga_operator.sources.logs import AttemptPod
from saga_operator.view.source import NoSuchRunError, RunFilter, RunSource
from saga_operator.view.stored import StoredRun, open_plan
from saga_operator.view.summary import ListedRun

if TYPE_CHECKING:
    from saga_operator.view.lists import Picking
    from saga_operator.view.run import RunView

# Rows at a time: of a list, and of whole runs.
_LISTED, _WHOLE = 1000, 32
# Descendants of one run, however its lists nest.
_MOST = 1000


@dataclass(frozen=True)
class ArchivedLog:
    pod: AttemptPod
    # Bytes that were cut from its start.
    left_out: int
    # Why there is no text.
    missing: str | None


class ArchiveSource(RunSource):
    """Every method may raise SourceError. It asks nobody's rights: that is for the caller, by namespace."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def search(
        self,
        wanted: RunFilter,
        namespaces: Collection[str] | None = None,
        before: Place | None = None,
        limit: int = 50,
        *,
        or_name: bool = False,
    ) -> list[ListedRun]:
        """By time of creation and then UID, descending. With `or_name`, `wanted.key` may be a run's name."""
        async with self._database.transaction() as session:
            found = await search.page(session, wanted, namespaces, before, limit, or_name=or_name)
        return [_opened(text).summary for text in found]

    async def summaries(self, wanted: RunFilter) -> AsyncIterator[ListedRun]:
        async for run in self.each(wanted, whole=False):
            yield run.summary

    async def each(self, wanted: RunFilter, *, whole: bool = True) -> AsyncGenerator[StoredRun, None]:
        """Newest first. Unless they are `whole`, only their summaries can be read."""
        before, limit = None, _WHOLE if whole else _LISTED
        while True:
            async with self._database.transaction() as session:
                found = await search.page(session, wanted, None, before, limit, whole=whole)
            for run in map(_opened, found):
                yield run
                before = run.summary.created, run.summary.uid
            if len(found) < limit:
                return

    async def namespaces(self) -> list[str]:
        async with self._database.transaction() as session:
            return [row[0] for row in await session.fetch("select distinct namespace from saga_groups order by 1")]

    async def sagas(self, namespaces: Collection[str]) -> list[str]:
        query = "select distinct saga from saga_groups where namespace = any($1) and not is_part order by 1"
        async with self._database.transaction() as session:
            return [row[0] for row in await session.fetch(query, list(namespaces))]

    async def stored(self, namespace: str, name: str, uid: str | None = None) -> StoredRun:
        """The last of that name; with a `uid`, that very one, whatever its name."""
        column, wanted = ("name", name) if uid is None else ("uid", _as_uid(uid))
        query = f"select object from saga_runs where namespace = $1 and {column} = $2"
        if wanted and (text := namespace + wanted).isascii() and text.isprintable():
            async with self._database.transaction() as session:
                if found := await session.fetchval(
                    f"{query} order by created desc, changed desc limit 1", namespace, wanted
                ):
                    return _opened(found)
        raise NoSuchRunError(namespace, name)

    async def find(self, namespace: str, word: str) -> StoredRun:
        """The last run that has this name, saga ID or trace ID."""
        if ":" not in word:
            with suppress(NoSuchRunError):
                return await self.stored(namespace, word)
        saga, is_id, _ = word.partition(":")
        wanted = RunFilter(namespace, saga, key=word) if is_id else RunFilter(namespace, trace_id=word)
        for run in await self.search(wanted, limit=1):
            return await self.stored(namespace, run.name, run.uid)
        raise NoSuchRunError(namespace, word)

    async def run(
        self, namespace: str, name: str, uid: str | None = None, picking: "Picking | None" = None
    ) -> "RunView":
        return await self.view(await self.stored(namespace, name, uid), picking)

    async def view(self, root: StoredRun, picking: "Picking | None" = None, *, spawned: bool = True) -> "RunView":
        """Of a list it reads only the items that `picking` names. Without `spawned`, the descendants are its parts."""
        from saga_operator.view.lists import Picking

        async with self._database.transaction() as session:
            descendants = await _descendants(session, root, picking or Picking(), spawned)
            revisions = {name for run in (root, *descendants.values()) for name in run.revisions}
            query = "select revision, plan from saga_plans where namespace = $1 and revision = any($2)"
            plans = await session.fetch(query, root.summary.namespace, list(revisions))
        return root.view({revision: open_plan(json.loads(text)) for revision, text in plans}, descendants)

    async def logs(self, namespace: str, run_uids: Collection[str]) -> list[ArchivedLog]:
        """Also of runs that are still in the cluster. `log` gives the text of each."""
        query = """
            select namespace, pod, pod_uid::text, run_uid::text, step, iteration, direction, attempt, left_out, missing
            from saga_logs where namespace = $1 and run_uid = any($2) order by run_uid, step, iteration, attempt
        """
        async with self._database.transaction() as session:
            rows = await session.fetch(query, namespace, list(filter(None, map(_as_uid, run_uids))))
        pods = (
            AttemptPod(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], started=True, ended=True)
            for row in rows
        )
        return [ArchivedLog(pod, row["left_out"], row["missing"]) for pod, row in zip(pods, rows, strict=True)]

    async def log(self, namespace: str, pod_uid: str) -> bytes:
        """As the step wrote it."""
        query = "select log from saga_logs where namespace = $1 and pod_uid = $2"
        async with self._database.transaction() as session:
            return await session.fetchval(query, namespace, _as_uid(pod_uid)) or b""


def _opened(text: str) -> StoredRun:
    return StoredRun(nesting.loads(text.encode()), archived=True)


def _as_uid(text: str) -> str | None:
    with suppress(ValueError):
        return str(UUID(text))
    return None


async def _descendants(session: Session, root: StoredRun, picking: "Picking", spawned: bool) -> dict[str, StoredRun]:
    """By UID."""
    from saga_operator.sources.items import below

    found: dict[str, StoredRun] = {}
    todo = below(root, 0, picking)
    while todo and len(found) < _MOST:
        batch, todo = {one.name: one for one in todo[:_WHOLE]}, todo[_WHOLE:]
        query = "select object from saga_runs where namespace = $1 and name = any($2)"
        for run in (_opened(row[0]) for row in await session.fetch(query, root.summary.namespace, list(batch))):
            wanted = batch[run.summary.name]
            if run.parent_uid == wanted.parent.summary.uid and (spawned or run.part or wanted.depth):
                found[run.summary.uid] = run
                todo += below(run, wanted.depth, picking)
    return found
