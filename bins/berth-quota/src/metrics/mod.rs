//! The metrics of queues, under Kueue's names and labels where Kueue has them.

mod families;
mod gauges;
mod ledger;
mod outside;
mod time_gauge;
mod topology;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use berth_admission::ObjectMetrics;
use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE};
use berth_api::meta::{Key, Kind};
use berth_quota_rules::Observations;
use berth_runtime::registry;
use berth_workload::action::{Sample, Transition};
use berth_workload::record::Second;
use prometheus::IntGauge;

use self::families::{Families, Series, series};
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
    /// The cohorts above each ClusterQueue, in which its admissions count too.
    ancestors: HashMap<Key, Vec<Name>>,
}

impl Metrics {
    pub(crate) fn register(role: &str) -> prometheus::Result<Self> {
        register_build_info()?;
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
            ancestors: HashMap::new(),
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
        if observations.has_tried_workloads {
            let result = if observations.assumed_reservations > 0 { "success" } else { "inadmissible" };
            self.families.record(&series("admission_attempts_total", &[result]), 1.0);
            self.families.record(&series("admission_attempt_duration_seconds", &[result]), took.as_secs_f64());
        }
        observations.samples.iter().for_each(|sample| self.count(sample));
        for (kind, key, metrics) in observations.metrics {
            match &metrics {
                ObjectMetrics::ClusterQueue(queue) => _ = self.ancestors.insert(key.clone(), queue.ancestors.clone()),
                ObjectMetrics::Gone if kind == CLUSTER_QUEUE => _ = self.ancestors.remove(&key),
                _ => {}
            }
            let samples = gauges::of(&key, &metrics);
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
            Transition::Created { job_kind, waited } => {
                self.families
                    .record(&series("workload_creation_latency_seconds", &[job_kind.name]), waited.as_secs_f64());
            }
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
                for cohort in self.ancestors.get(&Key::clusterwide(cluster_queue)).cloned().unwrap_or_default() {
                    let admissions = series("cohort_subtree_admitted_workloads_total", &[&cohort, priority_class]);
                    self.add(COHORT, Key::clusterwide(&cohort), admissions, 1.0);
                }
            }
            Transition::Ready { waited, since_admitted } => {
                let names =
                    ["admitted_until_ready_wait_time_seconds", "local_queue_admitted_until_ready_wait_time_seconds"];
                both(names, &class, since_admitted.as_secs_f64());
                both(["ready_wait_time_seconds", "local_queue_ready_wait_time_seconds"], &class, waited.as_secs_f64());
            }
            Transition::Finished => {
                both(["finished_workloads_total", "local_queue_finished_workloads_total"], &class, 1.0);
            }
            Transition::Evicted { reason, cause, is_first, since_ready } => {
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
                if let Some(time) = since_ready {
                    let ready = series("pods_ready_to_evicted_time_seconds", &[cluster_queue, reason, cause]);
                    self.add(CLUSTER_QUEUE, Key::new("", cluster_queue), ready, time.as_secs_f64());
                }
            }
            Transition::Released { reason, since_evicted } => {
                let latency = series("workload_eviction_latency_seconds", &[cluster_queue, reason]);
                self.add(CLUSTER_QUEUE, Key::new("", cluster_queue), latency, since_evicted.as_secs_f64());
            }
            Transition::SliceReplaced => {
                let replaced = series("replaced_workload_slices_total", &[cluster_queue]);
                self.add(CLUSTER_QUEUE, Key::new("", cluster_queue), replaced, 1.0);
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

/// Kueue's `build_info`, by which dashboards find the controller. The version is that of the Kueue that berth follows.
fn register_build_info() -> prometheus::Result<()> {
    let version = concat!("v0.19.2+berth.", env!("CARGO_PKG_VERSION"));
    let help = "Always 1. The label gives the version of Kueue that berth follows, and after a plus sign its own.";
    registry::gauges("kueue_build_info", help, &["git_version"])?.with_label_values(&[version]).set(1);
    Ok(())
}
