"""Which runs of a family are held, and whether anything of it still moves."""

from saga_operator.api.records import Link, Want
from saga_operator.api.runs import RunStatus
from saga_operator.view.children import all_links


class Family:
    def __init__(self, root: str) -> None:
        self._root = root
        self.held: set[str] = set()
        # Of each run that has not ended: the children that it has yet to hear the end of.
        self._children: dict[str, list[Link]] = {}
        # Those that wait for nothing but others of the family.
        self._waiting: set[str] = set()
        self._ended: set[str] = set()

    def moved(self, run: str, state: RunStatus) -> None:
        rows = self._children[run] = [link for link in all_links(state) if link.phase is None]
        waits = (state.reason == "WaitingForChildren" and rows) or (
            state.reason == "WaitingForLock" and run != self._root
        )
        (self._waiting.add if waits else self._waiting.discard)(run)
        if state.phase and state.phase.terminal:
            self._ended.add(run)

    @property
    def is_still(self) -> bool:
        """Nothing of it would happen until one is let go."""
        return bool(self.held) and self._is_still(self._root)

    def _is_still(self, run: str) -> bool:
        rows = self._children.get(run, [])
        released = [link.name for link in rows if link.want != Want.HOLD]
        if run in self.held:
            return all(name in self._ended or self._is_still(name) for name in released)
        return run in self._waiting and all(link.uid for link in rows) and all(map(self._is_still, released))
