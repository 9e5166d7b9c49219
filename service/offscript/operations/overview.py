"""The first screen: what alerts, what has arrived without a score, and one agent version's windows."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from offscript.detector import Step
from offscript.monitor.flow_graph import FlowGraph, PathFeatures, flow_graph
from offscript.monitor.verdict import Change, Verdict
from offscript.notation import natural
from offscript.operations.conversations import ConversationView, conversation_view
from offscript.operations.feedback import Feedback, MarkOnChange
from offscript.operations.incidents import IncidentView, incident_views
from offscript.operations.listing import Listings, Page
from offscript.operations.monitoring import Monitoring, SegmentView, WindowView, window_views
from offscript.pipeline.context import Context
from offscript.references.building import check_name
from offscript.rules.declared import NO_WORKFLOW
from offscript.store import browsing, feedback, leases, monitoring, versions
from offscript.store.queries import Id, Rows, now
from offscript.store.versions import ReferenceVersion
from offscript.views import View
from offscript_consumers.errors import NotFound, OffscriptError

TIMELINE_WINDOWS = 200
UNMATCHED_WORKFLOWS, EXAMPLES = 10, 3
Flow = tuple[FlowGraph, list[Step]]
# The order of the list, after the alerting. Any other status has place 1.
_PLACES = {"drift": 0, "silent": 2, "no_traffic": 3, "retired": 4}


class Entry(View):
    workflow: str
    status: str
    # A workflow that has a reference and no traffic has neither.
    agent_version: str | None = None
    state: SegmentView | None = None
    alerting: bool = False


class Unmatched(View):
    workflow: str | None
    count: int
    examples: Rows
    # Why they match no reference, and the arguments of the `reference` commands that give them one.
    reason: str
    commands: list[list[str]]


class Arrivals(View):
    open: Page
    held: Page
    # The open conversations that have finished and are next in line for a score.
    finished: int
    unmatched: int
    unmatched_groups: list[Unmatched]
    rejected: int
    has_rules: bool


class Trial(View):
    """How the candidate and the active reference judged the same conversations, each in its own windows."""

    conversations: int
    # The verdicts, by their windows' ids.
    active: dict[int, Verdict]
    candidate: dict[int, Verdict]
    would_alert: bool


class History(View):
    # Oldest first, with the candidate's beside them.
    windows: list[WindowView]
    tried: list[WindowView]
    last_drifted: int | None
    # The window that is open, and the ids of its neighbours.
    window: WindowView | None
    older: int | None
    newer: int | None
    worst: list[ConversationView]
    # None once most of its conversations have been deleted.
    flow: Flow | None


@dataclass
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
    # The chosen window's incident, or else the agent version's latest.
    incident: IncidentView | None = None
    trial: Trial | None = None
    history: History | None = None


@dataclass
class Overviews(Context):
    monitoring: Monitoring
    feedback: Feedback

    def show(self, workflow: str | None, agent_version: str | None, window: int | None) -> Overview:
        """Without a choice, the segment that most needs a look, and the window that explains it."""
        states, asked = self.monitoring.segments(), None if window is None else self.monitoring.window(window)
        if asked is not None:
            workflow, agent_version = asked.workflow, asked.agent_version
        shadow_alerts = {(s.workflow, s.agent_version) for s in states if s.shadow and s.alerting}
        arrivals = self._arrivals()
        with self.database.read() as connection:
            time, stored = now(connection), versions.references.listed(connection)
            known = self._entries(states, stored, time)
            entry = _chosen(known, workflow, agent_version)
            listed = [one for one in known if one is entry or not (one.state and one.state.forgotten)]
            ongoing = incident_views(connection, None, resolved_at=None)
            view = Overview(time, ongoing, arrivals, listed, entry)
            if entry is None:
                return view
            in_use = {version.use: version for version in stored if version.workflow == entry.workflow}
            view.active, view.candidate = in_use.get("active"), (candidate := in_use.get("shadow"))
            if (state := entry.state) is not None:
                number = browsing.incident_of(connection, asked.id) if asked else state.incident
                view.incident = next(iter(incident_views(connection, 1, id=number)), None)
                view.history = _history(connection, state, asked, candidate.id if candidate else None)
                if view.active and candidate and not state.retired:
                    alerts = (entry.workflow, state.agent_version) in shadow_alerts
                    view.trial = _trial(connection, state.agent_version, view.active.id, candidate.id, alerts)
        view.fine_changes = [one for one in self.feedback.listed(entry.workflow, 0).changes if one.silences]
        return view

    def flow_of(self, version: ReferenceVersion) -> Flow:
        with self.database.read() as connection:
            return _flow(connection, version.id, [], ())

    def _entries(self, states: list[SegmentView], stored: list[ReferenceVersion], time: float) -> list[Entry]:
        """The segments that most need a look come first."""
        # As long as the NoRecentWindow alert waits, and never less than it takes to retire a version.
        silence = max(2 * self.settings.window_max_age_seconds, self.settings.retire_after_seconds)
        present = {(s.workflow, s.agent_version): s for s in sorted(states, key=lambda s: not s.shadow)}
        unused = {version.workflow for version in stored} - {state.workflow for state in states}
        found = [Entry(name, "no_traffic") for name in unused]
        for state in present.values():
            status = "silent" if not state.retired and state.logged_at < time - silence else state.status
            found.append(Entry(state.workflow, status, state.agent_version, state, state.alerting))
        found.sort(key=lambda entry: (natural(entry.workflow), natural(entry.agent_version or "")))
        return sorted(found, key=lambda entry: (not entry.alerting, _PLACES.get(entry.status, 1)))

    def _arrivals(self) -> Arrivals:
        page, default = Listings.of(self).page, self.settings.default_workflow
        open_, held = (page(browsing.Listing(status=name), EXAMPLES) for name in ("open", "held"))
        with self.database.read() as connection:
            groups, stored, shown = browsing.unmatched(connection), versions.references.listed(connection), []
            for name, own in groups[:UNMATCHED_WORKFLOWS]:
                examples = browsing.numbered(connection, own[-EXAMPLES:], whole=False)[::-1]
                shown.append(Unmatched(name, len(own), examples, *_advice(name or default, stored)))
            finished, rejected = leases.backlog(connection), browsing.many_rejects(connection)
            has_rules = bool(versions.rules.listed(connection, active=True))
        return Arrivals(open_, held, finished, sum(len(own) for _, own in groups), shown, rejected, has_rules)


def _history(connection: Connection, state: SegmentView, asked: WindowView | None, candidate: Id) -> History:
    def listed(before: int | None, shadow: bool = False) -> list[WindowView]:
        labels = {"workflow": state.workflow, "agent_version": state.agent_version}
        rows = monitoring.series(connection, TIMELINE_WINDOWS, before, shadow, **labels)
        return window_views(connection, rows[::-1])

    # A window of the active reference's predecessor says nothing of the present.
    window = asked or (state.explaining_window if state.alerting else None) or state.last_window
    windows, before, newer, worst, flow = listed(None), None, list[int](), [], None
    older = windows[-1].id if windows else None
    last_drifted = max((one.id for one in windows if one.verdict.drifted), default=None)
    if window is not None:
        older, newer = monitoring.beside(connection, window.id, max(1, TIMELINE_WINDOWS // 2))
        if len(paths := monitoring.paths_in(connection, window.id)) >= window.verdict.conversations / 2:
            flow = _flow(connection, window.reference, paths, window.verdict.changes)
        rows = browsing.with_scores(connection, window.verdict.worst)
        worst = [conversation_view(connection, rows[n]) for n in window.verdict.worst if n in rows]
        if len(windows) == TIMELINE_WINDOWS and window.id < windows[0].id:
            windows = listed(before := max([window.id, *newer]) + 1)
    tried = [one for one in listed(before, shadow=True) if one.reference == candidate] if candidate else []
    return History(windows, tried, last_drifted, window, older, next(iter(newer), None), worst, flow)


def _chosen(known: Sequence[Entry], workflow: str | None, agent_version: str | None) -> Entry | None:
    """None if the address names nothing, and nothing has been scored."""
    if workflow is None and agent_version is None:
        return next((entry for entry in known if entry.state), None)
    entries = [entry for entry in known if workflow in (None, entry.workflow)]
    if workflow is not None and not entries:
        raise NotFound(f"No reference is named {workflow!r}, so this workflow is not watched for drift.")
    if not (found := [entry for entry in entries if agent_version in (None, entry.agent_version)]):
        whose = "" if workflow is None else f" of {workflow!r}"
        lack = f"No conversation{whose} has been scored with the agent version {agent_version!r}"
        raise NotFound(f"{lack}, or retention has removed them.")
    return found[0]


def _trial(connection: Connection, version: str, active: int, candidate: int, would_alert: bool) -> Trial:
    """For one version of the agent. `active` and `candidate` are the ids of the references."""
    tried, usual = (monitoring.of_version(connection, n).get(version) for n in (candidate, active))
    shared = monitoring.shared_windows(connection, tried, usual.id) if tried and usual else []
    sides = (monitoring.windows_with(connection, [row[side] for row in shared]) for side in (0, 1))
    theirs, ours = ({row.id: row.reviewed or row.verdict for row in rows} for rows in sides)
    return Trial(sum(count for *_, count in shared), ours, theirs, would_alert)


def _flow(connection: Connection, reference: int, paths: list[list[int]], changes: Sequence[Change]) -> Flow:
    """Without a window's paths, the reference alone. A tool that has a name is still drawn as a tool."""
    usual, given = versions.paths_of(connection, reference), feedback.on_version(connection, reference)
    steps = [replace(step, text=given.names.get(step.text, step.text)) for step in given.steps]
    return flow_graph(PathFeatures(usual), PathFeatures(paths or usual), changes), steps


def _advice(name: str | None, stored: Sequence[ReferenceVersion]) -> tuple[str, list[list[str]]]:
    active = {version.workflow for version in stored if version.active}
    if name is None and active:
        fix = "Log a workflow field, or set default_workflow."
        return f"They name no workflow, and there are several references. {fix}", []
    if name in active:
        return "They came before default_workflow was set, and wait for the next reference version.", []
    if numbers := [version.version for version in stored if version.workflow == name]:
        return f"The reference {name!r} has no active version.", [["activate", str(name), str(max(numbers))]]
    reason = f"No reference is named {name!r}." if name else "They name no workflow, and no reference exists."
    for close in difflib.get_close_matches((name := name or NO_WORKFLOW).lower(), active, n=1, cutoff=0.8):
        reason += f" If the log means {close!r}, it must spell it so."
    try:
        check_name(name)
    except OffscriptError as error:
        return f"{reason} {error}", []
    file = (re.sub(r"\W+", "_", name).strip("_")[:50] or "first") + ".reference"
    return reason, [["build", "--stored", "--name", name, "--out", file], ["add", file]]
