"""The archive, as a page can wait for it. It knows nothing of rights; `Viewer` does."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from saga_operator.archive.schema import ArchiveError
from saga_operator.sources.archive import ArchiveSource
from saga_operator.ui import search
from saga_operator.ui.errors import ArchiveAwayError
from saga_operator.ui.logs import Attempt, Log
from saga_operator.ui.rows import Row
from saga_operator.view.children import of_step
from saga_operator.view.lists import Picking
from saga_operator.view.run import RunView
from saga_operator.view.source import NoSuchRunError, RunFilter
from saga_operator.view.stored import StoredRun

log = logging.getLogger(__name__)

# Once it has given no answer it is not asked for a while, or every page would wait for it in turn.
_PATIENCE, _PAUSE = 3.0, 10.0
_AWAY = "the archive is away; the log of `saga ui` says why"


@dataclass(frozen=True)
class _Page(Picking):
    """Some items of the outermost list, and none of any list within."""

    wanted: range = range(0)

    def indexes(self, status: object, depth: int) -> list[int]:
        return [] if depth else list(self.wanted)


class History:
    """Every method raises ArchiveAwayError while the database is away."""

    def __init__(self, source: ArchiveSource) -> None:
        self._source = source
        self._left_alone_until, self._trouble = 0.0, ""

    async def namespaces(self) -> list[str]:
        async with self._asking():
            return await self._source.namespaces()

    async def merged(
        self,
        rows: list[Row],
        wanted: RunFilter,
        namespaces: Collection[str],
        before: tuple[datetime, str] | None,
        count: int,
        is_live: Callable[[Row], bool],
    ) -> list[Row]:
        """The newest `count` of `rows` and the archive's. Of a run that is still live, its copy may be out of date."""
        async with self._asking():
            while namespaces:
                found = await self._source.search(wanted, namespaces, before, count, or_name=True)
                batch = [Row(run) for run in found]
                rows = search.newest((*rows, *(row for row in batch if not is_live(row))), None, count)
                if len(batch) < count or (len(rows) == count and batch[-1].order <= rows[-1].order):
                    break
                before = batch[-1].order
        return rows

    async def stored(self, namespace: str, name: str, uid: str | None) -> StoredRun | None:
        async with self._asking():
            with suppress(NoSuchRunError):
                found = await self._source.stored(namespace, name, uid)
                # Rights go by name, so a UID must not lead to a run of another.
                return found if found.summary.name == name else None
        return None

    async def view(self, root: StoredRun, picking: Picking) -> RunView:
        async with self._asking():
            return await self._source.view(root, picking)

    async def children(self, parent: StoredRun, start: int, count: int) -> tuple[list[Row], int]:
        """And how many it had."""
        status = parent.status
        items = status.steps[0].items if parent.part == "list" and status.steps else None
        wanted = range(start, min(start + count, items.total)) if items else range(0)
        read = (await self.view(parent, _Page(wanted=wanted))).child_runs
        found = [child for record in status.steps for child in of_step(record, read) if child.run]
        rows = [Row(one.run.summary, item_id=one.link.item_id) for one in found if one.run]
        return (rows, items.total) if items else (rows[start:][:count], len(rows))

    async def attempts(self, namespace: str, run_uid: str) -> list[Attempt]:
        async with self._asking():
            found = await self._source.logs(namespace, [run_uid])
        return [Attempt.of(one.pod, archived=True, cut=bool(one.left_out), missing=one.missing) for one in found]

    async def log(self, namespace: str, attempt: Attempt, lines: int) -> Log:
        async with self._asking():
            return Log.ending(attempt, await self._source.log(namespace, attempt.pod_uid), lines)

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        if time.monotonic() < self._left_alone_until:
            raise ArchiveAwayError(_AWAY)
        try:
            async with asyncio.timeout(_PATIENCE):
                yield
        except (ArchiveError, TimeoutError) as error:
            if isinstance(error, TimeoutError):
                self._left_alone_until = time.monotonic() + _PAUSE
            # The cause can name the database's host and user, which not everyone who signs in should learn.
            if (trouble := str(error) or "the archive gives no answer in time") != self._trouble:
                log.warning("%s", trouble)
            self._trouble = trouble
            raise ArchiveAwayError(_AWAY) from None
        self._trouble = ""
