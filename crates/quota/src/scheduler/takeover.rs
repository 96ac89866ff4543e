//! When a pending Workload may take over the quota that is set aside for another queue's preemptor.
//!
//! Preemptors claim quota in the order in which they arrive, and fair sharing admits in the order of shares. Without a
//! takeover, an early arrival would be admitted beyond its share, and a further Workload evicted to make up for it.

use std::collections::BTreeMap;

use berth_api::kueue::ReclaimPolicy;
use berth_api::meta::Key;

use super::{Applicant, Claim, Ledger};
use crate::placement::{Placement, is_plainly_short};
use crate::resources::Charge;
use crate::tree::{NodeId, Share, Tree};

/// How many claims are tried for one applicant. Each try is a search for victims, and a cohort may have hundreds.
const MOST_RIVALS: usize = 3;

/// The claims that an applicant might take over, as indexes: the last claim of each queue that has a larger share than
/// the applicant's, with the largest share first.
pub(super) fn rivals(applicant: &Applicant, claims: &[Claim], ledger: &Ledger) -> Vec<usize> {
    let tree = &ledger.planned;
    let Some(queue) = ledger.queues.by_name.get(&applicant.queue) else { return Vec::new() };
    // A victim that could take its quota back from its preemptor would start a circle.
    if !applicant.ticket.link.is_first()
        || queue.spec.preemption.reclaim_within_cohort == ReclaimPolicy::Never
        || !is_plainly_short(&applicant.demand, queue, tree)
    {
        return Vec::new();
    }
    let mut last_claims = BTreeMap::<NodeId, usize>::new();
    for (index, claim) in claims.iter().enumerate().filter(|(_, claim)| claim.applicant.queue != applicant.queue) {
        let Some(rival) = ledger.queues.by_name.get(&claim.applicant.queue) else { continue };
        let last = last_claims.entry(rival.node).or_insert(index);
        if claims[*last].applicant.ticket < claim.applicant.ticket {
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
/// victims, so that none was evicted for nothing. The claim must not be counted in `ledger.planned`.
pub(super) fn is_fair(applicant: &Applicant, placement: &Placement, claim: &Claim, ledger: &mut Ledger) -> bool {
    let node = |applicant: &Applicant| Some(ledger.queues.by_name.get(&applicant.queue)?.node);
    let (Some(own), Some(rival)) = (node(applicant), node(&claim.applicant)) else { return false };
    let is_needed = |key: &Key| placement.victims.iter().any(|victim| victim.holder.ticket.key == *key);
    let tree = &mut ledger.planned;
    claim.victims.iter().all(|victim| is_needed(&victim.holder.ticket.key))
        && share_with(tree, own, &placement.charge, rival).compare(share_with(tree, rival, &claim.charge, own)).is_lt()
}

/// The share of `queue`'s side of the tree, where it meets `other`'s, with `charge` admitted.
fn share_with(tree: &mut Tree, queue: NodeId, charge: &Charge, other: NodeId) -> Share {
    tree.charge(queue, charge);
    let share = tree.share(tree.branch_apart_from(queue, other));
    tree.refund(queue, charge);
    share
}
