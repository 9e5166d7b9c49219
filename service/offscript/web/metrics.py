"""Gauges read from the database at each scrape, so that copies agree and a restart loses nothing."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from offscript.bootstrap import Pipeline
from offscript.operations.monitoring import SegmentView
from offscript.store import browsing, leases, positions
from offscript_consumers.errors import Unavailable

CHANGES_EXPORTED = 3
# A name, its labels, and its value. Without a value it is absent, never zero.
Sample = tuple[str, dict[str, object], float | None]

MEANINGS = {
    "window_max_age_seconds": "The setting: a window closes at this age.",
    "stage_up": "1 if the stage is working, 0 if it waits, is stuck or has died.",
    "database_up": "0 if the database is away; its gauges are then absent.",
    "drift_alerting": "1 while the drift alert is firing.",
    "drift_reason": "1 for each test that found the latest drift.",
    "incident_id": "The latest incident, to which the alert links.",
    "segment_status": "1 for the segment's present status.",
    "segment_conversations_total": "Conversations scored. The same on every copy.",
    "window_conversations": "Conversations in the latest window.",
    "window_end_timestamp_seconds": "When its last conversation finished.",
    "flowkl": "FlowKL of the latest judged window.",
    "flowkl_threshold": "The FlowKL above which that window counts as drifted.",
    "flowkl_published": "FlowKL with DialFork's published settings. Never alerts.",
    "step_shift": "The largest unexplained move in the share of a step or a broken rule.",
    "step_shift_threshold": "The step shift that counts as drift.",
    "off_procedure_share": "The estimated share that is off procedure.",
    "off_procedure_share_low": "Its 95% interval's lower end.",
    "off_procedure_share_high": "Its upper end.",
    "traffic_changed": "1 if users open with other requests. Never alerts.",
    "wording_changed": "1 if the agent words things differently. It alerts only with alert_on_rewording.",
    "change_observed_share": "The share of conversations that show a change.",
    "change_expected_share": "The same share in the reference.",
    "change_live_share": "As change_observed_share, but for a missing step the share that has the step.",
    "change_reference_share": "The same share in the reference.",
    "shadow_drift_alerting": "1 while the candidate reference would alert.",
    "shadow_flowkl": "FlowKL against the candidate reference.",
    "shadow_flowkl_threshold": "The candidate's threshold.",
    "rule_violations_total": "Turns that broke a declared rule. The same on every copy.",
    "rule_info": "The rule in words.",
    "rule_alerting": "1 while the rule is broken more than it tolerates.",
    "rule_incident_id": "The rule's latest incident, to which its alert links.",
    "rule_broken_share": "The share of recent conversations that broke it.",
    "rule_tolerated_share": "The share that may.",
    "rule_conversations": "The recent conversations that these shares are of.",
    "rule_unseen_steps": "Steps of the rule that never occur, which are probably typos.",
    "reference_version": "The active version of the reference.",
    "reference_activated_timestamp_seconds": "When it became active.",
    "records_lost_total": "Records that Kafka deleted before they were read. The same on every copy.",
    "consumer_lag_records": "Records on Kafka that are not yet stored.",
    "partition_progress_timestamp_seconds": "How far a partition has been read; see the watermark.",
    "scoring_backlog_conversations": "Finished conversations that await a score.",
    "open_conversations": "Conversations that have not finished.",
    "held_conversations": "Conversations that are not judged, as some records were rejected.",
}


class PipelineCollector(Collector):
    def __init__(self, pipeline: Pipeline, port: int) -> None:
        self._parts, self._stages, self._port = pipeline.parts, pipeline.stages, port

    def collect(self) -> Iterator[Metric]:
        settings = self._parts.settings
        links = {
            "public_url": settings.public_url or f"http://localhost:{self._port}",
            "grafana_url": settings.grafana_url or "",
        }
        yield InfoMetricFamily(
            "offscript",
            "Alerts and dashboards take their links from here.",
            {"version": version("offscript"), **links},
        )
        try:
            stored = [*self._segments(), *self._rules(), *self._references(), *self._queues()]
        except Unavailable:
            stored = []
        own = _samples({}, database_up=bool(stored), window_max_age_seconds=settings.window_max_age_seconds)
        own += [("stage_up", {"stage": stage.name}, stage.problem is None) for stage in self._stages]
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"offscript_{name}", meaning
            )
            for name, meaning in MEANINGS.items()
        }
        for name, labels, value in [*own, *stored]:
            if value is not None:
                families[name].add_sample(f"offscript_{name}", {k: str(v) for k, v in labels.items()}, value)
        yield from families.values()

    def _segments(self) -> Iterator[Sample]:
        for state in self._parts.monitoring.segments():
            labels: dict[str, object] = {"workflow": state.workflow, "agent_version": state.agent_version}
            if not (state.shadow or state.forgotten):
                yield from _of_segment(state, labels)
            elif state.last_judged_window is not None:
                # A candidate's gauges have their own names, so that no alert takes them for the active one's.
                verdict = state.last_judged_window.current
                yield from _samples(
                    labels,
                    "shadow_",
                    drift_alerting=state.alerting,
                    flowkl=verdict.flowkl,
                    flowkl_threshold=verdict.threshold,
                )

    def _rules(self) -> Iterator[Sample]:
        view, names = self._parts.rules.listed(), ("workflow", "agent_version", "rule")
        for gone in view.gone:
            yield "rule_alerting", dict(zip(names, gone, strict=True)), 0
        for rule in view.rules:
            labels = {name: getattr(rule, name) for name in names}
            yield "rule_info", labels | {"description": rule.description}, 1
            yield from _samples(
                labels,
                "rule_",
                violations_total=rule.violations,
                alerting=rule.alerting,
                incident_id=rule.incident,
                broken_share=rule.broken / max(rule.conversations, 1),
                tolerated_share=rule.tolerate,
                conversations=rule.conversations,
                unseen_steps=len(rule.never_occurs),
            )

    def _references(self) -> Iterator[Sample]:
        for own in (one for one in self._parts.versions.listed() if one.active):
            yield from _samples(
                {"workflow": own.workflow},
                "reference_",
                version=own.version,
                activated_timestamp_seconds=own.activated_at,
            )

    def _queues(self) -> Sequence[Sample]:
        with self._parts.database.read() as connection:
            stored, backlog = positions.load(connection).values(), leases.backlog(connection)
            unfinished, held = (
                browsing.count(connection, "open") - backlog,
                browsing.count(connection, "held"),
            )
        partitions = [row for row in stored if row.subscribed]
        return _samples(
            {},
            records_lost_total=sum(row.lost for row in stored),
            consumer_lag_records=sum(max(0, (row.end_offset or 0) - row.next_offset) for row in partitions),
            scoring_backlog_conversations=backlog,
            open_conversations=max(0, unfinished),
            held_conversations=held,
        ) + [
            (
                "partition_progress_timestamp_seconds",
                {"topic": row.topic, "partition": row.partition},
                row.read_until,
            )
            for row in partitions
        ]


def _of_segment(state: SegmentView, labels: dict[str, object]) -> Iterator[Sample]:
    # The incident is a value, since a label would make a new series of each.
    yield from _samples(
        labels,
        drift_alerting=state.alerting,
        incident_id=state.incident,
        segment_conversations_total=state.scored,
    )
    yield "segment_status", labels | {"status": state.status}, 1
    if window := state.last_window:
        yield from _samples(
            labels,
            "window_",
            conversations=window.verdict.conversations,
            end_timestamp_seconds=window.ended_at,
        )
    if window := state.last_judged_window:
        verdict, (low, high) = window.current, window.current.off_procedure_interval
        for name in (
            "flowkl",
            "step_shift",
            "step_shift_threshold",
            "off_procedure_share",
            "traffic_changed",
            "wording_changed",
        ):
            yield name, labels, getattr(verdict, name)
        yield from _samples(labels, "flowkl_", threshold=verdict.threshold, published=window.flowkl_published)
        yield from _samples(labels, "off_procedure_share_", low=low, high=high)
    if window := state.explaining_window:
        yield from (("drift_reason", labels | {"reason": reason}, 1) for reason in window.current.reasons)
        for rank, change in enumerate(window.current.changes[:CHANGES_EXPORTED], 1):
            # Descriptions are made of the reference's step names alone, so these labels are bounded.
            own = labels | {"rank": rank, "kind": change.kind, "change": change.description}
            yield from _samples(
                own, "change_", observed_share=change.observed, expected_share=change.expected
            )
            yield from _samples(
                own, "change_", live_share=change.live_share, reference_share=change.reference_share
            )


def _samples(labels: dict[str, object], prefix: str = "", /, **values: float | None) -> list[Sample]:
    return [(prefix + name, labels, value) for name, value in values.items()]
