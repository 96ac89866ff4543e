image:
  # One image holds all four controllers.
  repository: berth
  # If empty, the chart's appVersion.
  tag: ""
  # Such as sha256:..., in place of the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# Each is {name: SECRET}.
imagePullSecrets: []

# Of every pod.
nodeSelector: {}
# Of every pod.
tolerations: []
# Of every pod.
affinity: {}
# If empty, each controller's replicas prefer different nodes and zones.
topologySpreadConstraints: []
# Of every pod.
priorityClassName: ""
# Added to every pod.
podAnnotations: {}
# Added to every pod.
podLabels: {}

crds:
  # berth's own.
  berth: true
  # Kueue's, if quota is enabled to admit and Kueue has not installed them.
  kueue: true
  # Volcano's Job and Command, if job is enabled and Volcano has not installed them.
  volcano: true
  # Only for trying berth out: no JobSet controller comes with it.
  jobset: false
  # Only for trying berth out, likewise.
  karmada: false

monitoring:
  # The prometheus.io annotations, on every pod.
  scrapeAnnotations: true
  # A ServiceMonitor, for the Prometheus Operator.
  serviceMonitor: false
  # The alerts, as a PrometheusRule.
  alerts: false
  # The dashboard, as a ConfigMap that Grafana's sidecar finds.
  dashboard: false
  # Added to those three, for whatever selects them.
  labels: {}

networkPolicy:
  # Lets in only metrics scrapes and webhook calls. It does not limit what goes out.
  enabled: false
  # The peers that may scrape. If empty, any.
  metricsFrom: []

# ClusterRoles that let the view, edit and admin roles use berth's kinds.
aggregateRoles: true

ttl:
  # Runs berth-ttl.
  enabled: true
  # One leads; the others stand by.
  replicas: 2
  # Of its container.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # More flags.
  extraArgs: []
  # More variables.
  extraEnv: []
  # If any are named, it acts only there, with a Role in each.
  namespaces: []
  # What it may watch and delete. Add your policies' own kinds. The right to delete finished Pods is the right to delete any.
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
    workflows.argoproj.io: true
    pipelineruns.tekton.dev: true
    taskruns.tekton.dev: true
    pods: false

eviction:
  # Runs berth-eviction.
  enabled: true
  # One leads; the others stand by.
  replicas: 2
  # Of its container.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  # More flags.
  extraArgs: []
  # More variables.
  extraEnv: []
  karmada:
    # A Secret with a kubeconfig for the Karmada API server. If empty, the bindings are this cluster's.
    kubeconfigSecret: ""
    # Its key.
    kubeconfigKey: kubeconfig
    # On that server: where the Lease and the ServiceAccount are.
    namespace: karmada-system
    # Renders karmada-rbac.yaml, which is for `helm template` and that server.
    renderRbac: false

quota:
  # Runs berth-quota.
  enabled: true
  # admit takes Kueue's place. observe runs beside it, and only keeps the ledger and audits Kueue's books.
  mode: admit
  # How often usage is written to the ledger. Clean-up of queued work waits for that.
  ledgerInterval: 1m
  # In observe mode, how long a drift lasts before it is reported.
  settlingTime: 5m
  # One leads; all serve the webhook.
  replicas: 2
  # Of its container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  # More flags.
  extraArgs: []
  # More variables.
  extraEnv: []
  # Kueue's Configuration, without apiVersion and kind.
  config: {}
  webhook:
    # Without it, queued jobs must be created suspended, and v1beta1 is not served.
    enabled: true
    # A Secret with tls.crt, tls.key and optionally ca.crt. If empty, berth-quota makes and rotates its own.
    certSecret: ""
    # An object of these kinds that has the queue label is denied, unless berth queues its kind. Volcano's Jobs are queued with job.enabled.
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
  # One leads; the others stand by.
  replicas: 2
  # Of its container.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # More flags.
  extraArgs: []
  # More variables.
  extraEnv: []
  # default or volcano.
  scheduler: default
  # The ssh plugin makes a Secret for each Job, which takes rights to Secrets in every namespace.
  sshPlugin: true
