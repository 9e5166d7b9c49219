"""The present state of each segment, as the metrics and the page show it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from offscript.store.database import now
from offscript.store.schema import alerts, reference_versions, segments, windows
from offscript.store.scores import REMEMBERED_SECONDS


@dataclass(frozen=True, slots=True)
class WindowState:
    id: int
    ended_at: float
    flowkl_published: float | None
    verdict: dict[str, Any]


@dataclass(frozen=True, slots=True)
class SegmentState:
    workflow: str
    agent_version: str
    scored: int
    last_scored_at: float
    alerting: bool
    # It has stopped sending while another version of its workflow goes on.
    retired: bool
    last_window: WindowState | None
    last_judged_window: WindowState | None

    @property
    def status(self) -> str:
        if self.retired:
            return "retired"
        return "no_data" if self.last_window is None else str(self.last_window.verdict["status"])


def segment_states(
    connection: Connection, *, alert_hold_seconds: float, retire_after_seconds: float
) -> list[SegmentState]:
    """One for each workflow and agent version."""
    last, judged = windows.alias(), windows.alias()
    columns = ("id", "ended_at", "flowkl_published", "verdict")
    query = (
        select(
            *last.c[columns],
            *judged.c[columns],
            *reference_versions.c["workflow", "active"],
            *segments.c["agent_version", "scored", "last_scored_at"],
            *alerts.c["firing", "fired_at"],
        )
        .select_from(segments.join(reference_versions).outerjoin(alerts))
        .outerjoin(last, last.c.id == alerts.c.last_window)
        .outerjoin(judged, judged.c.id == alerts.c.last_judged_window)
        .order_by(reference_versions.c.workflow, segments.c.agent_version, reference_versions.c.active)
    )
    time, rows = now(connection), connection.execute(query).all()
    newest: dict[str, float] = defaultdict(float)
    for row in rows:
        newest[row.workflow] = max(newest[row.workflow], row.last_scored_at)

    # The active reference's segment comes last and wins. Until it has one, the labels report no data.
    states = {}
    for row in rows:
        silence = newest[row.workflow] - row.last_scored_at
        if silence > retire_after_seconds + REMEMBERED_SECONDS:
            continue
        retired = silence > retire_after_seconds
        held = row.fired_at is not None and time < row.fired_at + alert_hold_seconds
        current = row.active and not retired
        states[row.workflow, row.agent_version] = SegmentState(
            workflow=row.workflow,
            agent_version=row.agent_version,
            scored=row.scored if row.active else 0,
            last_scored_at=row.last_scored_at,
            alerting=current and bool(row.firing or held),
            retired=retired,
            last_window=WindowState(*row[:4]) if current and row[0] is not None else None,
            last_judged_window=WindowState(*row[4:8]) if current and row[4] is not None else None,
        )
    return list(states.values())
