{{- include "berth.readConfig" . }}
{{- if include "berth.hasWebhook" . }}
{{- $it := dict "root" $ "controller" "quota" }}
{{- $label := "kueue.x-k8s.io/queue-name" }}
{{- $labelled := dict "matchExpressions" (list (dict "key" $label "operator" "Exists")) }}
{{- $jobs := ternary dict $labelled (eq (toString .Values.quota.config.manageJobsWithoutQueueName) "true") }}
{{- $mutating := include "berth.webhookFields" (dict "root" $ "path" "/admit") }}
{{- $validating := include "berth.webhookFields" (dict "root" $ "path" "/validate") }}
{{- $workloadKeys := list "queue-name" "priority-class" "max-exec-time-seconds" "prebuilt-workload-name" "admission-gated-by" "elastic-job" }}
{{- if not .Values.quota.webhook.certSecret }}
---
# berth-quota keeps its certificates here. It is made empty, so that no right to create Secrets is needed.
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
webhooks:
  - name: new-jobs.quota.berth.dev
    {{- $mutating | nindent 4 }}
    objectSelector: {{ toJson $jobs }}
    reinvocationPolicy: IfNeeded
    rules:
      {{- include "berth.jobRules" "CREATE" | nindent 6 }}
  - name: new-pods.quota.berth.dev
    {{- $mutating | nindent 4 }}
    reinvocationPolicy: IfNeeded
    {{- include "berth.newPods" . | nindent 4 }}
  {{- include "berth.setWebhook" (dict "root" $ "path" "/admit" "objects" $jobs) | trim | nindent 2 }}
  {{- include "berth.newChildrenWebhooks" . | nindent 2 }}
  # This selects no namespace. berth-quota keeps a copy of it, default-queue.quota.berth.dev, for the namespaces that have
  # a LocalQueue named default.
  - name: default-queue-template.quota.berth.dev
    {{- $none := include "berth.managedNamespaces" . | fromJson }}
    {{- $_ := set $none "matchExpressions" (append (default list $none.matchExpressions) (dict "key" "kubernetes.io/metadata.name" "operator" "DoesNotExist")) }}
    {{- include "berth.webhookFields" (dict "root" $ "path" "/admit" "namespaces" $none) | nindent 4 }}
    objectSelector: {{ toJson (dict "matchExpressions" (list (dict "key" $label "operator" "DoesNotExist"))) }}
    reinvocationPolicy: IfNeeded
    rules:
      {{- include "berth.jobRules" "CREATE" | nindent 6 }}
      {{- if include "berth.queuesFramework" (dict "root" $ "framework" "pod") }}
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
      {{- end }}
      {{- range list "deployment" "statefulset" }}
      {{- if include "berth.queuesFramework" (dict "root" $ "framework" .) }}
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [{{ . }}s]}
      {{- end }}
      {{- end }}
      {{- if include "berth.queuesFramework" (dict "root" $ "framework" "leaderworkerset.x-k8s.io/leaderworkerset") }}
      - {operations: [CREATE, UPDATE], apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets]}
      {{- end }}
    matchConditions:
      - {{ include "berth.isNotOwn" . | indent 8 | trim }}
      - {{ include "berth.isNotOfNode" . | indent 8 | trim }}
      - name: is-not-being-deleted
        expression: "!has(object.metadata.deletionTimestamp)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
