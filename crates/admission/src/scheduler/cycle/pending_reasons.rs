//! The reasons why the Workloads that a cycle has left in the pending queues still wait.

use std::ops::Bound;

use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::requests::TotalRequests;

use super::assumed_preemptions::AssumedPreemptions;
use super::context::Context;
use super::head::BlockedHead;
use crate::scheduler::capacity::Capacity;
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::diagnosis::diagnose;
use crate::scheduler::headroom::Headroom;
use crate::scheduler::pending_queues::{EquivalenceClass, PendingQueue};
use crate::scheduler::workload::OrderingKey;

/// The state in which a cycle's last decision has left the cohort tree. Its preemptions are still assumed.
pub(super) struct CycleOutcome<'a> {
    pub context: Context<'a>,
    pub capacity: &'a Capacity,
    pub preemptions: &'a AssumedPreemptions,
    pub blocked_heads: &'a [BlockedHead],
}

impl CycleOutcome<'_> {
    /// Records in a pending queue why its Workloads wait. Returns those whose reason has changed.
    pub(super) fn record_pending_reasons(&self, queue: &ClusterQueue, pending_queue: &mut PendingQueue) -> Vec<Key> {
        let blocking_head = self.blocking_head(queue, pending_queue);
        // Putting reasons into words costs more than the rest of a cycle, so those that still hold are left alone.
        let headroom = Headroom::of(queue, self.capacity.planned());
        let may_have_changed = |(head, class): &(&OrderingKey, &EquivalenceClass)| {
            let is_behind_another = || blocking_head.as_ref().is_some_and(|blocking| *blocking != head.key);
            match class.pending_reason.as_deref() {
                Some(PendingReason::NeverFits(_)) => false,
                Some(PendingReason::Short(_)) => {
                    !is_behind_another() && !headroom.is_plainly_short_for(&class.requests)
                }
                _ => true,
            }
        };
        let reasons: Vec<_> = (pending_queue.classes(Bound::Unbounded).filter(may_have_changed))
            .map(|(head, class)| (head.clone(), self.pending_reason(&class.requests, queue)))
            .collect();
        let mut changed = pending_queue.set_blocking_head(blocking_head);
        for (head, reason) in reasons {
            changed.extend(pending_queue.set_pending_reason(&head, reason).cloned());
        }
        changed
    }

    /// The Workload that all others in a StrictFIFO queue wait behind. It may be a waiting preemptor.
    fn blocking_head(&self, queue: &ClusterQueue, pending_queue: &PendingQueue) -> Option<Key> {
        if !queue.is_strict_fifo() {
            return None;
        }
        let first_pending = pending_queue.classes(Bound::Unbounded).next().map(|(head, _)| head);
        let first = [first_pending, self.preemptions.first_preemptor(queue.node)].into_iter().flatten().min()?;
        Some(first.key.clone())
    }

    fn pending_reason(&self, requests: &TotalRequests, queue: &ClusterQueue) -> PendingReason {
        diagnose(requests, queue, self.capacity.planned())
            .or_else(|| diagnose(requests, queue, self.capacity.actual()))
            .unwrap_or_else(|| self.reason_despite_fitting(queue))
    }

    /// Why a Workload waits although its ClusterQueue has enough quota available.
    fn reason_despite_fitting(&self, queue: &ClusterQueue) -> PendingReason {
        let not_ready = self.context.workloads_blocking_admission();
        if not_ready > 0 {
            return PendingReason::PodsNotReady(not_ready);
        }
        let kept_for = match self.blocked_heads.iter().find(|head| head.queue != queue.node) {
            Some(head) => format!("Workload {}", head.workload),
            None => "Workloads that have preempted others".into(),
        };
        PendingReason::Short(format!(
            "the free quota that ClusterQueue {} could use is kept for {kept_for}",
            queue.name
        ))
    }
}
