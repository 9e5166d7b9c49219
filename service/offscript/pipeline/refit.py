"""Refit: replace the reference versions of an earlier detector, and score again what they left waiting."""

import logging
from typing import Any

from sqlalchemy import Row

from offscript.pipeline.batch import measured
from offscript.references.archive import unpack
from offscript.references.embedding import embed
from offscript.references.files import to_bytes
from offscript.settings import Settings
from offscript.store import references, refits, windows
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.reference_cache import ReferenceCache
from offscript.store.scores import Scored
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError, Unavailable
from offscript_consumers.whole_masking import masked

log = logging.getLogger(__name__)

BATCH_CONVERSATIONS = 256
NOT_JUDGED = (
    "An earlier detector scored these conversations, and their text was not kept to score them again."
)


class Refitter:
    def __init__(self, database: Database, cache: ReferenceCache, settings: Settings) -> None:
        self._database, self._cache, self._settings = database, cache, settings
        self._unusable: set[int] = set()

    def step(self) -> bool:
        with self._database.read() as connection:
            outdated = [
                row for row in refits.outdated(connection) if row.active or row.id not in self._unusable
            ]
        for earlier in outdated:
            try:
                self._replace(earlier)
            except OffscriptError as error:
                # Only the version that alerts may hold up the service.
                if earlier.active or isinstance(error, Unavailable):
                    raise
                log.error("A reference version is not fitted again until a restart. %s", error)
                self._unusable.add(earlier.id)
        return bool(outdated)

    def _replace(self, earlier: Row[Any]) -> None:
        with self._database.read() as connection:
            refit, segments = (
                refits.refit_of(connection, earlier.id),
                refits.segments_of(connection, earlier.id),
            )
        # Loading a file of an earlier format fits it again.
        reference = self._cache.get(refit or earlier.id)
        file, origin = to_bytes(reference), f"version {earlier.version}, fitted again after an upgrade"
        # The segments' locks keep an older copy from moving an alert that is being handed over.
        with self._database.write(CONVERSATIONS, *map(windows.lock_of, sorted(segments))) as connection:
            if (refit := refits.refit_of(connection, earlier.id)) is None:
                refit = references.add(connection, reference, unpack(file, origin)[1], file, origin).id
                log.info("The reference %(workflow)r is fitted again.", {"workflow": earlier.workflow})
            refits.hand_over(connection, earlier.id, refit)
        for segment in segments:
            self._score_again(segment, refit)

    def _score_again(self, segment: int, refit: int) -> None:
        reference = self._cache.get(refit)
        with self._database.read() as connection:
            rows = refits.pending_with_text(connection, segment, BATCH_CONVERSATIONS)
        dialogues = embed(masked(Conversation.from_json(row.assembled) for row in rows), reference.encoder)
        again = [
            Scored(
                row.conversation,
                refit,
                None,
                row.finished_at,
                *measured(reference, own, self._settings),
                row.shadow,
            )
            for row, own in zip(rows, dialogues, strict=True)
        ]
        with self._database.write(CONVERSATIONS, windows.lock_of(segment)) as connection:
            if again:
                refits.replace_scores(connection, segment, refit, again)
            elif count := windows.close_unjudged(connection, segment, self._settings.window, NOT_JUDGED):
                log.warning("%(conversations)d are not judged. " + NOT_JUDGED, {"conversations": count})
