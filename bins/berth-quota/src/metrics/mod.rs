//! The metrics of queues, under Kueue's names and labels where Kueue has them.

mod families;
mod ledger;
mod outside;
mod time_gauge;
mod topology;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use berth_admission::{LocalQueueMetrics, ObjectMetrics, QueueActivity, QueueMetrics};
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE};
use berth_api::meta::{Key, Kind};
use berth_quota_rules::Observations;
use berth_runtime::registry;
use berth_workload::action::{Sample, Transition};
use berth_workload::record::Second;
use prometheus::IntGauge;

use self::families::{Families, Series};
pub(crate) use self::ledger::LedgerMetrics;
pub(crate) use self::outside::OutsideMetrics;
use self::time_gauge::TimeGauge;
pub(crate) use self::topology::TopologyMetrics;

/// The metrics of admit mode.
pub(crate) struct Metrics {
    families: Families,
    without_queue: IntGauge,
    without_queue_since: TimeGauge,
    /// The gauge series of each queue and cohort, kept so that they can be removed when it is deleted.
    gauges: HashMap<(Kind, Key), HashSet<Series>>,
    /// The counter and histogram series of each queue, kept for the same reason.
    totals: HashMap<(Kind, Key), HashSet<Series>>,
}

impl Metrics {
    pub(crate) fn register(role: &str) -> prometheus::Result<Self> {
        Ok(Self {
            families: Families::register(role)?,
            without_queue: registry::gauge(
                "berth_quota_workloads_without_queue",
                "Pending Workloads whose LocalQueue does not exist, and which no queue's metrics count.",
            )?,
            without_queue_since: TimeGauge::register(
                "berth_quota_without_queue_waiting_since_timestamp_seconds",
                "When the longest wait began of a Workload whose LocalQueue does not exist, or +Inf if there is none.",
            )?,
            gauges: HashMap::new(),
            totals: HashMap::new(),
        })
    }

    /// Removes every gauge series at the end of a term, since only the leader knows the present state.
    pub(crate) fn clear(&mut self) {
        self.gauges.drain().flat_map(|(_, all)| all).for_each(|series| self.families.remove(&series));
        self.set_without_queue(0, None);
    }

    /// Sets how many pending Workloads have no LocalQueue, and when the longest wait of one began.
    pub(crate) fn set_without_queue(&mut self, count: u32, waiting_since: Option<Second>) {
        self.without_queue.set(count.into());
        self.without_queue_since.set(waiting_since);
    }

    /// Updates the gauges of queues, and records a run of the scheduler that `took` this long.
    pub(crate) fn observe(&mut self, observations: Observations, took: Duration) {
        if observations.scheduling_cycles > 0 {
            let result = if observations.assumed_reservations > 0 { "success" } else { "inadmissible" };
            self.families.record(&series("admission_attempts_total", &[result]), 1.0);
            self.families.record(&series("admission_attempt_duration_seconds", &[result]), took.as_secs_f64());
        }
        for (kind, key, metrics) in observations.metrics {
            let samples = match &metrics {
                ObjectMetrics::ClusterQueue(queue) => cluster_queue(&key.name, queue),
                ObjectMetrics::LocalQueue(queue) => local_queue(&key, queue),
                ObjectMetrics::Cohort { weighted_share } => weighted_share
                    .iter()
                    .map(|share| (series("cohort_weighted_share", &[&key.name]), *share as f64))
                    .collect(),
                ObjectMetrics::Gone => Vec::new(),
            };
            samples.iter().for_each(|(series, value)| self.families.record(series, *value));
            let (owner, present) = ((kind, key), samples.into_iter().map(|(series, _)| series).collect::<HashSet<_>>());
            let earlier = self.gauges.remove(&owner).unwrap_or_default();
            earlier.difference(&present).for_each(|series| self.families.remove(series));
            if let ObjectMetrics::Gone = metrics {
                self.totals.remove(&owner).into_iter().flatten().for_each(|series| self.families.remove(&series));
            } else {
                self.gauges.insert(owner, present);
            }
        }
    }

