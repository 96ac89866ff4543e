//! Takeovers: under fair sharing, a pending Workload may get the quota that is set aside for another queue's preemptor.
//!
//! Quota is set aside for preemptors in the order in which they arrive, but fair sharing admits in the order of shares.
//! Without a takeover, an early arrival would be admitted beyond its share, and a further Workload would be evicted to
//! make up for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::kueue::ReclaimPolicy;
use berth_api::meta::Key;

use super::assumed_preemptions::{AssumedPreemption, AssumedPreemptions};
use super::context::Context;
use crate::scheduler::capacity::{Capacity, WorkloadUsage};
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::flavor_assignment::assignment::FlavorAssignment;
use crate::scheduler::headroom::Headroom;
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};
use crate::scheduler::workload::PendingWorkload;

/// How many preemptions are tried for one Workload. Each try is a search for targets, and a cohort may have hundreds.
const MAX_TRIES: usize = 3;

/// Finds a preemption that a Workload may take over. Returns its preemptor, and the Workload's flavors in its place.
pub(super) fn find(
    context: Context,
    pending: &PendingWorkload,
    queue: &ClusterQueue,
    preemptions: &mut AssumedPreemptions,
    capacity: &mut Capacity,
) -> Option<(Key, FlavorAssignment)> {
    // A Workload that was preempted may not take over: taking its quota back from its preemptor would start a circle.
    if !pending.ordering_key.chain_depth.is_first()
        || queue.spec.preemption.reclaim_within_cohort == ReclaimPolicy::Never
        || !Headroom::of(queue, capacity.planned()).is_plainly_short_for(&pending.requests)
    {
        return None;
    }
    preemptions_to_try(queue.node, preemptions.standing(), capacity.planned()).into_iter().find_map(|index| {
        preemptions.without(index, capacity, |preemption, others, capacity| {
            let assignment = context.assign_flavors(pending, queue, others, capacity).ok()?;
            let is_fair = needs_all_targets(&assignment, preemption)
                && has_lower_share(assignment.usage_in(queue.node), preemption.usage(), capacity);
            is_fair.then(|| (preemption.preemptor.ordering_key.key.clone(), assignment))
        })
    })
}

/// The indexes of the preemptions that a Workload of `own` might take over. They are the last, in queue order, of each
/// queue with a higher share than `own`, and the highest share comes first.
fn preemptions_to_try(own: QuotaNodeId, preemptions: &[AssumedPreemption], tree: &QuotaTree) -> Vec<usize> {
    let mut last_by_queue = BTreeMap::<QuotaNodeId, usize>::new();
    for (index, preemption) in preemptions.iter().enumerate().filter(|(_, preemption)| preemption.queue != own) {
        let last = last_by_queue.entry(preemption.queue).or_insert(index);
        if preemptions[*last].preemptor.ordering_key < preemption.preemptor.ordering_key {
            *last = index;
        }
    }
    let mut queues: Vec<_> = last_by_queue.into_iter().collect();
    queues.retain(|(other, _)| tree.share_against(own, *other) < tree.share_against(*other, own));
    queues.sort_by_cached_key(|(other, _)| Reverse(tree.share_against(*other, own)));
    queues.into_iter().take(MAX_TRIES).map(|(_, index)| index).collect()
}

/// Whether an assignment preempts every target of a preemption, so that a takeover leaves none evicted for nothing.
fn needs_all_targets(assignment: &FlavorAssignment, preemption: &AssumedPreemption) -> bool {
    preemption.targets.iter().all(|evicted| assignment.targets.iter().any(|target| target.key() == evicted.key()))
}

/// Whether fair sharing would admit `own` before `other`, if both were pending. Neither may be in the planned usage.
fn has_lower_share(own: WorkloadUsage, other: WorkloadUsage, capacity: &mut Capacity) -> bool {
    let mut simulation = capacity.simulate();
    let own_share = simulation.with(own).planned().share_against(own.queue, other.queue);
    let other_share = simulation.with(other).planned().share_against(other.queue, own.queue);
    own_share < other_share
}
