//! The pending preemptions of one cohort tree while a cycle runs.
//!
//! The cycle plans as if they were over. Other Workloads then neither take the quota that is set aside for a preemptor,
//! nor preempt for quota that is about to be released anyway.

use berth_api::meta::Key;
use berth_topology::PodSetToPlace;
use berth_workload::resources::Usage;
use berth_workload::topology::Placements;
use foldhash::HashSet;

use crate::scheduler::cache::CacheParts;
use crate::scheduler::capacity::{Capacity, NodeUsage, WorkloadUsage};
use crate::scheduler::pending_preemptions::PendingPreemption;
use crate::scheduler::preemption::target::PreemptionTarget;
use crate::scheduler::queue_place::{LocalQueueRanks, QueuePlace};
use crate::scheduler::queue_usage::CountChange;
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::workload::{PendingWorkload, pod_set_to_place};

/// A [`PendingPreemption`] that counts in the planned usage.
pub(super) struct AssumedPreemption {
    pub preemptor: PendingWorkload,
    /// The preemptor's ClusterQueue.
    pub queue: QuotaNodeId,
    /// The quota that is set aside for the preemptor.
    pub quota: Usage,
    /// The room on nodes that is set aside for it.
    pub placements: Placements,
    pub targets: Vec<PreemptionTarget>,
}

impl AssumedPreemption {
    pub(super) fn usage(&self) -> WorkloadUsage<'_> {
        WorkloadUsage { queue: self.queue, quota: &self.quota, nodes: NodeUsage::Placed(&self.placements) }
    }

    /// The pods that room is set aside for.
    fn pods(&self) -> Vec<PodSetToPlace<'_>> {
        let pods = self.placements.iter().filter_map(|placed| {
            let set = self.preemptor.requests.pod_sets.iter().find(|set| set.name == placed.name)?;
            Some(pod_set_to_place(set, &placed.flavor, placed.placement.leaves().map(|(_, count)| count).sum()))
        });
        pods.collect()
    }

    fn target_usages(&self) -> impl Iterator<Item = WorkloadUsage<'_>> {
        self.targets.iter().map(PreemptionTarget::usage)
    }

    fn count(&self, change: CountChange, capacity: &mut Capacity) {
        capacity.count_preemption(self.usage(), self.targets.iter().map(|it| (it.node, &*it.workload)), change);
    }

    /// The ClusterQueues whose planned usage it changes.
    pub(super) fn queues(&self) -> impl Iterator<Item = QuotaNodeId> {
        self.targets.iter().map(|target| target.node).chain([self.queue])
    }

    /// Whether the preemptor should go on waiting: it does not fit yet, and will once its targets have left.
    fn is_worth_waiting_for(&self, capacity: &mut Capacity) -> bool {
        let mut simulation = capacity.simulate();
        simulation.remove(self.usage());
        let will_fit = simulation.will_fit(self.usage());
        // Quota that is unused now may have been released for another preemptor, so the other preemptions stay assumed.
        self.target_usages().for_each(|target| simulation.add(target));
        let pods = self.pods();
        let anywhere = WorkloadUsage { nodes: NodeUsage::ToPlace(&pods), ..self.usage() };
        !self.targets.is_empty() && will_fit && !simulation.fits_now(anywhere)
    }
}

/// The preemptions that a cycle has assumed. Each counts in the planned usage for exactly as long as it is in here.
#[derive(Default)]
pub(super) struct AssumedPreemptions {
    /// Those of earlier cycles that are still to be checked, in reverse queue order.
    inherited: Vec<AssumedPreemption>,
    /// Those that this cycle has checked or decided, in that order.
    standing: Vec<AssumedPreemption>,
    /// The targets of both.
    targeted: HashSet<Key>,
    /// The room on nodes that was set aside when the cycle began.
    inherited_placements: Vec<Placements>,
}

impl AssumedPreemptions {
    /// Takes a cohort tree's pending preemptions out of the cache and assumes them, less the targets that have left.
    pub(super) fn inherit(root: QuotaNodeId, cache: &mut CacheParts) -> Self {
        let mut all = Self::default();
        for queue in cache.capacity.actual().queues_under(root).to_vec() {
            for pending in cache.pending_preemptions.take(cache.capacity.actual().name(queue)) {
                let PendingPreemption { preemptor, usage, placements, mut targets, .. } = pending;
                cache.capacity.plan_on_nodes(&placements, CountChange::Remove);
                all.inherited_placements.extend((!placements.is_empty()).then(|| placements.clone()));
                targets.retain_mut(|target| match cache.queue_usage.current(&target.workload) {
                    // A target whose job has since left its pods running would be waited for in vain.
                    Some(current) if current.is_evicted && current.is_preemptible => {
                        target.workload = current.clone();
                        true
                    }
                    _ => false,
                });
                let preemption = AssumedPreemption { preemptor, queue, quota: usage, placements, targets };
                all.assume(&preemption, cache.capacity);
                all.inherited.push(preemption);
            }
        }
        all.inherited.sort_by(|one, other| other.preemptor.ordering_key.cmp(&one.preemptor.ordering_key));
        all
    }

