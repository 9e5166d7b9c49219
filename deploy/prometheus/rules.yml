groups:
  - name: offscript
    rules:
      # Every copy exports the same drift gauges.
      - record: offscript:drift_alerting:max
        expr: max by (workflow, agent_version) (offscript_drift_alerting)

      # The service has already asked for persistence, so there is no `for`. Looking back keeps
      # the alert firing while the service or its database is away.
      - alert: ProcedureDrift
        expr: last_over_time(offscript:drift_alerting:max[6h]) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.workflow }} (version {{ $labels.agent_version }}) has left its procedure"
          description: >-
            {{ $segment := printf "workflow=%q,agent_version=%q" $labels.workflow $labels.agent_version -}}
            {{ with printf "offscript_change_live_share{%s,rank='1'}" $segment | query -}}
            Leading change: {{ . | first | label "change" }} ({{ . | first | value | humanizePercentage }} of conversations
            {{- with printf "offscript_change_reference_share{%s,rank='1'}" $segment | query -}}
            , against {{ . | first | value | humanizePercentage }} in the reference{{ end }}).
            {{- end }}
            {{- with printf "max(offscript_flowkl{%s})" $segment | query }} FlowKL is {{ . | first | value | printf "%.2f" }}{{ end }}
            {{- with printf "max(offscript_flowkl_threshold{%s})" $segment | query }} (threshold {{ . | first | value | printf "%.2f" }}){{ end }}
            {{- with printf "max(offscript_step_shift{%s})" $segment | query }} and the step shift {{ . | first | value | printf "%.2f" }}{{ end }}
            {{- with printf "max(offscript_step_shift_threshold{%s})" $segment | query }} (threshold {{ . | first | value }}).{{ end }}
