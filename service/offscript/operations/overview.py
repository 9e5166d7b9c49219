"""The first screen: what alerts, what has arrived without a score, and one agent version's windows."""

import difflib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from offscript.detector import Step
from offscript.monitor.flow_graph import FlowGraph, PathFeatures, flow_graph
from offscript.notation import natural
from offscript.operations.conversations import ConversationView, conversation_view
from offscript.operations.feedback import Feedback, MarkOnChange
from offscript.operations.incidents import IncidentView, incident_views
from offscript.operations.monitoring import Monitoring, SegmentView, WindowView, window_views
from offscript.pipeline.context import Context
from offscript.references.building import FEWEST_DIALOGUES, check_name
from offscript.rules.declared import NO_WORKFLOW
from offscript.store import browsing, feedback, leases, monitoring, versions
from offscript.store.browsing import Group
from offscript.store.database import now
from offscript.store.versions import ReferenceVersion
from offscript.views import View
from offscript_consumers.errors import NotFound, OffscriptError

TIMELINE_WINDOWS = 200
UNMATCHED_WORKFLOWS = 10
_PLACES = {"drift": 0, "silent": 2, "no_traffic": 3, "retired": 4}


class Entry(View):
    workflow: str
    status: str
    # A workflow that has a reference and no traffic has neither.
    agent_version: str | None = None
    state: SegmentView | None = None
    alerting: bool = False


class Advice(View):
    """Why conversations match no reference, and the commands that give them one."""

    reason: str
    commands: Sequence[str] = ()
    # Conversations that are yet to come before the commands can work.
    missing: int = 0


class Arrivals(View):
    open: Group
    # The open conversations that have finished and are next in line for a score.
    finished: int
    held: Group
    unmatched: int
    has_more_unmatched: bool
    unmatched_groups: list[tuple[Group, Advice]]
    rejected: int
    has_rules: bool


class Tally(View):
    # How many windows were large enough for a verdict, and the ids of those that drifted.
    windows: int
    drifted: list[int]


class Trial(View):
    """How the candidate and the active reference judged the same conversations, each in its own windows."""

    conversations: int
    active: Tally
    candidate: Tally
    would_alert: bool
    activate_command: str


class WindowDetail(View):
    window: WindowView
    worst: list[ConversationView]
    # None once most of its conversations have been deleted.
    flow: tuple[FlowGraph, list[Step]] | None
    accept_command: str


class History(View):
    # Oldest first, with the candidate's beside them.
    windows: list[WindowView]
    tried: list[WindowView]
    last_drifted: int | None
    older: int | None
    newer: int | None = None
    detail: WindowDetail | None = None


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
    # That of the window, if a window was asked for, or else the version's latest.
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
        with self.database.read() as connection:
            time, stored = now(connection), versions.references.listed(connection)
            known = self._entries(states, stored, time)
            entry = _chosen(known, workflow, agent_version)
            listed = [one for one in known if one is entry or not (one.state and one.state.forgotten)]
            ongoing = incident_views(connection, None, resolved_at=None)
            view = Overview(time, ongoing, self._arrivals(connection, stored), listed, entry)
            if entry is None:
                return view
            in_use = {version.use: version for version in stored if version.workflow == entry.workflow}
            view.active, view.candidate = in_use.get("active"), in_use.get("shadow")
            if (state := entry.state) is not None:
                number = browsing.incident_of(connection, asked.id) if asked else state.incident
                view.incident = next(iter(incident_views(connection, 1, id=number)), None)
                view.history = _history(connection, state, asked, view.candidate)
                if view.active and (candidate := view.candidate) and not state.retired:
                    view.trial = _trial(connection, states, state.agent_version, view.active.id, candidate)
        view.fine_changes = [one for one in self.feedback.listed(entry.workflow, 0).changes if one.silences]
        return view

    def flow_of(self, version: ReferenceVersion) -> tuple[FlowGraph, list[Step]]:
        with self.database.read() as connection:
            own = PathFeatures(versions.paths_of(connection, version.id))
            return flow_graph(own, own, ()), _drawn_steps(connection, version.id)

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

    def _arrivals(self, connection: Connection, stored: Sequence[ReferenceVersion]) -> Arrivals:
        unmatched, groups = browsing.unmatched(connection, UNMATCHED_WORKFLOWS)
        return Arrivals(
            open=browsing.with_status(connection, "open"),
            finished=leases.backlog(connection),
            held=browsing.with_status(connection, "held"),
            unmatched=unmatched,
            has_more_unmatched=unmatched == browsing.MOST_UNMATCHED,
            unmatched_groups=[(g, _advice(g, stored, self.settings.default_workflow)) for g in groups],
            rejected=browsing.many_rejects(connection),
            has_rules=bool(versions.rules.listed(connection, active=True)),
        )


