//! One scheduling cycle over the ClusterQueues of one cohort tree. Kueue's counterpart is `Scheduler.schedule`.
//!
//! 1. The pending preemptions of earlier cycles are assumed, and the preemptors that need wait no longer are decided.
//! 2. Each ClusterQueue nominates a head: its first pending Workload that fits, or can preempt.
//! 3. The heads are decided one by one, in order of priority or of share. Each queue then nominates its next.
//! 4. The Workloads that are left get their pending reasons.
//!
//! In steps 2 and 3, no Workload may delay one for which [`backfill`] keeps quota.
//!
//! Kueue decides one head of each queue in a cycle. This goes on until nothing more fits, and each Workload is assigned
//! flavors on the usage that the earlier decisions left.
//!
//! A cycle that takes too long is cut short during step 2 or 3. Its decisions stand, and its tree stays dirty. The next
//! cycle skips the Workloads that have already failed, unless something has changed in between.

mod assumed_preemptions;
mod backfill;
mod context;
pub(crate) mod decision;
mod head;
mod nomination;
mod order;
mod pending_reasons;
mod takeover;

use std::ops::Bound;

use berth_api::meta::Key;
use berth_workload::record::Second;
use foldhash::HashSet;

use self::assumed_preemptions::{AssumedPreemption, AssumedPreemptions};
use self::backfill::state::{BackfillState, EarmarkInputs};
use self::context::Context;
use self::decision::{Decision, decide};
use self::head::{BlockedHead, Head};
use self::nomination::Nominator;
use self::order::Heads;
use super::cache::{Cache, CacheParts};
use super::cluster_queue::ClusterQueue;
use super::dirty_roots::CycleEnd;
use super::flavor_assignment::assignment::FlavorAssignment;
use super::pending_queues::PendingQueue;
use super::queue_place::QueuePlace;
use super::quota_tree::QuotaNodeId;
use super::workload::PendingWorkload;
use crate::settings::AdmissionSettings;

/// A scheduling cycle in progress. Call [`Self::next`] until it has no more decisions, then [`Self::explain`]
/// if anybody will read the reasons, and then [`Self::end`].
pub(crate) struct Cycle<'a> {
    settings: &'a AdmissionSettings,
    root: QuotaNodeId,
    now: Second,
    preemptions: AssumedPreemptions,
    backfill: BackfillState,
    /// The heads that are still to be decided.
    heads: Heads,
    /// Whether step 2 is over.
    has_nominated: bool,
    blocked_heads: Vec<BlockedHead>,
    /// The preemptors that have gone back to their pending queues.
    requeued: Vec<Key>,
    /// The Workloads that have taken over a preemption. Each may do so once, so that the cycle ends.
    have_taken_over: HashSet<Key>,
    decision_count: usize,
    /// The value of [`Cache::effort`] beyond which the cycle is cut short.
    effort_limit: u64,
    is_cut_short: bool,
    /// Whether step 3 has led to a decision. Those of step 1 may be the same in each cycle.
    has_progressed: bool,
}

impl<'a> Cycle<'a> {
    /// `effort` is how much the cycle may usually take before it is cut short.
    pub(crate) fn begin(
        root: QuotaNodeId,
        cache: &mut Cache,
        settings: &'a AdmissionSettings,
        now: Second,
        effort: u64,
    ) -> Self {
        let cache = &mut cache.parts();
        Self {
            effort_limit: cache.capacity.effort().saturating_add(cache.dirty_roots.effort_limit(root, effort)),
            is_cut_short: false,
            has_progressed: false,
            settings,
            root,
            now,
            backfill: BackfillState::default(),
            preemptions: AssumedPreemptions::inherit(root, cache),
            heads: Heads::default(),
            has_nominated: false,
            blocked_heads: Vec::new(),
            requeued: Vec::new(),
            have_taken_over: HashSet::default(),
            decision_count: 0,
        }
    }

    /// How many equivalence classes the cycle has to try.
    pub(crate) fn pending_classes(&self, cache: &mut Cache) -> usize {
        let cache = cache.parts();
        let tree = cache.capacity.actual();
        let pending_queues =
            tree.queues_under(self.root).iter().filter_map(|it| cache.pending_queues.get(tree.name(*it)));
        pending_queues.map(PendingQueue::class_count).sum()
    }

