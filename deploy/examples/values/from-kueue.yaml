# Chart values for taking a cluster over from Kueue. See docs/from-kueue.md.
crds: {kueue: false}
eviction: {enabled: false}
quota:
  # Replace this with your Kueue's Configuration, without its apiVersion and kind.
  config:
    waitForPodsReady: {timeout: 30m}
    # Only the kinds in this list are queued. These are the ones that Kueue is installed with.
    integrations:
      frameworks:
        - batch/job
        - jobset.x-k8s.io/jobset
        - kubeflow.org/mpijob
        - trainer.kubeflow.org/trainjob
        - ray.io/rayjob
        - ray.io/raycluster
        - ray.io/rayservice
        - workload.codeflare.dev/appwrapper
        - pod
        - deployment
        - statefulset
        - leaderworkerset.x-k8s.io/leaderworkerset
