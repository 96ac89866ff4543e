{{- if .Values.monitoring.alerts }}
{{- $labels := merge (include "berth.labels" . | fromYaml) .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson (dict "name" (include "berth.prefix" .) "namespace" .Release.Namespace "labels" $labels) }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
