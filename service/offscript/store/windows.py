"""Cut scores into windows, and keep each segment's alert."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, func, insert, select, update

from offscript import detector
from offscript.detector import Score
from offscript.drift.alert import Alert
from offscript.drift.verdict import Verdict
from offscript.store.database import in_chunks, now
from offscript.store.schema import alerts, reference_versions, scores, segments, windows
from offscript.store.scores import score_from_json


@dataclass(frozen=True, slots=True)
class Segment:
    id: int
    reference: int
    workflow: str
    agent_version: str
    reference_is_in_use: bool


def lock_of(segment: int) -> str:
    return f"segment {segment}"


@dataclass(frozen=True, slots=True)
class Pending:
    id: int
    finished_at: float
    scored_at: float
    published_likelihood: float
    shadow: bool
    score: Score


def waiting(connection: Connection) -> list[tuple[Segment, int, float]]:
    """Each segment with this detector's scores that have no window, their count, and their age."""
    waited = now(connection) - func.min(scores.c.scored_at)
    span = func.max(scores.c.finished_at) - func.min(scores.c.finished_at)
    pending = (
        select(scores.c.segment, func.count().label("size"), waited.label("waited"), span.label("span"))
        .where(scores.c.window.is_(None))
        .group_by(scores.c.segment)
        .subquery()
    )
    query = select(
        *segments.c["id", "reference"],
        reference_versions.c.workflow,
        segments.c.agent_version,
        reference_versions.c.active | reference_versions.c.shadow,
        *pending.c["size", "waited", "span"],
    ).select_from(pending.join(segments, segments.c.id == pending.c.segment).join(reference_versions))
    rows = connection.execute(query.where(reference_versions.c.format == detector.VERSION))
    return [(Segment(*segment), size, max(waited, span)) for *segment, size, waited, span in rows]


def pending(connection: Connection, segment: int, limit: int) -> list[Pending]:
    """In order of finishing. A cursor over ids would skip scores that commit late."""
    query = (
        select(*scores.c["id", "finished_at", "scored_at", "published_likelihood", "shadow", "score"])
        .where(scores.c.window.is_(None), scores.c.segment == segment)
        .order_by(scores.c.finished_at, scores.c.conversation)
        .limit(limit)
    )
    return [
        Pending(number, finished_at, scored_at, likelihood, shadow, score_from_json(score))
        for number, finished_at, scored_at, likelihood, shadow, score in connection.execute(query)
    ]


def alert(connection: Connection, segment: int) -> Alert:
    row = connection.execute(select(*alerts.c["firing", "streak"]).where(alerts.c.segment == segment)).first()
    return Alert() if row is None else Alert(*row)


def close(
    connection: Connection,
    segment: int,
    members: Sequence[Pending],
    verdict: Verdict,
    *,
    flowkl_published: float | None,
    before: Alert,
    after: Alert,
    note: str | None = None,
) -> int:
    """Call it under the segment's lock. Returns the window's id."""
    time = now(connection)
    created = insert(windows).values(
        segment=segment,
        started_at=members[0].finished_at,
        ended_at=members[-1].finished_at,
        closed_at=time,
        alerting=after.firing,
        shadow=all(member.shadow for member in members),
        flowkl_published=flowkl_published,
        verdict=verdict.as_json() | {"worst": [members[index].id for index in verdict.worst], "note": note},
    )
    window = int(connection.execute(created.returning(windows.c.id)).scalar_one())
    for ids in in_chunks([member.id for member in members]):
        connection.execute(update(scores).where(scores.c.id.in_(ids)).values(window=window))

    values = {**asdict(after), "last_window": window}
    if verdict.status != "too_little_data":
        values["last_judged_window"] = window
    if verdict.drifted:
        values["last_drifted_window"] = window
    if after.firing and not before.firing:
        values["fired_at"] = time
    if not connection.execute(update(alerts).where(alerts.c.segment == segment).values(values)).rowcount:
        connection.execute(insert(alerts).values(segment=segment, **values))
    return window
