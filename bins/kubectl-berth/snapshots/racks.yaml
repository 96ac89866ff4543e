# A cluster with a Topology, for the tests of the views. Rack r1 is held within another queue's own quota.
apiVersion: v1
kind: List
items:
  - apiVersion: &kueue kueue.x-k8s.io/v1beta2
    kind: Topology
    metadata: {name: hall}
    spec: {levels: [{nodeLabel: block}, {nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]}
  - {apiVersion: *kueue, kind: ResourceFlavor, metadata: {name: h100}, spec: {nodeLabels: {pool: h100}, topologyName: hall}}
  - {apiVersion: *kueue, kind: ResourceFlavor, metadata: {name: stray}, spec: {nodeLabels: {pool: b}, topologyName: annex}}
  - apiVersion: *kueue
    kind: ClusterQueue
    metadata: {name: research}
    spec: &queue
      cohortName: lab
      namespaceSelector: {}
      preemption: {reclaimWithinCohort: Any, withinClusterQueue: LowerPriority}
      resourceGroups:
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 24}]}]}
  - {apiVersion: *kueue, kind: ClusterQueue, metadata: {name: product}, spec: *queue}
  - {apiVersion: *kueue, kind: LocalQueue, metadata: {name: main, namespace: team}, spec: {clusterQueue: research}}
  - {apiVersion: *kueue, kind: LocalQueue, metadata: {name: main, namespace: shop}, spec: {clusterQueue: product}}

  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: n1, labels: &labels {pool: h100, block: b1, rack: r1, kubernetes.io/hostname: n1}}
    status: {allocatable: {nvidia.com/gpu: 8, cpu: 64, pods: 110}, conditions: [{type: Ready, status: "True"}]}
  - {<<: *node, metadata: {name: n2, labels: {<<: *labels, kubernetes.io/hostname: n2}}}
  - {<<: *node, metadata: {name: n3, labels: {<<: *labels, kubernetes.io/hostname: n3}}}
  - {<<: *node, metadata: {name: n4, labels: {<<: *labels, rack: r2, kubernetes.io/hostname: n4}}}

  - apiVersion: *kueue
    kind: Workload
    metadata: {name: serve, namespace: shop, uid: w1, creationTimestamp: &early "2026-01-01T11:00:00Z"}
    spec:
      queueName: main
      priority: 0
      podSets:
        - {name: main, count: 1, template: &pod {spec: {containers: [{name: main, resources: {requests: {nvidia.com/gpu: 4}}}]}}}
    status:
      admission:
        clusterQueue: product
        podSetAssignments:
          - name: main
            count: 1
            flavors: {nvidia.com/gpu: h100}
            resourceUsage: {nvidia.com/gpu: 4}
            topologyAssignment:
              levels: [kubernetes.io/hostname]
              slices: [{domainCount: 1, valuesPerLevel: [{universal: n1}], podCounts: {universal: 1}}]
      conditions:
        - {type: QuotaReserved, status: "True", lastTransitionTime: *early}
        - {type: Admitted, status: "True", lastTransitionTime: *early}
        - {type: PodsReady, status: "True", lastTransitionTime: *early}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: serve-0
      namespace: shop
      annotations: {kueue.x-k8s.io/workload: serve, kueue.x-k8s.io/podset-unconstrained-topology: "true"}
    spec: {nodeName: n1, containers: [{name: main, resources: {requests: {nvidia.com/gpu: 4}}}]}
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata: {name: notebook, namespace: shop}
    spec: {nodeName: n2, containers: [{name: main, resources: {requests: {nvidia.com/gpu: 1}}}]}
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata: {name: logs, namespace: kube-system}
    spec: {nodeName: n2, containers: [{name: main, resources: {requests: {cpu: 1}}}]}
    status: {phase: Running}

  - apiVersion: *kueue
    kind: Workload
    metadata: {name: train, namespace: team, uid: w2, creationTimestamp: *early}
    spec: {queueName: main, priority: 100, podSets: [{name: main, count: 5, template: *pod, topologyRequest: {required: rack}}]}
