"""The source of dashboards/*.json. Run `make dashboards` after a change."""

from pathlib import Path

from grafana_foundation_sdk.builders import common
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.panels import annotation, choice, graph, link, listing, new_dashboard, number

FOLDER = Path(__file__).parent / "dashboards"
WORKFLOW = 'workflow=~"$workflow"'
SEGMENT = f'{WORKFLOW}, agent_version=~"$agent_version"'
LEGEND = "{{workflow}} {{agent_version}}"
NAMES = {"workflow": "Workflow", "agent_version": "Version"}
FIXED, SHARE = {"decimals": 2}, {"unit": "percentunit", "decimals": 0}
ALERT = {
    "custom.cellOptions": {"type": "color-background"},
    "mappings": [
        {
            "type": "value",
            "options": {"0": {"text": "Quiet", "color": "green"}, "1": {"text": "Alerting", "color": "red"}},
        }
    ],
}
BAD_FROM_ONE = {None: "green", 1: "red"}


def gauge(name: str, *labels: str) -> str:
    """Every copy exports the same value."""
    return f"max by ({', '.join([*NAMES, *labels])}) (offscript_{name}{{{SEGMENT}}})"


def rate(name: str, by: str = "") -> str:
    """Each copy counts its own."""
    return f"sum{by and f' by ({by})'} (rate(offscript_{name}[$__rate_interval]))"


def to_page(workflow: str, version: str) -> list:
    address = (
        f"${{page:raw}}/?workflow=${{{workflow}:percentencode}}&agent_version=${{{version}:percentencode}}"
    )
    return [link("See the conversations in Offscript", address)]


def per_minute(name: str, labels: str, *by: str) -> str:
    return f"60 * max by ({', '.join([*NAMES, *by])}) (rate(offscript_{name}{{{labels}}}[$__rate_interval]))"


def scored_per_minute(labels: str) -> str:
    return per_minute("segment_conversations_total", labels)


