apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "offscript.name" . }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
data:
  offscript.yaml: | {{- toYaml .Values.settings | nindent 4 }}
