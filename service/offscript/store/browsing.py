"""Find stored conversations: by id, or by the filters that every list of them shares."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from sqlalchemy import JSON, Connection, Text, and_, cast, exists, func, select, true, type_coerce

from offscript.detector import FindingKind
from offscript.notation import period
from offscript.references import conditions
from offscript.rules.declared import NO_WORKFLOW
from offscript.store import schema
from offscript.store.incidents import CONVERSATION_ID, METADATA
from offscript.store.queries import AnyRow, Id, Query, Rows, Where, among, count_rows, newest, now
from offscript.store.schema import aliases, conversations, events, reference_versions, scores, segments
from offscript.store.scores import LABEL_CHARACTERS, logged_at, took_place
from offscript.views import View
from offscript_consumers.conversation import NO_VERSION, Conversation
from offscript_consumers.errors import NotFound
from offscript_consumers.limits import NAME_CHARACTERS

# A reference calibrates on no more than this.
MOST_CONVERSATIONS = 2_000
# Where rules alone watch a workflow, all of its conversations are unmatched, and the page must stay quick.
MOST_UNMATCHED = 2_000
REJECTS_PERIOD_SECONDS = 24 * 3600
# As for the ManyRejects alert: at least ten, and more than one record in twenty.
FEWEST_REJECTS, READ_PER_REJECT = 10, 19
# This many always deserve a look, which also bounds the events that are counted.
ALWAYS_MANY_REJECTS = 1_000

Scope = Where
# `any` is a finding of the detector, or a broken rule.
Finding = Literal["any", "broken_rule", "not_judged"] | FindingKind
_NUMBER, _ARRIVED_AT = conversations.c["id", "last_event_at"]
_MEMBERS, _VIOLATIONS = schema.incident_members.c, schema.violations.c
_FINISHED = conversations.c.status.in_(("scored", "unmatched"))
_VERSION = func.coalesce(conversations.c.agent_version, NO_VERSION)
_WORKFLOW = func.coalesce(conversations.c.workflow, NO_WORKFLOW)
_LABELS = {"workflow": _WORKFLOW, "agent_version": _VERSION}
_TIME = took_place(_NUMBER)
# It has no words but its keys and the kinds of its findings.
_SCORE_TEXT = cast(scores.c.score, Text)
# JSON writes these values as they are typed.
_PLAIN_VALUE = re.compile(r"[A-Za-z][A-Za-z0-9 _.@-]*|[1-9][0-9]{0,14}")


class Selection(View):
    """The traffic that a reference may learn from."""

    workflow: str
    since: float | None = None
    until: float | None = None
    agent_version: str | None = None

    @property
    def scope(self) -> Scope:
        """It includes the conversations that found no reference and name no other workflow."""
        where = [func.coalesce(conversations.c.workflow, self.workflow) == self.workflow]
        where += [] if self.since is None else [self.since <= _ARRIVED_AT]
        where += [] if self.until is None else [self.until > _ARRIVED_AT]
        if (version := self.agent_version) is not None:
            # A segment's label may be cut short.
            where.append(_VERSION.in_([version]) | (func.substr(_VERSION, 1, LABEL_CHARACTERS) == version))
        return and_(*where)


class Listing(View):
    """Which conversations to list. Every filter is optional."""

    incident: Id = None
    fault: Id = None
    # Conditions on metadata.
    where: Sequence[str] = ()
    workflow: str | None = None
    agent_version: str | None = None
    since: str | None = None
    until: str | None = None
    finding: Finding | None = None
    rule: str | None = None
    status: str | None = None
    id_contains: str | None = None


class VisitId(str):
    """A conversation's id that also knows which visit it is, so that a report on it can link there."""

    visit: int


