"""Delete a conversation, and remember enough to refuse it if it is sent again."""

import json
import re
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, delete, insert, or_, select, update

from offscript.store.database import in_chunks, now
from offscript.store.schema import aliases, conversations, deletions, installation, rejects
from offscript.store.texts import NOT_KEPT
from offscript_consumers.events import digest
from offscript_consumers.masking import mask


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
    for chunk in in_chunks(list(names)):
        connection.execute(delete(rejects).where(rejects.c.conversation_id.in_(chunk)))
    _forget_quotes(connection, name)
    return len(set(numbers))


def _forget_quotes(connection: Connection, name: str) -> None:
    """From rejects that could not be told to be its own. Masking may have hidden the id, so others go too."""
    forms = {name, json.dumps(name)[1:-1], mask(name)}
    quoting = or_(*(rejects.c.excerpt.contains(form, autoescape=True) for form in forms))
    query = select(*rejects.c["id", "excerpt"]).where(rejects.c.conversation_id.is_(None), quoting)
    word = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, forms))})(?![\w-])")
    for chunk in in_chunks([row.id for row in connection.execute(query) if word.search(row.excerpt)]):
        connection.execute(update(rejects).where(rejects.c.id.in_(chunk)).values(excerpt=NOT_KEPT))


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
