"""Conversations from a finite run of records, with an account of what was left out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from offscript_consumers.assembly.directory import Directory
from offscript_consumers.assembly.merging import assemble
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import Unreadable
from offscript_consumers.events import Event, digest
from offscript_consumers.formats.decoding import Decoded, decode
from offscript_consumers.records import Record

EXAMPLES_KEPT = 10


@dataclass
class Account:
    records: int = 0
    skipped: int = 0
    duplicates: int = 0
    rejected: int = 0
    first_rejects: list[str] = field(default_factory=list)

    def count(self, decoded: Decoded) -> None:
        self.records += 1
        self.skipped += not decoded.events and not decoded.rejects
        for reject in decoded.rejects:
            self.reject(str(reject))

    def reject(self, description: str) -> None:
        self.rejected += 1
        if len(self.first_rejects) < EXAMPLES_KEPT:
            self.first_rejects.append(description)


def read_conversations(records: Iterable[Record], account: Account) -> Iterator[Conversation]:
    """Whole conversations come out as they are read, and the others once the input has ended."""
    seen: set[str] = set()
    pieces: list[Event] = []
    for decoded in map(decode, records):
        account.count(decoded)
        for key, event in decoded.keyed_events():
            # Exports often number their conversations from one, so an id alone makes no duplicate.
            identity = digest(event.as_json()) if event.extent == "whole" else key
            if identity in seen:
                account.duplicates += 1
            elif event.extent == "whole":
                yield from _assembled([event], account)
            else:
                pieces.append(event)
            seen.add(identity)
    groups = defaultdict(list)
    for number, event in zip(Directory().place(pieces), pieces, strict=True):
        groups[number].append(event)
    for events in groups.values():
        yield from _assembled(events, account)


def _assembled(events: list[Event], account: Account) -> Iterator[Conversation]:
    try:
        conversation = assemble(events)
    except Unreadable as error:
        account.reject(f"conversation {events[0].names[0]!r}: {error}")
        return
    if conversation.turns:
        yield conversation
    else:
        account.skipped += len(events)
