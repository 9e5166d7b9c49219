"""Accept one agent version's new behaviour: first a proposal that changes nothing, then the change."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NoReturn

from sqlalchemy import Connection

from offscript.drift.new_normal import new_normal
from offscript.drift.verdict import Change
from offscript.encoding.encoder import Progress
from offscript.operations import training_data
from offscript.operations.training_data import TrainingData
from offscript.operations.versions import Described, ReferenceVersions
from offscript.ordering import natural
from offscript.settings import Settings
from offscript.store import references, selections
from offscript.store.database import Database
from offscript.store.drift import SegmentState, segment_states
from offscript.store.rule_cache import RuleCache
from offscript.store.selections import Scope, Selection
from offscript_consumers.conversation import NO_VERSION
from offscript_consumers.errors import OffscriptError


@dataclass(frozen=True, slots=True)
class Proposal:
    wanted: Selection
    agent_version: str
    data: TrainingData
    new_normal: Sequence[Change]
    wording_changed: bool
    # Other versions of the agent, whose alerts go on.
    still_alerting: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "workflow": self.wanted.workflow,
            "agent_version": self.agent_version,
            "new_normal": [asdict(change) for change in self.new_normal],
            "wording_changed": self.wording_changed,
            "still_alerting": list(self.still_alerting),
            **self.data.as_json(),
        }


def propose(
    database: Database, versions: ReferenceVersions, rules: RuleCache, settings: Settings, wanted: Selection
) -> Proposal:
    """From the conversations since the time given, or else since the present drift began."""
    with database.read() as connection:
        states = _states(connection, settings, wanted.workflow)
        drifts = _drifts(connection, wanted)
        if wanted.agent_version is None:
            # One that has stopped sending leaves no doubt about which is meant.
            live = [s.agent_version for s in states if s.agent_version in drifts and not s.retired]
            sending = [] if wanted.since is None else selections.agent_versions(connection, wanted)
            wanted = replace(wanted, agent_version=_only(live or list(drifts) or sending, wanted))
    version = wanted.agent_version or NO_VERSION
    if wanted.since is not None:
        data = training_data.stored(database, settings, wanted)
    elif version in drifts:
        data = training_data.of_drift(database, wanted.workflow, drifts[version])
    else:
        _refuse_without_drift(settings, wanted)
    data = _obedient(data, rules, wanted.workflow)
    data.need_enough()

    changes, is_reworded = list[Change](), False
    if (reference := versions.active(wanted.workflow)) is not None:
        scores = reference.score(data.conversations, false_alarm_rate=settings.conversation_false_alarm_rate)
        verdict = reference.window_test.compare(scores, settings.strictness)
        changes, is_reworded = new_normal(verdict, scores, reference.detector.steps), verdict.wording_changed
    alerting = [s.agent_version for s in states if s.alerting and s.agent_version != version]
    return Proposal(wanted, version, data, changes, is_reworded, alerting)


def accept(versions: ReferenceVersions, proposal: Proposal, progress: Progress | None = None) -> Described:
    wanted, origin = proposal.wanted, training_data.origin("accepted", proposal.wanted)
    conversations = proposal.data.conversations
    return versions.learn(
        wanted.workflow, conversations, "active", origin, progress, of=proposal.agent_version
    )


def _states(connection: Connection, settings: Settings, workflow: str) -> list[SegmentState]:
    """An alert that is merely held has ended already, so none is held here."""
    states = segment_states(
        connection, alert_hold_seconds=0, retire_after_seconds=settings.retire_after_seconds
    )
    return [state for state in states if state.workflow == workflow and not state.shadow]


def _drifts(connection: Connection, wanted: Selection) -> dict[str, Scope]:
    """A period can be accepted as a workflow's first reference."""
    if wanted.since is not None and wanted.workflow not in references.in_use(connection).active:
        return {}
    return selections.drifts(connection, references.find(connection, wanted.workflow).id)


def _only(candidates: Sequence[str], wanted: Selection) -> str | None:
    if len(candidates) <= 1:
        return next(iter(candidates), None)
    command = ["offscript", "reference", "accept", wanted.workflow]
    command += [] if wanted.since is None else ["--since", f"{wanted.since:.0f}"]
    commands = (
        shlex.join([*command, "--agent-version", version]) for version in sorted(candidates, key=natural)
    )
    raise OffscriptError(
        f"Accept takes one version of the agent, and {len(candidates)} could be meant. Name it with "
        f"agent_version: {' or '.join(f'`{one}`' for one in commands)}."
    )


def _refuse_without_drift(settings: Settings, wanted: Selection) -> NoReturn:
    if not settings.keep_text:
        raise OffscriptError(training_data.NEEDS_TEXT)
    raise OffscriptError(
        f"The latest windows of {training_data.describe(wanted)} have not drifted, so name a period "
        "with `since`."
    )


def _obedient(data: TrainingData, cache: RuleCache, workflow: str) -> TrainingData:
    """Whatever a rule tolerates before it alerts, what breaks it is never learned as correct."""
    if (rules := cache.for_workflow(workflow)) is None:
        return data
    # An id can be used again, so each goes by its place.
    numbered = [replace(c, conversation_id=str(n)) for n, c in enumerate(data.conversations)]
    broken = {(found.rule, int(found.conversation_id)) for found in rules.check(numbered)}
    return data.without({place for _, place in broken}, Counter(rule for rule, _ in sorted(broken)))
