# A Job for the LocalQueue `main` of queues.yaml. berth-quota keeps it suspended until there is quota for it.
# It has a generated name, so submit it with `kubectl create -f`.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: train-
  namespace: team
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      # Only the simulated nodes of `cargo xtask up` read these annotations.
      annotations:
        testbed.berth.dev/run: succeed
        testbed.berth.dev/run-seconds: "20"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "20"]
          resources:
            requests:
              cpu: "2"
