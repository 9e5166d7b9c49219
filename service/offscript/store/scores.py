"""Scores, each filed under its segment: a reference version and an agent version. And their sketches."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from offscript.monitor.monitor import Observation, Observed
from offscript.store.queries import Rows, Where, insert_row, insert_rows, matching, newest, now
from offscript.store.schema import conversations, events, scores, segments, sketches

OVERFLOW_LABEL = "other"
LABEL_CHARACTERS = 100
# For this long after its last conversation, a version is exported and counts against the limit.
REMEMBERED_SECONDS = 24 * 3600
SKETCHES_PER_READ = 20_000


def bounded(label: str, in_use: Collection[str], most: int) -> str:
    """Logs give the labels of metrics, so past `most` the new labels share one."""
    label = label[:LABEL_CHARACTERS]
    return label if label in in_use or len(in_use) < most else OVERFLOW_LABEL


def add(connection: Connection, groups: Mapping[tuple[int, str], Observed], most: int) -> None:
    """Under the CONVERSATIONS lock. Grouped by reference and agent version, with ids of conversations."""
    time, counts = now(connection), Counter[int]()
    for (reference, version), group in groups.items():
        segment = segment_for(connection, reference, version, time, most)
        counts[segment] += sum(not one.shadow for one in group)
        insert_rows(connection, scores, [_row(one, segment, time) for one in group])
    # Last and in order, since a segment's other scorers wait from here until the commit.
    for segment, count in sorted(counts.items()):
        counted = update(segments).values(scored=segments.c.scored + count, last_scored_at=time)
        connection.execute(counted.where(segments.c.id == segment))


def _row(one: Observation, segment: int, time: float) -> dict[str, Any]:
    row = {name: getattr(one, name) for name in ("finished_at", "published_likelihood", "shadow")}
    # The segment names the fit.
    score = replace(one.score, fit=None)
    return row | {"conversation": one.id, "segment": segment, "scored_at": time, "score": score}


def segment_for(connection: Connection, reference: int, version: str, time: float, most: int = 0) -> int:
    labels = {"reference": reference, "agent_version": version[:LABEL_CHARACTERS]}
    if (known := connection.scalar(select(segments.c.id).filter_by(**labels))) is not None:
        return int(known)
    if most:
        recent = select(segments.c.agent_version).where(segments.c.last_scored_at > time - REMEMBERED_SECONDS)
        in_use = connection.scalars(recent.filter_by(reference=reference)).all()
        return segment_for(connection, reference, bounded(version, in_use, most), time)
    return insert_row(connection, segments, **labels, scored=0, last_scored_at=time)


def unjudged_with_text(connection: Connection, segment: int, limit: int) -> Rows:
    query = select(*scores.c["conversation", "finished_at", "shadow"], conversations.c.assembled)
    where = *matching(scores, segment=segment, window=None), conversations.c.has_text
    return connection.execute(query.join(conversations).where(*where).limit(limit)).all()


def move(connection: Connection, segment: int, to: int, again: Iterable[Observation]) -> None:
    """Put these in place of the segment's scores that have no window."""
    for one in again:
        # The active version and its candidate may have one refit, which then keeps the active one's score.
        own = scores.c.conversation == one.id
        if connection.scalar(select(scores.c.id).where(own, scores.c.segment == to)):
            spare = scores.c.segment == (segment if one.shadow else to)
            connection.execute(delete(scores).where(own, scores.c.shadow, spare))
        earlier = update(scores).where(own).filter_by(segment=segment, window=None)
        connection.execute(earlier.values(**_row(one, to, now(connection)), position=None))


def logged_at(conversation: Any) -> ColumnElement[Any]:
    """When the conversation with this number took place by the log's own clock, if the log has times."""
    own = (events.c.conversation == conversation) & ~events.c.late
    return select(func.max(events.c.timestamp)).where(own).scalar_subquery().label("logged_at")


def took_place(conversation: Any) -> ColumnElement[Any]:
    """As `logged_at`, or else when its last turn arrived. Every list and incident goes by this time."""
    own = conversations.alias()
    arrived = select(own.c.last_event_at).where(own.c.id == conversation).scalar_subquery()
    return func.coalesce(logged_at(conversation), arrived).label("logged_at")


def observations(connection: Connection, *where: Where, order: Any, limit: int | None = None) -> Observed:
    """Each has the id of its score."""
    columns = scores.c["id", "finished_at", "scored_at", "score", "shadow", "published_likelihood"]
    query = select(*columns, took_place(scores.c.conversation)).where(*where).order_by(*order).limit(limit)
    rows = connection.execute(query)
    # A log's clock may run ahead.
    return [Observation(**row._asdict() | {"logged_at": min(row.logged_at, row.finished_at)}) for row in rows]


def add_sketches(connection: Connection, found: Mapping[int, tuple[int, bytes]]) -> None:
    """Each conversation's reference and packed sketch, in a table of their own for quick searches."""
    rows = [{"conversation": c, "reference": r, "signature": s} for c, (r, s) in found.items()]
    insert_rows(connection, sketches, rows)


def sketch_of(connection: Connection, conversation: int) -> tuple[int, bytes] | None:
    query = select(*sketches.c["reference", "signature"]).filter_by(conversation=conversation)
    return connection.execute(query).first()


def latest_sketches(connection: Connection, references: Sequence[int]) -> Iterator[tuple[list[int], bytes]]:
    """Conversations and their sketches joined end to end, in parts, from the newest back."""
    query = select(*sketches.c["conversation", "signature"]).where(sketches.c.reference.in_(references))
    before = None
    while rows := connection.execute(newest(query, sketches.c.conversation, SKETCHES_PER_READ, before)).all():
        yield [row[0] for row in rows], b"".join([row[1] for row in rows])
        before = rows[-1][0]
