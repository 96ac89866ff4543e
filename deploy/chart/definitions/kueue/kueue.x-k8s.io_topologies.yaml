# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: topologies.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: Topology
    listKind: TopologyList
    plural: topologies
    shortNames:
    - topo
    singular: topology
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
          The levels of a data centre, such as block, rack and node, by which pods are
          placed.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              levels:
                description: The levels, from the widest to the narrowest.
                items:
                  properties:
                    nodeLabel:
                      description: The node label whose value names a node's domain at this level.
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
                - message: two levels have the same nodeLabel
                  rule: self.all(level, self.exists_one(other, other.nodeLabel == level.nodeLabel))
                - message: kubernetes.io/hostname can only be the last level
                  rule: >-
                    self.all(level, level.nodeLabel != 'kubernetes.io/hostname') || self[size(self)
                    - 1].nodeLabel == 'kubernetes.io/hostname'
            required:
            - levels
            type: object
        required:
        - spec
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
          The levels of a data centre, such as block, rack and node, by which pods are
          placed.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              levels:
                description: The levels, from the widest to the narrowest.
                items:
                  properties:
                    nodeLabel:
                      description: The node label whose value names a node's domain at this level.
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
                - message: two levels have the same nodeLabel
                  rule: self.all(level, self.exists_one(other, other.nodeLabel == level.nodeLabel))
                - message: kubernetes.io/hostname can only be the last level
                  rule: >-
                    self.all(level, level.nodeLabel != 'kubernetes.io/hostname') || self[size(self)
                    - 1].nodeLabel == 'kubernetes.io/hostname'
            required:
            - levels
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources: {}
