"""The versions of the agent that the database holds, and their conversations."""

from sqlalchemy import ColumnElement, Connection, func, select

from offscript.store.schema import conversations
from offscript_consumers.conversation import NO_VERSION, Conversation

_VERSION = func.coalesce(conversations.c.agent_version, NO_VERSION).label("version")
# Stands for conversations that name no workflow and took no reference.
NO_WORKFLOW = "default"
_WORKFLOW = func.coalesce(conversations.c.workflow, NO_WORKFLOW).label("name")
_IS_CLOSED: ColumnElement[bool] = conversations.c.status.in_(("scored", "unmatched"))


def by_workflow(connection: Connection) -> dict[str, list[str]]:
    """Each workflow's versions, in the order in which they first came."""
    named = select(_WORKFLOW, _VERSION, conversations.c.id).where(_IS_CLOSED).subquery()
    query = select(*named.c["name", "version"]).group_by(*named.c["name", "version"])
    found: dict[str, list[str]] = {}
    for workflow, version in connection.execute(query.order_by(func.min(named.c.id))):
        found.setdefault(workflow, []).append(version)
    return found


def latest(connection: Connection, workflow: str, version: str, most: int) -> list[Conversation]:
    """Of those that still have their text."""
    query = select(conversations.c.assembled).where(
        _IS_CLOSED, conversations.c.has_text, _WORKFLOW.in_([workflow]), _VERSION.in_([version])
    )
    stored = connection.scalars(query.order_by(conversations.c.id.desc()).limit(most))
    return [Conversation.from_json(data) for data in stored][::-1]