# The match conditions leave out what would be allowed anyway, so that an outage does not block it.
webhooks:
  # These two are for what a mutating webhook does that is called after berth's, such as adding the queue label.
  - name: new-jobs.quota.berth.dev
    {{- $validating | nindent 4 }}
    objectSelector: {{ toJson $jobs }}
    rules:
      {{- include "berth.jobRules" "CREATE" | nindent 6 }}
    matchConditions:
      - name: is-not-suspended
        expression: {{ printf "!%s" (include "berth.isSuspended" "object") | quote }}
  - name: new-pods.quota.berth.dev
    {{- $validating | nindent 4 }}
    {{- include "berth.newPods" . | nindent 4 }}
      - name: is-not-held
        expression: >-
          !({{ include "berth.isGated" "object" }} && {{ include "berth.isQueuedPod" "object" }})
  - name: changed-jobs.quota.berth.dev
    {{- $validating | nindent 4 }}
    objectSelector: {{ toJson $jobs }}
    rules:
      {{- include "berth.jobRules" "UPDATE" | nindent 6 }}
    matchConditions:
      - {{ include "berth.isNotFromBerth" . | indent 8 | trim }}
      - name: changes-how-it-is-queued
        expression: >-
          (object.?spec != oldObject.?spec &&
          ({{ include "berth.isSuspended" "oldObject" }} || !{{ include "berth.isSuspended" "object" }})) ||
          {{ include "berth.changesKey" (concat $workloadKeys (list "job-min-parallelism" "job-completions-equal-parallelism")) }} ||
          object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false) &&
          !oldObject.metadata.?ownerReferences.orValue([]).exists(former, former.?controller.orValue(false) &&
          ['apiVersion', 'kind', 'name', 'uid'].all(field, former[field] == owner[field])))
  {{- include "berth.changedChildrenWebhook" . | nindent 2 }}
  - name: changed-pods.quota.berth.dev
    {{- $validating | nindent 4 }}
    rules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    matchConditions:
      - {{ include "berth.isNotFromBerth" . | indent 8 | trim }}
      - name: changes-how-it-is-queued
        expression: >-
          {{ include "berth.isQueuedPod" "oldObject" }} ?
          ({{ include "berth.isGated" "oldObject" }} && !{{ include "berth.isGated" "object" }}) ||
          {{ include "berth.changesKey" (concat $workloadKeys (list "managed" "podset" "workload" "pod-suspending-parent" "pod-group-name" "pod-group-total-count" "retriable-in-group")) }} :
          {{ include "berth.changesKey" (list "queue-name" "managed") }} ||
          (oldObject.metadata.?annotations[?'kueue.x-k8s.io/workload-slice-name'].hasValue() &&
          (({{ include "berth.hasElasticGate" "oldObject" }} && !{{ include "berth.hasElasticGate" "object" }}) ||
          {{ include "berth.changesKey" (list "podset" "workload" "workload-slice-name") }}))
  {{- include "berth.setWebhook" (dict "root" $ "path" "/validate" "objects" $jobs) | trim | nindent 2 }}
  {{- include "berth.closedNamespacesWebhook" . | nindent 2 }}
  {{- if .Values.job.enabled }}
  # This only warns, as of a queue that does not exist, so an outage blocks nothing.
  - name: volcano-jobs.quota.berth.dev
    {{- include "berth.webhookFields" (dict "root" $ "path" "/warn") | replace "failurePolicy: Fail" "failurePolicy: Ignore" | nindent 4 }}
    timeoutSeconds: 2
    objectSelector: {{ toJson $labelled }}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [batch.volcano.sh], apiVersions: [v1alpha1], resources: [jobs]}
    matchConditions:
      - name: is-new-or-changes-how-it-is-queued
        expression: >-
          oldObject == null || object.?spec != oldObject.?spec ||
          {{ include "berth.changesKey" (list "queue-name" "priority-class") }}
  {{- end }}
  {{- if include "berth.hasVisibility" . }}
  # This lets berth-quota register the visibility API only if the API server can reach it. The APIServices take their port
  # and caBundle from here.
  - name: visibility.quota.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig: {{ toJson (dict "service" (dict "namespace" .Release.Namespace "name" (include "berth.name" $it) "port" 8082 "path" "/reachable")) }}
    objectSelector: {matchLabels: {app.kubernetes.io/name: berth-quota}}
    rules:
      - {operations: [CREATE], apiGroups: [apiregistration.k8s.io], apiVersions: [v1], resources: [apiservices]}
  {{- end }}
  - name: other-kinds.quota.berth.dev
    {{- $validating | nindent 4 }}
    objectSelector: {{ toJson $labelled }}
    rules:
      {{- range .Values.quota.webhook.deniedKinds }}
      {{- $denied := . }}
      {{- $resources := ternary (without .resources "pods") .resources (eq .group "") }}
      {{- range include "berth.jobKinds" $ | fromJsonArray }}
      {{- if eq .group $denied.group }}
      {{- $resources = without $resources .resource }}
      {{- end }}
      {{- end }}
      {{- if and $resources (not (and $.Values.job.enabled (eq .group "batch.volcano.sh"))) }}
      - operations: [CREATE, UPDATE]
        apiGroups: [{{ quote .group }}]
        apiVersions: ["*"]
        resources: {{ toJson $resources }}
      {{- end }}
      {{- if and (eq .group "kubeflow.org") (has "mpijobs" .resources) }}
      # The training operator's MPIJob, which has only its name in common with the one that berth queues.
      - {operations: [CREATE, UPDATE], apiGroups: [kubeflow.org], apiVersions: [v1], resources: [mpijobs]}
      {{- end }}
      {{- end }}
    matchPolicy: Exact
    matchConditions:
      - name: gains-the-label
        expression: oldObject == null || oldObject.metadata.?labels[?'{{ $label }}'].orValue('') == ''
{{- end }}
