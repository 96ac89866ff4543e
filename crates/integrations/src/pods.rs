//! The pods of admitted jobs that have not ended. A Workload keeps its quota for as long as it has any.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::kueue::pods::MANAGED_LABEL;
use berth_api::meta::Key;
use berth_api::pod::Pod;
use berth_core::lifecycle::{Phase, pod_phase};
use berth_core::{after, shrink_if_sparse};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use crate::additions::{POD_SET_LABEL, WORKLOAD_ANNOTATION};

/// How long past their grace period terminating pods keep their quota. A lost node never confirms their end.
pub(crate) const TERMINATION_PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// The parts of a pod that say whether it still holds its Workload's quota.
#[derive(Clone, Debug)]
pub struct PodRecord {
    key: Key,
    /// The name of the Workload under which it was made.
    workload: Arc<str>,
    /// When its grace period ends, if it is being deleted.
    grace_ends_at: Option<Timestamp>,
}

impl PodRecord {
    /// Selects the pods of jobs that berth or Kueue has started.
    pub const LABEL_SELECTOR: &str = POD_SET_LABEL;
    /// Selects the pods that have not ended.
    pub const FIELD_SELECTOR: &str = "status.phase!=Succeeded,status.phase!=Failed";

    /// A running pod of a Workload, for a caller that cannot see the real ones.
    pub fn stand_in_for(workload: &Key) -> Self {
        Self { key: workload.clone(), workload: workload.name.clone(), grace_ends_at: None }
    }

    /// The record of a pod. `None` for a pod that has ended, or that was not created under a Workload.
    pub fn of(Pod { metadata, spec, status }: &Pod) -> Option<Self> {
        let workload = metadata.annotations.get(WORKLOAD_ANNOTATION)?;
        // Such a pod can never run, but berth's own finalizer may keep it until its Workload has finished.
        let is_withdrawn =
            metadata.is_deleting() && spec.node_name.is_empty() && metadata.labels.contains_key(MANAGED_LABEL);
        (!is_withdrawn && !matches!(pod_phase(status), Phase::Finished(_))).then(|| Self {
            key: metadata.key(),
            workload: workload.as_str().into(),
            grace_ends_at: metadata.deletion_timestamp.as_ref().map(|time| time.get().unwrap_or_default()),
        })
    }
}

/// A summary of one Workload's pods that have not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodSummary {
    /// Whether any pod is not being deleted.
    pub any_running: bool,
    /// When the last terminating pod stops counting, even if it is still there.
    pub given_up_at: Option<Timestamp>,
}

impl PodSummary {
    /// Until when the pods count against quota unless they end first, or `None` if none counts now. Pods that are not
    /// being deleted count until `running_until`.
    pub(crate) fn charged_until(self, running_until: Timestamp, now: Timestamp) -> Option<Timestamp> {
        self.any_running.then_some(running_until).max(self.given_up_at).filter(|until| now < *until)
    }
}

/// How many pods a Workload has, by the end of their grace period. `None` is for those that are not being deleted.
type PodCounts = BTreeMap<Option<Timestamp>, u32>;

/// The pods that have not ended, counted by Workload.
#[derive(Default)]
pub(crate) struct PodIndex {
    pods: HashMap<Key, (Arc<str>, Option<Timestamp>)>,
    by_workload: HashMap<Key, PodCounts>,
}

impl PodIndex {
    pub(crate) fn summary(&self, workload: &Key) -> PodSummary {
        let Some(counts) = self.by_workload.get(workload) else { return PodSummary::default() };
        let last_grace_end = counts.keys().next_back().copied().flatten();
        PodSummary {
            any_running: counts.contains_key(&None),
            given_up_at: last_grace_end.map(|end| after(end, TERMINATION_PATIENCE)),
        }
    }

    /// Stores a pod. Returns the Workloads whose summary may have changed.
    pub(crate) fn store(&mut self, PodRecord { key, workload, grace_ends_at }: PodRecord) -> Vec<Key> {
        if self.pods.get(&key).is_some_and(|known| (&known.0, known.1) == (&workload, grace_ends_at)) {
            return Vec::new();
        }
        let former = self.remove(&key);
        let workload = Key { namespace: key.namespace.clone(), name: workload };
        let before = self.summary(&workload);
        let counts = self.by_workload.entry(workload.clone());
        // The pods of one Workload share the text of its name.
        self.pods.insert(key, (counts.key().name.clone(), grace_ends_at));
        *counts.or_default().entry(grace_ends_at).or_default() += 1;
        former.into_iter().chain((self.summary(&workload) != before).then_some(workload)).collect()
    }

    /// Removes a pod. Returns its Workload if that one's summary has changed.
    pub(crate) fn remove(&mut self, pod: &Key) -> Option<Key> {
        let (name, grace_ends_at) = self.pods.remove(pod)?;
        shrink_if_sparse(&mut self.pods);
        let workload = Key { namespace: pod.namespace.clone(), name };
        let before = self.summary(&workload);
        let counts = self.by_workload.get_mut(&workload)?;
        if let Some(others) = counts.remove(&grace_ends_at).filter(|count| *count > 1) {
            counts.insert(grace_ends_at, others - 1);
        }
        if counts.is_empty() {
            self.by_workload.remove(&workload);
            shrink_if_sparse(&mut self.by_workload);
        }
        (self.summary(&workload) != before).then_some(workload)
    }
}
