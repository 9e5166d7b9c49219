"""Learn a reference from a stored period or a range of the topic, or accept an agent's new behaviour."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import field, replace
from heapq import nsmallest
from itertools import chain, compress
from random import Random
from typing import Any, Literal

from sqlalchemy import Connection

from offscript.detector import FAULTS
from offscript.encoding.encoder import Progress
from offscript.monitor.excuses import excused
from offscript.monitor.verdict import Change
from offscript.notation import natural, period, written
from offscript.operations.backtest import lies_in, topic_records
from offscript.operations.monitoring import Monitoring
from offscript.operations.versions import ReferenceVersions
from offscript.references.building import FEWEST_DIALOGUES
from offscript.references.conditions import Sieve
from offscript.references.routing import route, taken_by
from offscript.settings import Settings
from offscript.store import browsing, deletions, feedback, monitoring, versions
from offscript.store.browsing import MOST_CONVERSATIONS, Scope, Selection
from offscript.store.versions import ReferenceVersion, Use
from offscript.views import HIDDEN, INLINE, View
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.reading import Account, read_timed

NEEDS_TEXT = "This needs text, and keep_text is off: build from files or a range of the topic."
# A step that is left in less than this part of the conversations that had it counts as gone.
GONE_SHARE = 0.1

Source = Literal["stored", "topic"]
# Each stored conversation with its number, or each of a topic's with its id.
_Keyed = list[tuple[Any, Conversation]]
# What became of conversations, by the name of its count in JSON.
_NOTES = {
    "where": "Left out {:,} for not meeting the conditions.",
    "marked_wrong": "Left out {:,} marked wrong.",
    "added_as_fine": "Added {:,} marked fine, from outside the selection.",
    "fine_without_text": "Could not add {:,} marked fine, whose text was not kept.",
    "broke_rules": "Left out {:,} for breaking a declared rule: {by_rule}.",
    "showed_faults": "Left out {:,} for a fault that is not marked fine: {by_fault}.",
}


class TrainingData:
    """The conversations, with an account of those that were left out or added. Those added come last."""

    def __init__(self, conversations: list[Conversation], **counts: int) -> None:
        self.conversations, self._counts = conversations, dict.fromkeys(_NOTES, 0) | counts
        self._causes = {"by_rule": Counter[str](), "by_fault": Counter[str]()}

    def leave_out(self, count: str, by: str, causes: Sequence[Collection[str]]) -> None:
        """Those that have a cause."""
        self._counts["added_as_fine"] -= sum(map(bool, causes[len(causes) - self._counts["added_as_fine"] :]))
        self._counts[count], self._causes[by] = sum(map(bool, causes)), Counter(sorted(chain(*causes)))
        self.conversations = [c for c, own in zip(self.conversations, causes, strict=True) if not own]

    def need_enough(self) -> None:
        """The build would refuse too, but could not say where the others went."""
        if (count := len(self.conversations)) < FEWEST_DIALOGUES:
            problem = f"A reference needs at least {FEWEST_DIALOGUES} dialogues, and 100 or more work best"
            advice = ["Fix the agent, or change the rule."] if self._counts["broke_rules"] else []
            raise OffscriptError(" ".join([f"{problem}; got {count}.", *self.notes(), *advice]))

    def notes(self) -> list[str]:
        causes = {by: ", ".join(f"{k} ({n:,})" for k, n in own.items()) for by, own in self._causes.items()}
        return [_NOTES[name].format(count, **causes) for name, count in self._counts.items() if count]

    def as_json(self) -> dict[str, Any]:
        added = (left_out := self._counts | self._causes).pop("added_as_fine")
        return {"conversations": len(self.conversations), "added_as_fine": added, "left_out": left_out}


Built = tuple[TrainingData, ReferenceVersion]


class Proposal(View):
    """What accepting would mean."""

    wanted: Selection = field(metadata=HIDDEN)
    workflow: str
    agent_version: str
    data: TrainingData = field(metadata=INLINE)
    new_normal: Sequence[Change]
    wording_changed: bool
    # Other versions of the agent, whose alerts go on.
    still_alerting: Sequence[str]


class Learning(ReferenceVersions):
    def gather(self, source: Source, wanted: Selection, sieve: Sieve, account: Account) -> TrainingData:
        """Follows the marks on conversations, and leaves out those that were deleted by id."""
        if source == "stored":
            return self._stored(wanted, wanted.scope, sieve)
        log = on_topic(self.settings, wanted, sieve, account)
        with self.database.read() as connection:
            gone = deletions.deleted_among(connection, [c.conversation_id for c in log])
            named = [(c.conversation_id, c) for c in log if c.conversation_id not in gone]
        return self._vetted(wanted.workflow, named, sieve)

    def build(self, source: Source, wanted: Selection, sieve: Sieve, use: Use | None) -> Built:
        (data := self.gather(source, wanted, sieve, Account())).need_enough()
        what = "stored conversations" if source == "stored" else "the topic's conversations"
        origin = f"{what} of {describe(wanted)}" + (f" where {sieve}" if sieve.conditions else "")
        return data, self.learn(wanted.workflow, data.conversations, use, origin)

    def propose(self, wanted: Selection) -> Proposal:
        """From the conversations since the time given, or else since the present drift began."""
        workflow, active = wanted.workflow, self.catalog.refresh().active.get(wanted.workflow)
        # An alert that is merely held has ended already.
        segments = Monitoring.of(self).segments(with_hold=False)
        states = [s for s in segments if s.workflow == workflow and not s.shadow]
        with self.database.read() as connection:
            if wanted.since is None:
                # Only a period can be accepted as a workflow's first reference.
                versions.references.find(connection, workflow)
            drifts = {}
            for version, segment in monitoring.of_version(connection, active).items():
                if (scores := monitoring.present_drift(connection, segment)) is not None:
                    drifts[version] = browsing.scored(scores)
            if wanted.agent_version is None:
                # A version that has stopped sending leaves no doubt about which is meant.
                live = [s.agent_version for s in states if s.agent_version in drifts and not s.retired]
                sent = {} if wanted.since is None else browsing.agent_versions(connection, wanted.scope)
                wanted = _of_only_version(wanted, live or drifts or set().union(*sent.values()))
            names = {} if active is None else feedback.on_version(connection, active).names
        version = wanted.agent_version or NO_VERSION
        if (scope := drifts.get(version) if wanted.since is None else wanted.scope) is None:
            calm = f"The latest windows of {describe(wanted)} have not drifted: name a period with `since`."
            raise OffscriptError(calm if self.settings.keep_text else NEEDS_TEXT)
        data = self._stored(wanted, scope, Sieve(), is_routed=wanted.since is None)
        if (rules := self.catalog.rules_for(workflow)) is not None:
            # Whatever a rule tolerates before it alerts, a conversation that breaks it is never learned.
            data.leave_out("broke_rules", "by_rule", [o.broken for o in rules.outcomes(data.conversations)])
        data.need_enough()
        changes, is_reworded = list[Change](), False
        if active is not None:
            reference, rate = self.catalog.get(active), self.settings.conversation_false_alarm_rate
            scored = reference.score(data.conversations, false_alarm_rate=rate)
            verdict = reference.window_test.compare(scored, self.settings.strictness)
            changes = [_as_normal(change).named(names) for change in verdict.changes]
            is_reworded = verdict.wording_changed
        alerting = [s.agent_version for s in states if s.alerting and s.agent_version != version]
        return Proposal(wanted, workflow, version, data, changes, is_reworded, alerting)

    def accept(self, proposal: Proposal, progress: Progress | None = None) -> ReferenceVersion:
        """Ends this agent version's alert. Those of the agent's other versions go on firing."""
        origin, dialogues = f"accepted behaviour of {describe(proposal.wanted)}", proposal.data.conversations
        learned = self.learn(proposal.workflow, dialogues, "stored", origin, progress)
        return self._activate(learned, "accepted", accepted=proposal.agent_version)

    def _stored(self, wanted: Selection, scope: Scope, sieve: Sieve, is_routed: bool = False) -> TrainingData:
        """`is_routed` says that the scope holds only conversations which this workflow has scored."""
        with self.database.read() as connection:
            found = list(browsing.latest(connection, scope, sieve.passes).items())
            sieve.check()
            if not is_routed:
                found = list(compress(found, taken_by(wanted.workflow, [c for _, c in found])))
            # A command may be run without the service's settings, so the data decides too.
            if not found and (not self.settings.keep_text or browsing.lacks_text(connection, scope)):
                raise OffscriptError(NEEDS_TEXT)
        if not found:
            raise OffscriptError(f"No stored conversation of {describe(wanted)} has its text.")
        return self._vetted(wanted.workflow, found, sieve)

    def _vetted(self, workflow: str, found: _Keyed, sieve: Sieve) -> TrainingData:
        """A reference takes its own faults for usual, so a fault is learned only if it is marked fine."""
        active = self.catalog.refresh().active.get(workflow)
        with self.database.read() as connection:
            data = _with_marks(connection, workflow, found, sieve)
            if active is None:
                return data
            fine = feedback.on_version(connection, active).fine
        scores = (excused(score, fine) for score in self.catalog.get(active).score(data.conversations))
        faults = [{finding.kind for finding in score.findings if finding.kind in FAULTS} for score in scores]
        data.leave_out("showed_faults", "by_fault", faults)
        return data


def selection(workflow: str, since: str | None, until: str | None, agent_version: str | None) -> Selection:
    return Selection(workflow, *period(since, until), agent_version)


def on_topic(settings: Settings, wanted: Selection, sieve: Sieve, account: Account) -> list[Conversation]:
    """A seeded sample. It needs no database."""
    records = sieve.watching(topic_records(settings, wanted.since, wanted.until))
    timed = read_timed(records, sieve.widened(settings.mapping), account, patience=settings.patience)
    candidates = (
        c
        for c, first, last in timed
        if route(c, [wanted.workflow], wanted.workflow)
        and wanted.agent_version in (None, c.agent_version)
        and lies_in(first, last, wanted.since, wanted.until)
        and sieve.passes(c)
    )
    rng = Random(0)
    drawn = nsmallest(MOST_CONVERSATIONS, enumerate(candidates), lambda _: rng.random())
    sample = [conversation for _, conversation in sorted(drawn)]
    sieve.check()
    if not (found := list(compress(sample, taken_by(wanted.workflow, sample)))):
        raise OffscriptError(f"The topic has no conversation of {describe(wanted)}.")
    return found


def describe(wanted: Selection) -> str:
    times = (("since", wanted.since), ("until", wanted.until))
    version = [] if wanted.agent_version in (None, NO_VERSION) else [f"version {wanted.agent_version}"]
    edges = [f"{word} {written(at)} UTC" for word, at in times if at is not None]
    return " ".join([wanted.workflow, *version, *edges])


def _with_marks(connection: Connection, workflow: str, found: _Keyed, sieve: Sieve) -> TrainingData:
    every = feedback.marked_conversations(connection)
    marks = {number: one.mark for number, one in every.items() if one.workflow in (workflow, None)}
    rows = [row for row in browsing.numbered(connection, marks) if row.status in ("scored", "unmatched")]
    has_numbers, present = any(isinstance(key, int) for key, _ in found), dict(found)
    marked = {row.id if has_numbers else row.assembled["conversation_id"]: row for row in rows}
    kept = [c for key, c in found if key not in marked or marks[marked[key].id] != "wrong"]
    fine = [row for key, row in marked.items() if marks[row.id] == "fine" and key not in present]
    added = [Conversation.from_json(row.assembled) for row in fine if row.has_text]
    counts = {"added_as_fine": len(added), "fine_without_text": len(fine) - len(added)}
    return TrainingData(kept + added, where=sieve.left_out, marked_wrong=len(found) - len(kept), **counts)


def _as_normal(change: Change) -> Change:
    """Worded as what would be normal if the conversations became the reference."""
    pattern, words = change.pattern, None
    if (step := pattern.step) is not None and step.number >= 0:
        verb = "called" if step.is_tool else "asked" if step.text.endswith("?") else "said"
        if pattern.kind == "missing":
            is_gone = change.live_share < GONE_SHARE * change.reference_share
            words = f"{{step}} is no longer {verb}" if is_gone else f"{{step}} is {verb} less often"
        elif pattern.kind == "appeared":
            words = f"{{step}} is {verb} more often"
        elif pattern.kind in ("too_early", "swapped") and pattern.after:
            words = "{step} no longer comes after {after}"
    elif pattern.kind == "too_early" and pattern.after:
        words = "calls no longer wait for {after}"
    return replace(change, pattern=replace(pattern, words=words))


def _of_only_version(wanted: Selection, candidates: Collection[str]) -> Selection:
    if len(candidates) <= 1:
        return replace(wanted, agent_version=next(iter(candidates), None))
    command = ["offscript", "reference", "accept", wanted.workflow]
    command += [] if wanted.since is None else ["--since", f"{wanted.since:.0f}"]
    commands = (shlex.join([*command, "--agent-version", name]) for name in sorted(candidates, key=natural))
    raise OffscriptError(
        f"Accept takes one version of the agent, and {len(candidates)} could be meant. Name it with "
        f"agent_version: {' or '.join(f'`{one}`' for one in commands)}."
    )
