apiVersion: v1
kind: Service
metadata:
  name: {{ include "offscript.name" . }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "offscript.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
