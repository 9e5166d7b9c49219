"""Conversations of which somebody knows only a part of the id."""

from sqlalchemy import Connection, select

from offscript.store.schema import aliases


def ids_containing(connection: Connection, part: str, limit: int) -> list[str]:
    """Newest first, whatever the case. An id that was used again counts towards the limit each time."""
    query = select(aliases.c.name).where(aliases.c.name.icontains(part, autoescape=True))
    return list(dict.fromkeys(connection.scalars(query.order_by(aliases.c.conversation.desc()).limit(limit))))
