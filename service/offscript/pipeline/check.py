"""The scorer's other half: hold its conversations against the declared rules, with or without a reference."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from offscript.pipeline.batch import Job, in_parts
from offscript.rules.declared import Outcome, Rules
from offscript.settings import Settings
from offscript.store import rule_tallies, violations
from offscript.store.database import Database, now
from offscript.store.rule_cache import RuleCache, in_force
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


class RuleChecker:
    def __init__(self, database: Database, cache: RuleCache, settings: Settings) -> None:
        self._database, self._cache, self._settings = database, cache, settings

    def check(self, jobs: Sequence[Job], renew: Callable[[], None]) -> list[Checked]:
        if not (active := self._cache.active()):
            return []
        with self._database.read() as connection:
            done = violations.checked_among(connection, [job.lease.number for job in jobs])
        by_workflow, found = defaultdict(list), []
        for job in jobs:
            if job.conversation and job.status in _CHECKED and job.lease.number not in done:
                by_workflow[job.workflow or self._cache.workflow_of(job.conversation, active)].append(job)
        for workflow, own in by_workflow.items():
            if (rules := in_force(active, workflow)) is not None:
                for part in in_parts(own):
                    renew()
                    found += [
                        Checked(job, workflow, rules, outcome)
                        for job, outcome in _outcomes(part, rules, renew)
                    ]
        return found

    def store(self, connection: Connection, checked: Sequence[Checked]) -> None:
        settings, groups = self._settings, defaultdict(list)
        for one in checked:
            version = one.job.conversation and one.job.conversation.agent_version
            groups[one.workflow, version or NO_VERSION].append(one)
        earlier = violations.take_provisional(connection, [one.job.lease.number for one in checked])
        for named, own in sorted(groups.items()):
            labels = rule_tallies.labels_for(connection, *named, settings.max_agent_versions)
            outcomes = [(one.outcome, earlier.get(one.job.lease.number)) for one in own]
            rule_tallies.count(connection, labels, own[0].rules, outcomes, settings.lately)
            found = [(one.job.lease.number, violation) for one in own for violation in one.outcome.violations]
            violations.add(connection, found, *labels, now(connection))
        waiting = (one.job for one in checked if one.job.status != "scored")
        violations.remember_checked(connection, {job.lease.number: job.status != "held" for job in waiting})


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
