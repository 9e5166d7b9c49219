"""List stored conversations, each with what went wrong in it: a page at a time, or as an export."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from sqlalchemy import Connection

from offscript.detector import Pattern, flagged_turn
from offscript.monitor.concentration import as_written
from offscript.notation import trace_link
from offscript.operations import exports
from offscript.pipeline.context import Context
from offscript.store import browsing, feedback, incidents, rules
from offscript.store.browsing import Listing
from offscript.store.queries import Rows
from offscript.views import View
from offscript_consumers.conversation import PLACEHOLDER, Metadata
from offscript_consumers.errors import NotFound

# Conditions on metadata have no index, so one page tests them on at most this many conversations.
MOST_SEARCHED = 20_000
ROWS_PER_READ = 1_000
MOST_METADATA = 200
_COLUMNS = "conversation_id", "turn", "description", "logged_at", "trace_url"
_LABELS = "workflow", "agent_version", "rule"


class Row(View):
    # The number of this visit.
    id: int
    conversation_id: str
    workflow: str | None
    agent_version: str | None
    status: str
    logged_at: float
    metadata: Metadata
    fault: int | None = None
    # Where and how it went wrong, if it did, and by which rule.
    turn: int | None = None
    description: str | None = None
    rule: str | None = None
    # The rule has since been edited or removed.
    superseded: bool = False
    trace_url: str | None = None


class Page(View):
    conversations: list[Row]
    next_before: int | None
    # How many match, on this page and after it. It is a lower bound if the search stopped at its limit.
    count: int
    count_is_exact: bool


class Listings(Context):
    def page(self, wanted: Listing, limit: int, before: int | None = None) -> Page:
        """Newest first."""
        most = MOST_SEARCHED if wanted.where else limit + 1
        with self.database.read() as connection:
            found, reached = browsing.search(connection, wanted, most, before)
            rows = list(self._rows(connection, wanted, found[:limit]))
            count = browsing.count(connection, wanted, before) if reached and not wanted.where else len(found)
        next_before = rows[-1].id if rows and len(found) > limit else reached
        return Page(rows, next_before, count, not (reached and wanted.where))

    def common_values(self, wanted: Listing) -> list[tuple[str, int]]:
        """Conditions that the latest conversations meet, with their counts. Masked values are left out."""
        with self.database.read() as connection:
            found, _ = browsing.search(connection, replace(wanted, where=()), ROWS_PER_READ)
        pairs = (f"{key}={as_written(value)}" for row in found for key, value in (row.metadata or {}).items())
        return Counter(pair for pair in pairs if not PLACEHOLDER.search(pair)).most_common(MOST_METADATA)

    def exported(self, wanted: Listing, form: exports.Format) -> Iterator[bytes]:
        # A mistake is raised here, and not from the middle of a download.
        self.page(wanted, 1)
        if form == "jsonl":
            return exports.written(form, (), map(vars, self._all(wanted)))
        counts = Counter(f"metadata.{key}" for row in self._all(wanted) for key in row.metadata)
        columns = [*_COLUMNS, *_LABELS] if wanted.incident is None else ["incident", *_COLUMNS]
        keys = sorted(key for key, _ in counts.most_common(MOST_METADATA))
        rows = (_flat(row) | {"incident": wanted.incident} for row in self._all(wanted))
        return exports.written(form, [*columns, *keys], rows, marks_utf8=True)

    def _all(self, wanted: Listing) -> Iterator[Row]:
        """In parts, so that a slow download holds no connection."""
        before = None
        while True:
            with self.database.read() as connection:
                found, before = browsing.search(connection, wanted, ROWS_PER_READ, before)
                rows = list(self._rows(connection, wanted, found))
            yield from rows
            if before is None:
                return

    def _rows(self, connection: Connection, wanted: Listing, found: Rows) -> Iterator[Row]:
        """Each row describes what the filters ask for, or else a broken rule, or else the leading finding."""
        feedback_on, rule, faults = cache(partial(feedback.on_version, connection)), wanted.rule or None, []
        is_of_rules = wanted.finding in (None, "any", "broken_rule", "not_judged")
        if wanted.incident is not None:
            incident = incidents.find(connection, wanted.incident)
            rule, is_of_rules = incident.rule, incident.rule is not None
            names = {} if rule else feedback_on(incident.reference).names
            faults = [fault.change.named(names).description for fault in incident.faults]
            if wanted.fault not in (None, *range(len(faults))):
                raise NotFound(f"Incident {incident.id} has no fault {wanted.fault}; they count from 0.")
        matches, is_judged = {row.id: row for row in found}, wanted.finding != "not_judged"
        violations = rules.violations_of(connection, list(matches) if is_of_rules else [])[::-1]
        first = {v.conversation: v for v in violations if v.judged == is_judged and rule in (None, v.rule)}
        for stored in browsing.numbered(connection, matches, whole=False)[::-1]:
            match, score = matches[stored.id], stored.score
            time = match.logged_at if faults else stored.logged_at or stored.last_event_at
            row = Row.of(match, stored, first.get(stored.id), metadata=match.metadata or {}, logged_at=time)
            words = faults[match.fault] if faults else None
            if row.rule is None and score and (faults or flagged_turn(score) is not None):
                row, words = replace(row, turn=score.worst_turn), words or "off track"
                if one := min(score.findings, key=lambda one: one.kind != wanted.finding, default=None):
                    steps = feedback_on(stored.reference).named_steps
                    row, words = replace(row, turn=one.turn), str(Pattern.of(one, steps))
            link = trace_link(self.settings.trace_url, vars(row))
            yield replace(row, description=row.description or words, trace_url=link)


def _flat(row: Row) -> dict[str, object]:
    return vars(row) | {f"metadata.{key}": as_written(value) for key, value in row.metadata.items()}
