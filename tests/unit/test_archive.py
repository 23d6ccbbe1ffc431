"""The archive's tables and its searches, on real PostgreSQL."""

import asyncio
import json
import os
import random
import sys
from dataclasses import replace
from datetime import timedelta
from itertools import product
from uuid import uuid4

import pytest

from saga_operator.api import names
from saga_operator.api.phases import Phase
from saga_operator.archive import schema, search, step_logs
from saga_operator.archive.database import Database
from saga_operator.archive.schema import ArchiveError
from saga_operator.archive.writing import StepLog
from saga_operator.cli.verbs import list as list_verb
from saga_operator.kube.api import ApiError
from saga_operator.view.source import NoSuchRunError, RunFilter, SourceError
from saga_operator.view.stored import StoredRun
from tests.support.archives import FIRST, NAMESPACES, fill, read, settled, store, within
from tests.support.lab import ROOT
from tests.support.postgres import dump, postgres, sql

# The long form is 1000000.
MANY = int(os.environ.get("ARCHIVED_RUNS", 10_000))
DUMPS = sorted(ROOT.glob("tests/stored/archive-*.sql"))


@pytest.fixture(scope="module")
def server():
    with postgres() as found:
        yield found


@pytest.fixture
def dsn(server):
    return server.database()


def names_of(dsn, *args, **options):
    return [run.name for run in read(dsn, lambda source: source.search(*args, **options))]


def migrate(dsn):
    within(dsn, Database.migrate)


# The schema


def test_replicas_that_start_together_make_one_schema(dsn):
    async def replica():
        async with Database(dsn) as database:
            await database.migrate()
            return database.identity

    async def together():
        return await asyncio.gather(*(replica() for _ in range(6)))

    (identity,) = set(asyncio.run(together()))
    assert sql(dsn, "select version, id from saga_archive") == [(str(len(schema.MIGRATIONS)), identity)]


def test_a_migration_that_fails_changes_nothing_and_the_next_goes_on(dsn, monkeypatch):
    store(dsn, settled("a"))
    released = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, "alter table saga_runs add later text", "select 1/0"])
    with pytest.raises(ArchiveError, match="division by zero"):
        migrate(dsn)
    assert sql(dsn, "select version from saga_archive") == [(str(len(released)),)]
    with pytest.raises(ArchiveError, match=f"still at version {len(released)}"):
        names_of(dsn, RunFilter())
    schema.MIGRATIONS.pop()
    migrate(dsn)
    assert (sql(dsn, "select name, later from saga_runs"), names_of(dsn, RunFilter())) == ([("a", "")], ["a"])


def test_a_newer_schema_is_left_untouched_even_by_one_who_was_connected(dsn):
    async def work(database):
        await database.migrate()
        sql(dsn, "update saga_archive set version = 99")
        for use in (database.migrate, database.transaction().__aenter__):
            with pytest.raises(ArchiveError, match=r"has version 99.*upgrade saga"):
                await use()

    within(dsn, work)
    assert sql(dsn, "select version from saga_archive") == [("99",)]


def test_a_reader_makes_no_tables(dsn):
    with pytest.raises(ArchiveError, match="holds no archive"):
        names_of(dsn, RunFilter())
    assert sql(dsn, "select tablename from pg_tables where schemaname = 'public'") == []


@pytest.mark.parametrize("file", DUMPS, ids=lambda file: file.stem)
def test_what_a_release_stored_is_migrated_found_and_opened(server, dsn, file):
    sql(dsn, file.read_text())
    migrate(dsn)
    migrate(fresh := server.database())
    assert dump(dsn, "--schema-only") == dump(fresh, "--schema-only"), "a migration that was released has changed"

    async def check(source):
        runs = [run async for run in source.each(RunFilter())]
        assert [(str(len(runs)),)] == sql(dsn, "select count(*) from saga_runs")
        children, logs = 0, []
        for run in (one.summary for one in runs):
            labels = ",".join(f"{name}={value}" for name, value in run.labels.items())
            for wanted in ({"key": run.key}, {"key": run.saga_id}, {"trace_id": run.trace_id}, {"labels": labels}):
                assert run in await source.search(RunFilter(run.namespace, run.saga, {run.phase}, **wanted))
            view = await source.run(run.namespace, run.name)
            assert view.plan and view.steps and view.summary == run
            children += len(view.child_runs)
            logs += [
                await source.log(run.namespace, one.pod.uid) for one in await source.logs(run.namespace, [run.uid])
            ]
        assert children >= 2 and logs == [b"a\0\xff\n"]

    read(dsn, check)


