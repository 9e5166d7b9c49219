"""The turns that broke a declared rule. They go when their conversation does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, delete, select

from offscript.detector import Violation
from offscript.store.bulk import insert_rows
from offscript.store.rule_versions import has_tables
from offscript.store.schema import conversations, rule_checks, violations


def add(
    connection: Connection,
    found: Sequence[tuple[int, Violation]],
    workflow: str,
    agent_version: str,
    time: float,
) -> None:
    shared = {"workflow": workflow, "agent_version": agent_version, "checked_at": time}
    rows = [
        {"conversation": number, "rule": one.rule, "turn": one.turn, "description": one.description, **shared}
        for number, one in found
    ]
    insert_rows(connection, violations, rows)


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
    found = {
        number: Counter[str]() for number in connection.scalars(taken.returning(rule_checks.c.conversation))
    }
    if found:
        own = delete(violations).where(violations.c.conversation.in_(found))
        for number, rule in connection.execute(own.returning(*violations.c["conversation", "rule"])):
            found[number][rule] += 1
    return found


def of_conversation(connection: Connection, number: int) -> list[dict[str, Any]]:
    if not has_tables(connection):
        return []
    query = select(*violations.c["rule", "turn", "description"]).where(violations.c.conversation == number)
    return [row._asdict() for row in connection.execute(query.order_by(violations.c.turn, violations.c.id))]


def latest(
    connection: Connection, *, limit: int, before: int | None, **labels: str | None
) -> list[dict[str, Any]]:
    """Newest first. `labels` are any of `rule`, `workflow` and `agent_version`."""
    name = conversations.c.assembled["conversation_id"].as_string().label("conversation_id")
    shown = violations.c["id", "rule", "turn", "description", "workflow", "agent_version", "checked_at"]
    where = [violations.c[label] == value for label, value in labels.items() if value is not None]
    if before is not None:
        where.append(violations.c.id < before)
    query = select(*shown, name).join(conversations).where(*where).order_by(violations.c.id.desc())
    return [row._asdict() for row in connection.execute(query.limit(limit))]
