"""Change which rules are in force, and see how they fare. Every copy follows at its next batch."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from time import monotonic

from offscript.detector import Violation
from offscript.notation import natural
from offscript.pipeline.check import RuleChecker
from offscript.pipeline.context import Context
from offscript.rules.declared import Declared, Rules
from offscript.rules.gaps import RulesReport, report_on
from offscript.store import browsing, incidents, rules, versions
from offscript.store.database import CONVERSATIONS
from offscript.store.feedback import Seen, Unseen
from offscript.store.queries import Id, now
from offscript.store.scores import REMEMBERED_SECONDS
from offscript.store.versions import EVERY_WORKFLOW, RulesVersion
from offscript.views import HIDDEN, View
from offscript_consumers.errors import OffscriptError

log = logging.getLogger(__name__)

# Until then, a step that has not occurred may simply be rare.
CONVERSATIONS_BEFORE_DOUBT = 20
# A preview takes ever more conversations while that is quick. Rules on speech must embed them.
PREVIEW_SIZES, PREVIEW_SECONDS = (30, 125, 500), 3


class RuleView(View):
    workflow: str
    agent_version: str
    rule: str
    description: str
    tolerate: float
    severity: str
    # Turns that broke it, ever.
    violations: int
    # Conversations in which it could not be judged, ever, and the last of them if that was within a day.
    not_judged: int
    last_not_judged_at: float | None
    # 0 if no conversation has been checked lately.
    last_checked_at: float
    # Lately: the conversations that were judged, and those that broke it.
    conversations: int
    broken: int
    alerting: bool
    incident: int | None
    # Steps and fields that no conversation has had, which are probably typos, and the nearest that exist.
    never_occurs: list[str]
    did_you_mean: dict[str, str]


class RulesView(View):
    # The rules in force, by the labels that were checked within a day. An unchecked rule has no version.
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
    visit: int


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

    def add(self, file: str, label: str, origin: str, seen: Seen = None) -> RulesVersion:
        """Put the file in force. A file that is already stored keeps its version."""
        workflow = self._workflow_of(file, label)
        with self.database.write(CONVERSATIONS) as connection:
            added = versions.rules.add(connection, workflow, {"file": file}, origin=origin, offered=False)
            for active in versions.rules.listed(connection, workflow=workflow, active=True):
                if active != added and seen not in (None, active.added_at):
                    theirs = f"Version {active.version} of the rules for {workflow or 'every workflow'}"
                    raise Unseen(f"{theirs} is in force, and your draft did not start from it.")
            versions.rules.choose(connection, workflow, added.id)
        self.checker.settle(everywhere=True)
        log.info("Version %(rules_version)d of the rules is active.", {"rules_version": added.version})
        return replace(added, active=True)

    def activate(self, workflow: str | None, version: int) -> RulesVersion:
        return self.add(self.file(workflow, version), f"Version {version}", "")

    def preview(self, draft: Rules) -> RulesReport:
        """What the draft would flag in the latest stored conversations that it covers. Stores nothing."""
        others = browsing.outside(self.catalog.refresh().rules)
        scope = browsing.Selection(draft.workflow).scope if draft.workflow else others
        with self.database.read() as connection:
            log = list(browsing.latest(connection, scope, most=PREVIEW_SIZES[-1]).values())[::-1]
        for size in PREVIEW_SIZES:
            started, report = monotonic(), report_on(draft, log[:size])
            if size >= len(log) or monotonic() > started + PREVIEW_SECONDS:
                break
        return report

    def file(self, workflow: str | None, version: int | None) -> str:
        with self.database.read() as connection:
            found = versions.rules.find(connection, workflow or EVERY_WORKFLOW, version)
            return str(versions.rules.file(connection, found.id))

    def listed(self) -> RulesView:
        catalog = self.catalog.refresh()
        with self.database.read() as connection:
            view, time = RulesView([], versions.rules.listed(connection), []), now(connection)
            tallies, latest = rules.listed(connection), incidents.latest_ids(connection)
        for tally in sorted(tallies, key=lambda t: [*map(natural, (t.workflow, t.agent_version, t.rule))]):
            labels, age = (tally.workflow, tally.agent_version, tally.rule), time - tally.last_checked_at
            declared = catalog.rule(tally.workflow, tally.rule)
            if declared is None or (age > REMEMBERED_SECONDS and not tally.state.firing):
                view.gone.extend([labels] if age < rules.EXPORTED_SECONDS else [])
                continue
            view.rules.append(self._state(tally, declared, latest.get(labels), time))
        checked = {(catalog.rules_for(one.workflow), one.rule) for one in view.rules}
        for workflow, own in catalog.rules.items():
            for one in (one for one in own.declared if (own, one.name) not in checked):
                view.rules.append(self._state(rules.Tally(workflow, "", one.name), one, None, time))
        return view

    def _state(self, tally: rules.Tally, declared: Declared, incident: int | None, time: float) -> RuleView:
        monitor = declared.monitor(self.settings.rule_period_seconds, self.settings.window)
        count, broken = monitor.recent(tally.state, time)
        unseen = [name for name in declared.mentions if name not in tally.occurred]
        unseen = unseen if count >= CONVERSATIONS_BEFORE_DOUBT else []
        is_in_doubt = time - (tally.last_not_judged_at or 0) < REMEMBERED_SECONDS
        return RuleView.of(
            tally,
            declared,
            description=declared.rule.in_words(),
            conversations=count,
            broken=broken,
            last_not_judged_at=tally.last_not_judged_at if is_in_doubt else None,
            alerting=tally.state.is_alerting(time, self.settings.alert_hold_seconds),
            incident=incident,
            never_occurs=unseen,
            did_you_mean={name: tally.nearest[name] for name in unseen if name in tally.nearest},
        )

    def violations(self, limit: int, before: Id, not_judged: bool, **labels: str) -> list[ViolationView]:
        """Newest first. With `not_judged`, the turns at which a rule could not be judged instead."""
        given = {name: value for name, value in labels.items() if value}
        with self.database.read() as connection:
            rows = rules.latest_violations(connection, limit, before, judged=not not_judged, **given)
        return [ViolationView.of(row, visit=row.conversation) for row in rows]

    def _workflow_of(self, file: str, label: str) -> str:
        """Also tries the rules out, so that an unusable file is refused before anything has changed."""
        parsed = self.catalog.parse(file, label)
        parsed.check([{"turns": [{"role": "user", "text": "Hello."}]}])
        return parsed.workflow or EVERY_WORKFLOW
