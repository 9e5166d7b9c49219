{{- if .Values.dashboards.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "offscript.name" . | trunc 52 }}-dashboards
  labels: {{- include "offscript.labels" . | nindent 4 }}
    {{- with .Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  offscript-{{ base $path }}: {{ $.Files.Get $path | quote }}
  {{- end }}
{{- end }}
