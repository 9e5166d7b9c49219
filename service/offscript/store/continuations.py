"""Marks of the conversations without an id that a later call has carried on."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, insert, select

from offscript.store.database import in_chunks, now
from offscript.store.schema import continuations


def add(connection: Connection, marks: Collection[str]) -> None:
    """Call it under the CONVERSATIONS lock."""
    for chunk in in_chunks(list(marks)):
        connection.execute(delete(continuations).where(continuations.c.mark.in_(chunk)))
        time = now(connection)
        connection.execute(insert(continuations), [{"mark": mark, "seen_at": time} for mark in chunk])


def among(connection: Connection, marks: Collection[str]) -> set[str]:
    return set(connection.scalars(select(continuations.c.mark).where(continuations.c.mark.in_(marks))))
