"""Stored conversations to learn a reference from."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import ColumnElement, Connection, and_, exists, func, inspect, select

from offscript.store.database import in_chunks
from offscript.store.schema import alerts, conversations, reference_versions, scores, segments, windows
from offscript.store.scores import LABEL_CHARACTERS
from offscript_consumers.conversation import NO_VERSION, Conversation

# A reference calibrates on no more than this.
MOST_CONVERSATIONS = 2_000
WINDOWS_SEARCHED = 200
# With this many later conversations, the window in which the change came is left out.
ENOUGH_CONVERSATIONS = 60
_UNCHANGED = ("ok", "traffic_change")
_FINISHED = conversations.c.status.in_(("scored", "unmatched"))
# As a segment names it.
_VERSION = func.substr(func.coalesce(conversations.c.agent_version, NO_VERSION), 1, LABEL_CHARACTERS)

Scope = ColumnElement[bool]


@dataclass(frozen=True, slots=True)
class Selection:
    workflow: str
    since: float | None = None
    until: float | None = None
    agent_version: str | None = None


def in_period(connection: Connection, wanted: Selection) -> list[Conversation]:
    return list(latest(connection, period(wanted)).values())


def period(wanted: Selection) -> Scope:
    """It includes those that found no reference and name no other workflow."""
    where: list[Scope] = [(conversations.c.workflow == wanted.workflow) | conversations.c.workflow.is_(None)]
    if wanted.since is not None:
        where.append(conversations.c.last_event_at >= wanted.since)
    if wanted.until is not None:
        where.append(conversations.c.last_event_at < wanted.until)
    if (version := wanted.agent_version) is not None:
        where.append((conversations.c.agent_version == version) | (version == _VERSION))
    return and_(*where)


def agent_versions(connection: Connection, wanted: Selection) -> list[str]:
    own = select(_VERSION.label("version")).where(period(wanted), _FINISHED)
    return sorted(connection.scalars(own.distinct()))


def drifts(connection: Connection, reference: int) -> dict[str, Scope]:
    """Each agent version whose latest windows have drifted or are reworded, and its conversations since."""
    found: dict[str, Scope] = {}
    for version, numbers in _segments(connection, reference).items():
        if drifted := _drifted_windows(connection, numbers):
            members = select(scores.c.conversation).where(
                scores.c.segment.in_(numbers), scores.c.window.in_(drifted) | scores.c.window.is_(None)
            )
            found[version] = conversations.c.id.in_(members)
    return found


def latest(
    connection: Connection, scope: Scope, passes: Callable[[Conversation], bool] = lambda _: True
) -> dict[int, Conversation]:
    """Of those that have their text, by number, the earliest first."""
    query = select(*conversations.c["id", "assembled"]).where(_FINISHED, conversations.c.has_text, scope)
    page = query = query.order_by(conversations.c.id.desc()).limit(MOST_CONVERSATIONS)
    found: dict[int, Conversation] = {}
    while len(found) < MOST_CONVERSATIONS and (rows := connection.execute(page).all()):
        for number, data in rows:
            if len(found) < MOST_CONVERSATIONS and passes(conversation := Conversation.from_json(data)):
                found[number] = conversation
        page = query.where(conversations.c.id < rows[-1].id)
    return dict(reversed(found.items()))


def lacks_text(connection: Connection, scope: Scope) -> bool:
    return bool(connection.scalar(select(exists().where(_FINISHED, ~conversations.c.has_text, scope))))


def numbered(connection: Connection, numbers: Collection[int]) -> list[tuple[int, Conversation, bool]]:
    """Each with its number, and whether it has its text."""
    query = select(*conversations.c["id", "assembled", "has_text"]).where(_FINISHED)
    return [
        (number, Conversation.from_json(data), has_text)
        for chunk in in_chunks(sorted(numbers))
        for number, data, has_text in connection.execute(
            query.where(conversations.c.id.in_(chunk)).order_by(conversations.c.id)
        )
    ]


def _segments(connection: Connection, reference: int) -> dict[str, list[int]]:
    """By agent version. A drift may have begun before a refit, or before its alert was handed over."""
    own = segments.c.reference == reference
    # Commands that only read leave the schema of release 0.1 as it is.
    if any(c["name"] == "refitted_as" for c in inspect(connection).get_columns(reference_versions.name)):
        refitted = select(reference_versions.c.id).where(reference_versions.c.refitted_as == reference)
        own |= segments.c.reference.in_(refitted)
    workflow = select(reference_versions.c.workflow).where(reference_versions.c.id == reference)
    query = select(*segments.c["id", "agent_version", "reference"], *alerts.c["firing", "fired_at"], own)
    rows = connection.execute(
        query.select_from(segments.join(reference_versions).outerjoin(alerts)).where(
            reference_versions.c.workflow == connection.scalar(workflow)
        )
    ).all()
    firing = {(row.agent_version, row.fired_at) for row in rows if row.firing and row.reference == reference}
    found = defaultdict(list)
    for row in rows:
        if row[-1] or (row.agent_version, row.fired_at) in firing:
            found[row.agent_version].append(row.id)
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
