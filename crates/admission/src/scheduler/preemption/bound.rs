//! Upper bounds on what a search for targets could free.
//!
//! In a full cluster nearly every search fails, and a search sorts all of its candidates. These bounds evict whole sums
//! at once, and only in the queues that the search could take from. What does not fit even then needs no search.

use berth_api::kueue::BorrowPolicy;
use berth_workload::resources::FlavorResource;

use super::preemptor::Preemptor;
use crate::scheduler::capacity::{Capacity, Simulation, WorkloadUsage};
use crate::scheduler::headroom::Headroom;
use crate::scheduler::holdings::borrowers::{Borrower, EffectOfEviction};
use crate::scheduler::holdings::evictable::Standing;
use crate::scheduler::quota_tree::QuotaNodeId;

/// The most that a Workload could get, whatever it asks for. It also bounds the Workloads behind it in its queue, which
/// have no more right to preempt. `None` if that depends on what it asks for, because it might preempt in other queues.
pub(in crate::scheduler) fn headroom(preemptor: &Preemptor, capacity: &mut Capacity) -> Option<Headroom> {
    let mut trial = capacity.simulate();
    trial.refresh_borrowers();
    let (own, tree, holdings) = (preemptor.queue.node, trial.planned(), trial.holdings());
    let has_borrowers = || tree.path(own).any(|side| holdings.borrowers.beside(side, tree).next().is_some());
    if holdings.of(tree.root(own)).has_any_below(preemptor.limit_in_cohort()) && has_borrowers() {
        return None;
    }
    trial.remove_all_below(own, preemptor.limit_in_own_queue());
    Some(Headroom::of(preemptor.queue, trial.planned()))
}

/// The queues that a search has to look at, or `None` if it is sure to fail. `simulation` must have no changes yet.
pub(super) fn queues_to_search(
    preemptor: &Preemptor,
    usage: WorkloadUsage,
    needing_preemption: &[FlavorResource],
    simulation: &mut Simulation,
) -> Option<Vec<QuotaNodeId>> {
    simulation.refresh_borrowers();
    let (own, tree) = (usage.queue, simulation.planned());
    let limit = preemptor.limit_in_cohort();
    let has_others = simulation.holdings().of(tree.root(own)).has_any_below(limit);
    let reclaims_only_own_quota = preemptor.fair_strategies.is_empty()
        && preemptor.queue.spec.preemption.borrow_within_cohort.policy == BorrowPolicy::Never
        && tree.lowest_node_fitting_all(own, usage.quota).is_none_or(|owner| tree.parent(owner).is_none());

    let mut trial = simulation.with(usage);
    let compares_shares = !preemptor.fair_strategies.is_empty() && trial.planned().borrows_any(own, needing_preemption);
    trial.remove_all_below(own, preemptor.limit_in_own_queue());
    let must_borrow = || usage.quota.iter().any(|(it, _)| trial.planned().borrows(own, it, 0));
    let may_take_from_others = has_others && !(reclaims_only_own_quota && must_borrow());

    // Going up the tree, `side` has lost all that it could by the time its share is compared with those beside it.
    let (mut side, mut widest_side, mut others) = (own, own, Vec::new());
    while let Some(cohort) = trial.planned().parent(side).filter(|_| may_take_from_others) {
        let exposed = match compares_shares {
            true => exposed_by_share(preemptor, side, &mut trial),
            false => trial.holdings().borrowers.beside(side, trial.planned()).map(|it| it.node).collect(),
        };
        if !exposed.is_empty() {
            widest_side = side;
            others = exposed.iter().flat_map(|node| trial.planned().queues_under(*node)).copied().collect();
            others.iter().for_each(|queue| evict_from(*queue, limit, needing_preemption, &mut trial));
        }
        side = cohort;
    }
    trial.remove(usage);
    // A queue that can give nothing may still break a tie between two cohorts, so all of the own side is searched.
    trial.quota_will_fit(usage).then(|| [trial.planned().queues_under(widest_side), &others].concat())
}

fn evict_from(queue: QuotaNodeId, limit: Standing, needing_preemption: &[FlavorResource], trial: &mut Simulation) {
    if trial.planned().borrows_any(queue, needing_preemption) {
        trial.remove_all_below(queue, limit);
    }
}

/// The borrowers beside `side` from which some strategy of fair sharing could allow an eviction.
fn exposed_by_share(preemptor: &Preemptor, side: QuotaNodeId, trial: &mut Simulation) -> Vec<QuotaNodeId> {
    let own_share = trial.planned().dominant_resource_share(side);
    let is_exposed =
        |borrower: &&Borrower| (borrower.share, borrower.eviction) > (own_share, EffectOfEviction::AlwaysLowersShare);
    let mut exposed: Vec<_> =
        trial.holdings().borrowers.beside(side, trial.planned()).take_while(is_exposed).copied().collect();
    for borrower in exposed.iter_mut().filter(|it| it.share == own_share && it.eviction == EffectOfEviction::Unknown) {
        borrower.eviction = effect_of_eviction(preemptor, borrower, trial);
        trial.remember_borrower(*borrower);
    }
    exposed.iter().filter(is_exposed).map(|borrower| borrower.node).collect()
}

fn effect_of_eviction(preemptor: &Preemptor, borrower: &Borrower, trial: &mut Simulation) -> EffectOfEviction {
    for queue in trial.planned().queues_under(borrower.node).to_vec() {
        let name = trial.planned().name(queue).clone();
        for workload in preemptor.queue_usage.reserving_workloads(&name).filter(|workload| workload.is_preemptible) {
            let evicted = trial.without([WorkloadUsage::of_quota(queue, &workload.usage)]);
            if evicted.planned().dominant_resource_share(borrower.node) == borrower.share {
                return EffectOfEviction::MayKeepShare;
            }
        }
    }
    EffectOfEviction::AlwaysLowersShare
}
