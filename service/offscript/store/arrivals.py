"""What has reached the service and has no score: open and unmatched conversations, and rejects."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from offscript.store import leases
from offscript.store.database import now
from offscript.store.schema import aliases, conversations, events, rejects

EXAMPLES = 3
# Where rules alone watch a workflow, all of its conversations are unmatched, and the page must stay quick.
MOST_UNMATCHED = 2_000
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


def unmatched(connection: Connection, most: int) -> tuple[int, list[Unmatched]]:
    """How many, up to `MOST_UNMATCHED`, and their `most` largest groups by the workflow that they name."""
    query = select(*conversations.c["id", "workflow"]).where(conversations.c.status == "unmatched")
    # The order of the index, so that no more are read than are wanted.
    latest = query.order_by(conversations.c.clock.desc(), conversations.c.due_at.desc()).limit(MOST_UNMATCHED)
    groups: dict[str | None, list[int]] = defaultdict(list)
    for number, workflow in (rows := connection.execute(latest).all()):
        groups[workflow].append(number)
    largest = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0] or ""))[:most]
    return len(rows), [
        Unmatched(name, len(own), _latest_ids(connection, conversations.c.id.in_(sorted(own)[-EXAMPLES:])))
        for name, own in largest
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
