# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: provisioningrequestconfigs.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: ProvisioningRequestConfig
    listKind: ProvisioningRequestConfigList
    plural: provisioningrequestconfigs
    shortNames:
    - prc
    singular: provisioningrequestconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          How an AdmissionCheck makes ProvisioningRequests, and what it does with their
          results.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              managedResources:
                description: >-
                  Nodes are requested only for the pod sets that use one of these resources. An
                  empty list stands for all.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  maxLength: 255
                  type: string
                description: The parameters of each request. Their meaning depends on the class.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: Which pod sets count as one in a request. By default none do.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: What is added to the pods so that they go to the nodes that were provided.
                properties:
                  nodeSelector:
                    items:
                      properties:
                        key:
                          description: The node label to select by.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        valueFromProvisioningClassDetail:
                          description: >-
                            The entry of the request's status.provisioningClassDetails that holds the
                            label's value.
                          maxLength: 32768
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                    x-kubernetes-list-map-keys:
                    - key
                    x-kubernetes-list-type: map
                type: object
              provisioningClassName:
                description: >-
                  The autoscaler's way of providing the nodes, such as
                  check-capacity.autoscaling.x-k8s.io.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              retryStrategy:
                default:
                  backoffBaseSeconds: 60
                  backoffLimitCount: 3
                  backoffMaxSeconds: 1800
                description: >-
                  How often a failed request is made again, and how long the Workload stays out
                  of its queue in between.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    description: The delay before the first retry. It doubles with each further one.
                    format: int32
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: The number of retries. After that a failure deactivates the Workload.
                    format: int32
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    description: The longest delay.
                    format: int32
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          How an AdmissionCheck makes ProvisioningRequests, and what it does with their
          results.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              managedResources:
                description: >-
                  Nodes are requested only for the pod sets that use one of these resources. An
                  empty list stands for all.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  maxLength: 255
                  type: string
                description: The parameters of each request. Their meaning depends on the class.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: Which pod sets count as one in a request. By default none do.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: What is added to the pods so that they go to the nodes that were provided.
                properties:
                  nodeSelector:
                    items:
                      properties:
                        key:
                          description: The node label to select by.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        valueFromProvisioningClassDetail:
                          description: >-
                            The entry of the request's status.provisioningClassDetails that holds the
                            label's value.
                          maxLength: 32768
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                type: object
              provisioningClassName:
                description: >-
                  The autoscaler's way of providing the nodes, such as
                  check-capacity.autoscaling.x-k8s.io.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              retryStrategy:
                default:
                  backoffBaseSeconds: 60
                  backoffLimitCount: 3
                  backoffMaxSeconds: 1800
                description: >-
                  How often a failed request is made again, and how long the Workload stays out
                  of its queue in between.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    description: The delay before the first retry. It doubles with each further one.
                    format: int32
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: The number of retries. After that a failure deactivates the Workload.
                    format: int32
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    description: The longest delay.
                    format: int32
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
        type: object
    served: true
    storage: false
    subresources: {}
