"""Delete a conversation, or only its text. Write under the CONVERSATIONS lock."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from sqlalchemy import Connection, delete, or_, select, update

from offscript.store.database import among, insert_rows, now, stored_among, update_rows
from offscript.store.schema import aliases, conversations, deletions, events, installation, rejects
from offscript_consumers.conversation import MODEL, TRACE_ID, Conversation, Turn
from offscript_consumers.events import Event, digest
from offscript_consumers.masking import mask

NOT_KEPT = "[not kept]"
# A conversation waits this long for a reference, or for its first turn, before its text goes all the same.
WAITING_SECONDS = 24 * 3600
# How a reject's detail quotes its record. A quoted role or field name stays, because the fix needs it.
_QUOTED = re.compile(
    r"""(?P<name>(?:(?<=the role )|(?<=[({])|(?<=', )|(?<=: user, )|(?<=speech in ))"""
    r"""'[A-Za-z_@$][\w.-]{0,30}')"""
    r"""|^.*(?= is not an object)|(?<=, not ).*"""
    r"""|(?<!\w)(?P<quote>['"]).*?(?:(?<!\\)(?P=quote)|\.\.\.(?!['"])|$)""",
    re.DOTALL,
)


def hash_secret(connection: Connection) -> bytes:
    return bytes(connection.execute(select(installation.c.hash_secret)).scalar_one())


def delete_conversation(connection: Connection, name: str) -> int:
    """How many conversations had this id. Its hash stays, so that a replay is refused."""
    numbers = set(connection.scalars(select(aliases.c.conversation).where(aliases.c.name == name)))
    # An id that is unknown may still be waiting on the topic.
    names = {name, *connection.scalars(select(aliases.c.name).where(aliases.c.conversation.in_(numbers)))}
    marks, time = _marks(connection, names), now(connection)
    among(connection, delete(deletions), deletions.c.mark, marks)
    insert_rows(connection, deletions, [{"mark": mark, "deleted_at": time} for mark in marks])
    among(connection, delete(conversations), conversations.c.id, numbers)
    among(connection, delete(rejects), rejects.c.source, [f"conversation {name}" for name in names])
    among(connection, delete(rejects), rejects.c.conversation_id, names)
    _drop_excerpts_quoting(connection, name)
    return len(numbers)


def _drop_excerpts_quoting(connection: Connection, name: str) -> None:
    """In rejects that name no conversation. If masking hid the id, other people's excerpts go too."""
    forms = {name, json.dumps(name)[1:-1], mask(name)}
    quoting = or_(*(rejects.c.excerpt.contains(form, autoescape=True) for form in forms))
    query = select(*rejects.c["id", "excerpt"]).where(rejects.c.conversation_id.is_(None), quoting)
    word = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, forms))})(?![\w-])")
    found = [row.id for row in connection.execute(query) if word.search(row.excerpt)]
    among(connection, update(rejects).values(excerpt=NOT_KEPT), rejects.c.id, found)


def deleted_among(connection: Connection, names: Collection[str]) -> set[str]:
    if connection.scalar(select(deletions.c.mark).limit(1)) is None:
        return set()
    marks = _marks(connection, names)
    return {marks[mark] for mark in stored_among(connection, deletions.c.mark, marks)}


def _marks(connection: Connection, names: Iterable[str]) -> dict[str, str]:
    """An id may itself be personal data, so only a keyed hash of it stays."""
    secret = hash_secret(connection)
    return {digest(["deleted", name], secret): name for name in names}


def without_quotes(detail: str) -> str:
    return _QUOTED.sub(lambda found: found["name"] or NOT_KEPT, detail)


def without_text(conversation: Conversation) -> Conversation:
    """Metadata can name a person as text can, so only the trace id and the model stay."""
    turns = tuple(Turn(turn.role, NOT_KEPT) for turn in conversation.turns)
    metadata = {key: value for key, value in conversation.metadata.items() if key in (TRACE_ID, MODEL)}
    return replace(conversation, turns=turns, metadata=metadata)


def drop_text(connection: Connection, numbers: Sequence[int]) -> None:
    """The events' keys stay, so that a replay still adds nothing."""
    among(connection, update(events).values(body=None), events.c.conversation, numbers)
    among(connection, update(conversations).values(has_text=False), conversations.c.id, numbers)


def drop_results(connection: Connection, numbers: Sequence[int]) -> None:
    """A conversation without turns keeps its events, but may have no id by which to delete tools' results."""
    query = select(*events.c["id", "body"]).where(events.c.body.is_not(None))
    for number, body in among(connection, query, events.c.conversation, numbers):
        if (event := Event.from_json(body)).results:
            update_rows(connection, events, {number: {"body": event.without_details().as_json()}})


def drop_old_text(connection: Connection, after: int, limit: int) -> int | None:
    """Drop the text that closed conversations and rejects still have. Returns the next `after`, if any."""
    status, is_recent = conversations.c.status, conversations.c.created_at > now(connection) - WAITING_SECONDS
    is_waiting = status.in_(("open", "held")) | (status.in_(("unmatched", "empty")) & is_recent)
    query = select(*conversations.c["id", "assembled"]).where(conversations.c.has_text, ~is_waiting)
    query = query.where(conversations.c.id > after)
    if rows := connection.execute(query.order_by(conversations.c.id).limit(limit)).all():
        blanked = {n: data and without_text(Conversation.from_json(data)).as_json() for n, data in rows}
        update_rows(connection, conversations, {n: {"assembled": data} for n, data in blanked.items()})
        drop_text(connection, [row.id for row in rows])
        return int(rows[-1].id)
    # The scorer checks the rules on held conversations, and then drops their text.
    held = update(conversations).where(status == "held", conversations.c.has_text)
    connection.execute(held.values(status="open"))
    connection.execute(update(rejects).where(rejects.c.excerpt != NOT_KEPT).values(excerpt=NOT_KEPT))
    for number, detail in connection.execute(select(*rejects.c["id", "detail"])).all():
        if (bare := without_quotes(detail)) != detail:
            connection.execute(update(rejects).where(rejects.c.id == number).values(detail=bare))
    return None
