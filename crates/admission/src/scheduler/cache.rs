//! The scheduler's state between cycles: the ClusterQueues, the Workloads that reserve quota, and those that wait.

use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;

use super::capacity::{Capacity, WorkloadUsage};
use super::cluster_queue::ClusterQueues;
use super::diagnosis::diagnose;
use super::dirty_roots::DirtyRoots;
use super::pending_preemptions::{PendingPreemption, PendingPreemptions};
use super::pending_queues::PendingQueues;
use super::preemption::target::PreemptionTarget;
use super::queue_usage::{CountChange, CountedAs, QueueUsage};
use super::quota_tree::{QuotaNodeId, QuotaTree};
use super::workload::{PendingWorkload, ReservingWorkload};

/// All that the scheduler knows, and which cohort trees need a cycle. It is Kueue's cache and queue manager in one.
#[derive(Default)]
pub(crate) struct Cache {
    cluster_queues: ClusterQueues,
    queue_usage: QueueUsage,
    capacity: Capacity,
    pending_queues: PendingQueues,
    pending_preemptions: PendingPreemptions,
    dirty_roots: DirtyRoots,
}

/// The parts of the cache, as lent to one step of a cycle. A cycle cannot change the ClusterQueues or who reserves
/// quota.
pub(super) struct CacheParts<'a> {
    pub cluster_queues: &'a ClusterQueues,
    pub queue_usage: &'a QueueUsage,
    pub capacity: &'a mut Capacity,
    pub pending_queues: &'a mut PendingQueues,
    pub pending_preemptions: &'a mut PendingPreemptions,
    pub dirty_roots: &'a mut DirtyRoots,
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

    /// The quota tree, with the usage of the present reservations.
    pub(crate) fn quota_tree(&self) -> &QuotaTree {
        self.capacity.actual()
    }

    pub(super) fn parts(&mut self) -> CacheParts<'_> {
        let Self { cluster_queues, queue_usage, capacity, pending_queues, pending_preemptions, dirty_roots } = self;
        CacheParts { cluster_queues, queue_usage, capacity, pending_queues, pending_preemptions, dirty_roots }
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
        let Some(usage) = self.usage_of(workload) else { return false };
        !self.capacity.simulate().without([usage]).will_fit(usage)
    }

    fn usage_of<'w>(&self, workload: &'w ReservingWorkload) -> Option<WorkloadUsage<'w>> {
        let queue = self.cluster_queues.by_name.get(&workload.queue)?;
        Some(WorkloadUsage::of(queue.node, workload))
    }

    pub(crate) fn add_pending(&mut self, pending: &PendingWorkload) {
        self.pending_queues.insert(pending);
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
        if self.pending_preemptions.remove(pending).is_some()
            && let Some(queue) = self.cluster_queues.by_name.get(&pending.queue)
        {
            self.capacity.note_change(queue.node);
        }
        self.mark_dirty(&pending.queue);
    }

    /// Why a Workload is pending, as the last cycle found, but with the present figures. `None` until a cycle has seen
    /// it.
    pub(crate) fn pending_reason(&self, pending: &PendingWorkload) -> Option<PendingReason> {
        if let Some(preemption) = self.pending_preemptions.get(pending) {
            return Some(PendingReason::Preempting(preemption.awaited_evictions));
        }
        let queue = self.cluster_queues.by_name.get(&pending.queue)?;
        let pending_queue = self.pending_queues.get(&pending.queue)?;
        let recorded = pending_queue.pending_reason(&pending.ordering_key, &pending.requests)?;
        // Whether it would fit changes whenever a Workload finishes, and makes no difference while another comes first.
        if let Some(head) = pending_queue.blocking_head().filter(|head| **head != pending.ordering_key.key)
            && matches!(recorded, PendingReason::Short(_) | PendingReason::PodsNotReady(_))
        {
            return Some(PendingReason::Behind { queue: queue.name.clone(), head: head.clone() });
        }
        let present = match recorded {
            PendingReason::Short(_) => diagnose(&pending.requests, queue, self.capacity.actual()),
            _ => None,
        };
        Some(present.unwrap_or_else(|| recorded.clone()))
    }

    /// The Workloads that a pending Workload is preempting.
    pub(crate) fn targets(&self, pending: &PendingWorkload) -> &[PreemptionTarget] {
        self.pending_preemptions.get(pending).map_or(&[], |preemption| &preemption.targets)
    }

    fn mark_dirty(&mut self, queue: &Name) {
        if let Some(queue) = self.cluster_queues.by_name.get(queue) {
            self.dirty_roots.insert(self.capacity.actual().root(queue.node));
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
