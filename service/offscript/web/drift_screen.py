"""What the drift screen shows."""

import shlex
from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from offscript.display import charts
from offscript.display.graph import draw
from offscript.drift.flow_graph import flow_graph
from offscript.drift.path_features import PathFeatures
from offscript.operations.feedback_lists import listed as listed_feedback
from offscript.operations.incidents import ENDINGS
from offscript.periods import lasting
from offscript.settings import Settings
from offscript.store import (
    arrivals,
    candidates,
    incident_lists,
    last_seen,
    references,
    reports,
    rule_versions,
)
from offscript.store.database import Database, now
from offscript.store.drift import SegmentState
from offscript.store.version_feedback import named_paths
from offscript.web.metrics import segment_states
from offscript.web.next_steps import advice
from offscript.web.page import Choice
from offscript.web.segment_list import Entry, chosen, entries, silence_seconds

Values = dict[str, Any]

TIMELINE_WINDOWS = 200
UNMATCHED_WORKFLOWS = 10


class DriftScreen:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._read, self._settings = database.read, settings

    def __call__(self, choice: Choice) -> Values:
        """Without a choice, the segment that most needs a look, and the window that explains it."""
        with self._read() as connection:
            time, versions = now(connection), references.describe(connection)
            states = segment_states(connection, self._settings)
            known = entries(
                states,
                last_seen.by_segment(connection),
                (version["workflow"] for version in versions),
                silent_before=time - silence_seconds(self._settings),
            )
            asked = None if choice.window is None else reports.window(connection, choice.window)
            if asked is None:
                segment = chosen(known, choice.workflow or None, choice.agent_version or None)
            else:
                segment = chosen(known, asked["workflow"], asked["agent_version"])
            values = self._arrivals(connection, versions) | {
                "segments": [entry for entry in known if entry.is_listed or entry is segment],
                "segment": segment,
                "is_window_chosen": asked is not None,
                "window_size": self._settings.window,
                "ago": lambda moment: lasting(time - moment),
                "timeline": None,
                "window": None,
                "trial": None,
            }
            if segment is None:
                return values
            own = [version for version in versions if version["workflow"] == segment.workflow]
            active, candidate = (next((v for v in own if v[use]), None) for use in ("active", "shadow"))
            return values | {
                "active": active,
                "candidate": candidate,
                **_alert(connection, segment),
                **_trial(connection, segment, states),
                **_history(connection, segment, asked, candidate["version"] if candidate else None),
            }

    def _arrivals(self, connection: Connection, versions: Sequence[Values]) -> Values:
        unmatched, groups = arrivals.unmatched(connection, UNMATCHED_WORKFLOWS)
        default = self._settings.default_workflow
        return {
            "open": arrivals.still_open(connection),
            "idle": lasting(self._settings.idle_seconds),
            "unmatched": unmatched,
            "has_more_unmatched": unmatched == arrivals.MOST_UNMATCHED,
            "unmatched_groups": [(group, advice(group, versions, default)) for group in groups],
            "address": self._settings.public_url or f"http://localhost:{self._settings.port}",
            "needs_token": bool(self._settings.tokens),
            "has_rules": bool(rule_versions.active(connection)),
            "held": arrivals.held(connection),
            "rejected": arrivals.many_rejects(connection),
        }


def _alert(connection: Connection, segment: Entry) -> Values:
    """Its latest incident, and what keeps it from firing."""
    marked, incident = listed_feedback(connection, segment.workflow, limit=0)["changes"], None
    if segment.agent_version is not None:
        labels = {"workflow": segment.workflow, "agent_version": segment.agent_version}
        incident = next(iter(incident_lists.latest(connection, limit=1, before=None, **labels)), None)
    return {
        "fine_changes": [change for change in marked if change["silences"]],
        "incident": incident,
        "ending": incident and ENDINGS.get(incident["ending"]),
    }


def _trial(connection: Connection, segment: Entry, states: Sequence[SegmentState]) -> Values:
    workflow, version, in_use = segment.workflow, segment.agent_version, references.in_use(connection)
    if version is None or segment.status == "retired" or workflow not in in_use.shadow:
        return {}
    number = references.describe(connection, in_use.shadow[workflow])[0]["version"]
    own = (s for s in states if s.shadow and (s.workflow, s.agent_version) == (workflow, version))
    return {
        "trial": candidates.trial(connection, in_use.active[workflow], in_use.shadow[workflow], version),
        "would_alert": any(state.alerting for state in own),
        "activate_command": shlex.join(["offscript", "reference", "activate", workflow, str(number)]),
    }


def _history(connection: Connection, segment: Entry, asked: Values | None, candidate: int | None) -> Values:
    if segment.agent_version is None:
        return {}
    listed = partial(
        reports.latest_windows,
        connection,
        workflow=segment.workflow,
        agent_version=segment.agent_version,
        limit=TIMELINE_WINDOWS,
        with_worst=False,
    )
    history, present = listed()[::-1], _present_window(segment.state)
    window = asked or (None if present is None else reports.window(connection, present))
    values = {"older": history[-1]["id"] if history else None, "newer": None}
    values["last_drifted"] = max((w["id"] for w in history if w["drifted"]), default=None)
    before = None
    if window is not None:
        older, newer = reports.beside(connection, window["id"], max(1, TIMELINE_WINDOWS // 2))
        if len(history) == TIMELINE_WINDOWS and window["id"] < history[0]["id"]:
            before = max([window["id"], *newer]) + 1
            history = listed(before=before)[::-1]
        values |= {"older": older, "newer": next(iter(newer), None), **_window(connection, window)}
    if history:
        tried = listed(shadow=True, before=before) if candidate is not None else []
        own = [w for w in reversed(tried) if w["reference_version"] == candidate]
        values["timeline"] = charts.timeline(history, window["id"] if window else None, own)
    return values


def _present_window(state: SegmentState | None) -> int | None:
    """None until the active reference has one: a window of its predecessor says nothing of the present."""
    if state is None:
        return None
    window = (state.explaining_window if state.alerting else None) or state.last_window
    return None if window is None else window.id


def _window(connection: Connection, window: Values) -> Values:
    workflow, paths = window["workflow"], reports.paths_in(connection, window["id"])
    accept = ["offscript", "reference", "accept", workflow, "--agent-version", window["agent_version"]]
    drawing = None
    if len(paths) >= window["conversations"] / 2:
        reference = references.find(connection, workflow, window["reference_version"]).id
        steps, own = named_paths(connection, reference)
        drawing = draw(flow_graph(PathFeatures(own), PathFeatures(paths), window["changes"]), steps)
    return {
        "window": window,
        "worst": reports.worst_in(connection, window["id"]),
        "accept_command": shlex.join(accept),
        "drawing": drawing,
    }
