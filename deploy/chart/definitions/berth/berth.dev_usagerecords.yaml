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
        description: What the Workloads of one LocalQueue have held in one ClusterQueue.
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
                description: >-
                  The bookedThrough of this record's archive, by which the loss of that is
                  noticed.
                format: date-time
                type: string
              bookedThrough:
                description: The totals hold everything up to this time, and nothing after it.
                format: date-time
                type: string
              clusterQueue:
                type: string
              estimated:
                description: Times for which the totals may be wrong.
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
                description: A checksum of the reservations that were held at that time.
                type: string
              idle:
                description: "In the record named ledger: no quota is held, and all that was is booked."
                type: boolean
              incompleteSince:
                description: >-
                  Workloads may have got quota since this time that could be gone before they are
                  booked.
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
                    period:
                      description: A UTC day such as 2026-01-31, or a month such as 2026-01.
                      pattern: ^[0-9]{4}-[0-9]{2}(-[0-9]{2})?$
                      type: string
                    preemptedSeconds:
                      default: "0"
                      description: The part of that which went to runs that were then preempted.
                      pattern: ^[0-9]{1,28}(\.[0-9]{1,3})?$
                      type: string
                    resource:
                      type: string
                    seconds:
                      description: Units of the resource, times the seconds for which they were reserved.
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
