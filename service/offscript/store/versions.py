"""Every version of the references and of the rules, so that all copies agree. Write under CONVERSATIONS."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, Generic, Literal, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, func, insert, select, update

from offscript import detector
from offscript.detector import learned_paths
from offscript.references.archive import Archive, unpack
from offscript.references.reference import Reference
from offscript.store.database import now
from offscript.store.schema import reference_versions, rule_versions
from offscript.views import HIDDEN
from offscript_consumers.errors import NotFound

Use = Literal["stored", "shadow", "active"]
IN_DATABASE = "A reference in the database"
# Stands in place of a workflow's name, for rules.
EVERY_WORKFLOW = ""


@dataclass(frozen=True)
class Version:
    id: int = field(metadata=HIDDEN)
    workflow: str
    version: int
    active: bool
    origin: str
    added_at: float


@dataclass(frozen=True)
class RulesVersion(Version):
    # It is the last that a service was started with.
    offered: bool

    def as_json(self) -> dict[str, Any]:
        shown = {name: getattr(self, name) for name in ("version", "active", "origin", "added_at")}
        return {"workflow": self.workflow or None, **shown}


@dataclass(frozen=True)
class ReferenceVersion(Version):
    shadow: bool
    sha256: str
    encoder: str
    dialogues: int
    steps: list[str]
    activated_at: float | None
    tools: list[bool] = field(metadata=HIDDEN)
    format: int = field(metadata=HIDDEN)
    # The ids of the version that a rollback returns to, and of the one that a later detector fitted from it.
    replaced: int | None = field(metadata=HIDDEN)
    refitted_as: int | None = field(metadata=HIDDEN)

    @property
    def use(self) -> Use:
        return "active" if self.active else "shadow" if self.shadow else "stored"

    @property
    def is_outdated(self) -> bool:
        return self.format < detector.VERSION


V = TypeVar("V", bound=Version)


@dataclass(frozen=True)
class Versions(Generic[V]):
    """A table of files, numbered within each workflow, of which one is active."""

    table: Table
    kind: type[V]
    noun: str

    def listed(self, connection: Connection, *where: ColumnElement[bool], **equal: object) -> list[V]:
        query = (
            select(*(self.table.c[own.name] for own in fields(self.kind))).filter_by(**equal).where(*where)
        )
        return [
            self.kind(*row)
            for row in connection.execute(query.order_by(*self.table.c["workflow", "version"]))
        ]

    def get(self, connection: Connection, number: int) -> V:
        return self.listed(connection, id=number)[0]

    def find(self, connection: Connection, workflow: str, version: int | None = None) -> V:
        """Without a version, the active one."""
        own, whose = (
            self.listed(connection, workflow=workflow),
            repr(workflow) if workflow else "every workflow",
        )
        if found := [one for one in own if (one.active if version is None else one.version == version)]:
            return found[0]
        if not own:
            names = sorted({one.workflow for one in self.listed(connection)})
            raise NotFound(f"There is no {self.noun} for {whose}; the database has {names or 'none'}.")
        wanted = "active version" if version is None else f"version {version}"
        raise NotFound(f"The {self.noun} for {whose} has no {wanted}; its latest is {own[-1].version}.")

    def add(
        self, connection: Connection, workflow: str, identity: Mapping[str, object], **values: object
    ) -> V:
        """Store a version, unused. One with the same `identity` as an earlier version keeps that number."""
        if not self.listed(connection, workflow=workflow, **identity):
            latest = connection.scalar(select(func.max(self.table.c.version)).filter_by(workflow=workflow))
            row = {
                "workflow": workflow,
                "version": (latest or 0) + 1,
                "added_at": now(connection),
                "active": False,
            }
            connection.execute(insert(self.table).values(**row, **identity, **values))
        return self.listed(connection, workflow=workflow, **identity)[0]

    def choose(self, connection: Connection, workflow: str, number: int | None, flag: str = "active") -> None:
        """Set the flag for this version alone."""
        own = update(self.table).filter_by(workflow=workflow)
        connection.execute(own.values({flag: self.table.c.id == (number or 0)}))

    def change(
        self, connection: Connection, number: int, *where: ColumnElement[bool], **values: object
    ) -> bool:
        return (
            connection.execute(update(self.table).filter_by(id=number).where(*where).values(values)).rowcount
            > 0
        )

    def file(self, connection: Connection, number: int) -> Any:
        version, file = connection.execute(
            select(*self.table.c["version", "file"]).filter_by(id=number)
        ).one()
        if file is None:
            raise NotFound(f"Retention has removed the file of version {version}: add it again.")
        return file


references = Versions(reference_versions, ReferenceVersion, "reference")
rules = Versions(rule_versions, RulesVersion, "rules file")
HAS_FILE = reference_versions.c.file.is_not(None)


@dataclass(frozen=True, slots=True)
class InUse:
    """For each workflow, the id of the reference version that alerts, and of the candidate beside it."""

    active: Mapping[str, int]
    shadow: Mapping[str, int]


def in_use(connection: Connection) -> InUse:
    own = reference_versions.c
    rows = connection.execute(select(*own["workflow", "id", "active"]).where(own.active | own.shadow)).all()
    return InUse(*({row.workflow: row.id for row in rows if row.active == role} for role in (True, False)))


def add_reference(
    connection: Connection, reference: Reference, sha256: str, file: bytes, origin: str
) -> ReferenceVersion:
    tools = [step.is_tool for step in reference.window_test.steps]
    content = {"file": file, "steps": list(reference.steps), "tools": tools, "format": detector.VERSION}
    about = {"encoder": reference.encoder.name, "dialogues": len(reference.conversations), "origin": origin}
    number = references.add(
        connection, reference.name, {"sha256": sha256}, shadow=False, **about, **content
    ).id
    # Only where retention has removed it: a file that is still there may be the fit that scores refer to.
    references.change(connection, number, ~HAS_FILE, **content)
    return references.get(connection, number)


def archive_of(connection: Connection, number: int) -> Archive:
    return unpack(references.file(connection, number), IN_DATABASE)[0]


def paths_of(connection: Connection, number: int) -> list[list[int]]:
    """Its dialogues' steps, as the version's own detector saw them. This needs no encoder."""
    return learned_paths(archive_of(connection, number).arrays)[1]


def redact(connection: Connection, number: int, file: bytes, *, in_place_of: bytes) -> bool:
    """False if the file has changed meanwhile. The row keeps its hash, so a restart brings no text back."""
    own = reference_versions.c
    return references.change(
        connection, number, own.file == in_place_of, file=file, redactions=own.redactions + 1
    )


def redactions(connection: Connection) -> set[tuple[int, int]]:
    own = reference_versions.c
    return set(connection.execute(select(*own["id", "redactions"]).where(own.redactions > 0)).all())


def activate(connection: Connection, version: ReferenceVersion, *, is_rollback: bool = False) -> None:
    earlier = way_back(connection, version.workflow)
    if is_rollback:
        earlier = earlier[1:]
    known = {one.id: one for one in references.listed(connection, workflow=version.workflow)}
    links = dict(pairwise(_once_each([version.id, *earlier], known)))
    for number in [number for number, one in known.items() if one.replaced != links.get(number)]:
        references.change(connection, number, replaced=links.get(number))
    references.choose(connection, version.workflow, version.id)
    references.change(connection, version.id, shadow=False, activated_at=now(connection))


def way_back(connection: Connection, workflow: str) -> list[int]:
    """The active version, and then those that rollbacks reach, the latest first."""
    known, found = {one.id: one for one in references.listed(connection, workflow=workflow)}, list[int]()
    number = next((one.id for one in known.values() if one.active), None)
    # Release 0.1 could link versions in a circle.
    while number is not None and number not in found:
        found.append(number)
        number = known[number].replaced
    return _once_each(found, known)


def _once_each(numbers: Iterable[int], known: Mapping[int, ReferenceVersion]) -> list[int]:
    """Each keeps its first place, so that the way back has an end. A version and its refit count as one."""
    found: dict[int, int] = {}
    for number in numbers:
        fits = [number]
        while (refit := known[fits[-1]].refitted_as) is not None and refit not in fits:
            fits.append(refit)
        found.setdefault(fits[-1], number)
    return list(found.values())
