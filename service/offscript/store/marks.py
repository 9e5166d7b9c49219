"""What people have said of conversations: fine, or wrong."""

from typing import Literal

from sqlalchemy import Connection, inspect, select

from offscript.store.schema import conversation_marks, conversations

Mark = Literal["fine", "wrong"]


def has_feedback(connection: Connection) -> bool:
    """Commands that only read leave an older schema as it is."""
    return inspect(connection).has_table(conversation_marks.name)


def marked_conversations(connection: Connection, workflow: str) -> dict[int, Mark]:
    """By their numbers."""
    if not has_feedback(connection):
        return {}
    query = select(*conversation_marks.c["conversation", "mark"]).join(conversations)
    return {
        row.conversation: row.mark
        for row in connection.execute(query.where(conversations.c.workflow == workflow))
    }
