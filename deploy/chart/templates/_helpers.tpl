{{/* These take a dict of "root" (the chart's context) and "controller" (ttl, eviction, quota or job). */}}

{{- define "berth.name" -}}
{{- $release := .root.Release.Name -}}
{{- $prefix := ternary $release (printf "%s-berth" $release) (contains "berth" $release) -}}
{{- printf "%s-%s" ($prefix | trunc 54 | trimSuffix "-") .controller -}}
{{- end -}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth-{{ .controller }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end -}}

{{- define "berth.metadata" -}}
name: {{ include "berth.name" . }}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/part-of: berth
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end -}}
