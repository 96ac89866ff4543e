# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: cleanuppolicies.berth.dev
spec:
  group: berth.dev
  names:
    kind: CleanupPolicy
    listKind: CleanupPolicyList
    plural: cleanuppolicies
    shortNames:
    - cleanup
    singular: cleanuppolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.afterSucceeded
      name: Succeeded
      type: string
    - jsonPath: .spec.afterFailed
      name: Failed
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: State
      type: string
    - jsonPath: .status.matched
      name: Matched
      type: integer
    - jsonPath: .status.due
      name: Due
      type: integer
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .status.deleted
      name: Deleted
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Says when finished batch work is deleted.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              afterFailed:
                description: The same for what has failed.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90m, 1h30m, 7d or 2w; leave it out to keep for ever
                  rule: self.matches('^(0|([0-9]+[dw]|([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|ms|s|m|h))+)$')
              afterSucceeded:
                description: >-
                  How long to keep what has succeeded, such as 90m, 7d or 2w. If left out, it is
                  kept.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90m, 1h30m, 7d or 2w; leave it out to keep for ever
                  rule: self.matches('^(0|([0-9]+[dw]|([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|ms|s|m|h))+)$')
              dryRun:
                description: Only reports what it would delete.
                type: boolean
              historyLimit:
                description: The most finished objects to keep in each namespace, of each kind.
                properties:
                  failed:
                    format: int32
                    minimum: 0
                    type: integer
                  groupBy:
                    description: Label keys. Each combination of their values is counted apart.
                    items:
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    maxItems: 8
                    type: array
                  succeeded:
                    format: int32
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: needs succeeded or failed
                  rule: has(self.succeeded) || has(self.failed)
              includeGitOpsManaged:
                description: >-
                  Also deletes what a GitOps tool such as Argo CD or Flux tracks, which it may
                  then run again.
                type: boolean
              kinds:
                description: If left out, every kind that berth knows but Pod.
                items:
                  properties:
                    group:
                      default: ""
                      description: Empty for Pod.
                      maxLength: 253
                      pattern: ^[-a-z0-9.]*$
                      type: string
                    kind:
                      maxLength: 63
                      pattern: ^[A-Z][A-Za-z0-9]*$
                      type: string
                    lifecycle:
                      description: How to read a kind that berth does not know.
                      properties:
                        failed:
                          description: Any of these means failure, which outranks success.
                          items:
                            description: Either a condition or a field.
                            properties:
                              condition:
                                description: A type in .status.conditions.
                                type: string
                              field:
                                description: A path such as .status.phase.
                                maxLength: 253
                                pattern: ^[.](spec|status)([.][-A-Za-z0-9_]+)+$
                                type: string
                              status:
                                description: The status that it must have. If left out, True.
                                enum:
                                - "True"
                                - "False"
                                type: string
                              values:
                                description: The field must have one of these.
                                items:
                                  type: string
                                maxItems: 16
                                type: array
                            type: object
                            x-kubernetes-validations:
                            - message: must have either a condition, or a field and its values
                              rule: "has(self.condition) ? !has(self.field) && !has(self.values) : has(self.field) && has(self.values) && size(self.values) > 0 && !has(self.status)"
                          maxItems: 16
                          type: array
                        finishedAt:
                          description: >-
                            The field with the finish time, such as .status.endTime. If left out, the
                            condition's lastTransitionTime.
                          maxLength: 253
                          pattern: ^[.](spec|status)([.][-A-Za-z0-9_]+)+$
                          type: string
                        succeeded:
                          description: Any of these means success.
                          items:
                            description: Either a condition or a field.
                            properties:
                              condition:
                                description: A type in .status.conditions.
                                type: string
                              field:
                                description: A path such as .status.phase.
                                maxLength: 253
                                pattern: ^[.](spec|status)([.][-A-Za-z0-9_]+)+$
                                type: string
                              status:
                                description: The status that it must have. If left out, True.
                                enum:
                                - "True"
                                - "False"
                                type: string
                              values:
                                description: The field must have one of these.
                                items:
                                  type: string
                                maxItems: 16
                                type: array
                            type: object
                            x-kubernetes-validations:
                            - message: must have either a condition, or a field and its values
                              rule: "has(self.condition) ? !has(self.field) && !has(self.values) : has(self.field) && has(self.values) && size(self.values) > 0 && !has(self.status)"
                          maxItems: 16
                          type: array
                        version:
                          description: The API version to read. If left out, the one that the server prefers.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: a field has no time of its own, so finishedAt is needed
                        rule: >-
                          has(self.finishedAt) || !has(self.succeeded) || self.succeeded.all(it,
                          !has(it.field))
                      - message: a field has no time of its own, so finishedAt is needed
                        rule: has(self.finishedAt) || !has(self.failed) || self.failed.all(it, !has(it.field))
                      - message: needs succeeded or failed
                        rule: has(self.succeeded) || has(self.failed)
                  required:
                  - kind
                  type: object
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - group
                - kind
                x-kubernetes-list-type: map
              namespaceSelector:
                description: >-
                  If left out, every namespace but kube-system. An empty selector selects that
                  too.
                properties:
                  matchExpressions:
                    items:
                      description: One test of a label or node selector.
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 1024
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              priority:
                description: >-
                  Of the policies that select an object, the highest wins; in a tie, the one that
                  keeps it longest.
                format: int32
                type: integer
              selector:
                description: Selects objects by their labels.
                properties:
                  matchExpressions:
                    items:
                      description: One test of a label or node selector.
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 1024
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
            type: object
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
              deleted:
                description: How many objects this policy has deleted.
                format: int64
                type: integer
              deleting:
                description: The ones that have been told to go, and have not yet.
                format: int32
                minimum: 0
                type: integer
              due:
                description: The ones that are about to be deleted. In a dry run, the ones that would be.
                format: int32
                minimum: 0
                type: integer
              held:
                description: The ones that are kept for one of the reasons in holds.
                format: int32
                minimum: 0
                type: integer
              holds:
                items:
                  properties:
                    count:
                      format: int32
                      minimum: 0
                      type: integer
                    reason:
                      type: string
                  required:
                  - reason
                  - count
                  type: object
                type: array
              kinds:
                items:
                  properties:
                    group:
                      type: string
                    kind:
                      type: string
                    state:
                      description: Watched, Missing, Forbidden, Failing, Ignored, Unknown or Conflicting.
                      type: string
                  required:
                  - group
                  - kind
                  - state
                  type: object
                type: array
              matched:
                description: Finished objects for which this policy wins.
                format: int32
                minimum: 0
                type: integer
              waiting:
                description: Of those, the ones whose time is not up.
                format: int32
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