def test_every_version_has_a_recording():
    assert [file.stem for file in DUMPS] == [f"archive-{number + 1}" for number in range(len(schema.MIGRATIONS))]


# Connecting


@pytest.mark.parametrize(
    ("address", "why"),
    [
        ("postgresql://saga:hunter2@{at}/postgres", "password authentication failed"),
        ("postgresql://{at}/postgres?user=hunter2&password=hunter2", "password authentication failed"),
        ("postgresql://saga:x@hunter2@{at}/postgres", "percent-encoded"),
        ("postgresql://saga:hunter2/x@{at}/postgres", "percent-encoded"),
        ("postgresql://saga:x?hunter2@{at}/postgres", "percent-encoded"),
        ("postgresql://saga:hunter2", "is not of the form"),
        ("postgresql://saga:x@{at}/postgres?hunter2", "is not of the form"),
        ("postgresql://saga:x@{at}/postgres?sslmode=hunter2", "is not of the form"),
        ("user=saga password=hunter2", "is not of the form"),
        ("", "is not of the form"),
    ],
)
def test_no_error_shows_the_password(server, address, why):
    with pytest.raises(ArchiveError, match=why) as caught:
        migrate(address.format(at=f"127.0.0.1:{server.port}"))
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is None and (caught.value.__suppress_context__ or not caught.value.__context__)


def test_it_connects_again_after_an_outage(server, dsn):
    async def work(database):
        await database.migrate()
        with server.away():
            for _ in range(2):
                with pytest.raises(ArchiveError, match="cannot use the archive"):
                    await database.migrate()
        await database.migrate()

    within(dsn, work)


def test_a_database_that_does_not_answer_is_given_up_on(dsn, monkeypatch):
    monkeypatch.setattr("saga_operator.archive.database._TO_ANSWER", 2)

    async def work(database):
        await database.migrate()
        async with database.transaction() as session:
            await session.execute("lock table saga_archive")
            with pytest.raises(ArchiveError, match="no answer in time"):
                await database.migrate()
        await database.migrate()

    within(dsn, work)


def test_one_that_can_only_be_read_does_for_a_reader_and_not_for_an_operator(dsn):
    store(dsn, settled("a"))
    standby = f"{dsn}?default_transaction_read_only=on"
    assert names_of(standby, RunFilter()) == ["a"]
    with pytest.raises(ArchiveError, match="read-only"):
        migrate(standby)


def test_without_asyncpg_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(ArchiveError, match="its extra `archive`"):
        Database("postgresql://")


# Storing


def test_any_text_and_any_bytes_come_back_as_they_were(dsn):
    text = "a\0b \U0001f600 '; drop table saga_runs; -- \\u0000 %s $1"
    run = settled("a", key=text, message=text, output={text: [text, None, 2**63, 1e300]})
    log = StepLog(str(uuid4()), "shop", "pod", run["metadata"]["uid"], FIRST, "s", 0, "undo", 2, log=bytes(range(256)))
    store(dsn, run, log, log)
    assert read(dsn, lambda source: source.stored("shop", "a")).object["status"] == run["status"]
    assert [one.message for one in read(dsn, lambda source: source.search(RunFilter(key=text)))] == [text]
    (listed,) = read(dsn, lambda source: source.logs("shop", [log.run_uid]))
    assert (listed.pod.step, listed.pod.direction, listed.pod.attempt) == ("s", "undo", 2)
    assert read(dsn, lambda source: source.log("shop", log.pod_uid)) == bytes(range(256))
    assert read(dsn, lambda source: source.logs("other", [log.run_uid])) == []
    assert read(dsn, lambda source: source.log("other", log.pod_uid)) == b""
    assert names_of(dsn, RunFilter(text, text), [text]) == []
    for namespace, name, uid in (("shop", text, None), ("shop", "a", text), ("other", "a", log.run_uid)):
        with pytest.raises(NoSuchRunError):
            read(dsn, lambda source, asked=(namespace, name, uid): source.run(*asked))


