{{- if not .Values.existingSecret }}
{{- with .Values.secrets }}
{{- if not (or .ingestToken .readToken .adminToken $.Values.settings.allow_unauthenticated) }}
{{- fail "Set secrets.ingestToken, readToken and adminToken, or existingSecret, or settings.allow_unauthenticated." }}
{{- end }}
{{- if and $.Values.serviceMonitor.enabled (not .readToken) (or .ingestToken .adminToken) }}
{{- fail "The ServiceMonitor needs secrets.readToken." }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "offscript.name" $ }}
  labels: {{- include "offscript.labels" $ | nindent 4 }}
stringData:
  OFFSCRIPT_DATABASE: {{ required "Set secrets.database to a PostgreSQL URL, or name an existingSecret." .database | quote }}
  OFFSCRIPT_INGEST_TOKEN: {{ .ingestToken | quote }}
  OFFSCRIPT_READ_TOKEN: {{ .readToken | quote }}
  OFFSCRIPT_ADMIN_TOKEN: {{ .adminToken | quote }}
  OFFSCRIPT_KAFKA_PASSWORD: {{ .kafkaPassword | quote }}
  OFFSCRIPT_WEBHOOK_URL: {{ .webhookUrl | quote }}
  OFFSCRIPT_WEBHOOK_SECRET: {{ .webhookSecret | quote }}
{{- end }}
{{- end }}
