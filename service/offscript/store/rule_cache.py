"""The active rules, parsed when they are first needed."""

import time
from collections.abc import Mapping
from functools import partial

from offscript.encoding.loading import load_encoder
from offscript.references.routing import default_among, route
from offscript.rules.declared import NO_WORKFLOW, Rules
from offscript.rules.files import rules_in
from offscript.settings import Settings
from offscript.store import rule_versions
from offscript.store.database import Database
from offscript.store.reference_cache import RECENT_SECONDS
from offscript.store.rule_versions import EVERY_WORKFLOW
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import Unavailable


class RuleCache:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._default = database, settings.default_workflow
        self._encoder = partial(load_encoder, settings.encoder)
        self._loaded: Mapping[tuple[str, int], Rules] = {}
        self._asked_at, self._has_tables = 0.0, False

    def parse(self, file: str, label: str) -> Rules:
        return rules_in(file, label, self._encoder)

    def active(self) -> Mapping[str, Rules]:
        """By workflow."""
        self._asked_at, known, loaded = time.monotonic(), self._loaded, {}
        with self._database.read() as connection:
            self._has_tables = self._has_tables or rule_versions.has_tables(connection)
            for key in rule_versions.active(connection).items() if self._has_tables else ():
                loaded[key] = known.get(key) or self.parse(
                    rule_versions.find(connection, *key).file, "The rules"
                )
        self._loaded = loaded
        return _by_workflow(loaded)

    def recently_active(self) -> Mapping[str, Rules]:
        """For the guard: up to a second stale, or more in a database outage."""
        if time.monotonic() > self._asked_at + RECENT_SECONDS:
            try:
                return self.active()
            except Unavailable:
                pass
        return _by_workflow(self._loaded)

    def for_workflow(self, workflow: str) -> Rules | None:
        return in_force(self.active(), workflow)

    def workflow_of(self, conversation: Conversation, active: Mapping[str, Rules]) -> str:
        """Of a conversation that takes no reference. Rules that name a workflow are routed to as one is."""
        named = active.keys() - {EVERY_WORKFLOW}
        default = self._default if EVERY_WORKFLOW in active else default_among(named, self._default)
        return route(conversation, named, default) or conversation.workflow or default or NO_WORKFLOW


def in_force(active: Mapping[str, Rules], workflow: str) -> Rules | None:
    """A workflow's own rules replace those for every workflow."""
    rules = active.get(workflow) or active.get(EVERY_WORKFLOW)
    return rules if rules and rules.declared else None


def _by_workflow(loaded: Mapping[tuple[str, int], Rules]) -> dict[str, Rules]:
    return {workflow: rules for (workflow, _), rules in loaded.items()}
