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

{{- define "offscript.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "offscript.name" .) "") }}
{{- end }}

{{- /* A values file gives 20260302 as a float, which would be written 2.0260302e+07. */ -}}
{{- define "offscript.tag" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ if and (kindIs "float64" $tag) (eq (float64 $tag) (floor $tag)) }}{{ int64 $tag }}{{ else }}{{ $tag }}{{ end }}
{{- end }}
