//! What a cycle keeps of backfill from one step to the next.

use std::collections::BTreeMap;

use berth_api::meta::Key;
use foldhash::HashSet;

use super::earmarks::Earmarks;
use crate::scheduler::capacity::Capacity;
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::cycle::assumed_preemptions::AssumedPreemptions;
use crate::scheduler::cycle::context::Context;
use crate::scheduler::cycle::decision::{Decision, decide};
use crate::scheduler::cycle::head::{BlockedHead, Head};
use crate::scheduler::pending_queues::PendingQueues;
use crate::scheduler::quota_tree::QuotaNodeId;

/// The earmarks of a cycle, which are worked out only once some Workload would fit, and whom they have kept waiting.
#[derive(Default)]
pub(in crate::scheduler::cycle) struct BackfillState {
    earmarks: Option<Earmarks>,
    /// The heads of backfilling queues that have led to no decision since the last one.
    pub passed_over: HashSet<Key>,
    /// For each ClusterQueue, the Workload whose earmark first kept one of its own waiting.
    pub kept_for: BTreeMap<QuotaNodeId, Key>,
    pub has_seen_earmarked_nodes: bool,
}

/// What earmarks are worked out from, besides the capacity.
#[derive(Clone, Copy)]
pub(in crate::scheduler::cycle) struct EarmarkInputs<'a> {
    pub context: Context<'a>,
    pub queue: &'a ClusterQueue,
    pub pending_queues: &'a PendingQueues,
    pub preemptions: &'a AssumedPreemptions,
}

impl BackfillState {
    /// Forgets what a change of the planned usage has outdated.
    pub(in crate::scheduler::cycle) fn note_change(&mut self) {
        self.earmarks = None;
        self.passed_over.clear();
    }

    /// Forgets the earmarks, around a trial with other preemptions.
    pub(in crate::scheduler::cycle) fn forget_earmarks(&mut self) {
        self.earmarks = None;
    }

    pub(in crate::scheduler::cycle) fn earmarks(
        &mut self,
        inputs: EarmarkInputs,
        capacity: &mut Capacity,
    ) -> &Earmarks {
        let EarmarkInputs { context, queue, pending_queues, preemptions } = inputs;
        let root = capacity.actual().root(queue.node);
        let earmarks =
            self.earmarks.get_or_insert_with(|| Earmarks::of(root, context, pending_queues, preemptions, capacity));
        self.has_seen_earmarked_nodes |= earmarks.has_any_on_nodes();
        earmarks
    }

    /// As [`decide`], and with no delay to a Workload whose earmark binds the head.
    pub(in crate::scheduler::cycle) fn decide(
        &mut self,
        Head { pending, assignment, .. }: &Head,
        inputs: EarmarkInputs,
        blocked_heads: &[BlockedHead],
        capacity: &mut Capacity,
    ) -> Option<Decision> {
        let EarmarkInputs { context, queue, .. } = inputs;
        let decision = decide(context, pending, queue, assignment, blocked_heads, capacity)?;
        let earmarks = self.earmarks(inputs, capacity);
        match earmarks.respect(decision, assignment, (queue, context), blocked_heads, capacity) {
            Ok(decision) => Some(decision),
            Err(delayed) => {
                self.kept_for.entry(queue.node).or_insert(delayed);
                None
            }
        }
    }
}
