{{- if include "berth.hasWebhook" . }}
{{- $it := dict "root" $ "controller" "quota" }}
{{- $name := include "berth.name" $it }}
{{- $config := .Values.quota.config }}
{{- $label := "kueue.x-k8s.io/queue-name" }}
{{- $labelled := dict "matchExpressions" (list (dict "key" $label "operator" "Exists")) }}
{{- $jobs := ternary dict $labelled (eq (toString $config.manageJobsWithoutQueueName) "true") }}
{{- $spared := list "kube-system" (default "kueue-system" $config.namespace) }}
{{- $namespaces := dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $spared)) }}
{{- if kindIs "map" $config.managedJobsNamespaceSelector }}
{{- $namespaces = $config.managedJobsNamespaceSelector }}
{{- end }}
{{- $service := dict "namespace" .Release.Namespace "name" $name "path" "/admit" }}
{{- $common := dict "admissionReviewVersions" (list "v1") "sideEffects" "None" "failurePolicy" "Fail" "clientConfig" (dict "service" $service) "namespaceSelector" $namespaces }}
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
    {{- toYaml $common | nindent 4 }}
    objectSelector: {{ toJson $jobs }}
    reinvocationPolicy: IfNeeded
    rules:
      {{- include "berth.jobRules" "CREATE" | nindent 6 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
# The match conditions leave out what would be allowed anyway, so that an outage does not block it.
webhooks:
  # For a job that gets its queue label from a mutating webhook which is called after berth's.
  - name: new-jobs.quota.berth.dev
    {{- toYaml (omit $common "clientConfig") | nindent 4 }}
    clientConfig: {{ toJson (dict "service" (merge (dict "path" "/validate") $service)) }}
    objectSelector: {{ toJson $jobs }}
    rules:
      {{- include "berth.jobRules" "CREATE" | nindent 6 }}
    matchConditions:
      - name: is-not-suspended
        expression: {{ printf "!%s" (include "berth.isSuspended" "object") | quote }}
  - name: changed-jobs.quota.berth.dev
    {{- toYaml $common | nindent 4 }}
    objectSelector: {{ toJson $jobs }}
    rules:
      {{- include "berth.jobRules" "UPDATE" | nindent 6 }}
    matchConditions:
      - name: not-from-berth
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
      - name: starts-or-is-relabelled-while-running
        expression: >-
          !{{ include "berth.isSuspended" "object" }} &&
          ({{ include "berth.isSuspended" "oldObject" }} ||
          ['{{ $label }}', 'kueue.x-k8s.io/max-exec-time-seconds', 'kueue.x-k8s.io/prebuilt-workload-name'].exists(key,
          object.metadata.?labels[?key] != oldObject.metadata.?labels[?key] ||
          object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
  - name: other-kinds.quota.berth.dev
    {{- toYaml $common | nindent 4 }}
    objectSelector: {{ toJson $labelled }}
    rules:
      {{- range .Values.quota.webhook.deniedKinds }}
      {{- $denied := . }}
      {{- $resources := .resources }}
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
      {{- end }}
    matchConditions:
      - name: has-no-controller
        expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))"
      - name: gains-the-label
        expression: oldObject == null || oldObject.metadata.?labels[?'{{ $label }}'].orValue('') == ''
{{- end }}
