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
