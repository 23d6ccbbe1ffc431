"""Prints the logs of a run's Jobs, in the order that they ran."""

import asyncio
import io
import math
import sys
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import click

from saga_operator.api import ranges
from saga_operator.api.values import Object
from saga_operator.cli import watch
from saga_operator.cli.render import output
from saga_operator.cli.render.text import inert
from saga_operator.cli.session import Session
from saga_operator.kube.api import PODS
from saga_operator.plan.model import PlanStep
from saga_operator.sources.following import FollowedRun
from saga_operator.sources.live_copy import LiveCopy
from saga_operator.sources.logs import AttemptPod, UnreadableLogError, log_lines, pod_selector
from saga_operator.view.run import RunView
from saga_operator.view.source import SourceError
from saga_operator.view.steps import UNDER_WAY, step_name

if TYPE_CHECKING:
    from saga_operator.sources.archive import ArchivedLog, ArchiveSource


class Log(NamedTuple):
    order: tuple[object, ...]
    label: str
    pod: AttemptPod
    # Once the pod is gone.
    archived: "ArchivedLog | None"


@dataclass
class Logs:
    session: Session
    run: FollowedRun
    step: str | None
    attempt: int | None
    direction: str | None
    children: bool
    raw: bool
    item: tuple[int, ...] = ()
    archive: "ArchiveSource | None" = None
    incomplete: bool = False
    _archived: "list[ArchivedLog]" = field(default_factory=list)
    # By the pod's UID, and by the run's.
    _copies: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _newest: dict[str, asyncio.Task[None]] = field(default_factory=dict)

    async def print(self) -> None:
        await self.run.read()
        if not (logs := self._wanted(await self._pods())):
            raise click.ClickException(self._why_none())
        for log in logs:
            await self._copy(log, following=False)
        self._tell_of_unread()

    async def follow(self) -> None:
        """Until the run ends. One run's pods never overlap, so only children's lines interleave."""
        changed = asyncio.Event()
        try:
            await self.run.read()
            if self._without_pods():
                return await self.print()
            if self.archive:
                self._begin(await self._pods(), changed)
            changes = watch.warning_of_outages(self.run.changes(changed))
            pods = LiveCopy(self.session.client, PODS, self.session.namespace, changed)
            async with aclosing(pods), aclosing(changes):
                async for in_touch in changes:
                    if in_touch:
                        await self.run.read_plans()
                    pods.select(labels=pod_selector(self._runs() or [self.run.root.summary.uid]))
                    self._begin((pods.objects() or {}).values(), changed)
                    for copy in filter(asyncio.Task.done, self._copies.values()):
                        copy.result()
            if not self._copies:
                return await self.print()
            await self.run.read()
            self._begin(await self._pods(), changed)
            await asyncio.gather(*self._copies.values())
            self._tell_of_unread()
        finally:
            for copy in self._copies.values():
                copy.cancel()
            await asyncio.gather(*self._copies.values(), return_exceptions=True)

    def _begin(self, pods: Iterable[Object], changed: asyncio.Event) -> None:
        for log in self._wanted(pods):
            if log.pod.uid not in self._copies:
                copy = asyncio.create_task(self._copy_after(self._newest.get(log.pod.run_uid), log))
                copy.add_done_callback(lambda _: changed.set())
                self._copies[log.pod.uid] = self._newest[log.pod.run_uid] = copy

    def _runs(self) -> dict[str, tuple[tuple[str, ...], RunView]]:
        root = self.run.view()
        chosen = {part.uid for indexes, part in root.with_parts() if indexes[: len(self.item)] == self.item}
        return {run.uid: (items, run) for items, run in root.with_descendants() if not self.item or run.uid in chosen}

    def _tell_of_unread(self) -> None:
        for items, run in self._runs().values():
            listed = run.status.steps[0].items if run.status.steps else None
            holds = self.step is None or run.plan is None or self.step in run.plan.every
            if listed and holds and (unread := listed.total - ranges.count(listed.waiting) - len(run.child_runs)) > 0:
                output.warn(f"left out {unread:,} items of {'/'.join(items) or run.name}; --item picks one")

    async def _pods(self) -> list[Object]:
        """It reads what the archive has, too."""
        runs, namespace = self._runs(), self.session.namespace
        live = runs and not self.run.root.archived
        pods = await self.session.client.list(PODS, namespace, labels=pod_selector(runs)) if live else []
        try:
            self._archived = await self.archive.logs(namespace, runs) if self.archive else []
        except SourceError as error:
            if not live:
                raise
            output.warn(f"{error}; the logs of pods that are gone are left out")
            self.archive, self.incomplete = None, True
        return pods

    def _wanted(self, pods: Iterable[Object]) -> list[Log]:
        found, runs, steps = [], self._runs(), self._steps()
        live = {pod.uid: pod for pod in map(AttemptPod.of, pods)}
        archived = {one.pod.uid: one for one in self._archived if one.pod.uid not in live}
        for pod in (*live.values(), *(one.pod for one in archived.values())):
            given = zip((self.attempt, self.direction), (pod.attempt, pod.direction), strict=True)
            if (
                pod.run_uid in runs
                and pod.started
                and (not steps or pod.step in steps)
                and all(wanted in (None, own) for wanted, own in given)
            ):
                items, run = runs[pod.run_uid]
                words = ["/".join((*items, step_name(run.loops, pod.step, pod.iteration)))]
                words += [pod.direction] * (pod.direction != "forward") + [f"#{pod.attempt}"] * (pod.attempt > 1)
                order = _began(run, pod), items, pod.direction, pod.attempt
                found.append(Log(order, " ".join(words), pod, archived.get(pod.uid)))
        return sorted(found, key=lambda log: log.order)

    def _steps(self) -> set[str]:
        """The one that was asked for, and those that it holds."""
        plan = self.run.view().plan
        step = plan.every.get(self.step or "") if plan else None
        return {inner.id for inner in step.within()} if step else {self.step} if self.step else set()

    def _without_pods(self) -> PlanStep | None:
        """The step that was asked for, if no Job can come of it."""
        run = self.run.view()
        step = run.plan.every.get(self.step or "") if run.plan else None
        if step is None or step.body or step.fan or step.spawn or step.join or self.children or run.status.undo_plan:
            return None
        return None if any(task.job for task in step.tasks) else step

    def _instead(self) -> str:
        """Where to look for what Kubernetes steps did."""
        run = self.run.view()
        begun = [step for _, one in self._runs().values() for step in one.executions]
        changes = [change for step in begun if self.step in (None, step.id) for change in step.changes]
        hints = [f"`saga status {run.name} -n {run.namespace}` shows what was changed"] * bool(changes)
        hints += [
            f"`kubectl logs {one.kind.lower()}/{one.name} -n {one.namespace}` reads the {one.kind} that it created"
            for one in changes
            if one.did == "created" and one.kind in ("Job", "Pod")
        ]
        return inert("".join(f"; {hint}" for hint in hints[:4]))

    def _why_none(self) -> str:
        if step := self._without_pods():
            return f"step {step.id} has no log, since only Job steps have one{self._instead()}"
        root = self.run.root.summary
        if not self._runs():
            return f"{root.name} has started no item {'/'.join(map(str, self.item))}"
        records = [record for _, run in self._runs().values() for record in run.status.steps]
        known = list(dict.fromkeys(record.id for record in records))
        spawns = any(record.children and not record.has_parts for record in records)
        hint = "; --children includes its children" if spawns and not self.children else ""
        if self.step and self.step not in known:
            return f"{root.name} has run no step {self.step!r}, only: {', '.join(known) or 'none'}{hint}"
        if any(record.phase in UNDER_WAY for record in records):
            hint += "; -f waits for one"
        hint += self._instead()
        return f"found no logs: only Job steps have them, from their start until their pods are removed{hint}"

    async def _copy_after(self, earlier: asyncio.Task[None] | None, log: Log) -> None:
        if earlier:
            await earlier
        await self._copy(log, following=True)

    async def _copy(self, log: Log, *, following: bool) -> None:
        prefix = _prefix(log)
        if self.archive and log.archived:
            source = _archived_lines(self.archive, log, log.archived)
        else:
            source = log_lines(self.session.client, log.pod, following=following)
        try:
            async with aclosing(source) as lines:
                async for text in lines:
                    self._write(prefix, text)
                    if following and not log.pod.ended:
                        sys.stdout.flush()
        except UnreadableLogError as error:
            sys.stdout.flush()
            output.warn(f"cannot read the log of {log.label}: {error}")
            self.incomplete = True
        sys.stdout.flush()

    def _write(self, prefix: str, text: bytes) -> None:
        if self.raw:
            sys.stdout.buffer.write(text)
        else:
            shown = inert(text.decode(errors="backslashreplace").removesuffix("\n").removesuffix("\r"))
            sys.stdout.write(f"{prefix} {shown}\n")


def _prefix(log: Log) -> str:
    plain, console = f"[{inert(log.label)}]", output.terminal()
    colour = "yellow" if log.pod.direction == "undo" else "cyan"
    return click.style(plain, fg=colour) if console and not console.no_color else plain


async def _archived_lines(archive: "ArchiveSource", log: Log, archived: "ArchivedLog") -> AsyncGenerator[bytes, None]:
    if archived.missing:
        raise UnreadableLogError(archived.missing)
    if archived.left_out:
        output.warn(f"the archive lacks the first {archived.left_out:,} bytes of the log of {log.label}")
    for text in io.BytesIO(await archive.log(log.pod.namespace, log.pod.uid)):
        yield text


def _began(run: RunView, pod: AttemptPod) -> float:
    """By the run's clock, as a pod's times are whole seconds. A pod that is ahead of the run's status is the newest."""
    name = step_name(run.loops, pod.step, pod.iteration)
    for step in run.executions:
        if step.name == name and (period := step.undo if pod.direction == "undo" else step.forward):
            return period.start.timestamp()
    return math.inf
