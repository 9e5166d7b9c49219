route:
  receiver: slack
  group_by: [alertname, namespace, severity, workflow, agent_version]
  # Offscript has already waited for a second drifted window.
  group_wait: 5s

receivers:
  - name: slack
    slack_configs:
      # The file holds the address of a Slack incoming webhook, which is a secret.
      - api_url_file: /etc/alertmanager/slack-webhook-url
        send_resolved: true
        # Versions and step names come from logs, so Slack must not take them for links or mentions.
        # Alerts of one group may share no annotation, so the first gives the title, and the text names each.
        title: >-
          {{ $alerts := or .Alerts.Firing .Alerts -}}
          [{{ .Status | toUpper }}{{ if gt (len $alerts) 1 }}:{{ len $alerts }}{{ end }}]
          {{ (index $alerts 0).Annotations.summary | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
        title_link: '{{ with index (or .Alerts.Firing .Alerts) 0 }}{{ or .Annotations.dashboard_url .Annotations.page_url }}{{ end }}'
        fallback: '[{{ .Status | toUpper }}] {{ .CommonLabels.alertname }}'
        text: |-
          {{ range .Alerts -}}
          {{ if gt (len $.Alerts) 1 -}}
          [{{ .Status | toUpper }}] {{ .Annotations.summary | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
          {{ end -}}
          {{ .Annotations.description | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
          {{ with .Annotations.page_url }}<{{ . }}|See the conversations> · {{ end }}Runbook: {{ .Annotations.runbook_url }}
          {{ end }}
