"""Change which references are in use. Every copy follows at its next batch, without a restart."""

import logging
from collections.abc import Sequence
from dataclasses import field
from pathlib import PurePath

from offscript.encoding.encoder import Encoder, Progress
from offscript.monitor.flow_graph import PathFeatures
from offscript.monitor.monitor import Ending
from offscript.pipeline.context import Context
from offscript.pipeline.judge import DriftAlerts
from offscript.pipeline.refit import Refitter
from offscript.references.archive import unpack
from offscript.references.building import build_reference, restore, to_bytes
from offscript.store import leases, monitoring, versions
from offscript.store.database import CONVERSATIONS
from offscript.store.versions import ReferenceVersion, Use, references
from offscript.views import INLINE, View
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError

log = logging.getLogger(__name__)

Dialogues = Sequence[Conversation]


class VersionView(View):
    version: ReferenceVersion = field(metadata=INLINE)
    step_shares: list[float]


class ReferenceVersions(Context):
    """Each change first loads the version, so an unusable version is refused before anything has changed."""

    def listed(self) -> list[ReferenceVersion]:
        with self.database.read() as connection:
            return references.listed(connection)

    def find(self, workflow: str, version: int | None = None) -> ReferenceVersion:
        with self.database.read() as connection:
            return references.find(connection, workflow, version)

    def show(self, workflow: str, version: int | None) -> VersionView:
        with self.database.read() as connection:
            found = references.find(connection, workflow, version)
            paths = PathFeatures(versions.paths_of(connection, found.id))
        return VersionView(found, paths.step_shares(len(found.steps)))

    def file(self, workflow: str, version: int | None) -> bytes:
        with self.database.read() as connection:
            return bytes(references.file(connection, references.find(connection, workflow, version).id))

    def encoder_for(self, workflow: str) -> Encoder | None:
        """A new version stays with its workflow's encoder, which may have been chosen for the language."""
        active = self.catalog.refresh().active.get(workflow)
        return self.catalog.encoder if active is None else self.catalog.get(active).encoder

    def offer(self, file: bytes, label: str) -> None:
        """Activate a file that the database has not seen. A restart therefore never undoes a rollback."""
        with self.database.read() as connection:
            is_known = references.listed(connection, sha256=unpack(file, label)[1])
        if not is_known:
            self.add(file, label, "active", f"the file {PurePath(label).name}")

    def add(self, file: bytes, label: str, use: Use | None, origin: str) -> ReferenceVersion:
        """Without a `use`, a workflow's first version becomes active and a later one is only stored."""
        archive, sha256 = unpack(file, label)
        reference = restore(archive, self.catalog.encoder, label)
        is_first = reference.name not in self.catalog.refresh().active
        if use == "shadow" and is_first:
            raise OffscriptError(f"A candidate runs beside another, active version of {reference.name!r}.")
        # The hash stays that of the file as it was given, by which a restart knows it.
        file = to_bytes(reference) if archive.is_outdated else file
        with self.database.write(CONVERSATIONS) as connection:
            added = versions.add_reference(connection, reference, sha256, file, origin)
        self.catalog.keep(added.id, reference)
        if use == "shadow":
            return self.shadow(added.workflow, added.version)
        return self._activate(added) if use == "active" or (use is None and is_first) else added

    def learn(
        self, name: str, found: Dialogues, use: Use | None, origin: str, progress: Progress | None = None
    ) -> ReferenceVersion:
        reference = build_reference(found, encoder=self.encoder_for(name), name=name, progress=progress)
        return self.add(to_bytes(reference), "The new reference", use, origin)

    def rebuild(self, workflow: str) -> ReferenceVersion:
        """From the active version's dialogues, less those that were deleted. Alerts go on firing."""
        dialogues = self.catalog.get((active := self.find(workflow)).id).conversations
        learned = self.learn(workflow, dialogues, "stored", f"version {active.version}, rebuilt")
        return self._activate(learned, accepted="")

    def activate(self, workflow: str, version: int) -> ReferenceVersion:
        return self._activate(self.find(workflow, version))

    def roll_back(self, workflow: str) -> ReferenceVersion:
        """Return to the version that was active before. Each call goes further back."""
        with self.database.read() as connection:
            active = references.find(connection, workflow)
            if not (earlier := versions.way_back(connection, workflow)[1:]):
                raise OffscriptError(
                    f"No version of {workflow!r} was active before version {active.version}, so there is "
                    "nothing to go back to: choose one with `reference activate`."
                )
            target = references.get(connection, earlier[0])
        return self._activate(target, "rolled_back")

    def shadow(self, workflow: str, version: int) -> ReferenceVersion:
        """Run this version beside the active one, without alerts."""
        target = self._usable(self.find(workflow, version))
        with self.database.write(CONVERSATIONS, monitoring.lock_of(workflow)) as connection:
            if versions.in_use(connection).active.get(workflow) in (None, target.id):
                raise OffscriptError(f"A candidate runs beside another, active version of {workflow!r}.")
            references.choose(connection, workflow, target.id, "shadow")
            for segment in () if target.shadow else monitoring.of_version(connection, target.id).values():
                segment.take_over(None)
                segment.state.tried_from = segment.state.count
                monitoring.save(connection, segment)
        return self._changed(target)

    def end_shadow(self, workflow: str) -> ReferenceVersion:
        with self.database.write(CONVERSATIONS) as connection:
            references.choose(connection, workflow, None, "shadow")
            return references.find(connection, workflow)

    def _activate(
        self, given: ReferenceVersion, ending: Ending = "reference_changed", accepted: str | None = None
    ) -> ReferenceVersion:
        """Unless an agent version is `accepted`, each incident's conversations decide whether it goes on."""
        target, alerts = self._usable(given), DriftAlerts.of(self)
        needs_retest = accepted is None and not target.active
        retested = alerts.retest(target, [given.id, target.id]) if needs_retest else {}
        with self.database.write(CONVERSATIONS, monitoring.lock_of(target.workflow)) as connection:
            before = versions.in_use(connection).active.get(target.workflow)
            target = references.get(connection, target.id)
            if not target.active:
                versions.activate(connection, target, is_rollback=ending == "rolled_back")
                alerts.hand_over(connection, before, target, ending, retested, accepted)
                leases.reopen_unmatched(connection, target.workflow)
        return self._changed(target)

    def _usable(self, version: ReferenceVersion) -> ReferenceVersion:
        """The version, refitted if it is outdated, with the workflow's names and marks placed in it."""
        with self.database.read() as connection:
            # Raises if retention has removed the file, which other copies need even if this one does not.
            references.file(connection, version.id)
        version = Refitter.of(self).refit(version) if version.is_outdated else version
        self.catalog.get(version.id)
        DriftAlerts.of(self).carry_over(version.id)
        return version

    def _changed(self, version: ReferenceVersion) -> ReferenceVersion:
        # This copy's guard then follows at once, and the others' within a second.
        self.catalog.refresh()
        version = self.find(version.workflow, version.version)
        fields = {"workflow": version.workflow, "reference_version": version.version, "use": version.use}
        log.info("Version %(reference_version)d of the reference %(workflow)r is %(use)s.", fields)
        return version
