"""The present state of each segment, as the metrics and the page show it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from offscript.store.database import in_chunks, now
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
    # The window whose changes to show: while alerting, the latest that drifted.
    explaining_window: WindowState | None

    @property
    def status(self) -> str:
        if self.retired:
            return "retired"
        return "no_data" if self.last_window is None else str(self.last_window.verdict["status"])


def segment_states(
    connection: Connection, *, alert_hold_seconds: float, retire_after_seconds: float
) -> list[SegmentState]:
    """One for each workflow and agent version."""
    query = (
        select(
            *reference_versions.c["workflow", "active"],
            *segments.c["agent_version", "scored", "last_scored_at"],
            *alerts.c["firing", "fired_at", "last_window", "last_judged_window", "last_drifted_window"],
        )
        .select_from(segments.join(reference_versions).outerjoin(alerts))
        .order_by(reference_versions.c.workflow, segments.c.agent_version, reference_versions.c.active)
    )
    time, rows = now(connection), connection.execute(query).all()
    newest: dict[str, float] = defaultdict(float)
    for row in rows:
        newest[row.workflow] = max(newest[row.workflow], row.last_scored_at)

    wanted = {window for row in rows if row.active for window in row[-3:] if window is not None}
    columns = windows.c["id", "ended_at", "flowkl_published", "verdict"]
    loaded = {
        row.id: WindowState(*row)
        for ids in in_chunks(list(wanted))
        for row in connection.execute(select(*columns).where(windows.c.id.in_(ids)))
    }

    # The active reference's segment comes last and wins. Until it has one, the labels report no data.
    states = {}
    for row in rows:
        silence = newest[row.workflow] - row.last_scored_at
        if silence > retire_after_seconds + REMEMBERED_SECONDS:
            continue
        retired = silence > retire_after_seconds
        held = row.fired_at is not None and time < row.fired_at + alert_hold_seconds
        shown = loaded if row.active and not retired else {}
        alerting = bool(shown and (row.firing or held))
        states[row.workflow, row.agent_version] = SegmentState(
            workflow=row.workflow,
            agent_version=row.agent_version,
            scored=row.scored if row.active else 0,
            last_scored_at=row.last_scored_at,
            alerting=alerting,
            retired=retired,
            last_window=shown.get(row.last_window),
            last_judged_window=shown.get(row.last_judged_window),
            explaining_window=shown.get(row.last_drifted_window if alerting else row.last_judged_window),
        )
    return list(states.values())
