"""How a candidate reference and the active one judged the same conversations."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from offscript.store.schema import scores, segments, windows

WINDOWS_COMPARED = 50


@dataclass(frozen=True, slots=True)
class Tally:
    # Those that were large enough for a verdict.
    windows: int
    drifted: int
    last_drifted: int | None


@dataclass(frozen=True, slots=True)
class Trial:
    conversations: int
    active: Tally
    candidate: Tally


def trial(connection: Connection, active: int, candidate: int, agent_version: str) -> Trial:
    """Over the candidate's latest windows. Each version cuts its own, so their numbers can differ."""
    own = select(segments.c.id).where(segments.c.agent_version == agent_version)
    latest = select(windows.c.id).where(windows.c.segment.in_(own.where(segments.c.reference == candidate)))
    latest = latest.where(windows.c.shadow).order_by(windows.c.id.desc()).limit(WINDOWS_COMPARED)
    beside = scores.alias()
    both = (
        select(scores.c.window, beside.c.window.label("beside"), func.count().label("size"))
        .join(beside, beside.c.conversation == scores.c.conversation)
        .where(
            scores.c.window.in_(list(connection.scalars(latest))),
            beside.c.segment.in_(own.where(segments.c.reference == active)),
        )
    )
    rows = connection.execute(both.group_by(scores.c.window, beside.c.window)).all()
    return Trial(
        conversations=sum(row.size for row in rows),
        active=_tally(connection, {row.beside for row in rows if row.beside is not None}),
        candidate=_tally(connection, {row.window for row in rows}),
    )


def _tally(connection: Connection, numbers: set[int]) -> Tally:
    query = select(*windows.c["id", "verdict"]).where(windows.c.id.in_(numbers))
    verdicts = {row.id: row.verdict | row.verdict.get("reviewed", {}) for row in connection.execute(query)}
    drifted = [number for number, verdict in verdicts.items() if verdict["drifted"]]
    judged = sum(verdict["status"] != "too_little_data" for verdict in verdicts.values())
    return Tally(judged, len(drifted), max(drifted, default=None))
