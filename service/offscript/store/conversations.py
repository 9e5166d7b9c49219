"""Conversations and their events: filing, merging and splitting. Write under the CONVERSATIONS lock."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from offscript.store import deletions, positions
from offscript.store.database import NeedsExclusiveLock
from offscript.store.queries import among, insert_rows, now, stored_among, update_rows
from offscript.store.schema import aliases, continuations, conversations, events, installation
from offscript_consumers.assembly.directory import Alias, Directory, continued_by
from offscript_consumers.assembly.visits import Judged, Patience, split_visits, visit_mark
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.events import Event, digest, restored, shortened
from offscript_consumers.formats.calls import with_keyed_name

Clock = Literal["watermark", "database", "none"]
# What became of an event, or of an item that is no turn. "deleted" means that its conversation was, by id.
Fate = Literal["accepted", "duplicates", "late", "deleted", "skipped"]
_NOT_JUDGED = ("open", "empty", "continued")


class Arrival(NamedTuple):
    key: str
    event: Event
    clock: Clock
    at: float
    # The key that release 0.1 gave the same event.
    earlier_key: str | None = None
    # It may break a rule, or show a finding that is published.
    is_watched: bool = False


class Entry(NamedTuple):
    """A stored event."""

    key: str
    conversation: int
    late: bool
    event: Event


@dataclass
class _State:
    """The columns of a conversation that filing reads and writes."""

    status: str = "open"
    revision: int = 0
    clock: Clock = "database"
    last_event_at: float = 0.0
    ended: bool = False
    named: bool = False
    characters: int = 0
    has_text: bool = True
    mark: str | None = None
    watch_at: float | None = None
    told: list[str] | None = None

    @property
    def is_final(self) -> bool:
        """A conversation that was closed without being judged can reopen, unless its text is gone."""
        return not self.has_text if self.status == "held" else self.status not in _NOT_JUDGED

    def add(self, event: Event, clock: Clock, at: float) -> None:
        self.status = "open"
        self.named |= event.conversation_id is not None
        self.characters = max(self.characters, _characters(event.history)) + _characters(event.turns)
        self.touch("none" if event.extent == "whole" else clock, at, ended=event.ends)

    def touch(self, clock: Clock, at: float, *, ended: bool) -> None:
        self.revision += 1
        self.clock = "none" if self.clock == "none" else clock
        self.last_event_at = max(self.last_event_at, at)
        self.ended |= ended


_States = dict[int, _State]


def _characters(turns: Sequence[Turn]) -> int:
    return sum(len(turn.text) + len(turn.result or "") for turn in turns)


def reserve(connection: Connection, found: Sequence[Event]) -> int:
    """The first of as many new numbers as these events can need. Other writers wait for the commit."""
    count = len({event.names[0] for event in found})
    counted = update(installation).values(next_conversation=installation.c.next_conversation + count)
    return int(connection.execute(counted.returning(installation.c.next_conversation)).scalar_one() - count)


def file_events(
    connection: Connection,
    arrivals: Sequence[Arrival],
    patience: Patience,
    *,
    keep_text: bool,
    reserved: int | None = None,
) -> Counter[Fate]:
    """Under the shared lock, pass the result of `reserve`. Without it, the lock must be exclusive."""
    secret = deletions.hash_secret(connection)
    wanted = _not_deleted(connection, arrivals, secret)
    fresh = _unseen(connection, wanted)
    dropped = Counter[Fate]({"duplicates": len(wanted) - len(fresh), "deleted": len(arrivals) - len(wanted)})
    if not fresh:
        return dropped
    placed, states = _place(connection, [arrival.event for arrival in fresh], reserved)
    entries, last_late = [], {}
    for arrival, number in zip(fresh, placed, strict=True):
        if is_late := (state := states[number]).is_final:
            state.named |= arrival.event.conversation_id is not None
            last_late[number] = arrival
        else:
            # Any turn may clear what was told, or bring the id that earlier turns have waited for.
            if arrival.is_watched or state.told or (state.revision and not state.named):
                state.watch_at = state.watch_at or arrival.at + patience.grace_seconds
            state.add(arrival.event, arrival.clock, arrival.at)
        entries.append(Entry(arrival.key, number, is_late, arrival.event))
    _append(connection, entries)
    _save(connection, states, patience)
    returning = set[str]()
    for number, arrival in last_late.items():
        returning |= _split_late(connection, number, states[number], arrival, patience, secret)
    if not keep_text:
        late_text = update(events).where(events.c.late, events.c.body.is_not(None)).values(body=None)
        among(connection, late_text, events.c.conversation, last_late)
    if marks := {digest(mark, secret) for arrival in fresh for mark in continued_by(arrival.event)}:
        time = now(connection)
        among(connection, delete(continuations), continuations.c.mark, marks)
        insert_rows(connection, continuations, [{"mark": mark, "seen_at": time} for mark in marks])
    late = sum(entry.late and entry.event.has_turns and entry.key not in returning for entry in entries)
    return dropped + Counter[Fate]({"accepted": len(fresh) - late, "late": late})


def continued_among(connection: Connection, marks: Collection[str], secret: bytes) -> set[str]:
    """Marks outlast the text, so they are stored keyed against guessing. Release 0.1 used no key."""
    forms = {form: mark for mark in marks for form in (mark, digest(mark, secret))}
    return {forms[form] for form in stored_among(connection, continuations.c.mark, forms)}


def _not_deleted(connection: Connection, arrivals: Sequence[Arrival], secret: bytes) -> list[Arrival]:
    """Aliases made from content get keyed. A deletion may name either form: release 0.1 had no key."""
    keyed = [arrival._replace(event=with_keyed_name(arrival.event, secret)) for arrival in arrivals]
    # An event's own id decides, because a trace can be shared with another conversation.
    names = [
        before.event.names[:1] if before.event.conversation_id else before.event.names + after.event.names
        for before, after in zip(arrivals, keyed, strict=True)
    ]
    gone = deletions.deleted_among(connection, {name for own in names for name in own})
    return [arrival for arrival, own in zip(keyed, names, strict=True) if gone.isdisjoint(own)]


def _unseen(connection: Connection, arrivals: Sequence[Arrival]) -> list[Arrival]:
    keys = {key for arrival in arrivals for key in (arrival.key, arrival.earlier_key) if key}
    stored, fresh = stored_among(connection, events.c.key, keys), dict[str, Arrival]()
    for arrival in arrivals:
        if arrival.key not in stored and arrival.earlier_key not in stored:
            fresh.setdefault(arrival.key, arrival)
    return list(fresh.values())


def _place(connection: Connection, found: Sequence[Event], reserved: int | None) -> tuple[list[int], _States]:
    """Each event's conversation, after creating and merging the conversations that its names call for."""
    names = {name for event in found for name in event.names}
    known = [Alias(*row) for row in among(connection, select(aliases), aliases.c.name, names)]
    states = _lock(connection, {alias.conversation for alias in known})
    first_free = reserve(connection, found) if reserved is None else reserved
    directory = Directory(known, (number for number, state in states.items() if state.named), first_free)
    joined = [directory.join(event) for event in found]
    placed = [directory.current(number) for number in joined]
    # Other writers have read the aliases without a lock, so no alias may change beside them.
    has_late = any(states[number].is_final for number in placed if number in states)
    if reserved is not None and (directory.merges or has_late):
        raise NeedsExclusiveLock
    states |= _create(connection, {alias.conversation for alias in directory.added} - states.keys())
    insert_rows(connection, aliases, [alias._asdict() for alias in sorted(directory.added)])
    groups: dict[int, list[int]] = {}
    for part, whole in directory.merges.items():
        groups.setdefault(whole, [whole]).append(part)
    survivors = {whole: _merge(connection, parts, states) for whole, parts in groups.items()}
    return [survivors.get(number, number) for number in placed], states


