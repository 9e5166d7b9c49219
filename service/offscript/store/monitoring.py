"""Each segment's monitor state and windows. Write under `lock_of` its workflow."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from offscript import detector
from offscript.monitor.drift import DriftState
from offscript.monitor.monitor import Incident, Observed, Window
from offscript.monitor.verdict import Verdict
from offscript.store.incidents import Labels
from offscript.store.queries import AnyRow, Query, Rows, Where, among, insert_row, newest, now, update_rows
from offscript.store.schema import alerts, incident_members, reference_versions, scores, segments, windows
from offscript.store.scores import observations, segment_for

WINDOWS_SEARCHED, WINDOWS_COMPARED = 200, 50
# With this many later conversations, the window in which a change came is left out of its drift.
ENOUGH_CONVERSATIONS = 60
_POINTERS = ("last_window", "last_judged_window", "last_drifted_window")
_SAVED = ("state", *_POINTERS)
_LABELS = {"workflow": reference_versions.c.workflow, "agent_version": segments.c.agent_version}
_WINDOWS = windows.join(segments).join(reference_versions)


def lock_of(workflow: str) -> str:
    return f"monitor {workflow}"


@dataclass(slots=True)
class Segment:
    """One agent version under one version of the reference, with its alert."""

    id: int
    reference: int
    agent_version: str
    scored: int
    last_scored_at: float
    workflow: str
    active: bool
    shadow: bool
    state: DriftState
    last_window: int | None
    # The latest window that had enough conversations for a verdict, and the latest that drifted.
    last_judged_window: int | None
    last_drifted_window: int | None

    @property
    def labels(self) -> Labels:
        return self.workflow, self.agent_version, None

    def take_over(self, other: "Segment | None") -> None:
        """Take another segment's alert, with the windows that explain it. None starts afresh."""
        own, state = self.state, other.state if other else DriftState()
        own.firing, own.fired_at, own.streak = state.firing, state.fired_at, state.streak
        own.sums, own.settled, own.unclaimed = [], own.count, 0
        for name in _POINTERS:
            setattr(self, name, getattr(other, name, None))


def listed(connection: Connection, *where: Where, **labels: str) -> list[Segment]:
    query = select(segments, *reference_versions.c["workflow", "active", "shadow"], *alerts.c[_SAVED])
    query = query.select_from(segments.join(reference_versions).outerjoin(alerts))
    query = query.where(*where, *(_LABELS[name] == value for name, value in labels.items()))
    rows = connection.execute(query.order_by(segments.c.id))
    return [replace(Segment(**row._asdict()), state=row.state or DriftState()) for row in rows]


def get(connection: Connection, segment: int) -> Segment:
    return listed(connection, segments.c.id == segment)[0]


def of_version(connection: Connection, reference: int | None) -> dict[str, Segment]:
    """By agent version."""
    return {own.agent_version: own for own in listed(connection, segments.c.reference == reference)}


def counterpart(connection: Connection, segment: Segment, reference: int) -> Segment:
    """That version's segment for the same agent version. Call it under the CONVERSATIONS lock too."""
    return get(connection, segment_for(connection, reference, segment.agent_version, segment.last_scored_at))


def silences(every: Sequence[Segment]) -> dict[Labels, float]:
    """For each workflow and agent version, how long the workflow has gone on since its last conversation."""
    last: dict[tuple[str, str | None], float] = defaultdict(float)
    for own in every:
        for key in (own.workflow, own.agent_version), (own.workflow, None):
            last[key] = max(last[key], own.last_scored_at)
    return {s.labels: last[s.workflow, None] - last[s.workflow, s.agent_version] for s in every}


def save(connection: Connection, segment: Segment) -> None:
    values = {name: getattr(segment, name) for name in _SAVED}
    if not connection.execute(update(alerts).filter_by(segment=segment.id).values(values)).rowcount:
        connection.execute(insert(alerts).values(segment=segment.id, **values))


def unjudged(connection: Connection) -> list[Segment]:
    return listed(connection, segments.c.id.in_(select(scores.c.segment).filter_by(window=None)))


