"""Change which rules are in force, and see how they fare. Every copy follows at its next batch."""

import logging
from pathlib import PurePath
from typing import Any

from offscript.rules.recent import Lately
from offscript.store import rule_tallies, rule_versions, violations
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.rule_cache import RuleCache
from offscript.store.rule_tallies import RuleState
from offscript.store.rule_versions import EVERY_WORKFLOW
from offscript_consumers.errors import OffscriptError

log = logging.getLogger(__name__)

Described = dict[str, Any]


class RuleVersions:
    def __init__(self, database: Database, cache: RuleCache, lately: Lately) -> None:
        self._database, self._cache, self._lately = database, cache, lately

    def offer(self, files: dict[str, str]) -> None:
        """The files that a service was started with, by their paths."""
        workflows = [self._workflow_of(file, label) for label, file in files.items()]
        if len(set(workflows)) < len(workflows):
            raise OffscriptError(
                "Two rules files are for the same workflow: join them, or set `workflow:` in each."
            )
        for workflow, (label, file) in zip(workflows, files.items(), strict=True):
            with self._database.write(CONVERSATIONS) as connection:
                version = rule_versions.add(connection, workflow, file, f"the file {PurePath(label).name}")
                rule_versions.offer(connection, workflow, version)
        self._cache.active()

    def add(self, file: str, label: str, origin: str) -> Described:
        workflow = self._workflow_of(file, label)
        with self._database.write(CONVERSATIONS) as connection:
            version = rule_versions.add(connection, workflow, file, origin)
        return self.activate(workflow, version)

    def activate(self, workflow: str | None, version: int) -> Described:
        self._workflow_of(self.file(workflow, version), f"Version {version}")
        with self._database.write(CONVERSATIONS) as connection:
            rule_versions.activate(connection, workflow or EVERY_WORKFLOW, version)
        self._cache.active()
        log.info("Version %(rules_version)d of the rules is active.", {"rules_version": version})
        return next(v for v in self.listed() if (v["workflow"], v["version"]) == (workflow or None, version))

    def file(self, workflow: str | None, version: int | None) -> str:
        with self._database.read() as connection:
            return str(rule_versions.find(connection, workflow or EVERY_WORKFLOW, version).file)

    def listed(self) -> list[Described]:
        with self._database.read() as connection:
            return rule_versions.describe(connection)

    def states(self) -> list[RuleState]:
        if not (active := self._cache.active()):
            return []
        with self._database.read() as connection:
            return rule_tallies.states(connection, active, self._lately)

    def violations(self, *, limit: int, before: int | None, **labels: str | None) -> list[Described]:
        with self._database.read() as connection:
            return violations.latest(connection, limit=limit, before=before, **labels)

    def _workflow_of(self, file: str, label: str) -> str:
        """It also tries the rules out, so that those that cannot be used are refused and change nothing."""
        rules = self._cache.parse(file, label)
        rules.check([{"turns": [{"role": "user", "text": "Hello."}]}])
        return rules.workflow or EVERY_WORKFLOW
