"""Find stored conversations: by id, by what became of them, and by period or agent version."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, and_, exists, func, select

from offscript.rules.declared import NO_WORKFLOW
from offscript.store import schema
from offscript.store.database import AnyRow, Where, among, count_rows, newest, now
from offscript.store.schema import aliases, conversations, events, reference_versions, scores, segments
from offscript.store.scores import LABEL_CHARACTERS, logged_at
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.errors import NotFound
from offscript_consumers.limits import NAME_CHARACTERS

# A reference calibrates on no more than this.
MOST_CONVERSATIONS = 2_000
EXAMPLES = 3
# Where rules alone watch a workflow, all of its conversations are unmatched, and the page must stay quick.
MOST_UNMATCHED = 2_000
REJECTS_PERIOD_SECONDS = 24 * 3600
# As for the ManyRejects alert: at least ten, and more than one record in twenty.
FEWEST_REJECTS, READ_PER_REJECT = 10, 19
# This many always deserve a look, which also bounds the events that are counted.
ALWAYS_MANY_REJECTS = 1_000

Scope = Where
_NUMBER = conversations.c.id
_MEMBERS = schema.incident_members.c
_FINISHED = conversations.c.status.in_(("scored", "unmatched"))
_VERSION = func.coalesce(conversations.c.agent_version, NO_VERSION)
_WORKFLOW = func.coalesce(conversations.c.workflow, NO_WORKFLOW)


@dataclass(frozen=True, slots=True)
class Selection:
    workflow: str
    since: float | None = None
    until: float | None = None
    agent_version: str | None = None

    @property
    def scope(self) -> Scope:
        """It includes the conversations that found no reference and name no other workflow."""
        own = conversations.c
        where: list[Scope] = [(own.workflow == self.workflow) | own.workflow.is_(None)]
        if self.since is not None:
            where.append(own.last_event_at >= self.since)
        if self.until is not None:
            where.append(own.last_event_at < self.until)
        if (version := self.agent_version) is not None:
            # A segment's label may be cut short.
            where.append(_VERSION.in_([version]) | (func.substr(_VERSION, 1, LABEL_CHARACTERS) == version))
        return and_(*where)


@dataclass(frozen=True, slots=True)
class Group:
    count: int
    # The ids of the latest.
    examples: list[str]
    workflow: str | None = None


def visits(connection: Connection, name: str, limit: int, *where: Scope) -> list[int]:
    """The numbers of the conversations with this id, the latest first."""
    query = select(aliases.c.conversation).where(aliases.c.name == name, *where)
    return list(dict.fromkeys(connection.scalars(query.order_by(aliases.c.since.desc()).limit(limit))))


def number_of(connection: Connection, name: str, visit: int | None = None) -> int:
    """Of the latest conversation with this id, unless `visit` is the number of another."""
    only = [] if visit is None else [aliases.c.conversation == visit]
    if not (found := visits(connection, name, 1, *only)):
        raise NotFound("No conversation has this id." if visit is None else "This id has no such visit.")
    return found[0]


def ids_containing(connection: Connection, part: str, limit: int) -> list[str]:
    """Newest first, whatever the case. An id that was used again counts towards the limit each time."""
    name, part = aliases.c.name, part[: NAME_CHARACTERS + 1]
    has_part = name.icontains(part, autoescape=True)
    if not part.isascii():
        # SQLite, and PostgreSQL without a locale, know the cases of ASCII alone. Greek has a final sigma.
        cases = ({c, c.lower(), c.upper(), *("σς" if c in "Σσς" else "")} for c in part)
        has_part = name.regexp_match("".join(f"(?:{'|'.join(map(re.escape, own))})" for own in cases))
    query = select(name).where(has_part)
    return list(dict.fromkeys(connection.scalars(query.order_by(aliases.c.conversation.desc()).limit(limit))))


def numbered(connection: Connection, numbers: Collection[int]) -> list[AnyRow]:
    """Each with the score of the reference that was active, if it has one."""
    return _with_scores(connection, _NUMBER, sorted(numbers), ~scores.c.shadow)


def with_scores(connection: Connection, ids: Sequence[int]) -> dict[int, AnyRow]:
    """By the ids of these scores."""
    return {row.score_id: row for row in _with_scores(connection, scores.c.id, ids)}


def _with_scores(connection: Connection, key: Any, values: Sequence[int], *which: Scope) -> list[AnyRow]:
    own = and_(scores.c.conversation == _NUMBER, *which)
    query = select(
        *conversations.c["id", "status", "assembled", "has_text", "agent_version"],
        logged_at(_NUMBER),
        scores.c.id.label("score_id"),
        *scores.c["window", "finished_at", "score"],
        segments.c.reference,
        reference_versions.c.workflow,
        reference_versions.c.version.label("reference_version"),
    ).select_from(conversations.outerjoin(scores, own).outerjoin(segments).outerjoin(reference_versions))
    return among(connection, query.order_by(key), key, values)


def count_affected(connection: Connection, incident: int) -> int:
    """Those of the incident's conversations that are still stored."""
    return count_rows(connection, _MEMBERS.incident == incident, _MEMBERS.fault.is_not(None))


