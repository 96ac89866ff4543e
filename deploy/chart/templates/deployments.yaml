{{- range $controller := list "ttl" "eviction" "quota" "job" }}
{{- $values := index $.Values $controller }}
{{- if $values.enabled }}
{{- $it := dict "root" $ "controller" $controller }}
{{- $webhook := and $values.webhook $values.webhook.enabled }}
{{- $certSecret := and $webhook $values.webhook.certSecret }}
{{- $kubeconfig := ($values.karmada).kubeconfigSecret }}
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
        {{- include "berth.selector" $it | nindent 8 }}
      {{- with $values.config }}
      annotations:
        # The file is read once, so a change must restart the pods.
        checksum/config: {{ toYaml . | sha256sum | quote }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "berth.name" $it }}
      {{- if $kubeconfig }}
      automountServiceAccountToken: false
      {{- end }}
      # A Service named berth-* would otherwise set BERTH_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: berth-{{ $controller }}
          image: {{ printf "%s:%v" $.Values.image.repository (default $.Chart.AppVersion $.Values.image.tag) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [berth-{{ $controller }}]
          args:
            - --metrics-bind-address=:8080
            {{- if $values.config }}
            - --config=/etc/berth/config.yaml
            {{- end }}
            {{- if $webhook }}
            - --webhook-bind-address=:9443
            - --webhook-name={{ include "berth.name" $it }}
            {{- end }}
            {{- if $certSecret }}
            - --webhook-cert-dir=/etc/berth-tls
            {{- end }}
            {{- if $kubeconfig }}
            - --kubeconfig=/etc/karmada/{{ $values.karmada.kubeconfigKey }}
            - --leader-elect-resource-namespace={{ $values.karmada.namespace }}
            {{- end }}
            {{- with $values.scheduler }}
            - --scheduler={{ . }}
            {{- end }}
            {{- range $values.namespaces }}
            - {{ printf "--namespace=%s" . | quote }}
            {{- end }}
            {{- $ignored := list }}
            {{- range $kind, $enabled := $values.kinds }}
            {{- if not $enabled }}
            {{- $ignored = append $ignored $kind }}
            {{- end }}
            {{- end }}
            {{- with $ignored }}
            - {{ join "," . | printf "--ignore-kinds=%s" | quote }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if or $values.config $certSecret $kubeconfig }}
          volumeMounts:
            {{- if $kubeconfig }}
            - {name: karmada, mountPath: /etc/karmada, readOnly: true}
            {{- end }}
            {{- if $values.config }}
            - {name: config, mountPath: /etc/berth, readOnly: true}
            {{- end }}
            {{- if $certSecret }}
            - {name: tls, mountPath: /etc/berth-tls, readOnly: true}
            {{- end }}
      volumes:
        {{- if $kubeconfig }}
        - name: karmada
          secret:
            secretName: {{ quote $kubeconfig }}
        {{- end }}
        {{- if $values.config }}
        - name: config
          configMap:
            name: {{ include "berth.name" $it }}
        {{- end }}
        {{- if $certSecret }}
        - name: tls
          secret:
            secretName: {{ quote $certSecret }}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
