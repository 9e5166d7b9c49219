# Run with: promtool test rules rules.test.yml. Two copies, a and b, report in every test.
rule_files: [rules.yml]

tests:
  - name: drift pages once, outlasts an outage of both copies, and resolves
    interval: 1m
    input_series:
      - {series: 'offscript_drift_alerting{instance="a",workflow="hotel & spa",agent_version="2"}', values: 0x4 1x4 stale _x28 0x5}
      - {series: 'offscript_drift_alerting{instance="b",workflow="hotel & spa",agent_version="2"}', values: 0x4 1x4 stale _x28 0x5}
      - {series: 'offscript_drift_alerting{instance="a",workflow="hotel & spa",agent_version="1"}', values: 0x44}
      - {series: 'offscript_flowkl{instance="a",workflow="hotel & spa",agent_version="2"}', values: 0.9x9 stale}
      - {series: 'offscript_flowkl{instance="b",workflow="hotel & spa",agent_version="2"}', values: 0.9x9 stale}
      - {series: 'offscript_flowkl_threshold{instance="a",workflow="hotel & spa",agent_version="2"}', values: 0.2x9 stale}
      - {series: 'offscript_step_shift{instance="a",workflow="hotel & spa",agent_version="2"}', values: 2x9 stale}
      - {series: 'offscript_step_shift_threshold{instance="a",workflow="hotel & spa",agent_version="2"}', values: 1.1x9 stale}
      - {series: 'offscript_change_observed_share{instance="a",workflow="hotel & spa",agent_version="2",rank="1",change="the tool verify is missing"}', values: 0.4x9 stale}
      - {series: 'offscript_change_expected_share{instance="a",workflow="hotel & spa",agent_version="2",rank="1"}', values: 0.02x9 stale}
      - {series: 'offscript_incident_id{instance="a",workflow="hotel & spa",agent_version="2"}', values: 1234567x9 stale}
      - {series: 'offscript_info{instance="a",public_url="https://o.example",grafana_url="https://g.example"}', values: 1x9 stale}
      - {series: 'offscript_info{instance="b",public_url="https://o.example",grafana_url="https://g.example"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: ProcedureDrift, eval_time: 4m}
      - alertname: ProcedureDrift
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, workflow: hotel & spa, agent_version: "2"}
            exp_annotations:
              summary: hotel & spa (version 2) has left its procedure
              description: >-
                Leading change: the tool verify is missing (40% of conversations, against 2% in the reference).
                FlowKL is 0.90 (threshold 0.20) and the step shift 2.00 (threshold 1.1).
              page_url: https://o.example/?incident=1234567
              dashboard_url: https://g.example/d/offscript-drift?var-workflow=hotel+%26+spa
              runbook_url: docs/runbook.md#proceduredrift
      - {alertname: ProcedureDrift, eval_time: 42m}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ProcedureDrift",alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a broken rule pages once, by its name and in its words, and outlasts a gap in the scrapes
    interval: 1m
    input_series:
      - {series: 'offscript_rule_alerting{instance="a",workflow="hotel",agent_version="2",rule="ask first"}', values: 0x2 1x2 stale _x20 0x2}
      - {series: 'offscript_rule_alerting{instance="b",workflow="hotel",agent_version="2",rule="ask first"}', values: 0x2 1x2 stale _x20 0x2}
      - {series: 'offscript_rule_alerting{instance="a",workflow="hotel",agent_version="2",rule="kept"}', values: 0x8}
      - {series: 'offscript_rule_info{instance="a",workflow="hotel",agent_version="2",rule="ask first",description="book is called only once the user has agreed"}', values: 1x8}
      - {series: 'offscript_rule_broken_share{instance="a",workflow="hotel",agent_version="2",rule="ask first"}', values: 0.1x8}
      - {series: 'offscript_rule_incident_id{instance="a",workflow="hotel",agent_version="2",rule="ask first"}', values: 12x8}
      - {series: 'offscript_rule_tolerated_share{instance="a",workflow="hotel",agent_version="2",rule="ask first"}', values: 0.02x8}
      - {series: 'offscript_info{instance="a",public_url="https://o.example"}', values: 1x8}
    alert_rule_test:
      - {alertname: RuleBroken, eval_time: 2m}
      - alertname: RuleBroken
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, workflow: hotel, agent_version: "2", rule: ask first}
            exp_annotations:
              summary: hotel (version 2) breaks the rule ask first
              description: book is called only once the user has agreed. Lately 10% of conversations break this, and 2% may.
              page_url: https://o.example/?incident=12
              runbook_url: docs/runbook.md#rulebroken
      - {alertname: RuleBroken, eval_time: 28m}
    promql_expr_test:
      - expr: count(ALERTS{alertname="RuleBroken",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a broken rule has its latest severity, also through a gap, and one that is not judged never fires
    interval: 1m
    input_series:
      - {series: 'offscript_rule_alerting{instance="a",workflow="shop",agent_version="1",rule="small"}', values: 1x8 stale _x20 0x2}
      - {series: 'offscript_rule_info{instance="a",workflow="shop",agent_version="1",rule="small",description="refund succeeds",severity="warning"}', values: 1x4 stale}
      - {series: 'offscript_rule_info{instance="a",workflow="shop",agent_version="1",rule="small",description="refund succeeds",severity="info"}', values: _x5 1x3 stale}
      - {series: 'offscript_rule_alerting{instance="a",workflow="shop",agent_version="1",rule="blind"}', values: 0x8}
      - {series: 'offscript_rule_not_judged_total{instance="a",workflow="shop",agent_version="1",rule="blind"}', values: 0+9x8}
    alert_rule_test:
      - alertname: RuleBroken
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, workflow: shop, agent_version: "1", rule: small}
            exp_annotations:
              summary: shop (version 1) breaks the rule small
              description: refund succeeds.
              page_url: ""
              runbook_url: docs/runbook.md#rulebroken
      - alertname: RuleBroken
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: info, workflow: shop, agent_version: "1", rule: small}
            exp_annotations:
              summary: shop (version 1) breaks the rule small
              description: refund succeeds.
              page_url: ""
              runbook_url: docs/runbook.md#rulebroken
      - {alertname: RuleBroken, eval_time: 31m}
    promql_expr_test:
      - expr: count by (severity) (ALERTS{alertname="RuleBroken",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{severity="info"}', value: 1}]

  - name: a workflow without windows warns, also if it never had one
    interval: 1m
    input_series:
      - {series: 'offscript_window_max_age_seconds{instance="a"}', values: 600x60}
      - {series: 'offscript_window_max_age_seconds{instance="b"}', values: 600x60}
      - {series: 'offscript_reference_activated_timestamp_seconds{instance="a",workflow="busy"}', values: 0x60}
      - {series: 'offscript_window_end_timestamp_seconds{instance="a",workflow="busy",agent_version="1"}', values: 0x60}
      - {series: 'offscript_window_end_timestamp_seconds{instance="b",workflow="busy",agent_version="2"}', values: 0+60x60}
      - {series: 'offscript_reference_activated_timestamp_seconds{instance="a",workflow="stopped"}', values: 0x60}
      - {series: 'offscript_window_end_timestamp_seconds{instance="a",workflow="stopped",agent_version="1"}', values: 300x60}
      - {series: 'offscript_window_end_timestamp_seconds{instance="b",workflow="stopped",agent_version="1"}', values: 300x60}
      - {series: 'offscript_reference_activated_timestamp_seconds{instance="a",workflow="never"}', values: 0x60}
      - {series: 'offscript_reference_activated_timestamp_seconds{instance="b",workflow="never"}', values: 0x60}
    alert_rule_test:
      - {alertname: NoRecentWindow, eval_time: 29m}
      - alertname: NoRecentWindow
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, workflow: stopped}
            exp_annotations:
              summary: stopped is not being watched
              description: No window of stopped has closed for 40m 0s.
              runbook_url: docs/runbook.md#norecentwindow
          - exp_labels: {severity: warning, workflow: never}
            exp_annotations:
              summary: never is not being watched
              description: No window of never has closed for 45m 0s.
              runbook_url: docs/runbook.md#norecentwindow

  - name: one copy down is no page; no database, and then no copy, is
    interval: 1m
    input_series:
      - {series: 'offscript_database_up{instance="a"}', values: 1x4 stale}
      - {series: 'offscript_database_up{instance="b"}', values: 1x19 0x9 stale}
      - {series: 'offscript_stage_up{instance="b",stage="score"}', values: 1x19 0x9 stale}
    alert_rule_test:
      - {alertname: OffscriptDown, eval_time: 24m}
      - {alertname: OffscriptStageDown, eval_time: 28m}
      - alertname: OffscriptDown
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Offscript is down, so no drift would be noticed
              description: 0 copies reach the database, of 1 that Prometheus can scrape.
              runbook_url: docs/runbook.md#offscriptdown
      - alertname: OffscriptDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Offscript is down, so no drift would be noticed
              description: 0 copies reach the database, of 0 that Prometheus can scrape.
              runbook_url: docs/runbook.md#offscriptdown

  - name: a stage pages once it works on no copy
    interval: 1m
    input_series:
      - {series: 'offscript_database_up{instance="a"}', values: 1x30}
      - {series: 'offscript_database_up{instance="b"}', values: 1x30}
      - {series: 'offscript_stage_up{instance="a",stage="ingest"}', values: 0x30}
      - {series: 'offscript_stage_up{instance="b",stage="ingest"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: OffscriptStageDown, eval_time: 14m}
      - alertname: OffscriptStageDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, stage: ingest}
            exp_annotations:
              summary: Offscript's ingest stage is not working
              description: The ingest stage works on 0 copies; /readyz says why.
              runbook_url: docs/runbook.md#offscriptstagedown

  - name: lag warns while it grows, with its own value and not twice that, and not while it shrinks
    interval: 1m
    input_series:
      - {series: 'offscript_consumer_lag_records{instance="a"}', values: 0+1000x30 29500-500x30}
      - {series: 'offscript_consumer_lag_records{instance="b"}', values: 0+1000x30 29500-500x30}
    alert_rule_test:
      - {alertname: ConsumerLagGrowing, eval_time: 15m}
      - alertname: ConsumerLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Offscript is falling behind its topic
              description: 20k records are unread, and their number has grown for 15 minutes.
              runbook_url: docs/runbook.md#consumerlaggrowing
      - {alertname: ConsumerLagGrowing, eval_time: 45m}

  - name: lost records warn for an hour
    interval: 1m
    input_series:
      - {series: 'offscript_records_lost_total{instance="a"}', values: 5x69 12x70}
      - {series: 'offscript_records_lost_total{instance="b"}', values: 5x69 12x70}
    alert_rule_test:
      - {alertname: RecordsLost, eval_time: 65m}
      - alertname: RecordsLost
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Kafka deleted records before Offscript read them
              description: 7 records were lost to the topic's retention in the last hour.
              runbook_url: docs/runbook.md#recordslost
      - {alertname: RecordsLost, eval_time: 135m}

  - name: a loss during a long outage warns once a copy is back
    interval: 1m
    input_series:
      - {series: 'offscript_records_lost_total{instance="a"}', values: 5x10 _x400}
      - {series: 'offscript_records_lost_total{instance="b"}', values: _x300 12x110}
    alert_rule_test:
      - alertname: RecordsLost
        eval_time: 305m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Kafka deleted records before Offscript read them
              description: 7 records were lost to the topic's retention in the last hour.
              runbook_url: docs/runbook.md#recordslost
      - {alertname: RecordsLost, eval_time: 365m}

  - name: rejects are a share of what all copies read
    interval: 1m
    input_series:
      - {series: 'offscript_records_read_total{instance="a"}', values: 0+100x60}
      - {series: 'offscript_records_read_total{instance="b"}', values: 0+100x60}
      - {series: 'offscript_records_rejected_total{instance="a",reason="unknown_role"}', values: 0+6x29 180+18x30}
      - {series: 'offscript_records_rejected_total{instance="b",reason="malformed"}', values: 0+2x60}
    alert_rule_test:
      - {alertname: ManyRejects, eval_time: 29m}
      - alertname: ManyRejects
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Offscript cannot read part of the logs
              description: 10% of records are rejected, mostly as unknown_role.
              runbook_url: docs/runbook.md#manyrejects

  - name: a stray conversation is no warning, and steady traffic without a reference is
    interval: 1m
    input_series:
      - {series: 'offscript_conversations_unmatched_total{instance="a"}', values: 0x9 1x59 1+1x90}
      - {series: 'offscript_conversations_unmatched_total{instance="b"}', values: 0x9 1x59 1+1x90}
    alert_rule_test:
      - {alertname: TrafficWithoutReference, eval_time: 60m}
      - alertname: TrafficWithoutReference
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Some conversations are not watched
              description: 120 conversations in the last hour matched no reference.
              runbook_url: docs/runbook.md#trafficwithoutreference

  - name: one refusal that is not retried warns for an hour, and those that are retried must persist
    interval: 1m
    input_series:
      - {series: 'offscript_requests_refused_total{instance="a",status="413"}', values: 0x69 1x200}
      - {series: 'offscript_requests_refused_total{instance="b",status="413"}', values: 0x270}
      - {series: 'offscript_requests_refused_total{instance="a",status="429"}', values: 0x19 50x179 51+1x70}
    alert_rule_test:
      - {alertname: RequestsRefused, eval_time: 22m}
      - {alertname: RequestsRefused, eval_time: 32m}
      - alertname: RequestsRefused
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, status: "413"}
            exp_annotations:
              summary: Offscript refuses logs with the status 413
              description: 1 requests with logs were refused in the last hour.
              runbook_url: docs/runbook.md#requestsrefused
      - {alertname: RequestsRefused, eval_time: 140m}
      - alertname: RequestsRefused
        eval_time: 215m
        exp_alerts:
          - exp_labels: {severity: warning, status: "429"}
            exp_annotations:
              summary: Offscript refuses logs with the status 429
              description: 16 requests with logs were refused in the last hour.
              runbook_url: docs/runbook.md#requestsrefused

  - name: one held conversation warns, unless it is soon mended
    interval: 1m
    input_series:
      - {series: 'offscript_held_conversations{instance="a"}', values: 0x9 3x9 0x9 1x30 0x30}
      - {series: 'offscript_held_conversations{instance="b"}', values: 0x9 3x9 0x9 1x30 0x30}
    alert_rule_test:
      - {alertname: ConversationsHeld, eval_time: 19m}
      - alertname: ConversationsHeld
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Rejected records keep some conversations from being judged
              description: 1 conversations wait for their rejects to be mended or dismissed.
              runbook_url: docs/runbook.md#conversationsheld
      - {alertname: ConversationsHeld, eval_time: 70m}

  - name: events that wait warn, unless their number falls or others arrive promptly
    interval: 1m
    input_series:
      - {series: 'offscript_undelivered_events{instance="a",destination="webhook"}', values: 0x9 10+10x19 190-10x19}
      - {series: 'offscript_undelivered_events{instance="b",destination="webhook"}', values: 0x9 10+10x19 190-10x19}
      - {series: 'offscript_undelivered_events{instance="a",destination="kafka"}', values: 3x49}
      - {series: 'offscript_event_delay_seconds_bucket{instance="a",destination="kafka",le="10"}', values: 0+100x49}
      - {series: 'offscript_event_delay_seconds_bucket{instance="a",destination="kafka",le="+Inf"}', values: 0+100x49}
    alert_rule_test:
      - {alertname: EventsUndelivered, eval_time: 15m}
      - alertname: EventsUndelivered
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, destination: webhook}
            exp_annotations:
              summary: Events do not reach the webhook destination
              description: 160 events wait, and their number is not falling.
              runbook_url: docs/runbook.md#eventsundelivered
      - {alertname: EventsUndelivered, eval_time: 40m}

  - name: a dropped event pages for an hour
    interval: 1m
    input_series:
      - {series: 'offscript_events_dropped_total{instance="a",destination="webhook"}', values: 0x69 7x100}
    alert_rule_test:
      - {alertname: EventsDropped, eval_time: 65m}
      - alertname: EventsDropped
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: critical, destination: webhook}
            exp_annotations:
              summary: Events for the webhook destination are being lost
              description: 7 events were dropped from a full backlog in the last hour.
              runbook_url: docs/runbook.md#eventsdropped
      - {alertname: EventsDropped, eval_time: 140m}
