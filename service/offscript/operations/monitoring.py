"""Windows, and the present state of each workflow and agent version, for the page and the metrics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from sqlalchemy import Connection

from offscript.monitor.departures import Departure, departure
from offscript.monitor.verdict import Change, Verdict
from offscript.pipeline.context import Context
from offscript.store import browsing, feedback, incidents, monitoring
from offscript.store.database import AnyRow, now
from offscript.store.feedback import Feedback, Mark
from offscript.store.scores import REMEMBERED_SECONDS
from offscript.views import HIDDEN, INLINE
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import NotFound


@dataclass(frozen=True)
class ChangeMark:
    id: int
    mark: Mark
    note: str


@dataclass(frozen=True)
class MarkedChange:
    change: Change = field(metadata=INLINE)
    mark: ChangeMark | None


@dataclass(frozen=True)
class WindowView:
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
    # As it was first judged, and as it stands with the marks that were made since.
    verdict: Verdict = field(metadata=INLINE)
    current: Verdict = field(metadata=HIDDEN)
    excused: bool
    changes: list[MarkedChange]
    worst: list[Departure]
    # Only a log's window names every conversation that it affects. The service has incidents for that.
    affected: None = field(default=None, metadata=HIDDEN)


@dataclass(frozen=True)
class SegmentView:
    workflow: str
    agent_version: str
    # It describes the candidate reference, whose alert pages nobody.
    shadow: bool
    scored: int
    scored_at: float
    # By the log's own clock, which in a backlog is long before the score.
    logged_at: float
    alerting: bool
    incident: int | None
    # It has stopped sending while another version goes on. A day later the metrics forget it.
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


class Monitoring(Context):
    def windows(
        self,
        limit: int,
        before: int | None = None,
        shadow: bool = False,
        *,
        with_worst: bool = True,
        **labels: str | None,
    ) -> list[WindowView]:
        """Newest first. `labels` are `workflow` and `agent_version`."""
        with self.database.read() as connection:
            return window_views(
                connection, monitoring.series(connection, limit, before, shadow, **labels), with_worst
            )

    def window(self, number: int) -> WindowView:
        with self.database.read() as connection:
            return window_views(connection, [window_row(connection, number)], with_worst=True)[0]

    def segments(self, *, with_hold: bool = True) -> list[SegmentView]:
        """One for each workflow and agent version, and another where a candidate runs."""
        with self.database.read() as connection:
            every, time, latest = (
                monitoring.listed(connection),
                now(connection),
                incidents.latest_ids(connection),
            )
            in_use = [own for own in every if own.active or own.shadow]
            numbers = [
                n
                for own in in_use
                for n in (own.last_window, own.last_judged_window, own.last_drifted_window)
            ]
            loaded: dict[int | None, WindowView] = {
                w.id: w for w in window_views(connection, monitoring.windows_with(connection, numbers))
            }
        silences, alike, views = monitoring.silences(every), defaultdict(list), {}
        for own in every:
            alike[own.labels].append(own)
        # The active reference's segment comes last and wins. Until it has one, the labels report no data.
        for own in sorted(every, key=lambda own: (own.labels[:2], own.active)):
            over = silences[own.labels] - self.settings.retire_after_seconds
            is_shown = (own.active or own.shadow) and over <= 0
            alerting = is_shown and own.state.is_alerting(time, self.settings.alert_hold_seconds * with_hold)
            shown, scored_at = (
                loaded if is_shown else {},
                max(one.last_scored_at for one in alike[own.labels]),
            )
            views[own.labels, own.shadow] = SegmentView(
                workflow=own.workflow,
                agent_version=own.agent_version,
                shadow=own.shadow,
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


def window_views(
    connection: Connection, rows: Sequence[AnyRow], with_worst: bool = False
) -> list[WindowView]:
    worst = browsing.with_scores(
        connection, [score for row in rows if with_worst for score in row.verdict.worst]
    )
    feedback_on, views = cache(partial(feedback.on_version, connection)), []
    for row in rows:
        given, own = (
            feedback_on(row.reference),
            [worst[score] for score in row.verdict.worst if score in worst],
        )
        columns = {
            name: value
            for name, value in row._asdict().items()
            if name not in ("segment", "closed_at", "verdict", "reviewed")
        }
        view = WindowView(
            **columns,
            verdict=row.verdict.named(given.names),
            current=(row.reviewed or row.verdict).named(given.names),
            excused=row.reviewed is not None and not row.reviewed.drifted,
            changes=[marked(change, given) for change in row.verdict.changes],
            worst=[
                departure(Conversation.from_json(one.assembled), one.score, given.named_steps) for one in own
            ],
        )
        views.append(view)
    return views


def marked(change: Change, given: Feedback) -> MarkedChange:
    row = given.mark_of(change.pattern)
    return MarkedChange(change.named(given.names), ChangeMark(row.id, row.mark, row.note) if row else None)
