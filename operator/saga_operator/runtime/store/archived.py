"""What is known of the archive, and so which runs are owed to it."""

from collections.abc import Collection
from dataclasses import dataclass

from saga_operator.runtime.store.run_summaries import NEVER, Resting


@dataclass
class Archived:
    # None until it has been reached. A run that any archive holds is then taken to be in this one.
    identity: str | None = None
    up: bool = False
    # A child from before the archive has no finalizer, and would go with its root. These are the scopes that have been
    # looked through for such children, and the namespaces that have one which is owed.
    listed: Collection[str | None] = ()
    behind: Collection[str] = ()

    def is_owed(self, run: Resting) -> bool:
        return run.archived_in is None or (run.archived_in != NEVER and self.identity not in (None, run.archived_in))

    def may_delete(self, namespace: str, run: Resting) -> bool:
        """A run that is held outlasts its deletion, and so do its children."""
        caught_up = (None in self.listed or namespace in self.listed) and namespace not in self.behind
        return run.held or run.archived_in == NEVER or (caught_up and not self.is_owed(run))
