"""Rejects that have one cause, and so one fix. A flood of one kind must not hide another."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from offscript.store import rejects
from offscript.store.database import CONVERSATIONS, Database, in_chunks
from offscript_consumers.errors import NotFound, Reason
from offscript_consumers.events import digest

MOST_GROUPS_OF_A_REASON = 10
_FIXES: dict[str, str] = {
    Reason.MALFORMED: "Have the emitter write each record as one whole JSON value, in UTF-8.",
    Reason.UNKNOWN_FORMAT: "Say in `mapping` which fields hold the id, the role and the text.",
    Reason.UNKNOWN_ROLE: "Say in `mapping.roles` whether this role is a user, an agent or a tool call.",
    Reason.MISSING_FIELD: "Log the field, or say in `mapping` which field holds it.",
    Reason.INVALID_FIELD: "Correct the field in the emitter, or say in `mapping` how to read it.",
    Reason.BINARY: "Publish the records as JSON.",
    Reason.NO_CONTENT: "Have the emitter log its messages whole.",
    Reason.TOO_LARGE: "Shorten or split what the emitter logs.",
    Reason.SCORING_FAILED: "This is a fault in Offscript: report it, with the error from the service's log.",
}
# What a detail says of its own record: the parser's complaint, a value, or a number.
_PARTICULARS = re.compile(
    r"""(?<=not JSON) \(.*\)|^.*(?= is not an object)|(?<=, not ).*|(?<!\w)(['"]).*?(?:\1|\.\.\.)|\d+"""
)


def groups(connection: Connection) -> list[dict[str, Any]]:
    """Largest first, each with its latest reject. A reason's rarest causes share one group."""
    found: dict[str, dict[str, Any]] = {}
    for tally in rejects.tallies(connection):
        _add(found, _key(tally["reason"], tally["detail"]), tally)
    kept: dict[str, dict[str, Any]] = {}
    seen = Counter[str]()
    for key, group in sorted(found.items(), key=lambda item: -item[1]["count"]):
        seen[reason := group["reason"]] += 1
        _add(kept, key if seen[reason] <= MOST_GROUPS_OF_A_REASON else reason, group)
    ids = [group["latest"] for group in kept.values()]
    latest = {row["id"]: row for row in rejects.latest(connection, limit=len(ids), ids=ids)}
    return [
        {
            "group": key,
            "reason": group["reason"],
            "count": group["count"],
            "first_at": group["first_at"],
            "is_mixed": key == group["reason"],
            "fix": _FIXES.get(group["reason"], ""),
            "latest": latest[group["latest"]],
        }
        for key, group in kept.items()
        # Retention may have removed the reject meanwhile.
        if group["latest"] in latest
    ]


def group_with_rows(
    connection: Connection, key: str, *, limit: int, before: int | None = None
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The rows are newest first."""
    group, ids = _members(connection, key, limit, before)
    return group, [
        row for part in in_chunks(ids) for row in rejects.latest(connection, limit=limit, ids=part)
    ]


def dismiss(database: Database, ids: Sequence[int] = (), group: str | None = None) -> int:
    """How many went. A conversation that they held back is then judged as whole."""
    if group is not None:
        with database.read() as connection:
            ids = [*ids, *_members(connection, group, None, None)[1]]
    with database.write(CONVERSATIONS) as connection:
        if not (count := rejects.forget(connection, "id", ids)):
            raise NotFound("No reject has this id; it may have been mended, or removed by retention.")
    return count


def _members(
    connection: Connection, key: str, limit: int | None, before: int | None
) -> tuple[dict[str, Any], list[int]]:
    every = {group["group"]: group for group in groups(connection)}
    if key not in every:
        raise NotFound("No rejects are in this group; they may have been mended, or removed by retention.")
    reason = every[key]["reason"]

    def belongs(detail: str) -> bool:
        own = _key(reason, detail)
        return key == (own if own in every else reason)

    with closing(rejects.details(connection, reason, before)) as rows:
        ids = list(islice((number for number, detail in rows if belongs(detail)), limit))
    return every[key], ids


def _key(reason: str, detail: str) -> str:
    # Each unknown role needs a line of its own in the mapping.
    cause = detail if reason == Reason.UNKNOWN_ROLE else _PARTICULARS.sub("", detail)
    return digest([reason, cause])[:8]


def _add(found: dict[str, dict[str, Any]], key: str, tally: dict[str, Any]) -> None:
    group = found.setdefault(key, tally | {"count": 0})
    group["count"] += tally["count"]
    group["first_at"] = min(group["first_at"], tally["first_at"])
    group["latest"] = max(group["latest"], tally["latest"])
