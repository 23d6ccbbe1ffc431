"""The approval that a run waits at, for the verbs that answer it."""

from saga_operator.kube.api import RUNS
from saga_operator.kube.client import Client
from saga_operator.sources.following import FollowedRun
from saga_operator.view.approvals import Approval
from saga_operator.view.stored import StoredRun
from saga_operator.view.summary import ListedRun


async def waiting(client: Client, run: ListedRun) -> Approval | None:
    """The one that the run waited at when it was listed, if it still does."""
    found = await client.get(RUNS, run.namespace, run.name)
    if not (found and ((now := StoredRun(found)).summary.uid, now.summary.stop) == (run.uid, run.stop)):
        return None
    await (followed := FollowedRun(client, now, descendants=False)).read_plans()
    return followed.view().approval


async def still_needed(client: Client, run: ListedRun) -> str | None:
    rest = await waiting(client, run)
    return f"it still needs {rest.needed if rest.planned else 'one or'} more" if rest else None
