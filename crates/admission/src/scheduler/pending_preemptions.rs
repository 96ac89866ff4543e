//! The preemptions whose targets have yet to release their quota, as they are kept from one cycle to the next.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::resources::Usage;
use berth_workload::topology::Placements;
use foldhash::HashMap;

use super::cluster_queue::ClusterQueues;
use super::preemption::target::PreemptionTarget;
use super::workload::PendingWorkload;

/// Quota that is set aside for a preemptor until its targets have left, so that no other Workload takes it first.
/// Meanwhile the preemptor is out of its pending queue.
pub(super) struct PendingPreemption {
    pub preemptor: PendingWorkload,
    /// The quota that is set aside.
    pub usage: Usage,
    /// The room on nodes that is set aside.
    pub placements: Placements,
    /// The Workloads that it evicted. There are none if it counts on what other preemptors' targets leave over.
    pub targets: Vec<PreemptionTarget>,
    /// How many evicted Workloads it waits for, to show in its status.
    pub awaited_evictions: usize,
}

impl PendingPreemption {
    /// A preemption that is known only from the preemptor's status, as after a restart. It sets nothing aside, and only
    /// keeps the preemptor's turn.
    pub(super) fn with_unknown_targets(preemptor: PendingWorkload) -> Self {
        Self {
            preemptor,
            usage: Usage::default(),
            placements: Placements::default(),
            targets: Vec::new(),
            awaited_evictions: 0,
        }
    }
}

/// The pending preemptions, by ClusterQueue and preemptor. A cycle takes out those of its cohort tree while it runs.
#[derive(Default)]
pub(super) struct PendingPreemptions(HashMap<Name, BTreeMap<Key, PendingPreemption>>);

impl PendingPreemptions {
    pub(super) fn get(&self, preemptor: &PendingWorkload) -> Option<&PendingPreemption> {
        self.0.get(&preemptor.queue)?.get(&preemptor.ordering_key.key)
    }

    pub(super) fn insert(&mut self, preemption: PendingPreemption) {
        let PendingWorkload { queue, ordering_key, .. } = &preemption.preemptor;
        self.0.entry(queue.clone()).or_default().insert(ordering_key.key.clone(), preemption);
    }

    pub(super) fn remove(&mut self, preemptor: &PendingWorkload) -> Option<PendingPreemption> {
        self.0.get_mut(&preemptor.queue)?.remove(&preemptor.ordering_key.key)
    }

    /// The room on nodes that is set aside for each preemptor.
    pub(super) fn placements(&self) -> impl Iterator<Item = &Placements> {
        self.0.values().flat_map(BTreeMap::values).map(|preemption| &preemption.placements)
    }

    pub(super) fn has_any_in(&self, queue: &Name) -> bool {
        self.0.get(queue).is_some_and(|of_queue| !of_queue.is_empty())
    }

    /// Takes out the preemptions whose preemptors are in one ClusterQueue.
    pub(super) fn take(&mut self, queue: &Name) -> impl Iterator<Item = PendingPreemption> + use<> {
        self.0.remove(queue).unwrap_or_default().into_values()
    }

    /// Points each target at its ClusterQueue's node in a new quota tree, and drops those whose ClusterQueue is gone.
    pub(super) fn relocate_targets(&mut self, cluster_queues: &ClusterQueues) {
        for preemption in self.0.values_mut().flat_map(BTreeMap::values_mut) {
            preemption.targets.retain_mut(|target| {
                let Some(queue) = cluster_queues.by_name.get(&target.workload.queue) else { return false };
                target.node = queue.node;
                true
            });
        }
    }
}
