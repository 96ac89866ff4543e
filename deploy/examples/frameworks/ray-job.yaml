# A RayJob for the LocalQueue `main` of ../quota/queues.yaml. It needs KubeRay.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  namespace: team
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  entrypoint: python -c "import ray; ray.init(); print(ray.cluster_resources())"
  shutdownAfterJobFinishes: true
  # The other modes have a submitter that requests memory, which that queue has no quota for.
  submissionMode: HTTPMode
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {}
      template: &pod
        spec:
          containers:
            - name: ray
              image: rayproject/ray
              resources:
                requests: {cpu: 500m}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template: *pod
