# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: localqueues.kueue.x-k8s.io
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
    kind: LocalQueue
    listKind: LocalQueueList
    plural: localqueues
    shortNames:
    - queue
    - queues
    - lq
    singular: localqueue
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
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
        description: A queue in a namespace, through which Workloads are submitted to a ClusterQueue.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusterQueue:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              fairSharing:
                description: The weight in admission fair sharing, by which this queue's usage is divided.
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
            - message: clusterQueue cannot be changed
              rule: "(self.?clusterQueue.hasValue() ? oldSelf.?clusterQueue.hasValue() && self.clusterQueue == oldSelf.clusterQueue : !oldSelf.?clusterQueue.hasValue())"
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
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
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
        description: A queue in a namespace, through which Workloads are submitted to a ClusterQueue.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusterQueue:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              fairSharing:
                description: The weight in admission fair sharing, by which this queue's usage is divided.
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
            - message: clusterQueue cannot be changed
              rule: "(self.?clusterQueue.hasValue() ? oldSelf.?clusterQueue.hasValue() && self.clusterQueue == oldSelf.clusterQueue : !oldSelf.?clusterQueue.hasValue())"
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
              flavorUsage:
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
              flavors:
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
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
    storage: false
    subresources:
      status: {}