def drift() -> Dashboard:
    from_row = to_page("__data.fields.Workflow", "__data.fields.Version")
    from_line = to_page("__field.labels.workflow", "__field.labels.agent_version")
    glance = {
        "Alert": (gauge("drift_alerting"), ALERT),
        "FlowKL": (gauge("flowkl"), FIXED),
        "Threshold": (gauge("flowkl_threshold"), FIXED),
        "Step shift": (gauge("step_shift"), FIXED),
        "Off procedure": (gauge("off_procedure_share"), SHARE),
        "Window size": (gauge("window_conversations"), {"decimals": 0}),
        "Last window": (f"1000 * {gauge('window_end_timestamp_seconds')}", {"unit": "dateTimeFromNow"}),
    }
    changes = {
        "Reference": (gauge("change_expected_share", "rank", "change"), SHARE | {"custom.width": 120}),
        "Now": (gauge("change_observed_share", "rank", "change"), SHARE | {"custom.width": 120}),
    }
    fine = SHARE | {"decimals": 1}
    rules = {
        "Alert": (gauge("rule_alerting", "rule"), ALERT),
        "Broken": (gauge("rule_broken_share", "rule"), fine),
        "Tolerated": (gauge("rule_tolerated_share", "rule"), fine),
        "Violations ever": (gauge("rule_violations_total", "rule"), {"decimals": 0}),
        "Not judged ever": (gauge("rule_not_judged_total", "rule"), {"decimals": 0}),
    }
    to_violations = "${page:raw}/?view=rules&rule=${__data.fields.Rule:percentencode}"
    lines = [
        graph(
            "FlowKL against its threshold",
            "How far each window's conversations are more surprising than the reference's. Two windows in a "
            "row above the dashed line alert. A candidate reference never does.",
            "none",
            {
                LEGEND: gauge("flowkl"),
                f"{LEGEND} threshold": gauge("flowkl_threshold"),
                f"{LEGEND} against the candidate": gauge("shadow_flowkl"),
            },
            dashed="B",
        ),
        graph(
            "Step shift against its threshold",
            "The largest unexplained move in the share of one step. It catches a skipped step, which FlowKL "
            "hardly sees, and alerts in the same way.",
            "none",
            {LEGEND: gauge("step_shift"), f"{LEGEND} threshold": gauge("step_shift_threshold")},
            dashed="B",
        ),
        graph(
            "Off procedure",
            "The estimated share of conversations that are off procedure, with its 95% interval dashed.",
            "percentunit",
            {
                LEGEND: gauge("off_procedure_share"),
                f"{LEGEND} at least": gauge("off_procedure_share_low"),
                f"{LEGEND} at most": gauge("off_procedure_share_high"),
            },
            dashed="BC",
        ).max(1),
        graph(
            "Rules not judged",
            "Conversations each minute that neither kept nor broke a rule, because a value that it needs "
            "was cut, masked or not logged. They never alert.",
            "cpm",
            {f"{LEGEND} {{{{rule}}}}": per_minute("rule_not_judged_total", SEGMENT, "rule")},
        ),
        graph("Traffic", "Conversations scored each minute.", "cpm", {LEGEND: scored_per_minute(SEGMENT)}),
        graph(
            "What users say has changed",
            "1 while users say other things than in the reference. This never alerts.",
            "bool_yes_no",
            {LEGEND: gauge("traffic_changed")},
        ).max(1),
        graph(
            "The agent's wording has changed",
            "1 while the agent words things differently from the reference. By default this never alerts.",
            "bool_yes_no",
            {LEGEND: gauge("wording_changed")},
        ).max(1),
        graph(
            "FlowKL as published",
            "With DialFork's own settings. It has no threshold, and is high on healthy traffic too.",
            "none",
            {LEGEND: gauge("flowkl_published")},
        ),
    ]
    panels = [
        listing(
            "Every workflow",
            "The latest window of each agent version. Click a row to see its conversations.",
            NAMES,
            glance,
            height=7,
        )
        .data_links(from_row)
        .sort_by([common.TableSortByFieldState().display_name("Alert").desc(True)]),
        listing(
            "What changed",
            "The three leading changes, as shares of conversations. While an alert fires, they are those of "
            "its latest drifted window.",
            NAMES | {"rank": "Rank", "change": "Change"},
            changes,
            height=6,
        )
        .data_links(from_row)
        .no_value("Nothing has changed"),
        listing(
            "Declared rules",
            "The share of recent conversations that break each rule, against the share that it tolerates.",
            NAMES | {"rule": "Rule"},
            rules,
            height=6,
        )
        .data_links([link("See the violations in Offscript", to_violations)])
        .sort_by([common.TableSortByFieldState().display_name("Alert").desc(True)])
        .no_value("No rules are declared"),
        *(panel.data_links(from_line) for panel in lines),
    ]
    firing = f'ALERTS{{alertname="ProcedureDrift", alertstate="firing", {SEGMENT}}}'
    activated = f"1000 * max by (workflow) (offscript_reference_activated_timestamp_seconds{{{WORKFLOW}}})"
    versions = f"label_values(offscript_drift_alerting{{{WORKFLOW}}}, agent_version)"
    return (
        new_dashboard(
            "Offscript: drift", "offscript-drift", "Whether each agent follows its procedure.", panels
        )
        .with_variable(choice("agent_version", "Version", versions))
        .annotation(annotation("Drift alerts", "red", firing, f"Drift in {LEGEND}"))
        .annotation(
            annotation(
                "Reference changes", "purple", activated, "New reference for {{workflow}}"
            ).use_value_for_time(True)
        )
    )


