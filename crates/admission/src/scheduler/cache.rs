//! Who holds quota and who waits for it, and the pass that moves Workloads from the one to the other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::Usage;
use foldhash::HashMap;

use super::cluster_queue::ClusterQueues;
use super::flavor_assignment::diagnosis::diagnose;
use super::pending_queue::{OrderingKey, PendingQueue};
use super::preemption::PreemptionTarget;
use super::queue_usage::{CountChange, QueueUsage, ReservingWorkload};
use super::quota_tree::{QuotaNodeId, QuotaTree};

/// A Workload that can be admitted as soon as there is quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingWorkload {
    pub(crate) ordering_key: OrderingKey,
    pub(crate) queue: Name,
    pub(crate) requests: Arc<TotalRequests>,
}

/// Quota that is set aside for an applicant until evicted Workloads have left. The applicant is out of its line.
pub(super) struct PendingPreemption {
    pub(super) pending: PendingWorkload,
    pub(super) usage: Usage,
    /// Empty if it counts on what the victims of other claims leave over.
    pub(super) targets: Vec<PreemptionTarget>,
    pub(super) awaited: usize,
}

#[derive(Default)]
pub(crate) struct Cache {
    pub queues: ClusterQueues,
    pub queue_usage: QueueUsage,
    /// Usage as it is.
    pub actual: QuotaTree,
    /// The same, except during a pass: then victims have left, and claims are met.
    pub(super) planned: QuotaTree,
    pub(super) pending_queues: HashMap<Name, PendingQueue>,
    /// By queue, then Workload.
    pub(super) preemptions: HashMap<Name, BTreeMap<Key, PendingPreemption>>,
    /// The roots under which something has changed since their last pass.
    dirty_roots: BTreeSet<QuotaNodeId>,
}

impl Cache {
    /// Takes a new layout. Claims are judged afresh, and keep their turn.
    pub(crate) fn replace_queues(&mut self, queues: ClusterQueues, mut tree: QuotaTree) {
        for queue in queues.by_name.values() {
            if let Some(totals) = self.queue_usage.queues.get(&queue.name) {
                tree.add_usage(queue.node, &totals.reserved);
            }
        }
        for preemption in self.preemptions.values_mut().flat_map(BTreeMap::values_mut) {
            let queue_of = |target: &PreemptionTarget| queues.by_name.get(&target.workload.queue);
            preemption.targets.retain_mut(|target| queue_of(target).map(|queue| target.node = queue.node).is_some());
        }
        (self.queues, self.planned, self.actual) = (queues, tree.clone(), tree);
        self.pending_queues.values_mut().for_each(PendingQueue::clear_pending_reasons);
        self.dirty_roots.clear();
        self.mark_all_dirty();
    }

    pub(crate) fn count_reserving(&mut self, workload: &Arc<ReservingWorkload>, change: CountChange) {
        self.queue_usage.count_reserving(workload, change);
        if let Some(queue) = self.queues.by_name.get(&workload.queue) {
            for tree in [&mut self.actual, &mut self.planned] {
                match change {
                    CountChange::Add => tree.add_usage(queue.node, &workload.usage),
                    CountChange::Remove => tree.remove_usage(queue.node, &workload.usage),
                }
            }
        }
        self.mark_dirty(&workload.queue);
    }

    /// Whether a holder has more than its queue could give it now.
    pub(crate) fn is_overdrawn(&mut self, workload: &ReservingWorkload) -> bool {
        let Some(queue) = self.queues.by_name.get(&workload.queue) else { return false };
        self.actual.remove_usage(queue.node, &workload.usage);
        let fits = self.actual.fits(queue.node, &workload.usage);
        self.actual.add_usage(queue.node, &workload.usage);
        !fits
    }

    pub(crate) fn add_pending(&mut self, pending: &PendingWorkload) {
        self.pending_queues
            .entry(pending.queue.clone())
            .or_default()
            .insert(pending.ordering_key.clone(), &pending.requests);
        self.mark_dirty(&pending.queue);
    }

    /// Lets an applicant go first in the next pass, as it has had others evicted.
    pub(crate) fn add_preemptor(&mut self, pending: &PendingWorkload) {
        self.insert_preemption(PendingPreemption {
            pending: pending.clone(),
            usage: Usage::default(),
            targets: Vec::new(),
            awaited: 0,
        });
        self.mark_dirty(&pending.queue);
    }

    pub(crate) fn remove_pending(&mut self, pending: &PendingWorkload) {
        self.dequeue(pending);
        if let Some(preemptions) = self.preemptions.get_mut(&pending.queue) {
            preemptions.remove(&pending.ordering_key.key);
        }
        self.mark_dirty(&pending.queue);
    }

    pub(super) fn dequeue(&mut self, pending: &PendingWorkload) {
        if let Some(pending_queue) = self.pending_queues.get_mut(&pending.queue) {
            pending_queue.remove(&pending.ordering_key, &pending.requests);
            if pending_queue.is_empty() {
                self.pending_queues.remove(&pending.queue);
            }
        }
    }

    pub(super) fn insert_preemption(&mut self, preemption: PendingPreemption) {
        self.preemptions
            .entry(preemption.pending.queue.clone())
            .or_default()
            .insert(preemption.pending.ordering_key.key.clone(), preemption);
    }

    /// As of the last pass, but with the present figures.
    pub(crate) fn pending_reason(&self, pending: &PendingWorkload) -> Option<PendingReason> {
        match self.preemptions.get(&pending.queue).and_then(|preemptions| preemptions.get(&pending.ordering_key.key)) {
            Some(preemption) => Some(PendingReason::Preempting(preemption.awaited)),
            None => {
                let (queue, requests) = (self.queues.by_name.get(&pending.queue)?, &pending.requests);
                let pending_queue = self.pending_queues.get(&pending.queue)?;
                let pending_reason = pending_queue.pending_reason(&pending.ordering_key, requests)?;
                // Whether it would fit changes with every finish, and makes no difference while another comes first.
                if let Some(head) = pending_queue.blocker().filter(|head| **head != pending.ordering_key.key)
                    && matches!(pending_reason, PendingReason::Short(_) | PendingReason::PodsNotReady(_))
                {
                    return Some(PendingReason::Behind { queue: queue.name.clone(), head: head.clone() });
                }
                matches!(pending_reason, PendingReason::Short(_))
                    .then(|| diagnose(requests, queue, &self.actual))
                    .flatten()
                    .or_else(|| Some(pending_reason.clone()))
            }
        }
    }

    /// Whom an applicant has set out to evict.
    pub(crate) fn targets(&self, pending: &PendingWorkload) -> &[PreemptionTarget] {
        let preemption =
            self.preemptions.get(&pending.queue).and_then(|preemptions| preemptions.get(&pending.ordering_key.key));
        preemption.map_or(&[], |preemption| &preemption.targets)
    }

    fn mark_dirty(&mut self, queue: &Name) {
        self.dirty_roots.extend(self.queues.by_name.get(queue).map(|queue| self.actual.root(queue.node)));
    }

    pub(crate) fn mark_all_dirty(&mut self) {
        self.dirty_roots.extend(self.queues.by_name.values().map(|queue| self.actual.root(queue.node)));
    }

    pub(crate) fn pop_dirty_root(&mut self) -> Option<QuotaNodeId> {
        self.dirty_roots.pop_first()
    }
}
