# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: resourcebindings.work.karmada.io
spec:
  group: work.karmada.io
  names:
    kind: ResourceBinding
    listKind: ResourceBindingList
    plural: resourcebindings
    shortNames:
    - rb
    singular: resourcebinding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: A binding of a resource to the member clusters that run it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusters:
                description: The clusters on which the resource should run.
                items:
                  properties:
                    name:
                      type: string
                    replicas:
                      description: >-
                        The replicas assigned to this cluster. It is 0 for a kind whose replicas are
                        not divided.
                      format: int32
                      type: integer
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              gracefulEvictionTasks:
                description: >-
                  The clusters that the resource is being evicted from. Each keeps its old copy
                  until its task is removed.
                items:
                  properties:
                    creationTimestamp:
                      description: >-
                        When the task was first assessed, which starts its grace period. Whoever adds a
                        task leaves this out.
                      format: date-time
                      type: string
                    fromCluster:
                      type: string
                    gracePeriodSeconds:
                      description: The grace period of this task, instead of the controller's default.
                      format: int32
                      type: integer
                    suppressDeletion:
                      description: If true, the old copy is kept until a person sets this to false.
                      type: boolean
                  required:
                  - fromCluster
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              resource:
                description: A reference to an object of any kind.
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            properties:
              aggregatedStatus:
                items:
                  properties:
                    clusterName:
                      type: string
                    health:
                      description: Healthy, Unhealthy or Unknown.
                      type: string
                  required:
                  - clusterName
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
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
              schedulerObservedGeneration:
                description: The last generation that the scheduler has acted on.
                format: int64
                type: integer
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
