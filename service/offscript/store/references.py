"""Every version of every reference, so that all copies agree. Write under the CONVERSATIONS lock."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, delete, func, insert, select, update

from offscript import detector
from offscript.detector import Steps, learned_paths
from offscript.encoding.encoder import INT8
from offscript.references.archive import unpack
from offscript.references.reference import Reference
from offscript.store import leases, trail
from offscript.store.database import now
from offscript.store.schema import alerts, segments
from offscript.store.schema import reference_versions as versions
from offscript_consumers.errors import NotFound

# How the origin of a version begins that `accept` made.
ACCEPTED = "accepted behaviour"
IN_DATABASE = "A reference in the database"
_DESCRIBED = versions.c[
    "workflow", "version", "active", "shadow", "sha256", "encoder", "dialogues", "steps", "origin",
    "added_at", "activated_at",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class InUse:
    """For each workflow, the id of the version that alerts, and of the candidate beside it."""

    active: Mapping[str, int]
    shadow: Mapping[str, int]


def add(connection: Connection, reference: Reference, sha256: str, file: bytes, origin: str) -> Row[Any]:
    """Store a version, unused. A file that the database has seen keeps its number."""
    content = {"file": file, "steps": list(reference.steps), "format": detector.VERSION}
    if (known := by_hash(connection, sha256)) is not None:
        # A file that is still there may be an earlier fit, whose steps its scores refer to.
        missing = update(versions).where(versions.c.id == known.id, versions.c.file.is_(None))
        connection.execute(missing.values(content))
        return known
    latest = connection.scalar(
        select(func.max(versions.c.version)).where(versions.c.workflow == reference.name)
    )
    created = insert(versions).values(
        workflow=reference.name,
        version=(latest or 0) + 1,
        sha256=sha256,
        encoder=reference.encoder.name,
        dialogues=len(reference.conversations),
        origin=origin,
        added_at=now(connection),
        active=False,
        shadow=False,
        **content,
    )
    return connection.execute(created.returning(versions.c.id, *_DESCRIBED)).one()


def by_hash(connection: Connection, sha256: str) -> Row[Any] | None:
    return connection.execute(select(versions.c.id, *_DESCRIBED).where(versions.c.sha256 == sha256)).first()


def find(connection: Connection, workflow: str, version: int | None = None) -> Row[Any]:
    """Without a version, the active one."""
    query = select(versions.c.id, *_DESCRIBED).order_by(versions.c.version)
    own = connection.execute(query.where(versions.c.workflow == workflow)).all()
    if not own:
        names = sorted(connection.scalars(select(versions.c.workflow).distinct()))
        raise NotFound(f"No reference is named {workflow!r}; the database has {names or 'none'}.")
    found = next((row for row in own if (row.active if version is None else row.version == version)), None)
    if found is None:
        wanted = "active version" if version is None else f"version {version}"
        raise NotFound(f"The reference {workflow!r} has no {wanted}; its latest is {own[-1].version}.")
    return found


def activate(connection: Connection, workflow: str, reference: int, *, is_rollback: bool = False) -> None:
    before = in_use(connection)
    if before.active.get(workflow) == reference:
        return
    # This copy may still have it loaded, but the others need its file.
    file_of(connection, reference)
    # A candidate's alert is up to date, and an earlier version's is not.
    if before.shadow.get(workflow) != reference:
        forget_alerts(connection, reference)
    values = {"active": True, "shadow": False, "activated_at": now(connection)}
    earlier = trail.of(connection, workflow)
    if is_rollback and reference in earlier:
        earlier = earlier[earlier.index(reference) :]
    trail.save(connection, workflow, [reference, *earlier])
    connection.execute(update(versions).where(versions.c.workflow == workflow).values(active=False))
    connection.execute(update(versions).where(versions.c.id == reference).values(values))
    leases.reopen_unmatched(connection, workflow)


def shadow(connection: Connection, workflow: str, reference: int | None) -> None:
    if reference is not None and in_use(connection).shadow.get(workflow) != reference:
        file_of(connection, reference)
        forget_alerts(connection, reference)
    own = update(versions).where(versions.c.workflow == workflow)
    connection.execute(own.values(shadow=versions.c.id == (reference or 0)))


def in_use(connection: Connection) -> InUse:
    query = select(*versions.c["workflow", "id", "active"]).where(versions.c.active | versions.c.shadow)
    rows = connection.execute(query).all()
    return InUse(*({row.workflow: row.id for row in rows if row.active == role} for role in (True, False)))


def file_of(connection: Connection, reference: int) -> bytes:
    row = connection.execute(select(*versions.c["file", "version"]).where(versions.c.id == reference)).one()
    if row.file is None:
        raise NotFound(f"Retention has removed the file of version {row.version}: add it again.")
    return bytes(row.file)


def paths_of(connection: Connection, reference: int) -> tuple[Steps, list[list[int]]]:
    """As the version's own detector saw them. This needs no encoder."""
    steps, paths = learned_paths(unpack(file_of(connection, reference), IN_DATABASE)[0].arrays)
    # A file of an earlier format names its steps by whole utterances.
    names = connection.execute(select(versions.c.steps).where(versions.c.id == reference)).scalar_one()
    return replace(steps, names=np.array(names, str)), paths


def with_files(connection: Connection) -> list[Row[Any]]:
    query = select(*versions.c["id", "workflow", "version"]).where(versions.c.file.is_not(None))
    return list(connection.execute(query.order_by(versions.c.id)))


def describe(connection: Connection, reference: int | None = None) -> list[dict[str, Any]]:
    query = select(*_DESCRIBED).order_by(versions.c.workflow, versions.c.version)
    if reference is not None:
        query = query.where(versions.c.id == reference)
    return [row._asdict() for row in connection.execute(query)]


def comparable(connection: Connection, reference: int) -> list[int]:
    """The versions of its workflow that use its model, in either precision."""
    rows = connection.execute(select(*versions.c["id", "workflow", "encoder"])).all()
    kinds = {row.id: (row.workflow, row.encoder.removesuffix(INT8)) for row in rows}
    return [number for number, kind in kinds.items() if kind == kinds[reference]]


def activations(connection: Connection) -> list[Row[Any]]:
    query = select(*versions.c["workflow", "version", "activated_at"]).where(versions.c.active)
    return list(connection.execute(query))


def forget_alerts(connection: Connection, reference: int) -> None:
    own = select(segments.c.id).where(segments.c.reference == reference)
    connection.execute(delete(alerts).where(alerts.c.segment.in_(own)))
