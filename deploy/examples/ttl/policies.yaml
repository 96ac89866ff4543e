# A default for every kind that berth knows. Look at its status, then take dryRun out.
apiVersion: berth.dev/v1alpha1
kind: CleanupPolicy
metadata:
  name: default
spec:
  afterSucceeded: 1d
  afterFailed: 1w
  dryRun: true
---
# The last few runs of each pipeline, however old.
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
# A kind that berth does not know. Add backups.example.com to the chart's ttl.kinds.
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
