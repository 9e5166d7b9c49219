"""Every version of the rules, so that all copies agree. Write under the CONVERSATIONS lock."""

from typing import Any

from sqlalchemy import Connection, Row, func, insert, inspect, select, update

from offscript.store.database import now
from offscript.store.schema import rule_versions as versions
from offscript_consumers.errors import NotFound

# Stands in place of a workflow's name.
EVERY_WORKFLOW = ""


def has_tables(connection: Connection) -> bool:
    """A command that only reads may meet the schema of a release that had no rules."""
    return inspect(connection).has_table(versions.name)


def add(connection: Connection, workflow: str, file: str, origin: str) -> int:
    """Returns its version. A file that the database has seen keeps its number."""
    own = versions.c.workflow == workflow
    if (
        known := connection.scalar(select(versions.c.version).where(own, versions.c.file == file))
    ) is not None:
        return int(known)
    version = (connection.scalar(select(func.max(versions.c.version)).where(own)) or 0) + 1
    row = {
        "workflow": workflow,
        "version": version,
        "file": file,
        "origin": origin,
        "added_at": now(connection),
    }
    connection.execute(insert(versions).values(**row, active=False, offered=False))
    return version


def activate(connection: Connection, workflow: str, version: int) -> None:
    connection.execute(
        update(versions).where(versions.c.workflow == workflow).values(active=versions.c.version == version)
    )


def offer(connection: Connection, workflow: str, version: int) -> None:
    """Activate it, unless the last start offered it too. A restart therefore never undoes a later change."""
    if not find(connection, workflow, version).offered:
        is_it = versions.c.version == version
        connection.execute(
            update(versions).where(versions.c.workflow == workflow).values(active=is_it, offered=is_it)
        )


def find(connection: Connection, workflow: str, version: int | None) -> Row[Any]:
    """Without a version, the active one."""
    wanted = versions.c.active if version is None else versions.c.version == version
    query = select(versions).where(versions.c.workflow == workflow, wanted)
    if not has_tables(connection) or (found := connection.execute(query).first()) is None:
        whose = f"of {workflow!r}" if workflow else "for every workflow"
        raise NotFound(f"The rules {whose} have no version{f' {version}' if version else ''}.")
    return found


def active(connection: Connection) -> dict[str, int]:
    query = select(*versions.c["workflow", "version"]).where(versions.c.active)
    return {row.workflow: row.version for row in connection.execute(query)}


def describe(connection: Connection) -> list[dict[str, Any]]:
    query = select(*versions.c["workflow", "version", "active", "origin", "added_at"])
    rows = (
        connection.execute(query.order_by(*versions.c["workflow", "version"]))
        if has_tables(connection)
        else ()
    )
    return [row._asdict() | {"workflow": row.workflow or None} for row in rows]
