"""One action for each of many runs: sent side by side, and answered through one watch."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import aclosing, closing
from enum import StrEnum

import click

from saga_operator.api import names
from saga_operator.cli import options
from saga_operator.cli.render import output
from saga_operator.cli.render.objects import ObjectList
from saga_operator.cli.render.text import one_line
from saga_operator.cli.session import live_run
from saga_operator.kube.api import ApiError
from saga_operator.sources.actions import Actions, Answer, Request, StoredAction
from saga_operator.sources.live_copy import LiveCopy
from saga_operator.view.source import SourceError
from saga_operator.view.summary import ListedRun

_AT_ONCE = 16
# Sending waits at this many, so that neither this process nor the cluster fills up while the operator is behind.
_UNANSWERED = 1000


class Outcome(StrEnum):
    """In the order of the summary."""

    APPLIED = "applied"
    REFUSED = "refused"
    UNSENT = "not sent"
    UNKNOWN = "may or may not have been applied"
    UNANSWERED = "not answered yet"


OUTCOMES = {Answer.APPLIED: Outcome.APPLIED, Answer.REFUSED: Outcome.REFUSED, Answer.UNKNOWN: Outcome.UNKNOWN}


class Batch:
    def __init__(self, actions: Actions, request: Request, form: str | None) -> None:
        self._actions, self._request = actions, request
        self._id = secrets.token_hex(8)
        self._changed = asyncio.Event()
        # By its UID, the run of each action that is sent and not answered.
        self._open: dict[str, str] = {}
        self._answered = ObjectList(form) if form else None
        self._tally: Counter[Outcome] = Counter()
        self._timed_out = False
        # By name, the runs that were sent an approval which is not known to have failed.
        self._approved: dict[str, ListedRun] = {}

    async def ask(self, runs: Sequence[ListedRun | str], timeout: float) -> None:
        """Takes runs, or their names. `timeout` counts from the last send."""
        async with aclosing(self._actions.watch(self._id, self._changed)) as watched:
            # Before the first send, or an action that is answered and then deleted with its run would be missed.
            while watched.objects() is None:
                if watched.trouble:
                    raise click.ClickException(watched.trouble)
                await self._next_change()
            due = iter(runs)
            await asyncio.gather(*(self._send_each(due, watched, timeout) for _ in range(_AT_ONCE)))
            await self._until_open(0, watched, timeout)
        for run in self._open.values():
            self._tell(run, Outcome.UNANSWERED)
        await self._tell_of_approvers()
        self._sum_up()

    async def _tell_of_approvers(self) -> None:
        if not self._approved:
            return
        from saga_operator.cli.approvals import still_needed

        for run in self._approved.values():
            try:
                rest = await still_needed(self._actions.client, run)
            except (ApiError, SourceError) as error:
                rest = f"whether it needs more approvers is not known: {one_line(str(error))}"
            if rest:
                click.echo(f"{run.name}: {rest}", err=bool(self._answered))

    async def _next_change(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    async def _until_open(self, most: int, watched: LiveCopy, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                while not self._timed_out and self._hear(watched) > most:
                    await self._next_change()
        except TimeoutError:
            self._timed_out = True

    async def _send_each(self, due: Iterator[ListedRun | str], watched: LiveCopy, timeout: float) -> None:
        for run in due:
            if len(self._open) >= _UNANSWERED:
                await self._until_open(_UNANSWERED - 1, watched, timeout)
            if self._timed_out:
                self._tell(run if isinstance(run, str) else run.name, Outcome.UNSENT, "earlier ones are not answered")
                continue
            await self._send(run)
            if self._changed.is_set():
                self._changed.clear()
                self._hear(watched)

    async def _send(self, run: ListedRun | str) -> None:
        if isinstance(run, str):
            try:
                run = (await live_run(self._actions.client, self._actions.namespace, name := run)).summary
            except (ApiError, SourceError) as error:
                return self._tell(name, Outcome.UNSENT, str(error))
        try:
            sent = await self._actions.send(run, self._request, self._id)
        except ApiError as error:
            return self._tell(run.name, Outcome.UNKNOWN if error.may_have_landed else Outcome.UNSENT, error.message)
        self._open[sent.uid] = run.name
        if self._request.action == "approve":
            self._approved.setdefault(run.name, run)

    def _hear(self, watched: LiveCopy) -> int:
        """Tells of the answers that have come, and returns how many have not."""
        present = watched.objects() or {}
        for uid in [uid for uid in self._open if uid in watched.last]:
            action = StoredAction(watched.last[uid])
            if answer := action.answer:
                if self._answered:
                    self._answered.add(action.object)
                self._tell(self._open.pop(uid), OUTCOMES[answer], action.why)
            elif uid not in present:
                self._tell(
                    self._open.pop(uid), Outcome.UNKNOWN, "its SagaAction was deleted before the answer was seen"
                )
            else:
                continue
            watched.forget(uid)
        return len(self._open)

    def _tell(self, run: str, outcome: Outcome, why: str | None = None) -> None:
        self._tally[outcome] += 1
        if outcome != Outcome.APPLIED:
            self._approved.pop(run, None)
        cause, colour = f": {one_line(why)}" if why else "", "green" if outcome == Outcome.APPLIED else "red"
        line = output.line(f"{run}: {self._request.action} ", (outcome, colour), cause)
        if not self._answered:
            output.show([line])
        elif outcome != Outcome.APPLIED:
            click.echo(line.plain, err=True)

    def _sum_up(self) -> None:
        if self._answered:
            with closing(self._answered):
                self._answered.print()
        counts = (f"{self._tally[one]} {one}" for one in Outcome if self._tally[one] or one == Outcome.APPLIED)
        summary = f"{self._request.action}: {', '.join(counts)}"
        if self._open:
            chosen = f"-l {names.BATCH}={self._id} -n {self._actions.namespace}"
            summary += f"; to withdraw: kubectl delete sagaactions {chosen}"
        if self._tally.keys() - {Outcome.APPLIED, Outcome.UNANSWERED}:
            raise click.ClickException(summary)
        if self._open:
            raise options.GaveUpError(summary)
        click.echo(summary, err=bool(self._answered))
