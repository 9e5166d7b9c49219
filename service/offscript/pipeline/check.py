"""Hold conversations against the declared rules, with or without a reference, and keep the rules' alerts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, get_args

from sqlalchemy import Connection

from offscript.detector import Breach
from offscript.monitor.monitor import Ending, Observation, Observed, Update
from offscript.monitor.tolerance import RuleState
from offscript.pipeline.batch import Job, Renew, in_parts
from offscript.pipeline.context import Context
from offscript.rules.declared import Declared, Outcome, Rules
from offscript.rules.gaps import Typos, unjudged
from offscript.store import incidents
from offscript.store import rules as stored
from offscript.store.database import now
from offscript.store.rules import Tally
from offscript_consumers.errors import OffscriptError

_CHECKED = ("scored", "unmatched", "held")
_DOUBT = "a value that it needs is cut, masked, too large or not logged"


class Checked(NamedTuple):
    job: Job
    workflow: str
    rules: Rules
    outcome: Outcome
    # By rule, for the conversations that were checked together.
    typos: Mapping[str, Mapping[str, str | None]]


class RuleChecker(Context):
    def check(self, jobs: Sequence[Job], renew: Renew) -> list[Checked]:
        if not self.catalog.refresh().rules:
            return []
        with self.database.read() as connection:
            done = stored.checked_among(connection, [job.number for job in jobs])
        by_workflow, found = defaultdict(list), []
        for job in jobs:
            if job.conversation and job.status in _CHECKED and job.number not in done:
                by_workflow[job.workflow or self.catalog.workflow_of(job.conversation)].append(job)
        for workflow, own in by_workflow.items():
            if (rules := self.catalog.rules_for(workflow)) is not None:
                for part in in_parts(own):
                    renew()
                    outcomes = _outcomes(part, rules, renew)
                    log = [job.conversation for job, _ in outcomes if job.conversation]
                    finder = Typos(log, [outcome for _, outcome in outcomes])
                    typos = {rule.name: finder.of(rule) for rule in rules.declared}
                    found += [Checked(job, workflow, rules, outcome, typos) for job, outcome in outcomes]
        return found

    def store(self, connection: Connection, checked: Sequence[Checked]) -> None:
        """Call it under the CONVERSATIONS lock."""
        groups, known = defaultdict(list), {*self.catalog.rules, *self.catalog.active}
        for one in checked:
            groups[one.workflow, one.job.agent_version].append(one)
        for named, group in sorted(groups.items()):
            labels = stored.labels_for(connection, *named, self.settings.max_agent_versions, known)
            self._store_group(connection, *labels, group)
        waiting = (one.job for one in checked if one.job.status != "scored")
        stored.remember_checked(connection, {job.number: job.status != "held" for job in waiting})

    def _store_group(self, connection: Connection, workflow: str, version: str, group: list[Checked]) -> None:
        outcomes = {one.job.number: one.outcome for one in group}
        occurred = {name for outcome in outcomes.values() for name in outcome.occurred}
        held = stored.take_provisional(connection, list(outcomes))
        logged, rows = stored.logged_times(connection, list(outcomes)), list[dict[str, object]]()
        with stored.locked(connection, workflow, version) as tallies:
            time = now(connection)
            seen = [Observation(number, time, min(at or time, time)) for number, at in logged]
            for rule in group[0].rules.declared:
                tally = tallies.setdefault(rule.name, Tally(workflow, version, rule.name))
                before = tally.not_judged
                counted = (_count(tally, one, outcomes[one.id], held.get(one.id)) for one in seen)
                self._update(connection, tally, rule, list(filter(None, counted)))
                tally.occurred = [s for s in rule.mentions if s in occurred or s in tally.occurred]
                hints = {
                    name: near for one in group for name, near in one.typos.get(rule.name, {}).items() if near
                }
                hints = hints | tally.nearest
                tally.nearest = {s: hints[s] for s in rule.mentions if s in hints and s not in tally.occurred}
                tally.last_checked_at = time
                tally.last_not_judged_at = time if tally.not_judged > before else tally.last_not_judged_at
                rows += self._rows(rule, outcomes)
        stored.add_violations(connection, rows, workflow=workflow, agent_version=version, checked_at=time)

    def _rows(self, rule: Declared, outcomes: Mapping[int, Outcome]) -> Iterator[dict[str, object]]:
        """Any description that is not made of the rule's words alone may quote the conversation."""
        demands, whole = {rule.rule.in_words(breach) for breach in get_args(Breach)}, rule.rule.in_words()
        for number, outcome in outcomes.items():
            for judged, found in (True, outcome.violations), (False, outcome.not_judged):
                for one in (one for one in found if one.rule == rule.name):
                    words = one.description if one.description in demands else whole if judged else _DOUBT
                    detail = one.description if self.settings.keep_text and one.description != words else None
                    place = {"conversation": number, "rule": rule.name, "turn": one.turn}
                    yield place | {"judged": judged, "description": words, "detail": detail}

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


def _count(
    tally: Tally, one: Observation, outcome: Outcome, held: Counter[tuple[str, bool]] | None
) -> Observation | None:
    """Add a conversation to the tally, and return it for the monitor, unless the rule was not judged in it.

    A conversation that was `held` was counted then, and counts now only for what it had not shown.
    """
    broken, doubts = (held[tally.rule, True], held[tally.rule, False]) if held else (0, 0)
    turns = [found.turn for found in outcome.violations if found.rule == tally.rule]
    tally.violations += max(len(turns) - broken, 0)
    if tally.rule in unjudged(outcome):
        tally.not_judged += not doubts
        return None
    is_new = held is None or (doubts > 0 and not broken)
    return replace(one, is_new=is_new, broken_turn=turns[0] if turns and not broken else None)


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
