//! All earmarks that the Workloads of one cohort tree must respect, and which of them binds whom.

use std::collections::BTreeMap;

use berth_api::meta::Key;
use berth_workload::record::Second;

use super::departures::departures;
use super::earmark::{Earmark, would_borrow};
use super::first::first_that_can_fit;
use crate::scheduler::capacity::{Capacity, NodeUsage, WorkloadUsage};
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::cycle::assumed_preemptions::AssumedPreemptions;
use crate::scheduler::cycle::context::Context;
use crate::scheduler::cycle::decision::{Decision, fit_at_once};
use crate::scheduler::cycle::head::BlockedHead;
use crate::scheduler::flavor_assignment::assignment::FlavorAssignment;
use crate::scheduler::headroom::Headroom;
use crate::scheduler::pending_queues::{EquivalenceClass, PendingQueues};
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::quota_tree::share::DominantResourceShare;
use crate::scheduler::workload::{Deadline, OrderingKey, PendingWorkload};

/// A Workload's rank among those of other ClusterQueues. An earmark binds only those of a later rank. The order is total, so
/// no two earmarks keep each other's Workloads waiting.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    borrows: bool,
    /// The present share of its ClusterQueue, if it borrows under fair sharing.
    share: Option<DominantResourceShare>,
    ordering_key: OrderingKey,
}

impl Rank {
    fn of(
        workload: &PendingWorkload,
        queue: QuotaNodeId,
        borrows: bool,
        context: Context,
        capacity: &Capacity,
    ) -> Self {
        let share =
            (borrows && context.settings.shares_fairly()).then(|| capacity.planned().dominant_resource_share(queue));
        Self { borrows, share, ordering_key: workload.ordering_key.clone() }
    }
}

/// What is left in a ClusterQueue once the Workload of its own earmark has started.
pub(in crate::scheduler::cycle) struct Spare {
    due: Deadline,
    headroom: Headroom,
}

impl Spare {
    /// Whether a Workload would delay that one, by a cheap test that misses cases.
    pub(in crate::scheduler::cycle) fn plainly_excludes(&self, class: &EquivalenceClass, now: Second) -> bool {
        !Deadline::after(now, class.time_limit).is_by(self.due) && self.headroom.is_plainly_short_for(&class.requests)
    }
}

/// The earmarks of a cohort tree's ClusterQueues, and those of other trees on nodes, in order of rank. They are valid until
/// the next decision.
#[derive(Default)]
pub(in crate::scheduler::cycle) struct Earmarks(Vec<(Rank, Earmark)>);

impl Earmarks {
    pub(in crate::scheduler::cycle) fn of(
        root: QuotaNodeId,
        context: Context,
        pending_queues: &PendingQueues,
        preemptions: &AssumedPreemptions,
        capacity: &mut Capacity,
    ) -> Self {
        let mut departures_by_tree = BTreeMap::new();
        let mut after = |not_before, workload: &PendingWorkload, queue: &ClusterQueue, capacity: &mut Capacity| {
            let tree = (capacity.actual().root(queue.node), queue.topology_levels.is_empty());
            let all =
                departures_by_tree.entry(tree).or_insert_with(|| departures(queue, context, preemptions, capacity));
            Earmark::after(all, not_before, workload, queue, capacity)
        };
        let mut ranked = Vec::new();
        for queue in queues_that_concern(root, context, capacity) {
            let first = pending_queues.get(&queue.name).and_then(|all| first_that_can_fit(all, queue, capacity));
            let Some(first) = first.map(|(place, class)| class.first(place, &queue.name)) else { continue };
            let earmark =
                Earmark::at_once(&first, queue, capacity).or_else(|| after(Deadline::Passed, &first, queue, capacity));
            ranked.extend(
                earmark
                    .map(|earmark| (Rank::of(&first, queue.node, earmark.borrows, context, capacity), earmark, queue)),
            );
        }
        ranked.sort_by(|one, other| one.0.cmp(&other.0));

        // A Workload that fits already, and that an earlier earmark keeps waiting, needs nothing kept until that one is due.
        let mut earmarks = Self::default();
        for (rank, earmark, queue) in ranked {
            let ends_by = earmark.assignment.ends_by(&earmark.workload, queue, context.now);
            let mut earlier = earmarks.0.iter().map(|(_, earlier)| earlier).filter(|_| earmark.due == Deadline::Passed);
            let obstacle = earlier.find(|it| !ends_by.is_by(it.due) && !it.can_spare(earmark.usage(), &[], capacity));
            let put_off = obstacle.and_then(|obstacle| after(obstacle.due, &earmark.workload, queue, capacity));
            earmarks.0.push((rank, put_off.unwrap_or(earmark)));
        }
        earmarks
    }

    pub(in crate::scheduler::cycle) fn has_any_on_nodes(&self) -> bool {
        self.0.iter().any(|(_, earmark)| !earmark.assignment.placements.is_empty())
    }

