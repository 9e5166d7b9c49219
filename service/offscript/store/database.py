"""Transactions, locks and migrations, alike on SQLite and PostgreSQL."""

import socket
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import psycopg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, exc, func, select, text

from offscript.store import engines
from offscript.store.queries import T
from offscript_consumers.errors import OffscriptError, Unavailable

# The lock for everything that changes conversations, their events or their leases. Everyday writers share it.
CONVERSATIONS = "conversations"
# The database may be shared with another application that uses Alembic.
VERSION_TABLE = "offscript_schema_version"
# After this long without a new transaction, `cut_if_hung` asks whether the server still answers.
SILENT_SECONDS = 5
_NO_PRIVILEGE = "42501"
# SQLSTATEs: too large for the server, too slow for a timeout on statements, and too slow between two.
_PAST_A_LIMIT = ("54", "57014", "25P03")
# A key that another transaction took first, and a deadlock.
_CONFLICTS = ("23505", "40P01")
_OTHER_CLIENTS = text(
    "SELECT count(*) FROM pg_stat_activity"
    " WHERE datname = current_database() AND usename IS NOT NULL AND pid <> pg_backend_pid()"
)


class NeedsExclusiveLock(Exception):
    """See `Database.write_shared`."""


class Overtaxed(Unavailable):
    """The database is there, and this transaction was too much for it."""


def lock_key(lock: str) -> int:
    return zlib.crc32(f"offscript {lock}".encode())


class Database:
    def __init__(self, url: str) -> None:
        self._url = engines.parsed_url(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self.file = Path(self._url.database or "") if self.is_sqlite else None
        self._engine = engines.sqlite(self._url) if self.is_sqlite else engines.postgresql(self._url)
        self._schema = self._url.query.get("schema") or self._url.query.get("currentSchema")
        # SQLite's own wait for its one writer polls, and can starve a thread.
        self._writer: AbstractContextManager[object] = threading.Lock() if self.is_sqlite else nullcontext()
        self._opened, self._answered_at, self._is_hung = WeakSet[Any](), time.monotonic(), False
        if not self.is_sqlite:
            sa.event.listen(self._engine, "connect", lambda connection, _: self._opened.add(connection))

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._connected() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self, *locks: str) -> Iterator[Connection]:
        """One transaction, which excludes every copy's transactions under any of the same locks."""
        with self._writer, self._connected() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # A frozen copy must not keep a lock from the others.
                patience = func.set_config("idle_in_transaction_session_timeout", "15s", True)
                taken = (func.pg_advisory_xact_lock(lock_key(lock)) for lock in locks)
                connection.execute(select(patience, *taken))
            yield connection
            connection.commit()

    def write_shared(self, work: Callable[[Connection, bool], T]) -> T:
        """A transaction under the CONVERSATIONS lock, which is shared where possible.

        `work` is told whether the lock is exclusive. If not, `work` locks the rows that it reads, and raises
        NeedsExclusiveLock where row locks are not enough. After that or a conflict, it runs again.
        """
        if not self.is_sqlite:
            with self.write() as connection:
                connection.execute(select(func.pg_advisory_xact_lock_shared(lock_key(CONVERSATIONS))))
                try:
                    return work(connection, False)
                except (NeedsExclusiveLock, exc.DBAPIError) as error:
                    if isinstance(error, exc.DBAPIError) and _state(error) not in _CONFLICTS:
                        raise
                    connection.rollback()
        with self.write(CONVERSATIONS) as connection:
            return work(connection, True)

    def migrate(self) -> None:
        """Bring the schema up to date. Copies that start together take turns."""
        with self.write("migrations") as connection:
            try:
                command.upgrade(alembic_config(connection), "head")
            except CommandError:
                problem = f"The database {self} belongs to a newer Offscript: upgrade this copy."
                raise OffscriptError(problem) from None
            except (exc.ProgrammingError, exc.DataError) as error:
                raise OffscriptError(f"Cannot set up the database {self}: {_cause(error)}.") from None

    def scrub(self) -> None:
        """Empty SQLite's write-ahead log, which still holds what was deleted."""
        if self.is_sqlite:
            with self._writer, self._connected() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def cut_if_hung(self) -> bool:
        """A stage's step. An open connection waits for ever on a hung server, and only a new one times out.

        Cutting the open ones makes the hang an ordinary outage. A slow query on a live server is left alone.
        """
        if self.is_sqlite or time.monotonic() < self._answered_at + SILENT_SECONDS:
            return False
        try:
            psycopg.connect(**self._engine.dialect.create_connect_args(self._engine.url)[1]).close()
            self._is_hung = False
        except psycopg.Error as error:
            self._is_hung = isinstance(error, psycopg.errors.ConnectionTimeout)
        for connection in self._opened.copy() if self._is_hung else ():
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(connection.fileno())) as end,
            ):
                end.shutdown(socket.SHUT_RDWR)
        return False

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        if self._is_hung:
            # At once, or the waiting requests would take up every thread, and the guard's too.
            raise Unavailable(f"The database {self} does not answer.")
        try:
            with self._engine.connect() as connection:
                self._answered_at = time.monotonic()
                if self._schema and not self.is_sqlite:
                    # For one transaction: a pooler refuses it at start-up, and shares sessions among clients.
                    connection.execute(select(func.set_config("search_path", self._schema, True)))
                yield connection
        except exc.TimeoutError:
            raise Unavailable(f"The database {self} has no free connection.") from None
        except exc.DBAPIError as error:
            state = _state(error)
            is_our_bug = isinstance(error, exc.IntegrityError | exc.ProgrammingError | exc.DataError)
            if is_our_bug and not error.connection_invalidated and state != _NO_PRIVILEGE:
                raise
            kind = Overtaxed if state.startswith(_PAST_A_LIMIT) else Unavailable
            raise kind(f"Cannot use the database {self}: {_cause(error)}.") from None


@contextmanager
def existing_database(url: str, *, may_create: bool = False) -> Iterator[Database]:
    """For commands, where a new and empty SQLite file could only be a mistake."""
    with closing(database := Database(url)):
        if (file := database.file) and not (may_create or file.is_file()):
            raise OffscriptError(f"There is no database at {file}: pass the service's --database URL.")
        # SQLite keeps this file for as long as any process has the database open.
        is_shared = bool(file and Path(f"{file}-wal").exists())
        with database.read() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            scripts = ScriptDirectory.from_config(alembic_config(connection))
            revision = context.get_current_revision()
            is_shared = is_shared or (not file and bool(connection.scalar(_OTHER_CLIENTS)))
        if revision != scripts.get_current_head():
            if is_shared and revision in {script.revision for script in scripts.walk_revisions()}:
                raise OffscriptError(
                    f"The database {database} has the schema of an earlier release, which may be "
                    "running on it: stop the old copies and start this release's service first."
                )
            database.migrate()
        yield database


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    return config


def _state(error: exc.DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""


def _cause(error: exc.DBAPIError) -> str:
    return str(error.orig).strip().splitlines()[0].rstrip(".")
