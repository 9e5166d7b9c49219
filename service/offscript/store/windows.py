"""Cut scores into windows, and keep each segment's alert."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Select, func, insert, select, update

from offscript import detector
from offscript.detector import Score
from offscript.drift.alert import Alert
from offscript.drift.verdict import Verdict
from offscript.drift.watch import Closed
from offscript.store import log_times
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


_MEMBERS = select(*scores.c["id", "finished_at", "scored_at", "published_likelihood", "shadow", "score"])


def waiting(connection: Connection) -> list[tuple[Segment, int, float, int]]:
    """Each segment with this detector's scores that have no window, their count, age and last id."""
    waited = now(connection) - func.min(scores.c.scored_at)
    span = func.max(scores.c.finished_at) - func.min(scores.c.finished_at)
    pending = (
        select(
            scores.c.segment,
            func.count().label("size"),
            waited.label("waited"),
            span.label("span"),
            func.max(scores.c.id).label("last"),
        )
        .where(scores.c.window.is_(None))
        .group_by(scores.c.segment)
        .subquery()
    )
    query = select(
        *segments.c["id", "reference"],
        reference_versions.c.workflow,
        segments.c.agent_version,
        reference_versions.c.active | reference_versions.c.shadow,
        *pending.c["size", "waited", "span", "last"],
    ).select_from(pending.join(segments, segments.c.id == pending.c.segment).join(reference_versions))
    rows = connection.execute(query.where(reference_versions.c.format == detector.VERSION))
    return [(Segment(*segment), size, max(waited, span), last) for *segment, size, waited, span, last in rows]


def pending(connection: Connection, segment: int, limit: int) -> list[Pending]:
    """In order of finishing. A cursor over ids would skip scores that commit late."""
    query = _MEMBERS.where(scores.c.window.is_(None), scores.c.segment == segment)
    return _members(connection, query.order_by(scores.c.finished_at, scores.c.conversation).limit(limit))


def pending_alike(connection: Connection, segment: int, limit: int) -> tuple[list[Pending], bool]:
    """A candidate's scores or an active version's, never both; and whether the other kind waits too."""
    own = scores.c.window.is_(None) & (scores.c.segment == segment)
    kinds = select(scores.c.shadow).where(own).group_by(scores.c.shadow).order_by(func.min(scores.c.id))
    if not (found := connection.scalars(kinds).all()):
        return [], False
    query = _MEMBERS.where(own, scores.c.shadow == found[0]).order_by(
        *scores.c["finished_at", "conversation"]
    )
    return _members(connection, query.limit(limit)), len(found) > 1


def close_unjudged(connection: Connection, segment: int, limit: int, note: str) -> int:
    """The alert stays as it is. Returns how many. Call it under the segment's lock."""
    if members := pending_alike(connection, segment, limit)[0]:
        before = alert(connection, segment)
        unjudged = Closed(len(members), Verdict("too_little_data", len(members), 0, 0), before)
        close(connection, segment, members, unjudged, before=before, note=note)
    return len(members)


def earlier(connection: Connection, segment: int, limit: int, *, until: int | None = None) -> list[Pending]:
    """The latest scores that are in windows, up to the window `until`, in the order of their judging."""
    latest = select(windows.c.id).where(windows.c.segment == segment).order_by(windows.c.id.desc())
    if until is not None:
        latest = latest.where(windows.c.id <= until)
    # Windows are read until they hold enough, since one may hold a single conversation or thousands.
    ids, held = [], 0
    for window, size in connection.execute(
        latest.add_columns(windows.c.verdict["conversations"].as_integer()).limit(limit)
    ):
        if held < limit:
            ids.append(window)
            held += size
    order = (scores.c.window.desc(), scores.c.finished_at.desc(), scores.c.conversation.desc())
    return _members(connection, _MEMBERS.where(scores.c.window.in_(ids)).order_by(*order).limit(limit))[::-1]


def _members(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[Pending]:
    return [
        Pending(number, finished_at, scored_at, likelihood, shadow, score_from_json(score))
        for number, finished_at, scored_at, likelihood, shadow, score in connection.execute(query)
    ]


def alert(connection: Connection, segment: int) -> Alert:
    row = connection.execute(select(*alerts.c["firing", "streak"]).where(alerts.c.segment == segment)).first()
    return Alert() if row is None else Alert(*row)


def rest(connection: Connection, segment: int) -> int | None:
    """What the latest window left for the next one, if it was cut short."""
    latest = select(windows.c.verdict).join(alerts, alerts.c.last_window == windows.c.id)
    verdict = connection.scalar(latest.where(alerts.c.segment == segment))
    return verdict.get("rest") if verdict else None


def close(
    connection: Connection,
    segment: int,
    members: Sequence[Pending],
    closed: Closed,
    *,
    before: Alert,
    flowkl_published: float | None = None,
    earlier: Sequence[Pending] = (),
    note: str | None = None,
) -> int:
    """Call it under the segment's lock. Returns the window's id."""
    time, verdict, after = now(connection), closed.verdict, closed.alert
    # Negative positions reach back into `earlier`.
    ids = [member.id for member in (*members, *earlier)]
    logged = log_times.of_scores(connection, ids[: len(members)]).values()
    stored = {
        "logged_from": min(logged, default=members[0].finished_at),
        "logged_until": max(logged, default=members[-1].finished_at),
        "worst": [ids[row] for row in verdict.worst],
        "affected": [(ids[row], turn) for row, turn in verdict.affected],
        "rest": closed.rest,
        "note": note,
    }
    created = insert(windows).values(
        segment=segment,
        started_at=members[0].finished_at,
        ended_at=members[-1].finished_at,
        closed_at=time,
        alerting=after.firing,
        shadow=all(member.shadow for member in members),
        flowkl_published=flowkl_published,
        verdict=verdict.as_json() | stored,
    )
    window = int(connection.execute(created.returning(windows.c.id)).scalar_one())
    for part in in_chunks(ids[: len(members)]):
        connection.execute(update(scores).where(scores.c.id.in_(part)).values(window=window))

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
