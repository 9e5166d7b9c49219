"""Drop the text of conversations that need it no longer. Call these under the CONVERSATIONS lock."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from offscript.store.database import in_chunks, now
from offscript.store.schema import conversations, events, rejects
from offscript_consumers.conversation import MODEL, TRACE_ID, Conversation, Turn
from offscript_consumers.events import Event

NOT_KEPT = "[not kept]"
# A conversation waits this long for a reference, or for its first turn, before its text goes all the same.
WAITING_SECONDS = 24 * 3600
# How a reject's detail quotes its record. One word stays if it is a role or a field, which the fix needs.
_QUOTED = re.compile(
    r"""(?P<name>(?:(?<=the role )|(?<=[({])|(?<=', )|(?<=: user, )|(?<=speech in ))"""
    r"""'[A-Za-z_@$][\w.-]{0,30}')"""
    r"""|^.*(?= is not an object)|(?<=, not ).*"""
    r"""|(?<!\w)(?P<quote>['"]).*?(?:(?<!\\)(?P=quote)|\.\.\.(?!['"])|$)""",
    re.DOTALL,
)


def without_quotes(detail: str) -> str:
    return _QUOTED.sub(lambda found: found["name"] or NOT_KEPT, detail)


def without_text(conversation: Conversation) -> Conversation:
    """Metadata can name a person as text can, so only what is known not to stays."""
    turns = tuple(Turn(turn.role, NOT_KEPT) for turn in conversation.turns)
    metadata = {key: value for key, value in conversation.metadata.items() if key in (TRACE_ID, MODEL)}
    return replace(conversation, turns=turns, metadata=metadata)


def drop_from_events(connection: Connection, numbers: Sequence[int]) -> None:
    """The keys stay, so that a replay still adds nothing."""
    connection.execute(update(events).where(events.c.conversation.in_(numbers)).values(body=None))
    connection.execute(update(conversations).where(conversations.c.id.in_(numbers)).values(has_text=False))


def drop_from_late_events(connection: Connection, numbers: Sequence[int]) -> None:
    for chunk in in_chunks(numbers):
        late = update(events).where(
            events.c.conversation.in_(chunk), events.c.late, events.c.body.is_not(None)
        )
        connection.execute(late.values(body=None))


def drop_results(connection: Connection, numbers: Sequence[int]) -> None:
    """Of conversations without turns. They keep their events, but may have no id to be deleted by."""
    if not numbers:
        return
    query = select(*events.c["id", "body"]).where(
        events.c.conversation.in_(numbers), events.c.body.is_not(None)
    )
    for row in connection.execute(query).all():
        if (event := Event.from_json(row.body)).results:
            own = update(events).where(events.c.id == row.id)
            connection.execute(own.values(body=event.without_details().as_json()))


def drop_earlier(connection: Connection, after: int, limit: int) -> int | None:
    """Of conversations that still have text, though they are closed. Returns where to go on, if anywhere."""
    status, is_recent = conversations.c.status, conversations.c.created_at > now(connection) - WAITING_SECONDS
    query = select(*conversations.c["id", "assembled"]).where(
        conversations.c.id > after,
        conversations.c.has_text,
        status.not_in(("open", "held")),
        ~(status.in_(("unmatched", "empty")) & is_recent),
    )
    rows = connection.execute(query.order_by(conversations.c.id).limit(limit)).all()
    if not rows:
        # The scorer checks the rules on these, and then drops their text.
        connection.execute(
            update(conversations).where(status == "held", conversations.c.has_text).values(status="open")
        )
        connection.execute(update(rejects).where(rejects.c.excerpt != NOT_KEPT).values(excerpt=NOT_KEPT))
        for number, detail in connection.execute(select(*rejects.c["id", "detail"])).all():
            if (bare := without_quotes(detail)) != detail:
                connection.execute(update(rejects).where(rejects.c.id == number).values(detail=bare))
        return None
    blanked = [{"number": row.id, "assembled": _blank(row.assembled)} for row in rows]
    connection.execute(update(conversations).where(conversations.c.id == bindparam("number")), blanked)
    drop_from_events(connection, [row.id for row in rows])
    return int(rows[-1].id)


def _blank(assembled: dict[str, Any] | None) -> dict[str, Any] | None:
    return assembled and without_text(Conversation.from_json(assembled)).as_json()
