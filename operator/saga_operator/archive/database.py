"""The connections to PostgreSQL. Whatever goes wrong with them is an ArchiveError."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Self, TypeAlias
from urllib.parse import parse_qs, unquote, urlsplit

from saga_operator.archive import schema
from saga_operator.archive.schema import ArchiveError

if TYPE_CHECKING:
    import asyncpg

Session: TypeAlias = "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]"

DSN_VARIABLE = "SAGA_ARCHIVE"
_CONNECTIONS = 8
# Seconds.
_TO_CONNECT, _TO_ANSWER = 5, 10
_BAD_ADDRESS = (
    "the archive's address is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
    "with any of @ : / ? # % in a part percent-encoded"
)


class Database:
    """Use it in `async with`. It connects when it is first used, and again after an outage."""

    def __init__(self, dsn: str) -> None:
        try:
            import asyncpg
        except ImportError:
            raise ArchiveError("the archive needs asyncpg: install saga-operator with its extra `archive`") from None
        self._asyncpg, self._dsn = asyncpg, dsn.strip()
        # Tells this archive from another. None until it has been reached.
        self.identity: str | None = None

    async def __aenter__(self) -> Self:
        self._pool = await self._asyncpg.create_pool(
            self._dsn,
            min_size=0,
            max_size=_CONNECTIONS,
            timeout=_TO_CONNECT,
            command_timeout=_TO_ANSWER,
            reset=_keep,
            server_settings={"application_name": "saga-operator"},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.terminate()

    async def migrate(self) -> None:
        async with self._transaction() as session:
            await schema.migrate(session)
            self.identity = await schema.check(session)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Session]:
        """On tables of just this release's version, even if a later one's operator has started meanwhile."""
        async with self._transaction() as session:
            self.identity = await schema.check(session)
            yield session

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Session]:
        asyncpg, passwords = self._asyncpg, _passwords(self._dsn)
        try:
            session = await self._connection()
            try:
                # Compiling a search would take longer than running it.
                await session.execute("begin; set local jit = off")
                yield session
                await session.execute("commit")
            except BaseException:
                # A rollback would wait for a server that may be gone.
                with suppress(asyncpg.InterfaceError):
                    session.terminate()
                raise
            finally:
                await self._pool.release(session, timeout=_TO_CONNECT)
        except asyncpg.UndefinedTableError:
            raise ArchiveError("the database holds no archive; an operator that is given it makes the tables") from None
        except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError) as error:
            why = "no answer in time" if isinstance(error, asyncio.TimeoutError) else str(error).partition("\n")[0]
            for password in passwords:
                why = why.replace(password, "[secret]")
            raise ArchiveError(f"cannot use the archive: {why or type(error).__name__}") from None

    async def _connection(self) -> Session:
        try:
            return await self._pool.acquire(timeout=_TO_ANSWER)
        except (ValueError, LookupError, AttributeError, OverflowError) as error:
            if isinstance(error, OSError):
                raise
            # Its own words quote the address.
            raise ArchiveError(_BAD_ADDRESS) from None


async def _keep(_: object) -> None:
    """No transaction leaves anything behind that a connection would have to be rid of."""


def _passwords(dsn: str) -> list[str]:
    """Refuses an address in which a part of the password could be taken for something that errors quote."""
    with suppress(ValueError):
        url = urlsplit(dsn)
        if url.scheme in ("postgres", "postgresql") and dsn.count("@") == url.netloc.count("@") <= 1:
            options = parse_qs(url.query)
            found = (unquote(url.password or ""), *options.get("password", ()), *options.get("sslpassword", ()))
            return list(filter(None, found))
    raise ArchiveError(_BAD_ADDRESS)
