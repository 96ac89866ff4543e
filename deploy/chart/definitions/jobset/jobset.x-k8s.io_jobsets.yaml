# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: jobsets.jobset.x-k8s.io
spec:
  group: jobset.x-k8s.io
  names:
    kind: JobSet
    listKind: JobSetList
    plural: jobsets
    shortNames: []
    singular: jobset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.terminalState
      name: TerminalState
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: A group of Jobs that run as one.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              managedBy:
                type: string
              replicatedJobs:
                items:
                  properties:
                    name:
                      type: string
                    replicas:
                      default: 1
                      description: How many Jobs have this role; 1 if left out.
                      format: int32
                      type: integer
                    template:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              suspend:
                type: boolean
              ttlSecondsAfterFinished:
                description: Seconds from the finish until the JobSet is deleted.
                format: int64
                minimum: 0
                type: integer
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            properties:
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
              replicatedJobsStatus:
                items:
                  properties:
                    active:
                      format: int32
                      type: integer
                    failed:
                      format: int32
                      type: integer
                    name:
                      type: string
                    ready:
                      format: int32
                      type: integer
                    succeeded:
                      format: int32
                      type: integer
                    suspended:
                      format: int32
                      type: integer
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              terminalState:
                description: Completed or Failed, once finished.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