def scope_of(wanted: Listing) -> Scope:
    """Every filter but the conditions on metadata."""
    status, (since, until) = conversations.c.status, period(wanted.since, wanted.until)
    where = [status == wanted.status if wanted.status else status.not_in(("empty", "continued"))]
    if wanted.incident is not None:
        fault = _MEMBERS.fault.is_not(None) if wanted.fault is None else _MEMBERS.fault == wanted.fault
        where += [_MEMBERS.incident == wanted.incident, _MEMBERS.conversation == _NUMBER, fault]
    # A conversation is logged before it arrives, so the arrival spares most rows a look at their events.
    where += [] if since is None else [since <= _ARRIVED_AT, since <= _TIME]
    where += [] if until is None else [(until > _ARRIVED_AT) | (until > _TIME)]
    if wanted.id_contains:
        where.append(exists().where(aliases.c.conversation == _NUMBER, _name_contains(wanted.id_contains)))
    labels = {name: value for name in _LABELS if (value := getattr(wanted, name))}
    is_judged, is_of_rules = wanted.finding != "not_judged", wanted.finding in ("broken_rule", "not_judged")
    broken = exists().where(_VIOLATIONS.conversation == _NUMBER, _VIOLATIONS.judged == is_judged)
    if wanted.rule or is_of_rules:
        # A rule's alert has the violation's labels, which may be a default or cut short.
        alike = ((_LABELS[name] == value) | (_VIOLATIONS[name] == value) for name, value in labels.items())
        where.append(broken.where(*alike, _VIOLATIONS.rule == (wanted.rule or _VIOLATIONS.rule)))
    else:
        where += (_LABELS[name] == value for name, value in labels.items())
    score = exists().where(scores.c.conversation == _NUMBER, ~scores.c.shadow)
    if wanted.finding == "any":
        off_track = type_coerce(scores.c.score, JSON)["off_track_turn"].as_integer().is_not(None)
        where.append(broken | score.where(_SCORE_TEXT.contains('"kind"') | off_track))
    elif wanted.finding and not is_of_rules:
        where.append(score.where(_SCORE_TEXT.contains(f'"{wanted.finding}"', autoescape=True)))
    return and_(*where)


def _name_contains(part: str) -> Where:
    """Whatever the case."""
    if (part := part.strip()[: NAME_CHARACTERS + 1]).isascii():
        return aliases.c.name.icontains(part, autoescape=True)
    # SQLite, and PostgreSQL without a locale, know the cases of ASCII alone. Greek has a final sigma.
    cases = ({c, c.lower(), c.upper(), *("σς" if c in "Σσς" else "")} for c in part)
    return aliases.c.name.regexp_match("".join(f"(?:{'|'.join(map(re.escape, own))})" for own in cases))


def search(connection: Connection, wanted: Listing, most: int, before: Id = None) -> tuple[Rows, Id]:
    """Reads `most` rows, newest first. Returns those that match, and the number below which to go on."""
    where = conditions.parse_all(wanted.where)
    # Conditions are judged in Python. The database first drops the rows in which a value cannot occur.
    plain = (one.value for one in where if one.sign == "=" and _PLAIN_VALUE.fullmatch(one.value))
    hints = (cast(conversations.c.assembled, Text).icontains(value, autoescape=True) for value in plain)
    key, *member = [_NUMBER] if wanted.incident is None else _MEMBERS["conversation", "fault", "logged_at"]
    query = select(_NUMBER, METADATA, *member).where(scope_of(wanted), *hints)
    rows = connection.execute(newest(query, key, most, before)).all()
    found = [row for row in rows if conditions.are_met(where, row.metadata or {})]
    return found, rows[-1].id if len(rows) == most else None


def count(connection: Connection, wanted: Listing, before: int | None = None) -> int:
    """Ignores conditions on metadata."""
    return count_rows(connection, scope_of(wanted), *([] if before is None else [before > _NUMBER]))


def visits(connection: Connection, name: str, limit: int | None, *where: Scope) -> list[int]:
    """The numbers of the conversations with this id, the latest first."""
    query = select(aliases.c.conversation).where(aliases.c.name == name, *where)
    return list(dict.fromkeys(connection.scalars(query.order_by(aliases.c.since.desc()).limit(limit))))


