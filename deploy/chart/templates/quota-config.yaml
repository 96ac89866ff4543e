{{- include "berth.readConfig" . }}
{{- if and .Values.quota.enabled .Values.quota.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (dict "root" $ "controller" "quota") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
data:
  config.yaml: |
    apiVersion: {{ default "config.kueue.x-k8s.io/v1beta2" .Values.quota.config.apiVersion | quote }}
    kind: Configuration
    {{- with omit .Values.quota.config "apiVersion" "kind" }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
