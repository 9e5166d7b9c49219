"""Move alerts to another version of a reference. Write under the CONVERSATIONS lock, and the segments'."""

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from offscript.store.schema import alerts, segments


def copy_alerts(connection: Connection, earlier: int, later: int, *where: ColumnElement[bool]) -> None:
    """Each goes on pointing at the windows that explain it, until new ones replace them."""
    states = select(alerts).join(segments).where(segments.c.reference == earlier, *where)
    for state in connection.execute(states).all():
        segment = counterpart(connection, state.segment, later)
        connection.execute(delete(alerts).where(alerts.c.segment == segment))
        connection.execute(insert(alerts).values({**state._asdict(), "segment": segment}))


def keep_firing(connection: Connection, earlier: int, later: int, *, but: str) -> None:
    """For every version of the agent but one."""
    if earlier != later:
        copy_alerts(connection, earlier, later, alerts.c.firing, segments.c.agent_version != but)


def counterpart(connection: Connection, segment: int, reference: int) -> int:
    """That reference's segment for the same version of the agent."""
    earlier = connection.execute(select(segments).where(segments.c.id == segment)).one()
    labels = {"reference": reference, "agent_version": earlier.agent_version}
    if (known := connection.scalar(select(segments.c.id).filter_by(**labels))) is not None:
        return int(known)
    created = insert(segments).values(**labels, scored=0, last_scored_at=earlier.last_scored_at)
    return int(connection.execute(created.returning(segments.c.id)).scalar_one())
