{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "offscript.serviceAccount" . | quote }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- else if .Values.serviceAccount.annotations }}
{{- fail "serviceAccount.annotations need serviceAccount.create." }}
{{- end }}
