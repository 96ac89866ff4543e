# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: clusterqueues.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-quota
          namespace: berth-system
          path: /convert
      conversionReviewVersions:
      - v1
  group: kueue.x-k8s.io
  names:
    kind: ClusterQueue
    listKind: ClusterQueueList
    plural: clusterqueues
    shortNames:
    - cq
    singular: clusterqueue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cohortName
      name: Cohort
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A pool of quota and the rules for handing it out.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              admissionChecksStrategy:
                properties:
                  admissionChecks:
                    items:
                      properties:
                        name:
                          type: string
                        onFlavors:
                          description: The flavors whose Workloads need this check. If empty, all Workloads do.
                          items:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - name
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - admissionChecks
                type: object
              admissionScope:
                properties:
                  admissionMode:
                    description: >-
                      With UsageBasedAdmissionFairSharing, the Workloads of the LocalQueue that has
                      used the least go first. That needs admissionFairSharing in the configuration.
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohortName:
                description: The cohort within which this queue lends and borrows.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              concurrentAdmissionPolicy:
                description: The policy for concurrent admission, which berth does not support and refuses.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              fairSharing:
                properties:
                  weight:
                    description: >-
                      The weight in fair sharing. A higher weight earns a larger part of the quota
                      that is shared. If left out, 1.
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be 0, or more than 1n
                      rule: "(type(self) == int ? quantity('0').add(int(self)) : quantity(self)).compareTo(quantity('1n')) != 0"
                type: object
              flavorFungibility:
                default:
                  whenCanBorrow: MayStopSearch
                  whenCanPreempt: TryNextFlavor
                description: >-
                  Whether to accept a flavor that needs borrowing or preemption, or to try the
                  next flavor.
                properties:
                  preference:
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    default: MayStopSearch
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                  whenCanPreempt:
                    default: TryNextFlavor
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                type: object
                x-kubernetes-validations:
                - message: preference needs both whenCanBorrow and whenCanPreempt to be TryNextFlavor
                  rule: "!has(self.preference) || (self.whenCanBorrow == 'TryNextFlavor' && self.whenCanPreempt == 'TryNextFlavor')"
              namespaceSelector:
                description: "The namespaces that may use this queue: none if left out, all if empty."
                properties:
                  matchExpressions:
                    items:
                      description: One requirement of a label selector or node selector.
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 1024
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              preemption:
                default:
                  borrowWithinCohort:
                    policy: Never
                  reclaimWithinCohort: Never
                  withinClusterQueue: Never
                description: Which Workloads a pending Workload may preempt when it does not fit.
                properties:
                  borrowWithinCohort:
                    default:
                      policy: Never
                    description: >-
                      Whether a Workload that itself needs to borrow may preempt Workloads of other
                      queues.
                    properties:
                      maxPriorityThreshold:
                        description: The highest priority that may be preempted in this way.
                        format: int32
                        type: integer
                      policy:
                        default: Never
                        enum:
                        - Never
                        - LowerPriority
                        type: string
                    type: object
                  reclaimWithinCohort:
                    default: Never
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    type: string
                  withinClusterQueue:
                    default: Never
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    type: string
                type: object
                x-kubernetes-validations:
                - message: borrowWithinCohort needs a reclaimWithinCohort other than Never
                  rule: >-
                    self.reclaimWithinCohort != 'Never' ||
                    self.?borrowWithinCohort.?policy.orValue('Never') == 'Never'
              queueingStrategy:
                default: BestEffortFIFO
                description: >-
                  The order of admission. Under StrictFIFO a Workload that does not fit blocks
                  those behind it, and under BestEffortFIFO they may pass it.
                enum:
                - StrictFIFO
                - BestEffortFIFO
                type: string
              resourceGroups:
                items:
                  description: Resources that one pod set always gets from the same flavor.
                  properties:
                    coveredResources:
                      items:
                        maxLength: 317
                        pattern: >-
                          ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors of this group, in the order in which they are tried.
                      items:
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed beyond the nominal quota. If left out, there is
                                    no limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most of the nominal quota that others may borrow. If left out, there is no
                                    limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  maxLength: 317
                                  pattern: >-
                                    ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                nominalQuota:
                                  description: The quota that this queue or cohort owns.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                              x-kubernetes-validations:
                              - message: lendingLimit must not exceed nominalQuota
                                rule: "!has(self.lendingLimit) || [self.lendingLimit].all(limit, [self.nominalQuota].all(nominal, !(type(limit) == int ? quantity('0').add(int(limit)) : quantity(limit)).isGreaterThan((type(nominal) == int ? quantity('0').add(int(nominal)) : quantity(nominal)))))"
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: each flavor must list the coveredResources, in their order
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.map(quota, quota.name) ==
                      self.coveredResources)
                  - message: a group may have at most 512 pairs of a flavor and a resource
                    rule: size(self.flavors) * size(self.coveredResources) <= 512
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: a resource may be covered by only one group
                  rule: >-
                    self.all(group, self.exists_one(other, sets.intersects(group.coveredResources,
                    other.coveredResources)))
                - message: a flavor may be in only one group
                  rule: >-
                    self.all(group, self.exists_one(other,
                    sets.intersects(group.flavors.map(flavor, flavor.name), other.flavors.map(flavor, flavor.name))))
                - message: all groups together may have at most 256 flavors
                  rule: self.map(group, size(group.flavors)).sum() <= 256
                - message: all groups together may have at most 256 coveredResources
                  rule: self.map(group, size(group.coveredResources)).sum() <= 256
              stopPolicy:
                default: None
                description: >-
                  Whether the queue is stopped. Hold stops admission, and HoldAndDrain also
                  evicts admitted Workloads.
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
            x-kubernetes-validations:
            - message: borrowingLimit and lendingLimit need cohortName
              rule: >-
                has(self.cohortName) || !has(self.resourceGroups) ||
                self.resourceGroups.all(group, group.flavors.all(flavor, flavor.resources.all(quota,
                !has(quota.borrowingLimit) && !has(quota.lendingLimit))))
            - message: onFlavors may name only this queue's flavors
              rule: "!has(self.admissionChecksStrategy) || self.admissionChecksStrategy.admissionChecks.all(check, !has(check.onFlavors) || size(check.onFlavors) == (!has(self.resourceGroups) ? 0 : self.resourceGroups.map(group, size(group.flavors.filter(flavor, flavor.name in check.onFlavors))).sum()))"
          status:
            description: The status of a ClusterQueue or LocalQueue.
            properties:
              admittedWorkloads:
                format: int32
                minimum: 0
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fairSharing:
                properties:
                  weightedShare:
                    description: "The dominant resource share: the largest fraction of any lendable resource that is borrowed, in thousandths, divided by the weight."
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
                x-kubernetes-preserve-unknown-fields: true
              flavorsReservation:
                description: The usage of all Workloads that have reserved quota.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total that is above the nominal quota. LocalQueues leave it out.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsUsage:
                description: The usage of the admitted Workloads, which is part of flavorsReservation.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total that is above the nominal quota. LocalQueues leave it out.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                format: int32
                minimum: 0
                type: integer
              reservingWorkloads:
                format: int32
                minimum: 0
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.cohort
      name: Cohort
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A pool of quota and the rules for handing it out.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              admissionChecks:
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 64
                type: array
              admissionChecksStrategy:
                properties:
                  admissionChecks:
                    items:
                      properties:
                        name:
                          type: string
                        onFlavors:
                          description: The flavors whose Workloads need this check. If empty, all Workloads do.
                          items:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - name
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - admissionChecks
                type: object
              admissionScope:
                properties:
                  admissionMode:
                    description: >-
                      With UsageBasedAdmissionFairSharing, the Workloads of the LocalQueue that has
                      used the least go first. That needs admissionFairSharing in the configuration.
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohort:
                description: The cohort within which this queue lends and borrows.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              fairSharing:
                properties:
                  weight:
                    description: >-
                      The weight in fair sharing. A higher weight earns a larger part of the quota
                      that is shared. If left out, 1.
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be 0, or more than 1n
                      rule: "(type(self) == int ? quantity('0').add(int(self)) : quantity(self)).compareTo(quantity('1n')) != 0"
                type: object
              flavorFungibility:
                default:
                  whenCanBorrow: MayStopSearch
                  whenCanPreempt: TryNextFlavor
                description: >-
                  Whether to accept a flavor that needs borrowing or preemption, or to try the
                  next flavor.
                properties:
                  preference:
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    default: MayStopSearch
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Borrow
                    type: string
                  whenCanPreempt:
                    default: TryNextFlavor
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Preempt
                    type: string
                type: object
                x-kubernetes-validations:
                - message: preference needs both whenCanBorrow and whenCanPreempt to be TryNextFlavor
                  rule: "!has(self.preference) || (self.whenCanBorrow == 'TryNextFlavor' && self.whenCanPreempt == 'TryNextFlavor')"
              namespaceSelector:
                description: "The namespaces that may use this queue: none if left out, all if empty."
                properties:
                  matchExpressions:
                    items:
                      description: One requirement of a label selector or node selector.
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 1024
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              preemption:
                default:
                  borrowWithinCohort:
                    policy: Never
                  reclaimWithinCohort: Never
                  withinClusterQueue: Never
                description: Which Workloads a pending Workload may preempt when it does not fit.
                properties:
                  borrowWithinCohort:
                    default:
                      policy: Never
                    description: >-
                      Whether a Workload that itself needs to borrow may preempt Workloads of other
                      queues.
                    properties:
                      maxPriorityThreshold:
                        description: The highest priority that may be preempted in this way.
                        format: int32
                        type: integer
                      policy:
                        default: Never
                        enum:
                        - Never
                        - LowerPriority
                        type: string
                    type: object
                  reclaimWithinCohort:
                    default: Never
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    type: string
                  withinClusterQueue:
                    default: Never
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    type: string
                type: object
                x-kubernetes-validations:
                - message: borrowWithinCohort needs a reclaimWithinCohort other than Never
                  rule: >-
                    self.reclaimWithinCohort != 'Never' ||
                    self.?borrowWithinCohort.?policy.orValue('Never') == 'Never'
              queueingStrategy:
                default: BestEffortFIFO
                description: >-
                  The order of admission. Under StrictFIFO a Workload that does not fit blocks
                  those behind it, and under BestEffortFIFO they may pass it.
                enum:
                - StrictFIFO
                - BestEffortFIFO
                type: string
              resourceGroups:
                items:
                  description: Resources that one pod set always gets from the same flavor.
                  properties:
                    coveredResources:
                      items:
                        maxLength: 317
                        pattern: >-
                          ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors of this group, in the order in which they are tried.
                      items:
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed beyond the nominal quota. If left out, there is
                                    no limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most of the nominal quota that others may borrow. If left out, there is no
                                    limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  maxLength: 317
                                  pattern: >-
                                    ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                nominalQuota:
                                  description: The quota that this queue or cohort owns.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                              x-kubernetes-validations:
                              - message: lendingLimit must not exceed nominalQuota
                                rule: "!has(self.lendingLimit) || [self.lendingLimit].all(limit, [self.nominalQuota].all(nominal, !(type(limit) == int ? quantity('0').add(int(limit)) : quantity(limit)).isGreaterThan((type(nominal) == int ? quantity('0').add(int(nominal)) : quantity(nominal)))))"
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: each flavor must list the coveredResources, in their order
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.map(quota, quota.name) ==
                      self.coveredResources)
                  - message: a group may have at most 512 pairs of a flavor and a resource
                    rule: size(self.flavors) * size(self.coveredResources) <= 512
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: a resource may be covered by only one group
                  rule: >-
                    self.all(group, self.exists_one(other, sets.intersects(group.coveredResources,
                    other.coveredResources)))
                - message: a flavor may be in only one group
                  rule: >-
                    self.all(group, self.exists_one(other,
                    sets.intersects(group.flavors.map(flavor, flavor.name), other.flavors.map(flavor, flavor.name))))
                - message: all groups together may have at most 256 flavors
                  rule: self.map(group, size(group.flavors)).sum() <= 256
                - message: all groups together may have at most 256 coveredResources
                  rule: self.map(group, size(group.coveredResources)).sum() <= 256
              stopPolicy:
                default: None
                description: >-
                  Whether the queue is stopped. Hold stops admission, and HoldAndDrain also
                  evicts admitted Workloads.
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
            x-kubernetes-validations:
            - message: borrowingLimit and lendingLimit need cohort
              rule: >-
                has(self.cohort) || !has(self.resourceGroups) || self.resourceGroups.all(group,
                group.flavors.all(flavor, flavor.resources.all(quota, !has(quota.borrowingLimit)
                && !has(quota.lendingLimit))))
            - message: onFlavors may name only this queue's flavors
              rule: "!has(self.admissionChecksStrategy) || self.admissionChecksStrategy.admissionChecks.all(check, !has(check.onFlavors) || size(check.onFlavors) == (!has(self.resourceGroups) ? 0 : self.resourceGroups.map(group, size(group.flavors.filter(flavor, flavor.name in check.onFlavors))).sum()))"
            - message: set either admissionChecks or admissionChecksStrategy
              rule: "!has(self.admissionChecksStrategy) || !has(self.admissionChecks) || size(self.admissionChecks) == 0"
          status:
            description: The status of a ClusterQueue or LocalQueue.
            properties:
              admittedWorkloads:
                format: int32
                minimum: 0
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fairSharing:
                properties:
                  weightedShare:
                    description: "The dominant resource share: the largest fraction of any lendable resource that is borrowed, in thousandths, divided by the weight."
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
                x-kubernetes-preserve-unknown-fields: true
              flavorsReservation:
                description: The usage of all Workloads that have reserved quota.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total that is above the nominal quota. LocalQueues leave it out.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsUsage:
                description: The usage of the admitted Workloads, which is part of flavorsReservation.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total that is above the nominal quota. LocalQueues leave it out.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                format: int32
                minimum: 0
                type: integer
              pendingWorkloadsStatus:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              reservingWorkloads:
                format: int32
                minimum: 0
                type: integer
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
