"""Violations of declared rules, and each rule's monitor state by workflow and agent version."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, func, select

from offscript.detector import Violation
from offscript.monitor.monitor import Observation
from offscript.monitor.tolerance import RuleState
from offscript.store.bulk import insert_rows
from offscript.store.database import AnyRow, lock_key, now
from offscript.store.schema import conversations, rule_checks, violations
from offscript.store.schema import rule_tallies as tallies
from offscript.store.scores import LABEL_CHARACTERS, OVERFLOW_LABEL, REMEMBERED_SECONDS, logged_at
from offscript.store.statements import among, matching

# An alert ends a day after its last conversation at the latest, and Prometheus must still see that.
EXPORTED_SECONDS = 2 * REMEMBERED_SECONDS


@dataclass(slots=True)
class Tally:
    workflow: str
    agent_version: str
    rule: str
    # Turns that broke it, ever.
    violations: int = 0
    last_checked_at: float = 0
    state: RuleState = field(default_factory=RuleState)
    # A hash of the rule that the state was made under, and those of its steps that have occurred since.
    definition: str = ""
    occurred: list[str] = field(default_factory=list)


def labels_for(
    connection: Connection, workflow: str, agent_version: str, most: int, known: Collection[str]
) -> tuple[str, str]:
    """Logs give these labels, so past `most` the new ones share one. `known` workflows always have theirs."""
    recent = tallies.c.last_checked_at > now(connection) - REMEMBERED_SECONDS
    rows = connection.execute(select(*tallies.c["workflow", "agent_version"]).where(recent).distinct()).all()

    def bounded(label: str, others: set[str]) -> str:
        label = label[:LABEL_CHARACTERS]
        return label if label in others or len(others) < most else OVERFLOW_LABEL

    if workflow not in known:
        workflow = bounded(workflow, {row.workflow for row in rows}.difference(known))
    return workflow, bounded(agent_version, {row.agent_version for row in rows if row.workflow == workflow})


def listed(connection: Connection, **equal: str) -> list[Tally]:
    query = select(tallies).filter_by(**equal)
    return [Tally(**row._asdict()) for row in connection.execute(query)]


def silences(connection: Connection) -> dict[tuple[str, str], float]:
    """For each workflow and agent version, how long the workflow has gone on since its last conversation."""
    labels = tallies.c.workflow, tallies.c.agent_version
    rows = connection.execute(select(*labels, func.max(tallies.c.last_checked_at)).group_by(*labels)).all()
    newest = {workflow: time for workflow, _, time in sorted(rows, key=lambda row: row[2])}
    return {(workflow, version): newest[workflow] - time for workflow, version, time in rows}


def locked(connection: Connection, workflow: str, agent_version: str) -> dict[str, Tally]:
    """By rule. They are this transaction's alone until it ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(
            select(func.pg_advisory_xact_lock(lock_key(f"tallies {workflow} {agent_version}")))
        )
    return {one.rule: one for one in listed(connection, workflow=workflow, agent_version=agent_version)}


def save(connection: Connection, workflow: str, agent_version: str, own: Collection[Tally]) -> None:
    connection.execute(delete(tallies).filter_by(workflow=workflow, agent_version=agent_version))
    insert_rows(connection, tallies, [{c.name: getattr(one, c.name) for c in tallies.c} for one in own])


def add_violations(connection: Connection, found: Sequence[tuple[int, Violation]], **shared: object) -> None:
    """Each with its conversation's number."""
    rows = [
        {"conversation": n, "rule": one.rule, "turn": one.turn, "description": one.description}
        for n, one in found
    ]
    insert_rows(connection, violations, [row | shared for row in rows])


def violators(connection: Connection, tally: Tally, since: float) -> list[Observation]:
    """Each has the number of its conversation."""
    own = violations.c
    query = select(
        own.conversation, func.min(own.turn), func.min(own.checked_at), logged_at(own.conversation)
    )
    query = query.where(
        *matching(violations, workflow=tally.workflow, agent_version=tally.agent_version, rule=tally.rule)
    )
    rows = connection.execute(query.where(own.checked_at >= since).group_by(own.conversation))
    return [Observation(n, at, min(logged or at, at), broken_turn=turn) for n, turn, at, logged in rows]


def logged_times(connection: Connection, numbers: Sequence[int]) -> dict[int, float | None]:
    query = select(conversations.c.id, logged_at(conversations.c.id)).where(conversations.c.id.in_(numbers))
    return dict(connection.execute(query).all())


def violations_of(connection: Connection, numbers: Sequence[int]) -> list[AnyRow]:
    """In the order of their turns."""
    query = select(*violations.c["conversation", "rule", "turn", "description"]).order_by(
        *violations.c["turn", "id"]
    )
    return among(connection, query, violations.c.conversation, numbers)


def latest_violations(
    connection: Connection, limit: int, before: int | None, **equal: str
) -> Sequence[AnyRow]:
    """Newest first."""
    name = conversations.c.assembled["conversation_id"].as_string().label("conversation_id")
    shown = violations.c["id", "rule", "turn", "description", "workflow", "agent_version", "checked_at"]
    query = (
        select(*shown, name)
        .where(*matching(violations, **equal))
        .join(conversations)
        .order_by(violations.c.id.desc())
    )
    return connection.execute(
        (query if before is None else query.where(violations.c.id < before)).limit(limit)
    ).all()


def checked_among(connection: Connection, numbers: Sequence[int]) -> set[int]:
    query = select(rule_checks.c.conversation).where(rule_checks.c.conversation.in_(numbers))
    return set(connection.scalars(query.where(rule_checks.c.is_final)))


def remember_checked(connection: Connection, is_final: Mapping[int, bool]) -> None:
    insert_rows(
        connection, rule_checks, [{"conversation": n, "is_final": own} for n, own in is_final.items()]
    )


def take_provisional(connection: Connection, numbers: Sequence[int]) -> dict[int, Counter[str]]:
    """Remove what was found while these were held. Returns how often each had broken each rule."""
    taken = delete(rule_checks).where(rule_checks.c.conversation.in_(numbers), ~rule_checks.c.is_final)
    found = {n: Counter[str]() for n in connection.scalars(taken.returning(rule_checks.c.conversation))}
    if found:
        own = delete(violations).where(violations.c.conversation.in_(found))
        for number, rule in connection.execute(own.returning(*violations.c["conversation", "rule"])):
            found[number][rule] += 1
    return found
