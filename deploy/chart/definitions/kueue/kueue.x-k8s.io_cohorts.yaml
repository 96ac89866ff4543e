# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: cohorts.kueue.x-k8s.io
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
    kind: Cohort
    listKind: CohortList
    plural: cohorts
    shortNames:
    - co
    singular: cohort
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parentName
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A group of ClusterQueues and Cohorts that lend quota to each other. A cohort
          exists as soon as a queue names it, even without this object.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              fairSharing:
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
              parentName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: Quota that the cohort has besides that of its members.
                items:
                  description: Resources that one pod set always gets from the same flavor.
                  properties:
                    coveredResources:
                      items:
                        maxLength: 317
                        pattern: >-
                          ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors of this group, in the order in which they are tried.
                      items:
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed beyond the nominal quota. If left out, there is
                                    no limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most of the nominal quota that others may borrow. If left out, there is no
                                    limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  maxLength: 317
                                  pattern: >-
                                    ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                nominalQuota:
                                  description: The quota that this queue or cohort owns.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: each flavor must list the coveredResources, in their order
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.map(quota, quota.name) ==
                      self.coveredResources)
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: a resource may be covered by only one group
                  rule: >-
                    self.all(group, self.exists_one(other, sets.intersects(group.coveredResources,
                    other.coveredResources)))
                - message: a flavor may be in only one group
                  rule: >-
                    self.all(group, self.exists_one(other,
                    sets.intersects(group.flavors.map(flavor, flavor.name), other.flavors.map(flavor, flavor.name))))
            type: object
            x-kubernetes-validations:
            - message: borrowingLimit and lendingLimit need parentName
              rule: >-
                has(self.parentName) || !has(self.resourceGroups) ||
                self.resourceGroups.all(group, group.flavors.all(flavor, flavor.resources.all(quota,
                !has(quota.borrowingLimit) && !has(quota.lendingLimit))))
          status:
            properties:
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.parentName
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A group of ClusterQueues and Cohorts that lend quota to each other. A cohort
          exists as soon as a queue names it, even without this object.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              fairSharing:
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
              parentName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: Quota that the cohort has besides that of its members.
                items:
                  description: Resources that one pod set always gets from the same flavor.
                  properties:
                    coveredResources:
                      items:
                        maxLength: 317
                        pattern: >-
                          ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors of this group, in the order in which they are tried.
                      items:
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed beyond the nominal quota. If left out, there is
                                    no limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most of the nominal quota that others may borrow. If left out, there is no
                                    limit.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  maxLength: 317
                                  pattern: >-
                                    ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                nominalQuota:
                                  description: The quota that this queue or cohort owns.
                                  maxLength: 32
                                  minimum: 0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: each flavor must list the coveredResources, in their order
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.map(quota, quota.name) ==
                      self.coveredResources)
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: a resource may be covered by only one group
                  rule: >-
                    self.all(group, self.exists_one(other, sets.intersects(group.coveredResources,
                    other.coveredResources)))
                - message: a flavor may be in only one group
                  rule: >-
                    self.all(group, self.exists_one(other,
                    sets.intersects(group.flavors.map(flavor, flavor.name), other.flavors.map(flavor, flavor.name))))
            type: object
            x-kubernetes-validations:
            - message: borrowingLimit and lendingLimit need parentName
              rule: >-
                has(self.parentName) || !has(self.resourceGroups) ||
                self.resourceGroups.all(group, group.flavors.all(flavor, flavor.resources.all(quota,
                !has(quota.borrowingLimit) && !has(quota.lendingLimit))))
          status:
            properties:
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
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
