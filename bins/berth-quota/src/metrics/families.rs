//! The table of Kueue's metrics, and of those that berth adds for each queue.

use std::collections::HashMap;

use berth_runtime::registry::register;
use prometheus::{CounterVec, DEFAULT_BUCKETS, GaugeVec, HistogramOpts, HistogramVec, Opts, exponential_buckets};

use self::MetricType::{Counter, Durations, Gauge, Latencies, Waits};

/// A metric's name without its prefix, and the values of its labels.
pub(super) type Series = (&'static str, Vec<String>);

/// The type of a metric, and for a histogram its buckets.
#[derive(Clone, Copy)]
enum MetricType {
    Gauge,
    Counter,
    /// A histogram with Prometheus's default buckets.
    Durations,
    /// A histogram whose buckets double from 10 ms to about 10 s, as in Kueue.
    Latencies,
    /// A histogram with this many buckets: 1 s, and then 2.5 s doubling, as in Kueue.
    Waits(i32),
}

/// A metric's name without its prefix, its type, its labels and its help text.
type Row = (&'static str, MetricType, &'static [&'static str], &'static str);

const CLASS_LABELS: &[&str] = &["priority_class"];
const EVICTION_LABELS: &[&str] = &["reason", "underlying_cause", "priority_class"];
const RESOURCE_LABELS: &[&str] = &["cohort", "cluster_queue", "flavor", "resource"];
const COHORT_RESOURCE_LABELS: &[&str] = &["cohort", "flavor", "resource"];
const LOCAL_RESOURCE_LABELS: &[&str] = &["name", "namespace", "flavor", "resource"];

/// The metrics that exist twice: with the first label `cluster_queue`, and with the prefix `local_queue_` and the first
/// labels `name` and `namespace`.
const PER_QUEUE_FAMILIES: &[Row] = &[
    ("pending_workloads", Gauge, &["status"], "Workloads that wait for quota."),
    ("reserving_active_workloads", Gauge, &[], "Workloads that hold quota."),
    ("admitted_active_workloads", Gauge, &[], "Workloads that hold quota and are admitted."),
    ("finished_workloads", Gauge, &[], "Finished Workloads that still exist."),
    ("quota_reserved_workloads_total", Counter, CLASS_LABELS, "Quota reservations that were stored."),
    ("admitted_workloads_total", Counter, CLASS_LABELS, "Admissions of Workloads."),
    ("finished_workloads_total", Counter, CLASS_LABELS, "Workloads that have finished."),
    ("evicted_workloads_total", Counter, EVICTION_LABELS, "Evictions of Workloads."),
    ("quota_reserved_wait_time_seconds", Waits(14), CLASS_LABELS, "Time from being queued to having quota."),
    ("admission_wait_time_seconds", Waits(16), CLASS_LABELS, "Time from being queued to being admitted."),
    (
        "admission_checks_wait_time_seconds",
        Waits(14),
        CLASS_LABELS,
        "Time from having quota to passing the admission checks.",
    ),
    ("ready_wait_time_seconds", Waits(14), CLASS_LABELS, "Time from being queued to having every pod ready."),
    (
        "admitted_until_ready_wait_time_seconds",
        Waits(14),
        CLASS_LABELS,
        "Time from being admitted to having every pod ready.",
    ),
];

/// The metrics that exist once, with all their labels listed.
const OTHER_FAMILIES: &[Row] = &[
    ("admission_attempts_total", Counter, &["result"], "Runs of the scheduler, by whether any quota was reserved."),
    ("admission_attempt_duration_seconds", Durations, &["result"], "Time that a run of the scheduler took."),
    (
        "admission_cycle_preemption_skips",
        Gauge,
        &["cluster_queue"],
        "Preemptions that were skipped in a scheduling cycle. It is always 0 in berth.",
    ),
    ("cluster_queue_status", Gauge, &["cluster_queue", "status"], "1 for the state that the queue is in."),
    ("local_queue_status", Gauge, &["name", "namespace", "active"], "1 for the state that the queue is in."),
    (
        "evicted_workloads_once_total",
        Counter,
        &["cluster_queue", "reason", "underlying_cause", "priority_class"],
        "Workloads evicted at least once.",
    ),
    (
        "pod_scheduling_gate_removal_seconds",
        Durations,
        &["name", "cluster_queue", "is_group"],
        "Time from a Workload's admission to the removal of a scheduling gate from one of its pods.",
    ),
    ("preempted_workloads_total", Counter, &["preempting_cluster_queue", "reason"], "Workloads that were preempted."),
    (
        "replaced_workload_slices_total",
        Counter,
        &["cluster_queue"],
        "Workloads of elastic jobs that a larger one replaced.",
    ),
    ("cluster_queue_resource_reservation", Gauge, RESOURCE_LABELS, "Quota that Workloads have reserved."),
    ("cluster_queue_resource_usage", Gauge, RESOURCE_LABELS, "Quota that admitted Workloads hold."),
    ("cluster_queue_resource_pending", Gauge, &["cluster_queue", "resource"], "What pending Workloads request."),
    ("cluster_queue_nominal_quota", Gauge, RESOURCE_LABELS, "Nominal quota of the queue."),
    (
        "cluster_queue_borrowing_limit",
        Gauge,
        RESOURCE_LABELS,
        "The most quota that the queue may borrow from its cohort.",
    ),
    ("cluster_queue_lending_limit", Gauge, RESOURCE_LABELS, "The most quota that the queue lends to its cohort."),
    ("local_queue_resource_reservation", Gauge, LOCAL_RESOURCE_LABELS, "Quota that Workloads have reserved."),
    ("local_queue_resource_usage", Gauge, LOCAL_RESOURCE_LABELS, "Quota that admitted Workloads hold."),
    (
        "cluster_queue_weighted_share",
        Gauge,
        &["cluster_queue", "cohort"],
        "Weighted share of the queue under fair sharing. NaN for a borrower of weight 0.",
    ),
    (
        "cohort_weighted_share",
        Gauge,
        &["cohort"],
        "Weighted share of the cohort under fair sharing. +Inf for a borrower of weight 0.",
    ),
    (
        "cluster_queue_info",
        Gauge,
        &["cluster_queue", "parent_cohort", "root_cohort"],
        "Always 1. The labels give the queue's place among the cohorts.",
    ),
    (
        "cohort_info",
        Gauge,
        &["cohort", "parent_cohort", "root_cohort"],
        "Always 1. The labels give the cohort's place among the cohorts.",
    ),
    (
        "cohort_subtree_quota",
        Gauge,
        COHORT_RESOURCE_LABELS,
        "The cohort's own quota and all that its members may lend. Absent if 0.",
    ),
    (
        "cohort_subtree_resource_reservations",
        Gauge,
        COHORT_RESOURCE_LABELS,
        "Quota that is reserved in the queues below the cohort. Absent if 0.",
    ),
    (
        "cohort_subtree_admitted_active_workloads",
        Gauge,
        &["cohort"],
        "Admitted Workloads in the queues below the cohort.",
    ),
    (
        "cohort_subtree_admitted_workloads_total",
        Counter,
        &["cohort", "priority_class"],
        "Admissions in the queues below the cohort.",
    ),
    (
        "local_queue_admission_fair_sharing_usage",
        Gauge,
        &["name", "namespace", "cluster_queue"],
        "The usage by which admission fair sharing ranks the queue.",
    ),
    (
        "pods_ready_to_evicted_time_seconds",
        Waits(14),
        &["cluster_queue", "reason", "underlying_cause"],
        "Time from having every pod ready to being evicted.",
    ),
    (
        "workload_eviction_latency_seconds",
        Waits(14),
        &["cluster_queue", "reason"],
        "Time from being evicted to giving up the quota.",
    ),
    (
        "workload_creation_latency_seconds",
        Latencies,
        &["job_kind"],
        "Time from the creation of a job to that of its Workload.",
    ),
];

/// The metrics of queues that Kueue lacks. Their prefix is `berth_quota_`.
const OWN_FAMILIES: &[Row] = &[
    (
        "cluster_queue_flavor_resource_pending",
        Gauge,
        &["cluster_queue", "flavor", "resource"],
        "What pending Workloads request that may run on the flavor's nodes. One that may use several flavors counts under each.",
    ),
    (
        "local_queue_info",
        Gauge,
        &["name", "namespace", "cluster_queue"],
        "Always 1. The labels give a LocalQueue's ClusterQueue.",
    ),
    (
        "local_queue_resource_pending",
        Gauge,
        &["name", "namespace", "cluster_queue", "resource"],
        "What pending Workloads request.",
    ),
    (
        "local_queue_waiting_since_timestamp_seconds",
        Gauge,
        &["name", "namespace", "cluster_queue"],
        "When the longest wait of a pending Workload began. Absent while none is pending.",
    ),
];

enum Family {
    Gauge(GaugeVec),
    Counter(CounterVec),
    Histogram(HistogramVec),
}

/// The registered metrics, by name without their prefix.
pub(super) struct Families(HashMap<String, Family>);

impl Families {
    pub(super) fn register(role: &str) -> prometheus::Result<Self> {
        let mut families = HashMap::new();
        let mut add = |options: Opts, metric_type, labels: &[&str]| {
            let name = options.name.clone();
            let histogram = |buckets| HistogramVec::new(HistogramOpts::from(options.clone()).buckets(buckets), labels);
            let family = match metric_type {
                Gauge => Family::Gauge(register("gauge", GaugeVec::new(options, labels)?)?),
                Counter => Family::Counter(register("counter", CounterVec::new(options, labels)?)?),
                Durations => Family::Histogram(register("histogram", histogram(DEFAULT_BUCKETS.to_vec())?)?),
                Latencies => Family::Histogram(register("histogram", histogram(exponential_buckets(0.01, 2.0, 11)?)?)?),
                Waits(count) => {
                    let doubling = (0..count - 1).map(|step| 2.5 * 2_f64.powi(step));
                    Family::Histogram(register(
                        "histogram",
                        histogram(std::iter::once(1.0).chain(doubling).collect())?,
                    )?)
                }
            };
            families.insert(name, family);
            prometheus::Result::Ok(())
        };
        let of_kueue =
            |name: &str, help: &str| Opts::new(name, help).namespace("kueue").const_label("replica_role", role);
        for &(name, metric_type, labels, help) in PER_QUEUE_FAMILIES {
            add(of_kueue(name, help), metric_type, &[&["cluster_queue"], labels].concat())?;
            add(
                of_kueue(&format!("local_queue_{name}"), help),
                metric_type,
                &[&["name", "namespace"], labels].concat(),
            )?;
        }
        for &(name, metric_type, labels, help) in OTHER_FAMILIES {
            add(of_kueue(name, help), metric_type, labels)?;
        }
        for &(name, metric_type, labels, help) in OWN_FAMILIES {
            add(Opts::new(name, help).namespace("berth_quota"), metric_type, labels)?;
        }
        Ok(Self(families))
    }

    /// Sets a gauge, adds to a counter, or observes in a histogram.
    pub(super) fn record(&self, (name, labels): &Series, value: f64) {
        let recorded = self.0.get(*name).and_then(|family| match family {
            Family::Gauge(all) => all.get_metric_with_label_values(labels).ok().map(|it| it.set(value)),
            Family::Counter(all) => all.get_metric_with_label_values(labels).ok().map(|it| it.inc_by(value)),
            Family::Histogram(all) => all.get_metric_with_label_values(labels).ok().map(|it| it.observe(value)),
        });
        debug_assert!(recorded.is_some(), "{name}{labels:?} is not in the table");
    }

    pub(super) fn remove(&self, (name, labels): &Series) {
        let _ = self.0.get(*name).map(|family| match family {
            Family::Gauge(all) => all.remove_label_values(labels),
            Family::Counter(all) => all.remove_label_values(labels),
            Family::Histogram(all) => all.remove_label_values(labels),
        });
    }
}

pub(super) fn series(name: &'static str, labels: &[&str]) -> Series {
    (name, labels.iter().map(|label| (*label).to_owned()).collect())
}
