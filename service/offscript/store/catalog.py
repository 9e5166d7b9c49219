"""The references and rules in the database, loaded when they are first needed."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial

from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import load_encoder
from offscript.references.building import restore
from offscript.references.reference import Reference
from offscript.references.routing import default_among, route
from offscript.rules.declared import NO_WORKFLOW, Declared, Rules
from offscript.rules.parsing import rules_in
from offscript.settings import Settings
from offscript.store import versions
from offscript.store.database import Database
from offscript.store.versions import EVERY_WORKFLOW
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import NotFound, Unavailable

# Loaded beside those in use, for the page's older windows.
SPARE_VERSIONS = 3
# The guard's view of what is active may be this stale, or more in a database outage.
RECENT_SECONDS = 1.0
# The guard waits this long for a refresh, and then answers from what is loaded.
REFRESH_SECONDS = 0.5


class Catalog:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._loaded: dict[int, Reference] = {}
        self._loading = threading.RLock()
        self._redactions: set[tuple[int, int]] = set()
        self._parsed: Mapping[int, Rules] = {}
        self._refreshed_at = self._refresh_deadline = 0.0
        self._refresher, self._starting = threading.Thread(), threading.Lock()
        # By workflow, as of the last refresh.
        self.active: Mapping[str, int] = {}
        self.rules: Mapping[str, Rules] = {}

    @cached_property
    def encoder(self) -> Encoder | None:
        """The encoder that the settings offer. A reference takes it only if it was built with that model."""
        return None if self._settings.encoder is None else load_encoder(self._settings.encoder)

    def parse(self, file: str, label: str) -> Rules:
        return rules_in(file, label, partial(load_encoder, self._settings.encoder))

    def refresh(self) -> "Catalog":
        self._refreshed_at = time.monotonic()
        with self._database.read() as connection:
            in_use, redactions = versions.in_use(connection), versions.redactions(connection)
            parsed, file = self._parsed, partial(versions.rules.file, connection)
            parsed = {n: parsed.get(n) or self.parse(file(n), "The rules") for n in in_use.rules.values()}
        self._parsed, self.active = parsed, in_use.active
        self.rules = {workflow: parsed[number] for workflow, number in in_use.rules.items()}
        # A deletion, here or on another copy, has taken text out of these.
        for number, _ in redactions - self._redactions:
            with self._loading:
                self._loaded.pop(number, None)
        self._redactions = redactions
        return self

    def recent(self, *, now: bool = False) -> "Catalog":
        """Refreshes on another thread, so that a database that hangs cannot block the caller."""
        if not self._refreshed_at:
            return self.refresh()
        with self._starting:
            is_due = now or time.monotonic() > self._refreshed_at + RECENT_SECONDS
            if is_due and not self._refresher.is_alive():
                self._refresh_deadline = time.monotonic() + REFRESH_SECONDS
                self._refresher = threading.Thread(target=self._try_refresh, name="catalog", daemon=True)
                self._refresher.start()
            refresher, deadline = self._refresher, self._refresh_deadline
        if is_due:
            refresher.join(deadline - time.monotonic())
        return self

    def _try_refresh(self) -> None:
        # The stages report an outage.
        with suppress(Unavailable):
            self.refresh()

    def get(self, number: int) -> Reference:
        # Without the lock, so that loading one version never holds up the guard.
        if (loaded := self._loaded.get(number)) is not None:
            return loaded
        with self._loading:
            if number not in self._loaded:
                with self._database.read() as connection:
                    archive = versions.archive_of(connection, number)
                return self.keep(number, restore(archive, self.encoder, versions.IN_DATABASE))
            return self._loaded[number]

    def keep(self, number: int, reference: Reference) -> Reference:
        with self._database.read() as connection:
            in_use = versions.in_use(connection)
        with self._loading:
            self._loaded[number] = reference
            needed = {*in_use.active.values(), *in_use.shadow.values()}
            for spare in [n for n in self._loaded if n not in needed][:-SPARE_VERSIONS]:
                del self._loaded[spare]
        return reference

    def route(self, conversation: Conversation, active: Mapping[str, int]) -> str | None:
        return route(conversation, active, default_among(active, self._settings.default_workflow))

    def number_for(self, conversation: Conversation) -> int:
        """The version for the guard or a search."""
        self.recent(now=self.route(conversation, self.active) is None)
        if (workflow := self.route(conversation, active := self.active)) is None:
            raise NotFound(f"Set workflow to the name of a reference: {sorted(active)}.")
        return active[workflow]

    def rules_for(self, workflow: str) -> Rules | None:
        """A workflow's own rules replace those for every workflow."""
        rules = self.rules.get(workflow) or self.rules.get(EVERY_WORKFLOW)
        return rules if rules and rules.declared else None

    def rule(self, workflow: str, name: str) -> Declared | None:
        rules = self.rules_for(workflow)
        return next((one for one in rules.declared if one.name == name), None) if rules else None

    def workflow_of(self, conversation: Conversation) -> str:
        """Of a conversation that takes no reference. Rules that name a workflow are routed to as one is."""
        named, default = self.rules.keys() - {EVERY_WORKFLOW}, self._settings.default_workflow
        default = default if EVERY_WORKFLOW in self.rules else default_among(named, default)
        return route(conversation, named, default) or conversation.workflow or default or NO_WORKFLOW