    /// Checks the inherited preemptions in queue order, up to the first that is not worth waiting for. That one is
    /// dropped, and its preemptor is returned to be decided again.
    pub(super) fn next_to_reconsider(&mut self, capacity: &mut Capacity) -> Option<PendingWorkload> {
        while let Some(preemption) = self.inherited.pop() {
            if !preemption.is_worth_waiting_for(capacity) {
                self.forget(&preemption, capacity);
                capacity.note_change(preemption.queue);
                return Some(preemption.preemptor);
            }
            self.standing.push(preemption);
        }
        None
    }

    /// Puts the standing preemptions back into the cache, which leaves the planned usage of quota equal to the actual.
    /// Their room on nodes stays set aside, since other cohort trees could take it.
    pub(super) fn hand_back(mut self, root: QuotaNodeId, cache: &mut CacheParts) {
        if self.inherited_placements.iter().any(|earlier| self.standing.iter().all(|it| it.placements != *earlier)) {
            cache.wake_for_nodes(|_, other_root| other_root != root);
        }
        let all_evictions = self.targeted.len();
        for preemption in std::mem::take(&mut self.standing) {
            self.forget(&preemption, cache.capacity);
            let AssumedPreemption { preemptor, quota, placements, targets, .. } = preemption;
            cache.capacity.plan_on_nodes(&placements, CountChange::Add);
            let awaited_evictions = if targets.is_empty() { all_evictions } else { targets.len() };
            cache.pending_preemptions.insert(PendingPreemption {
                preemptor,
                usage: quota,
                placements,
                targets,
                awaited_evictions,
            });
        }
    }

    /// The preemptions that this cycle has checked or decided. The indexes that other methods take are into this.
    pub(super) fn standing(&self) -> &[AssumedPreemption] {
        &self.standing
    }

    /// The Workloads that are already being preempted, and that the planned usage therefore leaves out.
    pub(super) fn targeted(&self) -> &HashSet<Key> {
        &self.targeted
    }

    pub(super) fn position(&self, preemptor: &Key) -> Option<usize> {
        self.standing.iter().position(|it| it.preemptor.ordering_key.key == *preemptor)
    }

    /// The place of a ClusterQueue's first waiting preemptor.
    pub(super) fn first_preemptor(&self, queue: QuotaNodeId, ranks: &LocalQueueRanks) -> Option<QueuePlace> {
        self.standing.iter().filter(|it| it.queue == queue).map(|it| ranks.place(&it.preemptor)).min()
    }

    pub(super) fn add(&mut self, preemption: AssumedPreemption, capacity: &mut Capacity) {
        self.assume(&preemption, capacity);
        capacity.note_change(preemption.queue);
        self.standing.push(preemption);
    }

    pub(super) fn remove(&mut self, index: usize, capacity: &mut Capacity) -> AssumedPreemption {
        let preemption = self.standing.remove(index);
        self.forget(&preemption, capacity);
        capacity.note_change(preemption.queue);
        preemption
    }

    pub(super) fn remove_latest(&mut self, capacity: &mut Capacity) {
        if let Some(latest) = self.standing.len().checked_sub(1) {
            self.remove(latest, capacity);
        }
    }

    /// Runs `trial` as if one preemption did not exist. It is given that preemption, the others, and the capacity.
    pub(super) fn without<T>(
        &mut self,
        index: usize,
        capacity: &mut Capacity,
        trial: impl FnOnce(&AssumedPreemption, &Self, &mut Capacity) -> T,
    ) -> T {
        let preemption = self.standing.remove(index);
        self.forget(&preemption, capacity);
        let result = trial(&preemption, self, capacity);
        self.assume(&preemption, capacity);
        self.standing.insert(index, preemption);
        result
    }

    fn assume(&mut self, preemption: &AssumedPreemption, capacity: &mut Capacity) {
        preemption.count(CountChange::Add, capacity);
        for target in &preemption.targets {
            self.targeted.insert(target.key().clone());
        }
    }

    fn forget(&mut self, preemption: &AssumedPreemption, capacity: &mut Capacity) {
        preemption.count(CountChange::Remove, capacity);
        for target in &preemption.targets {
            self.targeted.remove(target.key());
        }
    }
}
