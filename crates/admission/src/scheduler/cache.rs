//! Who holds quota and who waits for it, and the pass that moves Workloads from the one to the other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::Usage;
use foldhash::HashMap;

use super::cluster_queue::Queues;
use super::flavor_assignment::diagnosis::diagnose;
use super::pending_queue::{OrderingKey, PendingQueue};
use super::preemption::Victim;
use super::queue_usage::{Direction, QueueUsage, ReservingWorkload};
use super::tree::{QuotaNodeId, QuotaTree};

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
    pub(super) victims: Vec<Victim>,
    pub(super) awaited: usize,
}

#[derive(Default)]
pub(crate) struct Cache {
    pub queues: Queues,
    pub queue_usage: QueueUsage,
    /// Usage as it is.
    pub actual: QuotaTree,
    /// The same, except during a pass: then victims have left, and claims are met.
    pub(super) planned: QuotaTree,
    pub(super) lines: HashMap<Name, PendingQueue>,
    /// By queue, then Workload.
    pub(super) claims: HashMap<Name, BTreeMap<Key, PendingPreemption>>,
    /// The roots under which something has changed since their last pass.
    dirty_roots: BTreeSet<QuotaNodeId>,
}

impl Cache {
    /// Takes a new layout. Claims are judged afresh, and keep their turn.
    pub(crate) fn rearrange(&mut self, queues: Queues, mut tree: QuotaTree) {
        for queue in queues.by_name.values() {
            if let Some(totals) = self.queue_usage.queues.get(&queue.name) {
                tree.add_usage(queue.node, &totals.reserved);
            }
        }
        for claim in self.claims.values_mut().flat_map(BTreeMap::values_mut) {
            let queue_of = |victim: &Victim| queues.by_name.get(&victim.holder.queue);
            claim.victims.retain_mut(|victim| queue_of(victim).map(|queue| victim.node = queue.node).is_some());
        }
        (self.queues, self.planned, self.actual) = (queues, tree.clone(), tree);
        self.lines.values_mut().for_each(PendingQueue::forget_waits);
        self.dirty_roots.clear();
        self.mark_all_dirty();
    }

    pub(crate) fn hold(&mut self, holder: &Arc<ReservingWorkload>, direction: Direction) {
        self.queue_usage.hold(holder, direction);
        if let Some(queue) = self.queues.by_name.get(&holder.queue) {
            for tree in [&mut self.actual, &mut self.planned] {
                match direction {
                    Direction::In => tree.add_usage(queue.node, &holder.usage),
                    Direction::Out => tree.remove_usage(queue.node, &holder.usage),
                }
            }
        }
        self.mark_dirty(&holder.queue);
    }

    /// Whether a holder has more than its queue could give it now.
    pub(crate) fn is_overdrawn(&mut self, holder: &ReservingWorkload) -> bool {
        let Some(queue) = self.queues.by_name.get(&holder.queue) else { return false };
        self.actual.remove_usage(queue.node, &holder.usage);
        let fits = self.actual.fits(queue.node, &holder.usage);
        self.actual.add_usage(queue.node, &holder.usage);
        !fits
    }

    pub(crate) fn line_up(&mut self, pending: &PendingWorkload) {
        self.lines.entry(pending.queue.clone()).or_default().insert(pending.ordering_key.clone(), &pending.requests);
        self.mark_dirty(&pending.queue);
    }

    /// Lets an applicant go first in the next pass, as it has had others evicted.
    pub(crate) fn pin(&mut self, pending: &PendingWorkload) {
        self.keep(PendingPreemption {
            pending: pending.clone(),
            usage: Usage::default(),
            victims: Vec::new(),
            awaited: 0,
        });
        self.mark_dirty(&pending.queue);
    }

    pub(crate) fn withdraw(&mut self, pending: &PendingWorkload) {
        self.leave_line(pending);
        if let Some(claims) = self.claims.get_mut(&pending.queue) {
            claims.remove(&pending.ordering_key.key);
        }
        self.mark_dirty(&pending.queue);
    }

    pub(super) fn leave_line(&mut self, pending: &PendingWorkload) {
        if let Some(line) = self.lines.get_mut(&pending.queue) {
            line.remove(&pending.ordering_key, &pending.requests);
            if line.is_empty() {
                self.lines.remove(&pending.queue);
            }
        }
    }

    pub(super) fn keep(&mut self, claim: PendingPreemption) {
        self.claims
            .entry(claim.pending.queue.clone())
            .or_default()
            .insert(claim.pending.ordering_key.key.clone(), claim);
    }

    /// As of the last pass, but with the present figures.
    pub(crate) fn wait(&self, pending: &PendingWorkload) -> Option<PendingReason> {
        match self.claims.get(&pending.queue).and_then(|claims| claims.get(&pending.ordering_key.key)) {
            Some(claim) => Some(PendingReason::Preempting(claim.awaited)),
            None => {
                let (queue, requests) = (self.queues.by_name.get(&pending.queue)?, &pending.requests);
                let line = self.lines.get(&pending.queue)?;
                let wait = line.wait(&pending.ordering_key, requests)?;
                // Whether it would fit changes with every finish, and makes no difference while another comes first.
                if let Some(head) = line.blocker().filter(|head| **head != pending.ordering_key.key)
                    && matches!(wait, PendingReason::Short(_) | PendingReason::PodsNotReady(_))
                {
                    return Some(PendingReason::Behind { queue: queue.name.clone(), head: head.clone() });
                }
                matches!(wait, PendingReason::Short(_))
                    .then(|| diagnose(requests, queue, &self.actual))
                    .flatten()
                    .or_else(|| Some(wait.clone()))
            }
        }
    }

    /// Whom an applicant has set out to evict.
    pub(crate) fn victims(&self, pending: &PendingWorkload) -> &[Victim] {
        let claim = self.claims.get(&pending.queue).and_then(|claims| claims.get(&pending.ordering_key.key));
        claim.map_or(&[], |claim| &claim.victims)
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
