{{- include "berth.readConfig" . }}
{{- if include "berth.hasVisibility" . }}
{{- $account := include "berth.name" (dict "root" $ "controller" "quota") }}
{{- $name := printf "%s-visibility" $account }}
{{- $labels := include "berth.labels" . | fromYaml | toJson }}
---
# berth-quota makes the APIServices, and names this role as their owner. So they go when it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, labels: {{ $labels }}}
rules:
  # They are created by server-side apply, which RBAC can limit by name.
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1beta1.visibility.kueue.x-k8s.io, v1beta2.visibility.kueue.x-k8s.io]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}, labels: {{ $labels }}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ .Release.Namespace | quote }}
{{- range $short, $resource := dict "cq" "clusterqueues" "lq" "localqueues" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.prefix" $ }}-pending-workloads-{{ $short }}-viewer
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
    {{- if $.Values.aggregateRoles }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [{{ $resource }}/pendingworkloads]
    verbs: [get]
{{- end }}
{{- end }}
