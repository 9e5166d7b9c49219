"""Stored conversations to learn a reference from."""

from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import ColumnElement, Connection, select

from offscript.store.schema import conversations, scores, segments, windows
from offscript_consumers.conversation import Conversation

# A reference calibrates on no more than this.
MOST_CONVERSATIONS = 2_000
WINDOWS_SEARCHED = 200
# With this many later conversations, the window in which the change came is left out.
ENOUGH_CONVERSATIONS = 60


@dataclass(frozen=True, slots=True)
class Selection:
    workflow: str
    since: float | None = None
    until: float | None = None
    agent_version: str | None = None


def in_period(connection: Connection, wanted: Selection) -> list[Conversation]:
    """The latest ones, including those that found no reference and name no other workflow."""
    where: list[ColumnElement[bool]] = [
        (conversations.c.workflow == wanted.workflow) | conversations.c.workflow.is_(None)
    ]
    if wanted.since is not None:
        where.append(conversations.c.last_event_at >= wanted.since)
    if wanted.until is not None:
        where.append(conversations.c.last_event_at < wanted.until)
    if wanted.agent_version is not None:
        where.append(conversations.c.agent_version == wanted.agent_version)
    return _latest(connection, *where)


def since_drift_began(
    connection: Connection, reference: int, agent_version: str | None
) -> list[Conversation]:
    """Of each agent version whose latest windows have drifted."""
    own = select(segments.c.id).where(segments.c.reference == reference)
    if agent_version is not None:
        own = own.where(segments.c.agent_version == agent_version)
    found = []
    for segment in connection.scalars(own).all():
        if drifted := _drifted_windows(connection, segment):
            members = select(scores.c.conversation).where(
                scores.c.segment == segment, scores.c.window.in_(drifted) | scores.c.window.is_(None)
            )
            found += _latest(connection, conversations.c.id.in_(members))
    return found


def _drifted_windows(connection: Connection, segment: int) -> list[int]:
    query = select(*windows.c["id", "alerting", "verdict"]).where(windows.c.segment == segment)
    recent = connection.execute(query.order_by(windows.c.id.desc()).limit(WINDOWS_SEARCHED)).all()
    judged = [row for row in recent if row.verdict["status"] != "too_little_data"]
    run = list(takewhile(lambda row: row.alerting or row.verdict["drifted"], judged))
    later = sum(row.verdict["conversations"] for row in run[:-1])
    return [row.id for row in (run[:-1] if later >= ENOUGH_CONVERSATIONS else run)]


def _latest(connection: Connection, *where: ColumnElement[bool]) -> list[Conversation]:
    query = select(conversations.c.assembled).where(
        conversations.c.status.in_(("scored", "unmatched")), conversations.c.has_text, *where
    )
    stored = connection.scalars(query.order_by(conversations.c.id.desc()).limit(MOST_CONVERSATIONS))
    return [Conversation.from_json(data) for data in stored][::-1]
