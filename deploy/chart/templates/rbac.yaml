{{- range $controller := list "ttl" "eviction" "quota" "job" }}
{{- $values := index $.Values $controller }}
{{- if $values.enabled }}
{{- $it := dict "root" $ "controller" $controller "namespace" $.Release.Namespace }}
{{ include "berth.account" $it }}
{{- if not ($values.karmada).kubeconfigSecret }}
{{ include "berth.rights" $it }}
{{- end }}
{{- end }}
{{- end }}
