# Tests of the dashboard's queries, for `promtool test rules`. Each `expr` is the title of a panel, which the end-to-end
# test replaces with that panel's first query.
#
# The pod `old` leads for 10 minutes, and then `new` does. Both are scraped twice: by the job `monitor`, and by the job
# `pods`, which has no honor_labels and so renames `namespace`. A standby keeps its counters.
tests:
  - interval: 1m
    input_series:
      - {series: 'berth_build_info{job="monitor", instance="old", controller="berth-quota"}', values: 1+0x200}
      - {series: 'berth_build_info{job="pods", instance="old", controller="berth-quota"}', values: 1+0x200}
      - {series: 'berth_build_info{job="monitor", instance="new", controller="berth-quota"}', values: 1+0x200}
      - {series: 'berth_build_info{job="pods", instance="new", controller="berth-quota"}', values: 1+0x200}
      - {series: 'berth_leader{job="monitor", instance="old"}', values: 1+0x9 0+0x190}
      - {series: 'berth_leader{job="pods", instance="old"}', values: 1+0x9 0+0x190}
      - {series: 'berth_leader{job="monitor", instance="new"}', values: 0+0x9 1+0x190}
      - {series: 'berth_leader{job="pods", instance="new"}', values: 0+0x9 1+0x190}
      - {series: 'berth_api_requests_total{job="monitor", instance="old", code="200"}', values: 0+60x200}
      - {series: 'berth_api_requests_total{job="pods", instance="old", code="200"}', values: 0+60x200}
      - {series: 'berth_api_requests_total{job="monitor", instance="new", code="200"}', values: 0+120x200}
      - {series: 'berth_api_requests_total{job="pods", instance="new", code="200"}', values: 0+120x200}

      # In minute 10, the last scrape of `old` and the first of `new` are both current.
      - {series: 'kueue_cluster_queue_resource_reservation{job="monitor", instance="old", cluster_queue="q", flavor="a100", resource="nvidia.com/gpu"}', values: 6+0x10 stale}
      - {series: 'kueue_cluster_queue_resource_reservation{job="pods", instance="old", cluster_queue="q", flavor="a100", resource="nvidia.com/gpu"}', values: 6+0x10 stale}
      - {series: 'kueue_cluster_queue_resource_reservation{job="monitor", instance="new", cluster_queue="q", flavor="a100", resource="nvidia.com/gpu"}', values: _x10 6+0x10}
      - {series: 'kueue_cluster_queue_resource_reservation{job="pods", instance="new", cluster_queue="q", flavor="a100", resource="nvidia.com/gpu"}', values: _x10 6+0x10}
      - {series: 'berth_quota_local_queue_resource_pending{job="monitor", instance="old", cluster_queue="q", namespace="team", name="main", resource="nvidia.com/gpu"}', values: 5+0x10 stale}
      - {series: 'berth_quota_local_queue_resource_pending{job="pods", instance="old", cluster_queue="q", namespace="berth-system", exported_namespace="team", name="main", resource="nvidia.com/gpu"}', values: 5+0x10 stale}
      - {series: 'berth_quota_local_queue_resource_pending{job="pods", instance="new", cluster_queue="q", namespace="berth-system", exported_namespace="team", name="main", resource="nvidia.com/gpu"}', values: _x10 5+0x10}

      # Each leader's counter first appears with its first preemptions.
      - {series: 'kueue_local_queue_evicted_workloads_total{job="monitor", instance="old", namespace="team", name="main", reason="Preempted"}', values: _x5 2+0x195}
      - {series: 'kueue_local_queue_evicted_workloads_total{job="pods", instance="old", namespace="berth-system", exported_namespace="team", name="main", reason="Preempted"}', values: _x5 2+0x195}
      - {series: 'kueue_local_queue_evicted_workloads_total{job="monitor", instance="new", namespace="team", name="main", reason="Preempted"}', values: _x15 1+0x185}
      - {series: 'kueue_local_queue_evicted_workloads_total{job="pods", instance="new", namespace="berth-system", exported_namespace="team", name="main", reason="Preempted"}', values: _x15 1+0x185}

      # Six GPUs are in use throughout. A new leader goes on from the total that the ledger holds.
      - {series: 'berth_quota_usage_seconds_total{job="monitor", instance="old", cluster_queue="q", namespace="team", local_queue="main", flavor="a100", resource="nvidia.com/gpu"}', values: 720000+360x9 stale}
      - {series: 'berth_quota_usage_seconds_total{job="pods", instance="old", cluster_queue="q", namespace="berth-system", exported_namespace="team", local_queue="main", flavor="a100", resource="nvidia.com/gpu"}', values: 720000+360x9 stale}
      - {series: 'berth_quota_usage_seconds_total{job="monitor", instance="new", cluster_queue="q", namespace="team", local_queue="main", flavor="a100", resource="nvidia.com/gpu"}', values: _x10 723600+360x10}
      - {series: 'berth_quota_usage_seconds_total{job="pods", instance="new", cluster_queue="q", namespace="berth-system", exported_namespace="team", local_queue="main", flavor="a100", resource="nvidia.com/gpu"}', values: _x10 723600+360x10}
    promql_expr_test:
      - {expr: Leaders, eval_time: 20m, exp_samples: [{labels: '{controller="berth-quota"}', value: 1}]}
      - {expr: API requests, eval_time: 20m, exp_samples: [{labels: '{code="200"}', value: 3}]}
      - {expr: GPUs in use, eval_time: 10m, exp_samples: [{labels: '{}', value: 6}]}
      - {expr: GPUs in use by flavor, eval_time: 10m, exp_samples: [{labels: '{flavor="a100"}', value: 6}]}
      - {expr: GPUs waiting by LocalQueue, eval_time: 10m, exp_samples: [{labels: '{namespace="team", name="main"}', value: 5}]}
      - {expr: GPUs waiting by LocalQueue, eval_time: 20m, exp_samples: [{labels: '{namespace="team", name="main"}', value: 5}]}
      - {expr: Preempted in the last hour by LocalQueue, eval_time: 20m, exp_samples: [{labels: '{namespace="team", name="main"}', value: 3}]}
      - {expr: Preempted in the last hour by LocalQueue, eval_time: 70m, exp_samples: [{labels: '{namespace="team", name="main"}', value: 1}]}
      - {expr: Preempted in the last hour by LocalQueue, eval_time: 200m, exp_samples: [{labels: '{namespace="team", name="main"}', value: 0}]}
      - {expr: GPU-hours in the last day by namespace, eval_time: 20m, exp_samples: [{labels: '{namespace="team"}', value: 2}]}
