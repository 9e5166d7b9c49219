route:
  receiver: slack
  group_by: [alertname, severity, workflow, agent_version]
  # Offscript has already waited for a second drifted window.
  group_wait: 5s

receivers:
  - name: slack
    slack_configs:
      # The file holds the address of a Slack incoming webhook, which is a secret.
      - api_url_file: /etc/alertmanager/slack-webhook-url
        send_resolved: true
        # Versions and step names come from logs, so Slack must not take them for links or mentions.
        title: '[{{ .Status | toUpper }}] {{ .CommonAnnotations.summary | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}'
        title_link: '{{ or .CommonAnnotations.dashboard_url .CommonAnnotations.page_url }}'
        fallback: '[{{ .Status | toUpper }}] {{ .CommonLabels.alertname }}'
        text: |-
          {{ range .Alerts -}}
          {{ .Annotations.description | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
          {{ with .Annotations.page_url }}<{{ . }}|See the conversations> · {{ end }}Runbook: {{ .Annotations.runbook_url }}
          {{ end }}
