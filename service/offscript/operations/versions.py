"""Change which references are in use. Every copy follows at its next batch, without a restart."""

import logging
from pathlib import PurePath
from typing import Any, Literal

from sqlalchemy import Connection

from offscript.drift.path_features import PathFeatures
from offscript.encoding.encoder import Encoder, Progress
from offscript.references.archive import unpack
from offscript.references.building import build_reference
from offscript.references.files import restore, to_bytes
from offscript.references.reference import Reference
from offscript.store import handover, references, refits, trail, windows
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.reference_cache import ReferenceCache
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError

log = logging.getLogger(__name__)

Use = Literal["stored", "shadow", "active"]
Described = dict[str, Any]


class ReferenceVersions:
    """Each change first loads the version, so one that cannot be used is refused and changes nothing."""

    def __init__(self, database: Database, cache: ReferenceCache) -> None:
        self._database, self._cache = database, cache

    def offer(self, file: bytes, label: str) -> None:
        """Activate a file that the database has not seen. A restart therefore never undoes a rollback."""
        with self._database.read() as connection:
            known = references.by_hash(connection, unpack(file, label)[1])
        if known is None:
            self.add(file, label, "active", origin=f"the file {PurePath(label).name}")

    def add(
        self, file: bytes, label: str, use: Use | None, *, origin: str, of: str | None = None
    ) -> Described:
        """Without a `use`, a workflow's first version becomes active and a later one is only stored.

        If it is `of` one version of the agent, it says nothing of the others, whose alerts go on firing.
        """
        archive, sha256 = unpack(file, label)
        reference = restore(archive, self._cache.encoder, label)
        # The hash stays that of the file as it was given, by which a restart knows it.
        file = to_bytes(reference) if archive.is_outdated else file
        locks = [] if of is None else self._segment_locks(archive.name)
        with self._database.write(CONVERSATIONS, *locks) as connection:
            number = references.add(connection, reference, sha256, file, origin).id
            before = references.in_use(connection).active.get(archive.name)
            described = _put_to_use(
                connection, archive.name, number, use or ("active" if before is None else "stored")
            )
            if of is not None and before is not None:
                handover.keep_firing(connection, before, number, but=of)
        self._cache.keep(number, reference)
        return self._changed(described)

    def learn(
        self,
        workflow: str,
        found: list[Conversation],
        use: Use | None,
        origin: str,
        progress: Progress | None = None,
        *,
        of: str | None = None,
    ) -> Described:
        reference = build_reference(
            found, encoder=self.encoder_for(workflow), name=workflow, progress=progress
        )
        return self.add(to_bytes(reference), "The new reference", use, origin=origin, of=of)

    def rebuild(self, workflow: str) -> Described:
        """From the active version's dialogues, less those that were deleted. Alerts go on firing."""
        with self._database.read() as connection:
            active = references.find(connection, workflow)
        dialogues = list(self._cache.get(active.id).conversations)
        return self.learn(workflow, dialogues, "active", f"version {active.version}, rebuilt", of="")

    def active(self, workflow: str) -> Reference | None:
        number = self._cache.active().get(workflow)
        return None if number is None else self._cache.get(number)

    def encoder_for(self, workflow: str) -> Encoder | None:
        """A new version stays with its workflow's encoder, which may have been chosen for the language."""
        active = self.active(workflow)
        return self._cache.encoder if active is None else active.encoder

    def show(self, workflow: str, version: int | None) -> Described:
        with self._database.read() as connection:
            number = references.find(connection, workflow, version).id
            (described,) = references.describe(connection, number)
            steps, paths = references.paths_of(connection, number)
        return described | {"step_shares": PathFeatures(paths).step_shares(len(steps.names))}

    def file(self, workflow: str, version: int | None) -> bytes:
        with self._database.read() as connection:
            return references.file_of(connection, references.find(connection, workflow, version).id)

    def listed(self) -> list[Described]:
        with self._database.read() as connection:
            return references.describe(connection)

    def use(self, workflow: str, version: int, use: Use) -> Described:
        with self._database.read() as connection:
            number = references.find(connection, workflow, version).id
        self._cache.get(number)
        with self._database.write(CONVERSATIONS) as connection:
            described = _put_to_use(connection, workflow, number, use)
        return self._changed(described)

    def end_shadow(self, workflow: str) -> Described:
        with self._database.write(CONVERSATIONS) as connection:
            active = references.find(connection, workflow)
            references.shadow(connection, workflow, None)
            return references.describe(connection, active.id)[0]

    def roll_back(self, workflow: str) -> Described:
        with self._database.read() as connection:
            active = references.find(connection, workflow)
            earlier = trail.of(connection, workflow)[1:]
        if not earlier:
            raise OffscriptError(
                f"No version of {workflow!r} was active before version {active.version}, so there is "
                "nothing to go back to: choose one with `reference activate`."
            )
        self._cache.get(earlier[0])
        with self._database.write(CONVERSATIONS) as connection:
            references.activate(connection, workflow, earlier[0], is_rollback=True)
            described = references.describe(connection, earlier[0])[0]
        return self._changed(described)

    def _segment_locks(self, workflow: str) -> list[str]:
        """They keep the judge from moving an alert that is being handed over."""
        with self._database.read() as connection:
            active = references.in_use(connection).active.get(workflow)
            own = [] if active is None else refits.segments_of(connection, active)
        return [windows.lock_of(segment) for segment in sorted(own)]

    def _changed(self, described: Described) -> Described:
        # This copy's guard then follows at once, and the others' within a second.
        self._cache.active()
        fields = {"workflow": described["workflow"], "reference_version": described["version"]}
        message = "Version %(reference_version)d of the reference %(workflow)r is %(use)s."
        log.info(message, fields | {"use": use_of(described)})
        return described


def _put_to_use(connection: Connection, workflow: str, number: int, use: Use) -> Described:
    if use == "active":
        references.activate(connection, workflow, number)
    elif use == "shadow":
        if references.in_use(connection).active.get(workflow) in (None, number):
            raise OffscriptError(f"A candidate runs beside another, active version of {workflow!r}.")
        references.shadow(connection, workflow, number)
    return references.describe(connection, number)[0]


def use_of(described: Described) -> Use:
    return "active" if described["active"] else "shadow" if described["shadow"] else "stored"
