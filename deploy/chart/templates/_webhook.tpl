{{/* What the entries of berth-quota's webhook configurations are made of. */}}

{{/* The selector of the namespaces whose work is queued, as JSON. */}}
{{- define "berth.managedNamespaces" -}}
{{- $config := .Values.quota.config }}
{{- if kindIs "map" $config.managedJobsNamespaceSelector }}
{{- toJson $config.managedJobsNamespaceSelector }}
{{- else }}
{{- $spared := list "kube-system" (default "kueue-system" $config.namespace) }}
{{- toJson (dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $spared))) }}
{{- end }}
{{- end -}}

{{/* The fields that every entry has. It takes a dict of "root", "path" and optionally "namespaces", a selector. */}}
{{- define "berth.webhookFields" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
clientConfig: {{ toJson (dict "service" (dict "namespace" .root.Release.Namespace "name" (include "berth.name" (dict "root" .root "controller" "quota")) "path" .path)) }}
namespaceSelector: {{ if .namespaces }}{{ toJson .namespaces }}{{ else }}{{ include "berth.managedNamespaces" .root }}{{ end }}
{{- end -}}

{{/* Whether a kind other than Job is queued. It takes a dict of "root" and "framework". */}}
{{- define "berth.queuesFramework" -}}
{{- $config := .root.Values.quota.config }}
{{- if or (not $config) (has .framework (default list ($config.integrations).frameworks)) }}true{{ end }}
{{- end -}}

{{/* A match condition that leaves out berth's own Deployments and pods, which must start while the webhook is down. */}}
{{- define "berth.isNotOwn" -}}
name: is-not-berths-own
expression: >-
  request.namespace != '{{ .Release.Namespace }}' ||
  object.metadata.?labels[?'app.kubernetes.io/part-of'].orValue('') != 'berth'
{{- end -}}

{{- define "berth.isNotFromBerth" -}}
name: not-from-berth
expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "berth.name" (dict "root" . "controller" "quota") }}'
{{- end -}}

{{/*
A match condition that leaves out the pods that belong to a node: static pods, and DaemonSets' that name no queue. Anybody can
make a pod look like one, so the user must have the right that a kubelet or the DaemonSet controller has.
*/}}
{{- define "berth.isNotOfNode" -}}
name: is-not-of-a-node
expression: >-
  request.resource.resource != 'pods' ||
  !(object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() ?
  'system:nodes' in request.userInfo.?groups.orValue([]) ||
  authorizer.group('').resource('pods').subresource('status').namespace(request.namespace).check('update').allowed() :
  object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') == '' &&
  object.metadata.?ownerReferences.orValue([]).exists(owner,
  owner.?controller.orValue(false) && owner.apiVersion == 'apps/v1' && owner.kind == 'DaemonSet') &&
  authorizer.group('apps').resource('daemonsets').subresource('status').namespace(request.namespace).check('update').allowed())
{{- end -}}

{{/* A CEL expression: whether the pod in the named variable is queued by itself, or gated for its parent. */}}
{{- define "berth.isQueuedPod" -}}
({{ . }}.metadata.?labels[?'kueue.x-k8s.io/managed'].hasValue() || {{ . }}.metadata.?annotations[?'kueue.x-k8s.io/pod-suspending-parent'].orValue('berth-job') != 'berth-job')
{{- end -}}

{{/* A CEL expression: whether the pod in the named variable has the admission gate. */}}
{{- define "berth.isGated" -}}
{{ . }}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/admission')
{{- end -}}

{{/* A CEL expression: whether the pod in the named variable has the gate of an elastic job. */}}
{{- define "berth.hasElasticGate" -}}
{{ . }}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/elastic-job')
{{- end -}}

{{/* A CEL expression: whether an update changes one of Kueue's labels or annotations, given by their last parts. */}}
{{- define "berth.changesKey" -}}
{{- $keys := list }}
{{- range . }}
{{- $keys = append $keys (printf "kueue.x-k8s.io/%s" .) }}
{{- end -}}
{{ toJson $keys }}.exists(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key] || object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
{{- end -}}

{{/* The rules and match conditions of the two entries for new pods. */}}
{{- define "berth.newPods" -}}
rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
matchConditions:
  - {{ include "berth.isNotOwn" . | indent 4 | trim }}
  - {{ include "berth.isNotOfNode" . | indent 4 | trim }}
  {{- $queuesPods := include "berth.queuesFramework" (dict "root" . "framework" "pod") }}
  {{- if not (and $queuesPods (eq (toString .Values.quota.config.manageJobsWithoutQueueName) "true")) }}
  - name: is-queued
    expression: >-
      object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue() || {{ include "berth.isQueuedPod" "object" }}
  {{- end }}
{{- end -}}

{{/* The kinds of integrations.externalFrameworks, as a JSON list of "group" and "resource". */}}
{{- define "berth.externalKinds" -}}
{{- $kinds := list }}
{{- range (.Values.quota.config.integrations).externalFrameworks }}
{{- if not (regexMatch `^[A-Za-z0-9-]+(\.[A-Za-z0-9-]+){2,}$` (toString .)) }}
{{- fail (printf "quota.config.integrations.externalFrameworks: %v is not Kind.version.group" .) }}
{{- end }}
{{- $parts := splitn "." 3 . }}
{{- $resource := regexReplaceAll "(s|x|z|ch|sh)$" (lower $parts._0) "${1}e" }}
{{- $resource = printf "%ss" (regexReplaceAll "([^aeiou])y$" $resource "${1}ie") }}
{{- $kinds = append $kinds (dict "group" $parts._2 "resource" $resource) }}
{{- end }}
{{- toJson $kinds }}
{{- end -}}
