//! When a pending Workload may take over the quota that is set aside for another queue's preemptor.
//!
//! Preemptors claim quota in the order in which they arrive, and fair sharing admits in the order of shares. Without a
//! takeover, an early arrival would be admitted beyond its share, and a further Workload evicted to make up for it.

use std::collections::BTreeMap;

use berth_api::kueue::ReclaimPolicy;
use berth_api::meta::Key;
use berth_workload::resources::Usage;

use super::cache::{Cache, PendingPreemption, PendingWorkload};
use super::flavor_assignment::FlavorAssignment;
use super::flavor_assignment::diagnosis::is_plainly_short;
use super::quota_tree::share::DominantResourceShare;
use super::quota_tree::{QuotaNodeId, QuotaTree};

/// How many claims are tried for one applicant. Each try is a search for victims, and a cohort may have hundreds.
const MAX_CANDIDATES: usize = 3;

/// The claims that an applicant might take over, as indexes: the last claim of each queue that has a larger share than
/// the applicant's, with the largest share first.
pub(super) fn candidates(pending: &PendingWorkload, preemptions: &[PendingPreemption], cache: &Cache) -> Vec<usize> {
    let tree = &cache.planned;
    let Some(queue) = cache.queues.by_name.get(&pending.queue) else { return Vec::new() };
    // A victim that could take its quota back from its preemptor would start a circle.
    if !pending.ordering_key.chain_depth.is_first()
        || queue.spec.preemption.reclaim_within_cohort == ReclaimPolicy::Never
        || !is_plainly_short(&pending.requests, queue, tree)
    {
        return Vec::new();
    }
    let mut last_preemptions = BTreeMap::<QuotaNodeId, usize>::new();
    for (index, preemption) in
        preemptions.iter().enumerate().filter(|(_, preemption)| preemption.pending.queue != pending.queue)
    {
        let Some(other_queue) = cache.queues.by_name.get(&preemption.pending.queue) else { continue };
        let last = last_preemptions.entry(other_queue.node).or_insert(index);
        if preemptions[*last].pending.ordering_key < preemption.pending.ordering_key {
            *last = index;
        }
    }
    let share = |of, against| tree.dominant_resource_share(tree.child_of_common_ancestor(of, against));
    let mut candidates: Vec<_> = last_preemptions.into_iter().collect();
    candidates
        .retain(|(other_queue, _)| share(queue.node, *other_queue).compare(share(*other_queue, queue.node)).is_lt());
    candidates.sort_by(|(one, _), (other, _)| share(*other, queue.node).compare(share(*one, queue.node)));
    candidates.into_iter().take(MAX_CANDIDATES).map(|(_, index)| index).collect()
}

/// Whether the applicant would have been admitted before the claim's, had both been pending, and needs all the claim's
/// victims, so that none was evicted for nothing. The claim must not be counted in `cache.planned`.
pub(super) fn is_fair(
    pending: &PendingWorkload,
    assignment: &FlavorAssignment,
    preemption: &PendingPreemption,
    cache: &mut Cache,
) -> bool {
    let node = |pending: &PendingWorkload| Some(cache.queues.by_name.get(&pending.queue)?.node);
    let (Some(own), Some(other_queue)) = (node(pending), node(&preemption.pending)) else { return false };
    let is_needed = |key: &Key| assignment.targets.iter().any(|target| target.workload.ordering_key.key == *key);
    let tree = &mut cache.planned;
    preemption.targets.iter().all(|target| is_needed(&target.workload.ordering_key.key))
        && share_with(tree, own, &assignment.usage, other_queue)
            .compare(share_with(tree, other_queue, &preemption.usage, own))
            .is_lt()
}

/// The share of `queue`'s side of the tree, where it meets `other`'s, with `usage` admitted.
fn share_with(tree: &mut QuotaTree, queue: QuotaNodeId, usage: &Usage, other: QuotaNodeId) -> DominantResourceShare {
    tree.add_usage(queue, usage);
    let share = tree.dominant_resource_share(tree.child_of_common_ancestor(queue, other));
    tree.remove_usage(queue, usage);
    share
}
