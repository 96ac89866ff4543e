# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: workloads.kueue.x-k8s.io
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
    kind: Workload
    listKind: WorkloadList
    plural: workloads
    shortNames:
    - kwl
    - kueueworkload
    singular: workload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].status
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A request for quota on behalf of pods that start together.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              active:
                default: true
                description: >-
                  Whether the Workload may be admitted. False evicts it and keeps it out of the
                  queue.
                type: boolean
              maximumExecutionTimeSeconds:
                description: >-
                  The total time for which the Workload may be admitted. After that it is
                  deactivated.
                format: int32
                minimum: 1
                type: integer
              podSets:
                items:
                  properties:
                    count:
                      default: 1
                      format: int32
                      minimum: 0
                      type: integer
                    minCount:
                      description: The fewest pods with which the pod set may be admitted when not all of them fit.
                      format: int32
                      minimum: 1
                      type: integer
                    name:
                      default: main
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    template:
                      description: >-
                        A pod template, kept whole and unparsed, so that an invalid one does not make
                        the rest of its object unreadable.
                      properties:
                        spec:
                          properties:
                            containers:
                              items:
                                properties:
                                  resources:
                                    properties:
                                      limits:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                      requests:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 1024
                              type: array
                            initContainers:
                              items:
                                properties:
                                  resources:
                                    properties:
                                      limits:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                      requests:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 1024
                              type: array
                            resources:
                              properties:
                                limits:
                                  additionalProperties:
                                    maxLength: 32
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  type: object
                                  x-kubernetes-validations:
                                  - message: the resource pods is counted by the queue
                                    rule: "!('pods' in self)"
                                requests:
                                  additionalProperties:
                                    maxLength: 32
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  type: object
                                  x-kubernetes-validations:
                                  - message: the resource pods is counted by the queue
                                    rule: "!('pods' in self)"
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    topologyRequest:
                      description: >-
                        How close together the pods of a pod set are to run, and which labels number
                        them.
                      properties:
                        podIndexLabel:
                          description: The pod label that holds a pod's index.
                          type: string
                        podSetGroupName:
                          description: The name that a leader and its workers share, to get one flavor and one domain.
                          type: string
                        podSetSliceRequiredTopology:
                          description: The level of which one domain must hold each slice.
                          type: string
                        podSetSliceSize:
                          description: The number of pods in a slice.
                          format: int32
                          type: integer
                        podsetSliceRequiredTopologyConstraints:
                          description: Slices within slices, the outermost first.
                          items:
                            properties:
                              size:
                                description: The number of pods in a slice.
                                format: int32
                                type: integer
                              topology:
                                description: The level of which one domain must hold each slice.
                                type: string
                            required:
                            - topology
                            - size
                            type: object
                          maxItems: 3
                          type: array
                        preferred:
                          description: >-
                            The level of which one domain should hold all pods. If none can, wider domains
                            are tried.
                          type: string
                        required:
                          description: The level of which one domain must hold all pods.
                          type: string
                        subGroupCount:
                          format: int32
                          type: integer
                        subGroupIndexLabel:
                          description: >-
                            The pod label that holds the index of a pod's subgroup, such as its Job in a
                            JobSet.
                          type: string
                        unconstrained:
                          description: Whether the pods need only room on nodes, wherever those are.
                          type: boolean
                      type: object
                  required:
                  - template
                  type: object
                  x-kubernetes-validations:
                  - message: minCount must not exceed count
                    rule: self.?minCount.orValue(0) <= self.count
                maxItems: 18
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: at most one pod set may have a minCount
                  rule: size(self.filter(podSet, has(podSet.minCount))) <= 1
              preemptionGates:
                description: Preemption gates, which berth does not support and refuses.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              priority:
                description: The priority. Workloads with a higher value are admitted first.
                format: int32
                type: integer
              priorityClassRef:
                properties:
                  group:
                    enum:
                    - kueue.x-k8s.io
                    - scheduling.k8s.io
                    type: string
                  kind:
                    enum:
                    - WorkloadPriorityClass
                    - PriorityClass
                    type: string
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - group
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - message: that group has no such kind
                  rule: (self.group == 'scheduling.k8s.io') == (self.kind == 'PriorityClass')
              queueName:
                description: The name of a LocalQueue in the same namespace.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - podSets
            type: object
            x-kubernetes-validations:
            - message: priorityClassRef needs priority
              rule: "!has(self.priorityClassRef) || has(self.priority)"
          status:
            properties:
              accumulatedPastExecutionTimeSeconds:
                description: The time for which the Workload was admitted before its present admission.
                format: int32
                type: integer
              admission:
                description: The quota that the Workload was given.
                properties:
                  clusterQueue:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  podSetAssignments:
                    items:
                      properties:
                        count:
                          format: int32
                          minimum: 0
                          type: integer
                        delayedTopologyRequest:
                          description: >-
                            Whether a pod set that is placed only after its admission checks have passed
                            has been placed.
                          enum:
                          - Pending
                          - Ready
                          type: string
                        flavors:
                          additionalProperties:
                            type: string
                          description: The flavor of each resource.
                          maxProperties: 256
                          type: object
                        name:
                          default: main
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        resourceUsage:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          description: The usage of all admitted pods of the pod set together.
                          maxProperties: 256
                          type: object
                        topologyAssignment:
                          description: How many pods go to each domain of the flavor's Topology.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: each resourceUsage must divide evenly by count
                        rule: "self.?count.orValue(0) == 0 || !has(self.resourceUsage) || self.resourceUsage.all(name, [self.resourceUsage[name]].all(usage, name == 'cpu' ? (type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).asApproximateFloat() > 1e12 || int((type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).asApproximateFloat() * 1000.0 + 0.5) % self.count == 0 : !(type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).isInteger() || (type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).asInteger() % self.count == 0))"
                    maxItems: 18
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: can be set and cleared, but not changed
                  rule: "(self.?clusterQueue.hasValue() ? oldSelf.?clusterQueue.hasValue() && self.clusterQueue == oldSelf.clusterQueue : !oldSelf.?clusterQueue.hasValue()) && (!has(self.podSetAssignments) || !has(oldSelf.podSetAssignments) || self.podSetAssignments.all(now, oldSelf.podSetAssignments.exists(was, was.name == now.name && (now.?count.hasValue() ? was.?count.hasValue() && now.count == was.count : !was.?count.hasValue()) && ((has(now.flavors) && size(now.flavors) > 0) ? (has(was.flavors) && size(was.flavors) > 0) && now.flavors == was.flavors : !(has(was.flavors) && size(was.flavors) > 0)) && ((has(now.resourceUsage) && size(now.resourceUsage) > 0) ? (has(was.resourceUsage) && size(was.resourceUsage) > 0) && now.resourceUsage == was.resourceUsage : !(has(was.resourceUsage) && size(was.resourceUsage) > 0)))))"
              admissionChecks:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    podSetUpdates:
                      description: Changes to make to the pod templates when the job starts.
                      items:
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          labels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                            type: object
                          name:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          nodeSelector:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                            type: object
                          tolerations:
                            items:
                              properties:
                                effect:
                                  enum:
                                  - ""
                                  - NoSchedule
                                  - PreferNoSchedule
                                  - NoExecute
                                  type: string
                                key:
                                  maxLength: 317
                                  pattern: >-
                                    ^$|^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                operator:
                                  enum:
                                  - ""
                                  - Equal
                                  - Exists
                                  type: string
                                tolerationSeconds:
                                  format: int64
                                  type: integer
                                value:
                                  type: string
                              type: object
                              x-kubernetes-validations:
                              - message: without a key, operator must be Exists
                                rule: self.?key.orValue('') != '' || self.?operator.orValue('') == 'Exists'
                              - message: operator Exists takes no value
                                rule: self.?value.orValue('') == '' || !(self.?operator.orValue('') == 'Exists')
                              - message: tolerationSeconds needs the effect NoExecute
                                rule: "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'"
                            maxItems: 8
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 18
                      type: array
                    requeueAfterSeconds:
                      description: How long the Workload stays out of the queue, if the state is Retry.
                      format: int32
                      minimum: 0
                      type: integer
                    retryCount:
                      format: int32
                      minimum: 0
                      type: integer
                    state:
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                      type: string
                  required:
                  - name
                  - state
                  - message
                  - lastTransitionTime
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: podSetUpdates cannot change while the check is Ready
                    rule: "self.state != 'Ready' || oldSelf.state != 'Ready' || ((has(self.podSetUpdates) && size(self.podSetUpdates) > 0) ? (has(oldSelf.podSetUpdates) && size(oldSelf.podSetUpdates) > 0) && self.podSetUpdates == oldSelf.podSetUpdates : !(has(oldSelf.podSetUpdates) && size(oldSelf.podSetUpdates) > 0))"
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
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
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              reclaimablePods:
                description: Pods that no longer need their quota.
                items:
                  properties:
                    count:
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  - count
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              requeueState:
                properties:
                  count:
                    description: How often the Workload was requeued after its pods did not become ready.
                    format: int32
                    minimum: 0
                    type: integer
                  requeueAt:
                    format: date-time
                    type: string
                type: object
              resourceRequests:
                description: The resources that the Workload requests, shown while it holds no quota.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                        x-kubernetes-int-or-string: true
                      type: object
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedulingStats:
                properties:
                  evictions:
                    items:
                      properties:
                        count:
                          format: int32
                          minimum: 0
                          type: integer
                        reason:
                          type: string
                        underlyingCause:
                          type: string
                      required:
                      - reason
                      - underlyingCause
                      - count
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    x-kubernetes-list-type: map
                type: object
              unhealthyNodes:
                description: >-
                  The failed nodes of its topology assignment, by hostname label, until they are
                  replaced or recover.
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            while quota is reserved, priorityClassRef can change only from one
            WorkloadPriorityClass to another
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || ((self.?spec.?priorityClassRef.?group.hasValue() ? oldSelf.?spec.?priorityClassRef.?group.hasValue() && self.spec.priorityClassRef.group == oldSelf.spec.priorityClassRef.group : !oldSelf.?spec.?priorityClassRef.?group.hasValue()) && (self.spec.?priorityClassRef.?group.orValue('') != 'scheduling.k8s.io' || (self.?spec.?priorityClassRef.?name.hasValue() ? oldSelf.?spec.?priorityClassRef.?name.hasValue() && self.spec.priorityClassRef.name == oldSelf.spec.priorityClassRef.name : !oldSelf.?spec.?priorityClassRef.?name.hasValue())))"
        - message: while quota is reserved, admission must have one assignment for each pod set
          rule: "!(has(self.status) && has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || ((has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) && (self.?status.?admission.hasValue() ? oldSelf.?status.?admission.hasValue() && self.status.admission == oldSelf.status.admission : !oldSelf.?status.?admission.hasValue())) || (has(self.status.admission) && has(self.status.admission.podSetAssignments) && size(self.status.admission.podSetAssignments) == size(self.spec.podSets) && self.status.admission.podSetAssignments.all(given, self.spec.podSets.exists(podSet, podSet.name == given.name)))"
        - message: podSetUpdates must name a pod set
          rule: "(self.?status.?admissionChecks.hasValue() ? oldSelf.?status.?admissionChecks.hasValue() && self.status.admissionChecks == oldSelf.status.admissionChecks : !oldSelf.?status.?admissionChecks.hasValue()) || !has(self.status) || !has(self.status.admissionChecks) || self.status.admissionChecks.all(check, !has(check.podSetUpdates) || check.podSetUpdates.all(update, has(update.name) && self.spec.podSets.exists(podSet, podSet.name == update.name)))"
        - message: reclaimablePods must name a pod set, and not exceed its count
          rule: "(self.?status.?reclaimablePods.hasValue() ? oldSelf.?status.?reclaimablePods.hasValue() && self.status.reclaimablePods == oldSelf.status.reclaimablePods : !oldSelf.?status.?reclaimablePods.hasValue()) || !has(self.status) || !has(self.status.reclaimablePods) || self.status.reclaimablePods.all(pods, self.spec.podSets.exists(podSet, podSet.name == pods.name && pods.count <= podSet.count))"
        - message: while quota is reserved, podSets cannot change, except that a count may fall
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || (size(self.spec.podSets) == size(oldSelf.spec.podSets) && self.spec.podSets.all(now, oldSelf.spec.podSets.exists(was, was.name == now.name && now.count <= was.count && (now.?minCount.hasValue() ? was.?minCount.hasValue() && now.minCount == was.minCount : !was.?minCount.hasValue()) && was.template == now.template)))"
        - message: while quota is reserved, queueName cannot change
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || !(has(self.status) && has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || (self.?spec.?queueName.hasValue() ? oldSelf.?spec.?queueName.hasValue() && self.spec.queueName == oldSelf.spec.queueName : !oldSelf.?spec.?queueName.hasValue())"
        - message: while it is admitted, maximumExecutionTimeSeconds cannot change
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'Admitted' && c.status == 'True')) || !(has(self.status) && has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'Admitted' && c.status == 'True')) || (self.?spec.?maximumExecutionTimeSeconds.hasValue() ? oldSelf.?spec.?maximumExecutionTimeSeconds.hasValue() && self.spec.maximumExecutionTimeSeconds == oldSelf.spec.maximumExecutionTimeSeconds : !oldSelf.?spec.?maximumExecutionTimeSeconds.hasValue())"
    selectableFields:
    - jsonPath: .status.admission.clusterQueue
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].status
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A request for quota on behalf of pods that start together.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              active:
                default: true
                description: >-
                  Whether the Workload may be admitted. False evicts it and keeps it out of the
                  queue.
                type: boolean
              maximumExecutionTimeSeconds:
                description: >-
                  The total time for which the Workload may be admitted. After that it is
                  deactivated.
                format: int32
                minimum: 1
                type: integer
              podSets:
                items:
                  properties:
                    count:
                      default: 1
                      format: int32
                      minimum: 0
                      type: integer
                    minCount:
                      description: The fewest pods with which the pod set may be admitted when not all of them fit.
                      format: int32
                      minimum: 1
                      type: integer
                    name:
                      default: main
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    template:
                      description: >-
                        A pod template, kept whole and unparsed, so that an invalid one does not make
                        the rest of its object unreadable.
                      properties:
                        spec:
                          properties:
                            containers:
                              items:
                                properties:
                                  resources:
                                    properties:
                                      limits:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                      requests:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 1024
                              type: array
                            initContainers:
                              items:
                                properties:
                                  resources:
                                    properties:
                                      limits:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                      requests:
                                        additionalProperties:
                                          maxLength: 32
                                          minimum: 0
                                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: the resource pods is counted by the queue
                                          rule: "!('pods' in self)"
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 1024
                              type: array
                            resources:
                              properties:
                                limits:
                                  additionalProperties:
                                    maxLength: 32
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  type: object
                                  x-kubernetes-validations:
                                  - message: the resource pods is counted by the queue
                                    rule: "!('pods' in self)"
                                requests:
                                  additionalProperties:
                                    maxLength: 32
                                    minimum: 0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  type: object
                                  x-kubernetes-validations:
                                  - message: the resource pods is counted by the queue
                                    rule: "!('pods' in self)"
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    topologyRequest:
                      description: >-
                        How close together the pods of a pod set are to run, and which labels number
                        them.
                      properties:
                        podIndexLabel:
                          description: The pod label that holds a pod's index.
                          type: string
                        podSetGroupName:
                          description: The name that a leader and its workers share, to get one flavor and one domain.
                          type: string
                        podSetSliceRequiredTopology:
                          description: The level of which one domain must hold each slice.
                          type: string
                        podSetSliceSize:
                          description: The number of pods in a slice.
                          format: int32
                          type: integer
                        podsetSliceRequiredTopologyConstraints:
                          description: Slices within slices, the outermost first.
                          items:
                            properties:
                              size:
                                description: The number of pods in a slice.
                                format: int32
                                type: integer
                              topology:
                                description: The level of which one domain must hold each slice.
                                type: string
                            required:
                            - topology
                            - size
                            type: object
                          maxItems: 3
                          type: array
                        preferred:
                          description: >-
                            The level of which one domain should hold all pods. If none can, wider domains
                            are tried.
                          type: string
                        required:
                          description: The level of which one domain must hold all pods.
                          type: string
                        subGroupCount:
                          format: int32
                          type: integer
                        subGroupIndexLabel:
                          description: >-
                            The pod label that holds the index of a pod's subgroup, such as its Job in a
                            JobSet.
                          type: string
                        unconstrained:
                          description: Whether the pods need only room on nodes, wherever those are.
                          type: boolean
                      type: object
                  required:
                  - template
                  type: object
                  x-kubernetes-validations:
                  - message: minCount must not exceed count
                    rule: self.?minCount.orValue(0) <= self.count
                maxItems: 18
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: at most one pod set may have a minCount
                  rule: size(self.filter(podSet, has(podSet.minCount))) <= 1
              priority:
                description: The priority. Workloads with a higher value are admitted first.
                format: int32
                type: integer
              priorityClassName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              priorityClassSource:
                enum:
                - kueue.x-k8s.io/workloadpriorityclass
                - scheduling.k8s.io/priorityclass
                - ""
                type: string
              queueName:
                description: The name of a LocalQueue in the same namespace.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - podSets
            type: object
            x-kubernetes-validations:
            - message: priorityClassName needs priority
              rule: "!has(self.priorityClassName) || has(self.priority)"
          status:
            properties:
              accumulatedPastExexcutionTimeSeconds:
                description: The time for which the Workload was admitted before its present admission.
                format: int32
                type: integer
              admission:
                description: The quota that the Workload was given.
                properties:
                  clusterQueue:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  podSetAssignments:
                    items:
                      properties:
                        count:
                          format: int32
                          minimum: 0
                          type: integer
                        delayedTopologyRequest:
                          description: >-
                            Whether a pod set that is placed only after its admission checks have passed
                            has been placed.
                          enum:
                          - Pending
                          - Ready
                          type: string
                        flavors:
                          additionalProperties:
                            type: string
                          description: The flavor of each resource.
                          maxProperties: 256
                          type: object
                        name:
                          default: main
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        resourceUsage:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          description: The usage of all admitted pods of the pod set together.
                          maxProperties: 256
                          type: object
                        topologyAssignment:
                          description: How many pods go to each domain of the flavor's Topology.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: each resourceUsage must divide evenly by count
                        rule: "self.?count.orValue(0) == 0 || !has(self.resourceUsage) || self.resourceUsage.all(name, [self.resourceUsage[name]].all(usage, name == 'cpu' ? (type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).asApproximateFloat() > 1e12 || int((type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).asApproximateFloat() * 1000.0 + 0.5) % self.count == 0 : !(type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).isInteger() || (type(usage) == int ? quantity('0').add(int(usage)) : quantity(usage)).asInteger() % self.count == 0))"
                    maxItems: 18
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: can be set and cleared, but not changed
                  rule: "(self.?clusterQueue.hasValue() ? oldSelf.?clusterQueue.hasValue() && self.clusterQueue == oldSelf.clusterQueue : !oldSelf.?clusterQueue.hasValue()) && (!has(self.podSetAssignments) || !has(oldSelf.podSetAssignments) || self.podSetAssignments.all(now, oldSelf.podSetAssignments.exists(was, was.name == now.name && (now.?count.hasValue() ? was.?count.hasValue() && now.count == was.count : !was.?count.hasValue()) && ((has(now.flavors) && size(now.flavors) > 0) ? (has(was.flavors) && size(was.flavors) > 0) && now.flavors == was.flavors : !(has(was.flavors) && size(was.flavors) > 0)) && ((has(now.resourceUsage) && size(now.resourceUsage) > 0) ? (has(was.resourceUsage) && size(was.resourceUsage) > 0) && now.resourceUsage == was.resourceUsage : !(has(was.resourceUsage) && size(was.resourceUsage) > 0)))))"
              admissionChecks:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    podSetUpdates:
                      description: Changes to make to the pod templates when the job starts.
                      items:
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          labels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                            type: object
                          name:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          nodeSelector:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                            type: object
                          tolerations:
                            items:
                              properties:
                                effect:
                                  enum:
                                  - ""
                                  - NoSchedule
                                  - PreferNoSchedule
                                  - NoExecute
                                  type: string
                                key:
                                  maxLength: 317
                                  pattern: >-
                                    ^$|^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                operator:
                                  enum:
                                  - ""
                                  - Equal
                                  - Exists
                                  type: string
                                tolerationSeconds:
                                  format: int64
                                  type: integer
                                value:
                                  type: string
                              type: object
                              x-kubernetes-validations:
                              - message: without a key, operator must be Exists
                                rule: self.?key.orValue('') != '' || self.?operator.orValue('') == 'Exists'
                              - message: operator Exists takes no value
                                rule: self.?value.orValue('') == '' || !(self.?operator.orValue('') == 'Exists')
                              - message: tolerationSeconds needs the effect NoExecute
                                rule: "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'"
                            maxItems: 8
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 18
                      type: array
                    requeueAfterSeconds:
                      description: How long the Workload stays out of the queue, if the state is Retry.
                      format: int32
                      minimum: 0
                      type: integer
                    retryCount:
                      format: int32
                      minimum: 0
                      type: integer
                    state:
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                      type: string
                  required:
                  - name
                  - state
                  - message
                  - lastTransitionTime
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: podSetUpdates cannot change while the check is Ready
                    rule: "self.state != 'Ready' || oldSelf.state != 'Ready' || ((has(self.podSetUpdates) && size(self.podSetUpdates) > 0) ? (has(oldSelf.podSetUpdates) && size(oldSelf.podSetUpdates) > 0) && self.podSetUpdates == oldSelf.podSetUpdates : !(has(oldSelf.podSetUpdates) && size(oldSelf.podSetUpdates) > 0))"
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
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
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              reclaimablePods:
                description: Pods that no longer need their quota.
                items:
                  properties:
                    count:
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  - count
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              requeueState:
                properties:
                  count:
                    description: How often the Workload was requeued after its pods did not become ready.
                    format: int32
                    minimum: 0
                    type: integer
                  requeueAt:
                    format: date-time
                    type: string
                type: object
              resourceRequests:
                description: The resources that the Workload requests, shown while it holds no quota.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                        x-kubernetes-int-or-string: true
                      type: object
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedulingStats:
                properties:
                  evictions:
                    items:
                      properties:
                        count:
                          format: int32
                          minimum: 0
                          type: integer
                        reason:
                          type: string
                        underlyingCause:
                          type: string
                      required:
                      - reason
                      - underlyingCause
                      - count
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    x-kubernetes-list-type: map
                type: object
              unhealthyNodes:
                description: >-
                  The failed nodes of its topology assignment, by hostname label, until they are
                  replaced or recover.
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            while quota is reserved, priorityClassName can change only from one
            WorkloadPriorityClass to another
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || ((self.?spec.?priorityClassSource.hasValue() ? oldSelf.?spec.?priorityClassSource.hasValue() && self.spec.priorityClassSource == oldSelf.spec.priorityClassSource : !oldSelf.?spec.?priorityClassSource.hasValue()) && (self.spec.?priorityClassSource.orValue('') != 'scheduling.k8s.io/priorityclass' || (self.?spec.?priorityClassName.hasValue() ? oldSelf.?spec.?priorityClassName.hasValue() && self.spec.priorityClassName == oldSelf.spec.priorityClassName : !oldSelf.?spec.?priorityClassName.hasValue())))"
        - message: while quota is reserved, admission must have one assignment for each pod set
          rule: "!(has(self.status) && has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || ((has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) && (self.?status.?admission.hasValue() ? oldSelf.?status.?admission.hasValue() && self.status.admission == oldSelf.status.admission : !oldSelf.?status.?admission.hasValue())) || (has(self.status.admission) && has(self.status.admission.podSetAssignments) && size(self.status.admission.podSetAssignments) == size(self.spec.podSets) && self.status.admission.podSetAssignments.all(given, self.spec.podSets.exists(podSet, podSet.name == given.name)))"
        - message: podSetUpdates must name a pod set
          rule: "(self.?status.?admissionChecks.hasValue() ? oldSelf.?status.?admissionChecks.hasValue() && self.status.admissionChecks == oldSelf.status.admissionChecks : !oldSelf.?status.?admissionChecks.hasValue()) || !has(self.status) || !has(self.status.admissionChecks) || self.status.admissionChecks.all(check, !has(check.podSetUpdates) || check.podSetUpdates.all(update, has(update.name) && self.spec.podSets.exists(podSet, podSet.name == update.name)))"
        - message: reclaimablePods must name a pod set, and not exceed its count
          rule: "(self.?status.?reclaimablePods.hasValue() ? oldSelf.?status.?reclaimablePods.hasValue() && self.status.reclaimablePods == oldSelf.status.reclaimablePods : !oldSelf.?status.?reclaimablePods.hasValue()) || !has(self.status) || !has(self.status.reclaimablePods) || self.status.reclaimablePods.all(pods, self.spec.podSets.exists(podSet, podSet.name == pods.name && pods.count <= podSet.count))"
        - message: while quota is reserved, podSets cannot change, except that a count may fall
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || (size(self.spec.podSets) == size(oldSelf.spec.podSets) && self.spec.podSets.all(now, oldSelf.spec.podSets.exists(was, was.name == now.name && now.count <= was.count && (now.?minCount.hasValue() ? was.?minCount.hasValue() && now.minCount == was.minCount : !was.?minCount.hasValue()) && was.template == now.template)))"
        - message: while quota is reserved, queueName cannot change
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || !(has(self.status) && has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')) || (self.?spec.?queueName.hasValue() ? oldSelf.?spec.?queueName.hasValue() && self.spec.queueName == oldSelf.spec.queueName : !oldSelf.?spec.?queueName.hasValue())"
        - message: while it is admitted, maximumExecutionTimeSeconds cannot change
          rule: "!(has(oldSelf.status) && has(oldSelf.status.conditions) && oldSelf.status.conditions.exists(c, c.type == 'Admitted' && c.status == 'True')) || !(has(self.status) && has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'Admitted' && c.status == 'True')) || (self.?spec.?maximumExecutionTimeSeconds.hasValue() ? oldSelf.?spec.?maximumExecutionTimeSeconds.hasValue() && self.spec.maximumExecutionTimeSeconds == oldSelf.spec.maximumExecutionTimeSeconds : !oldSelf.?spec.?maximumExecutionTimeSeconds.hasValue())"
    served: true
    storage: false
    subresources:
      status: {}
