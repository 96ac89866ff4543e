//! Preemption with fair sharing, which takes from the queues with the highest dominant resource share. Kueue's
//! counterpart is `fairPreemptions`.

use std::collections::{BTreeMap, VecDeque};

use berth_workload::resources::FlavorResource;

use super::preemptor::Preemptor;
use super::target::{PreemptionReason, PreemptionTarget, fill_back};
use crate::scheduler::capacity::{Simulation, WorkloadUsage};
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::settings::FairStrategy;

/// The remaining candidates of each ClusterQueue, in the order in which they would be evicted.
type CandidatesByQueue = BTreeMap<QuotaNodeId, VecDeque<PreemptionTarget>>;

pub(super) fn find_targets(
    preemptor: &Preemptor,
    usage: WorkloadUsage,
    needing_preemption: &[FlavorResource],
    simulation: &mut Simulation,
) -> Option<Vec<PreemptionTarget>> {
    let (first_strategy, other_strategies) = preemptor.fair_strategies.split_first()?;
    let mut candidates = preemptor.candidates(usage.quota, needing_preemption, simulation.planned());
    candidates.sort_by_cached_key(candidate_order);

    let mut search = Search { usage, simulation: simulation.with(usage), targets: Vec::new(), skipped: Vec::new() };
    let fits = search.run_first_strategy(by_queue(candidates), *first_strategy, needing_preemption)
        || (!other_strategies.is_empty() && search.run_second_strategy());
    if !fits {
        return None;
    }
    let targets = search.into_needed_targets();
    (preemptor.ordering_key.chain_depth.is_first() || evens_out_shares(usage, &targets, simulation)).then_some(targets)
}

/// Whether the preemptor ends up with a lower share than each queue that it takes from for fairness had before.
///
/// Filling back targets of its own queue can leave it with a higher one, and those queues would then preempt it in
/// turn.
fn evens_out_shares(usage: WorkloadUsage, targets: &[PreemptionTarget], simulation: &mut Simulation) -> bool {
    let queues = || targets.iter().filter(|it| it.reason == PreemptionReason::InCohortFairSharing).map(|it| it.node);
    let shares_before: Vec<_> = queues().map(|queue| simulation.planned().share_against(queue, usage.queue)).collect();
    let mut after = simulation.without(targets.iter().map(PreemptionTarget::usage));
    after.add(usage);
    let own_share = |queue| after.planned().share_against(usage.queue, queue);
    queues().zip(shares_before).all(|(queue, its_share)| own_share(queue).compare(its_share).is_lt())
}

/// The sort key of a candidate. Those of other queues go before those of the preemptor's own.
fn candidate_order(candidate: &PreemptionTarget) -> impl Ord + use<> {
    candidate.candidate_order((candidate.reason == PreemptionReason::InClusterQueue).into())
}

fn by_queue(candidates: Vec<PreemptionTarget>) -> CandidatesByQueue {
    let mut by_queue = CandidatesByQueue::new();
    candidates.into_iter().for_each(|candidate| by_queue.entry(candidate.node).or_default().push_back(candidate));
    by_queue
}

/// One search for targets.
struct Search<'a> {
    /// What the preemptor asks for.
    usage: WorkloadUsage<'a>,
    /// The capacity with the targets removed and the preemptor added, so that shares are as they would be afterwards.
    simulation: Simulation<'a>,
    targets: Vec<PreemptionTarget>,
    /// The candidates that the first strategy did not allow.
    skipped: Vec<PreemptionTarget>,
}

