"""Connections, transactions and the clock, alike on SQLite and PostgreSQL."""

import re
import socket
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar
from weakref import WeakSet

import msgspec
import psycopg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from pydantic import Field
from sqlalchemy import URL, ColumnElement, Connection, Engine, Table, exc, func, select, text

from offscript_consumers.errors import OffscriptError, Unavailable

T = TypeVar("T")
AnyRow = sa.Row[*tuple[Any, ...]]
Rows = Sequence[AnyRow]
Query = sa.Select[*tuple[Any, ...]]
Where = ColumnElement[bool]
# A row's id or a count, as an address may give it.
Id = Annotated[int | None, Field(ge=0, lt=2**63)]

# The lock for everything that changes conversations, their events or their leases. Everyday writers share it.
CONVERSATIONS = "conversations"
# Well below both databases' limits on parameters in one statement.
KEYS_PER_QUERY = 5_000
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
# For RETURNING.
OLDEST_SQLITE = (3, 35)
_SEVERAL_HOSTS = re.compile(r"(postgres[^/]*//(?:[^/]*@)?)([^/?@]*,[^/?@]*)(/.*|\?.*|)")
_HOST = re.compile(r"\[?(.*?)\]?(?::(\d+))?")
# Providers' consoles add these for other clients, and they mean nothing to ours.
_FOR_OTHER_CLIENTS = ("pgbouncer", "connection_limit", "pool_timeout", "statement_cache_size", "supa")
_create_engine = partial(sa.create_engine, hide_parameters=True)
_ENCODER = msgspec.json.Encoder(enc_hook=lambda scalar: scalar.item())


class NeedsExclusiveLock(Exception):
    """See `Database.write_shared`."""


class Overtaxed(Unavailable):
    """The database is there, and this transaction was too much for it."""


def lock_key(lock: str) -> int:
    return zlib.crc32(f"offscript {lock}".encode())