    /// Makes the next decision. The caller must apply it to the cache before it asks for another.
    pub(crate) fn next(&mut self, cache: &mut Cache) -> Option<Decision> {
        let cache = &mut cache.parts();
        self.backfill.note_change();
        while let Some(preemptor) = self.preemptions.next_to_reconsider(cache.capacity) {
            if let Some(decision) = self.reconsider(&preemptor, cache) {
                return Some(decision);
            }
        }
        if !std::mem::replace(&mut self.has_nominated, true) {
            let began_at = cache.capacity.effort();
            for node in cache.capacity.actual().queues_under(self.root).to_vec() {
                self.nominate(node, Bound::Unbounded, cache);
            }
            // Deciding gets at least as long as nominating took, or each decision could cost a whole step 2.
            let effort = cache.capacity.effort();
            if effort <= self.effort_limit {
                self.effort_limit = self.effort_limit.max(effort + (effort - began_at));
            }
        }
        self.next_from_heads(cache)
    }

    /// Takes back the latest decision, which must be a [`Decision::Preempt`]. The preemptor is then in no queue.
    pub(crate) fn cancel_preemption(&mut self, cache: &mut Cache) {
        self.preemptions.remove_latest(cache.parts().capacity);
    }

    /// Records why the Workloads that are left still wait. Returns those whose pending reason may have changed.
    pub(crate) fn explain(&mut self, cache: &mut Cache) -> Vec<Key> {
        let cache = &mut cache.parts();
        let context = Context::new(self.settings, self.now, cache);
        let mut changed = std::mem::take(&mut self.requeued);
        changed.extend(self.preemptions.standing().iter().map(|it| it.preemptor.ordering_key.key.clone()));
        let outcome = pending_reasons::CycleOutcome {
            context,
            capacity: cache.capacity,
            preemptions: &self.preemptions,
            blocked_heads: &self.blocked_heads,
            kept_for: &self.backfill.kept_for,
        };
        for &node in cache.capacity.actual().queues_under(self.root).iter().filter(|_| !self.is_cut_short) {
            let name = cache.capacity.actual().name(node);
            if let (Some(queue), Some(pending_queue)) = (context.queue(name), cache.pending_queues.get_mut(name)) {
                changed.extend(outcome.record_pending_reasons(queue, pending_queue));
            }
        }
        changed
    }

    pub(crate) fn end(self, cache: &mut Cache) {
        let cache = &mut cache.parts();
        self.preemptions.hand_back(self.root, cache);
        if self.backfill.has_seen_earmarked_nodes {
            cache.dirty_roots.note_earmarked_nodes(self.root);
        }
        let cut_short = CycleEnd::CutShort { has_decided: self.has_progressed };
        cache.dirty_roots.note_end(self.root, if self.is_cut_short { cut_short } else { CycleEnd::Complete });
    }

    /// Decides anew for a preemptor of an earlier cycle, ahead of all heads and earmarks. It is requeued unless that succeeds.
    fn reconsider(&mut self, preemptor: &PendingWorkload, cache: &mut CacheParts) -> Option<Decision> {
        self.requeue(preemptor, cache);
        let context = Context::new(self.settings, self.now, cache);
        let queue = context.queue(&preemptor.queue)?;
        let assignment = context.assign_flavors(preemptor, queue, &self.preemptions, cache.capacity).ok()?;
        let decision = decide(context, preemptor, queue, &assignment, &self.blocked_heads, cache.capacity)?;
        self.record(&decision, queue, &assignment, cache);
        match decision {
            Decision::Reserve(pending, assignment) => Some(Decision::ReserveAfterPreemption(pending, assignment)),
            other => Some(other),
        }
    }

    /// Works through the heads in order, until one leads to a decision.
    fn next_from_heads(&mut self, cache: &mut CacheParts) -> Option<Decision> {
        loop {
            // A nomination that has passed the limit has missed its head, so nothing may be decided after it.
            self.is_cut_short = cache.capacity.effort() > self.effort_limit;
            if self.is_cut_short {
                return None;
            }
            let (node, head) = self.heads.pop(self.settings.shares_fairly(), cache.capacity.simulate())?;
            let queue = cache.cluster_queues.by_name.get(&head.pending.queue)?;
            if head.nominated_at != Some(self.decision_count) {
                self.nominate(node, Bound::Included(&head.place), cache);
            } else if head.is_blocked {
                self.blocked_heads.push(BlockedHead::new(node, head, cache.capacity));
            } else if let Some(decision) = self.decide_head(&head, queue, cache) {
                // The decision has made this head stale. It stays, so that its queue nominates again when its turn
                // comes.
                self.heads.insert(node, head);
                self.has_progressed = true;
                return Some(decision);
            } else if !queue.is_strict_fifo() {
                self.backfill.passed_over.extend(queue.backfills.then(|| head.pending.ordering_key.key.clone()));
                self.nominate(node, Bound::Excluded(&head.place), cache);
            }
        }
    }

