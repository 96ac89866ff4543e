{{- range $controller := list "ttl" "eviction" "quota" }}
{{- if (index $.Values $controller).enabled }}
{{- $it := dict "root" $ "controller" $controller }}
{{- $name := include "berth.name" $it }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
rules:
  {{- include (printf "berth.rules.%s" $controller) $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
rules:
  # RBAC cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-{{ $controller }}]
    verbs: [get, update]
  {{- $webhook := (index $.Values $controller).webhook }}
  {{- if and $webhook $webhook.enabled (not $webhook.certSecret) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch]
  {{- end }}
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
