{{- if .Values.monitoring.alerts }}
{{- /* The group berth-settings is written from the values. Of the file's other groups, those of what is enabled are kept. */}}
{{- $settings := list }}
{{- $kept := list "berth" }}
{{- range include "berth.controllers" . | fromJsonArray }}
{{- $controller := printf "berth-%s" . }}
{{- $settings = append $settings (dict "record" "berth:controller_enabled" "expr" "vector(1)" "labels" (dict "controller" $controller)) }}
{{- $kept = append $kept $controller }}
{{- end }}
{{- if include "berth.hasWebhook" . }}
{{- $kept = append $kept "berth-webhook" }}
{{- end }}
{{- /* `helm upgrade --reuse-values` does not add a value that the installed release lacks. */}}
{{- $minutes := dig "maxWaitMinutes" 360 .Values.monitoring | int }}
{{- $settings = append $settings (dict "record" "berth:max_wait_seconds" "expr" (printf "vector(%d * 60)" $minutes)) }}
{{- $groups := list (dict "name" "berth-settings" "rules" $settings) }}
{{- range (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- if has .name $kept }}
{{- $groups = append $groups . }}
{{- end }}
{{- end }}
{{- $labels := include "berth.monitoringLabels" . | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson (dict "name" (include "berth.prefix" .) "namespace" .Release.Namespace "labels" $labels) }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
