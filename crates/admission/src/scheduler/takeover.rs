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
use super::tree::share::Share;
use super::tree::{QuotaNodeId, QuotaTree};

/// How many claims are tried for one applicant. Each try is a search for victims, and a cohort may have hundreds.
const MOST_RIVALS: usize = 3;

/// The claims that an applicant might take over, as indexes: the last claim of each queue that has a larger share than
/// the applicant's, with the largest share first.
pub(super) fn rivals(pending: &PendingWorkload, claims: &[PendingPreemption], cache: &Cache) -> Vec<usize> {
    let tree = &cache.planned;
    let Some(queue) = cache.queues.by_name.get(&pending.queue) else { return Vec::new() };
    // A victim that could take its quota back from its preemptor would start a circle.
    if !pending.ordering_key.link.is_first()
        || queue.spec.preemption.reclaim_within_cohort == ReclaimPolicy::Never
        || !is_plainly_short(&pending.requests, queue, tree)
    {
        return Vec::new();
    }
    let mut last_claims = BTreeMap::<QuotaNodeId, usize>::new();
    for (index, claim) in claims.iter().enumerate().filter(|(_, claim)| claim.pending.queue != pending.queue) {
        let Some(rival) = cache.queues.by_name.get(&claim.pending.queue) else { continue };
        let last = last_claims.entry(rival.node).or_insert(index);
        if claims[*last].pending.ordering_key < claim.pending.ordering_key {
            *last = index;
        }
    }
    let share = |of, against| tree.share(tree.branch_apart_from(of, against));
    let mut rivals: Vec<_> = last_claims.into_iter().collect();
    rivals.retain(|(rival, _)| share(queue.node, *rival).compare(share(*rival, queue.node)).is_lt());
    rivals.sort_by(|(one, _), (other, _)| share(*other, queue.node).compare(share(*one, queue.node)));
    rivals.into_iter().take(MOST_RIVALS).map(|(_, index)| index).collect()
}

/// Whether the applicant would have been admitted before the claim's, had both been pending, and needs all the claim's
/// victims, so that none was evicted for nothing. The claim must not be counted in `cache.planned`.
pub(super) fn is_fair(
    pending: &PendingWorkload,
    placement: &FlavorAssignment,
    claim: &PendingPreemption,
    cache: &mut Cache,
) -> bool {
    let node = |pending: &PendingWorkload| Some(cache.queues.by_name.get(&pending.queue)?.node);
    let (Some(own), Some(rival)) = (node(pending), node(&claim.pending)) else { return false };
    let is_needed = |key: &Key| placement.victims.iter().any(|victim| victim.holder.ordering_key.key == *key);
    let tree = &mut cache.planned;
    claim.victims.iter().all(|victim| is_needed(&victim.holder.ordering_key.key))
        && share_with(tree, own, &placement.usage, rival).compare(share_with(tree, rival, &claim.usage, own)).is_lt()
}

/// The share of `queue`'s side of the tree, where it meets `other`'s, with `usage` admitted.
fn share_with(tree: &mut QuotaTree, queue: QuotaNodeId, usage: &Usage, other: QuotaNodeId) -> Share {
    tree.add_usage(queue, usage);
    let share = tree.share(tree.branch_apart_from(queue, other));
    tree.remove_usage(queue, usage);
    share
}
