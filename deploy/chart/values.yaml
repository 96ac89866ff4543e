image:
  # An image with berth-ttl, berth-eviction, berth-quota and berth-job on its PATH.
  repository: berth
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

ttl:
  enabled: true
  replicas: 2
  extraArgs: []
  # If any are named, berth-ttl acts only there, with a Role in each.
  namespaces: []
  # What berth-ttl may watch and delete. Add the kinds that your policies define.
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
    # Off, because the right to delete finished Pods is the right to delete any.
    pods: false

eviction:
  enabled: true
  replicas: 2
  extraArgs: []
  karmada:
    # A Secret here with a kubeconfig for the Karmada API server. If empty, the bindings are this cluster's.
    kubeconfigSecret: ""
    kubeconfigKey: kubeconfig
    # On that server: where the Lease and the ServiceAccount are.
    namespace: karmada-system
    # Renders karmada-rbac.yaml, which is for `helm template` and that server.
    renderRbac: false

quota:
  enabled: true
  replicas: 2
  extraArgs: []
  # Kueue's Configuration, without apiVersion and kind. See docs/quota.md.
  config: {}
  webhook:
    # Without it, queued jobs must be created suspended, and v1beta1 cannot be used.
    enabled: true
    # A Secret with tls.crt, tls.key and optionally ca.crt. If empty, berth-quota makes and rotates its own.
    certSecret: ""
    # berth cannot queue these, so one that has the queue label is denied. Volcano's Jobs are let in with job.enabled.
    deniedKinds:
      - {group: "", resources: [pods]}
      - {group: apps, resources: [deployments, statefulsets]}
      - {group: batch.volcano.sh, resources: [jobs]}
      - {group: kubeflow.org, resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]}
      - {group: leaderworkerset.x-k8s.io, resources: [leaderworkersets]}
      - {group: ray.io, resources: [rayclusters, rayjobs, rayservices]}
      - {group: sparkoperator.k8s.io, resources: [sparkapplications]}
      - {group: trainer.kubeflow.org, resources: [trainjobs]}
      - {group: workload.codeflare.dev, resources: [appwrappers]}

job:
  enabled: false
  replicas: 2
  extraArgs: []
  # default or volcano.
  scheduler: default
  # The ssh plugin makes a Secret for each Job, which takes rights to Secrets in every namespace.
  sshPlugin: true
