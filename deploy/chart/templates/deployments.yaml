{{- include "berth.readConfig" . }}
{{- $image := .Values.image }}
{{- $isSecure := default false (.Values.metrics).secure }}
{{- $scheme := ternary "HTTPS" "HTTP" $isSecure }}
{{- range $controller := include "berth.controllers" . | fromJsonArray }}
{{- $values := index $.Values $controller }}
{{- $it := dict "root" $ "controller" $controller }}
{{- $ports := include "berth.ports" $it | fromJson }}
{{- $volumes := include "berth.volumes" $it | fromJson }}
{{- $annotations := deepCopy $.Values.podAnnotations }}
{{- if $.Values.monitoring.scrapeAnnotations }}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/scheme" (lower $scheme) "prometheus.io/port" (toString $ports.metrics) "prometheus.io/path" "/metrics") }}
{{- end }}
{{- /* The file is read once, so a change must restart the pods. */}}
{{- with $values.config }}
{{- $_ := set $annotations "checksum/config" (toYaml . | sha256sum) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  replicas: {{ $values.replicas }}
  {{- if $values.hostNetwork }}
  # An additional pod would wait for ever if every node's ports were taken.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "berth.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.ownLabels" $it | fromYaml) $.Values.podLabels (default dict $.Values.commonLabels) | toYaml | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: {{ include "berth.name" $it }}
      {{- if and ($values.karmada).kubeconfigSecret (not $isSecure) }}
      automountServiceAccountToken: false
      {{- end }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # A Service named berth-* would otherwise set BERTH_* variables.
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with or (index $values $field) (index $.Values $field) }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- $spread := list }}
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      {{- $spread = append $spread (dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") }}
      {{- end }}
      topologySpreadConstraints:
        {{- range or $values.topologySpreadConstraints $.Values.topologySpreadConstraints $spread }}
        {{- /* A constraint without a selector would count no pod. */}}
        {{- $selector := default (dict "matchLabels" (include "berth.selector" $it | fromYaml)) .labelSelector }}
        - {{ set (deepCopy .) "labelSelector" $selector | toJson }}
        {{- end }}
      # The user is the image's, unless the cluster assigns one, as OpenShift does.
      {{- $defaults := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{ include "berth.securityContext" (dict "root" $ "controller" $controller "key" "podSecurityContext" "defaults" $defaults) }}
      containers:
        - name: berth-{{ $controller }}
          image: {{ printf "%s%s" $image.repository (ternary (printf "@%s" $image.digest) (printf ":%v" (default $.Chart.AppVersion $image.tag)) (ne $image.digest "")) | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          command: [berth-{{ $controller }}]
          args:
            {{- include "berth.args" $it | nindent 12 }}
          {{- with $values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          resources: {{ toJson $values.resources }}
          ports:
            {{- range $name, $port := $ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          {{- if $ports.webhook }}
          # The Service takes a moment to stop sending calls here, and the last replica to delete its APIServices.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $defaults = dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
          securityContext: {{ include "berth.securityContext" (dict "root" $ "controller" $controller "key" "securityContext" "defaults" $defaults) }}
      {{- with $volumes }}
          volumeMounts:
            {{- range $path, $volume := . }}
            - {name: {{ $volume.name }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range . }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  selector:
    {{- include "berth.selector" $it | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if $ports.webhook }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
    {{- if $ports.visibility }}
    - {name: visibility, port: 8082, targetPort: visibility}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" $it | nindent 6 }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" $it | nindent 2 }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" $it | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if $ports.webhook }}
    # The API server is no pod that a selector could name.
    - ports: [{port: webhook}]
    {{- end }}
    {{- if $ports.visibility }}
    - ports: [{port: visibility}]
    {{- end }}
{{- end }}
{{- end }}
