{{- if (.Values.metrics).secure }}
{{- $prefix := include "berth.prefix" . }}
{{- $labels := include "berth.labels" . | fromYaml | toJson }}
---
# The right to scrape. Bind it to Prometheus' ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $prefix }}-metrics-reader, labels: {{ $labels }}}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
# The right to ask the API server whose token a scraper shows, and whether that account may scrape.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $prefix }}-metrics-reviewer, labels: {{ $labels }}}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $prefix }}-metrics-reviewer, labels: {{ $labels }}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $prefix }}-metrics-reviewer
subjects:
  {{- range include "berth.controllers" . | fromJsonArray }}
  - kind: ServiceAccount
    name: {{ include "berth.name" (dict "root" $ "controller" .) }}
    namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
{{- else if (.Values.metrics).certSecret }}
{{- fail "metrics.certSecret has no effect without metrics.secure" }}
{{- end }}
