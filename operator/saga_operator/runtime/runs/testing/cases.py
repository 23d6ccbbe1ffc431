"""The cases that are under way: whose they are, whether they are allowed, and what their testers are told."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache

from saga_operator.api import names
from saga_operator.api.base import seconds
from saga_operator.api.phases import Phase
from saga_operator.api.runs import RunStatus
from saga_operator.engine.commands import Decision
from saga_operator.engine.facts import Facts, Run
from saga_operator.kube.api import NAMESPACES, REVISIONS, RUNS, ApiError, annotation, owner_reference
from saga_operator.plan import cases
from saga_operator.plan.catalog import SAGA, Catalog, Verdict
from saga_operator.plan.model import Plan
from saga_operator.runtime.runs.current import Current, read_run
from saga_operator.runtime.runs.testing.case import Ask, Case
from saga_operator.runtime.runs.testing.plans import hurried
from saga_operator.runtime.store.queue import Key
from saga_operator.runtime.store.store import Store

Decide = Callable[[Plan | None, RunStatus, Facts], Awaitable[Decision]]
_NO_PLAN = Plan(name="", version="", steps=[])
_ROOM_POLL = 0.5


@dataclass
class UnderTest:
    """A case is only in memory. An operator that takes one over cancels it, and says that it shows nothing."""

    store: Store
    root: Run
    case: Case
    plans: set[str] = field(default_factory=set)

    async def decide(
        self, current: Current, plan: Plan | None, state: RunStatus, facts: Facts, now: datetime, decide: Decide
    ) -> tuple[Ask, Decision | None]:
        case, before = self.case, self._shown()
        if current.run.uid == self.root.uid:
            self._mind_root(current, now)
        ask = Ask(plan or _NO_PLAN, state, facts, now, lambda state, facts: decide(plan, state, facts))
        decision = await case.steer(ask)
        if decision is None:
            # A second delivery may be waiting for room.
            self.store.queue.add(current.key, _ROOM_POLL)
        self._wake(before)
        await self._tell(current, strikes=ask.strikes and decision is not None)
        return ask, decision and replace(decision, answers=decision.answers[: len(facts.actions)])

    def stored(self, ask: Ask, decision: Decision) -> None:
        before = self._shown()
        self.case.stored(ask, decision)
        self.plans |= decision.state.plans
        self._wake(before)

    def _mind_root(self, current: Current, now: datetime) -> None:
        case = self.case
        case.probed(annotation(current.obj, names.TEST_PROBED))
        deadline = current.run.created + timedelta(seconds=seconds(case.test.timeout) + 1)
        self.store.wake(current.key, deadline if now < deadline else None)
        if current.run.deleting:
            case.give_up("the run was deleted")
        elif now >= deadline:
            case.give_up(f"it had not ended after {case.test.timeout}")

    async def find(self, name: str, version: str | None, sealed_input: list[str] | None = None) -> Verdict:
        """In place of the namespace's catalog. Any version that is valid will do, active or not."""
        case, verdict = self.case, Verdict((SAGA, name, version or ""), "NotFound")
        if case.over and not case.progress.irreversible:
            return verdict
        catalog = await self.store.live_catalog(self.root.namespace)
        try:
            verdict = _overlaid(catalog, case.test.definitions or "[]").saga(name, version, sealed_input)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            case.give_up("spec.test.definitions is not a JSON list of definitions")
        if verdict.plan is None:
            case.give_up(verdict.message)
            return verdict
        return replace(verdict, reason="Ready", plan=hurried(verdict.plan, case.test, self.root.uid))

    def _shown(self) -> tuple[str, bool]:
        return self.case.progress.model_dump_json(exclude_defaults=True), self.case.over

    def _wake(self, before: tuple[str, bool]) -> None:
        if self._shown() != before:
            for name in {self.root.name, *self.case.family.held}:
                self.store.queue.add(Key(RUNS, self.root.namespace, name))

    async def _tell(self, current: Current, *, strikes: bool) -> None:
        """Before the root's own write, so that whoever sees its end has the whole of it."""
        progress = self.case.progress
        text = progress.model_copy(update={"struck": progress.struck or strikes}).model_dump_json(exclude_defaults=True)
        if current.run.uid == self.root.uid and (annotation(current.obj, names.TEST_PROGRESS) or "{}") != text:
            changes = {"metadata": {"annotations": {names.TEST_PROGRESS: text}}}
            current.obj = await self.store.runs.patch(current.obj, changes)


@lru_cache(maxsize=2)
def _overlaid(catalog: Catalog, definitions: str) -> Catalog:
    return cases.overlaid(catalog, json.loads(definitions))


class Cases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[Key, UnderTest] = {}

    async def of(self, current: Current) -> UnderTest | None:
        root = self._root(current.run)
        if root is None or root.spec.test is None:
            return None
        key = Key(RUNS, root.namespace, root.name)
        if key not in self._open or self._open[key].root.uid != root.uid:
            refusal = await self._refusal(root)
            case = Case(root.name, root.spec.saga_name, root.spec.test, allowed=not refusal)
            is_new = root is current.run and current.state.phase in (None, Phase.PENDING) and not current.state.plan
            if refusal or not is_new:
                case.give_up(refusal or "the operator was replaced meanwhile")
            self._open[key] = UnderTest(self._store, root, case)
        return self._open[key]

    def _root(self, run: Run) -> Run | None:
        """None if it is known to be no test."""
        if run.spec.parent is None:
            return run
        runs = self._store.runs
        entry = runs.entry(Key(RUNS, run.namespace, run.spec.parent.name))
        for _ in range(2 * run.spec.parent.depth):
            if entry and entry.summary.parent:
                entry = runs.entry(Key(RUNS, run.namespace, entry.summary.parent.name))
        if entry is None or not entry.summary.under_test or entry.summary.family != run.spec.parent.root_trace_id:
            return None
        if (known := self._open.get(entry.key)) and known.root.uid == entry.uid:
            return known.root
        return None if entry.summary.settled else read_run(entry.read())

    async def _refusal(self, root: Run) -> str | None:
        if not self._store.settings.allow_tests:
            return "this operator runs no tests: the chart's policies.tests is off, or it lacks --allow-tests"
        namespace = await self._store.cluster.get(NAMESPACES, None, root.namespace) or {"metadata": {}}
        if namespace["metadata"].get("labels", {}).get(names.TEST) != "true":
            label = f"kubectl label namespace {root.namespace} {names.TEST}=true"
            return f"the namespace is not labelled for tests; if nothing in it matters, run: {label}"
        return None

    async def forget(self, key: Key) -> None:
        """Once its run is settled or gone. Its plans then go with the run."""
        if (test := self._open.pop(key, None)) is None:
            return
        cluster, owners = self._store.cluster, [owner_reference(RUNS, key.name, test.root.uid)]
        for revision in test.plans:
            # One that is missed is collected like any other.
            with suppress(ApiError):
                if stored := await cluster.get(REVISIONS, key.namespace, revision):
                    await cluster.patch(REVISIONS, stored, {"metadata": {"ownerReferences": owners}})
