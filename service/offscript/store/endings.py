"""Why a segment's last alert ended, as its windows and the reference's versions tell it."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, Row, exists, func, select

from offscript.store.schema import alerts, scores, segments, windows
from offscript.store.schema import reference_versions as versions

Cause = Literal["recovered", "marked_fine", "accepted", "rolled_back", "activated", "retired"]


@dataclass(frozen=True, slots=True)
class Ending:
    cause: Cause
    # The last window that drifted while it fired.
    window: int
    at: float | None = None
    # The version of the reference that took over.
    version: int | None = None


def of_last_alert(connection: Connection, workflow: str, version: str, *, is_retired: bool) -> Ending | None:
    """Ask only about a segment that does not alert now."""
    own = select(windows, segments.c.reference, versions.c.version)
    own = own.select_from(windows.join(segments).join(versions)).where(
        versions.c.workflow == workflow, segments.c.agent_version == version, ~windows.c.shadow
    )
    alerting = own.where(windows.c.alerting).order_by(windows.c.id.desc()).limit(1)
    if (last := connection.execute(alerting).first()) is None:
        return None
    drifted = connection.execute(alerting.where(windows.c.verdict["drifted"].as_boolean())).first() or last
    if drifted.verdict.get("reviewed", {}).get("drifted") is False:
        return Ending("marked_fine", drifted.id)

    calm = connection.execute(own.where(windows.c.id > last.id).order_by(windows.c.id).limit(1)).first()
    change = _next_activation(connection, workflow, version, last)
    if calm is not None and (change is None or calm.closed_at < change.activated_at):
        return Ending("recovered", drifted.id, calm.verdict.get("logged_until", calm.ended_at))
    if change is not None:
        return Ending(_cause(change, last.version), drifted.id, change.activated_at, change.version)
    return Ending("retired", drifted.id) if is_retired else None


def _next_activation(connection: Connection, workflow: str, version: str, last: Row[Any]) -> Row[Any] | None:
    """The first since this window that did not take the alert over."""
    # What a version leaves unjudged is closed as a window after the next one has become active.
    scored_at = connection.scalar(select(func.max(scores.c.scored_at)).where(scores.c.window == last.id))
    fired_at = connection.scalar(select(alerts.c.fired_at).where(alerts.c.segment == last.segment))
    query = select(*versions.c["version", "origin", "activated_at"]).where(
        versions.c.workflow == workflow, versions.c.activated_at > (scored_at or last.closed_at)
    )
    if fired_at is not None:
        took_over = exists().where(
            segments.c.reference == versions.c.id,
            segments.c.agent_version == version,
            alerts.c.segment == segments.c.id,
            alerts.c.fired_at == fired_at,
        )
        query = query.where(~took_over)
    return connection.execute(query.order_by(versions.c.activated_at).limit(1)).first()


def _cause(change: Row[Any], alerted_under: int) -> Cause:
    if change.version <= alerted_under:
        return "rolled_back"
    return "accepted" if change.origin.startswith("accepted behaviour") else "activated"
