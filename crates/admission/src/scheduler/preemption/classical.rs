//! Preemption by ownership and priority.

use berth_api::kueue::BorrowPolicy;
use berth_workload::resources::{FlavorResource, Usage};

use super::{PreemptionReason, PreemptionTarget, Preemptor};
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};

/// The grounds on which a candidate may be evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PreemptionVariant {
    /// The contender's side of the tree owns what it asks for, and the candidate's side borrows.
    HierarchicalReclaim,
    /// Only if the contender ends up within its own quota.
    ReclaimWithoutBorrowing,
    ReclaimWhileBorrowing,
    InClusterQueue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Borrowing {
    Allowed,
    Forbidden,
}

pub(super) fn find_targets(
    preemptor: &mut Preemptor,
    usage: &Usage,
    needing_preemption: &[FlavorResource],
) -> Vec<PreemptionTarget> {
    let own = preemptor.queue.node;
    let mut candidates = preemptor.candidates(usage, needing_preemption);
    candidates.retain(|candidate| may_reclaim_from(preemptor, candidate.node, needing_preemption));
    if candidates.is_empty() {
        return Vec::new();
    }
    let owner = preemptor.tree.lowest_node_fitting_all(own, usage);
    let mut candidates: Vec<_> = candidates.into_iter().map(|it| (variant(preemptor, &it, owner), it)).collect();
    candidates.sort_by_cached_key(|(variant, candidate)| {
        candidate.order(match variant {
            PreemptionVariant::HierarchicalReclaim => 0,
            PreemptionVariant::ReclaimWithoutBorrowing | PreemptionVariant::ReclaimWhileBorrowing => 1,
            PreemptionVariant::InClusterQueue => 2,
        })
    });

    let never_while_borrowing = preemptor.queue.spec.preemption.borrow_within_cohort.policy == BorrowPolicy::Never;
    let has_own_room =
        needing_preemption.iter().all(|flavor_resource| !preemptor.tree.borrows(own, flavor_resource, 1));
    let attempts: &[Borrowing] = match () {
        () if candidates.iter().all(|(variant, _)| *variant == PreemptionVariant::InClusterQueue) => {
            &[Borrowing::Allowed]
        }
        () if never_while_borrowing && !has_own_room => &[Borrowing::Allowed],
        () if never_while_borrowing
            && candidates.iter().all(|(variant, _)| *variant != PreemptionVariant::HierarchicalReclaim) =>
        {
            &[Borrowing::Forbidden, Borrowing::Allowed]
        }
        () => &[Borrowing::Allowed, Borrowing::Forbidden],
    };
    attempts
        .iter()
        .find_map(|borrowing| try_targets(preemptor, &candidates, usage, needing_preemption, *borrowing))
        .unwrap_or_default()
}

/// `owner` is the lowest node above the contender that owns enough for it.
fn variant(preemptor: &Preemptor, candidate: &PreemptionTarget, owner: Option<QuotaNodeId>) -> PreemptionVariant {
    let (own, tree) = (preemptor.queue.node, &*preemptor.tree);
    if candidate.node == own {
        return PreemptionVariant::InClusterQueue;
    }
    if owner.is_some_and(|owner| tree.path(candidate.node).all(|node| node != owner)) {
        return PreemptionVariant::HierarchicalReclaim;
    }
    let rules = preemptor.queue.spec.preemption.borrow_within_cohort;
    let priority = candidate.workload.ordering_key.priority.0;
    let is_low = priority < preemptor.ordering_key.priority.0
        && rules.max_priority_threshold.is_none_or(|most| priority <= most);
    if rules.policy == BorrowPolicy::LowerPriority && is_low {
        PreemptionVariant::ReclaimWhileBorrowing
    } else {
        PreemptionVariant::ReclaimWithoutBorrowing
    }
}

/// Another queue is safe unless it, and each cohort that holds it but not the contender, borrows.
fn may_reclaim_from(preemptor: &Preemptor, queue: QuotaNodeId, needing_preemption: &[FlavorResource]) -> bool {
    let tree = &*preemptor.tree;
    let mut apart = tree.path(queue).take_while(|node| tree.path(preemptor.queue.node).all(|own| own != *node));
    apart.all(|node| preemptor.borrows_any(node, needing_preemption))
}

fn try_targets(
    preemptor: &mut Preemptor,
    candidates: &[(PreemptionVariant, PreemptionTarget)],
    usage: &Usage,
    needing_preemption: &[FlavorResource],
    borrowing: Borrowing,
) -> Option<Vec<PreemptionTarget>> {
    let own = preemptor.queue.node;
    let fits = |tree: &QuotaTree| {
        tree.fits(own, usage)
            && (borrowing == Borrowing::Allowed
                || usage.iter().all(|(flavor_resource, amount)| !tree.borrows(own, flavor_resource, amount)))
    };
    let mut evicted = Vec::new();
    for (variant, candidate) in candidates {
        if (*variant, borrowing) == (PreemptionVariant::ReclaimWithoutBorrowing, Borrowing::Allowed)
            || !may_reclaim_from(preemptor, candidate.node, needing_preemption)
        {
            continue;
        }
        let reason = if *variant == PreemptionVariant::ReclaimWhileBorrowing {
            PreemptionReason::InCohortReclaimWhileBorrowing
        } else {
            candidate.reason
        };
        preemptor.evict(candidate);
        evicted.push(PreemptionTarget { reason, ..candidate.clone() });
        if fits(preemptor.tree) {
            return Some(preemptor.fill_back(evicted, fits));
        }
    }
    evicted.iter().for_each(|target| preemptor.restore(target));
    None
}
