//! Preemption with fair sharing, which takes from the queues with the highest dominant resource share. Kueue's
//! counterpart is `fairPreemptions`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use berth_workload::resources::FlavorResource;

use super::preemptor::Preemptor;
use super::target::{CandidateOrder, PreemptionReason, PreemptionTarget, fill_back};
use crate::scheduler::capacity::{Simulation, WorkloadUsage};
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::quota_tree::share::DominantResourceShare;
use crate::scheduler::tournament::Tournament;
use crate::settings::FairStrategy;

pub(super) fn find_targets(
    preemptor: &Preemptor,
    mut candidates: Vec<PreemptionTarget>,
    usage: WorkloadUsage,
    needing_preemption: &[FlavorResource],
    simulation: &mut Simulation,
) -> Option<Vec<PreemptionTarget>> {
    let (first_strategy, other_strategies) = preemptor.fair_strategies.split_first()?;
    candidates.sort_by_cached_key(candidate_order);
    preemptor.order_by_local_queue(&mut candidates, |candidate| candidate);

    let mut search = Search { usage, simulation: simulation.with(usage), targets: Vec::new(), skipped: Vec::new() };
    let fits = search.run_first_strategy(candidates, *first_strategy, needing_preemption)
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
    queues().zip(shares_before).all(|(queue, its_share)| own_share(queue) < its_share)
}

/// The sort key of a candidate. Those of other queues go before those of the preemptor's own.
fn candidate_order(candidate: &PreemptionTarget) -> CandidateOrder {
    candidate.candidate_order((candidate.reason == PreemptionReason::InClusterQueue).into())
}

/// The remaining candidates, and the queue to take the next from. Kueue's counterpart is `TargetClusterQueueOrdering`.
///
/// It follows the highest share down from the root, among the children that have candidates and that either borrow or
/// contain the preemptor. In a tie a cohort wins over a queue, and then the one whose next candidate sorts first.
struct CandidateQueues {
    /// The preemptor's queue.
    own: QuotaNodeId,
    /// The candidates of each queue, in the order in which they would be evicted.
    by_queue: BTreeMap<QuotaNodeId, VecDeque<PreemptionTarget>>,
    order: Tournament<(Reverse<DominantResourceShare>, bool, CandidateOrder)>,
}

impl CandidateQueues {
    fn new(own: QuotaNodeId, candidates: Vec<PreemptionTarget>, simulation: &mut Simulation) -> Self {
        let mut all = Self { own, by_queue: BTreeMap::new(), order: Tournament::default() };
        candidates.into_iter().for_each(|it| all.by_queue.entry(it.node).or_default().push_back(it));
        all.by_queue.keys().copied().collect::<Vec<_>>().into_iter().for_each(|queue| all.rank(queue, simulation));
        all
    }

    /// The queue with the highest share, and its candidates. It must be ranked again before the next call.
    fn first(&mut self) -> Option<(QuotaNodeId, &mut VecDeque<PreemptionTarget>)> {
        let queue = self.order.winner()?;
        Some((queue, self.by_queue.get_mut(&queue)?))
    }

    fn rank(&mut self, queue: QuotaNodeId, simulation: &mut Simulation) {
        let next_candidate = |queue| self.by_queue.get(&queue)?.front();
        self.order.update(queue, next_candidate(queue).is_some(), simulation, |node, winner, simulation| {
            let tree = simulation.planned();
            let share = tree.dominant_resource_share(node);
            let candidate = next_candidate(winner).filter(|_| share.is_borrowing || tree.contains(node, self.own))?;
            Some((Reverse(share), tree.is_queue(node), candidate_order(candidate)))
        });
    }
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
        candidates: Vec<PreemptionTarget>,
        strategy: FairStrategy,
        needing_preemption: &[FlavorResource],
    ) -> bool {
        // A preemptor that stays within its nominal quota is reclaiming it, whatever the shares are.
        let would_borrow = self.simulation.planned().borrows_any(self.usage.queue, needing_preemption);
        let mut queues = CandidateQueues::new(self.usage.queue, candidates, &mut self.simulation);
        while let Some((queue, of_queue)) = queues.first() {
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
            queues.rank(queue, &mut self.simulation);
        }
        false
    }

    /// Tries the first skipped candidate of each queue under `LessThanInitialShare`. Returns whether the preemptor came
    /// to fit.
    fn run_second_strategy(&mut self) -> bool {
        let mut queues =
            CandidateQueues::new(self.usage.queue, std::mem::take(&mut self.skipped), &mut self.simulation);
        while let Some((queue, of_queue)) = queues.first() {
            if let Some(candidate) = std::mem::take(of_queue).pop_front()
                && self.strategy_allows(FairStrategy::LessThanInitialShare, &candidate)
            {
                self.add_target(PreemptionTarget { reason: PreemptionReason::InCohortFairSharing, ..candidate });
                if self.preemptor_fits() {
                    return true;
                }
            }
            queues.rank(queue, &mut self.simulation);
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
            FairStrategy::LessThanInitialShare => own_share < tree.share_against(candidate.node, own),
            FairStrategy::LessThanOrEqualToFinalShare => {
                let evicted = self.simulation.without([candidate.usage()]);
                own_share <= evicted.planned().share_against(candidate.node, own)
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
}