impl Search<'_> {
    /// Takes one candidate at a time from the queue with the highest share. Returns whether the preemptor came to fit.
    fn run_first_strategy(
        &mut self,
        mut candidates: CandidatesByQueue,
        strategy: FairStrategy,
        needing_preemption: &[FlavorResource],
    ) -> bool {
        // A preemptor that stays within its nominal quota is reclaiming it, whatever the shares are.
        let would_borrow = self.simulation.planned().borrows_any(self.usage.queue, needing_preemption);
        while let Some(of_queue) = self.highest_share_queue(&candidates).and_then(|queue| candidates.get_mut(&queue)) {
            while let Some(mut candidate) = of_queue.pop_front() {
                if candidate.reason != PreemptionReason::InClusterQueue && would_borrow {
                    if !self.strategy_allows(strategy, &candidate) {
                        self.skipped.push(candidate);
                        continue;
                    }
                    candidate.reason = PreemptionReason::InCohortFairSharing;
                }
                self.add_target(candidate);
                if self.preemptor_fits() {
                    return true;
                }
                // The shares have changed, so the queue is chosen again.
                break;
            }
        }
        false
    }

    /// Tries the first skipped candidate of each queue under `LessThanInitialShare`. Returns whether the preemptor came
    /// to fit.
    fn run_second_strategy(&mut self) -> bool {
        let mut candidates = by_queue(std::mem::take(&mut self.skipped));
        while let Some(candidate) =
            self.highest_share_queue(&candidates).and_then(|queue| candidates.remove(&queue)?.pop_front())
        {
            if self.strategy_allows(FairStrategy::LessThanInitialShare, &candidate) {
                self.add_target(PreemptionTarget { reason: PreemptionReason::InCohortFairSharing, ..candidate });
                if self.preemptor_fits() {
                    return true;
                }
            }
        }
        false
    }

    /// Ends a search that has made the preemptor fit, and returns the targets that it cannot do without.
    fn into_needed_targets(self) -> Vec<PreemptionTarget> {
        let Self { usage, mut simulation, targets, .. } = self;
        simulation.remove(usage);
        fill_back(targets, simulation, |capacity| capacity.will_fit(usage))
    }

    /// Whether the preemptor's share is low enough, beside that of a candidate's queue, to evict the candidate.
    fn strategy_allows(&mut self, strategy: FairStrategy, candidate: &PreemptionTarget) -> bool {
        let (own, tree) = (self.usage.queue, self.simulation.planned());
        let own_share = tree.share_against(own, candidate.node);
        match strategy {
            FairStrategy::LessThanInitialShare => own_share.compare(tree.share_against(candidate.node, own)).is_lt(),
            FairStrategy::LessThanOrEqualToFinalShare => {
                let evicted = self.simulation.without([candidate.usage()]);
                own_share.compare(evicted.planned().share_against(candidate.node, own)).is_le()
            }
        }
    }

    fn add_target(&mut self, target: PreemptionTarget) {
        self.simulation.remove(target.usage());
        self.targets.push(target);
    }

    fn preemptor_fits(&mut self) -> bool {
        self.simulation.without([self.usage]).will_fit(self.usage)
    }

    /// The queue to take the next candidate from. Kueue's counterpart is `TargetClusterQueueOrdering`.
    fn highest_share_queue(&self, candidates: &CandidatesByQueue) -> Option<QuotaNodeId> {
        self.highest_share_queue_under(self.simulation.planned().root(self.usage.queue), candidates)
    }

    /// Follows the highest share down from `node`, among the children that have candidates and that either borrow or
    /// contain the preemptor. In a tie a cohort wins over a queue, and then the one whose next candidate sorts first.
    fn highest_share_queue_under(&self, node: QuotaNodeId, candidates: &CandidatesByQueue) -> Option<QuotaNodeId> {
        let tree = self.simulation.planned();
        if tree.is_queue(node) {
            return candidates.get(&node)?.front().map(|_| node);
        }
        let eligible = tree.children(node).iter().filter_map(|&child| {
            let queue = self.highest_share_queue_under(child, candidates)?;
            let (share, is_cohort) = (tree.dominant_resource_share(child), !tree.is_queue(child));
            (share.is_borrowing || tree.contains(child, self.usage.queue)).then_some((share, is_cohort, queue))
        });
        let next_candidate = |queue| candidates.get(&queue).and_then(VecDeque::front).map(candidate_order);
        let highest = eligible.max_by(|&(share, is_cohort, queue), &(other_share, other_is_cohort, other_queue)| {
            let by_next_candidate = || next_candidate(other_queue).cmp(&next_candidate(queue));
            share.compare(other_share).then(is_cohort.cmp(&other_is_cohort)).then_with(by_next_candidate)
        });
        highest.map(|(_, _, queue)| queue)
    }
}