def number_of(connection: Connection, name: str, visit: int | None = None) -> int:
    """Of the latest conversation with this id, unless `visit` is the number of another."""
    only = [] if visit is None else [aliases.c.conversation == visit]
    if not (found := visits(connection, name, 1, *only)):
        raise NotFound("No conversation has this id." if visit is None else "This id has no such visit.")
    return found[0]


def numbered(connection: Connection, numbers: Collection[int], *, whole: bool = True) -> list[AnyRow]:
    """Each with the score of the reference that was active, if any. Unless `whole`, without its turns."""
    query = _with_scores(~scores.c.shadow, whole).order_by(_NUMBER)
    return among(connection, query, _NUMBER, sorted(numbers))


def with_scores(connection: Connection, ids: Sequence[int]) -> dict[int, AnyRow]:
    """By the ids of these scores."""
    return {row.score_id: row for row in among(connection, _with_scores(true(), True), scores.c.id, ids)}


def _with_scores(which: Scope, whole: bool) -> Query:
    # An open conversation is not assembled yet, so its id is one of its aliases.
    alias = select(func.min(aliases.c.name)).where(aliases.c.conversation == _NUMBER).scalar_subquery()
    late = select(func.count()).where(events.c.conversation == _NUMBER, events.c.late).scalar_subquery()
    scored = conversations.outerjoin(scores, (scores.c.conversation == _NUMBER) & which)
    return select(
        *conversations.c["id", "status", "has_text", "workflow", "agent_version", "last_event_at"],
        *([conversations.c.assembled, late.label("late_events")] if whole else []),
        func.coalesce(CONVERSATION_ID, alias, "").label("conversation_id"),
        logged_at(_NUMBER),
        scores.c.id.label("score_id"),
        *scores.c["window", "finished_at", "score"],
        segments.c.reference,
        reference_versions.c.version.label("reference_version"),
    ).select_from(scored.outerjoin(segments).outerjoin(reference_versions))


def incident_of(connection: Connection, window: int) -> int | None:
    """The incident that the window is part of, or that it last explained."""
    query = select(_MEMBERS.incident).where(_MEMBERS.score == scores.c.id, scores.c.window == window)
    query = query.group_by(_MEMBERS.incident).order_by(func.count(_MEMBERS.fault).desc())
    explained = select(schema.incidents.c.id).filter_by(window=window)
    found: int | None = connection.scalar(query.limit(1)) or connection.scalar(explained.limit(1))
    return found


def latest(
    connection: Connection, scope: Scope, passes: Callable[[Conversation], bool] = bool, most: int = 0
) -> dict[int, Conversation]:
    """The latest finished conversations that have their text, by number, the earliest first."""
    most, found = most or MOST_CONVERSATIONS, dict[int, Conversation]()
    query = select(*conversations.c["id", "assembled"]).where(_FINISHED, conversations.c.has_text, scope)
    before = None
    while len(found) < most and (rows := connection.execute(newest(query, _NUMBER, most, before)).all()):
        for number, data in rows:
            (name := VisitId(data["conversation_id"])).visit = number
            if len(found) < most and passes(one := Conversation.from_json(data | {"conversation_id": name})):
                found[number] = one
        before = rows[-1].id
    return dict(reversed(found.items()))


def outside(workflows: Collection[str]) -> Scope:
    return _WORKFLOW.not_in(list(workflows))


def scored(which: Scope) -> Scope:
    """Picks the conversations of these scores."""
    return _NUMBER.in_(select(scores.c.conversation).where(which))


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


def unmatched(connection: Connection) -> list[tuple[str | None, list[int]]]:
    """The numbers of up to `MOST_UNMATCHED`, by the workflow that they name. Largest group first."""
    query = select(*conversations.c["id", "workflow"]).where(conversations.c.status == "unmatched")
    # The order of the index, so that no more are read than are wanted.
    query = query.order_by(conversations.c.clock.desc(), conversations.c.due_at.desc()).limit(MOST_UNMATCHED)
    groups: dict[str | None, list[int]] = defaultdict(list)
    for number, workflow in sorted(connection.execute(query)):
        groups[workflow].append(number)
    return sorted(groups.items(), key=lambda group: (-len(group[1]), group[0] or ""))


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
