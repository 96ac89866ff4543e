{{- if .Values.ttl.enabled }}
{{- $it := dict "root" . "controller" "ttl" }}
{{- $name := include "berth.name" $it }}
{{- $metadata := set (include "berth.metadata" $it | fromYaml) "name" (printf "%s-workloads" $name) }}
{{- range .Values.ttl.namespaces | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ quote . }}
rules:
  {{- include "berth.rules.ttl.workloads" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
  namespace: {{ quote . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
