"""Hand a reference version's work over to its refit. Write under the CONVERSATIONS lock."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, exists, select, update

from offscript import detector
from offscript.store import references, trail
from offscript.store.database import now
from offscript.store.handover import copy_alerts, counterpart
from offscript.store.schema import conversations, scores, segments
from offscript.store.schema import reference_versions as versions
from offscript.store.scores import Scored, as_row


def outdated(connection: Connection) -> list[Row[Any]]:
    """The versions of an earlier detector that are in use, or have scores without a window."""
    waiting = exists().where(
        segments.c.reference == versions.c.id, scores.c.segment == segments.c.id, scores.c.window.is_(None)
    )
    query = select(*versions.c["id", "workflow", "version", "active", "shadow"]).where(
        versions.c.format < detector.VERSION, versions.c.active | versions.c.shadow | waiting
    )
    return list(connection.execute(query.order_by(versions.c.id)))


def refit_of(connection: Connection, reference: int) -> int | None:
    refit = versions.alias()
    query = select(refit.c.id).where(versions.c.id == reference, refit.c.id == versions.c.refitted_as)
    usable = query.where(refit.c.format == detector.VERSION, refit.c.file.is_not(None))
    number: int | None = connection.scalar(usable)
    return number


def segments_of(connection: Connection, reference: int) -> list[int]:
    return list(connection.scalars(select(segments.c.id).where(segments.c.reference == reference)))


def hand_over(connection: Connection, earlier: int, refit: int) -> None:
    """The refit takes the earlier version's use, its way back and its alerts, and so changes no alert."""
    own = update(versions).where(versions.c.id == earlier)
    connection.execute(own.values(refitted_as=refit))
    row = connection.execute(
        select(*versions.c["workflow", "active", "shadow"]).where(versions.c.id == earlier)
    ).one()
    if not (row.active or row.shadow):
        return
    use: dict[str, Any] = {"shadow": True}
    if row.active:
        use = {"active": True, "shadow": False, "activated_at": now(connection)}
        trail.save(connection, row.workflow, [refit, *trail.of(connection, row.workflow)])
    connection.execute(own.values(active=False, shadow=False))
    # It may be the active version already, if the earlier one was made a candidate beside it.
    if connection.execute(
        update(versions).where(versions.c.id == refit, ~versions.c.active).values(use)
    ).rowcount:
        references.forget_alerts(connection, refit)
        copy_alerts(connection, earlier, refit)


def pending_with_text(connection: Connection, segment: int, limit: int) -> list[Row[Any]]:
    query = select(*scores.c["id", "conversation", "finished_at", "shadow"], conversations.c.assembled)
    query = query.join(conversations).where(
        scores.c.segment == segment, scores.c.window.is_(None), conversations.c.has_text
    )
    return list(connection.execute(query.order_by(scores.c.finished_at).limit(limit)))


def replace_scores(connection: Connection, segment: int, refit: int, again: Sequence[Scored]) -> None:
    """Call it under the segment's lock too. A conversation still has one score, and is counted once."""
    moved = {"segment": counterpart(connection, segment, refit), "scored_at": now(connection)}
    pending = update(scores).where(scores.c.segment == segment, scores.c.window.is_(None))
    for scored in again:
        own = pending.where(scores.c.conversation == scored.conversation)
        connection.execute(own.values(as_row(scored) | moved))