def waiting(connection: Connection, max_age_seconds: float) -> list[Segment]:
    """Segments with scores that the monitor has not taken, or with an open window that is due to close."""
    is_new = func.count(scores.c.position) < func.count()
    is_old = func.min(scores.c.scored_at) <= now(connection) - max_age_seconds
    query = select(scores.c.segment, (is_new | is_old).label("is_due")).where(scores.c.window.is_(None))
    if not (due := dict(connection.execute(query.group_by(scores.c.segment)).all())):
        return []
    found = listed(connection, segments.c.id.in_(due), reference_versions.c.format == detector.VERSION)
    return [own for own in found if due[own.id] or not (own.active or own.shadow)]


def _windowless(connection: Connection, segment: Segment, limit: int, *where: Where) -> Observed:
    where += scores.c.window.is_(None), scores.c.segment == segment.id
    return observations(connection, *where, order=scores.c["finished_at", "conversation"], limit=limit)


def unseen(connection: Connection, segment: Segment, limit: int) -> Observed:
    """Scores that the monitor has not taken, in order of finishing, grouped into shadow and active."""
    found = _windowless(connection, segment, limit, scores.c.position.is_(None))
    return sorted(found, key=lambda one: one.shadow != segment.active)


def seen_since(connection: Connection, segment: int, position: float) -> Observed:
    where = scores.c.segment == segment, scores.c.position >= int(position)
    return observations(connection, *where, order=[scores.c.position])


def during(connection: Connection, labels: Labels, incident: Incident, most: int) -> Observed:
    """The latest conversations from the incident's first on, whichever reference version scored them."""
    first = select(func.min(incident_members.c.conversation)).filter_by(incident=incident.id)
    is_since = scores.c.conversation >= (connection.scalar(first) or 0)
    alike = listed(connection, workflow=labels[0], agent_version=labels[1])
    where = scores.c.segment.in_(own.id for own in alike), ~scores.c.shadow
    return observations(connection, *where, is_since, order=[scores.c.id.desc()], limit=most)[::-1]


def tested_in(connection: Connection, segment: int, window: AnyRow) -> Observed:
    """What a window's verdict rests on. Nothing if another version judged it."""
    where = scores.c.segment == segment, scores.c.window <= window.id, scores.c.position.is_not(None)
    size = (window.verdict.sequence or window.verdict.conversations) * (window.segment == segment)
    return observations(connection, *where, order=[scores.c.position.desc()], limit=size)[::-1]


def add_window(connection: Connection, segment: Segment, window: Window, **columns: object) -> int:
    """Save the segment and `place` the members afterwards."""
    members, verdict = window.members, window.verdict
    columns |= {
        "started_at": min(one.finished_at for one in members),
        "ended_at": max(one.finished_at for one in members),
        "logged_from": min(one.logged_at for one in members),
        "logged_until": max(one.logged_at for one in members),
        "closed_at": now(connection),
        "alerting": window.alerting,
        "shadow": all(one.shadow for one in members),
        "verdict": replace(verdict, worst=tuple(window.tested[row].id for row in verdict.worst), affected=()),
    }
    segment.last_window = number = insert_row(connection, windows, segment=segment.id, **columns)
    if verdict.status != "too_little_data":
        segment.last_judged_window = number
    if verdict.drifted:
        segment.last_drifted_window = number
    return number


def place(connection: Connection, positions: Mapping[int, int], closed: Mapping[int, Window]) -> None:
    """Give scores their positions, and these windows' members their window, writing each row once."""
    window_of = {one.id: number for number, window in closed.items() for one in window.members}
    placed = {n: {"position": at, "window": window_of.get(n)} for n, at in positions.items()}
    update_rows(connection, scores, placed)
    for number, window in closed.items():
        earlier = [one.id for one in window.members if one.id not in positions]
        among(connection, update(scores).values(window=number), scores.c.id, earlier)


def close_unjudged(connection: Connection, segment: Segment, limit: int, note: str) -> int:
    """Put scores into a window without a verdict, and count them. The alert stays as it is."""
    if left := _windowless(connection, segment, limit):
        window = Window(left, Verdict("too_little_data", len(left), 0, 0), (), segment.state.firing)
        place(connection, {}, {add_window(connection, segment, window, note=note): window})
    return len(left)


