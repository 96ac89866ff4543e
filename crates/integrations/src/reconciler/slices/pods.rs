//! The pods of a current slice, measured against the quota that it has for them.

use std::sync::Arc;

use berth_api::frameworks::POD;
use berth_api::kueue::WorkloadStatus;
use berth_api::kueue::pods::ELASTIC_GATE;
use berth_api::meta::Key;
use berth_workload::action::{Effects, Step};
use berth_workload::contract::StartClearance;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::{WorkloadRecord, held_count};
use jiff::Timestamp;

use crate::elastic::pod::ElasticPod;
use crate::elastic::pod_index::PodSetPods;
use crate::gate_removal::GateRemovals;
use crate::pods::TERMINATION_PATIENCE;
use crate::reconciler::view::JobView;

/// The pods of one pod set of a slice.
#[derive(Clone, Copy)]
pub(super) struct SlicePods<'a> {
    view: JobView<'a>,
    slice: &'a WorkloadRecord,
    pods: Option<&'a PodSetPods>,
    /// For how many the slice has quota.
    pub held: u32,
    now: Timestamp,
}

impl<'a> SlicePods<'a> {
    pub(super) fn new(
        view: JobView<'a>,
        (slice, status): (&'a WorkloadRecord, &WorkloadStatus),
        set: &PodSet,
        now: Timestamp,
    ) -> Self {
        let pods = view.pods.elastic.pod_set(&slice.pods_key(), &set.name);
        Self { view, slice, pods, held: held_count(status, set), now }
    }

    fn past_gate(self) -> u32 {
        count(self.pods.map_or(0, |pods| pods.past_gate(TERMINATION_PATIENCE, self.now)))
    }

    /// How many are past the gate, or may be.
    pub(super) fn taken(self) -> u32 {
        self.past_gate().saturating_add(count(self.pods.map_or(0, |pods| pods.claimed.len())))
    }

    /// When the first terminating pod stops counting, even if it is still there.
    pub(super) fn next_deadline(self) -> Option<Timestamp> {
        self.pods?.deadlines(TERMINATION_PATIENCE, self.now).next()
    }

    /// The next write that lets a pod run, if fewer than `wanted` do. They go in the order of their names.
    pub(super) fn ungating_step(self, wanted: u32, clearance: &StartClearance) -> Option<Step> {
        let (pods, limit, taken) = (self.pods?, wanted.min(self.held), self.taken());
        // Which of the claimed pods will run must be settled first, unless all of the quota is in use anyway.
        if taken > limit {
            let pod = self.first_writable(pods.claimed.iter().rev()).filter(|_| self.past_gate() < self.held)?;
            return Some(Step::write(POD, &pod.revision, pod.fence(), Effects::default()));
        }
        let pod = self.first_writable(pods.claimed.iter().chain(pods.waiting.first().filter(|_| taken < limit)))?;
        let updates = clearance.admission_checks().iter().flat_map(|check| &check.pod_set_updates);
        let change = pod.ungating(&self.slice.revision.key.name, updates)?;
        let samples = vec![GateRemovals::of(clearance).sample(ELASTIC_GATE, false, self.now)];
        Some(Step::write(POD, &pod.revision, change, Effects { samples, ..Effects::default() }))
    }

    /// The next write that moves a pod's place in a topology from an earlier slice to this one.
    pub(super) fn moving_step(self) -> Option<Step> {
        let slice = &self.slice.revision.key.name;
        let pod = self.first_writable(self.pods?.placed_elsewhere(slice))?;
        Some(Step::write(POD, &pod.revision, ElasticPod::move_to(slice), Effects::default()))
    }

    fn first_writable(self, names: impl Iterator<Item = &'a Arc<str>>) -> Option<&'a ElasticPod> {
        let key = |name: &Arc<str>| Key { namespace: self.slice.revision.key.namespace.clone(), name: name.clone() };
        let mut tracked = names.filter_map(|name| self.view.pods.elastic.pod(&key(name)));
        tracked.find(|tracked| !tracked.pending_write.blocks_writes(self.now)).map(|tracked| &tracked.pod)
    }

    /// When a pod whose last write has failed may be written to again.
    pub(super) fn next_retry(self) -> Option<Timestamp> {
        let pods = self.pods?;
        let key = |name: &Arc<str>| Key { namespace: self.slice.revision.key.namespace.clone(), name: name.clone() };
        let written = pods.claimed.iter().chain(pods.placed_elsewhere(&self.slice.revision.key.name));
        let times = written.filter_map(|name| self.view.pods.elastic.pod(&key(name))?.pending_write.retry_at());
        times.filter(|time| self.now < *time).min()
    }
}

impl JobView<'_> {
    /// Whether pods that have a place in a topology still name an earlier slice. Their places look free until then.
    pub(in crate::reconciler) fn has_pods_to_move(self, slice: &WorkloadRecord) -> bool {
        let chain = slice.pods_key();
        let mut pod_sets = slice.pod_sets.iter().filter_map(|set| self.pods.elastic.pod_set(&chain, &set.name));
        pod_sets.any(|pods| pods.placed_elsewhere(&slice.revision.key.name).next().is_some())
    }
}

fn count(pods: usize) -> u32 {
    u32::try_from(pods).unwrap_or(u32::MAX)
}
