"""Change which rules are in force, and see how they fare. Every copy follows at its next batch."""

import logging
from dataclasses import dataclass, field
from pathlib import PurePath

from offscript.detector import Violation
from offscript.notation import natural
from offscript.pipeline.check import RuleChecker
from offscript.pipeline.context import Context
from offscript.store import incidents, rules, versions
from offscript.store.database import CONVERSATIONS, now
from offscript.store.scores import REMEMBERED_SECONDS
from offscript.store.versions import EVERY_WORKFLOW, RulesVersion
from offscript.views import HIDDEN, View
from offscript_consumers.errors import OffscriptError

log = logging.getLogger(__name__)

# Until then, a step that has not occurred may simply be rare.
CONVERSATIONS_BEFORE_DOUBT = 20


class RuleView(View):
    workflow: str
    agent_version: str
    rule: str
    description: str
    tolerate: float
    severity: str
    # Turns that broke it, ever.
    violations: int
    # Lately: the conversations that were judged, and those that broke it.
    conversations: int
    broken: int
    # Conversations in which it could not be judged, ever, and the last of them if that was within a day.
    not_judged: int
    last_not_judged_at: float | None
    alerting: bool
    incident: int | None
    last_checked_at: float
    # Steps and fields that no conversation has had, which are probably typos, and the nearest that exist.
    never_occurs: list[str]
    did_you_mean: dict[str, str]


class RulesView(View):
    # The rules in force, for the labels that were checked within a day.
    rules: list[RuleView]
    versions: list[RulesVersion]
    # Labels that have just left the list, and whose alerts Prometheus must see ended.
    gone: list[tuple[str, str, str]] = field(metadata=HIDDEN)


class ViolationView(Violation, View):
    id: int
    workflow: str
    agent_version: str
    checked_at: float
    # The rule has since been edited or removed.
    superseded: bool
    visit: int = field(metadata=HIDDEN)


@dataclass
class DeclaredRules(Context):
    checker: RuleChecker

    def offer(self, files: dict[str, str]) -> None:
        """The files that a service was started with, by their paths."""
        workflows = [self._workflow_of(file, label) for label, file in files.items()]
        if len(set(workflows)) < len(workflows):
            raise OffscriptError("Two rules files are for the same workflow: join them, or set `workflow:`.")
        for workflow, (label, file) in zip(workflows, files.items(), strict=True):
            with self.database.write(CONVERSATIONS) as connection:
                origin = f"the file {PurePath(label).name}"
                added = versions.rules.add(connection, workflow, {"file": file}, origin=origin, offered=False)
                # Only if the last start offered another file, so that a restart never undoes a later change.
                for flag in () if added.offered else ("active", "offered"):
                    versions.rules.choose(connection, workflow, added.id, flag)
        self.checker.settle(everywhere=True)

    def add(self, file: str, label: str, origin: str) -> RulesVersion:
        workflow = self._workflow_of(file, label)
        with self.database.write(CONVERSATIONS) as connection:
            added = versions.rules.add(connection, workflow, {"file": file}, origin=origin, offered=False)
        return self.activate(workflow, added.version)

    def activate(self, workflow: str | None, version: int) -> RulesVersion:
        workflow = self._workflow_of(self.file(workflow, version), f"Version {version}")
        with self.database.write(CONVERSATIONS) as connection:
            versions.rules.choose(connection, workflow, versions.rules.find(connection, workflow, version).id)
            active = versions.rules.find(connection, workflow)
        self.checker.settle(everywhere=True)
        log.info("Version %(rules_version)d of the rules is active.", {"rules_version": version})
        return active

    def file(self, workflow: str | None, version: int | None) -> str:
        with self.database.read() as connection:
            found = versions.rules.find(connection, workflow or EVERY_WORKFLOW, version)
            return str(versions.rules.file(connection, found.id))

    def listed(self) -> RulesView:
        catalog, settings = self.catalog.refresh(), self.settings
        with self.database.read() as connection:
            view, time = RulesView([], versions.rules.listed(connection), []), now(connection)
            tallies, latest = rules.listed(connection), incidents.latest_ids(connection)
        for tally in sorted(tallies, key=lambda t: [*map(natural, (t.workflow, t.agent_version, t.rule))]):
            labels, age = (tally.workflow, tally.agent_version, tally.rule), time - tally.last_checked_at
            declared = catalog.rule(tally.workflow, tally.rule)
            if declared is None or (age > REMEMBERED_SECONDS and not tally.state.firing):
                view.gone.extend([labels] if age < rules.EXPORTED_SECONDS else [])
                continue
            monitor = declared.monitor(settings.rule_period_seconds, settings.window)
            count, broken = monitor.recent(tally.state, time)
            unseen = [name for name in declared.mentions if name not in tally.occurred]
            unseen = unseen if count >= CONVERSATIONS_BEFORE_DOUBT else []
            is_in_doubt = time - (tally.last_not_judged_at or 0) < REMEMBERED_SECONDS
            shown = RuleView.of(
                tally,
                declared,
                description=declared.rule.in_words(),
                conversations=count,
                broken=broken,
                last_not_judged_at=tally.last_not_judged_at if is_in_doubt else None,
                alerting=tally.state.is_alerting(time, settings.alert_hold_seconds),
                incident=latest.get(labels),
                never_occurs=unseen,
                did_you_mean={name: tally.nearest[name] for name in unseen if name in tally.nearest},
            )
            view.rules.append(shown)
        return view

    def violations(
        self, limit: int, before: int | None, not_judged: bool = False, **labels: str | None
    ) -> list[ViolationView]:
        """Newest first. With `not_judged`, the turns at which a rule could not be judged instead."""
        with self.database.read() as connection:
            given = {name: value for name, value in labels.items() if value is not None}
            rows = rules.latest_violations(connection, limit, before, judged=not not_judged, **given)
        return [ViolationView.of(row, visit=row.conversation) for row in rows]

    def _workflow_of(self, file: str, label: str) -> str:
        """Also tries the rules out, so that an unusable file is refused before anything has changed."""
        parsed = self.catalog.parse(file, label)
        parsed.check([{"turns": [{"role": "user", "text": "Hello."}]}])
        return parsed.workflow or EVERY_WORKFLOW