def _create(connection: Connection, numbers: Collection[int]) -> _States:
    blank = {**vars(_State()), "due_at": 0, "created_at": now(connection)}
    insert_rows(connection, conversations, [{"id": number, **blank} for number in numbers])
    return {number: _State() for number in numbers}


def _lock(connection: Connection, numbers: Iterable[int]) -> _States:
    """In order of id, so that writers wait for each other and do not deadlock."""
    query = select(conversations.c.id, *(conversations.c[column.name] for column in fields(_State)))
    query = query.order_by(conversations.c.id).with_for_update(key_share=True)
    return {row.id: _State(*row[1:]) for row in among(connection, query, conversations.c.id, sorted(numbers))}


def _save(connection: Connection, states: Mapping[int, _State], patience: Patience) -> None:
    since = min(state.last_event_at for state in states.values())
    clocks = {state.clock for state in states.values()} - {"none"}
    waits = {clock: positions.with_outages(connection, patience, clock, since) for clock in clocks}
    waits["none"] = Patience(0, 0)
    due = {n: waits[s.clock].due_at(s.last_event_at, has_ended=s.ended) for n, s in states.items()}
    # Without an id, the rest of a conversation may yet turn up.
    rows = {n: vars(s) | ({} if s.named else {"watch_at": None}) for n, s in states.items()}
    update_rows(connection, conversations, {n: row | {"due_at": due[n]} for n, row in rows.items()})


