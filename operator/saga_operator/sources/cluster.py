"""The runs that a cluster holds."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from saga_operator.api import names
from saga_operator.api.labels import value_for
from saga_operator.api.phases import Phase
from saga_operator.kube.api import NAMESPACES, RUNS, Kind, selector
from saga_operator.kube.client import Client
from saga_operator.sources.following import FollowedRun
from saga_operator.sources.plans import Plans
from saga_operator.view.source import NoSuchRunError, RunFilter, RunSource, SourceError
from saga_operator.view.stored import StoredRun
from saga_operator.view.summary import ListedRun

if TYPE_CHECKING:
    from saga_operator.view.run import RunView

_NO_PART = f"!{names.PART}"


class ClusterSource(RunSource):
    """Every method may raise ApiError."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def run(self, namespace: str, name: str) -> "RunView":
        return await FollowedRun(self._client, await self.stored(namespace, name)).read()

    async def summaries(self, wanted: RunFilter) -> AsyncIterator[ListedRun]:
        async for run in self.each(wanted):
            yield run.summary

    async def stored(self, namespace: str, name: str) -> StoredRun:
        if found := await self._client.get(RUNS, namespace, name):
            return StoredRun(found)
        raise NoSuchRunError(namespace, name)

    async def find(self, namespace: str, word: str) -> StoredRun:
        """By its name, its saga ID or its trace ID."""
        saga, is_id, key = word.partition(":")
        if not is_id:
            if found := await self._client.get(RUNS, namespace, word):
                return StoredRun(found)
            if not names.is_trace_id(word):
                raise NoSuchRunError(namespace, word)
        wanted = RunFilter(namespace, saga, key=word) if is_id else RunFilter(namespace, trace_id=word)
        # Its name nearly always follows from its saga ID, which spares a list of all the saga's runs.
        likely = filter(names.is_name, (key, names.triggered_run_name(saga, key))) if is_id else ()
        read = [StoredRun(one) for name in likely if (one := await self._client.get(RUNS, namespace, name))]
        runs = [run for run in read if wanted.fits(run.summary)] or [run async for run in self.each(wanted)]
        if not runs:
            raise NoSuchRunError(namespace, word)
        if runs[1:]:
            raise SourceError(f"{word!r} is the ID of {' and '.join(run.summary.name for run in runs)}; name one")
        return runs[0]

    async def each(self, wanted: RunFilter) -> AsyncIterator[StoredRun]:
        # What the API server cannot select by.
        rest = RunFilter(key=wanted.key, since=wanted.since, until=wanted.until)
        async for found in self._client.each(RUNS, wanted.namespace, labels=_labels(wanted), fields=_fields(wanted)):
            if rest.fits((run := StoredRun(found)).summary):
                yield run

    async def views(self, wanted: RunFilter) -> AsyncIterator["RunView"]:
        """Each with its plan, but not its children."""
        plans: dict[str, Plans] = {}
        async for run in self.each(wanted):
            known = plans.setdefault(run.summary.namespace, Plans(self._client, run.summary.namespace))
            await known.read(run.revisions)
            yield run.view(known.found, {})

    def names(self, namespace: str) -> AsyncIterator[str]:
        return self._names(RUNS, namespace, _NO_PART)

    def namespaces(self) -> AsyncIterator[str]:
        return self._names(NAMESPACES, None)

    async def _names(self, kind: Kind, namespace: str | None, labels: str = "") -> AsyncIterator[str]:
        async for found in self._client.each(kind, namespace, labels=labels, metadata_only=True):
            yield found["metadata"]["name"]


def _labels(wanted: RunFilter) -> str:
    traces = {names.TRACE_ID: wanted.trace_id, names.PARENT_TRACE_ID: wanted.parent_trace_id}
    parts = [f"{name}={value_for(trace)}" for name, trace in traces.items() if trace is not None]
    return ",".join([*map(str, wanted.requirements), *parts, *[_NO_PART] * (not wanted.parts)])


def _fields(wanted: RunFilter) -> str:
    parts = [] if wanted.saga is None else [selector(spec__saga_name=wanted.saga)]
    if wanted.phases:
        # A selector has no "or", so the other phases are ruled out. A run with none yet counts as PENDING.
        others = [
            *(phase for phase in Phase if phase not in wanted.phases),
            *[""] * (Phase.PENDING not in wanted.phases),
        ]
        parts += [f"status.phase!={phase}" for phase in others]
    return ",".join(parts)
