"""The first screen: what alerts, what has arrived without a score, and one agent version's windows."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from offscript.detector import Step
from offscript.monitor.flow_graph import FlowGraph, flow_graph
from offscript.monitor.path_features import PathFeatures
from offscript.operations.conversations import ConversationView, conversation_view
from offscript.operations.feedback import Feedback, MarkOnChange
from offscript.operations.incidents import IncidentView, incident_views
from offscript.operations.monitoring import Monitoring, SegmentView, WindowView
from offscript.operations.next_steps import Advice, advice
from offscript.ordering import natural
from offscript.pipeline.context import Context
from offscript.store import browsing, feedback, leases, monitoring, versions
from offscript.store.browsing import Group
from offscript.store.database import now
from offscript.store.versions import ReferenceVersion
from offscript_consumers.errors import NotFound

TIMELINE_WINDOWS = 200
UNMATCHED_WORKFLOWS = 10
_PLACES = {"drift": 0, "silent": 2, "no_traffic": 3, "retired": 4}


@dataclass(frozen=True)
class Entry:
    workflow: str
    status: str
    # None for a workflow that has a reference and no traffic.
    state: SegmentView | None = None

    @property
    def agent_version(self) -> str | None:
        return self.state.agent_version if self.state else None

    @property
    def alerting(self) -> bool:
        return self.state is not None and self.state.alerting


@dataclass(frozen=True)
class Arrivals:
    open: Group
    # Of the open ones, those that have finished and are next in line for a score.
    finished: int
    held: Group
    unmatched: int
    has_more_unmatched: bool
    unmatched_groups: list[tuple[Group, Advice]]
    rejected: int
    has_rules: bool


@dataclass(frozen=True)
class Tally:
    # Those that were large enough for a verdict, and those of them that drifted.
    windows: int
    drifted: list[int]


@dataclass(frozen=True)
class Trial:
    """How the candidate and the active reference judged the same conversations, each in its own windows."""

    conversations: int
    active: Tally
    candidate: Tally
    would_alert: bool
    activate_command: str


@dataclass(frozen=True)
class WindowDetail:
    window: WindowView
    worst: list[ConversationView]
    # None once most of its conversations have been deleted.
    flow: tuple[FlowGraph, list[Step]] | None
    accept_command: str


@dataclass(frozen=True)
class History:
    # Oldest first, with the candidate's beside them.
    windows: list[WindowView]
    tried: list[WindowView]
    last_drifted: int | None
    older: int | None
    newer: int | None = None
    detail: WindowDetail | None = None


@dataclass(frozen=True)
class Overview:
    time: float
    # Of every workflow, whether a reference or a declared rule raised them.
    ongoing: list[IncidentView]
    arrivals: Arrivals
    entries: list[Entry]
    entry: Entry | None
    active: ReferenceVersion | None = None
    candidate: ReferenceVersion | None = None
    fine_changes: Sequence[MarkOnChange] = ()
    incident: IncidentView | None = None
    trial: Trial | None = None
    history: History | None = None


class Overviews(Context):
    def show(self, workflow: str | None, agent_version: str | None, window: int | None) -> Overview:
        """Without a choice, the segment that most needs a look, and the window that explains it."""
        windows = Monitoring(**vars(self))
        states, asked = windows.segments(), None if window is None else windows.window(window)
        if asked is not None:
            workflow, agent_version = asked.workflow, asked.agent_version
        with self.database.read() as connection:
            time, stored = now(connection), versions.references.listed(connection)
            known = self._entries(states, stored, time)
            entry = _chosen(known, workflow, agent_version)
            listed = [own for own in known if own is entry or not (own.state and own.state.forgotten)]
            ongoing = incident_views(connection, None, resolved_at=None)
            view = Overview(time, ongoing, self._arrivals(connection, stored), listed, entry)
        if entry is None:
            return view
        active, candidate = (
            next((v for v in stored if (v.workflow, v.use) == (entry.workflow, use)), None)
            for use in ("active", "shadow")
        )
        fine = [
            change for change in Feedback(**vars(self)).listed(entry.workflow, 0).changes if change.silences
        ]
        view = replace(view, active=active, candidate=candidate, fine_changes=fine)
        if (state := entry.state) is None:
            return view
        with self.database.read() as connection:
            incident = next(iter(incident_views(connection, 1, id=state.incident)), None)
            trial = None
            if active and candidate and not state.retired:
                trial = _trial(connection, state, states, active, candidate)
        return replace(view, incident=incident, trial=trial, history=self._history(state, asked, candidate))

    def flow_of(self, version: ReferenceVersion) -> tuple[FlowGraph, list[Step]]:
        with self.database.read() as connection:
            own = PathFeatures(versions.paths_of(connection, version.id))
            return flow_graph(own, own, ()), _drawn_steps(connection, version.id)

    def _entries(
        self, states: Sequence[SegmentView], stored: Sequence[ReferenceVersion], time: float
    ) -> list[Entry]:
        """Those that most need a look come first."""
        # As long as the NoRecentWindow alert waits, and never less than it takes to retire a version.
        silence = max(2 * self.settings.window_max_age_seconds, self.settings.retire_after_seconds)
        present = {(s.workflow, s.agent_version): s for s in sorted(states, key=lambda s: not s.shadow)}
        found = [
            Entry(name, "no_traffic") for name in {v.workflow for v in stored} - {s.workflow for s in states}
        ]
        for state in present.values():
            is_silent = not state.retired and state.logged_at < time - silence
            found.append(Entry(state.workflow, "silent" if is_silent else state.status, state))
        return sorted(
            found,
            key=lambda e: (
                not e.alerting,
                _PLACES.get(e.status, 1),
                natural(e.workflow),
                natural(e.agent_version or ""),
            ),
        )

    def _arrivals(self, connection: Connection, stored: Sequence[ReferenceVersion]) -> Arrivals:
        unmatched, groups = browsing.unmatched(connection, UNMATCHED_WORKFLOWS)
        return Arrivals(
            open=browsing.with_status(connection, "open"),
            finished=leases.backlog(connection),
            held=browsing.with_status(connection, "held"),
            unmatched=unmatched,
            has_more_unmatched=unmatched == browsing.MOST_UNMATCHED,
            unmatched_groups=[
                (group, advice(group, stored, self.settings.default_workflow)) for group in groups
            ],
            rejected=browsing.many_rejects(connection),
            has_rules=bool(versions.rules.listed(connection, active=True)),
        )

    def _history(
        self, state: SegmentView, asked: WindowView | None, candidate: ReferenceVersion | None
    ) -> History:
        def listed(before: int | None, shadow: bool = False) -> list[WindowView]:
            labels = {"workflow": state.workflow, "agent_version": state.agent_version}
            return Monitoring(**vars(self)).windows(
                TIMELINE_WINDOWS, before, shadow, with_worst=False, **labels
            )[::-1]

        # A window of the active reference's predecessor says nothing of the present.
        window = asked or (state.explaining_window if state.alerting else None) or state.last_window
        windows, before, detail, newer = listed(None), None, None, list[int]()
        older = windows[-1].id if windows else None
        last_drifted = max((own.id for own in windows if own.verdict.drifted), default=None)
        if window is not None:
            with self.database.read() as connection:
                older, newer = monitoring.beside(connection, window.id, max(1, TIMELINE_WINDOWS // 2))
                detail = _detail(connection, window)
            if len(windows) == TIMELINE_WINDOWS and window.id < windows[0].id:
                windows = listed(before := max([window.id, *newer]) + 1)
        tried = (
            [own for own in listed(before, shadow=True) if own.reference == candidate.id] if candidate else []
        )
        return History(windows, tried, last_drifted, older, next(iter(newer), None), detail)


def _chosen(known: Sequence[Entry], workflow: str | None, agent_version: str | None) -> Entry | None:
    """None if the address names nothing, and nothing has been scored."""
    if workflow is None and agent_version is None:
        return next((entry for entry in known if entry.state), None)
    own = [entry for entry in known if workflow in (None, entry.workflow)]
    if workflow is not None and not own:
        raise NotFound(f"No reference is named {workflow!r}, so this workflow is not watched for drift.")
    if (
        found := next((entry for entry in own if agent_version in (None, entry.agent_version)), None)
    ) is None:
        whose = "" if workflow is None else f" of {workflow!r}"
        raise NotFound(
            f"No conversation{whose} has been scored with the agent version {agent_version!r}, "
            "or retention has removed them."
        )
    return found


def _trial(
    connection: Connection,
    state: SegmentView,
    states: Sequence[SegmentView],
    active: ReferenceVersion,
    candidate: ReferenceVersion,
) -> Trial:
    segments = [
        monitoring.of_version(connection, version.id).get(state.agent_version)
        for version in (candidate, active)
    ]
    shared = (
        monitoring.shared_windows(connection, segments[0], segments[1].id)
        if segments[0] and segments[1]
        else []
    )

    def tally(numbers: Sequence[int | None]) -> Tally:
        verdicts = {
            row.id: row.reviewed or row.verdict for row in monitoring.windows_with(connection, numbers)
        }
        judged = sum(verdict.status != "too_little_data" for verdict in verdicts.values())
        return Tally(judged, sorted(number for number, verdict in verdicts.items() if verdict.drifted))

    labels = state.workflow, state.agent_version
    return Trial(
        conversations=sum(count for _, _, count in shared),
        active=tally([beside for _, beside, _ in shared]),
        candidate=tally([own for own, _, _ in shared]),
        would_alert=any(s.shadow and s.alerting and (s.workflow, s.agent_version) == labels for s in states),
        activate_command=shlex.join(
            ["offscript", "reference", "activate", state.workflow, str(candidate.version)]
        ),
    )


def _detail(connection: Connection, window: WindowView) -> WindowDetail:
    paths, rows, flow = (
        monitoring.paths_in(connection, window.id),
        browsing.with_scores(connection, window.verdict.worst),
        None,
    )
    if len(paths) >= window.verdict.conversations / 2:
        usual = PathFeatures(versions.paths_of(connection, window.reference))
        flow = (
            flow_graph(usual, PathFeatures(paths), window.verdict.changes),
            _drawn_steps(connection, window.reference),
        )
    worst = [conversation_view(connection, rows[score]) for score in window.verdict.worst if score in rows]
    command = ["offscript", "reference", "accept", window.workflow, "--agent-version", window.agent_version]
    return WindowDetail(window, worst, flow, shlex.join(command))


def _drawn_steps(connection: Connection, reference: int) -> list[Step]:
    """A tool that has a name is still drawn as a tool."""
    given = feedback.on_version(connection, reference)
    return [replace(step, text=given.names.get(step.text, step.text)) for step in given.steps]
