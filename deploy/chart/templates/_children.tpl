{{/* The entries of berth-quota's webhook configurations for those children of queued jobs that no other entry selects. */}}

{{/* A CEL expression: whether the object in the named variable has a controller. */}}
{{- define "berth.hasController" -}}
{{ . }}.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
{{- end -}}

{{/* A CEL expression: whether a pod template of the job in the named variable has the label that a start gives it. */}}
{{- define "berth.hasStartedTemplate" -}}
{{- $isStarted := "template.?metadata.?labels[?'kueue.x-k8s.io/podset'].hasValue()" -}}
({{ . }}.spec.?{{ $isStarted }} ||
{{ . }}.spec.?headGroupSpec.?{{ $isStarted }} ||
['rayClusterSpec', 'rayClusterConfig'].exists(field, {{ . }}.spec[?field].?headGroupSpec.?{{ $isStarted }}) ||
{{ . }}.spec.?replicatedJobs.orValue([]).exists(job, job.?template.?spec.?{{ $isStarted }}) ||
{{ . }}.spec.exists(field, field.endsWith('ReplicaSpecs') &&
{{ . }}.spec[field].exists(role, {{ . }}.spec[field][role].?{{ $isStarted }})))
{{- end -}}

{{/* The mutating entries. */}}
{{- define "berth.newChildrenWebhooks" -}}
{{- $fields := include "berth.webhookFields" (dict "root" . "path" "/admit") -}}
# For the pod sets that the AppWrapper operator overlooks, and for the second cluster of a wrapped RayService.
- name: new-children.quota.berth.dev
  {{- $fields | nindent 2 }}
  objectSelector: {matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: DoesNotExist}]}
  rules:
    - {operations: [CREATE], apiGroups: [ray.io], apiVersions: [v1], resources: [rayjobs, rayclusters]}
    - {operations: [CREATE], apiGroups: [kubeflow.org], apiVersions: [v1], resources: [pytorchjobs]}
  matchConditions:
    - name: is-below-a-started-job
      expression: >-
        {{ include "berth.hasController" "object" }} && has(object.spec) &&
        {{- include "berth.hasStartedTemplate" "object" | nindent 8 }}
{{- if .Values.job.enabled }}
{{- $owners := list "workload.codeflare.dev/v1beta2 AppWrapper" }}
{{- range (.Values.quota.config.integrations).externalFrameworks }}
{{- $parts := splitn "." 3 (toString .) }}
{{- $owners = append $owners (printf "%s/%s %s" $parts._2 $parts._1 $parts._0) }}
{{- end }}
- name: volcano-children.quota.berth.dev
  {{- $fields | nindent 2 }}
  objectSelector: {matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]}
  reinvocationPolicy: IfNeeded
  rules:
    - {operations: [CREATE, UPDATE], apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], resources: [jobs]}
  matchConditions:
    - name: gains-the-label
      expression: oldObject == null || oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') == ''
    - name: may-be-covered
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.?controller.orValue(false) && owner.apiVersion + ' ' + owner.kind in {{ toJson $owners }})
{{- end }}
{{- end -}}

{{/* The validating entry. It leaves out an update that only suspends or resumes, so that an outage does not block that. */}}
{{- define "berth.changedChildrenWebhook" -}}
- name: changed-children.quota.berth.dev
  {{- include "berth.webhookFields" (dict "root" . "path" "/validate") | nindent 2 }}
  rules:
    {{- include "berth.jobRules" "UPDATE" | nindent 4 }}
  matchConditions:
    - {{ include "berth.isNotFromBerth" . | indent 6 | trim }}
    - name: changes-the-child-of-a-started-job
      expression: >-
        {{ include "berth.hasController" "oldObject" }} && has(oldObject.spec) && has(object.spec) &&
        {{- include "berth.hasStartedTemplate" "oldObject" | nindent 8 }} &&
        ({{ include "berth.changesKey" (list "elastic-job") }} ||
        [object.spec, oldObject.spec].exists(spec, spec.exists(field,
        !(field in ['suspend', 'runPolicy']) && object.spec[?field] != oldObject.spec[?field])))
{{- end -}}
