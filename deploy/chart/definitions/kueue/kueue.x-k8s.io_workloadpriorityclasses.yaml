# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: workloadpriorityclasses.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: WorkloadPriorityClass
    listKind: WorkloadPriorityClassList
    plural: workloadpriorityclasses
    shortNames:
    - wpc
    singular: workloadpriorityclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A named priority for queueing and preemption, independent of the pods' own
          priority.
        properties:
          apiVersion:
            type: string
          description:
            type: string
          kind:
            type: string
          metadata:
            type: object
          value:
            description: The priority. Workloads with a higher value are admitted first.
            format: int32
            type: integer
        required:
        - value
        type: object
    served: true
    storage: true
    subresources: {}
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A named priority for queueing and preemption, independent of the pods' own
          priority.
        properties:
          apiVersion:
            type: string
          description:
            type: string
          kind:
            type: string
          metadata:
            type: object
          value:
            description: The priority. Workloads with a higher value are admitted first.
            format: int32
            type: integer
        required:
        - value
        type: object
    served: true
    storage: false
    subresources: {}
