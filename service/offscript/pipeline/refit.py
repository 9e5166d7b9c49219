"""Refit: replace the reference versions of an earlier detector, and score again what they left waiting."""

import logging

from offscript.monitor.monitor import Observation
from offscript.pipeline.batch import measured
from offscript.pipeline.judge import DriftAlerts
from offscript.references.archive import unpack
from offscript.references.building import to_bytes
from offscript.references.embedding import embed
from offscript.store import monitoring, scores, versions
from offscript.store.database import CONVERSATIONS
from offscript.store.monitoring import Segment
from offscript.store.versions import HAS_FILE, ReferenceVersion, references
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError, Unavailable
from offscript_consumers.masking import masked

log = logging.getLogger(__name__)

BATCH_CONVERSATIONS = 256
NO_TEXT = "An earlier detector scored these conversations, and their text was not kept to score them again."


class Refitter(DriftAlerts):
    def run(self) -> None:
        """At start-up. Copies that start together take turns, and agree."""
        with self.database.read() as connection:
            every, unjudged = references.listed(connection), monitoring.unjudged(connection)
        for earlier in (version for version in every if version.is_outdated):
            waiting = [segment for segment in unjudged if segment.reference == earlier.id]
            try:
                if waiting or earlier.use != "stored":
                    self._replace(earlier, refit := self.refit(earlier))
                for segment in waiting:
                    while self._score_again(segment, refit.id):
                        pass
            except OffscriptError as error:
                # Only the version that alerts may hold up the service.
                if earlier.active or isinstance(error, Unavailable):
                    raise
                log.error("A reference version cannot be fitted again, and is left out. %s", error)
                with self.database.write(CONVERSATIONS) as connection:
                    references.change(connection, earlier.id, shadow=False)

    def refit(self, earlier: ReferenceVersion) -> ReferenceVersion:
        """The version that this detector fitted from the same dialogues. It is added if there is none."""
        with self.database.read() as connection:
            known = references.listed(connection, HAS_FILE, id=earlier.refitted_as)
        if known and not known[0].is_outdated:
            return known[0]
        # Loading a file of an earlier format fits it again.
        file = to_bytes(reference := self.catalog.get(earlier.id))
        origin = f"version {earlier.version}, fitted again after an upgrade"
        with self.database.write(CONVERSATIONS) as connection:
            refit = versions.add_reference(connection, reference, unpack(file, origin)[1], file, origin)
            references.change(connection, earlier.id, refitted_as=refit.id)
        log.info("The reference %(workflow)r is fitted again.", {"workflow": earlier.workflow})
        self.catalog.keep(refit.id, reference)
        return refit

    def _replace(self, earlier: ReferenceVersion, refit: ReferenceVersion) -> None:
        """The refit takes the earlier version's use, its way back and its alerts, and so changes no alert."""
        self.carry_over(refit.id)
        self.catalog.get(refit.id)
        with self.database.write(CONVERSATIONS, monitoring.lock_of(earlier.workflow)) as connection:
            earlier, refit = (references.get(connection, version.id) for version in (earlier, refit))
            if earlier.active:
                versions.activate(connection, refit)
            elif earlier.shadow:
                # The refit may be the active version already.
                references.choose(connection, earlier.workflow, None if refit.active else refit.id, "shadow")
            if earlier.use == "stored" or refit.active:
                return
            for old in monitoring.of_version(connection, earlier.id).values():
                (segment := monitoring.counterpart(connection, old, refit.id)).take_over(old)
                self.resume(connection, segment, "recovered")

    def _score_again(self, segment: Segment, refit: int) -> bool:
        """Replaces a batch of unjudged scores. Returns whether there were any."""
        with self.database.read() as connection:
            rows = scores.unjudged_with_text(connection, segment.id, BATCH_CONVERSATIONS)
        reference, again = self.catalog.get(refit), []
        dialogues = embed(masked(Conversation.from_json(row.assembled) for row in rows), reference.encoder)
        for row, dialogue in zip(rows, dialogues, strict=True):
            unscored = Observation(row.conversation, row.finished_at, shadow=row.shadow)
            again.append(measured(reference, dialogue, self.settings, unscored))
        with self.database.write(CONVERSATIONS, monitoring.lock_of(segment.workflow)) as connection:
            scores.move(connection, segment.id, monitoring.counterpart(connection, segment, refit).id, again)
            if again:
                return True
            count = monitoring.close_unjudged(connection, segment, self.settings.window, NO_TEXT)
        if count:
            log.warning("%(conversations)d are not judged. " + NO_TEXT, {"conversations": count})
        return count > 0
