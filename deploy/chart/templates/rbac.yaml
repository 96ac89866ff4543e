{{- include "berth.readConfig" . }}
{{- range $controller := include "berth.controllers" . | fromJsonArray }}
{{- $it := dict "root" $ "controller" $controller "namespace" $.Release.Namespace }}
{{ include "berth.account" $it }}
{{- if not ((index $.Values $controller).karmada).kubeconfigSecret }}
{{ include "berth.rights" $it }}
{{- end }}
{{- end }}
