"""How many parts of messages were not understood, by type."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, insert, select, update

from offscript.store.database import now
from offscript.store.schema import unknown_parts
from offscript_consumers.formats.fields import storable
from offscript_consumers.formats.unknown import bounded_type
from offscript_consumers.records import Record


def count(connection: Connection, found: Sequence[tuple[Record, Counter[str]]]) -> Counter[str]:
    """Returns what it added. Call it under the CONVERSATIONS lock."""
    added: Counter[str] = Counter()
    if not any(counts for _, counts in found):
        return added
    stored = set(connection.scalars(select(unknown_parts.c.type)))
    known, latest = set(stored), {}
    for record, counts in found:
        for given, parts in counts.items():
            known.add(name := bounded_type(given, known))
            added[name] += parts
            latest[name] = record
    time = now(connection)
    for name, parts in added.items():
        values = {"last_at": time, "position": storable(str(latest[name].position))}
        if name in stored:
            own = update(unknown_parts).where(unknown_parts.c.type == name)
            connection.execute(own.values(parts=unknown_parts.c.parts + parts, **values))
        else:
            connection.execute(insert(unknown_parts).values(type=name, parts=parts, first_at=time, **values))
    return added


def tallies(connection: Connection) -> list[dict[str, Any]]:
    query = select(unknown_parts).order_by(unknown_parts.c.parts.desc(), unknown_parts.c.type)
    return [row._asdict() for row in connection.execute(query)]
