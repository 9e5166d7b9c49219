"""Delete a conversation, and remember enough to refuse it if it is sent again."""

import json
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, delete, insert, select

from offscript.store.database import in_chunks, now
from offscript.store.schema import aliases, conversations, deletions, installation, rejects
from offscript_consumers.events import digest


def hash_secret(connection: Connection) -> bytes:
    return bytes(connection.execute(select(installation.c.hash_secret)).scalar_one())


def delete_conversation(connection: Connection, name: str) -> int:
    """How many conversations had this id. Call it under the CONVERSATIONS lock."""
    numbers = connection.scalars(select(aliases.c.conversation).where(aliases.c.name == name)).all()
    # An id that is unknown may still be waiting on the topic.
    names = {name, *connection.scalars(select(aliases.c.name).where(aliases.c.conversation.in_(numbers)))}
    time = now(connection)
    for marks in in_chunks(list(_marks(connection, names))):
        connection.execute(delete(deletions).where(deletions.c.mark.in_(marks)))
        connection.execute(insert(deletions), [{"mark": mark, "deleted_at": time} for mark in marks])
    connection.execute(delete(conversations).where(conversations.c.id.in_(numbers)))
    connection.execute(delete(rejects).where(rejects.c.source.in_([f"conversation {n}" for n in names])))
    for quoted in {json.dumps(name), json.dumps(name, ensure_ascii=False)}:
        connection.execute(delete(rejects).where(rejects.c.excerpt.contains(quoted, autoescape=True)))
    return len(set(numbers))


def deleted_among(connection: Connection, names: Collection[str]) -> set[str]:
    if connection.scalar(select(deletions.c.mark).limit(1)) is None:
        return set()
    marks = _marks(connection, names)
    return {
        marks[mark]
        for chunk in in_chunks(list(marks))
        for mark in connection.scalars(select(deletions.c.mark).where(deletions.c.mark.in_(chunk)))
    }


def _marks(connection: Connection, names: Iterable[str]) -> dict[str, str]:
    """An id may itself be personal data, so only a keyed hash of it stays."""
    secret = hash_secret(connection)
    return {digest(["deleted", name], secret): name for name in names}