    /// Records a Workload's transition in the counters and histograms of its queues.
    pub(crate) fn count(&mut self, Sample { cluster_queue, local_queue, priority_class, transition }: &Sample) {
        let class = [priority_class.as_str()];
        let mut both = |names: [&'static str; 2], labels: &[&str], value| {
            self.add(
                CLUSTER_QUEUE,
                Key::new("", cluster_queue),
                series(names[0], &[&[cluster_queue.as_str()], labels].concat()),
                value,
            );
            let own = [&*local_queue.name, &local_queue.namespace];
            self.add(LOCAL_QUEUE, local_queue.clone(), series(names[1], &[&own, labels].concat()), value);
        };
        match transition {
            Transition::Reserved { waited } => {
                both(["quota_reserved_workloads_total", "local_queue_quota_reserved_workloads_total"], &class, 1.0);
                both(
                    ["quota_reserved_wait_time_seconds", "local_queue_quota_reserved_wait_time_seconds"],
                    &class,
                    waited.as_secs_f64(),
                );
            }
            Transition::Admitted { waited, for_checks } => {
                both(["admitted_workloads_total", "local_queue_admitted_workloads_total"], &class, 1.0);
                both(
                    ["admission_wait_time_seconds", "local_queue_admission_wait_time_seconds"],
                    &class,
                    waited.as_secs_f64(),
                );
                if let Some(waited) = for_checks {
                    let names =
                        ["admission_checks_wait_time_seconds", "local_queue_admission_checks_wait_time_seconds"];
                    both(names, &class, waited.as_secs_f64());
                }
            }
            Transition::Ready { waited } => {
                both(["ready_wait_time_seconds", "local_queue_ready_wait_time_seconds"], &class, waited.as_secs_f64());
            }
            Transition::Finished => {
                both(["finished_workloads_total", "local_queue_finished_workloads_total"], &class, 1.0);
            }
            Transition::Evicted { reason, cause, is_first } => {
                let reason = reason.name();
                both(
                    ["evicted_workloads_total", "local_queue_evicted_workloads_total"],
                    &[reason, cause, priority_class],
                    1.0,
                );
                if *is_first {
                    let once = series("evicted_workloads_once_total", &[cluster_queue, reason, cause, priority_class]);
                    self.add(CLUSTER_QUEUE, Key::new("", cluster_queue), once, 1.0);
                }
            }
            Transition::GateRemoved { gate, is_group, waited } => {
                let removal =
                    series("pod_scheduling_gate_removal_seconds", &[gate, cluster_queue, &is_group.to_string()]);
                self.add(CLUSTER_QUEUE, Key::new("", cluster_queue), removal, waited.as_secs_f64());
            }
            Transition::Preempted { by_queue, reason } => {
                self.add(
                    CLUSTER_QUEUE,
                    Key::new("", by_queue),
                    series("preempted_workloads_total", &[by_queue, reason]),
                    1.0,
                );
            }
        }
    }

    /// Records a value in a queue's counter or histogram. A deleted queue gets no new series, as nothing would remove
    /// it.
    fn add(&mut self, kind: Kind, key: Key, series: Series, value: f64) {
        let owner = (kind, key);
        if self.gauges.contains_key(&owner) {
            self.families.record(&series, value);
            self.totals.entry(owner).or_default().insert(series);
        }
    }
}

fn series(name: &'static str, labels: &[&str]) -> Series {
    (name, labels.iter().map(|label| (*label).to_owned()).collect())
}

