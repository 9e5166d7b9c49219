"""Scores, each filed under its segment: a reference version and an agent version. And their sketches."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from offscript.detector import Score
from offscript.monitor.monitor import Observation
from offscript.store.bulk import insert_rows
from offscript.store.database import AnyRow, now
from offscript.store.schema import conversations, events, scores, segments, sketches
from offscript.store.statements import matching
from offscript_consumers.conversation import NO_VERSION

OVERFLOW_LABEL = "other"
LABEL_CHARACTERS = 100
# For this long after its last conversation, a version is exported and counts against the limit.
REMEMBERED_SECONDS = 24 * 3600
SKETCHES_PER_READ = 20_000


@dataclass(frozen=True, slots=True)
class Scored:
    conversation: int
    reference: int
    agent_version: str | None
    finished_at: float
    score: Score
    published_likelihood: float
    shadow: bool

    def as_row(self) -> dict[str, Any]:
        names = "conversation", "finished_at", "published_likelihood", "shadow"
        # Its segment names the fit.
        return {name: getattr(self, name) for name in names} | {"score": replace(self.score, fit=None)}


def add(connection: Connection, results: Sequence[Scored], *, max_agent_versions: int) -> None:
    """Call it under the CONVERSATIONS lock."""
    time, groups = now(connection), defaultdict(list)
    for result in results:
        groups[result.reference, (result.agent_version or NO_VERSION)[:LABEL_CHARACTERS]].append(result)
    counts: Counter[int] = Counter()
    for (reference, version), group in groups.items():
        segment = segment_for(connection, reference, version, time, max_agent_versions)
        counts[segment] += sum(not r.shadow for r in group)
        insert_rows(
            connection, scores, [{"segment": segment, "scored_at": time, **r.as_row()} for r in group]
        )
    # Last and in order, since a segment's other scorers wait from here until the commit.
    for segment, count in sorted(counts.items()):
        counted = update(segments).values(scored=segments.c.scored + count, last_scored_at=time)
        connection.execute(counted.where(segments.c.id == segment))


def segment_for(
    connection: Connection, reference: int, version: str, time: float, most: int | None = None
) -> int:
    """Versions become labels, so past `most` the new ones share a segment."""
    labels = {"reference": reference, "agent_version": version}
    if (known := connection.scalar(select(segments.c.id).filter_by(**labels))) is not None:
        return int(known)
    is_recent = (segments.c.reference == reference) & (segments.c.last_scored_at > time - REMEMBERED_SECONDS)
    if most and connection.execute(select(func.count()).where(is_recent)).scalar_one() >= most:
        return segment_for(connection, reference, OVERFLOW_LABEL, time)
    created = insert(segments).values(**labels, scored=0, last_scored_at=time)
    return int(connection.execute(created.returning(segments.c.id)).scalar_one())


def unjudged_with_text(connection: Connection, segment: int, limit: int) -> Sequence[AnyRow]:
    query = select(*scores.c["conversation", "finished_at", "shadow"], conversations.c.assembled)
    query = query.join(conversations).where(
        *matching(scores, segment=segment, window=None), conversations.c.has_text
    )
    return connection.execute(query.order_by(scores.c.finished_at).limit(limit)).all()


def move(connection: Connection, segment: int, to: int, again: Sequence[Scored]) -> None:
    """Put these in place of the segment's scores that have no window."""
    moved = {"segment": to, "scored_at": now(connection), "position": None}
    for scored in again:
        own = update(scores).filter_by(segment=segment, window=None, conversation=scored.conversation)
        connection.execute(own.values(scored.as_row() | moved))


def logged_at(conversation: Any) -> ColumnElement[Any]:
    """When the conversation with this number took place by the log's own clock, if the log has times."""
    own = (events.c.conversation == conversation) & ~events.c.late
    return select(func.max(events.c.timestamp)).where(own).scalar_subquery().label("logged_at")


def observations(
    connection: Connection, *where: ColumnElement[bool], order: Iterable[Any], limit: int | None = None
) -> list[Observation]:
    """Each has the id of its score."""
    columns = scores.c["id", "finished_at", "scored_at", "score", "shadow", "published_likelihood"]
    query = select(*columns, logged_at(scores.c.conversation)).where(*where).order_by(*order).limit(limit)
    # Where a log has no times, or its clock runs ahead, the conversation was logged when it finished.
    return [
        Observation(**row._asdict() | {"logged_at": min(row.logged_at or row.finished_at, row.finished_at)})
        for row in connection.execute(query)
    ]


def add_sketches(connection: Connection, found: Mapping[int, tuple[int, bytes]]) -> None:
    """Each conversation's reference and packed sketch, in a table of their own for quick searches."""
    insert_rows(
        connection,
        sketches,
        [{"conversation": c, "reference": r, "signature": s} for c, (r, s) in found.items()],
    )


def sketch_of(connection: Connection, conversation: int) -> tuple[int, bytes] | None:
    query = select(*sketches.c["reference", "signature"]).filter_by(conversation=conversation)
    return connection.execute(query).first()


def latest_sketches(connection: Connection, references: Sequence[int]) -> Iterator[tuple[list[int], bytes]]:
    """Conversations and their sketches joined end to end, in parts, from the newest back."""
    query = select(*sketches.c["conversation", "signature"]).where(sketches.c.reference.in_(references))
    query = query.order_by(sketches.c.conversation.desc()).limit(SKETCHES_PER_READ)
    rows = connection.execute(query).all()
    while rows:
        yield [row[0] for row in rows], b"".join([row[1] for row in rows])
        rows = connection.execute(query.where(sketches.c.conversation < rows[-1][0])).all()
