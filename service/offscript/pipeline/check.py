"""Hold conversations against the declared rules, with or without a reference, and keep the rules' alerts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, get_args

from sqlalchemy import Connection

from offscript.detector import Breach, Violation
from offscript.encoding.loading import load_encoder
from offscript.monitor.monitor import Ending, Observation, Observed, Update
from offscript.monitor.tolerance import RuleState
from offscript.pipeline import notices
from offscript.pipeline.batch import Job, Renew, in_parts
from offscript.pipeline.context import Context
from offscript.rules.declared import Declared, Outcome, Rules
from offscript.rules.gaps import Typos, unjudged
from offscript.store import incidents, outbox
from offscript.store import rules as stored
from offscript.store.queries import Rows, now
from offscript.store.rules import Tally
from offscript_consumers.errors import OffscriptError
from offscript_consumers.events import digest

_CHECKED = ("scored", "unmatched", "held")
_DOUBT = "a value that it needs is cut, masked, too large or not logged"
_Row = dict[str, Any]
# The stored rows, counted by conversation, rule and `judged`.
_Before = Counter[tuple[int, str, bool]]


class Checked(NamedTuple):
    job: Job
    workflow: str
    rules: Rules
    outcome: Outcome
    # By rule, for the conversations that were checked together.
    typos: Mapping[str, Mapping[str, str | None]]


class RuleChecker(Context):
    def check(self, jobs: Sequence[Job], renew: Renew, *, is_open: bool = False) -> list[Checked]:
        if not self.catalog.refresh().rules:
            return []
        with self.database.read() as connection:
            done = stored.checked_among(connection, [job.number for job in jobs])
        by_workflow, found = defaultdict(list), []
        for job in jobs:
            if job.conversation and job.status in _CHECKED and job.number not in done:
                workflow = job.workflow or self.catalog.workflow_of(job.conversation)
                # What was told is withdrawn, if a later turn or an edit leaves it without rules.
                if self.catalog.rules_for(workflow) or "violation" in job.told:
                    by_workflow[workflow].append(job)
        for workflow, own in by_workflow.items():
            rules = self.catalog.rules_for(workflow) or Rules((), None, load_encoder)
            for part in in_parts(own):
                renew()
                outcomes = _outcomes(part, rules, renew)
                log = [job.conversation for job, _ in outcomes if job.conversation]
                finder = Typos(log, [outcome for _, outcome in outcomes])
                typos = {rule.name: finder.of(rule) for rule in rules.declared if not is_open}
                found += [Checked(job, workflow, rules, outcome, typos) for job, outcome in outcomes]
        return found

    def store(
        self, connection: Connection, checked: Sequence[Checked], secret: bytes, *, is_open: bool = False
    ) -> None:
        """Put the outcomes in place of any earlier ones. Call it under the CONVERSATIONS lock."""
        numbers, groups = [one.job.number for one in checked], defaultdict(list)
        old, known = stored.violations_of(connection, numbers), {*self.catalog.rules, *self.catalog.active}
        before, rows = Counter((row.conversation, row.rule, row.judged) for row in old), list[_Row]()
        for one in checked:
            groups[one.workflow, one.job.agent_version].append(one)
        for named, group in sorted(groups.items()):
            workflow, version = stored.labels_for(connection, *named, self.settings.max_agent_versions, known)
            self._tally(connection, workflow, version, group, before, is_open=is_open)
            labels = {"workflow": workflow, "agent_version": version}
            rows += (row | labels for one in group for row in self._rows(one, secret))
        stored.replace_violations(connection, old, rows)
        self._tell(connection, {one.job.number: one for one in checked}, old, rows)
        waiting = (one.job for one in checked if one.job.status != "scored" and not is_open)
        stored.remember_checked(connection, {job.number: job.status != "held" for job in waiting})

    def _tally(
        self,
        connection: Connection,
        workflow: str,
        version: str,
        group: list[Checked],
        before: _Before,
        *,
        is_open: bool,
    ) -> None:
        outcomes = {one.job.number: one.outcome for one in group}
        occurred = {name for outcome in outcomes.values() for name in outcome.occurred}
        held = stored.take_provisional(connection, list(outcomes))
        logged = stored.logged_times(connection, list(outcomes))
        with stored.locked(connection, workflow, version) as tallies:
            time = now(connection)
            seen = [Observation(n, time, min(at, time), is_new=not is_open) for n, at in logged]
            for rule in group[0].rules.declared:
                tally = tallies.setdefault(rule.name, Tally(workflow, version, rule.name))
                doubts = tally.not_judged
                counted = (_count(tally, rule, one, outcomes[one.id], before, one.id in held) for one in seen)
                self._update(connection, tally, rule, list(filter(None, counted)))
                tally.occurred = [s for s in rule.mentions if s in occurred or s in tally.occurred]
                typos = (one.typos.get(rule.name, {}) for one in group)
                hints = {name: near for own in typos for name, near in own.items() if near} | tally.nearest
                tally.nearest = {s: hints[s] for s in rule.mentions if s in hints and s not in tally.occurred}
                tally.last_checked_at = time
                tally.last_not_judged_at = time if tally.not_judged > doubts else tally.last_not_judged_at

    def _rows(self, one: Checked, secret: bytes) -> Iterator[_Row]:
        """Any description that is not made of the rule's words alone may quote the conversation."""
        rules = {declared.name: declared for declared in one.rules.declared}
        for judged, own in (True, one.outcome.violations), (False, one.outcome.not_judged):
            for mark, found in violation_marks(one.job, own, secret).items():
                rule, given = rules[found.rule].rule, found.description
                is_plain = any(given == rule.in_words(breach) for breach in get_args(Breach))
                words = given if is_plain else rule.in_words() if judged else _DOUBT
                detail = given if self.settings.keep_text and given != words else None
                place = {"conversation": one.job.number, "rule": found.rule, "turn": found.turn}
                said = {"description": words, "detail": detail, "definition": rules[found.rule].definition}
                yield place | said | {"judged": judged, "mark": mark if judged else None}

    def _tell(self, connection: Connection, checked: dict[int, Checked], old: Rows, rows: list[_Row]) -> None:
        """Publish the violations that are new, and withdraw those that are gone."""
        earlier = {(row.conversation, row.mark): row for row in old if row.mark}
        present = {(row["conversation"], row["mark"]): row for row in rows if row["mark"]}
        gone = [row for key, row in earlier.items() if key not in present]
        # Those without a mark were found before there were events, and an upgrade publishes no history.
        history = {(row.conversation, row.rule) for row in old if row.judged and not row.mark}
        new = (r for key, r in present.items() if key not in earlier and (key[0], r["rule"]) not in history)
        withdrawn = (row._asdict() | {"description": row.words, "detail": row.description} for row in gone)
        told = [("violation.withdrawn", row) for row in withdrawn] + [("violation", row) for row in new]
        found = []
        for kind, row in told:
            job, workflow, *_ = checked[row["conversation"]]
            job.told = job.told if "violation" in job.told else [*job.told, "violation"]
            data = {name: row[name] for name in ("rule", "turn", "description")}
            data |= {"workflow": workflow, "violation_id": digest([job.number, row["mark"]])}
            if self.settings.destinations:
                found.append(notices.of_turn(self.settings, job, kind, data, row["detail"]))
        outbox.add(connection, self.settings.destinations, found)
        still = {(row["conversation"], row["rule"]) for row in present.values()}
        for old_row in (row for row in gone if (row.conversation, row.rule) not in still):
            labels = old_row.workflow, old_row.agent_version, old_row.rule
            with stored.locked(connection, *labels[:2]):
                if incident := incidents.ongoing_of(connection, labels):
                    incidents.acquit(connection, incident, old_row.conversation)

    def settle(self, *, everywhere: bool = False) -> None:
        """End the alerts that time, a deletion or an edit has ended. An edit can also fire one, anywhere."""
        self.catalog.refresh()
        with self.database.read() as connection:
            due = {labels[:2] for labels in incidents.ongoing(connection) if labels[2] is not None}
            due.update(map(tuple, stored.checked_labels(connection) if everywhere else ()))
        for workflow, version in due:
            with self.database.write() as connection, stored.locked(connection, workflow, version) as tallies:
                last = max((tally.last_checked_at for tally in tallies.values()), default=0)
                silence = stored.last_checked_at(connection, workflow) - last
                for name, tally in tallies.items():
                    self._update(connection, tally, self.catalog.rule(workflow, name), [], silence)

    def _update(
        self, connection: Connection, tally: Tally, rule: Declared | None, seen: Observed, silence: float = 0
    ) -> None:
        """`silence` is how long the workflow has gone on without this agent version."""
        labels, time = (tally.workflow, tally.agent_version, tally.rule), now(connection)
        is_same = rule is not None and rule.definition == tally.definition
        incident = incidents.ongoing_of(connection, labels) if tally.state.firing or not is_same else None
        ending: Ending | None = None
        if not is_same:
            ending, tally.definition, tally.occurred = "rule_changed", rule.definition if rule else "", []
            tally.last_not_judged_at = None
        elif incident and not incidents.has_affected(connection, incident):
            ending = "deleted"
        # A state without a tolerance was migrated, and its old violations must not fire a retired version.
        elif silence > self.settings.retire_after_seconds and (incident or tally.state.tolerate is None):
            ending = "retired"
        if ending is not None:
            (ended := Update.of(tally.state, incident, time)).end(ending)
            incidents.save(connection, labels, ended)
            tally.state, incident = RuleState(), None
        if rule is not None:
            monitor = rule.monitor(self.settings.rule_period_seconds, self.settings.window)
            recall = partial(stored.violators, connection, tally)
            done = monitor.update(tally.state, incident, seen, recall, time)
            incidents.save(connection, labels, done)
            tally.state = done.state


