# Written by `cargo xtask codegen`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/part-of: berth
  name: jobs.batch.volcano.sh
spec:
  group: batch.volcano.sh
  names:
    kind: Job
    listKind: JobList
    plural: jobs
    shortNames:
    - vcjob
    - vj
    singular: job
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state.phase
      name: Status
      type: string
    - jsonPath: .status.state.reason
      name: Reason
      type: string
    - jsonPath: .status.minAvailable
      name: MinAvailable
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A job whose tasks run their pods together, under lifecycle policies.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              maxRetry:
                default: 3
                description: The most runs of the job, so 3 allows two restarts.
                format: int32
                minimum: 0
                type: integer
              minAvailable:
                description: >-
                  The fewest pods with which the job counts as running. If left out, the sum over
                  its tasks.
                format: int32
                minimum: 0
                type: integer
              minSuccess:
                description: The number of succeeded pods at which the job is complete.
                format: int32
                minimum: 1
                type: integer
              networkTopology:
                properties:
                  highestTierAllowed:
                    format: int32
                    minimum: 0
                    type: integer
                  highestTierName:
                    type: string
                  mode:
                    default: hard
                    enum:
                    - hard
                    - soft
                    type: string
                type: object
              plugins:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: The plugins to use, each with its arguments.
                type: object
              policies:
                items:
                  properties:
                    action:
                      type: string
                    event:
                      type: string
                    events:
                      items:
                        type: string
                      type: array
                    exitCode:
                      format: int32
                      type: integer
                    timeout:
                      description: How long the action is delayed, such as 5m.
                      type: string
                  type: object
                type: array
              priorityClassName:
                type: string
              queue:
                default: default
                description: >-
                  The name of Volcano's Queue. Under berth's quota, the label
                  kueue.x-k8s.io/queue-name counts instead.
                type: string
              runningEstimate:
                description: An estimate of the running time, which the controller does not use.
                type: string
              schedulerName:
                type: string
              tasks:
                items:
                  properties:
                    dependsOn:
                      properties:
                        iteration:
                          description: Whether the task waits for all of the named tasks, or for any.
                          type: string
                        name:
                          items:
                            type: string
                          type: array
                      type: object
                    maxRetry:
                      description: The number of container restarts at which the event TaskFailed is raised.
                      format: int32
                      minimum: 0
                      type: integer
                    minAvailable:
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      type: string
                    partitionPolicy:
                      properties:
                        minPartitions:
                          format: int32
                          minimum: 0
                          type: integer
                        networkTopology:
                          properties:
                            highestTierAllowed:
                              format: int32
                              minimum: 0
                              type: integer
                            highestTierName:
                              type: string
                            mode:
                              default: hard
                              enum:
                              - hard
                              - soft
                              type: string
                          type: object
                        partitionSize:
                          format: int32
                          minimum: 0
                          type: integer
                        totalPartitions:
                          format: int32
                          minimum: 0
                          type: integer
                      type: object
                    policies:
                      items:
                        properties:
                          action:
                            type: string
                          event:
                            type: string
                          events:
                            items:
                              type: string
                            type: array
                          exitCode:
                            format: int32
                            type: integer
                          timeout:
                            description: How long the action is delayed, such as 5m.
                            type: string
                        type: object
                      type: array
                    replicas:
                      format: int32
                      minimum: 0
                      type: integer
                    template:
                      description: >-
                        A pod template, kept whole and unparsed, so that an invalid one does not make
                        the rest of its object unreadable.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    topologyPolicy:
                      type: string
                  type: object
                type: array
              ttlSecondsAfterFinished:
                format: int32
                minimum: 0
                type: integer
              volumes:
                items:
                  properties:
                    mountPath:
                      type: string
                    volumeClaim:
                      description: The spec of a PersistentVolumeClaim to create.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    volumeClaimName:
                      type: string
                  type: object
                type: array
            type: object
          status:
            properties:
              conditions:
                description: The phases that the job has been in, the newest last.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    status:
                      description: The phase that the job entered.
                      type: string
                  required:
                  - status
                  type: object
                type: array
              controlledResources:
                additionalProperties:
                  type: string
                type: object
              failed:
                format: int32
                minimum: 0
                type: integer
              minAvailable:
                format: int32
                minimum: 0
                type: integer
              pending:
                format: int32
                minimum: 0
                type: integer
              retryCount:
                format: int32
                minimum: 0
                type: integer
              running:
                format: int32
                minimum: 0
                type: integer
              runningDuration:
                type: string
              state:
                properties:
                  lastTransitionTime:
                    format: date-time
                    type: string
                  message:
                    type: string
                  phase:
                    type: string
                  reason:
                    type: string
                type: object
              succeeded:
                format: int32
                minimum: 0
                type: integer
              taskStatusCount:
                additionalProperties:
                  properties:
                    phase:
                      additionalProperties:
                        format: int32
                        minimum: 0
                        type: integer
                      description: The number of the task's pods in each phase.
                      type: object
                  type: object
                type: object
              terminating:
                format: int32
                minimum: 0
                type: integer
              unknown:
                format: int32
                minimum: 0
                type: integer
              version:
                description: The job's version, which rises whenever all of its pods are stopped.
                format: int32
                minimum: 0
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
