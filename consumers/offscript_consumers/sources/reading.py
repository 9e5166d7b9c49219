"""Conversations from a finite run of records, with an account of what was left out."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from offscript_consumers.assembly import unnamed
from offscript_consumers.assembly.directory import Directory
from offscript_consumers.assembly.gaps import is_stand_in, stand_in, with_gap
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.assembly.ties import are_backwards
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.decoding import Decoded, decode
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.formats.unknown import add_types
from offscript_consumers.records import Record, Subject

EXAMPLES_KEPT = 10
HELD_BACK = "conversations with rejected records"


@dataclass
class Account:
    records: int = 0
    duplicates: int = 0
    rejected: int = 0
    first_rejects: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    formats: Counter[str] = field(default_factory=Counter)
    unknown_parts: Counter[str] = field(default_factory=Counter)
    # Judged without their rejected turns, these would look like drift. Rules can allow for that.
    held: dict[str, "Timed"] = field(default_factory=dict)

    def is_held(self, conversation: Conversation) -> bool:
        return conversation.gap is not None and conversation.conversation_id in self.held

    def count(self, decoded: Decoded) -> None:
        self.records += 1
        self.skipped.update(decoded.skipped)
        self.formats.update(decoded.formats)
        add_types(self.unknown_parts, decoded.unknown_parts)
        for reject in decoded.rejects:
            self.reject(str(reject))

    def reject(self, description: str) -> None:
        self.rejected += 1
        if len(self.first_rejects) < EXAMPLES_KEPT:
            self.first_rejects.append(description)


class Timed(NamedTuple):
    """With the times of its first and last events: the broker's, else its own, else 0."""

    conversation: Conversation
    first: float
    last: float


def read_conversations(
    records: Iterable[Record], mapping: LogMapping, account: Account, *, holds_back: bool = True
) -> Iterator[Conversation]:
    return (timed.conversation for timed in read_timed(records, mapping, account, holds_back=holds_back))


def read_timed(
    records: Iterable[Record], mapping: LogMapping, account: Account, *, holds_back: bool = True
) -> Iterator[Timed]:
    """Whole conversations come out as they are read, and the others once the input has ended."""
    # With no name, SQLite works in memory and spills to a temporary file, so a log may exceed the memory.
    with closing(sqlite3.connect("")) as database:
        spool = _Spool(database)
        for record in records:
            account.count(decoded := decode(record, mapping))
            for subject in (reject.subject for reject in decoded.rejects):
                spool.add_reject(subject, record)
            for key, event in decoded.keyed_events():
                if not spool.add(key, event):
                    account.duplicates += 1
                elif event.extent == "whole":
                    yield from _assembled([event], spool, account)
        uses: Counter[str] = Counter()
        spool.place()
        backwards = spool.are_ties_backwards()
        for events in spool.conversations():
            is_held = holds_back and any(name in spool.held for event in events for name in event.names)
            for conversation, first, last in _assembled(events, spool, account, backwards):
                # An id that is used again is numbered, so that the output can be sent on.
                uses[name := conversation.conversation_id] += 1
                name += f"#{uses[name]}" if uses[name] > 1 else ""
                timed = Timed(replace(conversation, conversation_id=name), first, last)
                if is_held:
                    account.skipped[HELD_BACK] += 1
                    account.held[name] = timed
                else:
                    yield timed


class _Spool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._directory = database, Directory()
        self.held: set[str] = set()
        self._latest, self._rises, self._falls = 0.0, 0, 0
        database.execute("CREATE TABLE events (key TEXT UNIQUE, body TEXT)")
        database.execute("CREATE TABLE continued (mark TEXT PRIMARY KEY)")

    def add(self, key: str, event: Event) -> bool:
        """False for a duplicate."""
        body = None if event.extent == "whole" else json.dumps(event.as_json())
        if body is None and event.conversation_id is not None:
            # Exports often number their conversations from one, so an id alone makes no duplicate.
            key = digest(replace(event, received_at=0, metadata={}).as_json())
        if event.timestamp is not None:
            self._rises += 0 < self._latest < event.timestamp
            self._falls += event.timestamp < self._latest
            self._latest = event.timestamp
        marks = [(mark,) for mark in unnamed.continued_by(event)]
        self._database.executemany("INSERT OR IGNORE INTO continued VALUES (?)", marks)
        self._directory.note_beginning(event)
        return self._database.execute("INSERT OR IGNORE INTO events VALUES (?, ?)", (key, body)).rowcount > 0

    def add_reject(self, subject: Subject, record: Record) -> None:
        if name := subject.conversation_id:
            self.held |= {name} if subject.holds_back else set()
            body = json.dumps(stand_in(name, subject.timestamp, record.received_at).as_json())
            self._database.execute("INSERT INTO events VALUES (NULL, ?)", (body,))

    def is_continued(self, mark: str | None) -> bool:
        return (
            self._database.execute("SELECT 1 FROM continued WHERE mark = ?", (mark,)).fetchone() is not None
        )

    def are_ties_backwards(self) -> bool | None:
        """None unless the log as a whole runs newest first."""
        read = ([event for event in own if not is_stand_in(event)] for own in self.conversations())
        return are_backwards(read, time_falls=True) if self._falls > self._rises else None

    def place(self) -> None:
        database, directory = self._database, self._directory
        database.execute("CREATE TABLE placed (event INTEGER PRIMARY KEY, conversation INTEGER)")
        stored = database.execute("SELECT rowid, body FROM events WHERE body IS NOT NULL")
        placed = ((row, directory.join(_event(body))) for row, body in stored)
        database.executemany("INSERT INTO placed VALUES (?, ?)", placed)
        database.create_function("merged", 1, directory.current)

    def conversations(self) -> Iterator[list[Event]]:
        rows = self._database.execute(
            "SELECT merged(conversation), body FROM placed JOIN events ON events.rowid = event "
            "ORDER BY 1, event"
        )
        for _, own in groupby(rows, key=lambda row: row[0]):
            yield [_event(body) for _, body in own]


def _event(body: str) -> Event:
    return Event.from_json(json.loads(body))


def _assembled(
    every: list[Event], spool: _Spool, account: Account, backwards: bool | None = None
) -> Iterator[Timed]:
    if not (events := [event for event in every if not is_stand_in(event)]):
        return
    try:
        conversation = assemble(events, backwards=backwards)
    except Unreadable as error:
        account.reject(f"conversation {events[0].names[0]!r}: {error}")
        return
    if len(events) < len(every):
        conversation = with_gap(conversation, every, backwards=backwards)
    if not conversation.turns:
        account.skipped["conversations without turns"] += 1
    elif not spool.is_continued(unnamed.mark_of(events, conversation.turns)):
        times = [time for event in events if (time := event.received_at or event.timestamp)]
        yield Timed(conversation, min(times, default=0), max(times, default=0))