def violation_marks(job: Job, found: Sequence[Violation], secret: bytes) -> dict[str, Violation]:
    """By a hash of what the turn is, and not of where it stands, since a late turn may shift it."""
    marks, seen = {}, Counter[str]()
    for violation in found:
        turn = job.whole.turns[violation.turn]
        seen[mark := digest([violation.rule, turn.text, turn.arguments], secret)] += 1
        marks[f"{mark}-{seen[mark]}"] = violation
    return marks


def _count(
    tally: Tally, rule: Declared, one: Observation, outcome: Outcome, before: _Before, was_held: bool
) -> Observation | None:
    """Add a conversation to the tally, and return what the monitor has yet to learn of it.

    One that was held was counted then. One that is open (not `is_new`) counts when it ends, or a rate would
    have the bad ones before the good. Only a rule that tolerates nothing needs no rate, and fires at once.
    """
    broken, doubts = before[one.id, tally.rule, True], before[one.id, tally.rule, False]
    turns = [found.turn for found in outcome.violations if found.rule == tally.rule]
    tally.violations += max(len(turns) - broken, 0)
    if tally.rule in unjudged(outcome):
        tally.not_judged += not doubts
        return None
    turn = turns[0] if turns and not (broken and (was_held or not rule.tolerate)) else None
    if not one.is_new and (rule.tolerate or turn is None):
        return None
    return replace(one, is_new=one.is_new and (not was_held or (doubts > 0 and not broken)), broken_turn=turn)


def _outcomes(jobs: Sequence[Job], rules: Rules, renew: Renew) -> list[tuple[Job, Outcome]]:
    """Together, and if that fails one by one, so that one conversation does not stop the rest."""
    try:
        found = rules.outcomes([job.conversation for job in jobs if job.conversation], lambda *_: renew())
        return list(zip(jobs, found, strict=True))
    except OffscriptError:
        raise
    except Exception as error:
        if len(jobs) > 1:
            return [found for job in jobs for found in _outcomes([job], rules, renew)]
        jobs[0].set_aside(f"checking the rules raised {type(error).__name__}", error)
        return []