def test_a_later_state_takes_the_place_of_an_earlier_and_never_the_other_way(dsn):
    first = settled("a", labels={"tier": "gold"})
    undone = json.loads(json.dumps(first))
    undone["metadata"] |= {"resourceVersion": "2", "labels": {"tier": "free"}}
    undone["status"] |= {"phase": "COMPENSATED", "updated_at": "2030-01-01T00:00:00Z"}
    store(dsn, first, undone, first)
    assert [run.phase for run in read(dsn, lambda source: source.search(RunFilter()))] == [Phase.COMPENSATED]
    assert names_of(dsn, RunFilter(labels="tier=gold")) == names_of(dsn, RunFilter(phases={Phase.COMPLETED})) == []


def test_a_name_that_was_used_again_gives_the_last_run_and_a_uid_any(dsn):
    first, second = settled("a"), settled("a", second=1)
    store(dsn, second, first)
    assert read(dsn, lambda source: source.run("shop", "a")).uid == second["metadata"]["uid"]
    view = read(dsn, lambda source: source.run("shop", "a", first["metadata"]["uid"]))
    assert (view.uid, view.archived, view.offers) == (first["metadata"]["uid"], True, [])


@pytest.mark.parametrize(("status", "last_try"), [(404, False), (400, False), (500, True), (500, False), (403, False)])
def test_a_log_is_given_up_only_when_it_is_gone_or_on_the_last_try(monkeypatch, status, last_try):
    async def refuse(*_):
        raise ApiError(status, "no\0")

    monkeypatch.setattr(step_logs, "log_end", refuse)
    labels = {names.RUN_UID: "r", names.STEP: "s", names.ITERATION: "0", names.DIRECTION: "undo", names.ATTEMPT: "1"}
    pod = {"metadata": {"uid": "u", "namespace": "n", "name": "p", "labels": labels}, "spec": {}}
    copying = step_logs.copy_of(None, pod, FIRST, last_try=last_try)
    if last_try or status in (400, 404):
        assert asyncio.run(copying).missing == "it could not be read for the archive: no?"
    else:
        with pytest.raises(ApiError):
            asyncio.run(copying)


# Searching

SELECTORS = (
    None,
    "a=1",
    "a!=1",
    "a",
    "!a",
    "a in (1,2),b=1",
    "a notin (1,2),b!=2",
    "a=1,a=2",
    "c=1",
    "c!=1",
    "d=1",
    "d!=1,b!=3",
    "e=1",
)


def test_pages_hold_just_the_runs_that_fit_in_order(dsn):
    draw, runs = random.Random(1), []
    for number in range(200):
        labels = {name: draw.choice("123") for name in "ab" if draw.random() < 0.7} | {"c": "1", "d": str(number % 40)}
        choices = map(draw.choice, (("n1", "n2", "n3"), ("s1", "s2"), ("COMPLETED", "COMPENSATED")))
        runs.append(settled(f"r{number}", *choices, draw.randrange(30), labels, draw.choice((None, "k", "s1:k", "r7"))))
        if number % 5 == 0:
            runs[-1]["spec"]["parent"] = {"name": "p", "trace_id": "t", "part": "item"}
    store(dsn, *runs)
    rows = sorted((StoredRun(run, True).summary for run in runs), key=lambda run: (run.created, run.uid), reverse=True)
    times = {"since": FIRST + timedelta(seconds=5), "until": FIRST + timedelta(seconds=20)}
    others = [{}, {"namespace": "n1", "saga": "s2"}, {"phases": {Phase.COMPLETED}, "parts": False}, times]
    others += [{"key": key} for key in ("k", "s1:k", "r7")] + [{"parent_trace_id": "t"}, {"trace_id": rows[9].trace_id}]

    async def check(source):
        for labels, other in product(SELECTORS, others):
            wanted, found, before = RunFilter(labels=labels, **other), [], None
            among, limit = draw.choice((None, None, ["n1", "n3"])), draw.choice((5, 20))
            while page := await source.search(wanted, among, before, limit):
                found, before = found + page, (page[-1].created, page[-1].uid)
            assert found == [run for run in rows if wanted.fits(run) and (not among or run.namespace in among)], wanted
        assert [run.summary async for run in source.each(RunFilter())] == rows
        assert await source.search(RunFilter(), []) == []
        assert (await source.namespaces(), await source.sagas(["n1"])) == (["n1", "n2", "n3"], ["s1", "s2"])
        keyed = next(run for run in rows if run.key == "k")
        assert await source.search(RunFilter(key=keyed.name), or_name=True) == [keyed]
        with pytest.raises(SourceError, match="cannot compare a by >"):
            await source.search(RunFilter(labels="a>1"))

    read(dsn, check)