def incident_of(connection: Connection, window: int) -> int | None:
    """The incident that the window is part of, or that it last explained."""
    query = select(_MEMBERS.incident).where(_MEMBERS.score == scores.c.id, scores.c.window == window)
    query = query.group_by(_MEMBERS.incident).order_by(func.count(_MEMBERS.fault).desc())
    explained = select(schema.incidents.c.id).filter_by(window=window)
    found: int | None = connection.scalar(query.limit(1)) or connection.scalar(explained.limit(1))
    return found


def late_events(connection: Connection, number: int) -> int:
    return count_rows(connection, events.c.conversation == number, events.c.late)


def latest(
    connection: Connection,
    scope: Scope,
    passes: Callable[[Conversation], bool] = lambda _: True,
    most: int | None = None,
) -> dict[int, Conversation]:
    """The latest finished conversations that have their text, by number, the earliest first."""
    most, found = most or MOST_CONVERSATIONS, dict[int, Conversation]()
    query = select(*conversations.c["id", "assembled"]).where(_FINISHED, conversations.c.has_text, scope)
    before = None
    while len(found) < most and (rows := connection.execute(newest(query, _NUMBER, most, before)).all()):
        for number, data in rows:
            if len(found) < most and passes(conversation := Conversation.from_json(data)):
                found[number] = conversation
        before = rows[-1].id
    return dict(reversed(found.items()))


def scored(which: Scope) -> Scope:
    """Picks the conversations of these scores."""
    return _NUMBER.in_(select(scores.c.conversation).where(which))


def of_version(workflow: str, agent_version: str) -> Scope:
    return _WORKFLOW.in_([workflow]) & _VERSION.in_([agent_version])


def lacks_text(connection: Connection, scope: Scope) -> bool:
    return bool(connection.scalar(select(exists().where(_FINISHED, ~conversations.c.has_text, scope))))


def agent_versions(connection: Connection, *scope: Scope) -> dict[str, list[str]]:
    """By workflow, in the order in which they first came."""
    named = select(_WORKFLOW.label("name"), _VERSION.label("version"), _NUMBER).where(_FINISHED, *scope)
    workflows, versions, numbers = named.subquery().c
    query = select(workflows, versions).group_by(workflows, versions).order_by(func.min(numbers))
    found = defaultdict(list)
    for workflow, version in connection.execute(query):
        found[workflow].append(version)
    return dict(found)


def count(connection: Connection, status: str) -> int:
    return count_rows(connection, conversations.c.status == status)


def with_status(connection: Connection, status: str) -> Group:
    total = count(connection, status)
    return Group(total, _latest_ids(connection, conversations.c.status == status) if total else [])


def unmatched(connection: Connection, most: int) -> tuple[int, list[Group]]:
    """How many, up to `MOST_UNMATCHED`, and their `most` largest groups by the workflow that they name."""
    query = select(*conversations.c["id", "workflow"]).where(conversations.c.status == "unmatched")
    # The order of the index, so that no more are read than are wanted.
    query = query.order_by(conversations.c.clock.desc(), conversations.c.due_at.desc()).limit(MOST_UNMATCHED)
    groups: dict[str | None, list[int]] = defaultdict(list)
    for number, workflow in (rows := connection.execute(query).all()):
        groups[workflow].append(number)
    largest = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0] or ""))[:most]
    examples = {name: _latest_ids(connection, _NUMBER.in_(sorted(own)[-EXAMPLES:])) for name, own in largest}
    return len(rows), [Group(len(own), examples[name], name) for name, own in largest]


def many_rejects(connection: Connection) -> int:
    """How many records were rejected lately, or 0 if they are few beside those that were read."""
    since = now(connection) - REJECTS_PERIOD_SECONDS
    rejected = count_rows(connection, schema.rejects.c.rejected_at >= since)
    if not FEWEST_REJECTS <= rejected < ALWAYS_MANY_REJECTS:
        return 0 if rejected < FEWEST_REJECTS else rejected
    enough = READ_PER_REJECT * rejected
    latest = newest(select(events.c.conversation), events.c.id, enough).subquery()
    read = count_rows(connection, latest.c.conversation == _NUMBER, conversations.c.created_at >= since)
    return 0 if read >= enough else rejected


def _latest_ids(connection: Connection, where: Where) -> list[str]:
    alias = select(func.min(aliases.c.name)).where(aliases.c.conversation == _NUMBER)
    query = select(conversations.c.assembled, alias.scalar_subquery()).where(where)
    rows = connection.execute(query.order_by(_NUMBER.desc()).limit(EXAMPLES))
    names = (assembled["conversation_id"] if assembled else name for assembled, name in rows)
    return [name for name in names if name]
