"""Every version of every reference, so that all copies use the same one."""

from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from offscript.references.archive import Archive
from offscript.store import leases
from offscript.store.database import now
from offscript.store.schema import reference_versions as versions


def add(connection: Connection, archive: Archive, sha256: str, file: bytes) -> int | None:
    """Store a new version, inactive. None if the database already has this file."""
    if connection.scalar(select(versions.c.id).where(versions.c.sha256 == sha256)) is not None:
        return None
    latest = connection.scalar(
        select(func.max(versions.c.version)).where(versions.c.workflow == archive.name)
    )
    created = insert(versions).values(
        workflow=archive.name,
        version=(latest or 0) + 1,
        sha256=sha256,
        encoder=archive.encoder,
        dialogues=len(archive.dialogues),
        steps=archive.arrays["steps.names"].tolist(),
        added_at=now(connection),
        active=False,
        file=file,
    )
    return int(connection.execute(created.returning(versions.c.id)).scalar_one())


def activate(connection: Connection, workflow: str, reference: int) -> None:
    """Call it under the CONVERSATIONS lock."""
    own = update(versions).where(versions.c.workflow == workflow)
    connection.execute(own.values(active=versions.c.id == reference))
    leases.reopen_unmatched(connection)


def active(connection: Connection) -> dict[str, int]:
    """Each workflow's active version."""
    query = select(versions.c.workflow, versions.c.id).where(versions.c.active)
    return {row.workflow: row.id for row in connection.execute(query)}


def file_of(connection: Connection, reference: int) -> bytes:
    return bytes(connection.execute(select(versions.c.file).where(versions.c.id == reference)).scalar_one())


def describe(connection: Connection) -> list[dict[str, Any]]:
    columns = versions.c[
        "workflow", "version", "active", "sha256", "encoder", "dialogues", "steps", "added_at"
    ]
    query = select(*columns).order_by(versions.c.workflow, versions.c.version)
    return [row._asdict() for row in connection.execute(query)]
