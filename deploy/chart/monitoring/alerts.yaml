groups:
  - name: berth
    rules:
      - alert: BerthNoLeader
        expr: >-
          max by (controller) (max_over_time(berth_build_info[1h]))
          unless max by (controller) (berth_build_info and on (instance) (berth_leader == 1))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.controller }} leads.
          runbook: docs/alerts.md#berthnoleader
      - alert: BerthWritesFailing
        expr: >-
          sum by (controller) (
            rate(berth_api_requests_total{verb!~"get|list|watch", code!~"2..|404|409"}[5m])
            * on (instance) group_left (controller) berth_build_info
          ) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes of {{ $labels.controller }} keep failing.
          runbook: docs/alerts.md#berthwritesfailing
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
          sum by (reason) (berth_ttl_held_objects{reason=~"DeletionStuck|DeletionRefused|PolicyUnreadable|NotListed|ClockSkew"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects that are due cannot be deleted: {{ $labels.reason }}."
          runbook: docs/alerts.md#berthcleanupstuck
      - alert: BerthEvictionHeldTooLong
        expr: max by (reason) (berth_eviction_oldest_task_age_seconds{reason!="AwaitingConfirmation"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An eviction has waited over 30 minutes: {{ $labels.reason }}."
          runbook: docs/alerts.md#berthevictionheldtoolong
      - alert: BerthEvictedWithoutReplacement
        expr: sum(increase(berth_eviction_expired_without_replacement_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A copy was evicted while nothing had replaced it.
          runbook: docs/alerts.md#berthevictedwithoutreplacement
      - alert: BerthQueueAdmitsNothing
        expr: >-
          sum by (cluster_queue) (kueue_pending_workloads) > 0
          unless sum by (cluster_queue) (kueue_reserving_active_workloads) > 0
          unless sum by (cluster_queue) (increase(kueue_admitted_workloads_total[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The ClusterQueue {{ $labels.cluster_queue }} has work waiting, and runs none.
          runbook: docs/alerts.md#berthqueueadmitsnothing
      - alert: BerthBudgetRunningOut
        expr: max by (budget) (berth_quota_budget_used_seconds) > 0.9 * max by (budget) (berth_quota_budget_seconds)
        labels: {severity: warning}
        annotations:
          summary: The Budget {{ $labels.budget }} has less than a tenth left.
          runbook: docs/alerts.md#berthbudgetrunningout
      - alert: BerthQuotaDrift
        expr: max by (reason) (berth_quota_drifts) > 0
        labels: {severity: warning}
        annotations:
          summary: "Kueue's books differ from a recount: {{ $labels.reason }}."
          runbook: docs/alerts.md#berthquotadrift
