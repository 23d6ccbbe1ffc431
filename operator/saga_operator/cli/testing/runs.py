"""The run of one case: started, probed where the operator pauses it, and removed."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

import click

from saga_operator.api import names
from saga_operator.api.phases import Phase
from saga_operator.api.records import StepRecord
from saga_operator.api.testing import Pause, Progress, TestSpec
from saga_operator.api.values import Object
from saga_operator.cli.session import Session
from saga_operator.kube.api import ACTIONS, RUNS, annotation, selector
from saga_operator.kube.client import path
from saga_operator.sources.actions import Actions, Request
from saga_operator.sources.following import FollowedRun
from saga_operator.sources.live_copy import LiveCopy
from saga_operator.view.run import RunView
from saga_operator.view.stored import StoredRun

_TICK = 1
# Seconds for an operator to take a run up. One that takes over from a dead one needs a quarter of that.
_UNSEEN = 60


@dataclass
class Played:
    """What a case's run has shown."""

    stored: StoredRun
    probes: dict[Pause, bytes] = field(default_factory=dict)

    @property
    def progress(self) -> Progress:
        return Progress.model_validate_json(annotation(self.stored.object, names.TEST_PROGRESS) or "{}", extra="ignore")


class Runs:
    """Those of one test. They share a label, and so a watch."""

    def __init__(self, session: Session, actions: Actions, spec: Object) -> None:
        self._client, self._namespace, self._actions, self._spec = session.client, session.namespace, actions, spec
        self._label, self._changed = secrets.token_hex(3), asyncio.Event()
        self._copy = LiveCopy(self._client, RUNS, self._namespace, self._changed)
        self._copy.select(labels=f"{names.TEST}={self._label},!{names.PARENT_TRACE_ID}")
        self._started = 0
        # By UID: those that are still this test's to remove.
        self._own: dict[str, Object] = {}

    @property
    def next_name(self) -> str:
        return self._name(self._started + 1)

    def _name(self, number: int) -> str:
        return f"test-{self._label}-{number}-{names.slug(self._spec['saga_name'], 30)}"

    async def play(
        self, test: TestSpec, probe: Callable[[str], Awaitable[bytes]], tell: Callable[[Played], None]
    ) -> Played:
        """Until it has ended, and has no child that still moves."""
        spec = self._spec | {"test": test.model_dump(mode="json", exclude_defaults=True)}
        body = RUNS.new(self._namespace, self.next_name, labels={names.TEST: self._label}) | {"spec": spec}
        self._started += 1
        # A CRD that lacks the field would drop it, and the run would be a real one.
        made = await self._client.call("POST", path(RUNS, self._namespace), body, fieldValidation="Strict")
        self._own[made["metadata"]["uid"]] = made
        played, clock = Played(StoredRun(made)), asyncio.get_running_loop().time
        unseen_at = clock() + _UNSEEN
        while not (run := played.stored.summary).ended:
            if (pause := played.progress.pause) and pause not in played.probes:
                played.probes[pause] = await probe(run.name)
                changes = {"metadata": {"annotations": {names.TEST_PROBED: pause}}}
                await self._client.call("PATCH", path(RUNS, self._namespace, run.name), changes)
            if not (run.seen or pause) and clock() > unseen_at:
                raise click.ClickException(f"no operator has taken up {run.name}; does one serve {self._namespace}?")
            await self._news()
            if (latest := self._latest(run.uid)) is None and not self._copy.last[run.uid].get("status", {}).get(
                "finished_at"
            ):
                raise click.ClickException(f"someone has deleted {run.name}")
            played.stored = StoredRun(latest or self._copy.last[run.uid])
            tell(played)
        return played

    async def _news(self) -> None:
        timer = asyncio.get_running_loop().call_later(_TICK, self._changed.set)
        await self._changed.wait()
        self._changed.clear()
        timer.cancel()

    def _latest(self, uid: str) -> Object | None:
        """None once it is known to be gone."""
        found = self._copy.objects() or {}
        return found.get(uid) or (None if uid in self._copy.last else self._own[uid])

    async def view(self, run: StoredRun) -> RunView:
        return await FollowedRun(self._client, run).read()

    async def record(self, played: Played) -> StepRecord | None:
        """Of the execution that was under test."""
        if (subject := played.progress.subject) is None:
            return None
        is_own = subject.run == played.stored.summary.name
        holder = played.stored.object if is_own else await self._client.get(RUNS, self._namespace, subject.run)
        records = StoredRun(holder).status.steps if holder else []
        return next((one for one in records if (one.id, one.iteration) == (subject.id, subject.iteration)), None)

    async def others(self) -> list[str]:
        """Runs of the same saga that another test has not seen to their end."""
        fields = selector(spec__saga_name=self._spec["saga_name"])
        found = map(StoredRun, await self._client.list(RUNS, self._namespace, labels=names.TEST, fields=fields))
        return [run.summary.name for run in found if run.spec.test and not run.status.settled]

    @property
    def last_name(self) -> str:
        return self._name(self._started)

    def keep(self, run: StoredRun) -> None:
        del self._own[run.summary.uid]

    async def remove(self, run: StoredRun) -> list[RunView]:
        """Deleting a run undoes it. Gives the runs that had to be abandoned, since they could not be undone."""
        uid, abandoned = run.summary.uid, []
        await self._client.delete(RUNS, run.object)
        while (latest := self._latest(uid)) and not (stored := StoredRun(latest)).status.settled:
            for _, one in (await self.view(stored)).with_descendants() if stored.summary.ended else ():
                if one.phase == Phase.FAILED and not one.status.abandoned:
                    sent = await self._actions.send(one.summary, Request("abandon", "saga test"))
                    # No run that is being deleted owns one.
                    await self._client.delete(ACTIONS, (await self._actions.answered(sent)).object)
                    abandoned.append(one)
            await self._news()
        return abandoned

    async def close(self) -> list[RunView]:
        """Returns once all are gone."""
        abandoned = []
        async with aclosing(self._copy):
            for uid in self._own:
                if (latest := self._latest(uid)) and not (
                    (run := StoredRun(latest)).summary.deleting and run.status.settled
                ):
                    abandoned += await self.remove(run)
            while any(map(self._latest, self._own)):
                await self._news()
        return abandoned