def _latest_windows(*where: Where, limit: int | None = None, before: int | None = None) -> Query:
    version = reference_versions.c.workflow, reference_versions.c.version.label("reference_version")
    query = select(windows, *segments.c["agent_version", "reference"], *version).select_from(_WINDOWS)
    return newest(query.where(*where), windows.c.id, limit, before)


def windows_with(connection: Connection, numbers: Sequence[int | None]) -> list[AnyRow]:
    return among(connection, _latest_windows(), windows.c.id, filter(None, numbers))


def series(connection: Connection, limit: int, before: int | None, shadow: bool, **labels: Any) -> Rows:
    """Newest first."""
    where = [_LABELS[name] == value for name, value in labels.items() if value is not None]
    query = _latest_windows(windows.c.shadow == shadow, *where, limit=limit, before=before)
    return connection.execute(query).all()


def beside(connection: Connection, number: int, most: int) -> tuple[int | None, list[int]]:
    """The window before this one, and up to `most` after it. A candidate's windows are a separate series."""
    (own,) = windows_with(connection, [number])
    labels = [~windows.c.shadow, *(column == getattr(own, name) for name, column in _LABELS.items())]
    where = [segments.c.id == own.segment] if own.shadow else labels
    alike = select(windows.c.id).select_from(_WINDOWS).where(*where)
    newer = connection.scalars(alike.where(windows.c.id > number).order_by(windows.c.id).limit(most)).all()
    return connection.scalar(newest(alike, windows.c.id, 1, number)), list(newer)


def review(connection: Connection, window: int, verdict: Verdict | None) -> None:
    """The first verdict stays as the record. None removes the reviewed verdict."""
    reviewed = verdict and replace(verdict, worst=(), affected=())
    connection.execute(update(windows).filter_by(id=window).values(reviewed=reviewed))


def paths_in(connection: Connection, window: int) -> list[list[int]]:
    """The steps of each conversation that the window still has."""
    stored = connection.scalars(select(scores.c.score).where(scores.c.window == window))
    return [score.path for score in stored]


def shared_windows(connection: Connection, candidate: Segment, active: int) -> Rows:
    """The present trial's latest windows, paired with the active segment's that overlap, and by how much."""
    latest, other = select(windows.c.id).filter_by(segment=candidate.id, shadow=True), scores.alias()
    numbers = connection.scalars(newest(latest, windows.c.id, WINDOWS_COMPARED)).all()
    both = select(scores.c.window, other.c.window, func.count()).group_by(scores.c.window, other.c.window)
    both = both.join(other, other.c.conversation == scores.c.conversation)
    both = both.where(scores.c.position >= candidate.state.tried_from)
    return connection.execute(both.where(scores.c.window.in_(numbers), other.c.segment == active)).all()


def present_drift(connection: Connection, segment: Segment) -> Where | None:
    """Picks the scores since the segment's latest windows began to drift or were reworded, if they did."""
    # The drift may have begun before a refit, or before the alert was handed over.
    refitted = select(reference_versions.c.id).filter_by(refitted_as=segment.reference)
    references = {segment.reference, *connection.scalars(refitted)}
    fired_at = segment.state.fired_at if segment.state.firing else -1
    alike = listed(connection, workflow=segment.workflow, agent_version=segment.agent_version)
    numbers = [own.id for own in alike if own.reference in references or own.state.fired_at == fired_at]
    recent = connection.execute(_latest_windows(windows.c.segment.in_(numbers), limit=WINDOWS_SEARCHED)).all()
    run = list(takewhile(lambda w: w.alerting or w.verdict.status not in ("ok", "traffic_change"), recent))
    # Small windows count too, but not those from before the change was first seen.
    while run and run[-1].verdict.status == "too_little_data" and not run[-1].alerting:
        run.pop()
    if sum(row.verdict.conversations for row in run[:-1]) >= ENOUGH_CONVERSATIONS:
        run.pop()
    is_since = scores.c.window.in_([row.id for row in run]) | scores.c.window.is_(None)
    return scores.c.segment.in_(numbers) & is_since if run else None
