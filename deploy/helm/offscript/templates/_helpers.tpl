{{- define "offscript.name" -}}
{{ (contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name)) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "offscript.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "offscript.labels" -}}
{{ include "offscript.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "offscript.secret" -}}
{{ .Values.existingSecret | default (include "offscript.name" .) }}
{{- end }}
