"""The references in the database, loaded when they are first needed."""

import threading
import time
from collections.abc import Mapping
from functools import cached_property

from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import load_encoder
from offscript.references.archive import unpack
from offscript.references.files import restore
from offscript.references.reference import Reference
from offscript.references.routing import default_among, route
from offscript.settings import Settings
from offscript.store import redactions, references
from offscript.store.database import Database
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import NotFound, Unavailable

# Loaded beside those in use, for the page's older windows.
SPARE_VERSIONS = 3
RECENT_SECONDS = 1.0


class ReferenceCache:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._loaded: dict[int, Reference] = {}
        self._loading = threading.RLock()
        self._active: Mapping[str, int] = {}
        self._asked_at = 0.0
        self._redactions: dict[int, int] = {}

    @cached_property
    def encoder(self) -> Encoder | None:
        """The one that the settings offer. A reference takes it only if it is the model that built it."""
        return None if self._settings.encoder is None else load_encoder(self._settings.encoder)

    def active(self) -> Mapping[str, int]:
        self._asked_at = time.monotonic()
        with self._database.read() as connection:
            self._active = references.in_use(connection).active
        return self._active

    def get(self, number: int) -> Reference:
        # Without the lock, so that loading one version never holds up the guard.
        if (loaded := self._loaded.get(number)) is not None:
            return loaded
        with self._loading:
            return self._loaded.get(number) or self.keep(number, self._load(number))

    def keep(self, number: int, reference: Reference) -> Reference:
        with self._database.read() as connection:
            in_use = references.in_use(connection)
        with self._loading:
            self._loaded[number] = reference
            needed = {*in_use.active.values(), *in_use.shadow.values()}
            for spare in [n for n in self._loaded if n not in needed][:-SPARE_VERSIONS]:
                del self._loaded[spare]
        return reference

    def drop_redacted(self) -> None:
        """A deletion, here or on another copy, has taken text out of these."""
        with self._database.read() as connection:
            counts = redactions.counts(connection)
        if counts != self._redactions:
            with self._loading:
                for number, _ in counts.items() - self._redactions.items():
                    self._loaded.pop(number, None)
                self._redactions = counts

    def route(self, conversation: Conversation, active: Mapping[str, int]) -> str | None:
        return route(conversation, active, default_among(active, self._settings.default_workflow))

    def number_for(self, conversation: Conversation) -> int:
        """The version for the guard or a search: up to a second stale, or more in a database outage."""
        active = self._active
        is_known = self.route(conversation, active) is not None
        if not is_known or time.monotonic() > self._asked_at + RECENT_SECONDS:
            try:
                active = self.active()
            except Unavailable:
                if not is_known:
                    raise
        if (workflow := self.route(conversation, active)) is None:
            raise NotFound(f"Set workflow to the name of a reference: {sorted(active)}.")
        return active[workflow]

    def _load(self, number: int) -> Reference:
        with self._database.read() as connection:
            file = references.file_of(connection, number)
        return restore(unpack(file, references.IN_DATABASE)[0], self.encoder, references.IN_DATABASE)
