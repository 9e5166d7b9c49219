"""Gauges read from the database at each scrape, so that copies agree and a restart loses nothing."""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from offscript.pipeline.stage import Stage
from offscript.settings import Settings
from offscript.store import drift, incident_lists, leases, positions, references, reports
from offscript.store.database import Database
from offscript.store.drift import SegmentState, WindowState
from offscript_consumers.errors import Unavailable

SEGMENT = ("workflow", "agent_version")
CHANGES_EXPORTED = 3

# From the latest window that had enough conversations. Without one they are absent, never zero.
_VERDICT_GAUGES: dict[str, tuple[str, Callable[[WindowState], float | None]]] = {
    "flowkl": ("FlowKL of the latest judged window.", lambda w: w.verdict["flowkl"]),
    "flowkl_threshold": (
        "The FlowKL above which that window counts as drifted.",
        lambda w: w.verdict["threshold"],
    ),
    "flowkl_published": (
        "FlowKL with DialFork's published settings. Never alerts.",
        lambda w: w.flowkl_published,
    ),
    "step_shift": (
        "The largest unexplained move in the share of a step or a broken rule.",
        lambda w: w.verdict["step_shift"],
    ),
    "step_shift_threshold": (
        "The step shift that counts as drift.",
        lambda w: w.verdict["step_shift_threshold"],
    ),
    "off_procedure_share": (
        "The estimated share that is off procedure.",
        lambda w: w.verdict["off_procedure_share"],
    ),
    "off_procedure_share_low": (
        "Its 95% interval's lower end.",
        lambda w: w.verdict["off_procedure_interval"][0],
    ),
    "off_procedure_share_high": ("Its upper end.", lambda w: w.verdict["off_procedure_interval"][1]),
    "traffic_changed": (
        "1 if users open with other requests. Never alerts.",
        lambda w: w.verdict["traffic_changed"],
    ),
    "wording_changed": (
        "1 if the agent words things differently. It alerts only with alert_on_rewording.",
        lambda w: w.verdict.get("wording_changed"),
    ),
}
_WINDOW_GAUGES: dict[str, tuple[str, Callable[[WindowState], float | None]]] = {
    "window_conversations": ("Conversations in the latest window.", lambda w: w.verdict["conversations"]),
    "window_end_timestamp_seconds": ("When its last conversation finished.", lambda w: w.ended_at),
}


class PipelineCollector(Collector):
    def __init__(self, database: Database, stages: Sequence[Stage], settings: Settings, port: int) -> None:
        self._database, self._stages, self._settings = database, stages, settings
        self._info = {
            "version": version("offscript"),
            "public_url": settings.public_url or f"http://localhost:{port}",
            "grafana_url": settings.grafana_url or "",
        }

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("offscript", "Alerts and dashboards take their links from here.", self._info)
        age = self._settings.window_max_age_seconds
        yield _single("window_max_age_seconds", "The setting: a window closes at this age.", age)
        stages = _gauge(
            "stage_up", "1 if the stage is working, 0 if it waits, is stuck or has died.", "stage"
        )
        for stage in self._stages:
            stages.add_metric([stage.name], stage.problem is None)
        yield stages
        try:
            with self._database.read() as connection:
                states = segment_states(connection, self._settings)
                active = [state for state in states if not state.shadow]
                stored = [*_segments(active), *_changes(active), *_candidates(states)]
                stored += [_incidents(connection, active), *_references(connection), *_queues(connection)]
        except Unavailable:
            stored = []
        yield _single("database_up", "0 if the database is away; its gauges are then absent.", bool(stored))
        yield from stored


def segment_states(connection: Connection, settings: Settings) -> list[SegmentState]:
    return drift.segment_states(
        connection,
        alert_hold_seconds=settings.alert_hold_seconds,
        retire_after_seconds=settings.retire_after_seconds,
    )


def _segments(states: Sequence[SegmentState]) -> Iterator[Metric]:
    alerting = _gauge("drift_alerting", "1 while the drift alert is firing.", *SEGMENT)
    status = _gauge("segment_status", "1 for the segment's present status.", *SEGMENT, "status")
    scored = CounterMetricFamily(
        "offscript_segment_conversations",
        "Conversations scored. The same on every copy.",
        labels=SEGMENT,
    )
    for state in states:
        alerting.add_metric(_labels(state), state.alerting)
        status.add_metric([*_labels(state), state.status], 1)
        scored.add_metric(_labels(state), state.scored)
    yield from (alerting, status, scored)
    for gauges, windows in (
        (_VERDICT_GAUGES, [state.last_judged_window for state in states]),
        (_WINDOW_GAUGES, [state.last_window for state in states]),
    ):
        for name, (meaning, read) in gauges.items():
            gauge = _gauge(name, meaning, *SEGMENT)
            for state, window in zip(states, windows, strict=True):
                if window is not None and (value := read(window)) is not None:
                    gauge.add_metric(_labels(state), value)
            yield gauge