def _merge(connection: Connection, parts: Sequence[int], states: _States) -> int:
    """Returns the survivor. A judged part keeps its score, and takes the others' events as late."""
    waiting = {part for part in parts if states[part].status == "unmatched" and states[part].has_text}
    judged = [part for part in parts if states[part].is_final and part not in waiting]
    kept = states[survivor := min(judged or [part for part in parts if states[part].named] or parts)]
    if not judged:
        kept.status = "open"
        kept.watch_at = kept.watch_at or kept.last_event_at
    for part in set(parts) - {survivor}:
        connection.execute(update(aliases).where(aliases.c.conversation == part), {"conversation": survivor})
        if part not in judged:
            moved = update(events).where(events.c.conversation == part)
            connection.execute(moved.values(conversation=survivor, late=bool(judged)))
            connection.execute(delete(conversations).where(conversations.c.id == part))
            absorbed = states.pop(part)
            kept.named |= absorbed.named
            kept.characters += absorbed.characters
            kept.touch(absorbed.clock, absorbed.last_event_at, ended=absorbed.ended)
    return survivor


def _split_late(
    connection: Connection, number: int, state: _State, last: Arrival, patience: Patience, secret: bytes
) -> set[str]:
    """Returns the keys of a judged conversation's late events that turn out to be a new visit."""
    entries = entries_of(connection, [number])[number]
    late, came_whole = [entry for entry in entries if entry.late], state.clock == "none"
    stamp = select(func.max(events.c.timestamp)).where(events.c.conversation == number, ~events.c.late)
    names = select(aliases.c.name).where(aliases.c.conversation == number)
    under_id = select(conversations.c.mark).join(aliases).where(aliases.c.name.in_(names))
    marks = set(filter(None, connection.scalars(under_id))) if came_whole else ()
    only_tools = not any(entry.event.has_turns for entry in entries)
    judged = Judged(
        connection.scalar(stamp), state.last_event_at, state.ended or came_whole, marks, only_tools
    )
    patience = positions.with_outages(connection, patience, last.clock, min(last.at, state.last_event_at))
    _, *visits = split_visits([entry.event for entry in late], patience, secret, judged)
    # Several visits move as one. The scorer splits them once no turn between them can still come.
    if not (moving := [late[n] for visit in visits for n in visit]):
        return set()
    new = _State(clock=last.clock, last_event_at=last.at, mark=state.mark)
    _move(connection, entries, _begin_visit(connection, new, moving, patience))
    return {entry.key for entry in moving}


def split_finished(connection: Connection, number: int, patience: Patience, secret: bytes) -> None:
    """A finished conversation that holds several visits keeps the first."""
    old, entries = _lock(connection, [number])[number], entries_of(connection, [number])[number]
    parts = split_visits([entry.event for entry in entries], patience, secret)
    visits = [[entries[n] for n in part] for part in parts]
    moving: dict[str, int] = {}
    for earlier, visit in pairwise(visits):
        mark = visit_mark([entry.event for entry in earlier], secret)
        clock: Clock = "database" if old.clock == "none" else old.clock
        new = _State(clock=clock, last_event_at=old.last_event_at, mark=mark)
        # All but the last visit are over.
        moving |= _begin_visit(connection, new, visit, patience if visit is visits[-1] else Patience(0, 0))
    _move(connection, entries, moving)


