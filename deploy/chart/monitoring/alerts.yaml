# berth's alerts, as a Prometheus rule file. docs/alerts.md has a runbook for each.
#
# The rules give the same result when a pod is scraped by two jobs. Only a leader reports on objects, so the rules look
# back over 2 minutes or more, and a change of leader neither clears an alert nor restarts its `for`.
groups:
  # Without Helm, edit this group to match your installation. The chart writes it from its values.
  - name: berth-settings
    rules:
      # One rule for each controller that is meant to run.
      - {record: "berth:controller_enabled", expr: vector(1), labels: {controller: berth-ttl}}
      - {record: "berth:controller_enabled", expr: vector(1), labels: {controller: berth-eviction}}
      - {record: "berth:controller_enabled", expr: vector(1), labels: {controller: berth-quota}}
      # - {record: "berth:controller_enabled", expr: vector(1), labels: {controller: berth-job}}
      # How long a Workload may wait before BerthWorkloadWaitingTooLong fires.
      - {record: "berth:max_wait_seconds", expr: vector(360 * 60)}

  - name: berth
    rules:
      - alert: BerthNoLeader
        expr: >-
          max by (controller) (berth:controller_enabled or berth_build_info)
          unless max by (controller) (berth_build_info and on (job, instance) (berth_leader == 1))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.controller }} leads.
          runbook: docs/alerts.md#berthnoleader
      - alert: BerthWritesFailing
        expr: >-
          max by (controller) (sum by (controller, job) (
            rate(berth_api_requests_total{verb!~"get|list|watch", code!~"2..|404|409"}[5m])
            * on (job, instance) group_left (controller) max by (job, instance, controller) (berth_build_info)
          )) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes of {{ $labels.controller }} keep failing.
          runbook: docs/alerts.md#berthwritesfailing

  - name: berth-ttl
    rules:
      - alert: BerthCleanupLate
        expr: >-
          histogram_quantile(0.9, sum by (le) (rate(berth_ttl_lateness_seconds_bucket[10m]))) > 600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Finished work is deleted over 10 minutes late.
          runbook: docs/alerts.md#berthcleanuplate
      - alert: BerthCleanupStuck
        expr: >-
          sum by (reason) (max by (group, kind, reason) (max_over_time(
            berth_ttl_held_objects{reason=~"DeletionStuck|DeletionRefused|PolicyUnreadable|NotListed|ClockSkew"}[2m]
          ))) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects that are due cannot be deleted: {{ $labels.reason }}."
          runbook: docs/alerts.md#berthcleanupstuck

  - name: berth-eviction
    rules:
      - alert: BerthEvictionHeldTooLong
        expr: >-
          max by (reason) (max_over_time(berth_eviction_oldest_task_age_seconds{reason!="AwaitingConfirmation"}[2m])) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An eviction has waited over 30 minutes: {{ $labels.reason }}."
          runbook: docs/alerts.md#berthevictionheldtoolong
      - alert: BerthEvictedWithoutReplacement
        expr: max(increase(berth_eviction_expired_without_replacement_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A copy was evicted while nothing had replaced it.
          runbook: docs/alerts.md#berthevictedwithoutreplacement

  - name: berth-quota
    rules:
      - alert: BerthQueueAdmitsNothing
        expr: >-
          max by (cluster_queue) (max_over_time(kueue_pending_workloads[2m])) > 0
          unless max by (cluster_queue) (max_over_time(kueue_reserving_active_workloads[2m])) > 0
          unless max by (cluster_queue) (increase(kueue_admitted_workloads_total[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The ClusterQueue {{ $labels.cluster_queue }} has work waiting, and runs none.
          runbook: docs/alerts.md#berthqueueadmitsnothing
      # A scrape without honor_labels renames the LocalQueue's namespace to exported_namespace.
      - alert: BerthWorkloadWaitingTooLong
        expr: >-
          time() - min by (cluster_queue, namespace, name) (label_replace(
            min_over_time(berth_quota_local_queue_waiting_since_timestamp_seconds[2m]),
            "namespace", "$1", "exported_namespace", "(.+)"
          )) > scalar(max(berth:max_wait_seconds))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A Workload has waited for {{ $value | humanizeDuration }}
            in the LocalQueue {{ $labels.namespace }}/{{ $labels.name }}.
          runbook: docs/alerts.md#berthworkloadwaitingtoolong
      - alert: BerthWorkloadWaitingTooLong
        expr: >-
          time() - min(min_over_time(berth_quota_without_queue_waiting_since_timestamp_seconds[2m]))
          > scalar(max(berth:max_wait_seconds))
        for: 5m
        labels: {severity: warning, reason: LocalQueueNotFound}
        annotations:
          summary: A Workload has waited for {{ $value | humanizeDuration }}, and its LocalQueue does not exist.
          runbook: docs/alerts.md#berthworkloadwaitingtoolong
      - alert: BerthLedgerStalled
        expr: time() - min(min_over_time(berth_quota_ledger_due_timestamp_seconds[3m])) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A write of the usage ledger is overdue by {{ $value | humanizeDuration }}.
          runbook: docs/alerts.md#berthledgerstalled
      - alert: BerthBudgetRunningOut
        expr: >-
          max by (budget) (max_over_time(berth_quota_budget_used_seconds[2m]))
          > 0.9 * max by (budget) (max_over_time(berth_quota_budget_seconds[2m]))
        labels: {severity: warning}
        annotations:
          summary: The Budget {{ $labels.budget }} has less than a tenth left.
          runbook: docs/alerts.md#berthbudgetrunningout
      - alert: BerthQuotaDrift
        expr: max by (reason) (max_over_time(berth_quota_drifts[2m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "What Kueue has stored differs from berth's recount: {{ $labels.reason }}."
          runbook: docs/alerts.md#berthquotadrift
      # Only extended resources, such as GPUs: most clusters run services whose cpu and memory are not meant to be queued.
      - alert: BerthWorkOutsideQuota
        expr: >-
          max by (namespace, resource) (label_replace(
            max_over_time(berth_quota_outside_requests{resource=~".+/.+"}[2m]),
            "namespace", "$1", "exported_namespace", "(.+)"
          )) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods in {{ $labels.namespace }} request {{ $value }} {{ $labels.resource }} outside quota.
          runbook: docs/alerts.md#berthworkoutsidequota
      - alert: BerthOutsideQuotaUnknown
        expr: max(max_over_time(berth_quota_outside_unknown[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: berth-quota cannot tell whether pods run outside quota.
          runbook: docs/alerts.md#berthoutsidequotaunknown

  - name: berth-webhook
    rules:
      - alert: BerthWebhookFailing
        expr: max(increase(berth_webhook_reviews_total{result="failed"}[5m])) > 0
        for: 10m
        labels: {severity: critical, reason: ReviewFailed}
        annotations:
          summary: berth's webhook is reached, but keeps failing to answer.
          runbook: docs/alerts.md#berthwebhookfailing
      # A call that reaches no replica shows only in the API server's own metrics.
      - alert: BerthWebhookFailing
        expr: >-
          max(increase(
            apiserver_admission_webhook_rejection_count{
              name=~".+[.]berth[.]dev", name!="visibility.quota.berth.dev", error_type="calling_webhook_error"
            }[5m]
          )) > 0
        for: 10m
        labels: {severity: critical, reason: Unreachable}
        annotations:
          summary: The API server cannot call berth's webhook, and refuses queued jobs.
          runbook: docs/alerts.md#berthwebhookfailing