def health() -> Dashboard:
    def quantile(share: float, name: str, by: str = "le") -> str:
        return f"histogram_quantile({share}, {rate(f'{name}_bucket', by)})"

    progress = "max by (topic, partition) (offscript_partition_progress_timestamp_seconds)"
    panels = [
        number(
            "Copies working",
            "Copies that reach the database.",
            "sum(offscript_database_up) or vector(0)",
            steps={None: "red", 1: "green"},
        ),
        number(
            "Stages waiting",
            "Stages that wait or are stuck, over all copies. /readyz says why.",
            "sum(1 - offscript_stage_up)",
            steps=BAD_FROM_ONE,
        ),
        number(
            "Records lost",
            "Records that Kafka has ever deleted before they were read.",
            "max(offscript_records_lost_total)",
            steps=BAD_FROM_ONE,
        ),
        number(
            "Open conversations",
            "Those that have neither ended nor fallen idle.",
            "max(offscript_open_conversations)",
        ),
        graph(
            "Lag",
            "Records on Kafka that are not yet stored.",
            "short",
            {"records": "max(offscript_consumer_lag_records)"},
            width=8,
        ),
        graph(
            "Backlog",
            "Finished conversations that await a score. At their limit, ingest pauses and lag grows.",
            "short",
            {"conversations": "max(offscript_scoring_backlog_conversations)"},
            width=8,
        ),
        graph(
            "Partitions behind",
            "How far in the past each partition is being read. Conversations wait for the slowest.",
            "s",
            {"{{topic}} {{partition}}": f"time() - {progress}"},
            width=8,
        ),
        graph(
            "Records",
            "Records read each second, and those that changed nothing.",
            "rps",
            {
                "read": rate("records_read_total"),
                "skipped": rate("records_skipped_total"),
                "duplicate": rate("events_duplicate_total"),
                "late": rate("events_late_total"),
            },
            width=8,
        ),
        graph(
            "Conversations",
            "Conversations scored each minute, and those that match no reference.",
            "cpm",
            {
                LEGEND: scored_per_minute(WORKFLOW),
                "no reference": f"60 * {rate('conversations_unmatched_total')}",
            },
            width=8,
        ),
        graph(
            "Rejects",
            "Records each second that could not be read or scored, by reason, and refused requests.",
            "rps",
            {
                "{{reason}}": f"{rate('records_rejected_total', 'reason')} > 0",
                "refused requests": rate("requests_refused_total"),
            },
            width=8,
        )
        .no_value("No rejects")
        .data_links([link("See the rejects in Offscript", "${page:raw}/?view=rejects")]),
        graph(
            "Scoring latency",
            "From the moment a conversation counts as finished to its stored score.",
            "s",
            {
                "median": quantile(0.5, "scoring_delay_seconds"),
                "99th percentile": quantile(0.99, "scoring_delay_seconds"),
            },
            width=8,
        ),
        graph(
            "HTTP latency",
            "The 99th percentile, by route.",
            "s",
            {"{{route}}": quantile(0.99, "request_duration_seconds", "le, route")},
            width=8,
        ),
        graph(
            "Memory",
            "The resident memory of each copy.",
            "bytes",
            {"{{instance}}": "process_resident_memory_bytes and on (job, instance) offscript_info"},
            width=8,
        ),
        graph(
            "From call to event",
            "From a turn's arrival to the delivery of its event. It includes grace_seconds.",
            "s",
            {
                "{{destination}} median": quantile(0.5, "event_delay_seconds", "le, destination"),
                "{{destination}} 99th percentile": quantile(0.99, "event_delay_seconds", "le, destination"),
            },
        ).no_value("No events"),
        graph(
            "Events waiting",
            "Events that are not yet delivered, and those that a full backlog drops each minute.",
            "short",
            {
                "{{destination}}": "max by (destination) (offscript_undelivered_events)",
                "{{destination}} dropped": f"60 * {rate('events_dropped_total', 'destination')}",
            },
        ).no_value("No destination is set"),
    ]
    return new_dashboard(
        "Offscript: health", "offscript-health", "Whether Offscript keeps up with the logs.", panels
    )


def files() -> dict[Path, str]:
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {
        FOLDER / f"{make.__name__}.json": encoder.encode(make().build()) + "\n" for make in (drift, health)
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
