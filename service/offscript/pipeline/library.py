"""The references in the database, loaded when they are first needed."""

import logging
import threading
from collections.abc import Mapping
from functools import lru_cache

from offscript.encoding.encoder import Encoder
from offscript.references.archive import unpack
from offscript.references.files import restore
from offscript.references.reference import Reference
from offscript.store import references
from offscript.store.database import CONVERSATIONS, Database
from offscript_consumers.conversation import Conversation

log = logging.getLogger(__name__)

LOADED_VERSIONS = 256


class Library:
    def __init__(self, database: Database, encoder: Encoder | None, default_workflow: str | None) -> None:
        self._database, self._encoder, self._default = database, encoder, default_workflow
        self._loaded = lru_cache(LOADED_VERSIONS)(self._load)
        self._loading = threading.Lock()

    def offer(self, file: bytes, label: str) -> None:
        """Activate a file that the database has not seen. A restart therefore never undoes a rollback."""
        archive, sha256 = unpack(file, label)
        restore(archive, self._encoder)
        with self._database.write(CONVERSATIONS) as connection:
            added = references.add(connection, archive, sha256, file)
            if added is not None:
                references.activate(connection, archive.name, added)
                log.info("%s is now the reference for %r.", label, archive.name)

    def active(self) -> dict[str, int]:
        with self._database.read() as connection:
            return references.active(connection)

    def get(self, reference: int) -> Reference:
        with self._loading:
            return self._loaded(reference)

    def route(self, conversation: Conversation, active: Mapping[str, int]) -> int | None:
        """Never by content, which would misroute exactly the traffic that has drifted most."""
        if conversation.workflow is not None:
            return active.get(conversation.workflow)
        if conversation.agent is not None and conversation.agent in active:
            return active[conversation.agent]
        if self._default is not None:
            return active.get(self._default)
        return next(iter(active.values())) if len(active) == 1 else None

    def _load(self, reference: int) -> Reference:
        with self._database.read() as connection:
            file = references.file_of(connection, reference)
        return restore(unpack(file, "A reference in the database")[0], self._encoder)
