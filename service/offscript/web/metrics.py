"""Probes, and gauges read from the database at each scrape, so that copies agree and restarts lose none."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from offscript.bootstrap import Parts
from offscript_consumers.errors import Unavailable

CHANGES_EXPORTED = 3

T = TypeVar("T")
# The labels of one series, and what its values are read from.
Subject = tuple[Mapping[str, object], T]


class PipelineCollector(Collector):
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def collect(self) -> Iterator[Metric]:
        parts, settings = self._parts, self._parts.settings
        url, grafana = settings.page_url, settings.grafana_url or ""
        about = {"version": version("offscript"), "public_url": url, "grafana_url": grafana}
        yield InfoMetricFamily("offscript", "Alerts and dashboards take their links from here.", about)
        try:
            stored = [*_of_segments(parts), *_of_rules(parts), *_of_installation(parts)]
        except Unavailable:
            stored = []
        yield from _families(
            [({}, settings)],
            database_up=(lambda _: bool(stored), "0 if the database is away; its gauges are then absent."),
            window_max_age_seconds=(lambda s: s.window_max_age_seconds, "A window closes at this age."),
        )
        yield from _families(
            [({"stage": stage.name}, stage.problem) for stage in parts.stages.values()],
            stage_up=(lambda problem: problem is None, "0 if the stage waits, is stuck or has died."),
        )
        yield from stored


def _families(
    subjects: Sequence[Subject[T]], /, **gauges: tuple[Callable[[T], float | None], str]
) -> Iterator[Metric]:
    """Each gauge is given as how to read it, and its meaning. Without a value it is absent, never zero."""
    for name, (read, meaning) in gauges.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"offscript_{name}", meaning)
        for labels, subject in subjects:
            if (value := read(subject)) is not None:
                family.add_sample(f"offscript_{name}", {k: str(v) for k, v in labels.items()}, value)
        yield family


def _flags(name: str, meaning: str, series: Iterable[Mapping[str, object]]) -> Iterator[Metric]:
    """A gauge whose labels say everything, and whose value is 1."""
    return _families([(labels, None) for labels in series], **{name: (lambda _: 1, meaning)})


def _of_segments(parts: Parts) -> Iterator[Metric]:
    states = parts.monitoring.segments()
    every = [({"workflow": state.workflow, "agent_version": state.agent_version}, state) for state in states]
    active = [(labels, state) for labels, state in every if not (state.shadow or state.forgotten)]
    yield from _families(
        active,
        drift_alerting=(lambda s: s.alerting, "1 while the drift alert is firing."),
        # The incident is a value, since a label would make a new series of each.
        incident_id=(lambda s: s.incident, "The latest incident, to which the alert links."),
        segment_conversations_total=(lambda s: s.scored, "Conversations scored. The same on every copy."),
    )
    statuses = (labels | {"status": state.status} for labels, state in active)
    yield from _flags("segment_status", "1 for the segment's present status.", statuses)
    yield from _families(
        [(labels, state.last_window) for labels, state in active if state.last_window],
        window_conversations=(lambda w: w.verdict.conversations, "Conversations in the latest window."),
        window_end_timestamp_seconds=(lambda w: w.ended_at, "When its last conversation finished."),
    )
    judged = [(labels, state.last_judged_window) for labels, state in active if state.last_judged_window]
    published = "FlowKL with DialFork's published settings. Never alerts."
    yield from _families(judged, flowkl_published=(lambda w: w.flowkl_published, published))
    yield from _families(
        [(labels, window.current) for labels, window in judged],
        flowkl=(lambda v: v.flowkl, "FlowKL of the latest judged window."),
        flowkl_threshold=(lambda v: v.threshold, "The FlowKL above which that window counts as drifted."),
        step_shift=(lambda v: v.step_shift, "The largest unexplained move in a step's or a rule's share."),
        step_shift_threshold=(lambda v: v.step_shift_threshold, "The step shift that counts as drift."),
        off_procedure_share=(lambda v: v.off_procedure_share, "The estimated share that is off procedure."),
        off_procedure_share_low=(lambda v: v.off_procedure_interval[0], "Its 95% interval's lower end."),
        off_procedure_share_high=(lambda v: v.off_procedure_interval[1], "Its upper end."),
        traffic_changed=(lambda v: v.traffic_changed, "1 if what users say has changed. Never alerts."),
        wording_changed=(lambda v: v.wording_changed, "1 if the agent words things differently."),
    )
    explained = [(labels, s.explaining_window.current) for labels, s in active if s.explaining_window]
    reasons = (labels | {"reason": reason} for labels, verdict in explained for reason in verdict.reasons)
    yield from _flags("drift_reason", "1 for each test that found the latest drift.", reasons)
    # Descriptions are made of the reference's step names alone, so these labels are bounded.
    changes = [
        ({**labels, "rank": rank, "kind": change.kind, "change": change.description}, change)
        for labels, verdict in explained
        for rank, change in enumerate(verdict.changes[:CHANGES_EXPORTED], 1)
    ]
    yield from _families(
        changes,
        change_observed_share=(lambda c: c.observed, "The share of conversations that show a change."),
        change_expected_share=(lambda c: c.expected, "The same share in the reference."),
        change_live_share=(lambda c: c.live_share, "The observed share, inverted for a missing step."),
        change_reference_share=(lambda c: c.reference_share, "The same share in the reference."),
    )
    # A candidate's gauges have their own names, so that no alert takes them for the active reference's.
    tried = [(labels, s, window) for labels, s in every if s.shadow and (window := s.last_judged_window)]
    yield from _families(
        [(labels, (state.alerting, window.current)) for labels, state, window in tried],
        shadow_drift_alerting=(lambda pair: pair[0], "1 while the candidate reference would alert."),
        shadow_flowkl=(lambda pair: pair[1].flowkl, "FlowKL against the candidate reference."),
        shadow_flowkl_threshold=(lambda pair: pair[1].threshold, "The candidate's threshold."),
    )


def _of_rules(parts: Parts) -> Iterator[Metric]:
    view, names = parts.rules.listed(), ("workflow", "agent_version", "rule")
    checked = (rule for rule in view.rules if rule.last_checked_at)
    rules = [({name: getattr(rule, name) for name in names}, rule) for rule in checked]
    alerts = [(dict(zip(names, gone, strict=True)), False) for gone in view.gone]
    alerts += [(labels, rule.alerting) for labels, rule in rules]
    yield from _families(alerts, rule_alerting=(int, "1 while the rule is broken more than it tolerates."))
    described = (labels | {"description": r.description, "severity": r.severity} for labels, r in rules)
    yield from _flags("rule_info", "The rule in words, and the severity of its alert.", described)
    yield from _families(
        rules,
        rule_violations_total=(lambda r: r.violations, "Turns that broke the rule. The same on every copy."),
        rule_not_judged_total=(lambda r: r.not_judged, "Conversations in which it could not be judged."),
        rule_incident_id=(lambda r: r.incident, "The rule's latest incident, to which its alert links."),
        rule_conversations=(lambda r: r.conversations, "Recent conversations that were judged."),
        rule_broken_share=(lambda r: r.broken / max(r.conversations, 1), "The share of them that broke it."),
        rule_tolerated_share=(lambda r: r.tolerate, "The share that may."),
        rule_unseen_steps=(lambda r: len(r.never_occurs), "Its steps that never occur: probably typos."),
    )


def _of_installation(parts: Parts) -> Iterator[Metric]:
    yield from _families(
        [({"workflow": one.workflow}, one) for one in parts.versions.listed() if one.active],
        reference_version=(lambda r: r.version, "The active version of the reference."),
        reference_activated_timestamp_seconds=(lambda r: r.activated_at, "When it became active."),
    )
    yield from _families(
        [({}, queues := parts.monitoring.queues())],
        records_lost_total=(lambda q: q.lost_records, "Records that Kafka deleted before they were read."),
        consumer_lag_records=(lambda q: q.lag_records, "Records on Kafka that are not yet stored."),
        scoring_backlog_conversations=(lambda q: q.backlog, "Finished conversations that await a score."),
        open_conversations=(lambda q: q.unfinished, "Conversations that have not finished."),
        held_conversations=(lambda q: q.held, "Conversations that are not judged, as records were rejected."),
    )
    yield from _families(
        [({"destination": name}, count) for name, count in queues.undelivered.items()],
        undelivered_events=(int, "Events that wait for the output topic or the webhook."),
    )
    yield from _families(
        [({"topic": row.topic, "partition": row.partition}, row) for row in queues.partitions],
        partition_progress_timestamp_seconds=(lambda p: p.read_until, "How far the partition has been read."),
    )


def health_routes(parts: Parts) -> APIRouter:
    router, registry, stages = APIRouter(), parts.registry, parts.stages.values()
    registry.register(PipelineCollector(parts))
    ProcessCollector(registry=registry)

    @router.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/healthz")
    async def get_health(request: Request) -> JSONResponse:
        """503 if a stage is dead or stuck, so that a restart would help."""
        return _answer({stage.name: stage.failure for stage in stages}, request)

    @router.get("/readyz")
    def get_readiness(request: Request) -> JSONResponse:
        """503 also while the database is away. Without the broker, the page and the guard still work."""
        problems = {stage.name: stage.problem for stage in stages}
        tolerated = {stage.name for stage in stages if stage.name == "ingest" and stage.failure is None}
        try:
            parts.catalog.refresh()
        except Unavailable as error:
            problems["database"] = str(error)
        return _answer(problems, request, tolerated)

    return router


def _answer(checks: dict[str, str | None], request: Request, tolerated: Collection[str] = ()) -> JSONResponse:
    """Probes need no token, so a problem's text, which may name hosts, goes only to readers."""
    problems = {name: problem for name, problem in checks.items() if problem is not None}
    shown = problems if request.state.may_read else dict.fromkeys(problems, "See the log.")
    is_ok = all(name in tolerated for name in problems)
    return JSONResponse({"ok": is_ok, "problems": shown}, 200 if is_ok else 503)
