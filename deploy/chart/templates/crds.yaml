{{- $switches := .Values.crds }}
{{- $wanted := dict "berth" $switches.berth "jobset" $switches.jobset "karmada" $switches.karmada }}
{{- $_ := set $wanted "kueue" (and $switches.kueue .Values.quota.enabled (eq .Values.quota.mode "admit")) }}
{{- $_ := set $wanted "volcano" (and $switches.volcano .Values.job.enabled) }}
{{- /* Kinds that only the projects themselves define. Argo CD passes these on, though it cannot look anything up. */}}
{{- $signs := dict "volcano" (list "scheduling.volcano.sh/v1beta1") "karmada" (list "work.karmada.io/v1alpha1") }}
{{- /* This chart's MultiKueueConfig is also served in v1alpha1, and Kueue's is not. */}}
{{- if not (.Capabilities.APIVersions.Has "kueue.x-k8s.io/v1alpha1/MultiKueueConfig") }}
{{- $_ := set $signs "kueue" (list "kueue.x-k8s.io/v1beta1/MultiKueueConfig" "kueue.x-k8s.io/v1beta2/MultiKueueConfig") }}
{{- end }}
{{- range $project, $sign := $signs }}
{{- range $sign }}
{{- if $.Capabilities.APIVersions.Has . }}
{{- $_ := set $wanted $project false }}
{{- end }}
{{- end }}
{{- end }}

{{- range $path, $_ := .Files.Glob "definitions/*/*.yaml" }}
{{- if get $wanted (dir $path | base) }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $stored := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $stored }}
{{- $isOwn := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $stored) $isOwn }}
{{- /* Deleting a CRD deletes every object of its kind. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false,ServerSideApply=true") }}
{{- with $.Values.commonLabels }}
{{- $_ := set $crd.metadata "labels" (merge (default dict $crd.metadata.labels) .) }}
{{- end }}
{{- if and $crd.spec.conversion (include "berth.hasWebhook" $) }}
{{- $service := $crd.spec.conversion.webhook.clientConfig.service }}
{{- $_ := set $service "name" (include "berth.name" (dict "root" $ "controller" "quota")) }}
{{- $_ := set $service "namespace" $.Release.Namespace }}
{{- else if $crd.spec.conversion }}
{{- $_ := unset $crd.spec "conversion" }}
{{- range $crd.spec.versions }}
{{- $_ := set . "served" .storage }}
{{- end }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
