//! Preemption without fair sharing: by who owns the quota, and by priority. Kueue calls it classical preemption.

use berth_api::kueue::BorrowPolicy;
use berth_workload::resources::FlavorResource;

use super::preemptor::Preemptor;
use super::target::{PreemptionReason, PreemptionTarget, fill_back};
use crate::scheduler::capacity::{Capacity, Simulation, WorkloadUsage};
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};

/// The ground on which a candidate may be evicted. Kueue's counterpart is `preemptionVariant`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PreemptionVariant {
    /// The preemptor's side of the cohort tree owns the quota that it asks for, and the candidate's side borrows.
    HierarchicalReclaim,
    /// The candidate may be evicted only if the preemptor ends up within its nominal quota.
    ReclaimWithoutBorrowing,
    /// `borrowWithinCohort` lets the preemptor evict the candidate even in order to borrow.
    ReclaimWhileBorrowing,
    /// The candidate is in the preemptor's own ClusterQueue.
    InClusterQueue,
}

type Candidate = (PreemptionVariant, PreemptionTarget);

/// Whether the preemptor may end up borrowing, in one attempt to find targets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Borrowing {
    Allowed,
    Forbidden,
}

pub(super) fn find_targets(
    preemptor: &Preemptor,
    mut candidates: Vec<PreemptionTarget>,
    usage: WorkloadUsage,
    needing_preemption: &[FlavorResource],
    simulation: &mut Simulation,
) -> Option<Vec<PreemptionTarget>> {
    let tree = simulation.planned();
    candidates.retain(|candidate| may_take_from(candidate.node, usage.queue, needing_preemption, tree));
    if candidates.is_empty() {
        return None;
    }
    let owner = tree.lowest_node_fitting_all(usage.queue, usage.quota);
    let mut candidates: Vec<_> = candidates.into_iter().map(|it| (variant(preemptor, &it, owner, tree), it)).collect();
    candidates.sort_by_cached_key(|(variant, candidate)| {
        candidate.candidate_order(match variant {
            PreemptionVariant::HierarchicalReclaim => 0,
            PreemptionVariant::ReclaimWithoutBorrowing | PreemptionVariant::ReclaimWhileBorrowing => 1,
            PreemptionVariant::InClusterQueue => 2,
        })
    });
    preemptor.order_by_local_queue(&mut candidates, |(_, candidate)| candidate);
    attempts(preemptor, &candidates, needing_preemption, tree)
        .iter()
        .find_map(|borrowing| attempt(&candidates, usage, needing_preemption, *borrowing, simulation.simulate()))
}

/// Classifies a candidate. `owner` is the lowest node, from the preemptor's queue upwards, whose own quota has room for
/// it.
fn variant(
    preemptor: &Preemptor,
    candidate: &PreemptionTarget,
    owner: Option<QuotaNodeId>,
    tree: &QuotaTree,
) -> PreemptionVariant {
    if candidate.node == preemptor.queue.node {
        return PreemptionVariant::InClusterQueue;
    }
    if owner.is_some_and(|owner| !tree.contains(owner, candidate.node)) {
        return PreemptionVariant::HierarchicalReclaim;
    }
    let borrow_within_cohort = preemptor.queue.spec.preemption.borrow_within_cohort;
    let priority = candidate.workload.ordering_key.priority.0;
    let is_low_enough = priority < preemptor.ordering_key.priority.0
        && borrow_within_cohort.max_priority_threshold.is_none_or(|threshold| priority <= threshold);
    if borrow_within_cohort.policy == BorrowPolicy::LowerPriority && is_low_enough {
        PreemptionVariant::ReclaimWhileBorrowing
    } else {
        PreemptionVariant::ReclaimWithoutBorrowing
    }
}

/// Whether a preemptor in `own` may take quota from `queue`. Another queue must be borrowing, and so must each cohort
/// that contains it but not `own`.
fn may_take_from(
    queue: QuotaNodeId,
    own: QuotaNodeId,
    needing_preemption: &[FlavorResource],
    tree: &QuotaTree,
) -> bool {
    tree.path_below_common_ancestor(queue, own).all(|node| tree.borrows_any(node, needing_preemption))
}

/// The attempts to make, in order. Allowing the preemptor to borrow gives it more room, but rules out some candidates.
fn attempts(
    preemptor: &Preemptor,
    candidates: &[Candidate],
    needing_preemption: &[FlavorResource],
    tree: &QuotaTree,
) -> &'static [Borrowing] {
    let never_while_borrowing = preemptor.queue.spec.preemption.borrow_within_cohort.policy == BorrowPolicy::Never;
    let is_below_nominal = needing_preemption.iter().all(|it| !tree.borrows(preemptor.queue.node, it, 1));
    let mut variants = candidates.iter().map(|(variant, _)| *variant);
    let are_all_in_own_queue = variants.clone().all(|variant| variant == PreemptionVariant::InClusterQueue);
    if are_all_in_own_queue || (never_while_borrowing && !is_below_nominal) {
        &[Borrowing::Allowed]
    } else if never_while_borrowing && variants.all(|variant| variant != PreemptionVariant::HierarchicalReclaim) {
        &[Borrowing::Forbidden, Borrowing::Allowed]
    } else {
        &[Borrowing::Allowed, Borrowing::Forbidden]
    }
}

/// Removes candidates in order until the preemptor fits, and returns those that it needs. `None` if it never fits.
fn attempt(
    candidates: &[Candidate],
    usage: WorkloadUsage,
    needing_preemption: &[FlavorResource],
    borrowing: Borrowing,
    mut simulation: Simulation,
) -> Option<Vec<PreemptionTarget>> {
    let would_borrow = |tree: &QuotaTree| usage.quota.iter().any(|(it, amount)| tree.borrows(usage.queue, it, amount));
    let fits = |capacity: &Capacity| {
        capacity.will_fit(usage) && (borrowing == Borrowing::Allowed || !would_borrow(capacity.planned()))
    };
    let mut targets = Vec::new();
    for (variant, candidate) in candidates {
        // The candidate's queue may have stopped borrowing, with the earlier targets gone.
        if (*variant, borrowing) == (PreemptionVariant::ReclaimWithoutBorrowing, Borrowing::Allowed)
            || !may_take_from(candidate.node, usage.queue, needing_preemption, simulation.planned())
        {
            continue;
        }
        let reason = match variant {
            PreemptionVariant::ReclaimWhileBorrowing => PreemptionReason::InCohortReclaimWhileBorrowing,
            _ => candidate.reason,
        };
        simulation.remove(candidate.usage());
        targets.push(PreemptionTarget { reason, ..candidate.clone() });
        if fits(&simulation) {
            return Some(fill_back(targets, simulation, fits));
        }
    }
    None
}
