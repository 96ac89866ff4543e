{{- define "berth.prefix" -}}
{{- ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{/* The labels that select this release's objects. */}}
{{- define "berth.releaseSelector" -}}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/part-of: berth
{{- end -}}

{{/* The labels of the objects that Prometheus and Grafana select. monitoring.labels wins over commonLabels. */}}
{{- define "berth.monitoringLabels" -}}
{{- merge (include "berth.releaseSelector" . | fromYaml) .Values.monitoring.labels (default dict .Values.commonLabels) | toYaml }}
{{- end -}}

{{/* The labels of every object. */}}
{{- define "berth.labels" -}}
{{- merge (include "berth.releaseSelector" . | fromYaml) (default dict .Values.commonLabels) | toYaml }}
{{- end -}}

{{/* The names of the controllers that are enabled, as a JSON list. */}}
{{- define "berth.controllers" -}}
{{- $enabled := list }}
{{- range list "ttl" "eviction" "quota" "job" }}
{{- if (index $.Values .).enabled }}
{{- $enabled = append $enabled . }}
{{- end }}
{{- end }}
{{- toJson $enabled }}
{{- end -}}

{{- define "berth.hasWebhook" -}}
{{- if and .Values.quota.enabled (eq .Values.quota.mode "admit") .Values.quota.webhook.enabled }}true{{ end }}
{{- end -}}

{{- define "berth.hasVisibility" -}}
{{- $isGateOn := ne (toString (.Values.quota.config.featureGates).VisibilityOnDemand) "false" }}
{{- if and (include "berth.hasWebhook" .) (.Values.quota.visibility).enabled $isGateOn }}true
{{- else if and .Values.quota.enabled (eq .Values.quota.mode "admit") .Values.quota.config.visibilityServer $isGateOn }}
{{- fail "quota.config.visibilityServer needs quota.visibility.enabled and quota.webhook.enabled" }}
{{- end }}
{{- end -}}

{{/* The rest take a dict of "root" (the chart's context) and "controller". */}}

{{- define "berth.name" -}}
{{- include "berth.prefix" .root }}-{{ .controller }}
{{- end -}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth-{{ .controller }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end -}}

{{/* The labels that the chart gives to a controller's objects and pods, which no value replaces. */}}
{{- define "berth.ownLabels" -}}
{{ include "berth.releaseSelector" .root }}
app.kubernetes.io/name: berth-{{ .controller }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end -}}

{{- define "berth.metadata" -}}
name: {{ include "berth.name" . }}
labels:
  {{- merge (include "berth.ownLabels" . | fromYaml) (default dict .root.Values.commonLabels) | toYaml | nindent 2 }}
{{- end -}}

{{/* The ports that its pods listen on, by name, as JSON. */}}
{{- define "berth.ports" -}}
{{- $values := index .root.Values .controller }}
{{- $ports := dict "metrics" (default 8080 $values.metricsPort | int) }}
{{- if and $values.webhook (include "berth.hasWebhook" .root) }}
{{- $_ := set $ports "webhook" (default 9443 $values.webhook.port | int) }}
{{- if eq $ports.webhook $ports.metrics }}
{{- fail "quota.webhook.port and quota.metricsPort must differ" }}
{{- end }}
{{- end }}
{{- if and (eq .controller "quota") (include "berth.hasVisibility" .root) }}
{{- $_ := set $ports "visibility" (or ($values.config.visibilityServer).bindPort $values.visibility.port 8082 | int) }}
{{- if has $ports.visibility (list $ports.metrics $ports.webhook) }}
{{- fail "quota.visibility.port must differ from quota.webhook.port and quota.metricsPort" }}
{{- end }}
{{- end }}
{{- toJson $ports }}
{{- end -}}

{{/* A security context, as JSON: the "defaults", under the fields of the top-level and then the controller's value named "key". */}}
{{- define "berth.securityContext" -}}
{{- $context := .defaults }}
{{- range list .root.Values (index .root.Values .controller) }}
{{- $context = mergeOverwrite $context (index . $.key | default dict | deepCopy) }}
{{- end }}
{{- toJson $context }}
{{- end -}}

