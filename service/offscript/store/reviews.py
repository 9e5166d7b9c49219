"""What a second look at a drifted window reads and writes. Write under the segment's lock."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Row, select, update

from offscript import detector
from offscript.drift.alert import Alert
from offscript.drift.verdict import Verdict
from offscript.store.database import now
from offscript.store.schema import alerts, reference_versions, segments, windows
from offscript.store.windows import Segment


def drifted_segments(connection: Connection, workflow: str) -> list[Segment]:
    """Those of the versions in use that have ever drifted."""
    versions = reference_versions.c
    query = select(*segments.c["id", "reference", "agent_version"]).select_from(
        segments.join(reference_versions).join(alerts)
    )
    query = query.where(
        versions.workflow == workflow,
        versions.active | versions.shadow,
        versions.format == detector.VERSION,
        alerts.c.last_drifted_window.is_not(None),
    )
    return [Segment(r.id, r.reference, workflow, r.agent_version, True) for r in connection.execute(query)]


def last_drifted(connection: Connection, segment: int) -> Row[*tuple[Any, ...]] | None:
    query = select(
        *windows.c["id", "alerting", "verdict"],
        segments.c.reference,
        (alerts.c.last_window == windows.c.id).label("is_latest"),
    ).select_from(windows.join(segments).join(alerts, alerts.c.last_drifted_window == windows.c.id))
    return connection.execute(query.where(alerts.c.segment == segment)).first()


def note(connection: Connection, window: Row[*tuple[Any, ...]], verdict: Verdict | None) -> None:
    """Beside the first verdict, which stays as the record. None takes the second look back."""
    stored = {key: value for key, value in window.verdict.items() if key != "reviewed"}
    if verdict is not None:
        positional = ("conversations", "sequence", "worst", "affected")
        stored["reviewed"] = {key: value for key, value in verdict.as_json().items() if key not in positional}
    connection.execute(update(windows).where(windows.c.id == window.id).values(verdict=stored))


def set_alert(connection: Connection, segment: int, alert: Alert) -> None:
    """An alert that a person ends is not held."""
    values = {**asdict(alert), "fired_at": now(connection) if alert.firing else None}
    connection.execute(update(alerts).where(alerts.c.segment == segment).values(values))