def _history(
    connection: Connection, state: SegmentView, asked: WindowView | None, candidate: ReferenceVersion | None
) -> History:
    def listed(before: int | None, shadow: bool = False) -> list[WindowView]:
        labels = {"workflow": state.workflow, "agent_version": state.agent_version}
        rows = monitoring.series(connection, TIMELINE_WINDOWS, before, shadow, **labels)
        return window_views(connection, rows[::-1])

    # A window of the active reference's predecessor says nothing of the present.
    window = asked or (state.explaining_window if state.alerting else None) or state.last_window
    windows, before, detail, newer = listed(None), None, None, list[int]()
    older = windows[-1].id if windows else None
    last_drifted = max((one.id for one in windows if one.verdict.drifted), default=None)
    if window is not None:
        older, newer = monitoring.beside(connection, window.id, max(1, TIMELINE_WINDOWS // 2))
        detail = _detail(connection, window)
        if len(windows) == TIMELINE_WINDOWS and window.id < windows[0].id:
            windows = listed(before := max([window.id, *newer]) + 1)
    tried = [one for one in listed(before, shadow=True) if one.reference == candidate.id] if candidate else []
    return History(windows, tried, last_drifted, older, next(iter(newer), None), detail)


def _chosen(known: Sequence[Entry], workflow: str | None, agent_version: str | None) -> Entry | None:
    """None if the address names nothing, and nothing has been scored."""
    if workflow is None and agent_version is None:
        return next((entry for entry in known if entry.state), None)
    entries = [entry for entry in known if workflow in (None, entry.workflow)]
    if workflow is not None and not entries:
        raise NotFound(f"No reference is named {workflow!r}, so this workflow is not watched for drift.")
    if not (found := [entry for entry in entries if agent_version in (None, entry.agent_version)]):
        whose = "" if workflow is None else f" of {workflow!r}"
        raise NotFound(
            f"No conversation{whose} has been scored with the agent version {agent_version!r}, "
            "or retention has removed them."
        )
    return found[0]


def _trial(
    connection: Connection, states: list[SegmentView], version: str, active: int, candidate: ReferenceVersion
) -> Trial:
    """For one version of the agent. `active` is the id of the active reference."""
    tried, usual = (monitoring.of_version(connection, n).get(version) for n in (candidate.id, active))
    shared = monitoring.shared_windows(connection, tried, usual.id) if tried and usual else []
    alerting = {(state.workflow, state.agent_version) for state in states if state.shadow and state.alerting}

    def tally(numbers: Sequence[int | None]) -> Tally:
        rows = monitoring.windows_with(connection, numbers)
        verdicts = {row.id: row.reviewed or row.verdict for row in rows}
        judged = sum(verdict.status != "too_little_data" for verdict in verdicts.values())
        return Tally(judged, sorted(number for number, verdict in verdicts.items() if verdict.drifted))

    return Trial(
        conversations=sum(count for _, _, count in shared),
        active=tally([window for _, window, _ in shared]),
        candidate=tally([window for window, _, _ in shared]),
        would_alert=(candidate.workflow, version) in alerting,
        activate_command=_command("activate", candidate.workflow, str(candidate.version)),
    )


def _detail(connection: Connection, window: WindowView) -> WindowDetail:
    verdict, paths, flow = window.verdict, monitoring.paths_in(connection, window.id), None
    if len(paths) >= verdict.conversations / 2:
        usual = PathFeatures(versions.paths_of(connection, window.reference))
        graph = flow_graph(usual, PathFeatures(paths), verdict.changes)
        flow = graph, _drawn_steps(connection, window.reference)
    rows = browsing.with_scores(connection, verdict.worst)
    worst = [conversation_view(connection, rows[score]) for score in verdict.worst if score in rows]
    command = _command("accept", window.workflow, "--agent-version", window.agent_version)
    return WindowDetail(window, worst, flow, command)


def _drawn_steps(connection: Connection, reference: int) -> list[Step]:
    """A tool that has a name is still drawn as a tool."""
    given = feedback.on_version(connection, reference)
    return [replace(step, text=given.names.get(step.text, step.text)) for step in given.steps]


def _advice(group: Group, stored: Sequence[ReferenceVersion], default: str | None) -> Advice:
    active = {version.workflow for version in stored if version.active}
    name = default if group.workflow is None else group.workflow
    if name is None and active:
        fix = "Log a workflow field, or set default_workflow."
        return Advice(f"They name no workflow, and there are several references. {fix}")
    if name is None:
        return _first_build("They name no workflow, and there is no reference yet.", NO_WORKFLOW, group.count)
    if name in active:
        return Advice("They came before default_workflow was set, and wait for the next reference version.")
    if numbers := [version.version for version in stored if version.workflow == name]:
        command = _command("activate", name, str(max(numbers)))
        return Advice(f"The reference {name!r} has no active version.", [command])
    close = difflib.get_close_matches(name.lower(), active, n=1, cutoff=0.8)
    hint = f" If the log means {close[0]!r}, it must spell it so." if close else ""
    return _first_build(f"No reference is named {name!r}.{hint}", name, group.count)


def _first_build(reason: str, name: str, count: int) -> Advice:
    try:
        check_name(name)
    except OffscriptError as error:
        return Advice(f"{reason} {error}")
    file = (re.sub(r"\W+", "_", name).strip("_")[:50] or "first") + ".reference"
    commands = [_command("build", "--stored", "--name", name, "--out", file), _command("add", file)]
    return Advice(reason, commands, max(0, FEWEST_DIALOGUES - count))


def _command(*words: str) -> str:
    return shlex.join(["offscript", "reference", *words])
