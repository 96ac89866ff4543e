//! The reasons why the Workloads that a cycle has left in the pending queues still wait.

use std::collections::BTreeMap;
use std::ops::Bound;

use berth_api::meta::Key;
use berth_workload::mention::Mention;
use berth_workload::pending_reason::{PendingKind, PendingReason};

use super::assumed_preemptions::AssumedPreemptions;
use super::backfill::first::first_that_can_fit;
use super::context::Context;
use super::head::BlockedHead;
use crate::scheduler::capacity::Capacity;
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::diagnosis::{Outlook, shortfalls};
use crate::scheduler::headroom::Headroom;
use crate::scheduler::pending_queues::{EquivalenceClass, PendingQueue};
use crate::scheduler::queue_place::QueuePlace;
use crate::scheduler::quota_tree::QuotaNodeId;

/// The state in which a cycle's last decision has left the cohort tree. Its preemptions are still assumed.
pub(super) struct CycleOutcome<'a> {
    pub context: Context<'a>,
    pub capacity: &'a Capacity,
    pub preemptions: &'a AssumedPreemptions,
    pub blocked_heads: &'a [BlockedHead],
    /// For each ClusterQueue, a Workload whose earmark has kept one of its own waiting.
    pub kept_for: &'a BTreeMap<QuotaNodeId, Key>,
}

impl CycleOutcome<'_> {
    /// Records in a pending queue why its Workloads wait. Returns those whose reason has changed.
    pub(super) fn record_pending_reasons(&self, queue: &ClusterQueue, pending_queue: &mut PendingQueue) -> Vec<Key> {
        let blocking_head = self.blocking_head(queue, pending_queue);
        // Putting reasons into words costs more than the rest of a cycle, so those that still hold are left alone.
        let generation = self.capacity.generation(queue.node);
        let headroom = Headroom::of(queue, self.capacity.planned());
        let checked_with = std::mem::replace(&mut pending_queue.empty_room_version, self.capacity.empty_room_version);
        let have_nodes_changed = !queue.topology_levels.is_empty() && checked_with != self.capacity.empty_room_version;
        let may_have_changed = |(head, class): &(&QueuePlace, &EquivalenceClass)| {
            let is_behind_another =
                || blocking_head.as_ref().is_some_and(|blocking| *blocking != head.ordering_key.key);
            match class.pending_reason.as_deref() {
                Some(PendingReason::NeverFits(_)) => false,
                _ if have_nodes_changed => true,
                Some(PendingReason::Unplaceable(_)) => false,
                Some(PendingReason::Short(_) | PendingReason::KeptFor { .. } | PendingReason::NoRoom(_))
                    if is_behind_another() =>
                {
                    false
                }
                Some(PendingReason::Short(_) | PendingReason::KeptFor { .. }) => {
                    !headroom.is_plainly_short_for(&class.requests)
                }
                // One that has just failed lacks room if it does not lack quota, and measuring room costs far more.
                Some(PendingReason::NoRoom(_)) if class.failed_in.get() == Some(generation) => {
                    !shortfalls(&class.requests, queue, self.capacity.planned()).is_empty()
                }
                _ => true,
            }
        };
        let reasons: Vec<_> = (pending_queue.classes(Bound::Unbounded).filter(may_have_changed))
            .filter_map(|(head, class)| Some((head.clone(), self.new_reason(class, queue)?)))
            .collect();
        let mut changed = pending_queue.set_blocking_head(blocking_head);
        for (head, reason) in reasons {
            changed.extend(pending_queue.set_pending_reason(&head, reason).cloned());
        }
        changed
    }

    /// The Workload that the others of a backfilling or StrictFIFO queue wait behind. In the latter, it may be a waiting
    /// preemptor.
    fn blocking_head(&self, queue: &ClusterQueue, pending_queue: &PendingQueue) -> Option<Key> {
        if queue.backfills {
            return Some(first_that_can_fit(pending_queue, queue, self.capacity)?.0.ordering_key.key.clone());
        }
        if !queue.is_strict_fifo() {
            return None;
        }
        let first_pending = pending_queue.classes(Bound::Unbounded).next().map(|(head, _)| head);
        let first_preemptor = self.preemptions.first_preemptor(queue.node, self.context.local_queue_ranks);
        Some(first_pending.into_iter().chain(&first_preemptor).min()?.ordering_key.key.clone())
    }

    /// Why a class waits. `None` if that is as recorded, apart from figures that are worked out when they are read.
    fn new_reason(&self, class: &EquivalenceClass, queue: &ClusterQueue) -> Option<PendingReason> {
        let mut outlooks = [Outlook::planned(self.capacity), Outlook::actual(self.capacity)].into_iter();
        let Some((outlook, obstacle)) = outlooks.find_map(|it| Some((it, it.obstacle(&class.requests, queue)?))) else {
            return Some(self.reason_despite_fitting(queue));
        };
        let is_recorded = class.pending_reason.as_ref().is_some_and(|recorded| recorded.kind() == obstacle.kind);
        let is_about_nodes = matches!(obstacle.kind, PendingKind::ShortOfRoom | PendingKind::Unplaceable);
        (!(is_recorded && is_about_nodes)).then(|| outlook.describe(obstacle, queue))
    }

    /// Why a Workload waits although its ClusterQueue has enough quota available.
    fn reason_despite_fitting(&self, queue: &ClusterQueue) -> PendingReason {
        let not_ready = self.context.workloads_blocking_admission();
        if not_ready > 0 {
            return PendingReason::PodsNotReady(not_ready);
        }
        let blocked_head = self.blocked_heads.iter().find(|head| head.queue != queue.node).map(|head| &head.workload);
        let what = if queue.topology_levels.is_empty() { "quota" } else { "quota or room" };
        match self.kept_for.get(&queue.node).or(blocked_head) {
            Some(workload) => {
                PendingReason::KeptFor { what, queue: queue.name.clone(), workload: Mention::Named(workload.clone()) }
            }
            None => PendingReason::Short(format!(
                "the free {what} that ClusterQueue {} could use is kept for Workloads that have preempted others",
                queue.name
            )),
        }
    }
}
