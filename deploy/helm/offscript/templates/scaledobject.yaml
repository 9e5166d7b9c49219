{{- if .Values.autoscaling.enabled }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "offscript.name" . }}
  labels: {{- include "offscript.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ include "offscript.name" . | quote }}}
  minReplicaCount: {{ .Values.autoscaling.minReplicas }}
  maxReplicaCount: {{ .Values.autoscaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "Set autoscaling.prometheusUrl." .Values.autoscaling.prometheusUrl | quote }}
        # Every copy reports the whole backlog.
        query: max(offscript_scoring_backlog_conversations{namespace="{{ .Release.Namespace }}",service="{{ include "offscript.name" . }}"})
        threshold: {{ .Values.autoscaling.backlogPerCopy | quote }}
{{- end }}
