{{- $image := .Values.image }}
{{- range $controller := include "berth.controllers" . | fromJsonArray }}
{{- $values := index $.Values $controller }}
{{- $it := dict "root" $ "controller" $controller }}
{{- $webhook := and $values.webhook (include "berth.hasWebhook" $) }}
{{- $volumes := include "berth.volumes" $it | fromJson }}
{{- $annotations := deepCopy $.Values.podAnnotations }}
{{- if $.Values.monitoring.scrapeAnnotations }}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics") }}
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
  selector:
    matchLabels:
      {{- include "berth.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.metadata" $it | fromYaml).labels $.Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: {{ include "berth.name" $it }}
      {{- if ($values.karmada).kubeconfigSecret }}
      automountServiceAccountToken: false
      {{- end }}
      # A Service named berth-* would otherwise set BERTH_* variables.
      enableServiceLinks: false
      {{- range $field, $value := pick $.Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not $.Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "berth.selector" $it | nindent 14 }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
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
            - name: metrics
              containerPort: 8080
          {{- if $webhook }}
            - name: webhook
              containerPort: 9443
          # The Service takes a moment to stop sending calls here.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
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
    {{- if $webhook }}
    - {name: webhook, port: 443, targetPort: webhook}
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
    {{- if $webhook }}
    # The API server is no pod that a selector could name.
    - ports: [{port: webhook}]
    {{- end }}
{{- end }}
{{- end }}
