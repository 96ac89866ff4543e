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
        description: A limit on the resource-hours that a queue or a namespace may use in a period.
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
                description: The flavor that is limited. If left out, all flavors count together.
                type: string
              hours:
                description: "The limit, in units of the resource multiplied by hours: 100 is one GPU for 100 hours, and 64Gi is 64Gi of memory for one hour."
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
              namespace:
                description: >-
                  A namespace, whose LocalQueues all count together, in whichever ClusterQueues
                  they are.
                type: string
              period:
                description: >-
                  The period after which the budget renews. Day, Week (from Monday) and Month are
                  in UTC. Total covers all usage in the ledger.
                enum:
                - Day
                - Week
                - Month
                - Total
                type: string
              resource:
                description: The resource that is limited, such as nvidia.com/gpu.
                type: string
              whenExhausted:
                description: "What happens once the budget is used up: Warn, Hold or HoldAndDrain. If left out, Hold."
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
            - message: set either clusterQueue, localQueue or namespace
              rule: "[has(self.clusterQueue), has(self.localQueue), has(self.__namespace__)].exists_one(given, given)"
            - message: hours cannot be negative
              rule: "!string(self.hours).startsWith('-')"
          status:
            properties:
              committedHours:
                default: "0"
                description: >-
                  The resource-hours that running Workloads may still use before they reach their
                  maximum execution times.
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
                  When the budget will be used up if the present usage continues. Unset if that
                  is not in this period.
                format: date-time
                type: string
              usedHours:
                default: "0"
                description: The resource-hours used in the present period.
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
