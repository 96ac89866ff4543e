//! The metrics of room on nodes. Only the leader gives them values.

use std::collections::{BTreeSet, HashMap};

use berth_admission::ObjectMetrics;
use berth_api::Name;
use berth_api::kueue::CLUSTER_QUEUE;
use berth_api::meta::Key;
use berth_core::after;
use berth_quota_rules::Observations;
use berth_runtime::registry::{gauge, register};
use berth_topology::NodeCapacity;
use jiff::{SignedDuration, Timestamp};
use prometheus::{GaugeVec, IntGauge, Opts};

/// The least time between two surveys, each of which visits every node.
const SURVEY_INTERVAL: SignedDuration = SignedDuration::from_secs(3);

pub(crate) struct TopologyMetrics {
    largest_gangs: GaugeVec,
    unknown: IntGauge,
    /// The flavors and resources that each ClusterQueue has quota for. Only those get series.
    quotas: HashMap<Key, Vec<(Name, Name)>>,
    /// The flavor, level and resource of each series.
    shown: BTreeSet<[Name; 3]>,
    is_stale: bool,
    next_survey: Timestamp,
}

impl TopologyMetrics {
    pub(crate) fn register() -> prometheus::Result<Self> {
        let largest_gangs = Opts::new(
            "berth_quota_topology_largest_gang",
            "The most of a resource that is free in any one domain of a level, in cores, bytes or units.",
        );
        Ok(Self {
            largest_gangs: register("gauge", GaugeVec::new(largest_gangs, &["flavor", "level", "resource"])?)?,
            unknown: gauge(
                "berth_quota_topology_unknown",
                "1 while the leader places nothing by topology, because it cannot list nodes or the pods on them.",
            )?,
            quotas: HashMap::new(),
            shown: BTreeSet::new(),
            is_stale: false,
            next_survey: Timestamp::MIN,
        })
    }

    /// Takes note of changes to room and to what has quota.
    pub(crate) fn observe(&mut self, observations: &Observations) {
        self.is_stale |= observations.room_changed;
        for (_, key, metrics) in observations.metrics.iter().filter(|(kind, ..)| *kind == CLUSTER_QUEUE) {
            self.is_stale |= match metrics {
                ObjectMetrics::ClusterQueue(queue) => {
                    let quotas = || queue.resources.iter().map(|it| (it.flavor.clone(), it.resource.clone()));
                    self.quotas.insert(key.clone(), quotas().collect()).is_none_or(|old| !old.into_iter().eq(quotas()))
                }
                _ => self.quotas.remove(key).is_some(),
            };
        }
    }

    /// Brings the series up to date, unless that was done lately. Returns when to call it again.
    pub(crate) fn report(&mut self, nodes: &NodeCapacity, now: Timestamp) -> Option<Timestamp> {
        self.unknown.set(0);
        if !self.is_stale {
            return None;
        }
        if now < self.next_survey {
            return Some(self.next_survey);
        }
        let mut present = BTreeSet::new();
        for (flavor, resource) in self.quotas.values().flatten().collect::<BTreeSet<_>>() {
            let unit = if *resource == "cpu" { 1000.0 } else { 1.0 };
            for (level, amount) in nodes.largest_gangs(flavor, resource) {
                let labels = [flavor.clone(), level, resource.clone()];
                self.largest_gangs.with_label_values(&labels.each_ref().map(Name::as_str)).set(amount as f64 / unit);
                present.insert(labels);
            }
        }
        self.show_only(present);
        (self.is_stale, self.next_survey) = (false, after(now, SURVEY_INTERVAL));
        None
    }

    /// Removes the series, which may be out of date, and says that their absence means nothing.
    pub(crate) fn set_unknown(&mut self) {
        self.clear();
        self.unknown.set(1);
    }

    /// Removes the series until the next report.
    pub(crate) fn clear(&mut self) {
        self.show_only(BTreeSet::new());
        self.unknown.set(0);
        (self.is_stale, self.next_survey) = (true, Timestamp::MIN);
    }

    /// Also forgets the queues, since each term reports those that exist.
    pub(crate) fn end_term(&mut self) {
        self.quotas.clear();
        self.clear();
    }

    fn show_only(&mut self, present: BTreeSet<[Name; 3]>) {
        for labels in self.shown.difference(&present) {
            let _ = self.largest_gangs.remove_label_values(&labels.each_ref().map(Name::as_str));
        }
        self.shown = present;
    }
}