    pub(in crate::scheduler::cycle) fn spare(&self, queue: &ClusterQueue, capacity: &mut Capacity) -> Option<Spare> {
        let (_, earmark) = self.0.iter().find(|(_, earmark)| earmark.queue == queue.node)?;
        let (root, mut simulation) = (capacity.actual().root(queue.node), capacity.simulate());
        simulation.leave_nodes_alone();
        Earmark::assume_started(&[earmark], root, &mut simulation);
        Some(Spare { due: earmark.due, headroom: Headroom::of(queue, simulation.planned()) })
    }

    /// Lets a decision stand if it delays no Workload that it must not, or else finds flavors and nodes that are spare.
    /// `nominated` is the assignment that it was made from. The error is the Workload that it would delay.
    pub(in crate::scheduler::cycle) fn respect(
        &self,
        decision: Decision,
        nominated: &FlavorAssignment,
        (queue, context): (&ClusterQueue, Context),
        blocked_heads: &[BlockedHead],
        capacity: &mut Capacity,
    ) -> Result<Decision, Key> {
        if self.0.is_empty() {
            return Ok(decision);
        }
        let pending = decision.pending();
        let (assignment, targets, placements) = match &decision {
            Decision::Reserve(_, it) | Decision::ReserveAfterPreemption(_, it) => (it, &[][..], &it.placements),
            Decision::Preempt(_, targets, placements) => (nominated, &targets[..], placements),
        };
        let usage = WorkloadUsage { nodes: NodeUsage::Placed(placements), ..assignment.usage_in(queue.node) };
        let binding = self.outlasted_by(pending, assignment, queue, context, capacity);
        let Some(delayed) = binding.iter().find(|earmark| !earmark.can_spare(usage, targets, capacity)) else {
            return Ok(decision);
        };
        let delayed = delayed.key().clone();
        if matches!(decision, Decision::Preempt(..)) {
            return Err(delayed);
        }

        let (root, mut simulation) = (capacity.actual().root(queue.node), capacity.simulate());
        blocked_heads.iter().for_each(|head| simulation.add(head.withheld()));
        let mut started = simulation.simulate();
        Earmark::assume_started(&binding, root, &mut started);
        let other = fit_at_once(pending, queue, nominated, &started);
        drop(started);
        let Some(other) = other else { return Err(delayed) };
        let usage = WorkloadUsage { nodes: NodeUsage::Placed(&other.placements), ..other.usage_in(queue.node) };
        // What is spare later may be set aside now, for a preemptor.
        let is_free = simulation.fits_now(usage);
        drop(simulation);
        let binding = self.outlasted_by(pending, &other, queue, context, capacity);
        match is_free && binding.iter().all(|earmark| earmark.can_spare(usage, &[], capacity)) {
            true => Ok(Decision::Reserve(pending.clone(), other)),
            false => Err(delayed),
        }
    }

    /// The earmarks that bind a Workload, and that it may still be running at when they are due.
    fn outlasted_by(
        &self,
        pending: &PendingWorkload,
        assignment: &FlavorAssignment,
        queue: &ClusterQueue,
        context: Context,
        capacity: &Capacity,
    ) -> Vec<&Earmark> {
        let key = &pending.ordering_key.key;
        let borrows = match assignment.targets.is_empty() {
            true => would_borrow(queue.node, &assignment.usage, capacity.planned()),
            false => assignment.borrowing_level > 0,
        };
        let rank = match self.0.iter().find(|(_, earmark)| earmark.key() == key) {
            Some((rank, _)) => rank.clone(),
            None => Rank::of(pending, queue.node, borrows, context, capacity),
        };
        let ends_by = assignment.ends_by(pending, queue, context.now);
        let binding =
            self.0.iter().filter(|(own, earmark)| earmark.key() != key && (earmark.queue == queue.node || *own < rank));
        binding.map(|(_, earmark)| earmark).filter(|earmark| !ends_by.is_by(earmark.due)).collect()
    }
}

/// The backfilling ClusterQueues that share quota with a cohort tree, or may share nodes with it.
fn queues_that_concern<'a>(root: QuotaNodeId, context: Context<'a>, capacity: &Capacity) -> Vec<&'a ClusterQueue> {
    let tree = capacity.actual();
    let has_topology = |queue: &ClusterQueue| !queue.topology_levels.is_empty();
    let mut backfilling: Vec<_> =
        context.cluster_queues.backfilling.iter().filter_map(|it| context.queue(it)).collect();
    let uses_nodes = backfilling.iter().any(|queue| has_topology(queue))
        && tree.queues_under(root).iter().filter_map(|node| context.queue(tree.name(*node))).any(has_topology);
    backfilling.retain(|queue| tree.root(queue.node) == root || (uses_nodes && has_topology(queue)));
    backfilling
}
