"""Event bodies as plain JSON. Release 0.2 hid its new fields in `coarse_time`, and a turn was a pair."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

ROWS_PER_READ = 100


def upgrade() -> None:
    connection, after = op.get_bind(), 0
    events = sa.table("events", sa.column("id", sa.BigInteger), sa.column("body", sa.JSON))
    query = sa.select(events).where(events.c.body.is_not(None)).order_by(events.c.id).limit(ROWS_PER_READ)
    while rows := connection.execute(query.where(events.c.id > after)).all():
        bodies = [{"row": row.id, "body": _plain(row.body)} for row in rows]
        connection.execute(events.update().where(events.c.id == sa.bindparam("row")), bodies)
        after = rows[-1].id


def _plain(body: dict[str, Any]) -> dict[str, Any]:
    hidden = body["coarse_time"] if isinstance(body.get("coarse_time"), dict) else {}
    plain = body | hidden
    for name in body.keys() & {"turns", "history"}:
        details = hidden.get(name, {})
        plain[name] = [
            {"role": role, "text": text, **details.get(str(n), {})}
            for n, (role, text) in enumerate(body[name])
        ]
    return plain
