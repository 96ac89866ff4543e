{{- if .Values.eviction.karmada.renderRbac }}
{{- $it := dict "root" . "controller" "eviction" "namespace" .Values.eviction.karmada.namespace }}
{{ include "berth.account" $it }}
{{ include "berth.rights" $it }}
{{- end }}