    /// Decides for a head. If it takes over a preemption, the former preemptor is requeued, and may be nominated again.
    fn decide_head(&mut self, head: &Head, queue: &ClusterQueue, cache: &mut CacheParts) -> Option<Decision> {
        let context = Context::new(self.settings, self.now, cache);
        let Head { pending, assignment, takes_over, .. } = head;
        let Some(index) = takes_over.as_ref().and_then(|preemptor| self.preemptions.position(preemptor)) else {
            let inputs =
                EarmarkInputs { context, queue, pending_queues: cache.pending_queues, preemptions: &self.preemptions };
            let decision = self.backfill.decide(head, inputs, &self.blocked_heads, cache.capacity)?;
            self.record(&decision, queue, assignment, cache);
            return Some(decision);
        };
        let decision = self.preemptions.without(index, cache.capacity, |_, preemptions, capacity| {
            self.backfill.forget_earmarks();
            let inputs = EarmarkInputs { context, queue, pending_queues: cache.pending_queues, preemptions };
            self.backfill.decide(head, inputs, &self.blocked_heads, capacity)
        });
        self.backfill.forget_earmarks();
        let decision = decision?;
        let former = self.preemptions.remove(index, cache.capacity);
        self.record(&decision, queue, assignment, cache);
        self.have_taken_over.insert(pending.ordering_key.key.clone());
        self.requeue(&former.preemptor, cache);
        former.queues().for_each(|queue| self.heads.note_change(queue));
        if let Some(next_head) = self.find_head(former.queue, Bound::Unbounded, cache) {
            // The caller has yet to apply the decision to the cache, so this head is stale from the start.
            self.heads.insert(former.queue, Head { nominated_at: None, ..next_head });
        }
        Some(decision)
    }

    /// Counts a decision, which makes all heads stale. A preemptor leaves its pending queue, and its quota is set
    /// aside.
    fn record(
        &mut self,
        decision: &Decision,
        queue: &ClusterQueue,
        assignment: &FlavorAssignment,
        cache: &mut CacheParts,
    ) {
        self.decision_count += 1;
        if let Decision::Preempt(preemptor, targets, placements) = decision {
            cache.pending_queues.remove(preemptor);
            let preemption = AssumedPreemption {
                preemptor: preemptor.clone(),
                queue: queue.node,
                quota: assignment.usage.clone(),
                placements: placements.clone(),
                targets: targets.clone(),
            };
            preemption.queues().for_each(|queue| self.heads.note_change(queue));
            self.preemptions.add(preemption, cache.capacity);
        }
    }

    fn requeue(&mut self, preemptor: &PendingWorkload, cache: &mut CacheParts) {
        cache.pending_queues.insert(preemptor, cache.local_queue_ranks);
        self.requeued.push(preemptor.ordering_key.key.clone());
    }

    fn nominate(&mut self, node: QuotaNodeId, from: Bound<&QueuePlace>, cache: &mut CacheParts) {
        if let Some(head) = self.find_head(node, from, cache) {
            self.heads.insert(node, head);
        }
    }

    fn find_head(&mut self, node: QuotaNodeId, from: Bound<&QueuePlace>, cache: &mut CacheParts) -> Option<Head> {
        let context = Context::new(self.settings, self.now, cache);
        let queue = context.queue(cache.capacity.actual().name(node))?;
        let mut nominator = Nominator {
            context,
            queue,
            preemptions: &mut self.preemptions,
            capacity: cache.capacity,
            pending_queues: cache.pending_queues,
            backfill: &mut self.backfill,
            have_taken_over: &self.have_taken_over,
            decision_count: self.decision_count,
            effort_limit: self.effort_limit,
        };
        nominator.nominate(from)
    }
}
