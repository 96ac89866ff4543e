//! The scheduler's state between cycles: the ClusterQueues, the Workloads that reserve quota, and those that wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_topology::{Misfit, NodeCapacity, Room, RoomChanges};
use berth_workload::mention::Mention;
use berth_workload::pending_reason::PendingReason;
use berth_workload::topology::{PlacedPodSet, Placement, Placements};

use super::capacity::{Capacity, WorkloadUsage};
use super::cluster_queue::{ClusterQueue, ClusterQueues};
use super::diagnosis::Outlook;
use super::dirty_roots::DirtyRoots;
use super::pending_preemptions::{PendingPreemption, PendingPreemptions};
use super::pending_queues::PendingQueues;
use super::preemption::target::PreemptionTarget;
use super::queue_place::{LocalQueueRanks, UsageRank};
use super::queue_usage::{CountChange, CountedAs, QueueUsage};
use super::quota_tree::{QuotaNodeId, QuotaTree};
use super::workload::{PendingWorkload, ReservingWorkload};

/// All that the scheduler knows, and which cohort trees need a cycle. It is Kueue's cache and queue manager in one.
#[derive(Default)]
pub(crate) struct Cache {
    cluster_queues: ClusterQueues,
    queue_usage: QueueUsage,
    local_queue_ranks: LocalQueueRanks,
    capacity: Capacity,
    pending_queues: PendingQueues,
    pending_preemptions: PendingPreemptions,
    /// The room that is set aside for each Workload whose second pass waits for others to leave.
    claimed_room: BTreeMap<Key, Placements>,
    dirty_roots: DirtyRoots,
    /// Whether all nodes and bound pods have been stored. Until they are, a node that is missing has not failed, and
    /// one that seems free may not be.
    pub are_nodes_listed: bool,
}

/// The parts of the cache, as lent to one step of a cycle. A cycle cannot change the ClusterQueues or who reserves
/// quota.
pub(super) struct CacheParts<'a> {
    pub cluster_queues: &'a ClusterQueues,
    pub queue_usage: &'a QueueUsage,
    pub local_queue_ranks: &'a LocalQueueRanks,
    pub capacity: &'a mut Capacity,
    pub pending_queues: &'a mut PendingQueues,
    pub pending_preemptions: &'a mut PendingPreemptions,
    pub dirty_roots: &'a mut DirtyRoots,
}

impl CacheParts<'_> {
    /// Asks for a cycle, with nothing remembered, in the tree of each ClusterQueue with a Topology that `is_concerned`.
    pub(super) fn wake_for_nodes(&mut self, is_concerned: impl Fn(&ClusterQueue, QuotaNodeId) -> bool) {
        for queue in self.cluster_queues.by_name.values().filter(|queue| !queue.topology_levels.is_empty()) {
            let root = self.capacity.actual().root(queue.node);
            if is_concerned(queue, root) {
                self.capacity.note_change(root);
                self.dirty_roots.insert(root);
            }
        }
    }
}

impl Cache {
    /// A cache whose cycles take no shortcuts.
    #[cfg(test)]
    pub(crate) fn plain() -> Self {
        let mut cache = Self::default();
        cache.capacity.is_plain = true;
        cache
    }

    pub(crate) fn cluster_queues(&self) -> &ClusterQueues {
        &self.cluster_queues
    }

    pub(crate) fn queue_usage(&self) -> &QueueUsage {
        &self.queue_usage
    }

    pub(crate) fn local_queue_ranks(&self) -> &LocalQueueRanks {
        &self.local_queue_ranks
    }

    /// Sets or removes the rank of a LocalQueue, which points at `queue`.
    pub(crate) fn set_local_queue_rank(&mut self, local_queue: &Key, queue: Option<&Name>, rank: Option<UsageRank>) {
        if !self.local_queue_ranks.set(local_queue, rank) {
            return;
        }
        let Some((name, queue)) = queue.and_then(|name| Some((name, self.cluster_queues.by_name.get(name)?))) else {
            return;
        };
        if let Some(pending_queue) = self.pending_queues.get_mut(&queue.name) {
            pending_queue.move_local_queue(local_queue, rank.unwrap_or_default());
        }
        // Victims are now tried in another order, with which a search that has failed may succeed.
        self.capacity.note_change(queue.node);
        self.mark_dirty(name);
    }

