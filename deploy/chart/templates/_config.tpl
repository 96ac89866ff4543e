{{/*
Turns quota.configFile and quota.config into one Configuration under quota.config. Each template that depends on that value
includes this first, since Helm renders them in an order of its own.
*/}}
{{- define "berth.readConfig" -}}
{{- $quota := .Values.quota }}
{{- $config := default dict $quota.config }}
{{- if has (toString $config.kind) (list "ConfigMap" "List") }}
{{- $config = include "berth.onlyConfiguration" (dict "value" "quota.config" "objects" (list $config)) | fromJson }}
{{- end }}
{{- with $quota.configFile }}
{{- $objects := list }}
{{- range regexSplit `(?m)^---([ \t].*)?\r?$` (trimPrefix "\ufeff" .) -1 }}
{{- if contains "config.kueue.x-k8s.io/" . }}
{{- $objects = append $objects (fromYaml .) }}
{{- end }}
{{- end }}
{{- $ofFile := include "berth.onlyConfiguration" (dict "value" "quota.configFile" "objects" $objects) | fromJson }}
{{- $config = mergeOverwrite $ofFile $config }}
{{- end }}
{{- $_ := set $quota "config" $config }}
{{- $_ := set $quota "configFile" "" }}
{{- end -}}

{{/* The one Configuration among some objects and in their ConfigMaps, as JSON. It takes a dict of "objects" and "value". */}}
{{- define "berth.onlyConfiguration" -}}
{{- $objects := .objects }}
{{- range .objects }}
{{- $objects = concat $objects (default list .items) }}
{{- end }}
{{- range $object := $objects }}
{{- range $entry, $text := ternary (default dict .data) dict (eq (toString .kind) "ConfigMap") }}
{{- if contains "config.kueue.x-k8s.io/" (toString $text) }}
{{- $inner := fromYaml $text }}
{{- /* Kueue's default is the namespace that it runs in, which is that of its ConfigMap. */}}
{{- if and (eq $entry "controller_manager_config.yaml") (not $inner.namespace) ($object.metadata).namespace }}
{{- $_ := set $inner "namespace" $object.metadata.namespace }}
{{- end }}
{{- $objects = append $objects $inner }}
{{- end }}
{{- end }}
{{- end }}
{{- $found := list }}
{{- range $objects }}
{{- with .Error }}
{{- fail (printf "%s: %s" $.value .) }}
{{- end }}
{{- if and (eq (toString .kind) "Configuration") (hasPrefix "config.kueue.x-k8s.io/" (toString .apiVersion)) }}
{{- $found = append $found . }}
{{- end }}
{{- end }}
{{- if ne (len $found) 1 }}
{{- fail (printf "%s must hold one Configuration of Kueue's, and holds %d" .value (len $found)) }}
{{- end }}
{{- toJson (first $found) }}
{{- end -}}
