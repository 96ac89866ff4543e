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
        description: A policy that says when finished batch work is deleted.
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
                description: >-
                  How long to keep an object after it has failed, such as 90m, 7d or 2w. If left
                  out, there is no time limit.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90m, 1h30m, 7d or 2w; leave it out to keep for ever
                  rule: self.matches('^(0|([0-9]+[dw]|([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|ms|s|m|h))+)$')
              afterSucceeded:
                description: >-
                  How long to keep an object after it has succeeded, such as 90m, 7d or 2w. If
                  left out, there is no time limit.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90m, 1h30m, 7d or 2w; leave it out to keep for ever
                  rule: self.matches('^(0|([0-9]+[dw]|([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|ms|s|m|h))+)$')
              dryRun:
                description: Whether to only report what would be deleted.
                type: boolean
              historyLimit:
                description: >-
                  The most finished objects to keep, for each namespace and kind. The oldest are
                  deleted first.
                properties:
                  failed:
                    format: int32
                    minimum: 0
                    type: integer
                  groupBy:
                    description: >-
                      Label keys to group by. The limit applies separately to each combination of
                      their values.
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
                  Whether to also delete objects that a GitOps tool such as Argo CD or Flux
                  tracks. The tool may then run them again.
                type: boolean
              kinds:
                description: >-
                  The kinds that the policy covers. If left out, every kind that berth knows
                  except Pod.
                items:
                  properties:
                    group:
                      default: ""
                      description: The kind's API group, which is empty for Pod.
                      maxLength: 253
                      pattern: ^[-a-z0-9.]*$
                      type: string
                    kind:
                      maxLength: 63
                      pattern: ^[A-Z][A-Za-z0-9]*$
                      type: string
                    lifecycle:
                      description: How to tell that an object has finished, for a kind that berth does not know.
                      properties:
                        failed:
                          description: The signs of failure. Any one of them is enough, and failure outranks success.
                          items:
                            description: A test of either a condition or a field.
                            properties:
                              condition:
                                description: The type of a condition in .status.conditions.
                                type: string
                              field:
                                description: The path of a field, such as .status.phase.
                                maxLength: 253
                                pattern: ^[.](spec|status)([.][-A-Za-z0-9_]+)+$
                                type: string
                              status:
                                description: The status that the condition must have. If left out, True.
                                enum:
                                - "True"
                                - "False"
                                type: string
                              values:
                                description: The values of the field that match.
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
                            The path of the field with the finish time, such as .status.endTime. If left
                            out, the matching condition's lastTransitionTime.
                          maxLength: 253
                          pattern: ^[.](spec|status)([.][-A-Za-z0-9_]+)+$
                          type: string
                        succeeded:
                          description: The signs of success. Any one of them is enough.
                          items:
                            description: A test of either a condition or a field.
                            properties:
                              condition:
                                description: The type of a condition in .status.conditions.
                                type: string
                              field:
                                description: The path of a field, such as .status.phase.
                                maxLength: 253
                                pattern: ^[.](spec|status)([.][-A-Za-z0-9_]+)+$
                                type: string
                              status:
                                description: The status that the condition must have. If left out, True.
                                enum:
                                - "True"
                                - "False"
                                type: string
                              values:
                                description: The values of the field that match.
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
                      - message: finishedAt is needed when an entry tests a field, which gives no finish time
                        rule: >-
                          has(self.finishedAt) || !has(self.succeeded) || self.succeeded.all(it,
                          !has(it.field))
                      - message: finishedAt is needed when an entry tests a field, which gives no finish time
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
                  The namespaces that the policy covers. If left out, all except kube-system. An
                  empty selector includes kube-system.
                properties:
                  matchExpressions:
                    items:
                      description: One requirement of a label selector or node selector.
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
                  The policy's rank. Of the policies that select an object, the highest priority
                  wins, and in a tie the one that keeps the object longest.
                format: int32
                type: integer
              selector:
                description: The labels that an object must have. If left out, every object is selected.
                properties:
                  matchExpressions:
                    items:
                      description: One requirement of a label selector or node selector.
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
                description: The number of matched objects whose deletion has started but not ended.
                format: int32
                minimum: 0
                type: integer
              due:
                description: >-
                  The number of matched objects that are about to be deleted or, in a dry run,
                  would be.
                format: int32
                minimum: 0
                type: integer
              held:
                description: The number of matched objects that are kept for one of the reasons in holds.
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
                      description: "Whether berth can watch the kind: Watched, Missing, Forbidden, Failing, Ignored, Unknown or Conflicting."
                      type: string
                  required:
                  - group
                  - kind
                  - state
                  type: object
                type: array
              matched:
                description: The number of finished objects to which this policy applies.
                format: int32
                minimum: 0
                type: integer
              waiting:
                description: The number of matched objects that are not due yet.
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
