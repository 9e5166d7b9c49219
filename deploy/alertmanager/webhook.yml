route:
  receiver: webhook
  group_by: [alertname, namespace, severity, workflow, agent_version]
  # Offscript has already waited for a second drifted window.
  group_wait: 5s

receivers:
  - name: webhook
    webhook_configs:
      - url: https://hooks.example.com/offscript
        send_resolved: true
