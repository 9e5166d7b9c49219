"""What has reached the service and has no score: open and unmatched conversations, and rejects."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from offscript.store import leases
from offscript.store.database import now
from offscript.store.schema import aliases, conversations, events, rejects

EXAMPLES = 3
REJECTS_PERIOD_SECONDS = 24 * 3600
# As for the ManyRejects alert: at least ten, and more than one record in twenty.
FEWEST_REJECTS, READ_PER_REJECT = 10, 19
# This many always deserve a look, which also bounds the events that are counted.
ALWAYS_MANY_REJECTS = 1_000


@dataclass(frozen=True, slots=True)
class Open:
    unfinished: int
    # Finished, and next in line for a score.
    finished: int
    examples: list[str]


@dataclass(frozen=True, slots=True)
class Unmatched:
    # None if they name none.
    workflow: str | None
    count: int
    examples: list[str]


def still_open(connection: Connection) -> Open:
    is_open = conversations.c.status == "open"
    total, finished = connection.execute(select(func.count()).where(is_open)).scalar_one(), 0
    if total:
        finished = leases.backlog(connection)
    return Open(max(0, total - finished), finished, _latest_ids(connection, is_open))


def unmatched(connection: Connection, most: int) -> list[Unmatched]:
    """By the workflow that they name, the largest group first."""
    is_unmatched, workflow = conversations.c.status == "unmatched", conversations.c.workflow
    query = select(workflow, func.count()).where(is_unmatched).group_by(workflow)
    return [
        Unmatched(name, count, _latest_ids(connection, is_unmatched & (workflow == name)))
        for name, count in connection.execute(query.order_by(func.count().desc(), workflow).limit(most)).all()
    ]


def held(connection: Connection) -> tuple[int, list[str]]:
    """How many conversations their rejects keep from being judged, and the latest."""
    is_held = conversations.c.status == "held"
    count = connection.execute(select(func.count()).where(is_held)).scalar_one()
    return count, _latest_ids(connection, is_held) if count else []


def many_rejects(connection: Connection) -> int:
    """How many records were rejected lately, or 0 if they are few beside those that were read."""
    since = now(connection) - REJECTS_PERIOD_SECONDS
    rejected = connection.execute(select(func.count()).where(rejects.c.rejected_at >= since)).scalar_one()
    if rejected < FEWEST_REJECTS:
        return 0
    if rejected >= ALWAYS_MANY_REJECTS:
        return rejected
    enough = READ_PER_REJECT * rejected
    latest = select(events.c.conversation).order_by(events.c.id.desc()).limit(enough).subquery()
    read = select(func.count()).select_from(latest.join(conversations))
    is_few = connection.execute(read.where(conversations.c.created_at >= since)).scalar_one() >= enough
    return 0 if is_few else rejected


def _latest_ids(connection: Connection, where: ColumnElement[bool]) -> list[str]:
    alias = select(func.min(aliases.c.name)).where(aliases.c.conversation == conversations.c.id)
    query = select(conversations.c.assembled, alias.scalar_subquery()).where(where)
    rows = connection.execute(query.order_by(conversations.c.id.desc()).limit(EXAMPLES))
    names = (assembled["conversation_id"] if assembled else name for assembled, name in rows)
    return [name for name in names if name]