    /// The quota tree, with the usage of the present reservations.
    pub(crate) fn quota_tree(&self) -> &QuotaTree {
        self.capacity.actual()
    }

    pub(crate) fn nodes(&self) -> &NodeCapacity {
        &self.capacity.nodes
    }

    /// The nodes, for changes to nodes and pods. Those count once [`Self::follow_nodes`] has been called.
    pub(crate) fn nodes_mut(&mut self) -> &mut NodeCapacity {
        &mut self.capacity.nodes
    }

    /// Whether a Workload is placed in a flavor that still has its Topology, so that its nodes are kept track of.
    pub(crate) fn has_nodes_of(&self, workload: &ReservingWorkload) -> bool {
        workload.placements.iter().any(|set| self.nodes().flavors().contains_key(&set.flavor))
    }

    /// Drops all nodes and pods, and keeps what Workloads have been given.
    pub(crate) fn forget_nodes(&mut self) {
        self.capacity.nodes = NodeCapacity::default();
        self.capacity.nodes.set_flavors(self.cluster_queues.topology_flavors.clone());
        self.queue_usage.all_reserving().for_each(|workload| self.capacity.count_on_nodes(workload, CountChange::Add));
        self.plan_room_set_aside(CountChange::Add);
    }

    /// Counts all room that is set aside for preemptors in the planned usage, or takes it out.
    fn plan_room_set_aside(&mut self, change: CountChange) {
        let set_aside = self.pending_preemptions.placements().chain(self.claimed_room.values());
        set_aside.for_each(|placements| self.capacity.plan_on_nodes(placements, change));
    }

    /// Frees the room that was set aside for a Workload's second pass, and returns it.
    pub(crate) fn take_claimed_room(&mut self, workload: &Key) -> Option<Placements> {
        self.claimed_room.remove(workload).inspect(|room| self.capacity.plan_on_nodes(room, CountChange::Remove))
    }

    /// Sets room aside for a Workload's second pass, if any. Others may have use for what it had `before`.
    pub(crate) fn set_claimed_room(&mut self, workload: &Key, room: Option<Placements>, before: Option<Placements>) {
        if before.is_some() && before != room {
            self.parts().wake_for_nodes(|_, _| true);
        }
        if let Some(room) = room {
            self.capacity.plan_on_nodes(&room, CountChange::Add);
            self.claimed_room.insert(workload.clone(), room);
        }
    }

    /// Asks for the cycles that the latest changes on nodes call for, and returns those changes. Less room lets nothing
    /// more fit. It matters only to a preemptor or an earmark that was counting on it, and to the reason of a Workload that
    /// could now never be placed.
    pub(crate) fn follow_nodes(&mut self) -> RoomChanges {
        let changes = self.capacity.nodes.take_changes();
        self.capacity.empty_room_version += u64::from(changes.has_empty_room_changed);
        if !changes.grown.is_empty() {
            self.parts().wake_for_nodes(|queue, _| queue.topology_levels.keys().any(|it| changes.grown.contains(it)));
        }
        if !changes.shrunk.is_empty() {
            self.dirty_roots.note_earmarks_may_have_moved();
        }
        for queue in self.cluster_queues.by_name.values().filter(|_| !changes.shrunk.is_empty()) {
            let may_have_new_reasons = changes.has_empty_room_changed
                && !queue.topology_levels.is_empty()
                && self.pending_queues.get(&queue.name).is_some();
            if may_have_new_reasons || self.pending_preemptions.has_any_in(&queue.name) {
                self.dirty_roots.insert(self.capacity.actual().root(queue.node));
            }
        }
        changes
    }

