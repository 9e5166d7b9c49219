"""Violations of declared rules, and each rule's monitor state by workflow and agent version."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, exists, func, select

from offscript.monitor.monitor import Observation
from offscript.monitor.tolerance import RuleState
from offscript.store.database import lock_key
from offscript.store.incidents import CONVERSATION_ID
from offscript.store.queries import (
    AnyRow,
    Rows,
    Where,
    among,
    insert_rows,
    matching,
    newest,
    now,
    update_rows,
)
from offscript.store.schema import conversations, rule_checks, violations
from offscript.store.schema import rule_tallies as tallies
from offscript.store.scores import REMEMBERED_SECONDS, bounded, took_place

# An alert ends a day after its last conversation at the latest, and Prometheus must still see that.
EXPORTED_SECONDS = 2 * REMEMBERED_SECONDS
_DESCRIPTION = func.coalesce(violations.c.detail, violations.c.description).label("description")
_ALIKE = [tallies.c[name] == violations.c[name] for name in ("workflow", "agent_version", "rule")]
_SUPERSEDED = exists().where(*_ALIKE, tallies.c.definition != violations.c.definition).label("superseded")
_FOUND = (*violations.c["conversation", "rule", "turn", "judged"], _DESCRIPTION, _SUPERSEDED)


@dataclass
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
    # For the others, the nearest names that have.
    nearest: dict[str, str] = field(default_factory=dict)
    # Conversations in which it could not be judged, ever, and the time of the last under this definition.
    not_judged: int = 0
    last_not_judged_at: float | None = None


def labels_for(
    connection: Connection, workflow: str, version: str, most: int, known: Collection[str]
) -> tuple[str, str]:
    """`known` workflows always keep their label."""
    recent = tallies.c.last_checked_at > now(connection) - REMEMBERED_SECONDS
    rows = checked_labels(connection, recent)
    if workflow not in known:
        workflow = bounded(workflow, {row.workflow for row in rows}.difference(known), most)
    return workflow, bounded(version, {row.agent_version for row in rows if row.workflow == workflow}, most)


def checked_labels(connection: Connection, *where: Where) -> Rows:
    return connection.execute(select(*tallies.c["workflow", "agent_version"]).where(*where).distinct()).all()


def listed(connection: Connection, **equal: str) -> list[Tally]:
    return [Tally(**row._asdict()) for row in connection.execute(select(tallies).filter_by(**equal))]


def last_checked_at(connection: Connection, workflow: str) -> float:
    return connection.scalar(select(func.max(tallies.c.last_checked_at)).filter_by(workflow=workflow)) or 0


@contextmanager
def locked(connection: Connection, workflow: str, agent_version: str) -> Iterator[dict[str, Tally]]:
    """The tallies by rule, which are saved afterwards. The lock lasts until the transaction ends."""
    if connection.dialect.name == "postgresql":
        key = lock_key(f"tallies {workflow} {agent_version}")
        connection.execute(select(func.pg_advisory_xact_lock(key)))
    found = {one.rule: one for one in listed(connection, workflow=workflow, agent_version=agent_version)}
    before = deepcopy(found)
    yield found
    if found != before:
        connection.execute(delete(tallies).filter_by(workflow=workflow, agent_version=agent_version))
        insert_rows(connection, tallies, list(map(vars, found.values())))


def replace_violations(connection: Connection, old: Sequence[AnyRow], rows: Sequence[dict[str, Any]]) -> None:
    """A violation that was there already keeps its row and its time."""
    gone = {(row.conversation, row.mark): row.id for row in old if row.mark}
    kept = {gone[key]: row for row in rows if (key := (row["conversation"], row["mark"])) in gone}
    among(connection, delete(violations), violations.c.id, {row.id for row in old} - kept.keys())
    update_rows(connection, violations, kept)
    time, new = now(connection), (row for row in rows if (row["conversation"], row["mark"]) not in gone)
    insert_rows(connection, violations, [row | {"checked_at": time} for row in new])


def violators(connection: Connection, tally: Tally, since: float) -> list[Observation]:
    """Each has the number of its conversation."""
    number, turn, checked_at = violations.c["conversation", "turn", "checked_at"]
    query = select(number, func.min(turn), func.min(checked_at), took_place(number)).group_by(number)
    labels = matching(violations, workflow=tally.workflow, agent_version=tally.agent_version, rule=tally.rule)
    rows = connection.execute(query.where(*labels, violations.c.judged, checked_at >= since))
    return [Observation(n, at, min(logged, at), broken_turn=turn) for n, turn, at, logged in rows]


def logged_times(connection: Connection, numbers: Sequence[int]) -> list[tuple[int, float]]:
    query = select(conversations.c.id, took_place(conversations.c.id))
    found = dict(among(connection, query, conversations.c.id, numbers))
    return [(number, found[number]) for number in numbers]


def violations_of(connection: Connection, numbers: Sequence[int]) -> list[AnyRow]:
    """In the order of their turns."""
    query = select(*violations.c["id", "mark", "workflow", "agent_version"], *_FOUND)
    query = query.add_columns(violations.c.description.label("words")).order_by(*violations.c["turn", "id"])
    return among(connection, query, violations.c.conversation, numbers)


def latest_violations(connection: Connection, limit: int, before: int | None, **equal: object) -> Rows:
    shown = (*violations.c["id", "workflow", "agent_version", "checked_at"], *_FOUND)
    query = select(*shown, CONVERSATION_ID).join(conversations).where(*matching(violations, **equal))
    return connection.execute(newest(query, violations.c.id, limit, before)).all()


def checked_among(connection: Connection, numbers: Sequence[int], *, held_too: bool = False) -> set[int]:
    query = select(rule_checks.c.conversation).where(rule_checks.c.conversation.in_(numbers))
    return set(connection.scalars(query if held_too else query.where(rule_checks.c.is_final)))


def remember_checked(connection: Connection, is_final: Mapping[int, bool]) -> None:
    rows = [{"conversation": number, "is_final": final} for number, final in is_final.items()]
    insert_rows(connection, rule_checks, rows)


def take_provisional(connection: Connection, numbers: Sequence[int]) -> set[int]:
    """Those that were counted while they were held."""
    taken = delete(rule_checks).where(rule_checks.c.conversation.in_(numbers), ~rule_checks.c.is_final)
    return set(connection.scalars(taken.returning(rule_checks.c.conversation)))
