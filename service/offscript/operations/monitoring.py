"""Windows, and the present state of each workflow and agent version, for the page and the metrics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import field
from functools import cache, partial

from sqlalchemy import Connection

from offscript.detector import Departure, departure
from offscript.monitor.verdict import Change, Verdict
from offscript.pipeline.context import Context
from offscript.store import browsing, feedback, incidents, leases, monitoring, outbox, positions
from offscript.store.browsing import Listing
from offscript.store.feedback import Feedback, Mark
from offscript.store.queries import AnyRow, Id, now
from offscript.store.scores import REMEMBERED_SECONDS
from offscript.views import HIDDEN, INLINE, View
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import NotFound


class ChangeMark(View):
    id: int
    mark: Mark
    note: str
    marked_at: float


class MarkedChange(View):
    change: Change = field(metadata=INLINE)
    mark: ChangeMark | None


class WindowView(View):
    id: int
    workflow: str
    agent_version: str
    reference_version: int
    started_at: float
    ended_at: float
    logged_from: float
    logged_until: float
    alerting: bool
    shadow: bool
    flowkl_published: float | None
    note: str | None
    reference: int = field(metadata=HIDDEN)
    # The first verdict, and the verdict with the marks that were made since.
    verdict: Verdict = field(metadata=INLINE)
    current: Verdict = field(metadata=HIDDEN)
    excused: bool
    changes: list[MarkedChange]
    worst: list[Departure]
    # Hides the verdict's list of affected conversations, since the service lists those by incident.
    affected: None = field(default=None, metadata=HIDDEN)


class SegmentView(View):
    workflow: str
    agent_version: str
    # Whether the segment is the candidate reference's, whose alert pages nobody.
    shadow: bool
    scored: int
    scored_at: float
    # By the log's own clock, which in a backlog is long before the score.
    logged_at: float
    alerting: bool
    incident: int | None
    # The version has stopped sending while another goes on. The metrics forget it a day later.
    retired: bool
    forgotten: bool
    last_window: WindowView | None
    last_judged_window: WindowView | None
    # The window whose changes to show: while alerting, the latest that drifted.
    explaining_window: WindowView | None

    @property
    def status(self) -> str:
        if self.retired:
            return "retired"
        return "no_data" if self.last_window is None else self.last_window.current.status


class Queues(View):
    # The stored position of each partition that is subscribed to.
    partitions: list[AnyRow]
    lost_records: int
    lag_records: int
    # Conversations that await a score, that have not finished, and that a reject holds back.
    backlog: int
    unfinished: int
    held: int
    # Events that wait, by destination.
    undelivered: dict[str, int]


class Monitoring(Context):
    def queues(self) -> Queues:
        with self.database.read() as connection:
            stored, backlog = positions.load(connection).values(), leases.backlog(connection)
            unscored, held = (browsing.count(connection, Listing(status=s)) for s in ("open", "held"))
            undelivered = {name: outbox.backlog(connection, name) for name in self.settings.destinations}
        partitions = [row for row in stored if row.subscribed]
        lag = sum(max(0, (row.end_offset or 0) - row.next_offset) for row in partitions)
        lost, unfinished = sum(row.lost for row in stored), max(0, unscored - backlog)
        return Queues(partitions, lost, lag, backlog, unfinished, held, undelivered)

    def windows(self, limit: int, before: Id = None, shadow: bool = False, **labels: str) -> list[WindowView]:
        """Newest first. `labels` are `workflow` and `agent_version`."""
        with self.database.read() as connection:
            rows = monitoring.series(connection, limit, before, shadow, **labels)
            return window_views(connection, rows, examples=True)

    def window(self, number: int) -> WindowView:
        with self.database.read() as connection:
            return window_views(connection, [window_row(connection, number)], examples=True)[0]

    def segments(self, *, with_hold: bool = True) -> list[SegmentView]:
        """One for each workflow and agent version, and another where a candidate runs."""
        with self.database.read() as connection:
            every, time = monitoring.listed(connection), now(connection)
            latest, in_use = incidents.latest_ids(connection), [s for s in every if s.active or s.shadow]
            ids = [n for s in in_use for n in (s.last_window, s.last_judged_window, s.last_drifted_window)]
            windows = window_views(connection, monitoring.windows_with(connection, ids))
        loaded: dict[int | None, WindowView] = {window.id: window for window in windows}
        silences, alike, views = monitoring.silences(every), defaultdict(list), {}
        for own in every:
            alike[own.labels].append(own)
        # The active reference's segment comes last and wins. Until it has one, the labels report no data.
        for own in sorted(every, key=lambda own: (own.labels[:2], own.active)):
            over = silences[own.labels] - self.settings.retire_after_seconds
            is_shown = (own.active or own.shadow) and over <= 0
            alerting = is_shown and own.state.is_alerting(time, self.settings.alert_hold_seconds * with_hold)
            shown = loaded if is_shown else {}
            scored_at = max(one.last_scored_at for one in alike[own.labels])
            views[own.labels, own.shadow] = SegmentView.of(
                own,
                scored=sum(one.scored for one in alike[own.labels]),
                scored_at=scored_at,
                logged_at=max(one.state.logged_at for one in alike[own.labels]) or scored_at,
                alerting=alerting,
                incident=latest.get(own.labels),
                retired=over > 0,
                forgotten=over > REMEMBERED_SECONDS,
                last_window=shown.get(own.last_window),
                last_judged_window=shown.get(own.last_judged_window),
                explaining_window=shown.get(own.last_drifted_window if alerting else own.last_judged_window),
            )
        return list(views.values())


def window_row(connection: Connection, number: int) -> AnyRow:
    if not (found := monitoring.windows_with(connection, [number])):
        raise NotFound("No window has this id; retention may have removed it.")
    return found[0]


def window_views(connection: Connection, rows: Sequence[AnyRow], examples: bool = False) -> list[WindowView]:
    """With `examples`, each has its worst conversations."""
    scores = browsing.with_scores(connection, [n for row in rows if examples for n in row.verdict.worst])
    feedback_on, views = cache(partial(feedback.on_version, connection)), []
    for row in rows:
        given, worst = feedback_on(row.reference), [scores[n] for n in row.verdict.worst if n in scores]
        view = WindowView.of(
            row,
            verdict=row.verdict.named(given.names),
            current=(row.reviewed or row.verdict).named(given.names),
            excused=row.reviewed is not None and not row.reviewed.drifted,
            changes=[marked(change, given) for change in row.verdict.changes],
            worst=[departure(Conversation.from_json(w.assembled), w.score, given.named_steps) for w in worst],
        )
        views.append(view)
    return views


def marked(change: Change, given: Feedback) -> MarkedChange:
    row = given.mark_of(change.pattern)
    return MarkedChange(change.named(given.names), ChangeMark.of(row) if row else None)