    /// What is available beside the present reservations.
    pub(crate) fn outlook(&self) -> Outlook<'_> {
        Outlook::actual(&self.capacity)
    }

    pub(super) fn parts(&mut self) -> CacheParts<'_> {
        CacheParts {
            cluster_queues: &self.cluster_queues,
            queue_usage: &self.queue_usage,
            local_queue_ranks: &self.local_queue_ranks,
            capacity: &mut self.capacity,
            pending_queues: &mut self.pending_queues,
            pending_preemptions: &mut self.pending_preemptions,
            dirty_roots: &mut self.dirty_roots,
        }
    }

    /// Replaces all ClusterQueues and cohorts. `tree` must have no usage in it yet. Pending preemptions stay, and the
    /// next cycle checks them against the new quotas before it looks at other Workloads.
    pub(crate) fn replace_queues(&mut self, cluster_queues: ClusterQueues, tree: QuotaTree) {
        self.capacity.reset(&cluster_queues, tree);
        for queue in cluster_queues.by_name.values() {
            for workload in self.queue_usage.reserving_workloads(&queue.name) {
                self.capacity.count_reservation(queue.node, workload, CountChange::Add);
            }
        }
        self.pending_preemptions.relocate_targets(&cluster_queues);
        self.pending_queues.forget_findings();
        self.cluster_queues = cluster_queues;
        self.dirty_roots = DirtyRoots::default();
        self.mark_all_dirty();
    }

    /// Adds or removes a Workload's reservation.
    pub(crate) fn count_reserving(&mut self, workload: &Arc<ReservingWorkload>, change: CountChange) {
        self.queue_usage.count_reserving(workload, change);
        self.capacity.count_on_nodes(workload, change);
        if let Some(queue) = self.cluster_queues.by_name.get(&workload.queue) {
            self.capacity.count_reservation(queue.node, workload, change);
        }
        self.mark_dirty(&workload.queue);
    }

    /// Replaces a reservation with one that [is scheduled like it](ReservingWorkload::is_scheduled_like), which needs
    /// no cycle.
    pub(crate) fn recount_reserving(&mut self, earlier: &Arc<ReservingWorkload>, later: &Arc<ReservingWorkload>) {
        self.queue_usage.count_reserving(earlier, CountChange::Remove);
        self.queue_usage.count_reserving(later, CountChange::Add);
    }

    /// Adds a pending or finished Workload to its queues' totals, or removes it. Scheduling does not depend on these.
    pub(crate) fn count_without_quota(
        &mut self,
        queue: Option<&Name>,
        local_queue: &Key,
        counted_as: CountedAs,
        change: CountChange,
    ) {
        self.queue_usage.count(queue, local_queue, counted_as, change);
    }

    /// Whether a Workload reserves more than its ClusterQueue could give it now. Ask only between cycles.
    pub(crate) fn is_overdrawn(&mut self, workload: &ReservingWorkload) -> bool {
        let Some(queue) = self.cluster_queues.by_name.get(&workload.queue) else { return false };
        let usage = WorkloadUsage::of_quota(queue.node, &workload.usage);
        !self.capacity.simulate().without([usage]).will_fit(usage)
    }

    /// Whether a leaf of a Workload's placements has been given to more pods than it holds. A leaf that could not hold
    /// them anyway does not count, since that is a failed or cordoned node. Ask only between cycles.
    pub(crate) fn is_overcommitted(&mut self, workload: &ReservingWorkload) -> bool {
        self.plan_room_set_aside(CountChange::Remove);
        let capacity = &mut self.capacity;
        let is_overcommitted = workload.placements.iter().any(|set| {
            set.placement.leaves().any(|(values, count)| {
                let mut placement = Placement::new(set.placement.levels().to_vec());
                placement.push(values.iter().cloned(), count);
                let (name, flavor, per_pod) = (set.name.clone(), set.flavor.clone(), set.per_pod.clone());
                let leaf = [PlacedPodSet { name, flavor, per_pod, placement }];
                capacity.plan_on_nodes(&leaf, CountChange::Remove);
                let is_taken = capacity.nodes.holds(&leaf, Room::Empty) && !capacity.nodes.holds(&leaf, Room::Planned);
                capacity.plan_on_nodes(&leaf, CountChange::Add);
                is_taken
            })
        });
        self.plan_room_set_aside(CountChange::Add);
        is_overcommitted
    }

    pub(crate) fn add_pending(&mut self, pending: &PendingWorkload) {
        self.pending_queues.insert(pending, &self.local_queue_ranks);
        self.mark_dirty(&pending.queue);
    }

    /// Adds a pending Workload that has already preempted others. The next cycle looks at it before the pending queues.
    pub(crate) fn add_preemptor(&mut self, pending: &PendingWorkload) {
        self.pending_preemptions.insert(PendingPreemption::with_unknown_targets(pending.clone()));
        self.mark_dirty(&pending.queue);
    }

    /// Removes a pending Workload, and its pending preemption if it has one.
    pub(crate) fn remove_pending(&mut self, pending: &PendingWorkload) {
        self.pending_queues.remove(pending);
        if let Some(preemption) = self.pending_preemptions.remove(pending) {
            if let Some(queue) = self.cluster_queues.by_name.get(&pending.queue) {
                self.capacity.note_change(queue.node);
            }
            if !preemption.placements.is_empty() {
                self.capacity.plan_on_nodes(&preemption.placements, CountChange::Remove);
                self.parts().wake_for_nodes(|_, _| true);
            }
        }
        self.mark_dirty(&pending.queue);
    }

    /// Why a Workload is pending, as the last cycle found, but with the present figures. `None` until a cycle has seen
    /// it.
    pub(crate) fn pending_reason(&self, pending: &PendingWorkload) -> Option<PendingReason> {
        if let Some(preemption) = self.pending_preemptions.get(pending) {
            return Some(match preemption.awaited_evictions {
                0 if !preemption.placements.is_empty() => PendingReason::TerminatingPods,
                evictions => PendingReason::Preempting(evictions),
            });
        }
        let queue = self.cluster_queues.by_name.get(&pending.queue)?;
        let pending_queue = self.pending_queues.get(&pending.queue)?;
        let recorded = pending_queue.pending_reason(pending)?;
        // Whether it would fit changes whenever a Workload finishes, and makes no difference while another comes first.
        if let Some(head) = pending_queue.blocking_head().filter(|head| **head != pending.ordering_key.key)
            && matches!(
                recorded,
                PendingReason::Short(_)
                    | PendingReason::KeptFor { .. }
                    | PendingReason::NoRoom(_)
                    | PendingReason::PodsNotReady(_)
            )
        {
            return Some(match (queue.backfills, queue.name.clone(), Mention::Named(head.clone())) {
                (true, queue, head) => PendingReason::BehindEarmark { queue, head },
                (false, queue, head) => PendingReason::Behind { queue, head },
            });
        }
        let present = match recorded {
            PendingReason::Short(_)
            | PendingReason::KeptFor { .. }
            | PendingReason::NoRoom(_)
            | PendingReason::Unplaceable(_) => {
                self.outlook().diagnose(&pending.requests, queue).filter(|present| present.kind() == recorded.kind())
            }
            _ => None,
        };
        Some(present.unwrap_or_else(|| recorded.clone()))
    }

    /// How a pending Workload misses the nodes of each choice of flavors for which it has quota. It is empty unless
    /// room on nodes is what it lacks.
    pub(crate) fn misfits(&self, pending: &PendingWorkload) -> Vec<Misfit> {
        let queue = self.cluster_queues.by_name.get(&pending.queue);
        queue.map(|queue| self.outlook().misfits(&pending.requests, queue)).unwrap_or_default()
    }

    /// The Workload that the others of a StrictFIFO or backfilling queue were waiting behind after the last cycle.
    pub(crate) fn blocking_head(&self, queue: &Name) -> Option<&Key> {
        self.pending_queues.get(queue)?.blocking_head()
    }

    /// The Workloads that a pending Workload is preempting.
    pub(crate) fn targets(&self, pending: &PendingWorkload) -> &[PreemptionTarget] {
        self.pending_preemptions.get(pending).map_or(&[], |preemption| &preemption.targets)
    }

    fn mark_dirty(&mut self, queue: &Name) {
        if let Some(queue) = self.cluster_queues.by_name.get(queue) {
            self.dirty_roots.insert(self.capacity.actual().root(queue.node));
            if !queue.topology_levels.is_empty() {
                self.dirty_roots.note_earmarks_may_have_moved();
            }
        }
    }

    /// Asks for a cycle in every cohort tree.
    pub(crate) fn mark_all_dirty(&mut self) {
        for queue in self.cluster_queues.by_name.values() {
            self.dirty_roots.insert(self.capacity.actual().root(queue.node));
        }
    }

    pub(crate) fn has_dirty_roots(&self) -> bool {
        !self.dirty_roots.is_empty()
    }

    /// Takes the root of a cohort tree that needs a cycle. A ClusterQueue without a cohort is a tree of its own.
    pub(crate) fn pop_dirty_root(&mut self) -> Option<QuotaNodeId> {
        self.dirty_roots.pop()
    }

    /// Lets the other cohort trees go before this one when scheduling goes on.
    pub(crate) fn pause_at(&mut self, root: QuotaNodeId) {
        self.dirty_roots.pause_at(root);
    }

    /// How much work the scheduler has done so far. One unit takes about a tenth of a microsecond.
    pub(crate) fn effort(&self) -> u64 {
        self.capacity.effort()
    }
}
