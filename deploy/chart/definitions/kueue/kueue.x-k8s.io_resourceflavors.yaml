# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: resourceflavors.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: ResourceFlavor
    listKind: ResourceFlavorList
    plural: resourceflavors
    shortNames:
    - flavor
    - flavors
    - rf
    singular: resourceflavor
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
          One variety of node, such as a GPU model or spot capacity, that quota is
          counted in.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              nodeLabels:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                  type: string
                description: >-
                  Labels of this flavor's nodes. They are added to the node selector of admitted
                  pods.
                maxProperties: 8
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: every key must be a valid label key
                  rule: >-
                    self.all(key,
                    key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') &&
                    key.indexOf('/') <= 253)
              nodeTaints:
                description: Taints that a pod must tolerate to be given this flavor.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: two taints have the same key and effect
                  rule: >-
                    self.all(taint, self.exists_one(other, other.key == taint.key && other.effect
                    == taint.effect))
              tolerations:
                description: Tolerations that are added to admitted pods.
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
              topologyName:
                description: The Topology by which pods are placed on this flavor's nodes.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            type: object
            x-kubernetes-validations:
            - message: a flavor with a topologyName needs at least one entry in nodeLabels
              rule: "!has(self.topologyName) || (has(self.nodeLabels) && size(self.nodeLabels) > 0)"
            - message: >-
                once topologyName is set, it cannot change, and nor can nodeLabels or
                tolerations
              rule: "!has(oldSelf.topologyName) || ((self.?topologyName.hasValue() ? oldSelf.?topologyName.hasValue() && self.topologyName == oldSelf.topologyName : !oldSelf.?topologyName.hasValue()) && ((has(self.nodeLabels) && size(self.nodeLabels) > 0) ? (has(oldSelf.nodeLabels) && size(oldSelf.nodeLabels) > 0) && self.nodeLabels == oldSelf.nodeLabels : !(has(oldSelf.nodeLabels) && size(oldSelf.nodeLabels) > 0)) && ((has(self.tolerations) && size(self.tolerations) > 0) ? (has(oldSelf.tolerations) && size(oldSelf.tolerations) > 0) && self.tolerations == oldSelf.tolerations : !(has(oldSelf.tolerations) && size(oldSelf.tolerations) > 0)))"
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
          One variety of node, such as a GPU model or spot capacity, that quota is
          counted in.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              nodeLabels:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                  type: string
                description: >-
                  Labels of this flavor's nodes. They are added to the node selector of admitted
                  pods.
                maxProperties: 8
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: every key must be a valid label key
                  rule: >-
                    self.all(key,
                    key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') &&
                    key.indexOf('/') <= 253)
              nodeTaints:
                description: Taints that a pod must tolerate to be given this flavor.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: two taints have the same key and effect
                  rule: >-
                    self.all(taint, self.exists_one(other, other.key == taint.key && other.effect
                    == taint.effect))
              tolerations:
                description: Tolerations that are added to admitted pods.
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
              topologyName:
                description: The Topology by which pods are placed on this flavor's nodes.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            type: object
            x-kubernetes-validations:
            - message: a flavor with a topologyName needs at least one entry in nodeLabels
              rule: "!has(self.topologyName) || (has(self.nodeLabels) && size(self.nodeLabels) > 0)"
            - message: >-
                once topologyName is set, it cannot change, and nor can nodeLabels or
                tolerations
              rule: "!has(oldSelf.topologyName) || ((self.?topologyName.hasValue() ? oldSelf.?topologyName.hasValue() && self.topologyName == oldSelf.topologyName : !oldSelf.?topologyName.hasValue()) && ((has(self.nodeLabels) && size(self.nodeLabels) > 0) ? (has(oldSelf.nodeLabels) && size(oldSelf.nodeLabels) > 0) && self.nodeLabels == oldSelf.nodeLabels : !(has(oldSelf.nodeLabels) && size(oldSelf.nodeLabels) > 0)) && ((has(self.tolerations) && size(self.tolerations) > 0) ? (has(oldSelf.tolerations) && size(oldSelf.tolerations) > 0) && self.tolerations == oldSelf.tolerations : !(has(oldSelf.tolerations) && size(oldSelf.tolerations) > 0)))"
        type: object
    served: true
    storage: false
    subresources: {}
