"""A cluster and its archive as one. The cluster's word comes first: a run may be undone after it was stored."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

from saga_operator.archive.schema import ArchiveError
from saga_operator.kube.api import RUNS
from saga_operator.kube.client import Client
from saga_operator.sources.cluster import ClusterSource
from saga_operator.sources.following import FollowedRun
from saga_operator.view.source import NoSuchRunError, RunFilter
from saga_operator.view.stored import StoredRun

if TYPE_CHECKING:
    from saga_operator.sources.archive import ArchiveSource
    from saga_operator.view.lists import Picking
    from saga_operator.view.run import RunView


class History:
    """Every method may raise ApiError and SourceError."""

    def __init__(self, client: Client, archive: "ArchiveSource | None") -> None:
        self._client, self._cluster, self.archive = client, ClusterSource(client), archive

    async def find(self, namespace: str, word: str) -> StoredRun:
        """By its name, its saga ID or its trace ID."""
        try:
            return await self._cluster.find(namespace, word)
        except NoSuchRunError:
            if self.archive is None:
                raise
        return await self.archive.find(namespace, word)

    def followed(self, run: StoredRun, picking: "Picking", *, spawned: bool = True) -> FollowedRun:
        if self.archive and run.archived:
            return _ArchivedRun(self._client, run, self.archive, picking, spawned)
        return FollowedRun(self._client, run, spawned=spawned, picking=picking)

    async def each(
        self, wanted: RunFilter, *, whole: bool, away: Callable[[ArchiveError], None]
    ) -> AsyncIterator[StoredRun]:
        """The cluster's, and then the archive's from the newest. Unless `whole`, only their summaries can be read.

        If the archive cannot be used, the runs end there and `away` is told why.
        """
        live = set()
        async for run in self._cluster.each(wanted):
            if self.archive:
                live.add(run.summary.uid)
            yield run
        if self.archive is None:
            return
        # These can change, so a run may fit only as it was.
        if wanted.phases or wanted.labels:
            async for found in self._client.each(RUNS, wanted.namespace, metadata_only=True):
                live.add(found["metadata"]["uid"])
        try:
            async with aclosing(self.archive.each(wanted, whole=whole)) as archived:
                async for run in archived:
                    if run.summary.uid not in live:
                        yield run
        except ArchiveError as error:
            away(error)


class _ArchivedRun(FollowedRun):
    """It has ended, so there is nothing to follow."""

    def __init__(
        self, client: Client, root: StoredRun, archive: "ArchiveSource", picking: "Picking", spawned: bool
    ) -> None:
        super().__init__(client, root, spawned=spawned, picking=picking)
        self._archive, self._view = archive, super().view()

    def view(self) -> "RunView":
        return self._view

    async def read(self) -> "RunView":
        self._view = await self._archive.view(self.root, self._picking, spawned=self._spawned)
        return self._view
