# A cluster at 2026-01-01T12:00:00Z, for the tests of the views.
apiVersion: v1
kind: List
items:
  - {apiVersion: &kueue kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: h100}}
  - apiVersion: *kueue
    kind: ClusterQueue
    metadata: {name: research}
    spec: &queue
      cohortName: lab
      namespaceSelector: {}
      preemption: {reclaimWithinCohort: Any}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: h100, resources: [{name: cpu, nominalQuota: 4}]}]}
  - {apiVersion: *kueue, kind: ClusterQueue, metadata: {name: product}, spec: *queue}
  - {apiVersion: *kueue, kind: ClusterQueue, metadata: {name: retired}, spec: {stopPolicy: Hold}}
  - {apiVersion: *kueue, kind: LocalQueue, metadata: {name: main, namespace: team}, spec: {clusterQueue: research}}
  - {apiVersion: *kueue, kind: LocalQueue, metadata: {name: main, namespace: shop}, spec: {clusterQueue: product}}
  - apiVersion: berth.dev/v1alpha1
    kind: Budget
    metadata: {name: research-cpu}
    spec: {clusterQueue: research, resource: cpu, hours: 24, period: Day}
  - {apiVersion: berth.dev/v1alpha1, kind: CleanupPolicy, metadata: {name: daily}, spec: {afterSucceeded: 1d}}

  # A JobSet that borrows, with Jobs of its own and one of an earlier JobSet.
  - apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet
    metadata: {name: train, namespace: team, uid: set, creationTimestamp: &early "2026-01-01T11:00:00Z", labels: &queued {kueue.x-k8s.io/queue-name: main}}
    spec:
      replicatedJobs:
        - name: workers
          replicas: 2
          template:
            spec:
              template: &pod
                spec: {containers: [{name: main, resources: {requests: {cpu: 3}}}]}
    status: {restarts: 1, replicatedJobsStatus: [{name: workers, active: 2, ready: 1}]}
  - apiVersion: *kueue
    kind: Workload
    metadata:
      {name: jobset-train-1, namespace: team, uid: w1, creationTimestamp: *early,
       ownerReferences: [&of-set {apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: train, uid: set, controller: true}]}
    spec: {queueName: main, podSets: [{name: workers, count: 2, template: *pod}]}
    status:
      admission: {clusterQueue: research, podSetAssignments: [{name: workers, count: 2, flavors: {cpu: h100}, resourceUsage: {cpu: 6}}]}
      conditions:
        - {type: QuotaReserved, status: "True", lastTransitionTime: *early}
        - {type: Admitted, status: "True", lastTransitionTime: *early}
        - {type: PodsReady, status: "True", lastTransitionTime: *early}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: train-0, namespace: team, uid: j0, ownerReferences: [*of-set]}, spec: {parallelism: 11}, status: {active: 11, failed: 1}}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: train-1, namespace: team, uid: j1, ownerReferences: [*of-set]}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: train-2, namespace: team, uid: j2, creationTimestamp: "2025-12-20T12:00:00Z", ownerReferences: [{<<: *of-set, uid: earlier}]}
  - apiVersion: v1
    kind: Event
    metadata: {name: restart, namespace: team}
    involvedObject: *of-set
    reason: RestartJobSetFailurePolicyAction
    message: Job train-0 failed

  # One that waits, since Kueue preempted it for the JobSet.
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: tune, namespace: team, uid: tune, creationTimestamp: &late "2026-01-01T11:55:00Z", labels: *queued}
    spec: {suspend: true, template: *pod}
  - apiVersion: *kueue
    kind: Workload
    metadata:
      {name: job-tune-1, namespace: team, uid: w2, creationTimestamp: *late,
       ownerReferences: [{apiVersion: batch/v1, kind: Job, name: tune, uid: tune, controller: true}]}
    spec: {queueName: main, podSets: [{name: main, count: 1, template: *pod}]}
    status:
      conditions:
        - {type: Preempted, status: "True", lastTransitionTime: *late, message: "Preempted (UID: w1, JobUID: set)"}

  # Finished work.
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: report, namespace: team, uid: report, creationTimestamp: *early}
    status: {succeeded: 1, conditions: [{type: Complete, status: "True", lastTransitionTime: "2026-01-01T11:30:00Z"}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: broken, namespace: shop, uid: broken, creationTimestamp: *early}
    status: {failed: 1, conditions: [{type: Failed, status: "True", lastTransitionTime: *early, message: "Exit 1\e[2J\u009b\u202e\n"}]}
  - apiVersion: ray.io/v1
    kind: RayJob
    metadata: {name: sweep, namespace: shop, uid: ray, creationTimestamp: *early, annotations: {berth.dev/ttl: soon}}
    status: {jobDeploymentStatus: Complete, jobStatus: SUCCEEDED, endTime: *late}
  - apiVersion: v1
    kind: Event
    metadata: {name: last, namespace: team}
    involvedObject: {apiVersion: batch/v1, kind: Job, name: old}
    lastTimestamp: *early
    reason: Completed
    message: Job completed

  - apiVersion: work.karmada.io/v1alpha2
    kind: ResourceBinding
    metadata: {name: web, namespace: shop, uid: web, generation: 2}
    spec:
      clusters: [{name: new, replicas: 5}]
      gracefulEvictionTasks:
        - {fromCluster: old, creationTimestamp: *late}
        - {fromCluster: older, creationTimestamp: *early, suppressDeletion: true}
    status: {schedulerObservedGeneration: 2, aggregatedStatus: [{clusterName: new, health: Healthy, status: {availableReplicas: 3}}]}

  # berth-quota leads, and berth-job has no leader and a rival.
  - apiVersion: coordination.k8s.io/v1
    kind: Lease
    metadata: {name: berth-quota, namespace: berth-system}
    spec: {holderIdentity: quota-0, leaseDurationSeconds: 15, renewTime: "2026-01-01T11:59:59Z"}
  - apiVersion: coordination.k8s.io/v1
    kind: Lease
    metadata: {name: berth-job, namespace: berth-system}
    spec: {holderIdentity: job-0, leaseDurationSeconds: 15, renewTime: *late}
  - {apiVersion: apps/v1, kind: Deployment, metadata: {name: berth-job, namespace: berth-system, labels: {app.kubernetes.io/name: berth-job}}}
  - {apiVersion: apps/v1, kind: Deployment, metadata: {name: volcano-controllers, namespace: volcano-system, labels: {app: volcano-controller}}}
