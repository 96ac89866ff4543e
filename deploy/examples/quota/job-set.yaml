# A JobSet of one driver and two workers, which are admitted together or not at all.
# It needs the queues of queues.yaml, and JobSet's controller.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  generateName: tune-
  namespace: team
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  replicatedJobs:
    - name: driver
      template: &job
        spec:
          template:
            spec:
              containers:
                - name: main
                  image: busybox
                  command: [sleep, "600"]
                  resources:
                    requests:
                      cpu: 500m
    - name: workers
      replicas: 2
      template: *job
