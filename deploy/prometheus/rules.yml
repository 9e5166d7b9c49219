# Every alert keeps its namespace, on which the Prometheus Operator routes. Outside Kubernetes there is none.
groups:
  - name: offscript
    rules:
      # Every copy exports the same drift gauges.
      - record: offscript:drift_alerting:max
        expr: max by (namespace, workflow, agent_version) (offscript_drift_alerting)
      - record: offscript:rule_alerting:max
        expr: max by (namespace, workflow, agent_version, rule) (offscript_rule_alerting)
      # When each severity was last seen, so that an edited rule has one alert, with its latest severity.
      - record: offscript:rule_info:timestamp
        expr: max by (namespace, workflow, agent_version, rule, severity) (timestamp(offscript_rule_info))

      # The service has already asked for persistence, so there is no `for`. Looking back keeps
      # the alert firing while the service or its database is away.
      - alert: ProcedureDrift
        expr: last_over_time(offscript:drift_alerting:max[6h]) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.workflow }} (version {{ $labels.agent_version }}) has left its procedure"
          description: >-
            {{ $segment := printf "namespace=%q,workflow=%q,agent_version=%q" $labels.namespace $labels.workflow $labels.agent_version -}}
            {{ with printf "offscript_change_observed_share{%s,rank='1'}" $segment | query -}}
            Leading change: {{ . | first | label "change" }} ({{ . | first | value | humanizePercentage }} of conversations
            {{- with printf "offscript_change_expected_share{%s,rank='1'}" $segment | query -}}
            , against {{ . | first | value | humanizePercentage }} in the reference{{ end }}).
            {{- end }}
            {{- with printf "max(offscript_flowkl{%s})" $segment | query }} FlowKL is {{ . | first | value | printf "%.2f" }}{{ end }}
            {{- with printf "max(offscript_flowkl_threshold{%s})" $segment | query }} (threshold {{ . | first | value | printf "%.2f" }}){{ end }}
            {{- with printf "max(offscript_step_shift{%s})" $segment | query }} and the step shift {{ . | first | value | printf "%.2f" }}{{ end }}
            {{- with printf "max(offscript_step_shift_threshold{%s})" $segment | query }} (threshold {{ . | first | value }}).{{ end }}
          page_url: >-
            {{ with printf "offscript_info{namespace=%q}" $labels.namespace | query }}{{ . | first | label "public_url" -}}
            {{ with printf "max(offscript_incident_id{namespace=%q,workflow=%q,agent_version=%q})" $labels.namespace $labels.workflow $labels.agent_version | query -}}
            /?incident={{ . | first | value | printf "%.0f" }}{{ else -}}
            /?workflow={{ $labels.workflow | urlquery }}&agent_version={{ $labels.agent_version | urlquery }}{{ end }}{{ end }}
          dashboard_url: >-
            {{ with printf "offscript_info{namespace=%q,grafana_url!=''}" $labels.namespace | query }}{{ . | first | label "grafana_url" -}}
            /d/offscript-drift?var-workflow={{ $labels.workflow | urlquery }}{{ end }}
          runbook_url: docs/runbook.md#proceduredrift

      # The service tests each rule's share against its `tolerate`, and this looks back in the same way.
      - alert: RuleBroken
        expr: |
          (last_over_time(offscript:rule_alerting:max[6h]) == 1) * ignoring (severity) group_left (severity)
            sgn(topk by (namespace, workflow, agent_version, rule) (1, last_over_time(offscript:rule_info:timestamp[6h])))
          or ignoring (severity) last_over_time(offscript:rule_alerting:max[6h]) == 1
        labels:
          severity: '{{ or $labels.severity "critical" }}'
        annotations:
          summary: "{{ $labels.workflow }} (version {{ $labels.agent_version }}) breaks the rule {{ $labels.rule }}"
          description: >-
            {{ $rule := printf "namespace=%q,workflow=%q,agent_version=%q,rule=%q" $labels.namespace $labels.workflow $labels.agent_version $labels.rule -}}
            {{ with printf "offscript_rule_info{%s}" $rule | query }}{{ . | first | label "description" }}.{{ end }}
            {{- with printf "max(offscript_rule_broken_share{%s})" $rule | query }} Lately {{ . | first | value | humanizePercentage }} of conversations break this{{ end }}
            {{- with printf "max(offscript_rule_tolerated_share{%s})" $rule | query }}, and {{ . | first | value | humanizePercentage }} may.{{ end }}
          page_url: >-
            {{ with printf "offscript_info{namespace=%q}" $labels.namespace | query }}{{ . | first | label "public_url" -}}
            {{ with printf "max(offscript_rule_incident_id{namespace=%q,workflow=%q,agent_version=%q,rule=%q})" $labels.namespace $labels.workflow $labels.agent_version $labels.rule | query -}}
            /?incident={{ . | first | value | printf "%.0f" }}{{ else -}}
            /?view=rules&rule={{ $labels.rule | urlquery }}&workflow={{ $labels.workflow | urlquery }}&agent_version={{ $labels.agent_version | urlquery }}{{ end }}{{ end }}
          runbook_url: docs/runbook.md#rulebroken

      # With any traffic at all, a window closes by age. A new reference starts the clock again.
      - alert: NoRecentWindow
        expr: |
          time() - max by (namespace, workflow) (
            offscript_window_end_timestamp_seconds or offscript_reference_activated_timestamp_seconds
          ) > on (namespace) group_left () 2 * max by (namespace) (offscript_window_max_age_seconds)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.workflow }} is not being watched"
          description: "No window of {{ $labels.workflow }} has closed for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#norecentwindow

      # One copy can do all the work, so losing some of several is no page.
      - alert: OffscriptDown
        expr: sum by (namespace) (offscript_database_up) == 0 or 0 * absent(offscript_database_up)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Offscript is down, so no drift would be noticed
          description: >-
            {{ $value }} copies reach the database, of
            {{ printf "count(offscript_database_up{namespace=%q}) or vector(0)" $labels.namespace | query | first | value }} that Prometheus can scrape.
          runbook_url: docs/runbook.md#offscriptdown

      # While the database is away every stage waits, and OffscriptDown says so.
      - alert: OffscriptStageDown
        expr: sum by (namespace, stage) (offscript_stage_up) == 0 and on (namespace) max by (namespace) (offscript_database_up) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Offscript's {{ $labels.stage }} stage is not working"
          description: "The {{ $labels.stage }} stage works on {{ $value }} copies; /readyz says why."
          runbook_url: docs/runbook.md#offscriptstagedown

      # A backlog that is shrinking needs nobody.
      - alert: ConsumerLagGrowing
        expr: max by (namespace) (offscript_consumer_lag_records) > 1000 and max by (namespace) (deriv(offscript_consumer_lag_records[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Offscript is falling behind its topic
          description: "{{ $value | humanize }} records are unread, and their number has grown for 15 minutes."
          runbook_url: docs/runbook.md#consumerlaggrowing

      - alert: RecordsLost
        # After an outage there is no sample from an hour ago, so it takes the last one before, or else the first since.
        expr: |
          max by (namespace) (offscript_records_lost_total) - (
            max by (namespace) (last_over_time(offscript_records_lost_total[15d] offset 1h))
            or min by (namespace) (min_over_time(offscript_records_lost_total[1h]))
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: Kafka deleted records before Offscript read them
          description: "{{ $value | humanize }} records were lost to the topic's retention in the last hour."
          runbook_url: docs/runbook.md#recordslost

      # A busy destination always has a few events under way, so prompt deliveries keep this quiet.
      - alert: EventsUndelivered
        expr: |
          max by (namespace, destination) (offscript_undelivered_events) > 0
          and max by (namespace, destination) (delta(offscript_undelivered_events[5m])) >= 0
          and max by (namespace, destination) (min_over_time(offscript_undelivered_events[5m])) > 0
          unless histogram_quantile(0.5, sum by (namespace, le, destination) (rate(offscript_event_delay_seconds_bucket[5m]))) < 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Events do not reach the {{ $labels.destination }} destination"
          description: "{{ $value | humanize }} events wait, and their number is not falling."
          runbook_url: docs/runbook.md#eventsundelivered

      - alert: EventsDropped
        expr: sum by (namespace, destination) (increase(offscript_events_dropped_total[1h])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Events for the {{ $labels.destination }} destination are being lost"
          description: '{{ $value | printf "%.0f" }} events were dropped from a full backlog in the last hour.'
          runbook_url: docs/runbook.md#eventsdropped

      - alert: ManyRejects
        expr: |
          sum by (namespace) (rate(offscript_records_rejected_total[10m])) / sum by (namespace) (rate(offscript_records_read_total[10m])) > 0.05
          and sum by (namespace) (increase(offscript_records_rejected_total[10m])) >= 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Offscript cannot read part of the logs
          description: >-
            {{ $value | humanizePercentage }} of records are rejected
            {{- with printf "topk(1, sum by (reason) (rate(offscript_records_rejected_total{namespace=%q}[10m])))" $labels.namespace | query -}}
            , mostly as {{ . | first | label "reason" }}{{ end }}.
          runbook_url: docs/runbook.md#manyrejects

      - alert: ConversationsHeld
        expr: max by (namespace) (offscript_held_conversations) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Rejected records keep some conversations from being judged
          description: "{{ $value | humanize }} conversations wait for their rejects to be mended or dismissed."
          runbook_url: docs/runbook.md#conversationsheld

      # Senders retry a 429 or a 503, so those must persist. They drop what gets any other status.
      - alert: RequestsRefused
        expr: |
          sum by (namespace, status) (increase(offscript_requests_refused_total{status!~"429|503"}[1h])) > 0
          or (
            sum by (namespace, status) (increase(offscript_requests_refused_total[1h])) > 0
            and sum by (namespace, status) (increase(offscript_requests_refused_total[5m])) > 0
            and sum by (namespace, status) (increase(offscript_requests_refused_total[5m] offset 10m)) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: "Offscript refuses logs with the status {{ $labels.status }}"
          description: '{{ $value | printf "%.0f" }} requests with logs were refused in the last hour.'
          runbook_url: docs/runbook.md#requestsrefused

      - alert: TrafficWithoutReference
        expr: sum by (namespace) (increase(offscript_conversations_unmatched_total[1h])) >= 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Some conversations are not watched
          description: '{{ $value | printf "%.0f" }} conversations in the last hour matched no reference.'
          runbook_url: docs/runbook.md#trafficwithoutreference
