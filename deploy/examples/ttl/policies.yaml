# A default for every kind that berth knows, except Pods. It deletes nothing until you remove dryRun,
# so first see in `kubectl get cleanuppolicies` how many objects are due.
apiVersion: berth.dev/v1alpha1
kind: CleanupPolicy
metadata:
  name: default
spec:
  afterSucceeded: 1d
  afterFailed: 1w
  dryRun: true
---
# Keeps the last 3 successful and 5 failed runs of each Tekton pipeline, however old they are, and deletes the others.
apiVersion: berth.dev/v1alpha1
kind: CleanupPolicy
metadata:
  name: pipelines
spec:
  kinds:
    - {group: tekton.dev, kind: PipelineRun}
  historyLimit: {succeeded: 3, failed: 5, groupBy: [tekton.dev/pipeline]}
  priority: 10
---
# Cleans up a kind that berth does not know. `lifecycle` says how to tell that a Backup has finished.
# To give berth the rights to this kind, also add backups.example.com to the chart's ttl.kinds.
apiVersion: berth.dev/v1alpha1
kind: CleanupPolicy
metadata:
  name: backups
spec:
  kinds:
    - group: example.com
      kind: Backup
      lifecycle:
        succeeded: [{field: .status.phase, values: [Stored]}]
        failed: [{condition: Healthy, status: "False"}]
        finishedAt: .status.endTime
  afterSucceeded: 2w
  afterFailed: 2w
