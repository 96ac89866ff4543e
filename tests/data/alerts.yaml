# Tests of the alerts, for `promtool test rules`. Each alert is seen both firing and not firing.
#
# `pods` and `monitor` are two jobs that scrape the same pods.
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
group_eval_order: [berth-settings, berth, berth-ttl, berth-eviction, berth-quota, berth-webhook]
tests:
  - name: A controller without a leader fires until it has one, unless it is switched off
    interval: 1m
    input_series:
      # berth-ttl runs, and leads only after 200 minutes.
      - {series: 'berth_build_info{job="pods", instance="a", controller="berth-ttl"}', values: 1+0x210}
      - {series: 'berth_leader{job="pods", instance="a"}', values: 0+0x200 1+0x9}
      # berth-eviction leads throughout.
      - {series: 'berth_build_info{job="pods", instance="b", controller="berth-eviction"}', values: 1+0x210}
      - {series: 'berth_build_info{job="monitor", instance="b", controller="berth-eviction"}', values: 1+0x210}
      - {series: 'berth_leader{job="pods", instance="b"}', values: 1+0x210}
      - {series: 'berth_leader{job="monitor", instance="b"}', values: 1+0x210}
      # berth-quota is gone for 200 minutes.
      - {series: 'berth_build_info{job="pods", instance="c", controller="berth-quota"}', values: 1 1 stale _x200 1+0x7}
      - {series: 'berth_leader{job="pods", instance="c"}', values: 1 1 stale _x200 1+0x7}
      # berth-job is not enabled, and has been removed.
      - {series: 'berth_build_info{job="pods", instance="d", controller="berth-job"}', values: 1 1 stale}
      - {series: 'berth_leader{job="pods", instance="d"}', values: 1 1 stale}
    promql_expr_test:
      - expr: &leaderless count by (controller) (ALERTS{alertname="BerthNoLeader", alertstate="firing"})
        eval_time: 10m
        exp_samples: &both [{labels: '{controller="berth-ttl"}', value: 1}, {labels: '{controller="berth-quota"}', value: 1}]
      - {expr: *leaderless, eval_time: 200m, exp_samples: *both}
      - {expr: ALERTS, eval_time: 210m, exp_samples: []}

  - name: Failing writes are counted once, however often a pod is scraped
    interval: 1m
    input_series:
      - {series: 'berth_build_info{job="pods", instance="a", controller="berth-ttl"}', values: 1+0x20}
      - {series: 'berth_build_info{job="monitor", instance="a", controller="berth-ttl"}', values: 1+0x20}
      - {series: 'berth_api_requests_total{job="pods", instance="a", verb="patch", code="409"}', values: 0+600x20}
      - {series: 'berth_api_requests_total{job="pods", instance="a", verb="list", code="403"}', values: 0+600x20}
      # This would pass the threshold if it were counted twice.
      - {series: 'berth_api_requests_total{job="pods", instance="a", verb="delete", code="500"}', values: 0+1x20}
      - {series: 'berth_api_requests_total{job="monitor", instance="a", verb="delete", code="500"}', values: 0+1x20}
      - {series: 'berth_build_info{job="pods", instance="b", controller="berth-job"}', values: 1+0x20}
      - {series: 'berth_build_info{job="monitor", instance="b", controller="berth-job"}', values: 1+0x20}
      - {series: 'berth_api_requests_total{job="pods", instance="b", verb="create", code="403"}', values: 0+2x20}
      - {series: 'berth_api_requests_total{job="monitor", instance="b", verb="create", code="403"}', values: 0+2x20}
    promql_expr_test:
      - expr: count by (controller, alertstate) (ALERTS{alertname="BerthWritesFailing"})
        eval_time: 20m
        exp_samples: [{labels: '{controller="berth-job", alertstate="firing"}', value: 1}]

  - name: Clean-up is late or stuck
    interval: 1m
    input_series:
      - {series: 'berth_ttl_lateness_seconds_bucket{le="656.1"}', values: 0+1x40 40+100x30}
      - {series: 'berth_ttl_lateness_seconds_bucket{le="0.1"}', values: 0+1x40 40+100x30}
      - {series: 'berth_ttl_lateness_seconds_bucket{le="1968.3"}', values: 0+9x40 360+100x30}
      - {series: 'berth_ttl_lateness_seconds_bucket{le="+Inf"}', values: 0+9x40 360+100x30}
      - {series: 'berth_ttl_held_objects{job="pods", kind="Job", reason="DeletionStuck"}', values: 1+0x40 stale}
      - {series: 'berth_ttl_held_objects{job="monitor", kind="Job", reason="DeletionStuck"}', values: 1+0x40 stale}
      - {series: 'berth_ttl_held_objects{job="pods", kind="JobSet", reason="DeletionStuck"}', values: 2+0x40 stale}
      - {series: 'berth_ttl_held_objects{job="pods", kind="Job", reason="GitOpsManaged"}', values: 5+0x70}
    alert_rule_test:
      - alertname: BerthCleanupStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, reason: DeletionStuck}
            exp_annotations: {summary: "3 objects that are due cannot be deleted: DeletionStuck.", runbook: "docs/alerts.md#berthcleanupstuck"}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="BerthCleanupLate", alertstate="firing"})', eval_time: 40m, exp_samples: &one [{labels: '{}', value: 1}]}
      - {expr: &others 'ALERTS{alertname!="BerthNoLeader"}', eval_time: 70m, exp_samples: []}

  - name: An eviction is held, or goes ahead without a replacement
    interval: 1m
    input_series:
      - {series: 'berth_eviction_oldest_task_age_seconds{job="pods", reason="HeldWithoutReplacement"}', values: 0+60x40}
      - {series: 'berth_eviction_oldest_task_age_seconds{job="monitor", reason="HeldWithoutReplacement"}', values: 0+60x40}
      - {series: 'berth_eviction_oldest_task_age_seconds{job="pods", reason="AwaitingConfirmation"}', values: 9000+60x40}
      - {series: 'berth_eviction_expired_without_replacement_total{job="pods"}', values: 0+0x30 1+0x10}
      - {series: 'berth_eviction_expired_without_replacement_total{job="monitor"}', values: 0+0x30 1+0x10}
    promql_expr_test:
      - {expr: *others, eval_time: 25m, exp_samples: []}
      - expr: &firing count without (alertstate, severity) (ALERTS{alertname!="BerthNoLeader", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="BerthEvictionHeldTooLong", reason="HeldWithoutReplacement"}', value: 1}
          - {labels: '{alertname="BerthEvictedWithoutReplacement"}', value: 1}

  - name: A queue admits nothing, across a change of leader
    interval: 1m
    input_series:
      - {series: 'kueue_pending_workloads{instance="a", cluster_queue="stuck"}', values: 3+0x19 stale}
      - {series: 'kueue_pending_workloads{instance="b", cluster_queue="stuck"}', values: _x21 3+0x19}
      - {series: 'kueue_reserving_active_workloads{cluster_queue="stuck"}', values: 0+0x40}
      - {series: 'kueue_pending_workloads{cluster_queue="full"}', values: 3+0x40}
      - {series: 'kueue_reserving_active_workloads{cluster_queue="full"}', values: 1+0x40}
      - {series: 'kueue_pending_workloads{cluster_queue="brisk"}', values: 3+0x40}
      - {series: 'kueue_admitted_workloads_total{cluster_queue="brisk"}', values: 0+1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="BerthQueueAdmitsNothing", cluster_queue="stuck"}', value: 1}]}

  - name: A Workload waits too long, under its own namespace whatever the scrape calls that
    interval: 1m
    input_series:
      - {series: 'berth_quota_local_queue_waiting_since_timestamp_seconds{job="monitor", cluster_queue="q", namespace="team", name="slow"}', values: 0+0x370 stale}
      - {series: 'berth_quota_local_queue_waiting_since_timestamp_seconds{job="pods", cluster_queue="q", namespace="berth-system", exported_namespace="team", name="slow"}', values: 0+0x370 stale}
      # This queue is never empty, but it moves.
      - {series: 'berth_quota_local_queue_waiting_since_timestamp_seconds{job="monitor", cluster_queue="q", namespace="team", name="busy"}', values: 0+60x380}
      - {series: 'berth_quota_without_queue_waiting_since_timestamp_seconds{instance="leader"}', values: 0+0x370 Inf Inf Inf Inf Inf}
      - {series: 'berth_quota_without_queue_waiting_since_timestamp_seconds{instance="standby"}', values: Inf+0x380}
    alert_rule_test:
      - alertname: BerthWorkloadWaitingTooLong
        eval_time: 370m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_queue: q, namespace: team, name: slow}
            exp_annotations: {summary: A Workload has waited for 6h 10m 0s in the LocalQueue team/slow., runbook: "docs/alerts.md#berthworkloadwaitingtoolong"}
          - exp_labels: {severity: warning, reason: LocalQueueNotFound}
            exp_annotations: {summary: "A Workload has waited for 6h 10m 0s, and its LocalQueue does not exist.", runbook: "docs/alerts.md#berthworkloadwaitingtoolong"}
    promql_expr_test:
      - {expr: *others, eval_time: 359m, exp_samples: []}
      - {expr: *others, eval_time: 375m, exp_samples: []}

  - name: The ledger is idle, keeps up, stalls across a change of leader, and catches up
    interval: 1m
    input_series:
      - {series: 'berth_quota_ledger_due_timestamp_seconds{instance="a"}', values: Inf+0x19 1260+60x19 2400+0x19 Inf+0x20}
      - {series: 'berth_quota_ledger_due_timestamp_seconds{instance="b"}', values: Inf+0x60 2400+0x8 4260+60x10}
    promql_expr_test:
      - {expr: *others, eval_time: 19m, exp_samples: []}
      - {expr: *others, eval_time: 49m, exp_samples: []}
      - {expr: *firing, eval_time: 58m, exp_samples: &stalled [{labels: '{alertname="BerthLedgerStalled"}', value: 1}]}
      - {expr: *firing, eval_time: 62m, exp_samples: *stalled}
      - {expr: *others, eval_time: 75m, exp_samples: []}

  - name: A Budget runs out, and Kueue drifts
    interval: 1m
    input_series:
      - {series: 'berth_quota_budget_seconds{job="pods", budget="tight"}', values: 10+0x10}
      - {series: 'berth_quota_budget_used_seconds{job="pods", budget="tight"}', values: 0+1x10}
      - {series: 'berth_quota_budget_used_seconds{job="monitor", budget="tight"}', values: 0+1x10}
      - {series: 'berth_quota_drifts{job="pods", reason="ChargeDrift"}', values: 0+0x9 1}
      - {series: 'berth_quota_drifts{job="monitor", reason="ChargeDrift"}', values: 0+0x9 1}
    promql_expr_test:
      - {expr: *others, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="BerthBudgetRunningOut", budget="tight"}', value: 1}
          - {labels: '{alertname="BerthQuotaDrift", reason="ChargeDrift"}', value: 1}

  - name: GPUs outside quota fire and cpu does not. From minute 20 on, the pods cannot be seen
    interval: 1m
    input_series:
      - {series: 'berth_quota_outside_requests{job="monitor", namespace="team", resource="nvidia.com/gpu"}', values: 8+0x19 stale}
      - {series: 'berth_quota_outside_requests{job="pods", namespace="berth-system", exported_namespace="team", resource="nvidia.com/gpu"}', values: 8+0x19 stale}
      - {series: 'berth_quota_outside_requests{job="monitor", namespace="shop", resource="cpu"}', values: 50+0x19 stale}
      - {series: 'berth_quota_outside_unknown{job="monitor"}', values: 0+0x19 1+0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="BerthWorkOutsideQuota", namespace="team", resource="nvidia.com/gpu"}', value: 1}]
      - {expr: *firing, eval_time: 36m, exp_samples: [{labels: '{alertname="BerthOutsideQuotaUnknown"}', value: 1}]}

  - name: The webhook fails from minute 20 on. Denials, one failure and another's webhook do not count
    interval: 1m
    input_series:
      - {series: 'berth_webhook_reviews_total{job="pods", result="denied"}', values: 0+9x40}
      - {series: 'berth_webhook_reviews_total{job="pods", result="failed"}', values: 0+0x4 1+0x14 2+1x20}
      - {series: 'berth_webhook_reviews_total{job="monitor", result="failed"}', values: 0+0x4 1+0x14 2+1x20}
      - {series: 'apiserver_admission_webhook_rejection_count{name="new-jobs.quota.berth.dev", error_type="no_error"}', values: 0+9x40}
      - {series: 'apiserver_admission_webhook_rejection_count{name="policy.example.com", error_type="calling_webhook_error"}', values: 0+9x40}
      - {series: 'apiserver_admission_webhook_rejection_count{name="new-jobs.quota.berth.dev", error_type="calling_webhook_error"}', values: _x20 1+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 16m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="BerthWebhookFailing", reason="ReviewFailed"}', value: 1}
          - {labels: '{alertname="BerthWebhookFailing", reason="Unreachable"}', value: 1}
