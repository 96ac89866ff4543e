# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: budgets.berth.dev
spec:
  group: berth.dev
  names:
    kind: Budget
    listKind: BudgetList
    plural: budgets
    shortNames: []
    singular: budget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.resource
      name: Resource
      type: string
    - jsonPath: .spec.period
      name: Period
      type: string
    - jsonPath: .status.usedHours
      name: Used
      type: string
    - jsonPath: .status.leftHours
      name: Left
      type: string
    - jsonPath: .status.runsOutAt
      name: Runs out
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Caps the hours for which a queue may hold a resource.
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
                type: string
              flavor:
                description: If left out, all flavors together.
                type: string
              hours:
                description: "Units of the resource times hours: 100 is one GPU for 100 hours, and 64Gi is 64Gi of memory for one."
                pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                x-kubernetes-int-or-string: true
              localQueue:
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - namespace
                - name
                type: object
              period:
                description: >-
                  Day, Week (from Monday) and Month are in UTC. Total is all that the ledger
                  holds.
                enum:
                - Day
                - Week
                - Month
                - Total
                type: string
              resource:
                description: Such as nvidia.com/gpu.
                type: string
              whenExhausted:
                description: Warn, Hold or HoldAndDrain. If left out, Hold.
                enum:
                - Warn
                - Hold
                - HoldAndDrain
                type: string
            required:
            - resource
            - hours
            - period
            type: object
            x-kubernetes-validations:
            - message: set either clusterQueue or localQueue
              rule: has(self.clusterQueue) != has(self.localQueue)
            - message: hours cannot be negative
              rule: "!string(self.hours).startsWith('-')"
          status:
            properties:
              committedHours:
                default: "0"
                description: What running Workloads may still use of their maximum execution times.
                pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                type: string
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
              leftHours:
                default: "0"
                pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                type: string
              renewsAt:
                description: When the next period begins.
                format: date-time
                type: string
              runsOutAt:
                description: >-
                  When nothing will be left if what runs now goes on. Unset if that is not in
                  this period.
                format: date-time
                type: string
              usedHours:
                default: "0"
                description: In the present period.
                pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
