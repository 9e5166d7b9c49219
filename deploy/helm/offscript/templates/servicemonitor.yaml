{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "offscript.name" . }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "offscript.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if or .Values.secrets.readToken (not .Values.settings.allow_unauthenticated) }}
      authorization:
        credentials: {name: {{ include "offscript.secret" . | quote }}, key: OFFSCRIPT_READ_TOKEN}
      {{- end }}
{{- end }}
