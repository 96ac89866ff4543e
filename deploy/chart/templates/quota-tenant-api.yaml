{{- include "berth.readConfig" . }}
{{- if include "berth.hasVisibility" . }}
{{- $account := include "berth.name" (dict "root" $ "controller" "quota") }}
{{- $name := printf "%s-tenant" $account }}
{{- $labels := include "berth.labels" . | fromYaml | toJson }}
---
# berth-quota makes the tenant API's APIService, and names this role as its owner. So it goes when this does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, labels: {{ $labels }}}
rules:
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1alpha1.tenant.berth.dev]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}]
    verbs: [get]
  # Listed only when a tenant asks when its work will be deleted.
  - apiGroups: [berth.dev]
    resources: [cleanuppolicies]
    verbs: [list]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.prefix" . }}-tenant
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    {{- if .Values.aggregateRoles }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [tenant.berth.dev]
    resources: [namespacereports, workloadexplanations]
    verbs: [get]
  # Creating a plan asks a question, and stores nothing.
  - apiGroups: [tenant.berth.dev]
    resources: [admissionplans]
    verbs: [create]
{{- end }}
