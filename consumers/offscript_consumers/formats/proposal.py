"""Guess a mapping from records that were rejected. A person checks it, so it is never applied by itself."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import mean
from typing import Any

from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import Reason, Unreadable
from offscript_consumers.events import Record, Reject
from offscript_consumers.formats.decoding import decode
from offscript_consumers.formats.fields import maybe_json, spelling
from offscript_consumers.formats.leftovers import left_over
from offscript_consumers.formats.mapping import ROLES, LogMapping
from offscript_consumers.formats.values import read_time

Columns = dict[str, list[Any]]
Read = Callable[[LogMapping], Sequence[Conversation]]

DEEPEST, MOST_ROLES = 5, 6
_ID = re.compile(r"(conv|session|thread|chat|dialog|ticket|call|case)[a-z]*(_(id|uuid|key|no|number|ref))?$")
_TIME = re.compile(r"time|date|_at$|\bts$|sent|created|when")
_ROLE = re.compile(r"role|speaker|sender|author|from|who|side|direction|party|actor")
_USER = "user|customer|client|caller|visitor|guest|patient|human|inbound|^in$|question|query|input"
_AGENT = "agent|bot|assistant|operator|outbound|^out$|answer|reply|response|output"
_EITHER = f"{_USER}|{_AGENT}"
_UNKNOWN_ROLE = re.compile(r"the role ('?)(.+?)\1 is not ")


def proposed(records: Sequence[Record], mapping: LogMapping, read: Read) -> tuple[dict[str, Any], list[str]]:
    """What to add to the mapping, or else what the best guess would leave over."""
    rejects = [reject for record in records for reject in decode(record, mapping).rejects]
    found = _paths(_objects(rejects, Reason.UNKNOWN_FORMAT, Reason.MISSING_FIELD))
    if roles := _roles(records, replace(mapping, **found)):
        found["roles"] = roles
    if not found:
        return {}, []
    guess = replace(mapping, **found)
    unread = _objects(rejects, Reason.UNKNOWN_FORMAT, Reason.MISSING_FIELD, Reason.UNKNOWN_ROLE)
    left = [f"the role {name}" for name in roles if roles[name] == "skip" and name not in mapping.roles]
    left += left_over(unread, read(guess), guess)
    is_better = sum(len(decode(record, guess).rejects) for record in records) < len(rejects)
    return (found if is_better and not left else {}), left


def _objects(rejects: Iterable[Reject], *reasons: Reason) -> list[Any]:
    texts = (
        r.subject.quote or r.record.value.decode(errors="replace") for r in rejects if r.reason in reasons
    )
    return [item for item in map(maybe_json, texts) if isinstance(item, dict)]


def _paths(objects: Sequence[Any]) -> dict[str, Any]:
    columns = _columns(objects)
    ids = (path for path in columns if _ID.search(spelling(path)) and _are_scalars(columns[path]))
    dated = (path for path in columns if _TIME.search(spelling(path)) or ":" in str(columns[path][0]))
    times = (path for path in dated if _are_times(columns[path]))
    found = {"conversation_id": next(ids, None), "timestamp": next(times, None)}
    # A list that few records have holds their calls, and not their turns.
    usual = (path for path in columns if 2 * len(columns[path]) > len(objects))
    lists = (path for path in usual if all(isinstance(value, list) for value in columns[path]))
    inner = ({"turns": path, **turn} for path in lists if (turn := _turn(_columns(chain(*columns[path])))))
    others = {path: values for path, values in columns.items() if path not in found.values()}
    found |= next(inner, {}) or _turn(others) or _exchange(others)
    return {name: path for name, path in found.items() if path is not None}


def _turn(columns: Columns) -> dict[str, str]:
    def likeness(path: str) -> tuple[bool, bool]:
        values = [spelling(str(value)) for value in columns[path]]
        is_known = any(value in ROLES or re.search(_EITHER, value) for value in values)
        return is_known, _ROLE.search(spelling(path)) is not None or path == "[0]"

    short = (path for path, values in columns.items() if _are_scalars(values) and _words(values) < 3)
    role = max((path for path in short if len(set(columns[path])) <= MOST_ROLES), key=likeness, default=None)
    if role is None or not any(likeness(role)) or (text := _wordiest(columns, ".", role)) is None:
        return {}
    return {"role": role, "text": text}


def _exchange(columns: Columns) -> dict[str, str]:
    agent = _wordiest(columns, _AGENT)
    user = _wordiest(columns, _USER, agent)
    return {"user_text": user, "agent_text": agent} if user and agent else {}


def _roles(records: Sequence[Record], mapping: LogMapping) -> dict[str, Any]:
    """Guesses each unknown role's side from its name, or else so that the agent has the longer turns."""
    roles = dict(mapping.roles)
    # A whole conversation is rejected at its first unknown role, which hides the others.
    while len(roles) <= MOST_ROLES and (unknown := _unknown_roles(records, replace(mapping, roles=roles))):
        roles |= {name: "user" if re.search(_USER, name.lower()) else "agent" for name in unknown}
    unsure = [name for name in roles if name not in mapping.roles and not re.search(_EITHER, name.lower())]
    if roles == mapping.roles or len(roles) > MOST_ROLES:
        return {}

    def likeness(choice: dict[str, Any]) -> tuple[bool, float]:
        chosen = replace(mapping, roles=choice)
        turns = [t for record in records for event in decode(record, chosen).events for t in event.turns]
        user, agent = ([turn.text for turn in turns if turn.role == side] for side in ("user", "agent"))
        return (True, _words(agent) - _words(user)) if user and agent else (False, 0)

    # Beside a user and an agent, a third speaker may be a tool.
    if likeness(without := roles | dict.fromkeys(unsure, "skip"))[0]:
        return without
    choices: list[dict[str, Any]] = [roles, *({**roles, name: "user"} for name in unsure)]
    return max(choices, key=likeness)


def _unknown_roles(records: Sequence[Record], mapping: LogMapping) -> list[str]:
    details = dict.fromkeys(reject.detail for record in records for reject in decode(record, mapping).rejects)
    names = (named[2] for detail in details if (named := _UNKNOWN_ROLE.match(detail)))
    return [name for name in names if name not in mapping.roles]


def _columns(items: Iterable[Any]) -> Columns:
    columns = defaultdict(list)
    for item in items:
        pair = [(f"[{n}]", value) for n, value in enumerate(item)] if isinstance(item, list) else ()
        for path, value in pair or _leaves(item, ()):
            columns[path].append(value)
    return columns


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value := maybe_json(value), dict) and len(keys) < DEEPEST:
        yield from (leaf for key, item in value.items() for leaf in _leaves(item, (*keys, key)))
    elif keys and value not in (None, ""):
        yield ".".join(key if re.fullmatch(r"[\w .@-]+", key) else json.dumps(key) for key in keys), value


def _wordiest(columns: Columns, name: str, other: str | None = None) -> str | None:
    texts = (p for p in columns if p != other and re.search(name, spelling(p)) and _words(columns[p]))
    return max(texts, key=lambda path: _words(columns[path]), default=None)


def _words(values: Sequence[Any]) -> float:
    return mean(len(value.split()) if isinstance(value, str) else 0 for value in values)


def _are_scalars(values: Sequence[Any]) -> bool:
    return all(isinstance(value, str | int) for value in values)


def _are_times(values: Sequence[Any]) -> bool:
    try:
        return all((read_time(value, "dmy") or 0) > 1e9 for value in values)
    except Unreadable:
        return False
