//! The search of a pending queue for its head. Kueue's counterparts are `Heads` and `Scheduler.nominate`.

use std::ops::Bound;

use berth_api::kueue::ReclaimPolicy;
use berth_api::meta::Key;
use berth_workload::preemption_chain::ChainDepth;
use foldhash::HashSet;

use super::assumed_preemptions::AssumedPreemptions;
use super::context::Context;
use super::head::Head;
use super::takeover;
use crate::scheduler::capacity::Capacity;
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::diagnosis::is_plainly_short;
use crate::scheduler::flavor_assignment::assignment::{AssignmentFailure, FlavorAssignment};
use crate::scheduler::pending_queues::PendingQueue;
use crate::scheduler::workload::{OrderingKey, PendingWorkload};

/// The search for one ClusterQueue's head. It leaves the preemptions and the capacity as it found them.
pub(super) struct Nominator<'a> {
    pub context: Context<'a>,
    pub queue: &'a ClusterQueue,
    pub preemptions: &'a mut AssumedPreemptions,
    pub capacity: &'a mut Capacity,
    pub have_taken_over: &'a HashSet<Key>,
    pub decision_count: usize,
}

impl Nominator<'_> {
    /// Finds the first Workload, starting at `from`, that fits or can preempt. A StrictFIFO queue tries only one.
    pub(super) fn nominate(&mut self, pending_queue: &PendingQueue, from: Bound<&OrderingKey>) -> Option<Head> {
        let queue = self.queue;
        let mut in_order = pending_queue.class_heads(from).map(|(ordering_key, requests)| PendingWorkload {
            ordering_key: ordering_key.clone(),
            queue: queue.name.clone(),
            requests: requests.clone(),
        });
        if queue.is_strict_fifo() {
            self.nominate_strict(in_order.next()?)
        } else {
            self.nominate_best_effort(in_order)
        }
    }

    fn nominate_strict(&mut self, pending: PendingWorkload) -> Option<Head> {
        // A waiting preemptor is out of the pending queue, but still blocks the Workloads behind it.
        if self.preemptions.first_preemptor(self.queue.node).is_some_and(|first| *first < pending.ordering_key) {
            return None;
        }
        if let Some(head) = self.nominate_for_takeover(&pending) {
            return Some(head);
        }
        // A queue that can reclaim from any borrower has no need to keep others from borrowing.
        let can_always_reclaim = self.queue.spec.preemption.reclaim_within_cohort == ReclaimPolicy::Any;
        match self.context.assign_flavors(&pending, self.queue, self.preemptions, self.capacity) {
            Ok(assignment) => Some(self.head(pending, assignment)),
            Err(AssignmentFailure::NoTargets(assignment)) if !can_always_reclaim => {
                Some(Head { is_blocked: true, ..self.head(pending, assignment) })
            }
            Err(_) => None,
        }
    }

    fn nominate_best_effort(&mut self, in_order: impl Iterator<Item = PendingWorkload>) -> Option<Head> {
        let mut depth_without_candidates = None;
        for pending in in_order {
            if let Some(head) = self.nominate_for_takeover(&pending) {
                return Some(head);
            }
            if self.cannot_fit_or_preempt(&pending, depth_without_candidates) {
                depth_without_candidates = Some(pending.ordering_key.chain_depth);
            } else if let Ok(assignment) =
                self.context.assign_flavors(&pending, self.queue, self.preemptions, self.capacity)
            {
                return Some(self.head(pending, assignment));
            }
        }
        None
    }

    /// Nominates a Workload in place of another queue's preemptor, if fair sharing calls for that. See [`takeover`].
    fn nominate_for_takeover(&mut self, pending: &PendingWorkload) -> Option<Head> {
        if !self.context.settings.shares_fairly()
            || self.preemptions.standing().is_empty()
            || self.have_taken_over.contains(&pending.ordering_key.key)
        {
            return None;
        }
        let (preemptor, assignment) =
            takeover::find(self.context, pending, self.queue, self.preemptions, self.capacity)?;
        Some(Head { takes_over: Some(preemptor), ..self.head(pending.clone(), assignment) })
    }

    /// Whether a Workload plainly does not fit and has no preemption candidates. That is true of most Workloads in a
    /// busy cohort, and far cheaper to find out than assigning flavors.
    ///
    /// `depth_without_candidates` is the chain depth of a Workload ahead in the queue that had no candidates. One
    /// further back at the same depth has no more right to preempt, so its candidates need not be listed.
    fn cannot_fit_or_preempt(&self, pending: &PendingWorkload, depth_without_candidates: Option<ChainDepth>) -> bool {
        let tree = self.capacity.planned();
        is_plainly_short(&pending.requests, self.queue, tree)
            && (depth_without_candidates == Some(pending.ordering_key.chain_depth)
                || self.context.preemptor(pending, self.queue, self.preemptions).has_no_candidates(tree))
    }

    fn head(&self, pending: PendingWorkload, assignment: FlavorAssignment) -> Head {
        Head { pending, assignment, is_blocked: false, takes_over: None, nominated_at: Some(self.decision_count) }
    }
}
