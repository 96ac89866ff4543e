image:
  # The image, which holds all four controllers.
  repository: berth
  # The image's tag. If empty, the chart's appVersion.
  tag: ""
  # A digest, such as sha256:..., to use in place of the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# Secrets for pulling the image, each as {name: SECRET}.
imagePullSecrets: []

# Labels for every object of the chart, pods included. The chart's own labels, podLabels and monitoring.labels win over them.
commonLabels: {}
# Labels for every pod.
podLabels: {}
# Annotations for every pod.
podAnnotations: {}

# The node selector of every pod.
nodeSelector: {}
# The tolerations of every pod.
tolerations: []
# The affinity of every pod.
affinity: {}
# The spread of every pod. If empty, each controller's replicas prefer different nodes and zones. A constraint without a labelSelector counts the controller's own pods.
topologySpreadConstraints: []
# The PriorityClass of every pod.
priorityClassName: ""
# Fields to set in every pod's security context. By default it has runAsNonRoot and the RuntimeDefault seccomp profile, and no fixed user.
podSecurityContext: {}
# Fields to set in every container's security context. By default the root is read-only, with no capabilities and no privilege escalation.
securityContext: {}

metrics:
  # Serves /metrics over TLS, and only to accounts that are bound to the ClusterRole berth-metrics-reader.
  secure: false
  # With secure, a Secret with tls.crt, tls.key and ca.crt, for the DNS name berth-metrics. If empty, each pod signs its own certificate.
  certSecret: ""

crds:
  # Installs berth's own CRDs.
  berth: true
  # Installs Kueue's CRDs, if berth-quota runs in admit mode and Kueue has not installed them.
  kueue: true
  # Installs the CRDs of Volcano's Job and Command, if berth-job runs and Volcano has not installed them.
  volcano: true
  # Installs JobSet's CRD. This is only for trying berth out, since no JobSet controller comes with it.
  jobset: false
  # Installs the CRDs of Karmada's bindings. This is only for trying berth out.
  karmada: false

monitoring:
  # Puts the prometheus.io annotations on every pod.
  scrapeAnnotations: true
  # Creates a ServiceMonitor, for the Prometheus Operator.
  serviceMonitor: false
  # Creates a PrometheusRule with the alerts.
  alerts: false
  # How many minutes a Workload may wait before the alert BerthWorkloadWaitingTooLong fires.
  maxWaitMinutes: 360
  # Creates a ConfigMap with the dashboard, which Grafana's sidecar finds.
  dashboard: false
  # Labels for the ServiceMonitor, the PrometheusRule and the dashboard, so that your Prometheus and Grafana select them.
  labels: {}

networkPolicy:
  # Creates NetworkPolicies that let in only metrics scrapes and the API server's calls. They do not limit what goes out.
  enabled: false
  # The NetworkPolicy peers that may scrape. If empty, anyone may.
  metricsFrom: []

# Creates ClusterRoles that let the view, edit and admin roles use berth's kinds.
aggregateRoles: true

ttl:
  # Runs berth-ttl.
  enabled: true
  # Gives each deleted object an Event with its outcome and run time, which costs one more write.
  deletionEvents: true
  # The number of pods. One is the leader, and the others stand by.
  replicas: 2
  # The container's requests and limits.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # More command-line flags.
  extraArgs: []
  # More environment variables.
  extraEnv: []
  # The port of /metrics and of the probes.
  metricsPort: 8080
  # Runs the pods in the node's network. Each replica then needs a node of its own, on which its ports are free.
  hostNetwork: false
  # If set, replaces the top-level nodeSelector.
  nodeSelector: {}
  # If set, replaces the top-level tolerations.
  tolerations: []
  # If set, replaces the top-level affinity.
  affinity: {}
  # If set, replaces the top-level topologySpreadConstraints.
  topologySpreadConstraints: []
  # If set, replaces the top-level priorityClassName.
  priorityClassName: ""
  # Fields to set over those of the top-level podSecurityContext.
  podSecurityContext: {}
  # Fields to set over those of the top-level securityContext.
  securityContext: {}
  # The namespaces in which berth-ttl acts, with a Role in each. If empty, all.
  namespaces: []
  # The kinds that berth-ttl may watch and delete. Add those that your policies define. Pods are off, since RBAC cannot limit deletion to finished ones.
  kinds:
    jobs.batch: true
    jobs.batch.volcano.sh: true
    jobsets.jobset.x-k8s.io: true
    workloads.kueue.x-k8s.io: true
    jaxjobs.kubeflow.org: true
    mpijobs.kubeflow.org: true
    paddlejobs.kubeflow.org: true
    pytorchjobs.kubeflow.org: true
    tfjobs.kubeflow.org: true
    xgboostjobs.kubeflow.org: true
    trainjobs.trainer.kubeflow.org: true
    rayjobs.ray.io: true
    sparkapplications.sparkoperator.k8s.io: true
    appwrappers.workload.codeflare.dev: true
    workflows.argoproj.io: true
    pipelineruns.tekton.dev: true
    taskruns.tekton.dev: true
    pods: false

