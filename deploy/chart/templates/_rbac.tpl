{{/* These take what the helpers take, and "namespace". */}}

{{- define "berth.account" -}}
{{- $it := . }}
{{- $namespace := .namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $namespace | quote }}
{{- end -}}

{{- define "berth.rights" -}}
{{- $it := . }}
{{- $controller := .controller }}
{{- $namespace := .namespace }}
{{- $name := include "berth.name" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
rules:
  {{- include (printf "berth.rules.%s" $controller) .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $namespace | quote }}
rules:
  # RBAC cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-{{ $controller }}]
    verbs: [get, update]
  {{- $webhook := (index .root.Values $controller).webhook }}
  {{- if and $webhook (include "berth.hasWebhook" .root) (not $webhook.certSecret) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch]
  {{- end }}
  {{- if and (eq $controller "quota") (include "berth.hasVisibility" .root) }}
  # To see whether any replica serves the visibility API.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- end }}
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  {{- if eq $role "Role" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $namespace | quote }}
{{- end }}
{{- end -}}
