"""Which runs `--all` and `-l` pick for an action: those that offer it. The operator still judges each."""

from typing import TYPE_CHECKING

import click

from saga_operator.api.phases import Phase
from saga_operator.cli import parts

if TYPE_CHECKING:
    from saga_operator.cli.session import Session
    from saga_operator.sources.actions import Request
    from saga_operator.view.summary import ListedRun

# Not approve and skip: each vouches for one run, and a selection may hold runs that nobody has looked at.
# Nor cancel for a FAILED run, where it says that the pivot did not happen.
PHASES = {
    "retry": frozenset({Phase.FAILED}),
    "cancel": frozenset({Phase.PENDING, Phase.RUNNING}),
    "undo": frozenset({Phase.COMPLETED}),
    "abandon": frozenset({Phase.FAILED}),
    "reject": frozenset({Phase.RUNNING}),
}
_LEFT_OUT = {"retry": "FAILED that each need an action of their own", "cancel": "that can no longer turn back"}


async def select(session: "Session", request: "Request", saga: str | None, labels: str | None) -> list["ListedRun"]:
    """Oldest first."""
    from saga_operator.sources.cluster import ClusterSource
    from saga_operator.view.actions import Offer, retry_vouches
    from saga_operator.view.source import RunFilter

    verb = request.action
    fitting = {offer for offer in Offer if offer.verb == verb}
    if request.saga_version is None:
        # An output is one run's own, so only another compensation can help many at once.
        fitting.discard(Offer.RETRY_WITH_OUTPUT)
    else:
        # Each part has to be told of that version itself.
        fitting.discard(Offer.RETRY_PARTS)
    picked, parents, left_out = [], {}, 0
    # A branch or an item that is cancelled by itself has failed, and may be tolerated.
    wanted = RunFilter(session.namespace, saga, PHASES[verb], None, labels, parts=verb in parts.VERBS)
    async for run in ClusterSource(session.client).views(wanted):
        if request.step not in (None, run.status.current_step) or run.status.abandoned:
            continue
        if fitting.isdisjoint(run.offers) or (verb == "retry" and retry_vouches(run.status)):
            left_out += 1
            continue
        picked.append(run.summary)
        if run.spec.parent and (verb == "cancel" or (verb == "retry" and run.part)):
            parents[run.uid] = run.spec.parent.uid
    if left_out and verb in _LEFT_OUT:
        click.echo(f"note: left out {left_out} {_LEFT_OUT[verb]}; see saga status", err=True)
    # A parent cancels its own children, and retries its own parts.
    uids = {run.uid for run in picked}
    return sorted((run for run in picked if parents.get(run.uid) not in uids), key=lambda run: run.created)
