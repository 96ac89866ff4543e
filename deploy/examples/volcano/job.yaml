# A Volcano Job of one master and two workers. It restarts when a pod fails, and completes when the master does.
# It needs job.enabled in the chart, and the queues of ../quota/queues.yaml.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: allreduce
  namespace: team
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  ttlSecondsAfterFinished: 3600
  plugins:
    pytorch: []
  policies:
    - {events: [PodFailed, PodEvicted], action: RestartJob}
  tasks:
    - name: master
      replicas: 1
      policies:
        - {event: TaskCompleted, action: CompleteJob}
      template:
        spec:
          restartPolicy: Never
          containers:
            - {name: main, image: "busybox:1.36.1", command: [sleep, "30"], resources: {requests: {cpu: "1"}}}
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - {name: main, image: "busybox:1.36.1", command: [sleep, "300"], resources: {requests: {cpu: "1"}}}
