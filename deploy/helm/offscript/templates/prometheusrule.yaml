{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "offscript.name" . }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- $rules := .Files.Get "files/rules.yml" | replace "docs/runbook.md" .Values.prometheusRule.runbookUrl | fromYaml }}
{{- /* The ServiceMonitor labels each series with this namespace. Selecting it keeps another release's series out, and gives absent() the label. */}}
{{- if .Values.serviceMonitor.enabled }}
{{- $own := printf "{namespace=%q}" .Release.Namespace }}
{{- range $rules.groups }}{{ range .rules }}
{{- $_ := set . "expr" (regexReplaceAll "offscript[_:][\\w:]+" .expr (print "${0}" $own) | replace "}{" ",") }}
{{- end }}{{ end }}
{{- end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
