"""Conversations from a finite run of records, and counts of what was left out."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from sqlite3 import Connection, connect
from typing import Any, NamedTuple

import msgspec

from offscript_consumers.assembly.directory import Directory, continued_by
from offscript_consumers.assembly.merging import are_backwards, assemble
from offscript_consumers.assembly.visits import Lost, Patience, as_visit, split_visits, visit_mark
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event, Record, digest
from offscript_consumers.formats.decoding import Decoded, decode
from offscript_consumers.formats.found import bounded_type
from offscript_consumers.formats.mapping import LogMapping

EXAMPLES_KEPT = 10
HELD_BACK = "conversations with rejected records"
PATIENCE = Patience()
# An event has its conversation's number, or if it is a whole conversation, the id in `whole_of`.
_TABLES = """
CREATE TABLE events (key TEXT UNIQUE, body TEXT, conversation INTEGER, whole_of TEXT);
CREATE INDEX wholes ON events (whole_of) WHERE whole_of IS NOT NULL;
CREATE TABLE continued (mark TEXT PRIMARY KEY);
"""
_IS_CONTINUED = "SELECT 1 FROM continued WHERE mark = ?"


class Timed(NamedTuple):
    """A conversation with the times of its first and last events: the broker's, else the log's, else 0."""

    conversation: Conversation
    first: float
    last: float


@dataclass
class Account:
    records: int = 0
    duplicates: int = 0
    rejected: int = 0
    first_rejects: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    formats: Counter[str] = field(default_factory=Counter)
    unknown_parts: Counter[str] = field(default_factory=Counter)
    # Without their rejected turns, these would look like drift. Rules can allow for that.
    held: dict[tuple[str, tuple[Turn, ...]], Timed] = field(default_factory=dict)

    def is_held(self, read: Conversation) -> bool:
        return read.gap is not None and (read.conversation_id, read.turns) in self.held

    def count(self, decoded: Decoded) -> None:
        self.records += 1
        self.skipped.update(decoded.skipped)
        self.formats.update(decoded.formats)
        for name, count in decoded.unknown_parts.items():
            self.unknown_parts[bounded_type(name, self.unknown_parts)] += count
        for reject in decoded.rejects:
            self.reject(str(reject))

    def reject(self, description: str) -> None:
        self.rejected += 1
        if len(self.first_rejects) < EXAMPLES_KEPT:
            self.first_rejects.append(description)


def read_conversations(
    records: Iterable[Record], mapping: LogMapping, account: Account, **options: Any
) -> Iterator[Conversation]:
    """Takes the options of `read_timed`."""
    return (timed.conversation for timed in read_timed(records, mapping, account, **options))


def read_timed(
    records: Iterable[Record],
    mapping: LogMapping,
    account: Account,
    *,
    holds_back: bool = True,
    patience: Patience = PATIENCE,
) -> Iterator[Timed]:
    """Whole conversations come out as they are read, and the others once the input has ended."""
    # With no name, SQLite works in memory and spills to a temporary file, so a log may exceed the memory.
    with closing(connect("")) as database:
        spool = _Spool(database, account, patience, holds_back)
        for rank, record in enumerate(records):
            yield from spool.add(decode(record, mapping, rank=rank), rank)
        yield from spool.drain()


class _Spool:
    def __init__(self, database: Connection, account: Account, patience: Patience, holds_back: bool) -> None:
        self._database, self._account, self._directory = database, account, Directory()
        self._patience, self._holds_back = patience, holds_back
        self._lost: dict[str, list[Lost]] = defaultdict(list)
        self._latest, self._rises, self._falls = 0.0, 0, 0
        self._backwards: bool | None = None
        database.executescript(_TABLES)
        database.create_function("merged", 1, self._directory.current)

    def add(self, decoded: Decoded, rank: int) -> Iterator[Timed]:
        self._account.count(decoded)
        for subject in (reject.subject for reject in decoded.rejects):
            if subject.conversation_id:
                lost = Lost(subject.timestamp, decoded.record.received_at, rank, subject.holds_back)
                self._lost[subject.conversation_id].append(lost)
        for key, event in decoded.keyed_events():
            if event.timestamp is not None:
                self._rises += 0 < self._latest < event.timestamp
                self._falls += event.timestamp < self._latest
                self._latest = event.timestamp
            if event.extent == "whole":
                yield from self._add_whole(key, event)
            elif self._insert(key, event, self._directory.join(event)):
                marks = [(mark,) for mark in continued_by(event)]
                self._database.executemany("INSERT OR IGNORE INTO continued VALUES (?)", marks)

    def drain(self) -> Iterator[Timed]:
        if self._falls > self._rises:
            self._backwards = are_backwards(self._groups(), time_falls=True)
        for events in self._groups():
            name = next((event.conversation_id for event in events if event.conversation_id), None)
            sessions = 0
            events += self._wholes(name)
            visits = [[events[n] for n in visit] for visit in split_visits(events, self._patience, b"")]
            for earlier, visit in pairwise([[], *visits]):
                # Rasa begins a new session under the same id, and the output numbers those.
                sessions += any(e.has_turns for e in visit) and (not sessions or any(e.begins for e in visit))
                if any(event.extent == "whole" for event in visit):
                    self._account.duplicates += sum(e.has_turns and e.extent != "whole" for e in visit)
                else:
                    yield from self._assembled(visit, earlier, f"{name}#{sessions}" if sessions > 1 else name)

    def _add_whole(self, key: str, event: Event) -> Iterator[Timed]:
        if (name := event.conversation_id) is not None:
            # Exports often number their conversations from one, so an id alone makes no duplicate.
            key = digest(msgspec.structs.replace(event, received_at=0, rank=0, metadata={}).as_json())
        latest = self._wholes(name, limit=1)
        if self._insert(key, event, whole_of=name):
            is_next_visit = latest and split_visits([*latest, event], self._patience, b"") == [[0], [1]]
            yield from self._assembled([event], latest if is_next_visit else [], name)

    def _insert(self, key: str, event: Event, number: int | None = None, whole_of: str | None = None) -> bool:
        row = key, json.dumps(event.as_json()) if number or whole_of else None, number, whole_of
        is_new = self._database.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", row).rowcount > 0
        self._account.duplicates += not is_new
        return is_new

    def _wholes(self, name: str | None, limit: int = -1) -> list[Event]:
        query = "SELECT body FROM events WHERE whole_of = ? ORDER BY rowid DESC LIMIT ?"
        return [Event.from_json(json.loads(body)) for (body,) in self._database.execute(query, (name, limit))]

    def _groups(self) -> Iterator[list[Event]]:
        query = "SELECT merged(conversation), body FROM events WHERE conversation ORDER BY 1, rowid"
        for _, rows in groupby(self._database.execute(query), key=lambda row: row[0]):
            yield [Event.from_json(json.loads(body)) for _, body in rows]

    def _assembled(self, events: list[Event], earlier: list[Event], label: str | None) -> Iterator[Timed]:
        """One visit, unless it is left out. `earlier` has the events of the visit before it."""
        try:
            whole = assemble(events, backwards=self._backwards)
        except Unreadable as error:
            self._account.reject(f"conversation {events[0].names[0]!r}: {error}")
            return
        names = {name for event in events for name in event.names}
        lost = [record for name in sorted(names) for record in self._lost.get(name, ())]
        mark = visit_mark(earlier, b"") if earlier else None
        visit = as_visit(whole, events, lost, mark, self._patience, b"", backwards=self._backwards)
        conversation = replace(visit.conversation, conversation_id=label or whole.conversation_id)
        times = [time for event in events if (time := event.received_at or event.timestamp)]
        timed = Timed(conversation, min(times, default=0), max(times, default=0))
        if not conversation.turns:
            # The other events are copies of calls that an MCP session has.
            if own := [event for event in events if not (event.observer and event.auxiliary)]:
                self._account.skipped[f"conversations without turns ({_why_empty(own)})"] += 1
        elif visit.is_held and self._holds_back:
            self._account.skipped[HELD_BACK] += 1
            self._account.held[conversation.conversation_id, conversation.turns] = timed
        elif not self._database.execute(_IS_CONTINUED, [visit.call_mark]).fetchone():
            yield timed


def _why_empty(events: list[Event]) -> str:
    if any(event.observer for event in events):
        return "only tools' spans, which need gen_ai.conversation.id, session.id or mcp.session.id"
    if any(event.results for event in events):
        return "only tools' results, without their calls"
    if any(event.has_turns for event in events):
        return "only a user's tool calls, or an earlier visit's turns"
    if any(event.extent != "new" and not event.event_id for event in events):
        return "their messages are absent, empty or only prompts"
    return "their records have an id, an end or labels, and no message that was read"
