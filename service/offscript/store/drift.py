"""The present state of each segment, as the metrics and the page show it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from offscript.store.database import in_chunks, now
from offscript.store.schema import alerts, reference_versions, segments, windows
from offscript.store.scores import REMEMBERED_SECONDS
from offscript.store.version_feedback import feedback_on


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
    # It describes the candidate reference, whose alert pages nobody.
    shadow: bool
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
    """One for each workflow and agent version, and another where a candidate runs."""
    query = (
        select(
            *reference_versions.c["workflow", "active", "shadow"],
            *segments.c["agent_version", "scored", "last_scored_at"],
            *alerts.c["firing", "fired_at", "last_window", "last_judged_window", "last_drifted_window"],
        )
        .select_from(segments.join(reference_versions).outerjoin(alerts))
        .order_by(reference_versions.c.workflow, segments.c.agent_version, reference_versions.c.active)
    )
    time, rows = now(connection), connection.execute(query).all()
    newest: dict[str, float] = defaultdict(float)
    last_seen: dict[tuple[str, str], float] = defaultdict(float)
    scored: Counter[tuple[str, str]] = Counter()
    for row in rows:
        labels = row.workflow, row.agent_version
        newest[row.workflow] = max(newest[row.workflow], row.last_scored_at)
        last_seen[labels] = max(last_seen[labels], row.last_scored_at)
        scored[labels] += row.scored

    wanted = {w for row in rows if row.active or row.shadow for w in row[-3:] if w is not None}
    loaded = _window_states(connection, list(wanted))

    # The active reference's segment comes last and wins. Until it has one, the labels report no data.
    states = {}
    for row in rows:
        silence = newest[row.workflow] - last_seen[row.workflow, row.agent_version]
        if silence > retire_after_seconds + REMEMBERED_SECONDS:
            continue
        retired = silence > retire_after_seconds
        held = row.fired_at is not None and time < row.fired_at + alert_hold_seconds
        shown = loaded if (row.active or row.shadow) and not retired else {}
        alerting = bool(shown and (row.firing or held))
        states[row.workflow, row.agent_version, row.shadow] = SegmentState(
            workflow=row.workflow,
            agent_version=row.agent_version,
            shadow=row.shadow,
            scored=scored[row.workflow, row.agent_version],
            last_scored_at=last_seen[row.workflow, row.agent_version],
            alerting=alerting,
            retired=retired,
            last_window=shown.get(row.last_window),
            last_judged_window=shown.get(row.last_judged_window),
            explaining_window=shown.get(row.last_drifted_window if alerting else row.last_judged_window),
        )
    return list(states.values())


def _window_states(connection: Connection, numbers: list[int]) -> dict[int, WindowState]:
    """As they stand now: with the steps' names, and as tested again since a change was marked fine."""
    query = select(*windows.c["id", "ended_at", "flowkl_published", "verdict"], segments.c.reference)
    query = query.select_from(windows.join(segments))
    rows = [r for ids in in_chunks(numbers) for r in connection.execute(query.where(windows.c.id.in_(ids)))]
    feedback = {number: feedback_on(connection, number) for number in {row.reference for row in rows}}
    states = {}
    for row in rows:
        verdict = row.verdict | row.verdict.get("reviewed", {})
        verdict["changes"] = feedback[row.reference].shown(verdict["changes"])
        states[row.id] = WindowState(row.id, row.ended_at, row.flowkl_published, verdict)
    return states
