//! Leaves out the metrics that the Configuration turns off.

use std::collections::BTreeSet;

use berth_admission::ObjectMetrics;
use berth_api::meta::{Key, Kind, LabelSelector};
use berth_core::selector::selects;

use crate::input::Input;

/// Which of the optional metrics are exported. The default is all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MetricsSettings {
    /// Whether ClusterQueues have metrics for each resource.
    pub has_resources: bool,
    /// The LocalQueues that have metrics. `None` is none of them.
    pub local_queues: Option<LabelSelector>,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self { has_resources: true, local_queues: Some(LabelSelector::default()) }
    }
}

pub(crate) struct MetricsFilter {
    settings: MetricsSettings,
    /// The LocalQueues whose labels the selector does not select.
    unselected: BTreeSet<Key>,
}

impl MetricsFilter {
    pub(crate) fn new(settings: MetricsSettings) -> Self {
        Self { settings, unselected: BTreeSet::new() }
    }

    pub(crate) fn observe(&mut self, input: &Input) {
        if let (Input::LocalQueue(queue), Some(selector)) = (input, &self.settings.local_queues) {
            match selects(selector, &queue.metadata.labels) {
                true => self.unselected.remove(&queue.metadata.key()),
                false => self.unselected.insert(queue.metadata.key()),
            };
        }
    }

    /// What to export of an object's metrics. A LocalQueue without any is reported as gone, which removes the series
    /// that it had before its labels changed.
    pub(crate) fn apply(&mut self, (kind, key, mut metrics): (Kind, Key, ObjectMetrics)) -> (Kind, Key, ObjectMetrics) {
        match &mut metrics {
            ObjectMetrics::ClusterQueue(queue) if !self.settings.has_resources => {
                queue.resources.clear();
                queue.pending_requests.clear();
            }
            ObjectMetrics::LocalQueue(_) if self.settings.local_queues.is_none() || self.unselected.contains(&key) => {
                metrics = ObjectMetrics::Gone;
            }
            ObjectMetrics::Gone => _ = self.unselected.remove(&key),
            _ => {}
        }
        (kind, key, metrics)
    }
}