def _begin_visit(connection: Connection, state: _State, visit: list[Entry], wait: Patience) -> dict[str, int]:
    """Create its conversation, and lead its names there. Returns where each event is to move."""
    found = [entry.event for entry in visit]
    for event in found:
        state.add(event, state.clock, state.last_event_at)
    state.watch_at = state.last_event_at + wait.grace_seconds
    (number,) = _create(connection, [reserve(connection, found[:1])])
    _save(connection, {number: state}, wait)
    for name in {event.conversation_id for event in found if event.conversation_id}:
        since = min(event.received_at if event.timestamp is None else event.timestamp for event in found)
        taken = set(connection.scalars(select(aliases.c.since).where(aliases.c.name == name)))
        while since in taken:
            since += 1e-3
        connection.execute(insert(aliases).values(name=name, since=since, conversation=number))
    # A trace's other spans are to follow the spans that move.
    traces = {alias for event in found for alias in event.aliases}
    among(connection, update(aliases).values(conversation=number), aliases.c.name, traces)
    return {entry.key: number for entry in visit}


def entries_of(connection: Connection, numbers: Iterable[int]) -> dict[int, list[Entry]]:
    """The events that still have their text, in order of arrival."""
    found = _shortened_entries(connection, numbers)
    for entries in found.values():
        whole = restored([entry.event for entry in entries])
        entries[:] = [entry._replace(event=event) for entry, event in zip(entries, whole, strict=True)]
    return found


def _shortened_entries(connection: Connection, numbers: Iterable[int]) -> dict[int, list[Entry]]:
    query = select(events).where(events.c.body.is_not(None)).order_by(events.c.id)
    found = defaultdict(list)
    for row in among(connection, query, events.c.conversation, numbers):
        found[row.conversation].append(Entry(row.key, row.conversation, row.late, Event.from_json(row.body)))
    return found


def _append(connection: Connection, entries: Sequence[Entry]) -> None:
    """A history that calls repeat is stored once."""
    numbers = {entry.conversation for entry in entries if entry.event.history}
    stored = _shortened_entries(connection, numbers)
    marks = {number: {entry.event.history_mark for entry in stored[number]} for number in numbers}
    rows = []
    for key, number, late, event in entries:
        row = {"key": key, "conversation": number, "timestamp": event.timestamp, "late": late}
        rows.append(row | {"body": (shortened(event, marks[number]) if event.history else event).as_json()})
    insert_rows(connection, events, rows)


def rewrite(connection: Connection, entries: Sequence[Entry]) -> None:
    """Pass all of a conversation's entries, since any of them may hold the history of the others."""
    among(connection, delete(events), events.c.key, [entry.key for entry in entries])
    _append(connection, entries)


def _move(connection: Connection, entries: Sequence[Entry], to: Mapping[str, int]) -> None:
    rewrite(connection, [Entry(e.key, to[e.key], False, e.event) if e.key in to else e for e in entries])


def collapse(connection: Connection, number: int, whole: Conversation) -> None:
    """Put the conversation in place of its events' text. Their keys stay, so a replay still adds nothing."""
    entries = entries_of(connection, [number])[number]
    connection.execute(update(events).filter_by(conversation=number, late=False).values(body=None))
    rewrite(connection, [entry for entry in entries if entry.late])
    labels = {n: getattr(whole, n) for n in ("workflow", "agent", "agent_version", "handed_to", "metadata")}
    for key, _, _, last in [entry for entry in entries if not entry.late][-1:]:
        labels |= {"timestamp": last.timestamp, "received_at": last.received_at}
        body = Event(whole.conversation_id, whole.turns, **labels).as_json()
        connection.execute(update(events).where(events.c.key == key).values(body=body))
