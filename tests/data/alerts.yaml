# For `promtool test rules`. In each, one series should fire and another should not.
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'berth_build_info{instance="a", controller="berth-ttl"}', values: 1+0x20}
      - {series: 'berth_leader{instance="a"}', values: 0+0x20}
      - {series: 'berth_build_info{instance="b", controller="berth-job"}', values: 1+0x20}
      - {series: 'berth_leader{instance="b"}', values: 1+0x20}
      - {series: 'berth_build_info{instance="c", controller="berth-quota"}', values: 1 1 stale}
      - {series: 'berth_leader{instance="c"}', values: 1 1 stale}
      - {series: 'berth_api_requests_total{instance="a", verb="patch", code="409"}', values: 0+600x20}
      - {series: 'berth_api_requests_total{instance="a", verb="list", code="403"}', values: 0+600x20}
      - {series: 'berth_api_requests_total{instance="b", verb="create", code="403"}', values: 0+2x20}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="BerthNoLeader", alertstate="firing", controller="berth-ttl", severity="critical"}', value: 1}
          - {labels: 'ALERTS{alertname="BerthNoLeader", alertstate="firing", controller="berth-quota", severity="critical"}', value: 1}
          - {labels: 'ALERTS{alertname="BerthWritesFailing", alertstate="firing", controller="berth-job", severity="warning"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'berth_ttl_lateness_seconds_bucket{le="656.1"}', values: 0+1x40 40+100x30}
      - {series: 'berth_ttl_lateness_seconds_bucket{le="0.1"}', values: 0+1x40 40+100x30}
      - {series: 'berth_ttl_lateness_seconds_bucket{le="1968.3"}', values: 0+9x40 360+100x30}
      - {series: 'berth_ttl_lateness_seconds_bucket{le="+Inf"}', values: 0+9x40 360+100x30}
      - {series: 'berth_ttl_held_objects{reason="DeletionStuck"}', values: 1+0x40 stale}
      - {series: 'berth_ttl_held_objects{reason="GitOpsManaged"}', values: 5+0x70}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - {labels: 'ALERTS{alertname="BerthCleanupLate", alertstate="firing", severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="BerthCleanupStuck", alertstate="firing", reason="DeletionStuck", severity="warning"}', value: 1}
      - {expr: ALERTS, eval_time: 70m, exp_samples: []}
  - interval: 1m
    input_series:
      - {series: 'berth_eviction_oldest_task_age_seconds{reason="HeldWithoutReplacement"}', values: 0+60x40}
      - {series: 'berth_eviction_oldest_task_age_seconds{reason="AwaitingConfirmation"}', values: 9000+60x40}
      - {series: 'berth_eviction_expired_without_replacement_total', values: 0+0x30 1+0x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - {labels: 'ALERTS{alertname="BerthEvictionHeldTooLong", alertstate="firing", reason="HeldWithoutReplacement", severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="BerthEvictedWithoutReplacement", alertstate="firing", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'kueue_pending_workloads{cluster_queue="stuck"}', values: 3+0x40}
      - {series: 'kueue_reserving_active_workloads{cluster_queue="stuck"}', values: 0+0x40}
      - {series: 'kueue_pending_workloads{cluster_queue="full"}', values: 3+0x40}
      - {series: 'kueue_reserving_active_workloads{cluster_queue="full"}', values: 1+0x40}
      - {series: 'kueue_pending_workloads{cluster_queue="brisk"}', values: 3+0x40}
      - {series: 'kueue_admitted_workloads_total{cluster_queue="brisk"}', values: 0+1x40}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 40m
        exp_samples:
          - {labels: 'ALERTS{alertname="BerthQueueAdmitsNothing", alertstate="firing", cluster_queue="stuck", severity="warning"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'berth_quota_budget_seconds{budget="tight"}', values: 10+0x10}
      - {series: 'berth_quota_budget_used_seconds{budget="tight"}', values: 0+1x10}
      - {series: 'berth_quota_drifts{reason="ChargeDrift"}', values: 0+0x9 1}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="BerthBudgetRunningOut", alertstate="firing", budget="tight", severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="BerthQuotaDrift", alertstate="firing", reason="ChargeDrift", severity="warning"}', value: 1}
