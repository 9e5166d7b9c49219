"""What people have said of conversations: fine, or wrong."""

from typing import Any, Literal

from sqlalchemy import Connection, delete, insert, inspect, select

from offscript.store.database import now
from offscript.store.schema import aliases, conversation_marks, conversations
from offscript_consumers.errors import NotFound

Mark = Literal["fine", "wrong"]
# The lock for marks on changes, names and matches.
FEEDBACK = "feedback"

_LISTED = select(
    conversation_marks.c.conversation_id,
    *conversations.c["workflow", "agent_version"],
    *conversation_marks.c["mark", "note", "marked_at"],
).select_from(conversation_marks.join(conversations))


def has_feedback(connection: Connection) -> bool:
    """Commands that only read leave an older schema as it is."""
    return inspect(connection).has_table(conversation_marks.name)


def marked_conversations(connection: Connection, workflow: str) -> dict[int, Mark]:
    """By their numbers. As in a selection, those that name no workflow and found no reference count."""
    if not has_feedback(connection):
        return {}
    query = select(*conversation_marks.c["conversation", "mark"]).join(conversations)
    own = (conversations.c.workflow == workflow) | conversations.c.workflow.is_(None)
    return {row.conversation: row.mark for row in connection.execute(query.where(own))}


def put(connection: Connection, number: int, name: str, mark: Mark, note: str) -> None:
    """Call it under the CONVERSATIONS lock."""
    connection.execute(delete(conversation_marks).where(conversation_marks.c.conversation == number))
    row = {"conversation": number, "conversation_id": name, "mark": mark, "note": note}
    connection.execute(insert(conversation_marks).values(**row, marked_at=now(connection)))


def remove(connection: Connection, name: str) -> None:
    """Of the latest marked conversation with this id."""
    marked = conversation_marks.c.conversation
    query = select(marked).join(aliases, aliases.c.conversation == marked).where(aliases.c.name == name)
    if (number := connection.scalar(query.order_by(aliases.c.since.desc()).limit(1))) is None:
        raise NotFound("No conversation with this id has a mark.")
    connection.execute(delete(conversation_marks).where(marked == number))


def of_conversation(connection: Connection, number: int) -> dict[str, Any] | None:
    if not has_feedback(connection):
        return None
    row = connection.execute(_LISTED.where(conversations.c.id == number)).first()
    return None if row is None else row._asdict()


def listed(connection: Connection, workflow: str | None, limit: int | None = None) -> list[dict[str, Any]]:
    """Newest first."""
    if not has_feedback(connection):
        return []
    query = _LISTED if workflow is None else _LISTED.where(conversations.c.workflow == workflow)
    rows = connection.execute(query.order_by(conversation_marks.c.marked_at.desc()).limit(limit))
    return [row._asdict() for row in rows]