def _changes(states: Sequence[SegmentState]) -> Iterator[Metric]:
    """Descriptions are made of the reference's step names alone, so these labels are bounded."""
    labels = (*SEGMENT, "rank", "kind", "change")
    live = _gauge("change_live_share", "The share of conversations that a change now describes.", *labels)
    before = _gauge("change_reference_share", "The same share in the reference.", *labels)
    reason = _gauge("drift_reason", "1 for each test that found the latest drift.", *SEGMENT, "reason")
    for state in states:
        verdict = state.explaining_window.verdict if state.explaining_window else {}
        for rank, change in enumerate(verdict.get("changes", ())[:CHANGES_EXPORTED], 1):
            values = [*_labels(state), str(rank), change["kind"], change["description"]]
            live.add_metric(values, change["live_share"])
            before.add_metric(values, change["reference_share"])
        for test in verdict.get("reasons", ()):
            reason.add_metric([*_labels(state), test], 1)
    yield from (live, before, reason)


def _incidents(connection: Connection, states: Sequence[SegmentState]) -> Metric:
    """As a value, since a label would make a new series of each incident."""
    gauge = _gauge("incident_id", "The latest incident, to which the alert links.", *SEGMENT)
    latest = incident_lists.latest_ids(connection)
    for state in states:
        if (number := latest.get((state.workflow, state.agent_version))) is not None:
            gauge.add_metric(_labels(state), number)
    return gauge


def _candidates(states: Sequence[SegmentState]) -> Iterator[Metric]:
    """A candidate's gauges have their own names, so that no alert takes them for the active reference's."""
    alerting = _gauge("shadow_drift_alerting", "1 while the candidate reference would alert.", *SEGMENT)
    flowkl = _gauge("shadow_flowkl", "FlowKL against the candidate reference.", *SEGMENT)
    threshold = _gauge("shadow_flowkl_threshold", "The candidate's threshold.", *SEGMENT)
    for state in states:
        if state.shadow and (window := state.last_judged_window) is not None:
            alerting.add_metric(_labels(state), state.alerting)
            flowkl.add_metric(_labels(state), window.verdict["flowkl"])
            threshold.add_metric(_labels(state), window.verdict["threshold"])
    yield from (alerting, flowkl, threshold)


def _references(connection: Connection) -> Iterator[Metric]:
    number = _gauge("reference_version", "The active version of the reference.", "workflow")
    since = _gauge("reference_activated_timestamp_seconds", "When it became active.", "workflow")
    for row in references.activations(connection):
        number.add_metric([row.workflow], row.version)
        since.add_metric([row.workflow], row.activated_at)
    yield from (number, since)


def _queues(connection: Connection) -> Iterator[Metric]:
    stored = positions.load(connection).values()
    meaning = "Records that Kafka deleted before they were read. The same on every copy."
    yield CounterMetricFamily("offscript_records_lost", meaning, value=sum(row.lost for row in stored))
    partitions = [row for row in stored if row.subscribed]
    lag = sum(max(0, (row.end_offset or 0) - row.next_offset) for row in partitions)
    yield _single("consumer_lag_records", "Records on Kafka that are not yet stored.", lag)
    progress = _gauge(
        "partition_progress_timestamp_seconds",
        "The time up to which a partition has been read. The earliest is the watermark.",
        *("topic", "partition"),
    )
    for row in partitions:
        progress.add_metric([row.topic, str(row.partition)], row.read_until)
    yield progress
    backlog = leases.backlog(connection)
    yield _single("scoring_backlog_conversations", "Finished conversations that await a score.", backlog)
    unfinished = max(0, reports.count_conversations(connection, "open") - backlog)
    yield _single("open_conversations", "Conversations that have not finished.", unfinished)
    held = reports.count_conversations(connection, "held")
    yield _single(
        "held_conversations", "Conversations that are not judged, as some records were rejected.", held
    )


def _labels(state: SegmentState) -> list[str]:
    return [state.workflow, state.agent_version]


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"offscript_{name}", meaning, labels=labels)


def _single(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"offscript_{name}", meaning, value=value)
