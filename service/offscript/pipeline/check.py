"""Hold conversations against the declared rules, with or without a reference, and keep the rules' alerts."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from offscript.monitor.monitor import Ending, Observation, Update
from offscript.monitor.tolerance import RuleState
from offscript.pipeline.batch import Job, in_parts
from offscript.pipeline.context import Context
from offscript.rules.declared import Declared, Outcome, Rules
from offscript.store import incidents
from offscript.store import rules as stored
from offscript.store.database import now
from offscript.store.rules import Tally
from offscript_consumers.conversation import NO_VERSION
from offscript_consumers.errors import OffscriptError, Reason

log = logging.getLogger(__name__)

_CHECKED = ("scored", "unmatched", "held")


@dataclass(frozen=True, slots=True)
class Checked:
    job: Job
    workflow: str
    rules: Rules
    outcome: Outcome


class RuleChecker(Context):
    def check(self, jobs: Sequence[Job], renew: Callable[[], None]) -> list[Checked]:
        if not self.catalog.refresh().rules:
            return []
        with self.database.read() as connection:
            done = stored.checked_among(connection, [job.lease.number for job in jobs])
        by_workflow, found = defaultdict(list), []
        for job in jobs:
            if job.conversation and job.status in _CHECKED and job.lease.number not in done:
                by_workflow[job.workflow or self.catalog.workflow_of(job.conversation)].append(job)
        for workflow, own in by_workflow.items():
            if (rules := self.catalog.rules_for(workflow)) is not None:
                for part in in_parts(own):
                    renew()
                    found += [
                        Checked(job, workflow, rules, outcome)
                        for job, outcome in _outcomes(part, rules, renew)
                    ]
        return found

    def store(self, connection: Connection, checked: Sequence[Checked]) -> None:
        """Call it under the CONVERSATIONS lock."""
        if not checked:
            return
        groups, numbers = defaultdict(list), [one.job.lease.number for one in checked]
        for one in checked:
            version = one.job.conversation and one.job.conversation.agent_version
            groups[one.workflow, version or NO_VERSION].append(one)
        # A held conversation was counted then, and counts now only for what it had not shown.
        earlier, logged = (
            stored.take_provisional(connection, numbers),
            stored.logged_times(connection, numbers),
        )
        known = {*self.catalog.rules, *self.catalog.active}
        for named, own in sorted(groups.items()):
            workflow, version = stored.labels_for(connection, *named, self.settings.max_agent_versions, known)
            tallies, time = stored.locked(connection, workflow, version), now(connection)
            outcomes = {one.job.lease.number: one.outcome for one in own}
            seen = [
                Observation(n, time, min(logged[n] or time, time), is_new=n not in earlier) for n in outcomes
            ]
            found = [(n, violation) for n, outcome in outcomes.items() for violation in outcome.violations]
            counts = Counter((n, one.rule) for n, one in found)
            turns = {
                (n, one.rule): one.turn for n, one in reversed(found) if one.rule not in earlier.get(n, ())
            }
            occurred = {name for outcome in outcomes.values() for name in outcome.occurred}
            for rule in own[0].rules.declared:
                tally = tallies.setdefault(name := rule.name, Tally(workflow, version, name))
                observed = [
                    replace(one, broken_turn=turns[one.id, name]) if (one.id, name) in turns else one
                    for one in seen
                ]
                self._update(connection, tally, rule, observed, time)
                tally.violations += sum(
                    max(counts[n, name] - earlier.get(n, Counter())[name], 0) for n in outcomes
                )
                tally.occurred = [
                    step for step in rule.mentions if step in occurred or step in tally.occurred
                ]
                tally.last_checked_at = time
            stored.save(connection, workflow, version, tallies.values())
            stored.add_violations(
                connection, found, workflow=workflow, agent_version=version, checked_at=time
            )
        waiting = (one.job for one in checked if one.job.status != "scored")
        stored.remember_checked(connection, {job.lease.number: job.status != "held" for job in waiting})

    def settle(self, *, everywhere: bool = False) -> None:
        """End the alerts that time, a deletion or an edit has ended. An edit can also fire one, anywhere."""
        self.catalog.refresh()
        with self.database.read() as connection:
            firing = {labels[:2] for labels in incidents.ongoing(connection) if labels[2] is not None}
            silences = stored.silences(connection) if firing or everywhere else {}
        for workflow, version in sorted(silences if everywhere else firing):
            is_retired = silences.get((workflow, version), 0) > self.settings.retire_after_seconds
            with self.database.write() as connection:
                tallies = stored.locked(connection, workflow, version)
                before = [(tally.state, tally.definition) for tally in tallies.values()]
                for tally in tallies.values():
                    rule = self.catalog.rule(workflow, tally.rule)
                    self._update(connection, tally, rule, [], now(connection), is_retired=is_retired)
                if before != [(tally.state, tally.definition) for tally in tallies.values()]:
                    stored.save(connection, workflow, version, tallies.values())

    def _update(
        self,
        connection: Connection,
        tally: Tally,
        rule: Declared | None,
        observed: Sequence[Observation],
        time: float,
        *,
        is_retired: bool = False,
    ) -> None:
        labels = tally.workflow, tally.agent_version, tally.rule
        is_same = rule is not None and rule.definition == tally.definition
        incident = (
            None
            if is_same and not tally.state.firing
            else incidents.ongoing(connection, rule=tally.rule).get(labels)
        )
        ending: Ending | None = None
        if not is_same:
            ending, tally.definition, tally.occurred = "rule_changed", rule.definition if rule else "", []
        elif incident is not None and not incidents.has_affected(connection, incident):
            ending = "deleted"
        elif is_retired and (incident is not None or tally.state.tolerate is None):
            ending = "retired"
        if ending is not None:
            (ended := Update.of(tally.state, incident, time)).end(ending)
            incidents.save(connection, labels, ended)
            tally.state, incident = RuleState(), None
        if rule is not None:
            monitor = rule.monitor(self.settings.rule_period_seconds, self.settings.window)
            done = monitor.update(
                tally.state, incident, observed, partial(stored.violators, connection, tally), time
            )
            incidents.save(connection, labels, done)
            tally.state = done.state


def _outcomes(jobs: Sequence[Job], rules: Rules, renew: Callable[[], None]) -> list[tuple[Job, Outcome]]:
    """Together, and if that fails one by one, so that one conversation does not stop the rest."""
    try:
        found = rules.outcomes([job.conversation for job in jobs if job.conversation], lambda *_: renew())
        return list(zip(jobs, found, strict=True))
    except OffscriptError:
        raise
    except Exception as error:
        if len(jobs) > 1:
            return [found for job in jobs for found in _outcomes([job], rules, renew)]
        log.exception("Checking a conversation failed, so it is set aside; see /v1/rejects.")
        jobs[0].fail(Reason.SCORING_FAILED, f"checking the rules raised {type(error).__name__}")
        return []
