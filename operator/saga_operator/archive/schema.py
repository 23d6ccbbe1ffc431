"""The tables, and the steps that lead to them from any earlier release's."""

from typing import TYPE_CHECKING

from saga_operator.view.source import SourceError

if TYPE_CHECKING:
    from saga_operator.archive.database import Session

# A step that was released is never changed. archive/terms.py says what groups and terms are.
MIGRATIONS = [
    """
    create table saga_archive (version integer not null, id uuid not null default gen_random_uuid());
    insert into saga_archive (version) values (0);

    create table saga_runs (
        uid uuid primary key,
        namespace text not null,
        name text not null,
        saga text not null,
        phase text not null,
        created timestamptz not null,
        changed timestamptz not null,
        resource_version bigint not null,
        group_id bigint not null,
        terms bigint[] not null,
        listed text not null,
        object text not null
    );
    create index on saga_runs (namespace, name, created);

    create table saga_groups (
        id bigint primary key,
        namespace text not null,
        saga text not null,
        phase text not null,
        is_part boolean not null,
        label_names text[] not null
    );

    create table saga_label_values (group_id bigint, name text, term bigint, primary key (group_id, name, term));

    create table saga_terms (
        term bigint,
        group_id bigint,
        created timestamptz,
        uid uuid,
        primary key (term, group_id, created, uid)
    );

    create table saga_plans (namespace text, revision text, plan text not null, primary key (namespace, revision));

    create table saga_logs (
        pod_uid uuid primary key,
        namespace text not null,
        pod text not null,
        run_uid uuid not null,
        created timestamptz not null,
        step text not null,
        iteration integer not null,
        direction text not null,
        attempt integer not null,
        left_out bigint not null,
        missing text,
        log bytea not null
    );
    create index on saga_logs (run_uid);
    """,
]
# Of the advisory lock; any number that others are unlikely to pick.
_MIGRATING = 0x5A6A_A4C1


class ArchiveError(SourceError):
    """The archive cannot be used just now. The message never holds its password."""


async def check(session: "Session") -> str:
    """The archive's ID. A migration waits for the transaction that has called this."""
    version, identity = await session.fetchrow("select version, id from saga_archive") or (0, None)
    _refuse_newer(version)
    if version < len(MIGRATIONS):
        raise ArchiveError(f"the archive's schema is still at version {version}; an operator of this release raises it")
    return str(identity)


async def migrate(session: "Session") -> None:
    """In a transaction, so that a failure leaves the tables as they were."""
    await session.execute("select pg_advisory_xact_lock($1)", _MIGRATING)
    exists = await session.fetchval("select to_regclass('saga_archive') is not null")
    version = await session.fetchval("select coalesce(max(version), 0) from saga_archive") if exists else 0
    _refuse_newer(version)
    if version == len(MIGRATIONS):
        # A standby, or a user who may only read, fails here.
        await session.execute("delete from saga_terms where false")
        return
    if exists:
        await session.execute("lock table saga_archive")
    for step in MIGRATIONS[version:]:
        await session.execute(step, timeout=3600)
    await session.execute("update saga_archive set version = $1", len(MIGRATIONS))


def _refuse_newer(version: int) -> None:
    if version > len(MIGRATIONS):
        known = f"this release knows only {len(MIGRATIONS)}"
        raise ArchiveError(f"the archive's schema has version {version}, and {known}; upgrade saga")