/// The gauge series of a ClusterQueue, with their values.
fn cluster_queue(name: &str, queue: &QueueMetrics) -> Vec<(Series, f64)> {
    let is = |state| u32::from(queue.state == state);
    let counts = [
        (series("pending_workloads", &[name, "active"]), queue.pending_active),
        (series("pending_workloads", &[name, "inadmissible"]), queue.pending_inadmissible),
        (series("cluster_queue_status", &[name, "active"]), is(QueueActivity::Active)),
        (series("cluster_queue_status", &[name, "pending"]), is(QueueActivity::Inactive)),
        (series("cluster_queue_status", &[name, "terminating"]), is(QueueActivity::Terminating)),
        (series("reserving_active_workloads", &[name]), queue.reserving),
        (series("admitted_active_workloads", &[name]), queue.admitted),
        (series("finished_workloads", &[name]), queue.finished),
        // Each preemptor is evaluated with the targets of earlier ones already removed, so none is ever skipped.
        (series("admission_cycle_preemption_skips", &[name]), 0),
    ];
    let mut samples: Vec<_> = counts.into_iter().map(|(series, count)| (series, count.into())).collect();
    samples.extend(
        queue
            .weighted_share
            .map(|share| (series("cluster_queue_weighted_share", &[name, &queue.cohort]), share as f64)),
    );
    for it in &queue.resources {
        let amounts = [
            ("cluster_queue_resource_reservation", it.reserved),
            ("cluster_queue_resource_usage", it.admitted),
            ("cluster_queue_nominal_quota", it.nominal),
            ("cluster_queue_borrowing_limit", it.borrowing_limit),
            ("cluster_queue_lending_limit", it.lending_limit),
        ];
        samples.extend(
            amounts.map(|(metric, value)| (series(metric, &[&queue.cohort, name, &it.flavor, &it.resource]), value)),
        );
        let pending = series("cluster_queue_flavor_resource_pending", &[name, &it.flavor, &it.resource]);
        samples.push((pending, it.pending_in_cluster_queue));
    }
    for (resource, amount) in &queue.pending_requests {
        samples.push((series("cluster_queue_resource_pending", &[name, resource]), *amount));
    }
    samples
}

/// The gauge series of a LocalQueue, with their values.
fn local_queue(key: &Key, metrics: &LocalQueueMetrics) -> Vec<(Series, f64)> {
    let LocalQueueMetrics { queue, cluster_queue, waiting_since } = metrics;
    let (name, namespace, is_active) = (&*key.name, &*key.namespace, queue.state == QueueActivity::Active);
    let counts = [
        (series("local_queue_pending_workloads", &[name, namespace, "active"]), queue.pending_active),
        (series("local_queue_pending_workloads", &[name, namespace, "inadmissible"]), queue.pending_inadmissible),
        (series("local_queue_status", &[name, namespace, "True"]), is_active.into()),
        (series("local_queue_status", &[name, namespace, "False"]), (!is_active).into()),
        (series("local_queue_reserving_active_workloads", &[name, namespace]), queue.reserving),
        (series("local_queue_admitted_active_workloads", &[name, namespace]), queue.admitted),
        (series("local_queue_finished_workloads", &[name, namespace]), queue.finished),
        (series("local_queue_info", &[name, namespace, cluster_queue]), 1),
    ];
    let mut samples: Vec<_> = counts.into_iter().map(|(series, count)| (series, count.into())).collect();
    for it in &queue.resources {
        let amounts = [("local_queue_resource_reservation", it.reserved), ("local_queue_resource_usage", it.admitted)];
        samples.extend(
            amounts.map(|(metric, value)| (series(metric, &[name, namespace, &it.flavor, &it.resource]), value)),
        );
    }
    for (resource, amount) in &queue.pending_requests {
        samples.push((series("local_queue_resource_pending", &[name, namespace, cluster_queue, resource]), *amount));
    }
    if let Some(time) = waiting_since {
        let since = series("local_queue_waiting_since_timestamp_seconds", &[name, namespace, cluster_queue]);
        samples.push((since, *time as f64));
    }
    samples
}
