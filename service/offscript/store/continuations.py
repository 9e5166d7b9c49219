"""Marks of the conversations without an id that a later call has carried on."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, insert, select

from offscript.store.database import in_chunks, now
from offscript.store.deletions import hash_secret
from offscript.store.schema import continuations
from offscript_consumers.events import digest


def add(connection: Connection, marks: Collection[str]) -> None:
    """Call it under the CONVERSATIONS lock."""
    for chunk in in_chunks(list(_keyed(connection, marks))):
        connection.execute(delete(continuations).where(continuations.c.mark.in_(chunk)))
        time = now(connection)
        connection.execute(insert(continuations), [{"mark": mark, "seen_at": time} for mark in chunk])


def among(connection: Connection, marks: Collection[str]) -> set[str]:
    # Release 0.1 stored them without a key.
    forms = _keyed(connection, marks) | {mark: mark for mark in marks}
    stored = connection.scalars(select(continuations.c.mark).where(continuations.c.mark.in_(forms)))
    return {forms[form] for form in stored}


def _keyed(connection: Connection, marks: Collection[str]) -> dict[str, str]:
    """They outlast the text, which could otherwise be guessed by trying hashes."""
    secret = hash_secret(connection) if marks else b""
    return {digest(mark, secret): mark for mark in marks}
