{{/* The entries of berth-quota's webhook configurations for Deployments, StatefulSets and LeaderWorkerSets. */}}

{{/* Those of the three kinds that are queued, as a JSON list of "group" and "resource". */}}
{{- define "berth.setKinds" -}}
{{- $kinds := list }}
{{- range list (list "deployment" "apps" "deployments") (list "statefulset" "apps" "statefulsets") (list "leaderworkerset.x-k8s.io/leaderworkerset" "leaderworkerset.x-k8s.io" "leaderworkersets") }}
{{- if include "berth.queuesFramework" (dict "root" $ "framework" (index . 0)) }}
{{- $kinds = append $kinds (dict "group" (index . 1) "resource" (index . 2)) }}
{{- end }}
{{- end }}
{{- toJson $kinds }}
{{- end -}}

{{/*
One entry, or none if no such kind is queued. It takes a dict of "root", "path" and "objects", a selector.
An update that leaves the labels, annotations and pod templates alone is not sent, so that an outage blocks no scaling.
*/}}
{{- define "berth.setWebhook" -}}
{{- with include "berth.setKinds" .root | fromJsonArray }}
- name: serving-sets.quota.berth.dev
  {{- include "berth.webhookFields" (dict "root" $.root "path" $.path) | nindent 2 }}
  objectSelector: {{ toJson $.objects }}
  {{- if eq $.path "/admit" }}
  reinvocationPolicy: IfNeeded
  {{- end }}
  rules:
    {{- range . }}
    - {operations: [CREATE, UPDATE], apiGroups: [{{ .group }}], apiVersions: [v1], resources: [{{ .resource }}]}
    {{- end }}
  matchConditions:
    - {{ include "berth.isNotOwn" $.root | indent 6 | trim }}
    - name: is-new-or-changes-how-it-is-queued
      expression: >-
        oldObject == null ||
        ['labels', 'annotations'].exists(field, object.metadata[?field] != oldObject.metadata[?field]) ||
        ['template', 'leaderWorkerTemplate'].exists(field, object.?spec[?field] != oldObject.?spec[?field])
{{- end }}
{{- end -}}
