"""What pages are given, under the chart's role for the UI and with no admission policy to fall back on."""

import asyncio
import inspect
import threading
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from saga_operator.archive.database import Database
from saga_operator.archive.writing import StepLog
from saga_operator.kube.api import ACTIONS, REVISIONS, RUNS
from saga_operator.kube.client import Client
from saga_operator.kube.connection import Connection
from saga_operator.sources.actions import Answer, Request
from saga_operator.sources.archive import ArchiveSource
from saga_operator.ui import history, live
from saga_operator.ui.cache import Cache
from saga_operator.ui.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    SignedOutError,
    UnavailableError,
)
from saga_operator.ui.live import LiveRuns
from saga_operator.ui.rights import Person
from saga_operator.ui.viewer import Shared, Viewer
from saga_operator.view.source import NoSuchRunError, RunFilter
from tests.support import archives
from tests.support.lab import eventually, rule, unique
from tests.support.postgres import postgres
from tests.support.proxy import Proxy
from tests.support.ui_server import Installed
from tests.unit.engine.harness import parent

SIGN = {"id": "sign", "kind": "approval", "timeout": "1h"}
LOGS = rule("pods/log", "get")
APPROVE = Request("approve")


class Ui:
    """Its shared parts, on a loop of their own."""

    def __init__(self, installed, proxy, database):
        self.installed, self.lab, self.proxy, self.database = installed, installed.lab, proxy, database
        self.namespace, self.dsn = self.lab.namespace, database.database()
        archives.store(self.dsn)
        self.loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.do(self._start())

    async def _start(self):
        enter = self._stack.enter_async_context
        client = await enter(Client(await Connection.load(str(self.proxy.kubeconfig(self.installed.kubeconfig)))))
        await enter((cache := Cache(client, [self.namespace])).running())
        kept = history.History(ArchiveSource(await enter(Database(self.dsn))))
        self.shared = Shared(client, cache, LiveRuns(client, cache), kept, team=True)

    def close(self):
        self.do(self._stack.aclose())
        self.loop.call_soon_threadsafe(self.loop.stop)

    def begin(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def do(self, work):
        return self.begin(work).result(120)

    def person(self, *roles):
        return As(self, name := unique("oidc:ada"), self.installed.grant(name, *roles))

    def waiting(self):
        run = self.lab.start(saga := self.lab.saga(SIGN, self.lab.http_step("ship")))
        self.lab.until(run, reason="AwaitingApproval")
        eventually(lambda: (row := self.shared.cache.row(self.namespace, run)) and row.needs)
        return saga, run, {"uid": self.lab.get(run)["metadata"]["uid"], "stop": self.lab.status(run)["stop"]}

    def archived(self, name, **fields):
        archives.store(self.dsn, run := archives.settled(name, **{"namespace": self.namespace} | fields))
        return run["metadata"]["uid"]


class As:
    """Each call is a request of that person's."""

    def __init__(self, ui, name, revoke):
        self.ui, self.name, self.revoke = ui, name, revoke

    def viewer(self, signed_in=lambda: True):
        return Viewer(self.ui.shared, Person(self.name), signed_in)

    def __getattr__(self, method):
        return lambda *args, **options: self.ui.do(getattr(self.viewer(), method)(*args, **options))


@pytest.fixture(scope="module")
def _ui(_shared_lab):
    with (
        Installed(_shared_lab, policies=False) as installed,
        closing(Proxy(_shared_lab.admin.cluster)) as proxy,
        postgres() as database,
        closing(Ui(installed, proxy, database)) as ui,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(history, "_PATIENCE", 60)
        yield ui


@pytest.fixture
def ui(_ui, lab):
    return _ui


def names(found):
    return [row.run.name for row in found.rows]


def test_someone_without_rights_sees_and_does_nothing(ui):
    (saga, run, shown), ns = ui.waiting(), ui.namespace
    ui.archived(old := unique("old"), saga=saga)
    member, stranger = ui.person("viewer"), ui.person()
    # Whatever can be cached now is.
    assert names(member.search(RunFilter(saga=saga))) == [run, old]
    assert [member.run(ns, name).archived for name in (run, old)] == [False, True]
    assert member.saga(ns, saga).plan
    waiting = member.run(ns, run).view
    child = replace(waiting, spec=waiting.spec.model_copy(update={"parent": parent(name=run, uid=waiting.uid)}))
    assert [one.name for one in member.ancestors(child)] == [run]

    empty = {
        "ancestors": stranger.ancestors(child),
        "namespaces": stranger.namespaces(),
        "search": stranger.search(RunFilter()).rows,
        "attention": stranger.attention().approvals or stranger.attention().phases,
        "sagas": stranger.sagas(),
        "verbs": stranger.verbs(ns, run),
        "may_start": stranger.may_start(ns),
        "may_read_logs": stranger.may_read_logs(ns),
    }
    assert not any(empty.values()), empty
    refused = [("search", RunFilter(ns)), ("attention", ns), ("sagas", ns), ("saga", ns, saga), ("start", ns, saga, {})]
    for name in (run, old, "absent"):
        refused += [(method, ns, name) for method in ("run", "children", "attempts", "version")]
        refused += [("log", ns, name, "pod"), ("changed", "", 1, ns, name), ("act", ns, name, APPROVE)]
    for method, *arguments in refused:
        with pytest.raises(ForbiddenError, match=f"{stranger.name} may not"):
            getattr(stranger, method)(*arguments, **shown if method == "act" else {})
    public = {name for name, _ in inspect.getmembers(Viewer, inspect.isfunction) if not name.startswith("_")}
    assert public == {*empty, *(method for method, *_ in refused)}
    assert not [one for one in ui.lab.list(ACTIONS) if one["spec"]["run"] == run]
    assert [one["metadata"]["name"] for one in ui.lab.list(RUNS) if one["spec"]["saga_name"] == saga] == [run]


def test_a_right_to_one_run_opens_no_other(ui):
    (_, run, _), ns = ui.waiting(), ui.namespace
    other = ui.archived(unique("other"))
    ui.archived(elsewhere := unique("elsewhere"), namespace="unserved")
    one = ui.person(rule("sagaruns", "get", "sagaoperator.dev", resourceNames=[run]))
    assert one.run(ns, run).view.plan is None
    with pytest.raises(NoSuchRunError):
        one.run(ns, run, uid=other)
    for name in ("", "..", f"{run}/status"):
        with pytest.raises(NotFoundError):
            one.run(ns, name)
    everywhere = Viewer(ui.shared, Person("root", ("system:masters",)), lambda: True)
    assert ui.do(everywhere.search(RunFilter(key=elsewhere))).rows == []
    with pytest.raises(NotFoundError, match="not served"):
        ui.do(everywhere.run("unserved", elsewhere))


def test_an_action_takes_its_verb_and_the_stop_that_the_page_showed(ui):
    (saga, run, shown), ns = ui.waiting(), ui.namespace
    runner, approver = ui.person("runner"), ui.person("approver")
    assert approver.verbs(ns, run) == {"approve", "reject"}
    assert run in [need.row.run.name for need in approver.attention(limit=1000).approvals]
    with pytest.raises(ForbiddenError, match="may not approve"):
        runner.act(ns, run, APPROVE, **shown)
    with pytest.raises(ForbiddenError, match="may not create sagaruns"):
        approver.start(ns, saga, {})
    with pytest.raises(ConflictError):
        approver.act(ns, run, APPROVE, **shown | {"uid": "another"})

    def answer(**pinned):
        sent = approver.act(ns, run, APPROVE, **pinned)
        return sent.answer or eventually(lambda: type(sent)(ui.lab.get(sent.name, ACTIONS)).answer)

    assert answer(**shown | {"stop": shown["stop"] - 1}) == Answer.REFUSED
    assert ui.lab.ledger.effects(run) == []
    assert answer(**shown) == Answer.APPLIED
    assert [action["by"] for action in ui.lab.end(run)["actions"]] == [approver.name]
    assert ui.lab.ledger.effects(run) == ["ship"]
    assert runner.start(ns, saga, {}).run.started_by == runner.name
    with pytest.raises(InvalidError, match="over 256,000 bytes"):
        runner.start(ns, saga, {"a": "b" * 300_000})


def test_live_and_archived_runs_are_one_list(ui):
    saga, ns, person = unique("saga"), ui.namespace, ui.person("viewer")
    held = [ui.lab.get(ui.lab.start(saga)) for _ in range(3)]
    copies = [archives.settled(one["metadata"]["name"], ns, saga, "COMPENSATED") for one in held]
    for copy, one in zip(copies, held, strict=True):
        copy["metadata"] |= {field: one["metadata"][field] for field in ("uid", "creationTimestamp")}
    old = [archives.settled(f"old-{saga}-{index}", ns, saga, "COMPENSATED", second=index // 2) for index in range(5)]
    old.append(namesake := archives.settled(held[0]["metadata"]["name"], ns, saga, "COMPENSATED"))
    archives.store(ui.dsn, *copies, *old)
    eventually(lambda: all(ui.shared.cache.row(ns, one["metadata"]["name"]) for one in held))

    def paged(**wanted):
        after, found = None, []
        while True:
            page = person.search(RunFilter(saga=saga, **wanted), after=after, limit=2)
            found += [(row.run.uid, row.archived) for row in page.rows]
            if not (after := page.next):
                return found

    def newest_first(runs, archived):
        places = sorted(((one["metadata"]["creationTimestamp"], one["metadata"]["uid"]) for one in runs), reverse=True)
        return [(uid, archived) for _, uid in places]

    assert paged() == newest_first(held, False) + newest_first(old, True)
    assert paged(phases=frozenset({"COMPENSATED"})) == newest_first(old, True)
    name = namesake["metadata"]["name"]
    assert [person.run(ns, name, uid=uid).archived for uid in (None, namesake["metadata"]["uid"])] == [False, True]
    for wrong in ({"wanted": RunFilter(labels="a b")}, {"wanted": RunFilter(), "after": "x"}):
        with pytest.raises(InvalidError):
            person.search(**wrong)


def test_a_list_is_read_in_part_and_paged_whether_live_or_archived(ui):
    lab, ns, person = ui.lab, ui.namespace, ui.person("viewer")
    each = {"id": "each", "kind": "for_each", "items": {"from": "$.input.items"}, "parallelism": 7, "steps": [SIGN]}
    saga = lab.saga(each)
    run = lab.start(saga, {"items": list(range(7))})

    def needs():
        found = person.attention(limit=1000).approvals
        return [need for need in found if need.root and need.root.run.name == run]

    eventually(lambda: [need.more for need in needs()] == [0, 0, 0, 0, 2], needs)
    (listed,) = person.children(ns, run).rows
    eventually(lambda: all("uid" in link for link in lab.status(listed.run.name)["steps"][0]["children"]))

    def seen(run, listed):
        page = person.children(ns, listed, start=5, limit=3)
        (below,) = person.run(ns, run).view.child_runs.values()
        return [row.item_id for row in page.rows], page.total, len(below.child_runs), below.plan is not None

    assert seen(run, listed.run.name) == (["5", "6"], 7, 5, True)
    family = [one for one in lab.list(RUNS) if one["spec"]["saga_name"] == saga]
    plans = {lab.status(name)["plan"] for name in (run, listed.run.name)}
    archives.store(ui.dsn, *family, *(lab.get(plan, REVISIONS) for plan in plans))
    lab.operator.kill()
    for one in family:
        lab.patch(RUNS, one["metadata"]["name"], {"metadata": {"finalizers": []}})
    for one in family:
        lab.delete(one["metadata"]["name"])
    assert person.run(ns, run).archived
    assert seen(run, listed.run.name) == (["5", "6"], 7, 5, True)
    with pytest.raises(ConflictError, match="in the archive"):
        ui.person("runner").act(ns, run, Request("cancel"), uid=listed.parent_uid, stop=0)


def test_of_more_children_than_a_page_reads_the_one_that_needs_a_person_is_read(ui, monkeypatch):
    monkeypatch.setattr(live, "_MOST", 1)
    branches = {"a": [ui.lab.http_step("ship")], "b": [SIGN]}
    run = ui.lab.start(ui.lab.saga({"id": "both", "kind": "parallel", "branches": branches}))
    person = ui.person("viewer")

    def read():
        children = person.run(ui.namespace, run).view.child_runs.values()
        return [(child.spec.parent.item_id, child.approval is not None) for child in children]

    eventually(lambda: read() == [("b", True)], read)


def test_a_log_takes_the_right_to_pod_logs_whether_live_or_archived(ui):
    lab, ns = ui.lab, ui.namespace
    run = lab.start(lab.saga(lab.job_step("count", "seq 5")))
    uid = ui.archived(old := unique("old"))
    pod = (archives.settled("a")["metadata"]["uid"], ns, "gone", uid, datetime.now(UTC), "count", 0, "forward", 1)
    archives.store(ui.dsn, StepLog(*pod, log=b"1\n2\n3\n4\n5\n"))
    viewer, reader = ui.person("viewer"), ui.person("viewer", LOGS)
    lab.end(run)
    for name in (run, old):
        (attempt,) = eventually(lambda name=name: reader.attempts(ns, name))
        tail, whole = (reader.log(ns, name, attempt.id, lines=lines) for lines in (2, 5))
        assert (tail.text, tail.cut, whole.text, whole.cut) == ("4\n5\n", True, "1\n2\n3\n4\n5\n", False)
        with pytest.raises(ForbiddenError, match="may not get pods/log"):
            viewer.log(ns, name, attempt.id)
    with pytest.raises(NotFoundError):
        reader.log(ns, run, "gone")


def test_open_pages_share_one_watch_and_ask_for_rights_again_at_each_change(ui):
    (_, run, _), ns = ui.waiting(), ui.namespace
    stays, goes = ui.person("viewer"), ui.person("viewer")
    version, signed_in = stays.version(ns, run), [True]

    async def page(viewer):
        while await viewer.version(ns, run) == version:
            await viewer.changed(version, 25, ns, run)
        return (await viewer.run(ns, run)).view.status.actions

    viewers = [goes.viewer(), stays.viewer(lambda: signed_in[0]), *(stays.viewer() for _ in range(48))]
    revoked, expired, *pages = (ui.begin(page(viewer)) for viewer in viewers)
    eventually(lambda: len(ui.shared.cache._listeners) == 50)
    eventually(lambda: len(ui.proxy.watching("sagaruns")) == 1)
    goes.revoke()
    signed_in[0] = False
    ui.lab.act(run, "approve")
    assert all(one.result(120) for one in pages)
    assert (type(revoked.exception(120)), type(expired.exception(120))) == (ForbiddenError, SignedOutError)


def test_nothing_is_shown_while_rights_cannot_be_checked_and_the_cache_catches_up(ui):
    (saga, run, _), ns, person = ui.waiting(), ui.namespace, ui.person("viewer")
    gone = ui.lab.start(unique("absent"))
    eventually(lambda: ui.shared.cache.row(ns, gone))
    ui.proxy.intercept = lambda request: 500 if request.plural == "sagaruns" else None
    try:
        eventually(lambda: ui.proxy.fail_watches("sagaruns"))
        (warning,) = eventually(lambda: person.search(RunFilter()).warnings)
        assert "may be out of date" in warning
        ui.proxy.cut()
        for ask in (lambda: person.search(RunFilter()), lambda: person.run(ns, run), lambda: person.saga(ns, saga)):
            with pytest.raises(UnavailableError, match="rights cannot be checked"):
                ask()
        ui.lab.delete(gone)
        eventually(lambda: not ui.lab.get(gone))
        later = ui.lab.start(saga)
    finally:
        ui.proxy.intercept = lambda request: None
        ui.proxy.mend()
    eventually(lambda: not person.search(RunFilter()).warnings)
    assert (set(names(person.search(RunFilter(saga=saga)))), names(person.search(RunFilter(key=gone)))) == (
        {run, later},
        [],
    )


def test_while_the_archive_is_away_live_runs_are_shown_and_no_run_is_said_to_be_absent(ui):
    (saga, run, _), ns, person = ui.waiting(), ui.namespace, ui.person("viewer")
    ui.archived(old := unique("old"), saga=saga)
    with ui.database.away():
        found = person.search(RunFilter(saga=saga))
        assert (names(found), "Archived runs are missing" in found.warnings[0]) == ([run], True)
        assert person.run(ns, run).view.plan
        with pytest.raises(UnavailableError, match="the archive is away"):
            person.run(ns, old)
    assert names(person.search(RunFilter(saga=saga))) == [run, old]
