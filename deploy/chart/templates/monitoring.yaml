{{- $labels := include "berth.monitoringLabels" . | fromYaml }}
{{- $metadata := dict "name" (include "berth.prefix" .) "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "berth.releaseSelector" . | nindent 6 }}
  endpoints:
    # The metrics of a LocalQueue have a namespace label of their own.
    - port: metrics
      honorLabels: true
      {{- if (.Values.metrics).secure }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        {{- with .Values.metrics.certSecret }}
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
        serverName: berth-metrics
        {{- else }}
        insecureSkipVerify: true
        {{- end }}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $_ := merge $labels (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ toJson $metadata }}
data:
  berth.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
