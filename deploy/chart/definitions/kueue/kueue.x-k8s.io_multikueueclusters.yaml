# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: multikueueclusters.kueue.x-k8s.io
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
    kind: MultiKueueCluster
    listKind: MultiKueueClusterList
    plural: multikueueclusters
    shortNames:
    - mkc
    singular: multikueuecluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Connected
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          How to reach one worker cluster. berth is no MultiKueue manager, and does not
          read it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusterSource:
                description: Where the cluster's address and credentials come from.
                properties:
                  clusterProfileRef:
                    properties:
                      name:
                        maxLength: 256
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  kubeConfig:
                    properties:
                      location:
                        description: The name of a Secret in the manager's namespace, or a path in its container.
                        maxLength: 256
                        minLength: 1
                        type: string
                      locationType:
                        default: Secret
                        enum:
                        - Secret
                        - Path
                        type: string
                    required:
                    - location
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set either kubeConfig or clusterProfileRef
                  rule: has(self.kubeConfig) != has(self.clusterProfileRef)
            required:
            - clusterSource
            type: object
          status:
            properties:
              conditions:
                description: A manager sets the condition Active while it is connected.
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Connected
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          How to reach one worker cluster. berth is no MultiKueue manager, and does not
          read it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where the cluster's address and credentials come from.
            properties:
              clusterProfileRef:
                properties:
                  name:
                    maxLength: 256
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              kubeConfig:
                properties:
                  location:
                    description: The name of a Secret in the manager's namespace, or a path in its container.
                    maxLength: 256
                    minLength: 1
                    type: string
                  locationType:
                    default: Secret
                    enum:
                    - Secret
                    - Path
                    type: string
                required:
                - location
                type: object
            type: object
            x-kubernetes-validations:
            - message: set either kubeConfig or clusterProfileRef
              rule: has(self.kubeConfig) != has(self.clusterProfileRef)
          status:
            properties:
              conditions:
                description: A manager sets the condition Active while it is connected.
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
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
