"""How often each rule is broken, by workflow and agent version. Write under the CONVERSATIONS lock."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from offscript.ordering import natural
from offscript.rules.declared import Declared, Outcome, Rules
from offscript.rules.recent import Bucket, Lately, is_alerting, totals
from offscript.store.database import lock_key, now
from offscript.store.rule_cache import in_force
from offscript.store.schema import rule_tallies as tallies
from offscript.store.scores import LABEL_CHARACTERS, OVERFLOW_VERSION, REMEMBERED_SECONDS
from offscript_consumers.events import digest

# Until then, a step that has not occurred may simply be rare.
CONVERSATIONS_BEFORE_DOUBT = 20


@dataclass(frozen=True, slots=True)
class RuleState:
    workflow: str
    agent_version: str
    rule: str
    description: str
    tolerate: float
    # Turns that broke it, ever.
    violations: int
    # Lately: the conversations that were checked, and those that broke it.
    conversations: int
    broken: int
    alerting: bool
    last_checked_at: float
    # What it names that no conversation has had, which is probably a typo.
    never_occurs: list[str]


def labels_for(connection: Connection, workflow: str, agent_version: str, most: int) -> tuple[str, str]:
    """Both come from the logs and become labels, so past a limit the new ones share one."""
    recent = tallies.c.last_checked_at > now(connection) - REMEMBERED_SECONDS
    known = connection.execute(select(*tallies.c["workflow", "agent_version"]).where(recent).distinct()).all()

    def bounded(label: str, others: set[str]) -> str:
        label = label[:LABEL_CHARACTERS]
        return label if label in others or len(others) < most else OVERFLOW_VERSION

    workflow = bounded(workflow, {row.workflow for row in known})
    return workflow, bounded(agent_version, {row.agent_version for row in known if row.workflow == workflow})


def count(
    connection: Connection,
    labels: tuple[str, str],
    rules: Rules,
    outcomes: Sequence[tuple[Outcome, Counter[str] | None]],
    lately: Lately,
) -> None:
    """Each outcome comes with the violations that were counted while its conversation was held, if it was."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(lock_key(f"tallies {labels}"))))
    own = (tallies.c.workflow == labels[0]) & (tallies.c.agent_version == labels[1])
    before = {row.rule: row for row in connection.execute(select(tallies).where(own))}
    time, occurred, rows = now(connection), {name for outcome, _ in outcomes for name in outcome.occurred}, []
    conversations, broken, found = (
        sum(earlier is None for _, earlier in outcomes),
        Counter[str](),
        Counter[str](),
    )
    for outcome, earlier in outcomes:
        found += Counter(violation.rule for violation in outcome.violations) - (earlier or Counter())
        broken.update(outcome.broken.difference(earlier or ()))
    for one in rules.declared:
        buckets, seen = _so_far(row := before.get(one.name), one)
        new = Bucket(time, conversations, broken[one.name])
        rows.append(
            {
                "workflow": labels[0],
                "agent_version": labels[1],
                "rule": one.name,
                "violations": found[one.name] + (row.violations if row else 0),
                "last_checked_at": time,
                "recent": lately.added(buckets, new),
                "definition": _definition(one),
                "occurred": [name for name in one.mentions if name in occurred or name in seen],
            }
        )
    connection.execute(delete(tallies).where(own, tallies.c.rule.in_([one.name for one in rules.declared])))
    connection.execute(insert(tallies), rows)


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(tallies).where(tallies.c.last_checked_at < before))


def states(connection: Connection, active: Mapping[str, Rules], lately: Lately) -> list[RuleState]:
    """Of the rules in force, for the labels that were checked within a day."""
    time, found = now(connection), []
    query = select(tallies).where(tallies.c.last_checked_at > time - REMEMBERED_SECONDS)
    rows = connection.execute(query)
    for row in sorted(rows, key=lambda row: [*map(natural, (row.workflow, row.agent_version, row.rule))]):
        rules = in_force(active, row.workflow)
        if one := next((one for one in (rules.declared if rules else ()) if one.name == row.rule), None):
            buckets, seen = _so_far(row, one)
            conversations, broken = totals(lately.kept(buckets, time))
            unseen = [name for name in one.mentions if name not in seen]
            found.append(
                RuleState(
                    row.workflow,
                    row.agent_version,
                    row.rule,
                    one.rule.in_words(),
                    one.tolerate,
                    row.violations,
                    conversations,
                    broken,
                    is_alerting(conversations, broken, one.tolerate),
                    row.last_checked_at,
                    unseen if conversations >= CONVERSATIONS_BEFORE_DOUBT else [],
                )
            )
    return found


def _so_far(row: Any, one: Declared) -> tuple[list[Bucket], list[str]]:
    """A rule that was edited starts afresh, unless only its tolerance changed."""
    if row is None or row.definition != _definition(one):
        return [], []
    return [Bucket(*bucket) for bucket in row.recent], row.occurred


def _definition(one: Declared) -> str:
    return digest(one.rule.in_words())
