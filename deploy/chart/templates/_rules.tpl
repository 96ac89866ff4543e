{{/* What each controller may do across the cluster. */}}

{{/* Read, so that a restart does not repeat an Event. */}}
{{- define "berth.rules.events" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [get, create]
{{- end -}}

{{- define "berth.rules.ttl" -}}
- apiGroups: [berth.dev]
  resources: [cleanuppolicies, usagerecords]
  verbs: [list, watch]
- apiGroups: [berth.dev]
  resources: [cleanuppolicies/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- if not .Values.ttl.namespaces }}
{{ include "berth.rules.ttl.workloads" . }}
{{- end }}
{{- end -}}

{{- define "berth.rules.ttl.workloads" -}}
{{ include "berth.rules.events" . }}
{{- range $name, $enabled := .Values.ttl.kinds }}
{{- if $enabled }}
{{- $parts := splitList "." $name }}
- apiGroups: [{{ rest $parts | join "." | quote }}]
  resources: [{{ first $parts | quote }}]
  verbs: [list, watch, delete]
{{- end }}
{{- end }}
{{- end -}}

{{- define "berth.rules.eviction" -}}
{{ include "berth.rules.events" . }}
- apiGroups: [work.karmada.io]
  resources: [resourcebindings, clusterresourcebindings]
  verbs: [get, list, watch, patch]
# A verdict that returns renews its Event.
- apiGroups: [""]
  resources: [events]
  verbs: [patch]
{{- end -}}

{{- define "berth.rules.quota" -}}
{{ include "berth.rules.events" . }}
- apiGroups: [berth.dev]
  resources: [usagerecords]
  verbs: [list, watch, create, patch]
- apiGroups: [berth.dev]
  resources: [budgets]
  verbs: [list, watch]
- apiGroups: [berth.dev]
  resources: [budgets/status]
  verbs: [patch]
# Used only if the configuration maps a DeviceClass.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates, deviceclasses, resourceslices]
  verbs: [list, watch]
{{ include (printf "berth.rules.quota.%s" .Values.quota.mode) . }}
{{- end -}}

{{- define "berth.rules.quota.observe" -}}
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads, clusterqueues, localqueues]
  verbs: [list, watch]
{{- range include "berth.jobKinds" . | fromJsonArray }}
- apiGroups: [{{ quote .group }}]
  resources: [{{ .resource }}]
  verbs: [list, watch]
{{- end }}
- apiGroups: [""]
  resources: [namespaces, limitranges, pods]
  verbs: [list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list, watch]
{{- end -}}

{{- define "berth.rules.quota.admit" -}}
{{- $deletesJobs := ((.Values.quota.config.objectRetentionPolicies).workloads).afterDeactivatedByKueue -}}
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, watch, create, patch, delete]
# Patched for their finalizer.
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues, resourceflavors, topologies, admissionchecks]
  verbs: [list, watch, patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [localqueues, cohorts, workloadpriorityclasses]
  verbs: [list, watch]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/status, clusterqueues/status, localqueues/status, cohorts/status]
  verbs: [patch]
{{- range include "berth.jobKinds" . | fromJsonArray }}
- apiGroups: [{{ quote .group }}]
  resources: [{{ .resource }}]
  verbs: [get, list, watch, patch{{ if $deletesJobs }}, delete{{ end }}]
{{- if .locksTemplate }}
- apiGroups: [{{ quote .group }}]
  resources: [{{ .resource }}/status]
  verbs: [patch]
{{- end }}
# Needed to name a job as the owner of its Workload, where the API server enforces that.
- apiGroups: [{{ quote .group }}]
  resources: [{{ .resource }}/finalizers]
  verbs: [update]
{{- end }}
{{- range include "berth.externalKinds" . | fromJsonArray }}
- apiGroups: [{{ quote .group }}]
  resources: [{{ quote .resource }}]
  verbs: [get, list, watch]
{{- end }}
# A TrainJob's pods come from its runtime.
- apiGroups: [trainer.kubeflow.org]
  resources: [trainingruntimes, clustertrainingruntimes]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [namespaces, limitranges]
  verbs: [list, watch]
# Watched only while a flavor has a Topology.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# These are used only while an AdmissionCheck makes ProvisioningRequests.
- apiGroups: [kueue.x-k8s.io]
  resources: [provisioningrequestconfigs]
  verbs: [list, watch]
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks/status]
  verbs: [patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/finalizers]
  verbs: [update]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [list, watch, create, delete]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [list, watch, create, patch, delete]
# Only queued pods, those of elastic jobs and those that a Topology places are written to, which RBAC cannot express.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods/finalizers]
  verbs: [update]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch]
# A labelled Deployment whose pods are not gated is told so.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch]
- apiGroups: [leaderworkerset.x-k8s.io]
  resources: [leaderworkersets]
  verbs: [get, list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
# Kueue's Lease, in whichever namespace: berth-quota stands down while it is held.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ default "c1f6bfd2.kueue.x-k8s.io" (.Values.quota.config.leaderElection).resourceName | quote }}]
  verbs: [list, watch]
{{- if include "berth.hasWebhook" . }}
# The webhook reads an object's namespace, default LocalQueue and owners, and asks whether a child comes from its owner's
# controller.
- apiGroups: [""]
  resources: [namespaces, pods]
  verbs: [get]
- apiGroups: [kueue.x-k8s.io]
  resources: [localqueues]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [get]
- apiGroups: [leaderworkerset.x-k8s.io]
  resources: [leaderworkersets]
  verbs: [get]
- apiGroups: [batch.volcano.sh]
  resources: [jobs]
  verbs: [get]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# These two are patched for their caBundle, and the first for the namespaces that have a default LocalQueue.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "berth.name" (dict "root" . "controller" "quota") }}]
  verbs: [list, watch, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - clusterqueues.kueue.x-k8s.io
    - cohorts.kueue.x-k8s.io
    - localqueues.kueue.x-k8s.io
    - multikueueclusters.kueue.x-k8s.io
    - workloads.kueue.x-k8s.io
  verbs: [list, watch, patch]
{{- end }}
{{- end -}}

{{- define "berth.rules.job" -}}
{{ include "berth.rules.events" . }}
- apiGroups: [batch.volcano.sh]
  resources: [jobs]
  verbs: [get, list, watch, patch]
- apiGroups: [batch.volcano.sh]
  resources: [jobs/status]
  verbs: [patch]
- apiGroups: [batch.volcano.sh]
  resources: [jobs/finalizers]
  verbs: [update]
- apiGroups: [bus.volcano.sh]
  resources: [commands]
  verbs: [list, watch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, create]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, patch, delete]
{{- if .Values.job.sshPlugin }}
# Any other verb would reveal the content of every Secret. The garbage collector deletes these with their Jobs.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- end }}
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, create, delete]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
# A Workload is read when its name turns out to be taken.
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/status]
  verbs: [patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [resourceflavors, workloadpriorityclasses]
  verbs: [list, watch]
{{- if eq .Values.job.scheduler "volcano" }}
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [scheduling.volcano.sh]
  resources: [queues]
  verbs: [list, watch]
{{- end }}
{{- end -}}
