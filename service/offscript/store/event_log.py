"""Each conversation's events, in order of arrival. A history that calls repeat is stored once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Row, delete, select, update

from offscript.store.bulk import insert_rows
from offscript.store.database import in_chunks
from offscript.store.schema import events
from offscript_consumers.assembly.shared_history import restored, shortened
from offscript_consumers.conversation import Conversation
from offscript_consumers.events import Event


class Entry(NamedTuple):
    key: str
    conversation: int
    late: bool
    event: Event


def append(connection: Connection, entries: Sequence[Entry]) -> None:
    marks: dict[int, set[str]] = defaultdict(set)
    for row in _rows(connection, {entry.conversation for entry in entries if entry.event.history}):
        if mark := Event.from_json(row.body).history_mark:
            marks[row.conversation].add(mark)
    rows = [
        {
            "key": key,
            "conversation": number,
            "timestamp": event.timestamp,
            "late": late,
            "body": (shortened(event, marks[number]) if event.history else event).as_json(),
        }
        for key, number, late, event in entries
    ]
    insert_rows(connection, events, rows)


def read(connection: Connection, numbers: Iterable[int]) -> dict[int, list[Entry]]:
    """Those whose text is kept."""
    rows, found = defaultdict(list), defaultdict(list)
    for row in _rows(connection, numbers):
        rows[row.conversation].append(row)
    for number, own in rows.items():
        whole = restored(Event.from_json(row.body) for row in own)
        found[number] = [Entry(row.key, number, row.late, e) for row, e in zip(own, whole, strict=True)]
    return found


def refile(connection: Connection, entries: Sequence[Entry]) -> None:
    """Give all that `read` gave for a conversation, since one that moves may hold the others' history."""
    for keys in in_chunks([entry.key for entry in entries]):
        connection.execute(delete(events).where(events.c.key.in_(keys)))
    append(connection, entries)


def collapse(connection: Connection, number: int, whole: Conversation) -> None:
    """Put the conversation in place of its events' text. Their keys stay, so a replay still adds nothing."""
    entries, own = read(connection, [number])[number], update(events).where(events.c.conversation == number)
    connection.execute(own.where(~events.c.late).values(body=None))
    refile(connection, [entry for entry in entries if entry.late])
    labels = {
        name: getattr(whole, name) for name in ("workflow", "agent", "agent_version", "handed_to", "metadata")
    }
    for key, _, _, last in [entry for entry in entries if not entry.late][-1:]:
        event = Event(
            whole.conversation_id,
            whole.turns,
            "new",
            (),
            last.timestamp,
            received_at=last.received_at,
            **labels,
        )
        connection.execute(own.where(events.c.key == key).values(body=event.as_json()))


def _rows(connection: Connection, numbers: Iterable[int]) -> list[Row]:  # type: ignore[type-arg]
    query = select(*events.c["key", "conversation", "late", "body"]).where(events.c.body.is_not(None))
    return [
        row
        for chunk in in_chunks(list(numbers))
        for row in connection.execute(query.where(events.c.conversation.in_(chunk)).order_by(events.c.id))
    ]
