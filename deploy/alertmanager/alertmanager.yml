# Sends nothing: alerts show only at Alertmanager's own page. slack.yml and webhook.yml notify.
route:
  receiver: nobody
  group_by: [alertname, namespace, severity, workflow, agent_version]

receivers:
  - name: nobody
