"""The one way for a page to learn or do anything. Each method asks for the person's rights itself.

Any method may raise UiError, ApiError or SourceError. What a handler lets through becomes an error page.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import get_args

from aiohttp import web

from saga_operator.api.actions import Verb
from saga_operator.api.names import is_name
from saga_operator.api.values import Object
from saga_operator.kube.api import ACTIONS, PODS, REVISIONS, RUNS, SAGAS, STEPS, ApiError
from saga_operator.kube.client import Client
from saga_operator.sources import starting
from saga_operator.sources.actions import Actions, Request, StoredAction
from saga_operator.ui import logs, sagas, search
from saga_operator.ui.cache import Cache, Topic
from saga_operator.ui.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    SignedOutError,
    UiError,
    UnavailableError,
)
from saga_operator.ui.history import History
from saga_operator.ui.live import LiveRuns
from saga_operator.ui.logs import Attempt, Log
from saga_operator.ui.rights import Person, Right, Rights
from saga_operator.ui.rows import Row
from saga_operator.ui.sagas import Saga
from saga_operator.ui.search import Attention, Found
from saga_operator.view.lists import Picking
from saga_operator.view.run import RunView
from saga_operator.view.source import NoSuchRunError, RunFilter, SourceError
from saga_operator.view.stored import StoredRun

_MOST_ROWS, _ANSWER_WAIT, _LONGEST_WAIT = 200, 15, 25


@dataclass(frozen=True)
class Shared:
    """What every request uses. Pages must not: it checks nothing."""

    client: Client
    cache: Cache
    live: LiveRuns
    history: History | None
    # The client's credentials are the UI's own, and people sign in. Otherwise they are the one person's.
    team: bool


@dataclass(frozen=True)
class OpenedRun:
    view: RunView
    row: Row
    # As it is stored, sealed values included.
    object: Object

    @property
    def archived(self) -> bool:
        """It is in the cluster no more, and takes no action."""
        return self.row.archived


@dataclass(frozen=True)
class Children:
    # Items by index, and other children by age.
    rows: list[Row]
    total: int


class Viewer:
    def __init__(self, shared: Shared, person: Person, signed_in: Callable[[], bool]) -> None:
        self.person = person
        # Whether to offer a form that POSTs to /auth/sign-out.
        self.can_sign_out = shared.team
        self._shared, self._cache, self._signed_in = shared, shared.cache, signed_in
        self._rights = Rights(shared.client, person, own=not shared.team)

    # Lists

    async def namespaces(self) -> list[str]:
        """Those that hold a run or a saga, or are served by name, and in which the person may list runs."""
        return await self._allowed(None, Right("list", None), archived=True)

    async def search(self, wanted: RunFilter, *, after: str | None = None, limit: int = 50) -> Found:
        """Live and archived runs as one. `wanted.key` may be a run's name, too."""
        with _as_invalid():
            _ = wanted.requirements
        before, limit = search.position(after), max(1, min(limit, _MOST_ROWS))
        where = await self._allowed(wanted.namespace, Right("list", None), archived=True)
        warnings = await self._cache.warnings(where, RUNS)
        rows = search.newest(search.fitting(self._cache.rows(where), wanted), before, limit + 1)
        if history := self._shared.history:
            try:
                rows = await history.merged(rows, wanted, where, before, limit + 1, self._cache.holds)
            except UnavailableError as error:
                warnings.append(f"Archived runs are missing: {error}")
        return Found(rows[:limit], search.cursor(rows[limit - 1]) if rows[limit:] else None, warnings)

    async def attention(self, namespace: str | None = None, *, limit: int = 50) -> Attention:
        """The runs that wait for a person, be they children, branches or items."""
        where = await self._allowed(namespace, Right("list", None))
        warnings = await self._cache.warnings(where, RUNS)
        return search.attention(self._cache.rows(where), limit, warnings)

    # One run. `uid` picks one of several that have had the name.

    async def run(
        self, namespace: str, name: str, *, uid: str | None = None, picking: Picking | None = None
    ) -> OpenedRun:
        """With its nearest descendants, if the person may list runs; and its plan, if they may read that."""
        family, plan = Right("list", namespace), Right("get", namespace, kind=REVISIONS)
        self._check(namespace, name)
        _, with_family, with_plan = await self._rights.allowed(Right("get", namespace, name), family, plan)
        live, root = self._shared.live, await self._stored(namespace, name, uid)
        if root.summary.archived and (history := self._shared.history):
            view = await history.view(root, picking or Picking())
            view = view if with_family else replace(view, child_runs={})
            view = view if with_plan else _without_plans(view)
        else:
            below = await live.descendants(root, picking or Picking()) if with_family else {}
            view = root.view(await live.plans(namespace, (root, *below.values())) if with_plan else {}, below)
        return OpenedRun(view, replace(Row.of(root.object), run=root.summary), root.object)

    async def ancestors(self, run: RunView) -> list[RunView]:
        """Nearest first, for as far as they are there and the person may read them."""
        found: list[RunView] = []
        with suppress(ForbiddenError, NotFoundError, NoSuchRunError, UnavailableError):
            while (parent := run.spec.parent) and all(one.uid != parent.uid for one in found):
                run = (await self.run(run.namespace, parent.name, uid=parent.uid)).view
                found.append(run)
        return found

    async def children(
        self, namespace: str, name: str, *, uid: str | None = None, start: int = 0, limit: int = 50
    ) -> Children:
        """Its own children that still exist. A `for_each`'s items are the children of its list's run."""
        await self._allowed(namespace, Right("list", None))
        parent, start, limit = await self._stored(namespace, name, uid), max(0, start), max(1, min(limit, _MOST_ROWS))
        if parent.summary.archived and (history := self._shared.history):
            return Children(*await history.children(parent, start, limit))
        await self._cache.warnings([namespace], RUNS)
        rows = [row for row in self._cache.rows([namespace]) if row.parent_uid == parent.summary.uid]
        rows.sort(
            key=lambda row: (int(row.item_id or 0) if row.run.part == "item" else 0, row.run.created, row.run.name)
        )
        return Children(rows[start:][:limit], len(rows))

    async def may_read_logs(self, namespace: str) -> bool:
        return await self._rights.may(_logs(namespace))

    async def attempts(self, namespace: str, name: str, *, uid: str | None = None) -> list[Attempt]:
        """The run's own attempts that have a log, as they ran. While the archive is away, only those with a pod."""
        return (await self._attempts(namespace, name, uid))[0]

    async def log(self, namespace: str, name: str, attempt: str, *, uid: str | None = None, lines: int = 500) -> Log:
        """Its last lines. To follow it, ask again until `attempt.ended`."""
        found, trouble = await self._attempts(namespace, name, uid)
        lines = max(1, min(lines, logs.MOST_LINES))
        for one in found:
            if one.id == attempt and one.archived and (history := self._shared.history):
                return await history.log(namespace, one, lines)
            if one.id == attempt:
                return await logs.tail(self._shared.client, namespace, one, lines)
        raise trouble or NotFoundError(f"run {name} has no such log; its pod may have been removed")

    async def _attempts(self, namespace: str, name: str, uid: str | None) -> tuple[list[Attempt], UiError | None]:
        run, trouble = await self._stored(namespace, name, uid, _logs(namespace)), None
        found = await logs.attempts(self._shared.client, namespace, run.summary.uid)
        if history := self._shared.history:
            try:
                found = [*await history.attempts(namespace, run.summary.uid), *found]
            except UnavailableError as error:
                trouble = error
        return logs.in_order({one.id: one for one in found}.values(), run.status), trouble

    # Actions

    async def verbs(self, namespace: str, name: str, among: Collection[Verb] = get_args(Verb)) -> frozenset[Verb]:
        """What the person may ask of the run; each of `among` costs a review. `RunView.offers` says what it takes."""
        self._check(namespace, name)
        needed = Right("get", namespace, name), Right("create", namespace, kind=ACTIONS)
        reads, creates, *each = await self._rights.allowed(*needed, *(Right(verb, namespace, name) for verb in among))
        return frozenset(verb for verb, allowed in zip(among, each, strict=True) if allowed and reads and creates)

    async def act(self, namespace: str, name: str, request: Request, *, uid: str, stop: int) -> StoredAction:
        """`uid` and `stop` are those that the page showed. Without an `answer` yet, it may still be applied."""
        if request.action not in get_args(Verb):
            raise InvalidError(f"there is no action {request.action[:40]!r}")
        needed = Right(request.action, namespace, name), Right("create", namespace, kind=ACTIONS)
        run = (await self._stored(namespace, name, None, *needed)).summary
        if run.archived:
            raise ConflictError(f"{name} is in the archive, and no longer in the cluster; nothing was done")
        if run.uid != uid:
            raise ConflictError(f"{name} is now another run than the page showed; nothing was done")
        actions = Actions(self._shared.client, namespace, self.person.name)
        sent = await actions.send(replace(run, stop=stop), request)
        # It has been stored, so no failure from here on may be told as if nothing had happened.
        with suppress(TimeoutError, ApiError, SourceError):
            async with asyncio.timeout(_ANSWER_WAIT):
                return await actions.answered(sent)
        return sent

    # Sagas

    async def sagas(self, namespace: str | None = None) -> list[Saga]:
        """One version of each, by namespace and name."""
        where = await self._allowed(namespace, Right("list", None, kind=SAGAS))
        await self._cache.warnings(where, SAGAS)
        catalogs = {one: self._cache.catalog(one) for one in where}
        named = {(one, key[1]) for one in where for key in catalogs[one].objects if key[0] == SAGAS.name}
        return [saga for one, name in sorted(named) if (saga := sagas.find(one, catalogs[one], name))]

    async def saga(self, namespace: str, name: str, version: str | None = None) -> Saga:
        self._check(namespace)
        # Its plan holds the catalog steps that it uses.
        await self._rights.require(Right("list", namespace, kind=SAGAS), Right("list", namespace, kind=STEPS))
        await self._cache.warnings([namespace], SAGAS, STEPS)
        if saga := sagas.find(namespace, self._cache.catalog(namespace), name, version):
            return saga
        raise NotFoundError(f"no saga {name!r}{f' of version {version}' if version else ''} in namespace {namespace}")

    async def may_start(self, namespace: str) -> bool:
        return await self._rights.may(Right("create", namespace))

    async def start(
        self,
        namespace: str,
        saga: str,
        given: Object,
        *,
        version: str | None = None,
        name: str | None = None,
        labels: dict[str, str] | None = None,
    ) -> Row:
        chosen = await self.saga(namespace, saga, version)
        await self._rights.require(Right("create", namespace))
        with _as_invalid():
            run = starting.new_run(chosen.definition, namespace, given, name=name, labels=labels)
        return Row.of((await starting.start(self._shared.client, run, self.person.name)).object)

    # Changes. With a `name`, to that run's family; without, to the runs and sagas of one namespace or of all.

    async def version(self, namespace: str | None = None, name: str | None = None) -> str:
        """Take it before reading what the page shows. Every replica gives the same."""
        return self._cache.version(await self._topics(namespace, name))

    async def changed(
        self, version: str, timeout: float, namespace: str | None = None, name: str | None = None
    ) -> None:
        """Returns after a change, or at `timeout`. From then on, every right is asked for again."""
        topics = await self._topics(namespace, name)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(timeout, _LONGEST_WAIT)):
                await self._cache.changed(topics, version)
        self._rights.forget()
        if not self._signed_in():
            raise SignedOutError("your session has ended; sign in again")

    async def _topics(self, namespace: str | None, name: str | None) -> set[Topic]:
        if not (namespace and name):
            return {(one, "") for one in await self._allowed(namespace, Right("list", None))}
        self._check(namespace, name)
        await self._rights.require(Right("get", namespace, name))
        row = self._cache.row(namespace, name)
        return {(namespace, row.family if row else "")}

    def _check(self, namespace: str, *names: str) -> None:
        """An empty name would ask about every object, and a dot would lead elsewhere in a URL."""
        if not all(map(is_name, (namespace, *names))):
            raise NotFoundError("a name holds only lower-case letters, digits, - and .")
        if not self._cache.serves(namespace):
            raise NotFoundError(f"namespace {namespace} is not served here")

    async def _allowed(self, namespace: str | None, right: Right, *, archived: bool = False) -> list[str]:
        """The namespaces in which the person has the right. In one that is named, they must."""
        if namespace:
            self._check(namespace)
            await self._rights.require(replace(right, namespace=namespace))
            return [namespace]
        held = await self._cache.namespaces()
        if archived and (history := self._shared.history):
            with suppress(UnavailableError):
                held.update(filter(self._cache.serves, await history.namespaces()))
        known = sorted(held)
        if await self._rights.may(right):
            return known
        answers = await self._rights.allowed(*(replace(right, namespace=one) for one in known))
        return [one for one, allowed in zip(known, answers, strict=True) if allowed]

    async def _stored(self, namespace: str, name: str, uid: str | None, *also: Right) -> StoredRun:
        self._check(namespace, name)
        await self._rights.require(Right("get", namespace, name), *also)
        found = await self._shared.live.get(namespace, name)
        if found and uid in (None, found.summary.uid):
            return found
        if (history := self._shared.history) and (found := await history.stored(namespace, name, uid)):
            return found
        if not history:
            why = "if it was archived, this UI cannot show it, since `saga ui` was given no archive"
            raise NotFoundError(f"{NoSuchRunError(namespace, name)}; {why}")
        raise NoSuchRunError(namespace, name)


VIEWER = web.RequestKey("viewer", Viewer)


def viewer_of(request: web.Request) -> Viewer:
    """Every request that reaches a page has one. An error page may have none: `request.get(VIEWER)`."""
    return request[VIEWER]


def _without_plans(run: RunView) -> RunView:
    return replace(run, plan=None, child_runs={uid: _without_plans(child) for uid, child in run.child_runs.items()})


def _logs(namespace: str) -> Right:
    return Right("get", namespace, kind=PODS, subresource="log")


@contextmanager
def _as_invalid() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise InvalidError(str(error)) from None
