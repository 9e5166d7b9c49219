"""Rejects: list them by cause, since a flood of one kind must not hide another; dismiss or retry them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from offscript.pipeline.context import Context
from offscript.pipeline.ingest import Ingest, origin_at_reused_offset
from offscript.store import rejects
from offscript.store.database import CONVERSATIONS
from offscript.store.queries import Id
from offscript.views import HIDDEN, View
from offscript_consumers.errors import NotFound, OffscriptError, Reason
from offscript_consumers.events import digest
from offscript_consumers.sources.kafka.source import topic_reader

MOST_GROUPS_OF_A_REASON = 10
BATCH_RECORDS = 1_000
_GONE = "read after all, or removed by retention"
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
# The parts of a detail that differ between records: the parser's complaint, a value, or a number.
_PARTICULARS = re.compile(
    r"""(?<=not JSON) \(.*\)|^.*(?= is not an object)|(?<=, not ).*|(?<!\w)(['"]).*?(?:\1|\.\.\.)|\d+"""
)


class RejectView(View):
    id: int
    reason: str
    detail: str
    source: str
    partition: int | None
    offset: int
    excerpt: str
    rejected_at: float
    position: str


class RejectGroup(View):
    group: str
    reason: str
    count: int
    first_at: float
    # Whether the group gathers the rarest causes of its reason.
    is_mixed: bool
    fix: str
    latest: RejectView


class RejectsView(View):
    rejects: list[RejectView]
    groups: list[RejectGroup]
    # How often each type of message part was not understood.
    unknown_parts: list[dict[str, Any]] = field(metadata=HIDDEN)


@dataclass
class Retried:
    read: int = 0
    still_rejected: int = 0
    out_of_reach: int = 0
    late: int = 0


@dataclass
class Rejects(Context):
    ingest: Ingest

    def listed(self, limit: int, before: int | None = None, group: str | None = None) -> RejectsView:
        """The newest rejects and the largest groups first."""
        with self.database.read() as connection:
            groups = _groups(connection)
            ids = None if group is None else _members(connection, groups, group, limit, before)
            rows = rejects.latest(connection, limit=limit, before=before, ids=ids)
            unknown = rejects.unknown_part_tallies(connection)
        shown = [one for one in groups if group in (None, one.group)]
        return RejectsView([RejectView(**row) for row in rows], shown, unknown)

    def dismiss(self, ids: Sequence[int] = (), group: str | None = None) -> int:
        """Returns how many rejects went. A conversation that they held back is then judged as whole."""
        if group is not None:
            with self.database.read() as connection:
                ids = [*ids, *_members(connection, _groups(connection), group, None, None)]
        with self.database.write(CONVERSATIONS) as connection:
            if not (count := rejects.forget(connection, "id", ids)):
                raise NotFound(f"No reject has this id; it may have been {_GONE}.")
        return count

    def retry(self) -> Retried:
        """Read rejected records from their topic again, since only a masked excerpt of each is stored."""
        if not self.settings.topic:
            raise OffscriptError("Say where the records are with --kafka HOST:PORT --topic NAME.")
        with self.database.read() as connection:
            wanted = rejects.positions(connection)
        offsets, result = defaultdict(list), Retried()
        for position in wanted.values():
            offsets[position.source, position.partition].append(position.offset)
        with topic_reader(self.settings.cluster, self.settings.topic) as reader:
            found = (
                replace(record, origin=origin)
                for (topic, partition), places in offsets.items()
                if partition is not None
                for record in reader.at(topic, partition, places)
                # A topic that was created anew has other records at these offsets.
                for origin in wanted.keys() & {record.origin, origin_at_reused_offset(record)}
            )
            while batch := list(islice(found, BATCH_RECORDS)):
                receipt = self.ingest.take_again(batch)
                still = len({reject.record.origin for reject in receipt.rejects})
                result.read += len(batch) - still
                result.still_rejected += still
                result.late += receipt.counts["late"]
        return replace(result, out_of_reach=len(wanted) - result.read - result.still_rejected)


def _groups(connection: Connection) -> list[RejectGroup]:
    """Largest first. A reason's rarest causes share one group, whose key is the reason."""
    causes: dict[str, dict[str, Any]] = {}
    for tally in rejects.tallies(connection):
        _add(causes, _key(tally["reason"], tally["detail"]), tally)
    kept, seen = dict[str, dict[str, Any]](), Counter[str]()
    for key, tally in sorted(causes.items(), key=lambda item: -item[1]["count"]):
        seen[reason := tally["reason"]] += 1
        _add(kept, key if seen[reason] <= MOST_GROUPS_OF_A_REASON else reason, tally)
    ids, groups = [tally["latest"] for tally in kept.values()], []
    latest = {row["id"]: RejectView(**row) for row in rejects.latest(connection, limit=len(ids), ids=ids)}
    for key, tally in kept.items():
        # Retention may have removed the reject meanwhile.
        if reject := latest.get(tally["latest"]):
            reason, counts = reject.reason, (tally["count"], tally["first_at"])
            groups.append(RejectGroup(key, reason, *counts, key == reason, _FIXES.get(reason, ""), reject))
    return groups


def _members(connection: Connection, groups: list[RejectGroup], key: str, limit: Id, before: Id) -> list[int]:
    """The ids of one group's rejects, newest first."""
    reasons = {group.group: group.reason for group in groups}
    if (reason := reasons.get(key)) is None:
        raise NotFound(f"No rejects are in this group; they may have been {_GONE}.")
    with closing(rejects.details(connection, reason, before)) as rows:
        causes = ((number, _key(reason, detail)) for number, detail in rows)
        members = (number for number, cause in causes if key == (cause if cause in reasons else reason))
        return list(islice(members, limit))


def _key(reason: str, detail: str) -> str:
    # Each unknown role needs a line of its own in the mapping.
    cause = detail if reason == Reason.UNKNOWN_ROLE else _PARTICULARS.sub("", detail)
    return digest([reason, cause])[:8]


def _add(found: dict[str, dict[str, Any]], key: str, tally: dict[str, Any]) -> None:
    group = found.setdefault(key, tally | {"count": 0})
    group["count"] += tally["count"]
    group["first_at"] = min(group["first_at"], tally["first_at"])
    group["latest"] = max(group["latest"], tally["latest"])
