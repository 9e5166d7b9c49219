"""File events under their conversations. Call these under the CONVERSATIONS lock."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, select, update

from offscript.store import continuations, deletions, event_log, outages, texts, visits
from offscript.store.bulk import insert_rows
from offscript.store.database import NeedsToBeAlone, in_chunks, now
from offscript.store.event_log import Entry
from offscript.store.schema import aliases, conversations, events, installation
from offscript_consumers.assembly.directory import Alias, Directory, Split
from offscript_consumers.assembly.outages import Outages
from offscript_consumers.assembly.unnamed import continued_by
from offscript_consumers.assembly.visits import Patience
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from offscript_consumers.formats.calls import with_keyed_name

Clock = Literal["watermark", "database", "none"]


@dataclass(frozen=True, slots=True)
class Arrival:
    key: str
    event: Event
    clock: Clock
    at: float
    earlier_key: str | None = None


@dataclass(frozen=True, slots=True)
class Filed:
    accepted: int = 0
    duplicates: int = 0
    late: int = 0
    # Of conversations that were deleted by id.
    deleted: int = 0


@dataclass
class _State:
    status: str = "open"
    revision: int = 0
    clock: Clock = "database"
    last_event_at: float = 0.0
    ended: bool = False
    named: bool = False
    characters: int = 0
    has_text: bool = True

    @property
    def is_final(self) -> bool:
        """One that was closed without being judged has lost nothing by it, unless that was its text."""
        return self.status not in ("open", "empty", "continued") and not (
            self.status == "held" and self.has_text
        )

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    def take(self, clock: Clock, at: float, *, ended: bool) -> None:
        self.revision += 1
        self.clock = "none" if self.clock == "none" else clock
        self.last_event_at = max(self.last_event_at, at)
        self.ended |= ended

    def due_at(self, patience: Patience, known: Outages) -> float:
        return known.after(self.last_event_at, 0 if self.clock == "none" else patience.wait(ended=self.ended))


def reserve(connection: Connection, found: Sequence[Event]) -> range:
    """As many conversation numbers as these events can need. Commit at once, since others wait for it."""
    count = len({event.names[0] for event in found})
    counted = update(installation).values(next_conversation=installation.c.next_conversation + count)
    end = connection.execute(counted.returning(installation.c.next_conversation)).scalar_one()
    return range(end - count, end)


def file_events(
    connection: Connection,
    arrivals: Sequence[Arrival],
    patience: Patience,
    *,
    keep_text: bool,
    numbers: range | None = None,
) -> Filed:
    """Beside other writers, it needs `numbers` from `reserve`. Without them it must be alone."""
    wanted = _not_deleted(connection, arrivals)
    if any(arrival.event.conversation_id is None for arrival in wanted):
        # A deletion may be under either name, since release 0.1 used no key.
        secret = deletions.hash_secret(connection)
        wanted = _not_deleted(
            connection, [replace(a, event=with_keyed_name(a.event, secret)) for a in wanted]
        )
    fresh = _unseen(connection, wanted)
    dropped = Filed(duplicates=len(wanted) - len(fresh), deleted=len(arrivals) - len(wanted))
    if not fresh:
        return dropped
    first_free = (
        connection.execute(select(installation.c.next_conversation)).scalar_one()
        if numbers is None
        else numbers.start
    )
    known = _aliases(connection, {name for arrival in fresh for name in arrival.event.names})
    states = _states(connection, {alias.conversation for alias in known})
    directory = Directory(known, (number for number, state in states.items() if state.named), first_free)
    placed = directory.place([arrival.event for arrival in fresh])

    created = {alias.conversation for alias in directory.added} - states.keys()
    # Other writers have read the aliases without a lock, so none may change beside them.
    is_judged = any(states[number].is_final for number in placed if number in states)
    if numbers is not None and (
        directory.merges
        or any(a.event.begins for a in fresh)
        or is_judged
        or not all(n in numbers for n in created)
    ):
        raise NeedsToBeAlone
    states |= {number: _State() for number in created}
    if created:
        blank = {**asdict(_State()), "due_at": 0, "created_at": now(connection)}
        insert_rows(connection, conversations, [{"id": number, **blank} for number in created])
    if created and numbers is None:
        connection.execute(update(installation).values(next_conversation=max(created) + 1))
    insert_rows(connection, aliases, [alias._asdict() for alias in sorted(directory.added)])
    for split in directory.splits:
        _split(connection, split, states)
    survivors = _merge(connection, directory.merges, states)

    entries, latest = [], {}
    for arrival, number in zip(fresh, (survivors.get(n, n) for n in placed), strict=True):
        event, state = arrival.event, states[number]
        if not state.is_final:
            state.status = "open"
        state.named |= event.conversation_id is not None
        if state.is_open:
            state.take("none" if event.extent == "whole" else arrival.clock, arrival.at, ended=event.ends)
            state.characters = max(state.characters, _characters(event.history)) + _characters(event.turns)
        else:
            latest[number] = arrival
        entries.append(Entry(arrival.key, number, not state.is_open, event))
    event_log.append(connection, entries)
    _save(connection, states, patience)
    returning: set[str] = set()
    for number, arrival in latest.items():
        returning |= visits.among_late(connection, number, arrival.clock, arrival.at, patience)
    if not keep_text:
        texts.drop_from_late_events(connection, [n for n, state in states.items() if not state.is_open])
    continuations.add(connection, {mark for arrival in fresh for mark in continued_by(arrival.event)})
    late = sum(entry.late and entry.event.has_turns and entry.key not in returning for entry in entries)
    return replace(dropped, accepted=len(fresh) - late, late=late)


def _characters(turns: Sequence[Turn]) -> int:
    return sum(len(turn.text) + len(turn.result or "") for turn in turns)


def _not_deleted(connection: Connection, arrivals: Sequence[Arrival]) -> Sequence[Arrival]:
    """An event's own id decides, because a trace can be shared with another conversation."""
    gone = deletions.deleted_among(connection, {name for a in arrivals for name in a.event.names})
    return [
        arrival
        for arrival in arrivals
        if gone.isdisjoint(arrival.event.names[: 1 if arrival.event.conversation_id else None])
    ]