def test_a_long_list_says_where_the_next_one_begins(dsn, monkeypatch, capsys):
    monkeypatch.setattr(list_verb, "_MOST_ARCHIVED", 3)
    store(dsn, *(settled(f"r{number}", second=number // 2) for number in range(7)), settled("last", second=3))

    async def listed(source):
        return {run.summary.name async for run in list_verb._bounded(source.each(RunFilter()))}

    assert read(dsn, listed) == {"last", "r6", "r5", "r4"}
    assert "only the last 4; add --until 2025-01-01T00:00:02Z" in capsys.readouterr().err


def test_a_selector_of_too_many_parts_is_refused(dsn):
    store(dsn)
    with pytest.raises(SourceError, match="at most 16 requirements"):
        names_of(dsn, RunFilter(labels=",".join(["a"] * 17)))


@pytest.fixture(scope="module")
def filled(server):
    fill(dsn := server.database(), MANY, NAMESPACES[: 2 if MANY < 100_000 else None])
    return dsn


def test_the_quick_filling_stores_what_the_operator_would(filled, dsn):
    query = "select group_id, array(select unnest(terms) order by 1), created from saga_runs where name = 'run-13'"
    store(dsn, read(filled, lambda source: source.stored("team-13" if MANY >= 100_000 else "team-1", "run-13")).object)
    assert sql(dsn, query) == sql(filled, query)


class Explaining:
    """A session that counts the rows which its searches touch."""

    def __init__(self, session):
        self.execute, self.fetchval, self._session = session.execute, session.fetchval, session

    async def fetch(self, text, *values):
        (plan,) = json.loads(await self.fetchval(f"explain (analyze, buffers, format json) {text}", *values))
        self.touched = self._touched(plan["Plan"])
        return await self._session.fetch(text, *values)

    def _touched(self, node):
        scans = node.get("Relation Name") in ("saga_terms", "saga_runs")
        own = scans * node["Actual Loops"] * (1 + node["Actual Rows"] + node.get("Rows Removed by Filter", 0))
        return own + sum(map(self._touched, node.get("Plans", ())))


SEARCHES = {
    "all": (RunFilter(), 10),
    "an old saga": (RunFilter(saga="retired"), 10),
    "a saga of another namespace": (RunFilter("team-0", "saga-1"), 0),
    "a rare phase": (RunFilter(phases={Phase.FAILED}), 10),
    "a common label": (RunFilter(labels="tier=gold", saga="retired"), 10),
    "a rare label": (RunFilter(labels="env=prod,customer=c-7"), 10),
    "not a label that all have": (RunFilter(labels="env!=prod"), 0),
    "not the common values": (RunFilter(labels="env=prod,tier notin (gold,silver,free)"), 10),
    "without a label that all have": (RunFilter(labels="!customer"), 0),
    "a key": (RunFilter(key="run-7"), 1),
    "a saga ID": (RunFilter(key="retired:run-7"), 1),
    "a trace": (RunFilter(trace_id="8f14e45fceea167a5a36dedd4bea2543"), 1),
    "long ago": (RunFilter(until=FIRST + timedelta(seconds=500), labels="tier!=free"), 10),
}


@pytest.mark.parametrize(("wanted", "count"), SEARCHES.values(), ids=SEARCHES)
def test_what_a_search_reads_follows_the_groups_and_not_the_runs(filled, wanted, count):
    async def work(database):
        async with database.transaction() as session:
            found = await search.page(explaining := Explaining(session), replace(wanted, parts=False), None, None, 10)
            return len(found), explaining.touched, await session.fetchval("select count(*) from saga_groups")

    found, touched, groups = within(filled, work)
    assert found == count and touched <= 10 * groups + 200
