{{/* The validating webhook that denies pods outside quota. It is called only for namespaces that are closed to them. */}}
{{- define "berth.closedNamespacesWebhook" -}}
{{- $name := include "berth.name" (dict "root" . "controller" "quota") -}}
- name: closed-namespaces.quota.berth.dev
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  failurePolicy: Fail
  clientConfig:
    service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, path: /closed-namespace}
  namespaceSelector:
    matchLabels: {berth.dev/outside-quota: deny}
  rules:
    - operations: [CREATE, UPDATE]
      apiGroups: [""]
      apiVersions: [v1]
      resources: [pods, pods/resize]
  matchConditions:
    - {{ include "berth.isNotFromBerth" . | indent 6 | trim }}
    # Denying a static pod's mirror would hide the pod, and not stop it.
    - name: not-from-a-node
      expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
    - name: does-not-await-admission
      expression: {{ printf "!%s" (include "berth.isGated" "object") | quote }}
    - name: is-new-or-takes-other-room
      expression: >-
        oldObject == null || request.?subResource.orValue('') == 'resize' || {{ include "berth.isGated" "oldObject" }} ||
        {{ include "berth.changesKey" (list "podset" "workload") }} ||
        object.metadata.?annotations[?'berth.dev/successor-workload'] != oldObject.metadata.?annotations[?'berth.dev/successor-workload']
{{- end -}}