def _unseen(connection: Connection, arrivals: Sequence[Arrival]) -> list[Arrival]:
    distinct: dict[str, Arrival] = {}
    for arrival in arrivals:
        distinct.setdefault(arrival.key, arrival)
    stored: set[str] = set()
    for keys in in_chunks([*distinct, *(a.earlier_key for a in distinct.values() if a.earlier_key)]):
        stored.update(connection.scalars(select(events.c.key).where(events.c.key.in_(keys))))
    return [a for a in distinct.values() if a.key not in stored and a.earlier_key not in stored]


def _aliases(connection: Connection, names: Collection[str]) -> list[Alias]:
    return [
        Alias(*row)
        for chunk in in_chunks(list(names))
        for row in connection.execute(select(aliases).where(aliases.c.name.in_(chunk)))
    ]


def _states(connection: Connection, numbers: Iterable[int]) -> dict[int, _State]:
    columns = conversations.c[
        "id", "status", "revision", "clock", "last_event_at", "ended", "named", "characters", "has_text"
    ]
    # In order, so that writers wait for each other and do not deadlock.
    query = select(*columns).order_by(conversations.c.id).with_for_update(key_share=True)
    return {
        number: _State(*state)
        for chunk in in_chunks(sorted(numbers))
        for number, *state in connection.execute(query.where(conversations.c.id.in_(chunk)))
    }


def _split(connection: Connection, split: Split, states: dict[int, _State]) -> None:
    """The start of a new conversation under an old id may arrive after its first turns."""
    old, new = states[split.old], states[split.new]
    entries = event_log.read(connection, [split.old])[split.old]
    moving = {
        entry.key: entry._replace(conversation=split.new, late=False)
        for entry in entries
        if (old.is_open or entry.late) and (time := entry.event.timestamp) is not None and time >= split.since
    }
    if moving:
        event_log.refile(connection, [moving.get(entry.key, entry) for entry in entries])
        new.take(old.clock, old.last_event_at, ended=any(entry.event.ends for entry in moving.values()))
        old.revision += 1


def _merge(connection: Connection, merges: dict[int, int], states: dict[int, _State]) -> dict[int, int]:
    """Join conversations that turned out to be one. Returns where each group's new events go.

    A part that has been judged keeps its score, and takes the others' events as late ones.
    """
    groups: dict[int, list[int]] = {}
    for part, whole in merges.items():
        groups.setdefault(whole, [whole]).append(part)
    survivors = {}
    for whole, parts in groups.items():
        judged = [
            part
            for part in parts
            if states[part].is_final and not (states[part].status == "unmatched" and states[part].has_text)
        ]
        survivor = survivors[whole] = min(judged or parts)
        kept = states[survivor]
        if not judged:
            kept.status = "open"
        for part in set(parts) - {survivor}:
            connection.execute(
                update(aliases).where(aliases.c.conversation == part).values(conversation=survivor)
            )
            if part not in judged:
                moved = update(events).where(events.c.conversation == part)
                connection.execute(moved.values(conversation=survivor, late=bool(judged)))
                connection.execute(delete(conversations).where(conversations.c.id == part))
                absorbed = states.pop(part)
                kept.named |= absorbed.named
                kept.characters += absorbed.characters
                kept.take(absorbed.clock, absorbed.last_event_at, ended=absorbed.ended)
    return survivors


def _save(connection: Connection, states: dict[int, _State], patience: Patience) -> None:
    since = min((state.last_event_at for state in states.values()), default=0)
    known = {clock: outages.of(connection, clock, since) for clock in {s.clock for s in states.values()}}
    rows = [
        {"number": number, **vars(state), "due_at": state.due_at(patience, known[state.clock])}
        for number, state in states.items()
    ]
    if rows:
        connection.execute(update(conversations).where(conversations.c.id == bindparam("number")), rows)
