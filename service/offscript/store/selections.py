"""Stored conversations to learn a reference from."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import ColumnElement, Connection, select

from offscript.store.schema import conversations, reference_versions, scores, segments, windows
from offscript_consumers.conversation import Conversation

# A reference calibrates on no more than this.
MOST_CONVERSATIONS = 2_000
WINDOWS_SEARCHED = 200
# With this many later conversations, the window in which the change came is left out.
ENOUGH_CONVERSATIONS = 60
_UNCHANGED = ("ok", "traffic_change")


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
    """Of each agent version whose latest windows have drifted, or are reworded."""
    # A drift that began before an upgrade has its first windows under the version that was refitted.
    earlier = select(reference_versions.c.id).where(reference_versions.c.refitted_as == reference)
    own = select(*segments.c["id", "agent_version"]).where(
        (segments.c.reference == reference) | segments.c.reference.in_(earlier)
    )
    if agent_version is not None:
        own = own.where(segments.c.agent_version == agent_version)
    found, by_version = [], defaultdict(list)
    for segment, version in connection.execute(own):
        by_version[version].append(segment)
    for numbers in by_version.values():
        if drifted := _drifted_windows(connection, numbers):
            members = select(scores.c.conversation).where(
                scores.c.segment.in_(numbers), scores.c.window.in_(drifted) | scores.c.window.is_(None)
            )
            found += _latest(connection, conversations.c.id.in_(members))
    return found


def _drifted_windows(connection: Connection, numbers: list[int]) -> list[int]:
    query = select(*windows.c["id", "alerting", "verdict"]).where(windows.c.segment.in_(numbers))
    recent = connection.execute(query.order_by(windows.c.id.desc()).limit(WINDOWS_SEARCHED)).all()
    run = list(takewhile(lambda row: row.alerting or row.verdict["status"] not in _UNCHANGED, recent))
    # Small windows count too, but not those from before the change was first seen.
    while run and run[-1].verdict["status"] == "too_little_data" and not run[-1].alerting:
        run.pop()
    later = sum(row.verdict["conversations"] for row in run[:-1])
    return [row.id for row in (run[:-1] if later >= ENOUGH_CONVERSATIONS else run)]


def _latest(connection: Connection, *where: ColumnElement[bool]) -> list[Conversation]:
    query = select(conversations.c.assembled).where(
        conversations.c.status.in_(("scored", "unmatched")), conversations.c.has_text, *where
    )
    stored = connection.scalars(query.order_by(conversations.c.id.desc()).limit(MOST_CONVERSATIONS))
    return [Conversation.from_json(data) for data in stored][::-1]
