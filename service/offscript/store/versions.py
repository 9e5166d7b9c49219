"""Every version of the references and of the rules, so that all copies agree. Write under CONVERSATIONS."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, Generic, Literal, TypeVar

from sqlalchemy import Connection, Table, func, select, update

from offscript import detector
from offscript.detector import learned_paths
from offscript.references.archive import Archive, unpack
from offscript.references.reference import Reference
from offscript.store.queries import Where, insert_row, now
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
    # The latest start of a service offered this version.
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

    def listed(self, connection: Connection, *where: Where, **equal: object) -> list[V]:
        query = select(*(self.table.c[own.name] for own in fields(self.kind))).filter_by(**equal)
        rows = connection.execute(query.where(*where).order_by(*self.table.c["workflow", "version"]))
        return [self.kind(*row) for row in rows]

    def get(self, connection: Connection, number: int) -> V:
        return self.listed(connection, id=number)[0]

    def find(self, connection: Connection, workflow: str, version: int | None = None) -> V:
        """Without a version, the active one."""
        own = self.listed(connection, workflow=workflow)
        whose = repr(workflow) if workflow else "every workflow"
        if found := [one for one in own if (one.active if version is None else one.version == version)]:
            return found[0]
        if not own:
            names = sorted({one.workflow for one in self.listed(connection)})
            raise NotFound(f"There is no {self.noun} for {whose}; the database has {names or 'none'}.")
        wanted = "active version" if version is None else f"version {version}"
        raise NotFound(f"The {self.noun} for {whose} has no {wanted}; its latest is {own[-1].version}.")

    def add(self, connection: Connection, workflow: str, identity: Mapping[str, Any], **values: Any) -> V:
        """Store a version, unused. A version with an earlier one's `identity` keeps that number."""
        if known := self.listed(connection, workflow=workflow, **identity):
            return known[0]
        latest = connection.scalar(select(func.max(self.table.c.version)).filter_by(workflow=workflow)) or 0
        values |= {"workflow": workflow, "version": latest + 1, "added_at": now(connection), "active": False}
        return self.get(connection, insert_row(connection, self.table, **identity, **values))

    def choose(self, connection: Connection, workflow: str, number: int | None, flag: str = "active") -> None:
        """Set the flag for this version alone."""
        own = update(self.table).filter_by(workflow=workflow)
        connection.execute(own.values({flag: self.table.c.id == (number or 0)}))

    def change(self, connection: Connection, number: int, *where: Where, **values: object) -> bool:
        changed = update(self.table).filter_by(id=number).where(*where).values(values)
        return connection.execute(changed).rowcount > 0

    def file(self, connection: Connection, number: int) -> Any:
        query = select(*self.table.c["version", "file"]).filter_by(id=number)
        version, file = connection.execute(query).one()
        if file is None:
            raise NotFound(f"Retention has removed the file of version {version}: add it again.")
        return file


references = Versions(reference_versions, ReferenceVersion, "reference")
rules = Versions(rule_versions, RulesVersion, "rules file")
HAS_FILE = reference_versions.c.file.is_not(None)


@dataclass(frozen=True, slots=True)
class InUse:
    """By workflow, the ids of the reference that alerts, of the candidate beside it, and of the rules."""

    active: Mapping[str, int]
    shadow: Mapping[str, int]
    rules: Mapping[str, int]


def in_use(connection: Connection) -> InUse:
    flags = *reference_versions.c["active", "shadow"], rule_versions.c.active
    queries = (select(*flag.table.c["workflow", "id"]).where(flag) for flag in flags)
    return InUse(*(dict(connection.execute(query).all()) for query in queries))


def add_reference(
    connection: Connection, reference: Reference, sha256: str, file: bytes, origin: str
) -> ReferenceVersion:
    tools = [step.is_tool for step in reference.window_test.steps]
    content = {"file": file, "steps": list(reference.steps), "tools": tools, "format": detector.VERSION}
    about = {"encoder": reference.encoder.name, "dialogues": len(reference.conversations), "origin": origin}
    added = references.add(connection, reference.name, {"sha256": sha256}, shadow=False, **about, **content)
    # Only where retention has removed the file: a file that is there may be the fit that scores refer to.
    references.change(connection, added.id, ~HAS_FILE, **content)
    return references.get(connection, added.id)


def archive_of(connection: Connection, number: int) -> Archive:
    return unpack(references.file(connection, number), IN_DATABASE)[0]


def paths_of(connection: Connection, number: int) -> list[list[int]]:
    """Its dialogues' steps, as the version's own detector saw them. This needs no encoder."""
    return learned_paths(archive_of(connection, number).arrays)


def redact(connection: Connection, number: int, file: bytes, *, in_place_of: bytes) -> bool:
    """False if the file has changed meanwhile. The row keeps its hash, so a restart brings no text back."""
    is_unchanged, count = reference_versions.c.file == in_place_of, reference_versions.c.redactions
    return references.change(connection, number, is_unchanged, file=file, redactions=count + 1)


def redactions(connection: Connection) -> set[tuple[int, int]]:
    own = reference_versions.c
    return set(connection.execute(select(*own["id", "redactions"]).where(own.redactions > 0)).all())


def activate(connection: Connection, version: ReferenceVersion, *, is_rollback: bool = False) -> None:
    earlier = way_back(connection, version.workflow)[1 if is_rollback else 0 :]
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
    """Drops repeats, so that rollbacks cannot loop. A version and its refit count as one version."""
    found: dict[int, int] = {}
    for number in numbers:
        fits = [number]
        while (refit := known[fits[-1]].refitted_as) is not None and refit not in fits:
            fits.append(refit)
        found.setdefault(fits[-1], number)
    return list(found.values())
