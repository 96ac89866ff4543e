# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: usagerecords.berth.dev
spec:
  group: berth.dev
  names:
    kind: UsageRecord
    listKind: UsageRecordList
    plural: usagerecords
    shortNames: []
    singular: usagerecord
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.localQueue
      name: LocalQueue
      type: string
    - jsonPath: .spec.bookedThrough
      name: Booked through
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The quota that the Workloads of one LocalQueue have held in one ClusterQueue,
          over time.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              archivedThrough:
                description: The bookedThrough of this record's archive, so that a lost archive is noticed.
                format: date-time
                type: string
              bookedThrough:
                description: >-
                  The time through which usage is booked. The totals include everything up to it,
                  and nothing after it.
                format: date-time
                type: string
              clusterQueue:
                type: string
              estimated:
                description: The intervals for which the totals are estimates.
                items:
                  properties:
                    from:
                      format: date-time
                      type: string
                    to:
                      format: date-time
                      type: string
                  required:
                  - from
                  - to
                  type: object
                type: array
              holders:
                description: A checksum of the reservations that were held at bookedThrough.
                type: string
              idle:
                description: >-
                  Whether no quota is held and all past usage is booked. It is set only in the
                  record named ledger.
                type: boolean
              incompleteSince:
                description: >-
                  The time from which usage may be incomplete, because Workloads that reserved
                  quota since then could be deleted before they are booked.
                format: date-time
                type: string
              localQueue:
                type: string
              namespace:
                type: string
              usage:
                items:
                  properties:
                    flavor:
                      type: string
                    labels:
                      additionalProperties:
                        properties:
                          preemptedSeconds:
                            additionalProperties:
                              pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                              type: string
                            description: The part of the line's preemptedSeconds for each value that has any.
                            type: object
                          seconds:
                            additionalProperties:
                              pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                              type: string
                            description: >-
                              The part of the line's seconds for each value of the label. Values beyond the
                              limit are joined as (other).
                            type: object
                        required:
                        - seconds
                        type: object
                      description: >-
                        The parts of the line that Workloads with a label have used, by the label's
                        key. The rest had no label.
                      type: object
                    period:
                      description: A UTC day such as 2026-01-31, or a month such as 2026-01.
                      pattern: ^[0-9]{4}-[0-9]{2}(-[0-9]{2})?$
                      type: string
                    preemptedSeconds:
                      default: "0"
                      description: The part of seconds that went to runs that were later preempted.
                      pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                      type: string
                    resource:
                      type: string
                    seconds:
                      description: Units of the resource, multiplied by the seconds for which they were reserved.
                      pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                      type: string
                  required:
                  - period
                  - flavor
                  - resource
                  - seconds
                  type: object
                type: array
            required:
            - bookedThrough
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
