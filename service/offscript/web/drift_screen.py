"""What the drift screen shows."""

import shlex
from collections.abc import Sequence
from functools import partial
from typing import Any

from offscript.display import charts
from offscript.display.graph import draw
from offscript.drift.flow_graph import flow_graph
from offscript.drift.path_features import PathFeatures
from offscript.operations.feedback_lists import listed as listed_feedback
from offscript.settings import Settings
from offscript.store import references, reports
from offscript.store.database import Database
from offscript.store.drift import SegmentState
from offscript.store.version_feedback import named_paths
from offscript.web.metrics import segment_states
from offscript.web.page import Choice
from offscript_consumers.conversation import NO_VERSION

Values = dict[str, Any]

TIMELINE_WINDOWS = 200


class DriftScreen:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._read, self._settings = database.read, settings

    def __call__(self, choice: Choice) -> Values:
        return self.drift(choice.workflow, choice.agent_version, choice.window)

    def drift(self, workflow: str | None, agent_version: str | None, number: int | None) -> Values:
        """Without a choice, the segment that most needs a look, and the window that explains it."""
        with self._read() as connection:
            segments = [s for s in segment_states(connection, self._settings) if not s.shadow]
            window = None if number is None else reports.window(connection, number)
            latest = reports.latest_windows(connection, limit=1, with_worst=False)
            unmatched = reports.count_conversations(connection, "unmatched")
        segments.sort(key=lambda s: (not s.alerting, s.status != "drift", s.retired))
        if window is not None:
            workflow, agent_version = window["workflow"], window["agent_version"]
        own = (s for s in segments if workflow in (None, s.workflow))
        state = next((s for s in own if agent_version in (None, s.agent_version)), None)
        if state is not None:
            workflow, agent_version = state.workflow, state.agent_version
        with self._read() as connection:
            marked = listed_feedback(connection, workflow, limit=0)["changes"] if workflow else []
        values = {
            "fine_changes": [change for change in marked if change["silences"]],
            "segments": segments,
            "state": state,
            "workflow": workflow,
            "agent_version": agent_version or NO_VERSION,
            "unmatched": unmatched,
            "window": None,
            "window_size": self._settings.window,
            "latest_window": None if window else latest[0]["id"] if latest else 0,
        }
        return values if workflow is None else values | self._history(workflow, agent_version, state, window)

    def _history(
        self, workflow: str, version: str | None, state: SegmentState | None, window: Values | None
    ) -> Values:
        with self._read() as connection:
            listed = partial(
                reports.latest_windows,
                connection,
                workflow=workflow,
                agent_version=version,
                limit=TIMELINE_WINDOWS,
                with_worst=False,
            )
            history, candidates = listed()[::-1], listed(shadow=True)[::-1]
            if not history:
                return {}
            if window is None:
                explaining = state.explaining_window if state and state.alerting else None
                window = reports.window(connection, explaining.id if explaining else history[-1]["id"])
            newer = next((w["id"] for w in history if w["id"] > window["id"]), None)
            if window["id"] <= history[0]["id"] and len(history) == TIMELINE_WINDOWS:
                history = listed(before=window["id"] + 1)[::-1] or history
            worst = reports.worst_in(connection, window["id"])
            paths = reports.paths_in(connection, window["id"])
            reference = references.find(connection, workflow, window["reference_version"]).id
        numbers = [w["id"] for w in history]
        return {
            "window": window,
            "timeline": charts.timeline(history, window["id"], candidates),
            "older": max((n for n in numbers if n < window["id"]), default=None),
            "newer": newer,
            "last_drifted": max((w["id"] for w in history if w["drifted"]), default=None),
            "worst": worst,
            "accept_command": shlex.join(
                ["offscript", "reference", "accept", workflow, "--agent-version", window["agent_version"]]
            ),
            **self._drawing(reference, paths, window),
        }

    def _drawing(self, reference: int, paths: Sequence[Sequence[int]], window: Values) -> Values:
        if len(paths) < window["conversations"] / 2:
            return {
                "drawing": None,
                "why_no_drawing": "Most of this window's conversations have been deleted.",
            }
        with self._read() as connection:
            steps, own = named_paths(connection, reference)
        return {"drawing": draw(flow_graph(PathFeatures(own), PathFeatures(paths), window["changes"]), steps)}