{{- define "berth.args" -}}
{{- $values := index .root.Values .controller }}
{{- $ports := include "berth.ports" . | fromJson -}}
- --metrics-bind-address=:{{ $ports.metrics }}
{{- if (.root.Values.metrics).secure }}
- --metrics-secure
{{- if .root.Values.metrics.certSecret }}
- --metrics-cert-dir=/etc/berth-metrics-tls
{{- end }}
{{- if ($values.karmada).kubeconfigSecret }}
- --metrics-review-in-cluster
{{- end }}
{{- end }}
{{- if $values.config }}
- --config=/etc/berth/config.yaml
{{- end }}
{{- if $ports.webhook }}
- --webhook-bind-address=:{{ $ports.webhook }}
- --webhook-name={{ include "berth.name" . }}
{{- if $values.webhook.certSecret }}
- --webhook-cert-dir=/etc/berth-tls
{{- end }}
{{- end }}
{{- with $ports.visibility }}
- {{ printf "--visibility-bind-address=%s:%v" (default "" ($values.config.visibilityServer).bindAddress) . | quote }}
{{- end }}
{{- if ($values.karmada).kubeconfigSecret }}
- {{ printf "--kubeconfig=/etc/karmada/%s" $values.karmada.kubeconfigKey | quote }}
- {{ printf "--leader-elect-resource-namespace=%s" $values.karmada.namespace | quote }}
{{- end }}
{{- with $values.mode }}
- --mode={{ . }}
{{- end }}
{{- with $values.ledgerInterval }}
- {{ printf "--ledger-interval=%s" . | quote }}
{{- end }}
{{- with and (has .controller (list "quota" "job")) .root.Values.quota.ledgerLabel }}
- {{ printf "--ledger-label=%s" . | quote }}
{{- end }}
{{- if eq (toString $values.deletionEvents) "false" }}
- --deletion-events=false
{{- end }}
{{- with $values.settlingTime }}
- {{ printf "--settling-time=%s" . | quote }}
{{- end }}
{{- if eq (toString ($values.outsideQuota).report) "false" }}
- --report-outside-quota=false
{{- end }}
{{- with ($values.outsideQuota).onlyResources }}
- {{ printf "--outside-quota-resources=%s" (join "," .) | quote }}
{{- end }}
{{- with $values.scheduler }}
- --scheduler={{ . }}
{{- end }}
{{- range $values.namespaces }}
- {{ printf "--namespace=%s" . | quote }}
{{- end }}
{{- range $kind, $enabled := $values.kinds }}
{{- if not $enabled }}
- {{ printf "--ignore-kinds=%s" $kind | quote }}
{{- end }}
{{- end }}
{{- range $values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{/* What its pods mount, by path, as JSON. */}}
{{- define "berth.volumes" -}}
{{- $values := index .root.Values .controller }}
{{- $volumes := dict }}
{{- if $values.config }}
{{- $_ := set $volumes "/etc/berth" (dict "name" "config" "configMap" (dict "name" (include "berth.name" .))) }}
{{- end }}
{{- if and ($values.webhook).certSecret (include "berth.hasWebhook" .root) }}
{{- $_ := set $volumes "/etc/berth-tls" (dict "name" "tls" "secret" (dict "secretName" $values.webhook.certSecret)) }}
{{- end }}
{{- with and (.root.Values.metrics).secure .root.Values.metrics.certSecret }}
{{- $_ := set $volumes "/etc/berth-metrics-tls" (dict "name" "metrics-tls" "secret" (dict "secretName" .)) }}
{{- end }}
{{- with ($values.karmada).kubeconfigSecret }}
{{- $_ := set $volumes "/etc/karmada" (dict "name" "karmada" "secret" (dict "secretName" .)) }}
{{- end }}
{{- toJson $volumes }}
{{- end -}}

{{/* The webhook rules for one operation on every kind of job that berth-quota queues. */}}
{{- define "berth.jobRules" -}}
{{- $rules := list }}
{{- range include "berth.jobKinds" . | fromJsonArray }}
{{- $rules = append $rules (dict "operations" (list $) "apiGroups" (list .group) "apiVersions" (list .version) "resources" (list .resource)) }}
{{- end }}
{{- toYaml $rules }}
{{- end -}}

{{/* A CEL expression: whether the job in the named variable is suspended, by the field that its own kind has for that. */}}
{{- define "berth.isSuspended" -}}
{{- $tests := list }}
{{- range include "berth.jobKinds" . | fromJsonArray }}
{{- $isKind := printf "request.resource.group == '%s' && request.resource.resource == '%s'" .group .resource }}
{{- $tests = append $tests (printf "(%s && %s.?%s.orValue(false))" $isKind $ (join ".?" .suspendField)) }}
{{- end }}
{{- printf "(%s)" (join " || " $tests) }}
{{- end -}}