eviction:
  # Runs berth-eviction.
  enabled: true
  # The number of pods. One is the leader, and the others stand by.
  replicas: 2
  # The container's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  # More command-line flags.
  extraArgs: []
  # More environment variables.
  extraEnv: []
  # The port of /metrics and of the probes.
  metricsPort: 8080
  # Runs the pods in the node's network. Each replica then needs a node of its own, on which its ports are free.
  hostNetwork: false
  # If set, replaces the top-level nodeSelector.
  nodeSelector: {}
  # If set, replaces the top-level tolerations.
  tolerations: []
  # If set, replaces the top-level affinity.
  affinity: {}
  # If set, replaces the top-level topologySpreadConstraints.
  topologySpreadConstraints: []
  # If set, replaces the top-level priorityClassName.
  priorityClassName: ""
  # Fields to set over those of the top-level podSecurityContext.
  podSecurityContext: {}
  # Fields to set over those of the top-level securityContext.
  securityContext: {}
  karmada:
    # A Secret with a kubeconfig for the Karmada API server. If empty, the bindings are this cluster's.
    kubeconfigSecret: ""
    # The key of the kubeconfig in that Secret.
    kubeconfigKey: kubeconfig
    # The namespace of the Lease and the ServiceAccount on the Karmada API server.
    namespace: karmada-system
    # Renders karmada-rbac.yaml, to be applied to the Karmada API server with `helm template`.
    renderRbac: false

quota:
  # Runs berth-quota.
  enabled: true
  # admit takes Kueue's place. observe runs beside it, and only keeps the ledger and audits Kueue's books.
  mode: admit
  # How often usage is written to the ledger. Clean-up of queued work waits for that.
  ledgerInterval: 1m
  # A label of jobs, such as project, by which `kubectl berth usage --by` can divide usage.
  ledgerLabel: ""
  # In observe mode, how long a drift lasts before it is reported.
  settlingTime: 5m
  outsideQuota:
    # Reports pods that request a resource which some ClusterQueue covers, and that belong to no admitted Workload.
    report: true
    # The resources to report on. If empty, all that some ClusterQueue covers.
    onlyResources: []
  # The number of pods. One is the leader, and all serve the webhook.
  replicas: 2
  # The container's requests and limits.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  # More command-line flags.
  extraArgs: []
  # More environment variables.
  extraEnv: []
  # The port of /metrics and of the probes.
  metricsPort: 8080
  # Runs the pods in the node's network. Each replica then needs a node of its own, on which its ports are free.
  hostNetwork: false
  # If set, replaces the top-level nodeSelector.
  nodeSelector: {}
  # If set, replaces the top-level tolerations.
  tolerations: []
  # If set, replaces the top-level affinity.
  affinity: {}
  # If set, replaces the top-level topologySpreadConstraints.
  topologySpreadConstraints: []
  # If set, replaces the top-level priorityClassName.
  priorityClassName: ""
  # Fields to set over those of the top-level podSecurityContext.
  podSecurityContext: {}
  # Fields to set over those of the top-level securityContext.
  securityContext: {}
  # Kueue's Configuration, or the ConfigMap that holds it. Without an apiVersion it is v1beta2.
  config: {}
  # The text of a file that holds Kueue's Configuration, for --set-file. The keys of quota.config are laid over it.
  configFile: ""
  visibility:
    # Serves Kueue's visibility API and the tenant API in admit mode. They need the webhook, whose certificate they share.
    enabled: true
    # The pods' port for them, which the API server must be able to reach. config.visibilityServer.bindPort wins over it.
    port: 8082
  webhook:
    # Serves the webhook. Without it, queued jobs must be created suspended, and v1beta1 is not served.
    enabled: true
    # The pods' port for the webhook, which the API server must be able to reach.
    port: 9443
    # A Secret with tls.crt, tls.key and optionally ca.crt. If empty, berth-quota makes and rotates its own.
    certSecret: ""
    # An object of these kinds that has the queue label is denied, unless berth queues its kind or a job above it. Volcano's Jobs are queued with job.enabled.
    deniedKinds:
      - {group: "", resources: [pods]}
      - {group: apps, resources: [deployments, statefulsets]}
      - {group: batch.volcano.sh, resources: [jobs]}
      - {group: kubeflow.org, resources: [jaxjobs, mpijobs, paddlejobs, tfjobs, xgboostjobs]}
      - {group: leaderworkerset.x-k8s.io, resources: [leaderworkersets]}
      - {group: ray.io, resources: [rayclusters, rayjobs, rayservices]}
      - {group: sparkoperator.k8s.io, resources: [sparkapplications]}
      - {group: trainer.kubeflow.org, resources: [trainjobs]}
      - {group: workload.codeflare.dev, resources: [appwrappers]}

job:
  # Runs berth-job.
  enabled: false
  # The number of pods. One is the leader, and the others stand by.
  replicas: 2
  # The container's requests and limits.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # More command-line flags.
  extraArgs: []
  # More environment variables.
  extraEnv: []
  # The port of /metrics and of the probes.
  metricsPort: 8080
  # Runs the pods in the node's network. Each replica then needs a node of its own, on which its ports are free.
  hostNetwork: false
  # If set, replaces the top-level nodeSelector.
  nodeSelector: {}
  # If set, replaces the top-level tolerations.
  tolerations: []
  # If set, replaces the top-level affinity.
  affinity: {}
  # If set, replaces the top-level topologySpreadConstraints.
  topologySpreadConstraints: []
  # If set, replaces the top-level priorityClassName.
  priorityClassName: ""
  # Fields to set over those of the top-level podSecurityContext.
  podSecurityContext: {}
  # Fields to set over those of the top-level securityContext.
  securityContext: {}
  # The scheduler that places the pods: default or volcano.
  scheduler: default
  # The ssh plugin makes a Secret for each Job, which takes rights to Secrets in every namespace.
  sshPlugin: true