class Database:
    def __init__(self, url: str) -> None:
        self._url = _parse(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self.file = Path(self._url.database or "") if self.is_sqlite else None
        self._engine = _sqlite(self._url) if self.is_sqlite else _postgresql(self._url)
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


def now(connection: Connection) -> float:
    """The database's clock, on which all copies agree."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.execute(text("SELECT extract(epoch FROM clock_timestamp())")).scalar_one())


def in_chunks(keys: Sequence[T]) -> Iterator[Sequence[T]]:
    return (keys[start : start + KEYS_PER_QUERY] for start in range(0, len(keys), KEYS_PER_QUERY))


def by_size(items: Iterable[T], size: Callable[[T], int], most: int, count: int = 0) -> Iterator[list[T]]:
    """Parts of at most this total size and, if given, this many items. A larger item has a part to itself."""
    part, total = list[T](), 0
    for item in items:
        if part and (total + size(item) > most or len(part) == count):
            yield part
            part, total = [], 0
        part.append(item)
        total += size(item)
    yield part


def among(
    connection: Connection, statement: Query | sa.Update | sa.Delete, column: Any, values: Iterable[Any]
) -> list[Any]:
    """Run the statement on the rows whose column has one of the values, in their order. Returns its rows."""
    wheres: Iterable[Where] = map(column.in_, chunks := in_chunks(list(values)))
    if connection.dialect.name == "postgresql":
        # One array costs a fraction of as many parameters.
        wheres = (column == sa.any_(sa.literal(chunk, sa.ARRAY(column.type))) for chunk in chunks)
    results = (connection.execute(statement.where(where)) for where in wheres)
    return [row for result in results if result.returns_rows for row in result.all()]


def stored_among(connection: Connection, column: Any, values: Iterable[Any]) -> set[Any]:
    return {value for (value,) in among(connection, select(column), column, values)}


def matching(table: Table, **equal: object) -> list[Where]:
    """As `filter_by`, for a query of several tables."""
    return [table.c[name] == value for name, value in equal.items()]


def newest(query: Query, column: Any, limit: int | None, before: int | None = None) -> Query:
    """One page of rows, from the highest value of the column down."""
    return (query if before is None else query.where(column < before)).order_by(column.desc()).limit(limit)


def count_rows(connection: Connection, *where: Where) -> int:
    return connection.execute(select(func.count()).where(*where)).scalar_one()


def insert_row(connection: Connection, table: Table, /, **values: object) -> int:
    """Returns the new row's id."""
    return int(connection.execute(sa.insert(table).values(values).returning(table.c.id)).scalar_one())


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """On PostgreSQL this uses COPY, which costs both sides a fraction of an INSERT for each row."""
    if not rows:
        return
    if connection.dialect.name != "postgresql":
        connection.execute(sa.insert(table), rows)
        return
    columns = {name: isinstance(table.c[name].type, sa.JSON | sa.TypeDecorator) for name in rows[0]}
    quote = connection.dialect.identifier_preparer.quote
    statement = f"COPY {quote(table.name)} ({', '.join(map(quote, columns))}) FROM STDIN"
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row([_copied(row[name], is_json) for name, is_json in columns.items()])
    except psycopg.Error as error:
        # SQLAlchemy wraps only the errors of its own statements.
        raise exc.DBAPIError.instance(statement, None, error, psycopg.Error) from None


def _copied(value: object, is_json: bool) -> object:
    return _ENCODER.encode(value).decode() if is_json and value is not None else value


def update_rows(connection: Connection, table: Table, by_id: Mapping[int, Mapping[str, Any]]) -> None:
    """Every row must be given the same columns."""
    if rows := [{"row_id": number, **values} for number, values in by_id.items()]:
        connection.execute(sa.update(table).where(table.c.id == sa.bindparam("row_id")), rows)


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    return config


def _state(error: exc.DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""


def _cause(error: exc.DBAPIError) -> str:
    return str(error.orig).strip().splitlines()[0].rstrip(".")


def _parse(url: str) -> URL:
    several = _SEVERAL_HOSTS.fullmatch(url)
    try:
        parsed = sa.make_url(several[1] + several[3] if several else url)
    except (exc.ArgumentError, ValueError):
        parsed = None
    if parsed is not None and parsed.get_backend_name() in ("postgres", "postgresql"):
        # The rest of the password would be taken for the host, and shown in errors.
        if "@" in f"{parsed.host}{parsed.database}":
            raise OffscriptError("An @ or / in the database's password must be written %40 or %2F.")
        hosts = list(filter(None, map(_HOST.fullmatch, several[2].split(",")))) if several else []
        listed = {"host": ",".join(h[1] for h in hosts), "port": ",".join(h[2] or "5432" for h in hosts)}
        return parsed.set(drivername="postgresql+psycopg").update_query_dict(listed if hosts else {})
    if parsed is not None and parsed.get_backend_name() == "sqlite":
        if parsed.database in (None, "", ":memory:"):
            raise OffscriptError("An SQLite database needs a file, as in sqlite:///offscript.db.")
        return parsed.set(drivername="sqlite")
    raise OffscriptError("The database must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME.")


def _sqlite(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        found = sqlite3.sqlite_version
        raise OffscriptError(f"SQLite {found} is older than 3.35: upgrade it, or use PostgreSQL.")
    # Without an isolation level the driver leaves BEGIN to us.
    engine = _create_engine(url, connect_args={"timeout": 30, "isolation_level": None})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # FULL, because a request is acknowledged on commit and its sender then forgets it.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: URL) -> Engine:
    """Nothing outlasts a transaction, not even a prepared statement, so a pooler may stand in between."""
    try:
        url = url.set(query=_options(url))
        return _create_engine(url, pool_pre_ping=True, connect_args={"prepare_threshold": None})
    except exc.ArgumentError:
        raise OffscriptError("The database's URL must give a port for each host, or for none.") from None


def _options(url: URL) -> dict[str, Any]:
    options: dict[str, Any] = {"connect_timeout": "5", "tcp_user_timeout": "20000", "client_encoding": "utf8"}
    options |= url.difference_update_query([*_FOR_OTHER_CLIENTS, "schema", "currentSchema"]).query
    if (tls := options.pop("ssl", None)) is not None:
        options.setdefault("sslmode", {"true": "require", "false": "disable"}.get(tls, tls))
    if isinstance(hosts := options.get("host", ""), tuple) or "," in hosts:
        options.setdefault("target_session_attrs", "read-write")
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if name := min(options.keys() - known, default=None):
        raise OffscriptError(f"The database's URL has the option {name!r}, which PostgreSQL's client lacks.")
    if not str(options["connect_timeout"]).isdecimal():
        raise OffscriptError("The connect_timeout in the database's URL must be a number of seconds.")
    return options
