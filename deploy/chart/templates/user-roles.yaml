{{- if .Values.aggregateRoles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.prefix" . }}-view
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [budgets, cleanuppolicies, usagerecords]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, localqueues, provisioningrequestconfigs, resourceflavors, topologies, workloadpriorityclasses, workloads]
    verbs: [get, list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [get, list, watch]
{{- if .Values.job.enabled }}
---
# Not LocalQueues, Workloads or policies: whoever can write those can take quota, or delete others' work.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.prefix" . }}-edit
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [create, delete]
{{- end }}
{{- end }}
