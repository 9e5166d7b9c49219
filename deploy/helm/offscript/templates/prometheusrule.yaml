{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "offscript.name" . }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/rules.yml" | replace "docs/runbook.md" .Values.prometheusRule.runbookUrl | nindent 2 }}
{{- end }}
