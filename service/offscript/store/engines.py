"""From a database's URL to an engine that is set up for it."""

import re
import sqlite3
from functools import partial
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy import URL, Engine, exc

from offscript_consumers.errors import OffscriptError

# For RETURNING.
OLDEST_SQLITE = (3, 35)
_SEVERAL_HOSTS = re.compile(r"(postgres[^/]*//(?:[^/]*@)?)([^/?@]*,[^/?@]*)(/.*|\?.*|)")
_HOST = re.compile(r"\[?(.*?)\]?(?::(\d+))?")
# Providers' consoles add these for other clients, and they mean nothing to ours.
_FOR_OTHER_CLIENTS = ("pgbouncer", "connection_limit", "pool_timeout", "statement_cache_size", "supa")
_create_engine = partial(sa.create_engine, hide_parameters=True)


def parsed_url(url: str) -> URL:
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


def sqlite(url: URL) -> Engine:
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


def postgresql(url: URL) -> Engine:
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
